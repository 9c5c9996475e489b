// What Slipway knows of the systems that run pods. A system that is not here gets the general rule of rule.ts.
import { controllerOf, type Pod } from '../../../kube/objects.js';

export const RAY_CLUSTER = 'ray.io/cluster';
export const RAY_SERVE = 'ray.io/serve';
export const LEADER_WORKER_SET = 'leaderworkerset.sigs.k8s.io';
export const VIRTUAL_MACHINE = 'kubevirt.io/VirtualMachineInstance';
export const RUNS_TO_END = 'runs to an end';

const JOB_SET = 'jobset.sigs.k8s.io/jobset-name';
const KUBEFLOW_JOB = 'training.kubeflow.org/job-name';

export interface System {
  /** Its pods have this controller, as `group/Kind`, or this label, as `key` or `key=value`. */
  owner?: string;
  label?: string;
  /** Why its pods are waited for. Without this, they are replaceable. */
  why?: string;
  mayNeverEnd?: true;
}

/** The first row that fits decides. */
const SYSTEMS: readonly System[] = [
  { owner: 'apps/ReplicaSet' },
  { owner: 'longhorn.io/InstanceManager' },
  { owner: 'actions.github.com/AutoscalingListener' },
  { label: `${LEADER_WORKER_SET}/name` },
  { label: RAY_SERVE },
  { owner: 'batch.volcano.sh/Job', why: RUNS_TO_END },
  { label: JOB_SET, why: RUNS_TO_END },
  { label: KUBEFLOW_JOB, why: RUNS_TO_END },
  { label: RAY_CLUSTER, why: 'is a Ray cluster, which does not show whether it is busy', mayNeverEnd: true },
  { label: 'slurm.nebius.ai/worker', why: 'never ends by itself: first drain it in Slurm', mayNeverEnd: true },
  { label: 'parent=skypilot', why: 'is a SkyPilot cluster, which ends when it is taken down', mayNeverEnd: true },
  { label: 'component=singleuser-server', why: "is a user's notebook", mayNeverEnd: true },
  { owner: VIRTUAL_MACHINE, why: 'is a virtual machine that cannot migrate', mayNeverEnd: true },
  { owner: 'actions.github.com/EphemeralRunner', why: 'is a CI runner, which stays until it has run a job' },
];

/** The labels and annotations that join the pods of one job, and what to call that job. The first that fits decides. */
const GANG_KEYS = {
  [JOB_SET]: 'JobSet',
  [KUBEFLOW_JOB]: 'training job',
  [RAY_CLUSTER]: 'RayCluster',
  'skypilot-cluster': 'SkyPilot cluster',
  'kueue.x-k8s.io/pod-group-name': 'pod group',
  'scheduling.x-k8s.io/pod-group': 'pod group',
  'scheduling.k8s.io/group-name': 'pod group',
  'pod-group-name': 'pod group',
};

/** The pods of these kinds do not fall together. */
const INDEPENDENT = ['ReplicaSet', 'ReplicationController', 'StatefulSet', 'NodeSet'];

/** A pod's controller, as `group/Kind`. */
export function ownerKindOf(pod: Pod): string | undefined {
  const owner = controllerOf(pod);
  return owner && `${owner.apiVersion.split('/')[0]}/${owner.kind}`;
}

function hasLabel({ metadata: { labels } }: Pod, label: string): boolean {
  const [key = '', value] = label.split('=');
  return value === undefined ? labels?.[key] !== undefined : labels?.[key] === value;
}

export function systemOf(pod: Pod): System | undefined {
  const kind = ownerKindOf(pod);
  return SYSTEMS.find(({ owner, label }) => (label ? hasLabel(pod, label) : owner === kind));
}

/** The name of the job that a pod belongs to, if it may have other pods. */
export function gangOf(pod: Pod): string | undefined {
  const { namespace, labels, annotations } = pod.metadata;
  for (const [key, kind] of Object.entries(GANG_KEYS)) {
    const name = labels?.[key] ?? annotations?.[key];
    if (name) return `${kind} ${namespace}/${name}`;
  }
  const owner = controllerOf(pod);
  return owner && !INDEPENDENT.includes(owner.kind) ? `${owner.kind} ${namespace}/${owner.name}` : undefined;
}
