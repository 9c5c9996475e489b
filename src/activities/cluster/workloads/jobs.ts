// A job is the pods that become free together. Pure.
import type { DrainSettings } from '../../../contracts/drain.js';
import { few, plural } from '../../../contracts/text.js';
import { controllerOf, type Pod } from '../../../kube/objects.js';
import { gpusInLimits } from '../gpus/holders.js';
import { type Judgement, losesFiles } from './rule.js';

export interface Job {
  /** Such as "JobSet ml/llama", or the name of a pod that stands alone. */
  name: string;
  /** What a maintenance remembers it by. */
  key: string;
  why: string;
  /** Those that are waited for. */
  pods: Pod[];
  nodes: string[];
  /** Its pods may go, once its other replicas are Ready. */
  isService: boolean;
  mayNeverEnd: boolean;
  awaitsCordon: boolean;
  /** The work that an eviction may lose, in GPU-milliseconds. No API shows a job's last checkpoint. */
  loss: number;
  /** A guess at how long it still runs. */
  remainingMs: number;
  graceMs: number;
  /** The maintenance has evicted it, and it has started again. */
  hasRestarted: boolean;
}

/** A pod that is waited for, or would be if its job were not to be evicted. */
export interface Member extends Pick<Job, 'name' | 'key' | 'isService'> {
  pod: Pod;
  judgement: Judgement;
  isDoomed: boolean;
}

export const nodeOf = ({ spec }: Pod) => spec?.nodeName ?? '';

/** A pod without a GPU counts as this many. */
const CPU_POD_WEIGHT = 0.01;
/** Even a pod that has just started loses the time that its start took. */
const START_MS = 60_000;
const DEFAULT_GRACE_SECONDS = 30;

const ageOf = ({ metadata, status }: Pod, now: number) =>
  Math.max(0, now - Date.parse(status?.startTime ?? metadata.creationTimestamp ?? '')) || 0;

/** The lengths of jobs have a long tail, so a pod is taken to run for as long again as it has. */
function remainingMsOf(
  { pod, judgement: { until, mayNeverEnd, awaitsCordon }, isService }: Member,
  now: number,
): number {
  if (isService || awaitsCordon) return 0;
  if (until !== undefined) return until - now;
  const allowed = (pod.spec?.activeDeadlineSeconds ?? Infinity) * 1000 - ageOf(pod, now);
  return Math.min(allowed, mayNeverEnd ? Infinity : ageOf(pod, now));
}

/** `now` is on the API server's clock. */
export function toJob(members: readonly Member[], hasRestarted: boolean, now: number): Job {
  const { name, key, isService, judgement } = members[0] as Member;
  const pods = members.map(({ pod }) => pod);
  const most = (numbers: number[]) => numbers.reduce((a, b) => Math.max(a, b), 0);
  return {
    name,
    key,
    why: hasRestarted ? 'was evicted once, and is not evicted again' : (judgement.why ?? ''),
    pods,
    nodes: [...new Set(pods.map(nodeOf))],
    isService,
    mayNeverEnd: members.every((member) => member.judgement.mayNeverEnd),
    awaitsCordon: members.every((member) => member.judgement.awaitsCordon),
    loss: pods.reduce((sum, pod) => sum + (gpusInLimits(pod) || CPU_POD_WEIGHT) * (ageOf(pod, now) + START_MS), 0),
    remainingMs: most(members.map((member) => remainingMsOf(member, now))),
    graceMs: 1000 * most(pods.map(({ spec }) => spec?.terminationGracePeriodSeconds ?? DEFAULT_GRACE_SECONDS)),
    hasRestarted,
  };
}

/** The setting is named only for what never ends, since it would evict a job that is running. */
export function describeJobs(jobs: readonly Job[]): string {
  const unique = [...new Set(jobs)];
  const list = (some: Job[]) => few(some.map(({ name, why }) => `${name} (${why})`));
  const [services, others] = [
    unique.filter(({ isService }) => isService),
    unique.filter(({ isService }) => !isService),
  ];
  const advice = others.some(({ mayNeverEnd }) => mayNeverEnd)
    ? '. If a pod never ends and may go, name it in jobs.evictSelector'
    : '';
  return [
    services.length > 0 && `the other replicas of ${list(services)}`,
    others.length > 0 && `${plural(others.length, 'job')} to finish: ${list(others)}${advice}`,
  ]
    .filter(Boolean)
    .join(', and ');
}

/** Whether the drain would refuse to evict it. */
export function forbidsDrain({ pods }: Job, { deleteEmptyDirData, allowUnmanaged }: DrainSettings): boolean {
  return pods.some(
    (pod) => (!deleteEmptyDirData && losesFiles(pod, { fate: 'evict' })) || (!allowUnmanaged && !controllerOf(pod)),
  );
}
