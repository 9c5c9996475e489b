import { ConfigMaps, DaemonSets, defineKind, type Kind, type KubeObject } from '../../../../kube/objects.js';
import { OURS } from '../../../ops/ownership.js';

export const STACK_LABEL = 'slipway.dev/gpu-stack';
export const COMPONENT_LABEL = 'slipway.dev/component';
/** On nodes, with the config's name. Slipway sets the first one node at a time, and the toolkit's pod follows it. */
export const TOOLKIT_LABEL = 'slipway.dev/toolkit';
/** An annotation on the node whose containerd was last restarted, until it has settled. */
export const UNSETTLED = 'slipway.dev/toolkit-unsettled';
/** For a driver whose nodes no plain map can select, which is all that a Module takes. */
export const DRIVER_LABEL = 'slipway.dev/driver';

export const RUNTIME_CLASS = 'nvidia';

export const Services = defineKind('v1', 'Service');
export const ServiceAccounts = defineKind('v1', 'ServiceAccount');
export const Roles = defineKind('rbac.authorization.k8s.io/v1', 'Role');
export const RoleBindings = defineKind('rbac.authorization.k8s.io/v1', 'RoleBinding');
export const Modules = defineKind('kmm.sigs.x-k8s.io/v1beta1', 'Module');
/** KMM's account of what it has loaded on the node of the same name. */
export type NodeModules = KubeObject & {
  status?: { modules?: { name: string; namespace: string; config?: { containerImage?: string } }[] };
};
export const NodeModulesConfigs = defineKind<NodeModules>('kmm.sigs.x-k8s.io/v1beta1', 'NodeModulesConfig');
export const ServiceMonitors = defineKind('monitoring.coreos.com/v1', 'ServiceMonitor');

/** In the order of their making, each with the reason for its failure. The validator is the checks' account. */
export const COMPONENTS = {
  validator: 'NvidiaContainerToolkitDaemonSetFailed',
  driver: 'ModuleFailed',
  toolkit: 'NvidiaContainerToolkitDaemonSetFailed',
  // NVIDIA's own reconciler makes the plugin part of the Module, so it has no reason of its own.
  'device-plugin': 'ModuleFailed',
  dcgm: 'DcgmDaemonSetFailed',
  'dcgm-exporter': 'DcgmExporterFailed',
  'driver-exporter': 'DriverNvidiaExporterDaemonSetFailed',
} as const;

export type Component = keyof typeof COMPONENTS;

export interface Part {
  component: Component;
  kind: Kind<KubeObject>;
  object: KubeObject;
}

export const keyOfPart = ({ kind, object }: Part) => `${kind.kind}/${object.metadata.name}`;

export function reasonOf({ component, kind }: Omit<Part, 'object'>): string {
  return component === 'driver-exporter' && kind !== DaemonSets
    ? 'DriverNvidiaExporterServiceFailed'
    : COMPONENTS[component];
}

export interface StackAddress {
  name: string;
  namespace: string;
}

/** Objects belong to a config by label alone: an owner reference would let a deleted record unload the driver. */
export function metadataOf({ name, namespace }: StackAddress, component: Component | 'record') {
  return {
    name: `${name}-${component}`,
    namespace,
    labels: { ...OURS, [STACK_LABEL]: name, [COMPONENT_LABEL]: component },
  };
}

export function componentOf({ metadata }: KubeObject): string | undefined {
  return metadata.labels?.[COMPONENT_LABEL];
}

/** The watches on a config's objects. DaemonSets are watched everywhere, to see other plugins too. */
export function objectQueries({ name, namespace }: StackAddress) {
  const own = { namespace, labelSelector: `${STACK_LABEL}=${name}` };
  return {
    daemonSets: { kind: DaemonSets },
    configMaps: { kind: ConfigMaps, ...own },
    services: { kind: Services, ...own },
    serviceAccounts: { kind: ServiceAccounts, ...own },
    roles: { kind: Roles, ...own },
    roleBindings: { kind: RoleBindings, ...own },
    modules: { kind: Modules, ...own, optional: true },
    serviceMonitors: { kind: ServiceMonitors, ...own, optional: true },
  };
}

export type SeenObjects = Record<keyof ReturnType<typeof objectQueries>, KubeObject[]>;

/** The config's objects that exist, without its record. */
export function livePartsOf(stack: StackAddress, seen: SeenObjects): Part[] {
  return Object.entries(objectQueries(stack)).flatMap(([key, { kind }]) =>
    seen[key as keyof SeenObjects].flatMap((object) => {
      const { namespace, labels } = object.metadata;
      const component = componentOf(object) ?? '';
      const isOwn = namespace === stack.namespace && labels?.[STACK_LABEL] === stack.name && component in COMPONENTS;
      return isOwn ? { component: component as Component, kind, object } : [];
    }),
  );
}
