// What some pods mean for a maintenance: the rule for each pod, and the jobs and services that they make up. Pure.
import { digest } from '../../../common/digest.js';
import type { DrainSettings } from '../../../contracts/drain.js';
import { toMs } from '../../../contracts/duration.js';
import type { EvictedJobs, JobRules } from '../../../contracts/maintenance.js';
import { parseSelector } from '../../../contracts/selectors.js';
import { groupBy } from '../../../contracts/text.js';
import { fullName, isPodReady, type Pod } from '../../../kube/objects.js';
import { type Job, type Member, nodeOf, toJob } from './jobs.js';
import { type Owners, rayGangOf } from './owners.js';
import { type Circumstances, judge, type Judgement } from './rule.js';
import { type Replica, replicaOf, type Service, toService } from './services.js';
import { gangOf } from './systems.js';

export interface WorkloadRules {
  jobs?: Pick<JobRules, 'podSelector' | 'evictSelector'>;
  drain?: Pick<DrainSettings, 'skipWaitForDeleteTimeout' | 'disableEviction'>;
  evicts?: EvictedJobs | undefined;
  /** Whether every job may be evicted. Only a run of format version 2 gives this, and such a run cannot wait for a service. */
  evictsJobs?: boolean;
}

export function circumstancesOf({ jobs, drain }: WorkloadRules, owners: Owners, now: number): Circumstances {
  return {
    waitFor: jobs?.podSelector ? parseSelector(jobs.podSelector) : undefined,
    mayGo: jobs?.evictSelector ? parseSelector(jobs.evictSelector) : undefined,
    hangsAfterMs: drain?.skipWaitForDeleteTimeout ? toMs(drain.skipWaitForDeleteTimeout) : undefined,
    disableEviction: drain?.disableEviction,
    owners,
    now,
  };
}

const KEY_LENGTH = 10;

const createdAt = ({ metadata }: Pod) => Date.parse(metadata.creationTimestamp ?? '') / 1000;
const isUnschedulable = ({ metadata, status }: Pod) =>
  !metadata.deletionTimestamp && (status?.conditions ?? []).some(({ reason }) => reason === 'Unschedulable');

/** What to note of jobs before their eviction. */
export function toEvicted(jobs: readonly Job[]): EvictedJobs {
  return Object.fromEntries(jobs.map(({ key, pods }) => [key, Math.max(...pods.map(createdAt))]));
}

export class Workloads {
  private readonly circumstances: Circumstances;
  private readonly judgements = new Map<Pod, Judgement>();
  private readonly services = new Map<string, Service>();
  private readonly members = new Map<Pod, Member>();
  private readonly podsByNode: Map<string, Pod[]>;
  private readonly jobs = new Map<string, Job>();
  /** By job: a pod for which the scheduler has found no node. */
  private readonly pending = new Map<string, Pod>();
  /** Replicas of a short service, on a node that also has one that crashes. */
  private readonly besideBroken = new Set<Pod>();

  /** `pods` must have every replica of the services among them. `now` is on the API server's clock. */
  constructor(
    pods: readonly Pod[],
    owners: Owners,
    private readonly rules: WorkloadRules,
    readonly now: number,
  ) {
    this.circumstances = circumstancesOf(rules, owners, now);
    this.podsByNode = groupBy(pods, nodeOf);
    for (const pod of pods) this.judgements.set(pod, judge(pod, this.circumstances));
    const replicas = pods.filter((pod) => this.replicaIn(pod));
    for (const [name, own] of groupBy(replicas, (pod) => replicaOf(pod)?.service ?? ''))
      this.services.set(name, toService(own, owners));
    for (const pod of pods) this.add(pod);
    const running = [...this.members.values()].filter(({ pod, isDoomed }) => nodeOf(pod) && !isDoomed);
    for (const [key, own] of groupBy(running, ({ key }) => key))
      this.jobs.set(key, toJob(own, rules.evicts?.[key] !== undefined, now));
  }

  /** How soon a judgement changes with no change in the cluster. */
  get changesInMs(): number {
    return [...this.judgements.values()].reduce(
      (first, { until = Infinity }) => Math.min(first, until - this.now),
      Infinity,
    );
  }

  judge(pod: Pod): Judgement {
    const member = this.members.get(pod);
    if (member) return member.isDoomed ? { fate: 'evict' } : member.judgement;
    return this.judgements.get(pod) ?? judge(pod, this.circumstances);
  }

  podsOn(node: string): Pod[] {
    return this.podsByNode.get(node) ?? [];
  }

  /** What a node must wait for. */
  jobsOn(node: string): Job[] {
    const keys = this.membersOn(node).flatMap(({ key, isDoomed }) => (isDoomed ? [] : key));
    return [...new Set(keys)].flatMap((key) => this.jobs.get(key) ?? []);
  }

  /** The jobs on a node that are to be evicted. */
  evictsOn(node: string): EvictedJobs {
    const doomed = this.membersOn(node).filter(({ isDoomed }) => isDoomed);
    return Object.fromEntries(doomed.map(({ key }) => [key, this.rules.evicts?.[key] ?? 0]));
  }

  isDoomed(pod: Pod): boolean {
    return this.members.get(pod)?.isDoomed ?? false;
  }

  /** The replicas that would leave a node next: of each service, the first group that serves. */
  replicasOn(node: string): Replica[] {
    const replicas = this.podsOn(node).flatMap((pod) => this.leavingReplicaIn(pod) ?? []);
    return [...groupBy(replicas, ({ service }) => service).values()].map((own) =>
      own.reduce((a, b) => (b.group < a.group ? b : a)),
    );
  }

  /** Whether another replica of its service goes first from the same node. */
  goesLater(pod: Pod): boolean {
    if (this.besideBroken.has(pod)) return true;
    const own = this.leavingReplicaIn(pod);
    return (
      own !== undefined &&
      this.replicasOn(nodeOf(pod)).some(({ service, group }) => service === own.service && group !== own.group)
    );
  }

  isRunning(key: string): boolean {
    return this.jobs.has(key);
  }

  /** For how long a service has had no new pod that is not Ready. */
  stalledMs(service: string): number {
    const starting = (this.services.get(service)?.pods ?? []).filter((pod) => !isPodReady(pod));
    return starting.reduce((least, pod) => Math.min(least, this.now - 1000 * createdAt(pod)), Infinity);
  }

  pendingPodOf(key: string): Pod | undefined {
    return this.pending.get(key);
  }

  private membersOn(node: string): Member[] {
    return this.podsOn(node).flatMap((pod) => this.members.get(pod) ?? []);
  }

  private replicaIn(pod: Pod): Replica | undefined {
    return this.judgements.get(pod)?.isReplica && this.rules.evictsJobs === undefined ? replicaOf(pod) : undefined;
  }

  /** A replica that does not serve may go at any time. */
  private servingReplicaIn(pod: Pod): Replica | undefined {
    const replica = this.replicaIn(pod);
    return replica && this.services.get(replica.service)?.ready.has(replica.group) ? replica : undefined;
  }

  private leavingReplicaIn(pod: Pod): Replica | undefined {
    return this.judge(pod).fate === 'evict' ? this.servingReplicaIn(pod) : undefined;
  }

  /** One that has never crashed may be the replacement that the service waits for. */
  private isBrokenReplicaOf(service: string, pod: Pod): boolean {
    if (!pod.status?.containerStatuses?.some(({ restartCount }) => restartCount > 0)) return false;
    const mayGo = this.judgements.get(pod)?.fate === 'evict' && !pod.metadata.deletionTimestamp;
    return mayGo && this.replicaIn(pod)?.service === service && !this.servingReplicaIn(pod);
  }

  private add(pod: Pod): void {
    const judgement = this.judge(pod);
    if (judgement.fate === 'wait') {
      // A service's replicas do not fall together, whatever group its scheduler has put them in.
      const gang = judgement.isReplica ? undefined : (rayGangOf(pod, this.circumstances.owners) ?? gangOf(pod));
      const name = gang ?? fullName(pod.metadata);
      const key = digest(name, KEY_LENGTH);
      if (isUnschedulable(pod)) this.pending.set(key, pod);
      this.join(pod, { name, key, isService: false }, judgement);
      if (!this.isDoomed(pod)) return;
    }
    const name = this.servingReplicaIn(pod)?.service;
    const service = name && this.services.get(name);
    if (!service || service.ready.size >= service.wanted) return;
    // The node itself may be what keeps the service short, so the drain must get to evict that replica.
    if (!this.isDoomed(pod) && this.podsOn(nodeOf(pod)).some((one) => this.isBrokenReplicaOf(name, one))) {
      this.besideBroken.add(pod);
      return;
    }
    // A key for each node, since a service's nodes do not wait together.
    const key = digest([name, nodeOf(pod)], KEY_LENGTH);
    const missing = service.pods.find(isUnschedulable);
    if (missing) this.pending.set(key, missing);
    const why = `${service.ready.size} of ${service.wanted} are Ready`;
    this.join(pod, { name, key, isService: true }, { fate: 'wait', why });
  }

  private join(
    pod: Pod,
    { name, key, isService }: Pick<Job, 'name' | 'key' | 'isService'>,
    judgement: Judgement,
  ): void {
    const { evicts, evictsJobs = false } = this.rules;
    const isDoomed = evictsJobs || createdAt(pod) <= (evicts?.[key] ?? -Infinity);
    this.members.set(pod, { name, key, isService, pod, judgement, isDoomed });
  }
}
