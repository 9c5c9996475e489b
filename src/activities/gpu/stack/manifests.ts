import {
  ConfigMaps,
  type DaemonSet,
  DaemonSets,
  type Kind,
  type KubeObject,
  type PodSpec,
} from '../../../kube/objects.js';
import { type Placement, placementOf, requireNodes } from '../../../kube/scheduling.js';
import { configMapFor } from '../../cluster/gpus/sharing.js';
import {
  type Component,
  COMPONENT_LABEL,
  DRIVER_LABEL,
  metadataOf,
  Modules,
  type Part,
  RoleBindings,
  Roles,
  ServiceAccounts,
  ServiceMonitors,
  Services,
  STACK_LABEL,
  TOOLKIT_LABEL,
} from '../../cluster/gpus/stack/components.js';
import { type KernelMappings, mappingsOf, PREVIOUS_LABEL } from '../../cluster/gpus/stack/driver-modules.js';
import type { StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { CHECK_XID_109 } from '../../cluster/gpus/vendors/nvidia.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { pluginDaemonSet } from '../plugin/manifest.js';
import {
  dcgmExporterPod,
  dcgmPod,
  driverExporterPod,
  PORTS,
  toolkitCheck,
  toolkitPod,
  toPodSpec,
} from './pod-specs.js';

export function stackPlacement({ selectors }: StackSpec): Placement {
  const [only, ...others] = selectors;
  if (only && others.length === 0) return placementOf(only);
  return { affinity: requireNodes(...selectors.map((matchExpressions) => ({ matchExpressions }))) };
}

const podLabels = ({ name }: StackSpec, component: Component) => ({
  [STACK_LABEL]: name,
  [COMPONENT_LABEL]: component,
});

function part(
  spec: StackSpec,
  component: Component,
  kind: Kind<KubeObject>,
  body: object = {},
  annotations?: Record<string, string>,
): Part {
  return {
    component,
    kind,
    object: { metadata: { ...metadataOf(spec, component), ...(annotations && { annotations }) }, ...body },
  };
}

function daemonSet(
  spec: StackSpec,
  component: Component,
  pod: PodSpec,
  placement = stackPlacement(spec),
  more: Partial<DaemonSet['spec']> = {},
): Part {
  const labels = podLabels(spec, component);
  const common = {
    priorityClassName: 'system-node-critical',
    tolerations: spec.tolerations,
    imagePullSecrets: spec.pullSecrets.length > 0 ? spec.pullSecrets.map((name) => ({ name })) : undefined,
  };
  const template = { metadata: { labels }, spec: { ...pod, ...common, ...placement } };
  const updateStrategy = { type: 'RollingUpdate', rollingUpdate: { maxUnavailable: 1 } };
  return part(spec, component, DaemonSets, {
    spec: { selector: { matchLabels: labels }, template, updateStrategy, ...more },
  });
}

function validator(spec: StackSpec): Part[] {
  const { name, namespace } = metadataOf(spec, 'validator');
  return [
    part(spec, 'validator', ServiceAccounts),
    part(spec, 'validator', Roles, {
      rules: [{ apiGroups: ['apps'], resources: ['daemonsets'], verbs: ['get', 'list'] }],
    }),
    part(spec, 'validator', RoleBindings, {
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'Role', name },
      subjects: [{ kind: 'ServiceAccount', name, namespace }],
    }),
  ];
}

/** The plugin is not left to the Module, which cannot give it a RuntimeClass. */
function driverModules(spec: StackSpec, driver: NonNullable<StackSpec['driver']>): Part[] {
  const { module, previous } = driver;
  const [pullSecret] = spec.pullSecrets;
  function toModule(end: string, selector: Record<string, string>, kernelMappings: KernelMappings, version?: string) {
    const modprobe = { moduleName: 'nvidia_uvm', modulesLoadingOrder: ['nvidia_uvm', 'nvidia'] };
    return part(spec, 'driver', Modules, {
      metadata: { ...metadataOf(spec, 'driver'), name: `${spec.name}-${end}` },
      spec: {
        selector,
        // KMM unloads the driver under any taint that the Module does not tolerate. A new toleration reloads nothing.
        tolerations: [{ operator: 'Exists' }],
        imageRepoSecret: pullSecret && { name: pullSecret },
        moduleLoader: { container: { modprobe, kernelMappings, version } },
      },
    });
  }
  const selector = stackPlacement(spec).nodeSelector ?? { [DRIVER_LABEL]: spec.name };
  return [
    ...(previous ? [toModule('driver', { [PREVIOUS_LABEL]: spec.name }, previous)] : []),
    toModule(module ?? 'driver', selector, mappingsOf(driver), module && driver.version),
  ];
}

function devicePlugin(spec: StackSpec, settings: NonNullable<StackSpec['devicePlugin']>): Part[] {
  const { labels, ...identity } = metadataOf(spec, 'device-plugin');
  const plugin = pluginDaemonSet(identity, settings, undefined);
  const [container] = podSpecOf(plugin).containers;
  if (container && !settings.checksXid109)
    container.env = container.env?.filter(({ name }) => name !== CHECK_XID_109.name);
  if (!spec.revision && container?.securityContext?.privileged)
    container.securityContext = { capabilities: { add: ['SYS_ADMIN'] } };
  const { initContainers, volumes = [] } = toPodSpec([toolkitCheck(spec)], []);
  const pod = { ...podSpecOf(plugin), initContainers, volumes: [...(podSpecOf(plugin).volumes ?? []), ...volumes] };
  const result = daemonSet(spec, 'device-plugin', pod, undefined, { updateStrategy: plugin.spec.updateStrategy });
  Object.assign((result.object as DaemonSet).spec.template.metadata ?? {}, {
    annotations: plugin.spec.template.metadata?.annotations,
  });

  const config = settings.timeSlicing && configMapFor(settings.timeSlicing, identity);
  if (!config) return [result];
  const metadata = { ...config.metadata, labels: { ...config.metadata.labels, ...labels } };
  return [{ component: 'device-plugin', kind: ConfigMaps, object: { ...config, metadata } }, result];
}

function service(spec: StackSpec, component: Component, name: string, port: number, more: object = {}): Part {
  const body = { spec: { selector: podLabels(spec, component), ports: [{ name, port, targetPort: port }], ...more } };
  return part(spec, component, Services, body, name === 'metrics' ? { 'prometheus.io/scrape': 'true' } : undefined);
}

function exporter(spec: StackSpec, component: Component, pod: PodSpec, port: number, hasMonitors: boolean): Part[] {
  const monitor = {
    selector: { matchLabels: podLabels(spec, component) },
    endpoints: [{ port: 'metrics', path: '/metrics' }],
  };
  return [
    daemonSet(spec, component, pod),
    service(spec, component, 'metrics', port),
    ...(hasMonitors ? [part(spec, component, ServiceMonitors, { spec: monitor })] : []),
  ];
}

/** Every object of a config, in the order of their making. */
export function stackParts(spec: StackSpec, hasMonitors: boolean): Part[] {
  const { driver, toolkit, dcgm, dcgmExporter, driverExporter } = spec;
  const admitted = { nodeSelector: { [TOOLKIT_LABEL]: spec.name } };
  return [
    (toolkit ?? driverExporter) && validator(spec),
    driver && driverModules(spec, driver),
    toolkit &&
      daemonSet(spec, 'toolkit', toolkitPod(spec, toolkit), admitted, { minReadySeconds: toolkit.settleSeconds }),
    spec.devicePlugin && devicePlugin(spec, spec.devicePlugin),
    // Each exporter must reach the engine of its own node.
    dcgm && [
      daemonSet(spec, 'dcgm', dcgmPod(spec, dcgm)),
      service(spec, 'dcgm', 'dcgm', PORTS.dcgm, { internalTrafficPolicy: 'Local' }),
    ],
    dcgmExporter &&
      exporter(spec, 'dcgm-exporter', dcgmExporterPod(spec, dcgmExporter), PORTS.dcgmExporter, hasMonitors),
    driverExporter &&
      exporter(spec, 'driver-exporter', driverExporterPod(spec, driverExporter), driverExporter.port, hasMonitors),
  ].flatMap((parts) => parts ?? []);
}
