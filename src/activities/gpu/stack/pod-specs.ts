import { basename, dirname } from 'node:path/posix';
import type { Container, PodSpec } from '../../../kube/objects.js';
import { metadataOf, RUNTIME_CLASS } from '../../cluster/gpus/stack/components.js';
import type { StackSpec } from '../../cluster/gpus/stack/spec-schema.js';

const VALIDATIONS = '/run/nvidia/validations';
const DRIVER_ROOT = '/run/nvidia/driver';
export const PORTS = { dcgm: 5555, dcgmExporter: 9400 };

interface Mount {
  host: string;
  /** By default where it is on the host. */
  at?: string;
  readOnly?: true;
  mountPropagation?: 'HostToContainer' | 'Bidirectional';
}

/** A container with its host paths and variables in short form. */
type Draft = Omit<Container, 'env'> & { env?: Record<string, string | undefined>; mounts?: Mount[] };

const HOST_ROOT: Mount = { host: '/', at: '/host', readOnly: true, mountPropagation: 'HostToContainer' };
const BARRIERS: Mount = { host: VALIDATIONS, mountPropagation: 'Bidirectional' };

const volumeName = (path: string) =>
  `host${path
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, '-')
    .slice(-58)}`.replace(/-$/, '');

function toContainer({ env = {}, mounts = [], ...container }: Draft): Container {
  const values = Object.entries(env).flatMap(([name, value]) =>
    value === undefined ? [] : { name, ...(value ? { value } : {}) },
  );
  return {
    ...container,
    env: [...values, { name: 'NODE_NAME', valueFrom: { fieldRef: { fieldPath: 'spec.nodeName' } } }],
    volumeMounts: mounts.map(({ host, at = host, ...mode }) => ({ name: volumeName(host), mountPath: at, ...mode })),
    securityContext: { privileged: true, runAsUser: 0 },
  };
}

export function toPodSpec(inits: Draft[], mains: Draft[]): PodSpec {
  const paths = new Set([...inits, ...mains].flatMap(({ mounts = [] }) => mounts.map(({ host }) => host)));
  return {
    initContainers: inits.length > 0 ? inits.map(toContainer) : undefined,
    containers: mains.map(toContainer),
    volumes: [...paths].map((path) => ({ name: volumeName(path), hostPath: { path, type: 'DirectoryOrCreate' } })),
  };
}

/**
 * Each pod runs the check of the layer below it itself, and does not wait for a file that another pod may never write.
 * Init containers run again after a reboot, so the order holds then too. This check passes only in a container that
 * was created while the driver was loaded. So it does not wait: it fails, and the kubelet creates another.
 */
export function toolkitCheck({ validation, revision }: StackSpec): Draft {
  return {
    name: 'toolkit-validation',
    image: validation.toolkit,
    command: ['nvidia-validator'],
    env: { COMPONENT: 'toolkit', WITH_WAIT: String(!revision), NVIDIA_VISIBLE_DEVICES: 'all' },
    mounts: [BARRIERS],
  };
}

/** The validator tries the host's driver only once, even when it is told to wait. */
const AWAIT_DRIVER = 'trap "exit 1" TERM; until nvidia-validator; do sleep 5 & wait; done';

function driverCheck(image: string, { namespace, revision }: StackSpec): Draft {
  return {
    name: 'driver-validation',
    image,
    command: revision ? ['sh', '-c', AWAIT_DRIVER] : ['nvidia-validator'],
    env: { COMPONENT: 'driver', WITH_WAIT: String(!revision), OPERATOR_NAMESPACE: namespace },
    mounts: [
      BARRIERS,
      HOST_ROOT,
      { host: DRIVER_ROOT, mountPropagation: 'HostToContainer' },
      { host: '/dev/char', at: '/host-dev-char' },
    ],
  };
}

/** The check leaves the driver's place in driver-ready. The pause lets the kubelet see this container before containerd restarts. */
const START_TOOLKIT = `set -a; [ ! -f ${VALIDATIONS}/driver-ready ] || . ${VALIDATIONS}/driver-ready; sleep 5; exec nvidia-toolkit`;

/** A running pod says nothing. The toolkit's path in containerd's config shows that it has done its work. */
const IS_CONFIGURED = 'grep -qs "$ROOT" "$RUNTIME_CONFIG" "$RUNTIME_DROP_IN_CONFIG"';
/** A killed toolkit leaves that path behind, so the file must also be newer than this container. */
const STARTED = '/slipway-started';
const IS_CONFIGURED_ANEW = `[ -e ${STARTED} ] && [ "\${RUNTIME_DROP_IN_CONFIG:-$RUNTIME_CONFIG}" -nt ${STARTED} ] && ${IS_CONFIGURED}`;

export function toolkitPod(
  spec: StackSpec,
  { image, config, socket, dropIn }: NonNullable<StackSpec['toolkit']>,
): PodSpec {
  const place = (path: string, at: string) => ({ mount: { host: dirname(path), at }, file: `${at}${basename(path)}` });
  const [configAt, socketAt] = [place(config, '/runtime/config-dir/'), place(socket, '/runtime/sock-dir/')];
  const dropInAt = dropIn ? place(dropIn, '/runtime/config-dir.d/') : undefined;
  const main: Draft = {
    name: 'toolkit',
    image,
    command: ['/bin/sh', '-c', spec.revision ? `: >${STARTED}; ${START_TOOLKIT}` : START_TOOLKIT],
    env: {
      ROOT: '/usr/local/nvidia',
      RUNTIME: 'containerd',
      CONTAINERD_RUNTIME_CLASS: RUNTIME_CLASS,
      NVIDIA_RUNTIME_SET_AS_DEFAULT: 'false',
      NVIDIA_VISIBLE_DEVICES: 'void',
      NVIDIA_DRIVER_ROOT: '/',
      DRIVER_ROOT_CTR_PATH: '/host',
      TOOLKIT_PID_FILE: '/run/nvidia/toolkit/toolkit.pid',
      RUNTIME_CONFIG: configAt.file,
      CONTAINERD_CONFIG: configAt.file,
      RUNTIME_SOCKET: socketAt.file,
      CONTAINERD_SOCKET: socketAt.file,
      RUNTIME_DROP_IN_CONFIG: dropInAt?.file ?? '',
      RUNTIME_DROP_IN_CONFIG_HOST_PATH: dropIn,
    },
    mounts: [
      ...['/usr/local/nvidia', '/run/nvidia/toolkit', VALIDATIONS, '/var/run/cdi'].map((host) => ({ host })),
      { host: DRIVER_ROOT, at: '/driver-root', mountPropagation: 'HostToContainer' },
      HOST_ROOT,
      ...[configAt, socketAt, dropInAt].flatMap((placed) => placed?.mount ?? []),
    ],
    readinessProbe: {
      exec: { command: ['/bin/sh', '-c', spec.revision ? IS_CONFIGURED_ANEW : IS_CONFIGURED] },
      periodSeconds: 2,
    },
  };
  const checks = spec.validation.driver ? [driverCheck(spec.validation.driver, spec)] : [];
  return { ...toPodSpec(checks, [main]), hostPID: true, serviceAccountName: metadataOf(spec, 'validator').name };
}

const onGpus = (spec: StackSpec, main: Draft): PodSpec => ({
  ...toPodSpec([toolkitCheck(spec)], [main]),
  runtimeClassName: RUNTIME_CLASS,
  automountServiceAccountToken: false,
});

export function dcgmPod(spec: StackSpec, { image }: NonNullable<StackSpec['dcgm']>): PodSpec {
  const ports = [{ name: 'dcgm', containerPort: PORTS.dcgm }];
  return onGpus(spec, {
    name: 'dcgm',
    image,
    ports,
    readinessProbe: { tcpSocket: { port: PORTS.dcgm }, periodSeconds: 2 },
  });
}

export function dcgmExporterPod(
  spec: StackSpec,
  { image, kubeletRoot }: NonNullable<StackSpec['dcgmExporter']>,
): PodSpec {
  const port = PORTS.dcgmExporter;
  return onGpus(spec, {
    name: 'dcgm-exporter',
    image,
    ports: [{ name: 'metrics', containerPort: port }],
    env: {
      DCGM_EXPORTER_LISTEN: `:${port}`,
      DCGM_EXPORTER_KUBERNETES: 'true',
      DCGM_EXPORTER_COLLECTORS: '/etc/dcgm-exporter/dcp-metrics-included.csv',
      // Without it, the exporter runs an engine of its own.
      DCGM_REMOTE_HOSTENGINE_INFO: spec.dcgm && `${metadataOf(spec, 'dcgm').name}:${PORTS.dcgm}`,
    },
    mounts: [{ host: `${kubeletRoot}/pod-resources`, at: '/var/lib/kubelet/pod-resources', readOnly: true }],
    readinessProbe: { httpGet: { path: '/health', port }, periodSeconds: 2 },
  });
}

/** It has no check to wait for, since it reports on the driver. Its settings are those of NVIDIA's node status exporter. */
export function driverExporterPod(spec: StackSpec, { image, port }: NonNullable<StackSpec['driverExporter']>): PodSpec {
  const isValidator = /gpu-operator/.test(image);
  const main: Draft = {
    name: 'driver-exporter',
    image,
    command: isValidator ? ['nvidia-validator'] : undefined,
    ports: [{ name: 'metrics', containerPort: port }],
    env: {
      COMPONENT: 'metrics',
      METRICS_PORT: String(port),
      OPERATOR_NAMESPACE: spec.namespace,
      NVIDIA_VISIBLE_DEVICES: 'void',
    },
    mounts: [{ host: '/run/nvidia', mountPropagation: 'HostToContainer' }, HOST_ROOT],
    readinessProbe: { tcpSocket: { port }, periodSeconds: 2 },
  };
  return { ...toPodSpec([], [main]), serviceAccountName: metadataOf(spec, 'validator').name };
}
