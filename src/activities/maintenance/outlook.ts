import { toMs } from '../../contracts/duration.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { nameOf, type Node } from '../../kube/objects.js';
import { countOf } from '../cluster/gpus/inventory.js';
import { isDoneBy } from '../cluster/nodes/maintenance-step.js';
import type { Job } from '../cluster/workloads/jobs.js';
import { LeavingGroups, type Replica } from '../cluster/workloads/services.js';
import type { Workloads } from '../cluster/workloads/workloads.js';
import { isIdle } from './standing.js';
import type { WatchInput } from './watch-input.js';

/** A node that has yet to get its turn, and is not idle. */
export interface BusyNode {
  name: string;
  /** Another run or tool has it, or it waits for a retry. */
  isBlocked: boolean;
  /** What it waits for, without the jobs that are to be evicted. */
  jobs: Job[];
  replicas: Replica[];
  gpus: number;
}

/** Its cordon is all that it needs before its turn. */
export const isAboutToLeave = ({ jobs, isBlocked }: BusyNode) =>
  !isBlocked && jobs.every(({ awaitsCordon }) => awaitsCordon);

export interface Snapshot {
  nodes: readonly Node[];
  workloads: Workloads;
  /** By node: what other runs and tools are doing to it. */
  others: ReadonlyMap<string, Wait>;
  /** The parent's mark. */
  run: string;
  /** On Temporal's clock. */
  now: number;
}

export type Waiting = WatchInput['waiting'][number];

/** The nodes that have yet to get their turn, as one look of the parent's watch sees them. */
export class Outlook {
  readonly workloads: Workloads;
  readonly now: number;
  readonly nodes: Map<string, Node>;
  /** Without its idle nodes. */
  readonly queue: BusyNode[];
  readonly waiting: Map<Waiting, BusyNode>;
  /** The nodes that still wait for a job, and those jobs. */
  readonly busy: BusyNode[];
  readonly jobs: Job[];
  readonly leaving = new LeavingGroups();
  /** The waiting nodes that only need their turn, or are about to. */
  readonly next = new Set<BusyNode>();

  constructor(
    readonly input: WatchInput,
    readonly snapshot: Snapshot,
  ) {
    const { workloads, others, now } = snapshot;
    this.workloads = workloads;
    this.now = now;
    this.nodes = new Map(snapshot.nodes.map((node) => [nameOf(node), node]));
    const isBusy = (name: string) => {
      const node = this.nodes.get(name);
      // An idle node may have had its turn since the watch began, and have a new job by now.
      return node !== undefined && (others.has(name) || !isIdle(workloads, name)) && !isDoneBy(node, input.series);
    };
    this.queue = [...input.busy, ...input.idle].filter(isBusy).map((name) => this.toBusyNode(name));
    this.waiting = new Map(input.waiting.map((node) => [node, this.toBusyNode(node.name, node)]));
    this.busy = this.all.filter((node) => !isAboutToLeave(node));
    this.jobs = [...new Set(this.busy.flatMap(({ jobs }) => jobs))];

    const inTurn = [...input.active, ...input.waiting.flatMap(({ name, isReady }) => (isReady ? name : []))];
    // One that is done by now is open again.
    for (const name of inTurn)
      if (this.nodes.get(name)?.spec?.unschedulable) this.leaving.add(workloads.replicasOn(name));
    // Two half-drained nodes would both stay cordoned, and leave no room for each other's replicas.
    const begunFirst = [...this.waiting].toSorted(
      ([a], [b]) => Number(b.hasHadTurn ?? false) - Number(a.hasHadTurn ?? false),
    );
    for (const [, node] of begunFirst)
      if (isAboutToLeave(node) && this.leaving.tryAdd(node.replicas)) this.next.add(node);
  }

  get all(): BusyNode[] {
    return [...this.waiting.values(), ...this.queue];
  }

  /** The nodes of the queue that have become idle, or busy. */
  get changed(): { freed: string[]; taken: string[] } {
    const busy = new Set(this.queue.map(({ name }) => name));
    return {
      freed: this.input.busy.filter((name) => !busy.has(name)),
      taken: this.input.idle.filter((name) => busy.has(name)),
    };
  }

  get freeTurns(): number {
    return Math.max(0, this.input.freeTurns - this.next.size);
  }

  hasDoomedPods({ name }: { name: string }): boolean {
    return Object.keys(this.workloads.evictsOn(name)).length > 0;
  }

  /** A job that is evicted from a node must not come back before that node is done. */
  mustStayCordoned(node: Waiting): boolean {
    const running = this.workloads.jobsOn(node.name).map(({ key }) => key);
    return (
      this.hasDoomedPods(node) || (node.jobs ?? []).some((key) => key in this.input.evicts && !running.includes(key))
    );
  }

  /** When a node stops waiting for the other replicas of a service. Each new replica gets its own time to become Ready. */
  givesUpAt({ until, hasHadTurn }: Waiting, { name, key }: Job): number {
    const { workloads, now, input } = this;
    const [drainMs, stalledSince] = [toMs(input.drain.timeout), now - workloads.stalledMs(name)];
    // A replica that has left this node and finds no other keeps its service short.
    if (hasHadTurn && workloads.pendingPodOf(key)) return stalledSince + drainMs;
    return Math.max(until, stalledSince + Math.max(drainMs, toMs(input.jobs.timeout)));
  }

  private toBusyNode(name: string, waiting?: Waiting): BusyNode {
    const { workloads, others } = this.snapshot;
    const isFree = Boolean(waiting?.keepsPods) || Boolean(waiting?.isReady);
    return {
      name,
      isBlocked: others.has(name) || Boolean(waiting?.isPaused),
      jobs: isFree ? [] : workloads.jobsOn(name),
      replicas: isFree ? [] : workloads.replicasOn(name),
      gpus: countOf(this.nodes.get(name)?.status?.allocatable),
    };
  }
}
