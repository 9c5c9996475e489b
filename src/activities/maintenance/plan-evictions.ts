// Which jobs a maintenance evicts, and when. Pure.
import { toMs } from '../../contracts/duration.js';
import { forbidsDrain, type Job } from '../cluster/workloads/jobs.js';
import type { BusyNode, Outlook } from './outlook.js';
import { Timetable } from './timetable.js';

/** As long as an Event lasts. */
const WARNING_MS = 60 * 60_000;

export interface Eviction {
  job: Job;
  /** When it is due, unless other jobs end first. */
  at: number;
}

const lossOf = ({ jobs }: BusyNode) => jobs.reduce((sum, { loss }) => sum + loss, 0);

export class EvictionPlan {
  private readonly timetable: Timetable | undefined;
  private readonly evicts: boolean;
  /** When the next busy node must start, for the deadline to hold. */
  private readonly nextStartAt: number;

  constructor(private readonly outlook: Outlook) {
    const { input, jobs, busy, now } = outlook;
    this.timetable = input.deadline && new Timetable(input.deadline, input.maxUnavailable, jobs, now);
    this.evicts = input.jobs.onTimeout === 'evict';
    this.nextStartAt = this.timetable?.startOf(busy.length) ?? Infinity;
  }

  /** Whether the last safe moment to free a node is near. */
  get isPressed(): boolean {
    return this.nextStartAt <= this.outlook.now + WARNING_MS;
  }

  /** The jobs to evict now. */
  due(): Job[] {
    const { outlook } = this;
    const { now, queue, next, freeTurns } = outlook;
    if (!outlook.input.mayStart) return [];
    const overdue = new Set(this.forTimeout(now).map(({ job }) => job));
    // A job takes all its nodes along, so only one at a time may take some from the queue.
    const queued = new Set(queue.map(({ name }) => name));
    const wide = [...overdue].filter(({ nodes }) => nodes.some((name) => queued.has(name)));
    const isEvicting = [...next, ...queue].some((node) => outlook.hasDoomedPods(node));
    for (const job of wide.slice(isEvicting ? 0 : 1)) overdue.delete(job);
    return [...overdue, ...this.forDeadline(now, freeTurns).map(({ job }) => job)];
  }

  /** The evictions to warn of. Until a turn has been measured, only the first node's time is known. */
  coming(): Eviction[] {
    const { input, now, freeTurns } = this.outlook;
    if (!input.deadline) return this.forTimeout(now + WARNING_MS);
    return this.forDeadline(now + WARNING_MS, input.deadline.isMeasured ? Infinity : freeTurns);
  }

  /** When the last job is likely to have ended, and the jobs that put the deadline at risk. */
  forecast(): { freeAt: number; late: Job[] } {
    const { input, jobs, busy, now } = this.outlook;
    const { deadline, maxWaiting, waiting } = input;
    const longestMs = Math.max(toMs(input.jobs.timeout), (deadline?.at ?? now) - now);
    const waits = busy.map((node) =>
      Math.min(longestMs, Math.max(0, ...node.jobs.map(({ remainingMs }) => remainingMs))),
    );
    const allMs = waits.reduce((sum, ms) => sum + ms, 0) / Math.max(1, maxWaiting, waiting.length);
    const freeAt = now + waits.reduce((a, b) => Math.max(a, b), allMs);
    if (!deadline) return { freeAt, late: [] };
    const lastStart = deadline.at - deadline.turnMs;
    const isTimeUp = this.nextStartAt <= now;
    if (this.evicts) {
      const late = jobs.filter((job) => (job.isService ? isTimeUp : !this.mayEvict(job)));
      return { freeAt: late.length > 0 ? freeAt : Math.max(now, Math.min(freeAt, lastStart)), late };
    }
    const tooLong = jobs.filter(({ remainingMs }) => now + remainingMs > lastStart);
    return { freeAt, late: tooLong.length === 0 && (isTimeUp || freeAt > lastStart) ? jobs : tooLong };
  }

  /** A job whose pods forbid the drain would fail its node at the last moment. */
  private mayEvict(job: Job): boolean {
    return !job.isService && !job.hasRestarted && !forbidsDrain(job, this.outlook.input.drain);
  }

  /** What would be evicted if no job ended, up to `horizon` or until `mostNodes` are free. The nodes that lose the least go first. */
  private forDeadline(horizon: number, mostNodes: number): Eviction[] {
    const {
      timetable,
      outlook: { busy },
    } = this;
    if (!timetable || !this.evicts || this.nextStartAt > horizon) return [];
    const byName = new Map(busy.map((node) => [node.name, node]));
    const evictions = new Map<Job, number>();
    const freed = new Set<string>();
    const blocked = new Set(busy.flatMap(({ jobs, isBlocked }) => (isBlocked ? jobs : [])));
    const candidates = busy.filter(
      ({ jobs, isBlocked }) => !isBlocked && jobs.every((job) => this.mayEvict(job) && !blocked.has(job)),
    );
    for (const { name, jobs } of candidates.toSorted((a, b) => lossOf(a) - lossOf(b))) {
      const at = timetable.startOf(busy.length - freed.size);
      if (at > horizon || freed.size >= mostNodes) break;
      if (freed.has(name)) continue;
      for (const job of jobs) if (!evictions.has(job)) evictions.set(job, at);
      for (const other of jobs.flatMap(({ nodes }) => nodes))
        if (byName.get(other)?.jobs.every((job) => evictions.has(job))) freed.add(other);
    }
    return [...evictions].map(([job, at]) => ({ job, at }));
  }

  private forTimeout(horizon: number): Eviction[] {
    if (!this.evicts) return [];
    return [...this.outlook.waiting].flatMap(([node, { jobs, isBlocked }]) => {
      const isDue = node.wait && !isBlocked && node.until <= horizon && !jobs.some(({ hasRestarted }) => hasRestarted);
      return isDue ? jobs.flatMap((job) => (job.isService ? [] : { job, at: node.until })) : [];
    });
  }
}
