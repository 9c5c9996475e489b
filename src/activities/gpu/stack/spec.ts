import { dirname } from 'node:path/posix';
import { toMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';
import { type ImageName, type Images, onMirror, resolveImages } from '../../../contracts/gpu-images.js';
import type { DISTRIBUTIONS, StackOptions } from '../../../contracts/gpu-stack.js';
import { splitImage } from '../../../contracts/gpu.js';
import { parseSelector } from '../../../contracts/selectors.js';
import { type TaintPattern, toPattern } from '../../../contracts/taints.js';
import { few } from '../../../contracts/text.js';
import { nameOf, type Node } from '../../../kube/objects.js';
import { tolerationOf, toToleration } from '../../../kube/scheduling.js';
import { isOfOtherVendor, labelSelectorsOf, vendorOfNode } from '../../cluster/gpus/inventory.js';
import { type ContainerdPaths, selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { NVIDIA } from '../../cluster/gpus/vendors/index.js';
import { standardTolerations, uniqueTolerations } from '../plugin/manifest.js';
import { type StackSettings, withLiveSettings } from './live-settings.js';

type Distribution = (typeof DISTRIBUTIONS)[number];

/** RKE2's socket is under k3s too. */
const RANCHER_SOCKET = '/run/k3s/containerd/containerd.sock';
const CONTAINERD: Record<Distribution, ContainerdPaths> = {
  kubeadm: {
    config: '/etc/containerd/config.toml',
    socket: '/run/containerd/containerd.sock',
    dropIn: '/etc/containerd/conf.d/99-nvidia.toml',
  },
  k3s: { config: '/var/lib/rancher/k3s/agent/etc/containerd/config.toml', socket: RANCHER_SOCKET },
  rke2: { config: '/var/lib/rancher/rke2/agent/etc/containerd/config.toml', socket: RANCHER_SOCKET },
};

function distributionOf(node: Node): string {
  const { kubeletVersion = '', containerRuntimeVersion = '' } = node.status?.nodeInfo ?? {};
  return (
    /^(cri-o|docker)/.exec(containerRuntimeVersion)?.[1] ?? /\+(k3s|rke2|k0s)/.exec(kubeletVersion)?.[1] ?? 'kubeadm'
  );
}

function detectPaths(nodes: readonly Node[]): ContainerdPaths {
  const [only, ...others] = new Set(nodes.map(distributionOf));
  if (only === undefined) {
    const message = "No node has joined yet, so containerd's paths are unknown. Set toolkit.distribution";
    throw new Failure('NotFound', 'NoNodes', message, { retry: 'untilDeadline' });
  }
  if (others.length === 0 && only in CONTAINERD) return CONTAINERD[only as Distribution];
  const found = few(nodes.map((node) => `${nameOf(node)} (${distributionOf(node)})`));
  const message = `No single set of containerd paths fits ${found}. Narrow nodeSelector, give the paths under toolkit, or set toolkit: false`;
  throw new Failure('Unsupported', 'UnknownContainerd', message);
}

function resolveToolkit(given: Exclude<StackSettings['toolkit'], false | undefined>, nodes: readonly Node[]) {
  const {
    distribution,
    containerdConfig: config,
    containerdSocket: socket,
    containerdDropIn: dropIn,
    settle = '20s',
  } = given;
  const known = distribution ? CONTAINERD[distribution] : config && socket ? CONTAINERD.kubeadm : detectPaths(nodes);
  // Without a drop-in the toolkit adds no runtime. Only K3s and RKE2 then add it themselves.
  const usualDropIn = known.dropIn && config ? `${dirname(config)}/conf.d/99-nvidia.toml` : known.dropIn;
  const paths = { config: config ?? known.config, socket: socket ?? known.socket, dropIn: dropIn ?? usualDropIn };
  return { ...paths, settleSeconds: Math.ceil(toMs(settle) / 1000) };
}

function refuseOtherVendors(nodes: readonly Node[]): void {
  const others = nodes.filter((node) => isOfOtherVendor(node, NVIDIA));
  if (others.length === 0) return;
  const names = few(others.map((node) => `${nameOf(node)} (${vendorOfNode(node)?.title})`));
  const message = `The GPU stack is only for NVIDIA's GPUs, not for ${names}. Leave those nodes out with nodeSelector, and use deployDevicePlugin for them`;
  throw new Failure('Unsupported', 'NotNvidia', message);
}

const badField = (message: string) => new Failure('InvalidInput', 'BadField', message);

/** KMM's webhook refuses a Module whose name and namespace are longer than this together. */
const LONGEST_MODULE = 40;

export function resolveSpec(
  input: StackOptions & { tolerateTaints?: (string | TaintPattern)[] | undefined },
  namespace: string,
  allNodes: readonly Node[],
  env: NodeJS.ProcessEnv,
  live?: StackSpec,
): StackSpec {
  const options = withLiveSettings(input, live);
  const { name, driver = {}, toolkit = {}, devicePlugin = {}, dcgm = {}, dcgmExporter = {}, driverExporter } = options;
  const { mirror, pullSecrets = [], ...given } = options.images ?? {};
  const own = Object.entries({ driver, toolkit, devicePlugin, dcgm, dcgmExporter, driverExporter });
  const overrides = Object.fromEntries(
    own.flatMap(([key, section]) => (section && section.image ? [[key, section.image]] : [])),
  ) as Images;
  const images = resolveImages({ ...given, ...overrides }, env);
  const imageOf = (key: ImageName) => {
    if (!images[key]) throw badField(`${key}.image: is required, because the Temporal worker has no default for it`);
    return onMirror(images[key], mirror);
  };

  const selectors = options.nodeSelector
    ? [parseSelector(options.nodeSelector)]
    : (options.selectors ?? labelSelectorsOf(NVIDIA));
  const chosen = allNodes.filter((node) => selects({ selectors }, node));
  const hasOnlyOthers = !options.nodeSelector && !live && !allNodes.some((node) => vendorOfNode(node) === NVIDIA);
  refuseOtherVendors(hasOnlyOthers ? allNodes : chosen);
  const { version, kernelRegexp = '^.+$', hostCommand } = driver || {};
  if (driver && !version && (driver.image ?? given.driver))
    throw badField('driver.version: is required with a driver image');
  if (version && splitImage(imageOf('driver')).pin)
    throw badField('driver.image: must have no tag, because the tag is built from the version and the kernel');
  if (version && `${name}-driver${namespace}`.length > LONGEST_MODULE) {
    throw badField(
      `name: with a driver image, name and namespace together must have at most ${LONGEST_MODULE - '-driver'.length} characters`,
    );
  }

  const plugin = (settings: Exclude<typeof devicePlugin, false>) => {
    const reference = imageOf('devicePlugin');
    const image = settings.version ? `${splitImage(reference).repository}:${settings.version}` : reference;
    return {
      failOnInitError: true,
      gpusPerNode: 1,
      ...settings,
      image,
      version: undefined,
      checksXid109: options.checksXid109,
    };
  };
  const wantsDriverExporter = driverExporter ?? images.driverExporter;
  return {
    revision: 2,
    name,
    namespace,
    selectors,
    tolerations: uniqueTolerations([
      ...standardTolerations(NVIDIA),
      ...(options.tolerations ?? []).map(toToleration),
      ...(input.tolerateTaints ?? []).map((taint) => tolerationOf(toPattern(taint))),
    ]),
    minNodes: options.minNodes ?? 1,
    pullSecrets: [...new Set(pullSecrets)],
    mirror,
    validation: { driver: driver ? imageOf('driverValidation') : undefined, toolkit: imageOf('toolkitValidation') },
    driver: version ? { image: imageOf('driver'), version, kernelRegexp, hostCommand } : undefined,
    toolkit: toolkit
      ? { image: imageOf('toolkit'), ...resolveToolkit(toolkit, chosen.length > 0 ? chosen : allNodes) }
      : undefined,
    devicePlugin: devicePlugin ? plugin(devicePlugin) : undefined,
    dcgm: dcgm ? { image: imageOf('dcgm') } : undefined,
    dcgmExporter: dcgmExporter
      ? { image: imageOf('dcgmExporter'), kubeletRoot: dcgmExporter.kubeletRoot ?? '/var/lib/kubelet' }
      : undefined,
    driverExporter: wantsDriverExporter
      ? { image: imageOf('driverExporter'), port: (driverExporter || {}).port ?? 8000 }
      : undefined,
  };
}
