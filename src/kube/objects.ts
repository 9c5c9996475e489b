import type * as k8s from '@kubernetes/client-node';

/** One of client-node's models as it travels: times are strings. */
type Wire<T> = T extends Date
  ? string
  : T extends (infer Item)[]
    ? Wire<Item>[]
    : T extends object
      ? { [Key in keyof T]: Wire<T[Key]> }
      : T;

export type Metadata = Wire<k8s.V1ObjectMeta> & { name: string };

export interface KubeObject {
  apiVersion?: string;
  kind?: string;
  metadata: Metadata;
}

type Stored<T> = Omit<Wire<T>, 'metadata'> & KubeObject;

export type Node = Stored<k8s.V1Node>;
export type Pod = Stored<k8s.V1Pod>;
export type DaemonSet = Stored<k8s.V1DaemonSet> & { spec: Wire<k8s.V1DaemonSetSpec> };
export type Deployment = Stored<k8s.V1Deployment> & { spec: Wire<k8s.V1DeploymentSpec> };
export type StatefulSet = Stored<k8s.V1StatefulSet> & { spec: Wire<k8s.V1StatefulSetSpec> };
export type BatchJob = Stored<k8s.V1Job>;
export type ControllerRevision = Stored<k8s.V1ControllerRevision>;
export type RuntimeClass = Stored<k8s.V1RuntimeClass>;
export type ConfigMap = Stored<k8s.V1ConfigMap>;
export type Secret = Stored<k8s.V1Secret>;
export type Event = Stored<k8s.CoreV1Event>;
export type Budget = Stored<k8s.V1PodDisruptionBudget>;
export type Lease = Stored<k8s.V1Lease>;
export type ResourceSlice = Stored<k8s.V1ResourceSlice>;
export type DeviceClass = Stored<k8s.V1DeviceClass>;
export type ResourceClaim = Stored<k8s.ResourceV1ResourceClaim>;
export type ResourceClaimTemplate = Stored<k8s.V1ResourceClaimTemplate>;
export type PodSpec = Wire<k8s.V1PodSpec>;
export type Container = Wire<k8s.V1Container>;
export type ContainerStatus = Wire<k8s.V1ContainerStatus>;
export type Taint = Wire<k8s.V1Taint>;
export type Toleration = Wire<k8s.V1Toleration>;
export type Status = Wire<k8s.V1Status>;

/** A resource of the API. `T` is the type of its objects. */
export interface Kind<T extends KubeObject> {
  apiVersion: string;
  kind: string;
  plural: string;
  /** Never set: it ties `T` to the value. */
  object?: T;
}

export function defineKind<T extends KubeObject>(apiVersion: string, kind: string, plural?: string): Kind<T> {
  return { apiVersion, kind, plural: plural ?? `${kind.toLowerCase()}${kind.endsWith('s') ? 'es' : 's'}` };
}

export const Nodes = defineKind<Node>('v1', 'Node');
export const Pods = defineKind<Pod>('v1', 'Pod');
export const Namespaces = defineKind<KubeObject>('v1', 'Namespace');
export const ConfigMaps = defineKind<ConfigMap>('v1', 'ConfigMap');
export const Secrets = defineKind<Secret>('v1', 'Secret');
export const Events = defineKind<Event>('v1', 'Event');
export const DaemonSets = defineKind<DaemonSet>('apps/v1', 'DaemonSet');
export const Deployments = defineKind<Deployment>('apps/v1', 'Deployment');
export const StatefulSets = defineKind<StatefulSet>('apps/v1', 'StatefulSet');
export const BatchJobs = defineKind<BatchJob>('batch/v1', 'Job');
export const ControllerRevisions = defineKind<ControllerRevision>('apps/v1', 'ControllerRevision');
export const RuntimeClasses = defineKind<RuntimeClass>('node.k8s.io/v1', 'RuntimeClass');
export const Budgets = defineKind<Budget>('policy/v1', 'PodDisruptionBudget');
export const Leases = defineKind<Lease>('coordination.k8s.io/v1', 'Lease');
export const ResourceSlices = defineKind<ResourceSlice>('resource.k8s.io/v1', 'ResourceSlice');
export const DeviceClasses = defineKind<DeviceClass>('resource.k8s.io/v1', 'DeviceClass', 'deviceclasses');
export const ResourceClaims = defineKind<ResourceClaim>('resource.k8s.io/v1', 'ResourceClaim');
export const ResourceClaimTemplates = defineKind<ResourceClaimTemplate>('resource.k8s.io/v1', 'ResourceClaimTemplate');

export const FIELD_MANAGER = 'slipway';

export interface Address {
  namespace?: string | undefined;
  name: string;
}

export function fullName({ namespace, name }: Address): string {
  return namespace ? `${namespace}/${name}` : name;
}

export function nameOf({ metadata }: KubeObject): string {
  return metadata.name;
}

export function uidOf({ metadata }: KubeObject): string {
  return metadata.uid ?? '';
}

export function controllerOf({ metadata }: KubeObject) {
  return metadata.ownerReferences?.find((owner) => owner.controller);
}

export function isNodeReady(node: Node): boolean {
  return node.status?.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True') ?? false;
}

export function internalAddresses(node: Node): string[] {
  return (node.status?.addresses ?? []).filter(({ type }) => type === 'InternalIP').map(({ address }) => address);
}

export function hostnameOf(node: Node): string {
  return node.metadata.labels?.['kubernetes.io/hostname'] ?? nameOf(node);
}

/** The API's copy of a static pod. */
export function isMirrorPod({ metadata }: Pod): boolean {
  return metadata.annotations?.['kubernetes.io/config.mirror'] !== undefined;
}

export function isFinished(pod: Pod): boolean {
  return pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
}

export function isPodReady({ metadata, status }: Pod): boolean {
  return (
    !metadata.deletionTimestamp &&
    (status?.conditions ?? []).some(({ type, status }) => type === 'Ready' && status === 'True')
  );
}

/** Whether every container runs now, in a pod that is not on its way out. */
export function isPodRunning(pod: Pod): boolean {
  const containers = pod.status?.containerStatuses ?? [];
  return !pod.metadata.deletionTimestamp && containers.length > 0 && containers.every(({ state }) => state?.running);
}

export function byName<T extends KubeObject>(objects: readonly T[]): T[] {
  return objects.toSorted((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1));
}

export function isLinux({ metadata }: Node): boolean {
  return (metadata.labels?.['kubernetes.io/os'] ?? 'linux') === 'linux';
}

/** Whether its kubelet reports at all. One that is not Ready can still run a pod on the host's network. */
export function isReporting({ status }: Node): boolean {
  return (
    status?.conditions?.some(({ type, status }) => type === 'Ready' && ['True', 'False'].includes(status)) ?? false
  );
}

export const isCordoned = ({ spec }: Node) => spec?.unschedulable ?? false;

export const statusesOf = ({ status }: Pod) => [
  ...(status?.initContainerStatuses ?? []),
  ...(status?.containerStatuses ?? []),
];

export const fullNameOf = ({ metadata }: KubeObject) => fullName(metadata);
