// What a pod's owners say that the pod does not. Pure: read-workloads.ts reads them.
import { controllerOf, defineKind, type Kind, type KubeObject, type Pod, StatefulSets } from '../../../kube/objects.js';
import { ownerKindOf, RAY_CLUSTER, VIRTUAL_MACHINE } from './systems.js';

/** The few fields that are read, of all the kinds below. */
export interface Owner extends KubeObject {
  spec?: {
    replicas?: number;
    clusterSelector?: Record<string, string>;
    evictionStrategy?: string;
    configuration?: { evictionStrategy?: string };
  };
  status?: { conditions?: { type: string; status: string }[]; jobDeploymentStatus?: string; rayClusterName?: string };
}

export const OWNER_KINDS = {
  mpiJobs: defineKind<Owner>('kubeflow.org/v2beta1', 'MPIJob'),
  rayClusters: defineKind<Owner>('ray.io/v1', 'RayCluster'),
  rayJobs: defineKind<Owner>('ray.io/v1', 'RayJob'),
  machines: defineKind<Owner>('kubevirt.io/v1', 'VirtualMachineInstance'),
  kubeVirts: defineKind<Owner>('kubevirt.io/v1', 'KubeVirt'),
  replicaSets: defineKind<Owner>('apps/v1', 'ReplicaSet'),
  statefulSets: StatefulSets as Kind<Owner>,
};

export type OwnerKind = keyof typeof OWNER_KINDS;

/** A kind that was not read, or may not be read, is left out. */
export type Owners = Partial<Record<OwnerKind, readonly Owner[]>>;

const isSubmitter = (pod: Pod) =>
  ownerKindOf(pod) === 'batch/Job' &&
  (pod.spec?.containers ?? []).some(({ env = [] }) => env.some(({ name }) => name === 'RAY_JOB_SUBMISSION_ID'));

/** The kinds without which the rule must wait for a pod. */
export function kindsToRead(pod: Pod): OwnerKind[] {
  if (pod.metadata.labels?.[RAY_CLUSTER] || isSubmitter(pod)) return ['rayClusters', 'rayJobs'];
  if (ownerKindOf(pod) === 'kubeflow.org/MPIJob') return ['mpiJobs'];
  return ownerKindOf(pod) === VIRTUAL_MACHINE ? ['machines', 'kubeVirts'] : [];
}

function findBeside(pod: Pod, owners: readonly Owner[] | undefined, name: string | undefined): Owner | undefined {
  return owners?.find(({ metadata }) => metadata.name === name && metadata.namespace === pod.metadata.namespace);
}

const holds = (owner: Owner | undefined, ...types: string[]) =>
  owner?.status?.conditions?.some(({ type, status }) => types.includes(type) && status === 'True') ?? false;

const hasRayJobEnded = ({ status }: Owner) => ['Complete', 'Failed'].includes(status?.jobDeploymentStatus ?? '');

/** The RayJob that has made a Ray pod's cluster. */
function makerOf(pod: Pod, { rayClusters, rayJobs }: Owners): Owner | undefined {
  const cluster = findBeside(pod, rayClusters, pod.metadata.labels?.[RAY_CLUSTER]);
  const maker = cluster && controllerOf(cluster);
  return maker?.kind === 'RayJob' ? findBeside(pod, rayJobs, maker.name) : undefined;
}

/** The RayJob that still runs on a Ray pod's cluster. By `clusterSelector`, it may use a cluster that it has not made. */
export function runningRayJobOf(pod: Pod, owners: Owners): Owner | undefined {
  const { namespace, labels } = pod.metadata;
  const cluster = labels?.[RAY_CLUSTER];
  if (!cluster) return undefined;
  const usesIt = ({ metadata, spec, status }: Owner) =>
    metadata.namespace === namespace &&
    [spec?.clusterSelector?.[RAY_CLUSTER], status?.rayClusterName].includes(cluster);
  return [makerOf(pod, owners) ?? [], owners.rayJobs?.filter(usesIt) ?? []].flat().find((job) => !hasRayJobEnded(job));
}

/** A RayJob's submitter lacks the label of its cluster. It is a Job with the RayJob's name. */
export function rayGangOf(pod: Pod, { rayJobs }: Owners): string | undefined {
  const job = ownerKindOf(pod) === 'batch/Job' ? findBeside(pod, rayJobs, controllerOf(pod)?.name) : undefined;
  const cluster = job?.status?.rayClusterName;
  return cluster && `RayCluster ${pod.metadata.namespace}/${cluster}`;
}

/** By default, an MPIJob and a RayJob that have ended leave their workers running. */
export function hasOwnerEnded(pod: Pod, owners: Owners): boolean {
  if (ownerKindOf(pod) === 'kubeflow.org/MPIJob') {
    const job = findBeside(pod, owners.mpiJobs, controllerOf(pod)?.name);
    return holds(job, 'Succeeded', 'Failed');
  }
  return makerOf(pod, owners) !== undefined && !runningRayJobOf(pod, owners);
}

/** Whether an eviction makes KubeVirt move the pod's virtual machine while it runs. */
export function migrates(pod: Pod, { machines, kubeVirts }: Owners): boolean {
  if (ownerKindOf(pod) !== VIRTUAL_MACHINE) return false;
  const machine = findBeside(pod, machines, controllerOf(pod)?.name);
  const strategy = machine?.spec?.evictionStrategy ?? kubeVirts?.[0]?.spec?.configuration?.evictionStrategy;
  return holds(machine, 'LiveMigratable') && ['LiveMigrate', 'LiveMigrateIfPossible'].includes(strategy ?? '');
}
