// What it costs to evict a pod. A pod that holds a GPU or runs to an end is waited for, unless it is known to be replaceable. Pure.
import { type Requirement, satisfies } from '../../../contracts/selectors.js';
import { controllerOf, isFinished, isMirrorPod, type Pod } from '../../../kube/objects.js';
import { TASK_LABEL } from '../../ops/writer.js';
import { isGpuResource } from '../gpus/inventory.js';
import { hasOwnerEnded, migrates, type Owners, runningRayJobOf } from './owners.js';
import { ownerKindOf, RAY_CLUSTER, RAY_SERVE, RUNS_TO_END, systemOf } from './systems.js';

export interface Judgement {
  fate: 'stay' | 'wait' | 'evict';
  /** Why it is waited for, as the rest of a sentence about it. */
  why?: string;
  /** When that reason runs out, on the API server's clock. */
  until?: number | undefined;
  mayNeverEnd?: boolean | undefined;
  /** It is idle, and the node's cordon will free it. */
  awaitsCordon?: true;
  /** Its work is over, so nothing goes with it. */
  isOver?: true;
  /** Its work and its files move to another node. */
  migrates?: true;
  /** It is part of a GPU service, which needs its other replicas while this one is away. */
  isReplica?: boolean | undefined;
}

export interface Circumstances {
  /** `jobs.podSelector` and `jobs.evictSelector`. */
  waitFor?: Requirement[] | undefined;
  mayGo?: Requirement[] | undefined;
  /** A pod hangs if it is still there this long after its grace period. */
  hangsAfterMs?: number | undefined;
  /** Pods are deleted, so no webhook hears of an eviction. */
  disableEviction?: boolean | undefined;
  owners: Owners;
  /** On the API server's clock. */
  now: number;
}

const HANGS_AFTER_MS = 30_000;
export const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
const SAFE_TO_EVICT = 'cluster-autoscaler.kubernetes.io/safe-to-evict';
const SIDECARS = ['istio-proxy', 'linkerd-proxy'];
/** Also the shares of other schedulers, and the chips of makers that Slipway has no plugin for. */
const ACCELERATOR = /gpu|[tn]pu|gaudi|neuron|ascend/i;
const GO_UNIT_MS = { ns: 1e-6, us: 1e-3, µs: 1e-3, ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const GO_DURATION_PART = /(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h)/g;

/** KAI's scheduler gives such a pod part of a GPU that another pod has reserved. */
export const sharesGpu = ({ metadata: { annotations } }: Pod) =>
  Boolean(annotations?.['gpu-fraction'] ?? annotations?.['gpu-memory']);

/** A claim may be for a GPU, and only its allocation would tell. */
export function holdsGpu(pod: Pod): boolean {
  const { containers = [], initContainers = [], resourceClaims = [] } = pod.spec ?? {};
  const limits = [...containers, ...initContainers].flatMap(({ resources }) => Object.entries(resources?.limits ?? {}));
  const isHeld = ([name, amount]: [string, string]) =>
    amount !== '0' && (isGpuResource(name) || ACCELERATOR.test(name));
  return limits.some(isHeld) || resourceClaims.length > 0 || sharesGpu(pod);
}

/** KMM's pods restart until they have pulled or loaded a driver. KAI deletes a reservation after its last user. */
function belongsToNode(pod: Pod): boolean {
  const { labels } = pod.metadata;
  const isDaemon = ['DaemonSet', 'NodeModulesConfig', 'ModuleImagesConfig'].includes(controllerOf(pod)?.kind ?? '');
  return isDaemon || isMirrorPod(pod) || Boolean(labels?.[TASK_LABEL]) || labels?.app === 'kai-resource-reservation';
}

/** When Karpenter's annotation runs out. A value that is neither "true" nor a Go duration counts as absent. */
function protectedUntil({ metadata, status }: Pod): number {
  const value = metadata.annotations?.[DO_NOT_DISRUPT];
  if (value === 'true') return Infinity;
  if (!value || value.replace(GO_DURATION_PART, '') !== '') return -Infinity;
  const parts = [...value.matchAll(GO_DURATION_PART)];
  const ms = parts.reduce(
    (sum, [, amount, unit]) => sum + Number(amount) * GO_UNIT_MS[unit as keyof typeof GO_UNIT_MS],
    0,
  );
  return status?.startTime ? Date.parse(status.startTime) + ms : Infinity;
}

/** Slinky drains a cordoned node in Slurm, and mirrors Slurm's states in the pod's conditions. */
function judgeSlurmNode(pod: Pod): Judgement | undefined {
  const conditions = (pod.status?.conditions ?? []).filter(({ type }) => type.startsWith('SlurmNodeState'));
  if (conditions.length === 0 && ownerKindOf(pod) !== 'slinky.slurm.net/NodeSet') return undefined;
  const is = (state: string) =>
    conditions.some(({ type, status }) => type === `SlurmNodeState${state}` && status === 'True');
  if (['Allocated', 'Mixed', 'Completing'].some(is)) return { fate: 'wait', why: 'runs Slurm jobs' };
  return is('Drain')
    ? { fate: 'evict', isOver: true }
    : { fate: 'wait', why: 'is not yet drained in Slurm', awaitsCordon: true };
}

function byItsOwnWord(pod: Pod, { waitFor, now }: Circumstances): Judgement | undefined {
  const { labels, annotations } = pod.metadata;
  if (waitFor && satisfies(labels, waitFor)) return { fate: 'wait', why: 'matches jobs.podSelector' };
  const until = protectedUntil(pod);
  if (now < until)
    return { fate: 'wait', why: `has the annotation ${DO_NOT_DISRUPT}`, until: until < Infinity ? until : undefined };
  if (['false', 'on-completion'].includes(annotations?.[SAFE_TO_EVICT] ?? ''))
    return { fate: 'wait', why: `has the annotation ${SAFE_TO_EVICT}` };
  return judgeSlurmNode(pod);
}

/** A mesh's sidecar keeps a pod Running after its work. A container that will be restarted has not ended. */
function runsOnlySidecars({ spec, status }: Pod): boolean {
  const own = (spec?.containers ?? []).filter(({ name }) => !SIDECARS.includes(name));
  function hasEnded({ name }: { name: string }): boolean {
    const end = status?.containerStatuses?.find((one) => one.name === name)?.state?.terminated;
    return (
      end !== undefined &&
      (spec?.restartPolicy === 'Never' || (spec?.restartPolicy === 'OnFailure' && end.exitCode === 0))
    );
  }
  return own.length > 0 && own.length < (spec?.containers.length ?? 0) && own.every(hasEnded);
}

function byItsKind(pod: Pod, { mayGo, owners, disableEviction }: Circumstances): Judgement {
  const { labels } = pod.metadata;
  if (migrates(pod, owners) && !disableEviction) return { fate: 'evict', migrates: true };
  const rayJob = runningRayJobOf(pod, owners);
  const system = systemOf(pod);
  const isReplaceable = system !== undefined && !system.why && !rayJob;
  // No Ray pod shows whether a RayJob uses a service's cluster.
  const isInDoubt = labels?.[RAY_SERVE] !== undefined && !owners.rayJobs;
  if ((mayGo && satisfies(labels, mayGo)) || (isReplaceable && !isInDoubt))
    return { fate: 'evict', isReplica: holdsGpu(pod) || (isReplaceable && system.label !== undefined) };
  if (rayJob) return { fate: 'wait', why: `runs the RayJob ${rayJob.metadata.name}` };
  if (labels?.[RAY_CLUSTER] && !owners.rayJobs)
    return { fate: 'wait', why: 'may run a RayJob, and listing rayjobs is not permitted' };
  if (system?.why) return { fate: 'wait', why: system.why, mayNeverEnd: system.mayNeverEnd };
  if ((pod.spec?.restartPolicy ?? 'Always') !== 'Always') return { fate: 'wait', why: RUNS_TO_END };
  if (holdsGpu(pod)) return { fate: 'wait', why: 'holds a GPU, and is not known to be replaceable', mayNeverEnd: true };
  return { fate: 'evict' };
}

export function judge(pod: Pod, circumstances: Circumstances): Judgement {
  const { hangsAfterMs = HANGS_AFTER_MS, owners, now } = circumstances;
  const { deletionTimestamp } = pod.metadata;
  // The timestamp is the end of the grace period. After that, only a reboot or a person can end the pod.
  const hangsAt = deletionTimestamp ? Date.parse(deletionTimestamp) + hangsAfterMs : undefined;
  if (belongsToNode(pod)) return { fate: 'stay' };
  if (now >= (hangsAt ?? Infinity)) return { fate: 'stay', isOver: true };
  // The owner of a pod that has ended may still want its log.
  if (isFinished(pod)) return { fate: deletionTimestamp ? 'evict' : 'stay', isOver: true };
  const isOver = runsOnlySidecars(pod) || hasOwnerEnded(pod, owners);
  const ofKind: Judgement = isOver ? { fate: 'evict', isOver } : byItsKind(pod, circumstances);
  const judgement = { isReplica: ofKind.isReplica, ...(byItsOwnWord(pod, circumstances) ?? ofKind) };
  return hangsAt ? { ...judgement, until: hangsAt, mayNeverEnd: false } : judgement;
}

/** Whether an eviction loses files that would outlive a reboot, and that someone may want. */
export function losesFiles({ metadata, spec }: Pod, { isOver, migrates }: Judgement): boolean {
  const isRayLog = (name: string) => name === 'ray-logs' && metadata.labels?.[RAY_CLUSTER] !== undefined;
  // The other media are memory and huge pages.
  const onDisk = (spec?.volumes ?? []).filter(({ name, emptyDir }) => emptyDir && !emptyDir.medium && !isRayLog(name));
  return onDisk.length > 0 && !isOver && !migrates;
}
