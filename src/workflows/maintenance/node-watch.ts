import { CancellationScope, isCancellation } from '@temporalio/workflow';
import { toRunFailure } from '../../contracts/failure-chain.js';
import type { RunFailure } from '../../contracts/progress.js';
import { few } from '../../contracts/text.js';
import { type OptionsOf, type ResultOf, Run } from '../engine/run.js';
import type { Deadline } from './deadline.js';
import { countFreeTurns, needsIdleNodes, type QueuedNode, timeUpAt } from './plan.js';
import type { NodeInput } from './steps.js';
import { addReport, type Tally, type Waiting } from './tally.js';
import { WaitingNodes } from './waiting-nodes.js';
import { noteNews, toWatchState } from './watch-state.js';

const ACTIVITY = 'slipwayWatchNodes';
/** A turn's length must change by this share to be worth a new watch. */
const TURN_TOLERANCE = 0.1;

type Options = OptionsOf<typeof ACTIVITY>;
type Times = Pick<Options, 'mayStart' | 'isWindowClosed'>;

interface Watch {
  scope: CancellationScope;
  /** The nodes that it knows as busy or as waiting for something. */
  knows: ReadonlySet<QueuedNode>;
  options: Options;
  departures: number;
  ended: number;
}

/** The parent's one view of its nodes and their jobs. The activity returns at the first change that matters. */
export class NodeWatch {
  /** The sets of busy nodes to cordon next. */
  ahead: string[][] = [];
  private current: Watch | undefined;

  constructor(
    private readonly run: Run,
    private readonly tally: Tally,
    private readonly waiting: WaitingNodes,
    private readonly deadline: Deadline,
    private readonly rules: Pick<NodeInput, 'series' | 'jobs' | 'drain' | 'expect'> & { isRepair: boolean },
  ) {}

  /** Whether the plan depends on something that the current watch does not know. */
  isDue({ mayStart, isWindowClosed }: Times): boolean {
    const { tally, current } = this;
    const decisive = this.decisive(mayStart);
    if (decisive.length === 0 || !current) return decisive.length > 0;
    const { knows, options, departures, ended } = current;
    const [planned, measured] = [options.deadline, this.deadline.forWatch];
    const hasRoom = tally.waiting.length < Math.min(options.waiting.length, Math.max(tally.maxWaiting, 1));
    return [
      decisive.some((node) => !knows.has(node)),
      mayStart !== options.mayStart || isWindowClosed !== options.isWindowClosed,
      mayStart && needsIdleNodes(tally.queue) && !options.wantsIdle,
      departures !== this.waiting.departures || hasRoom,
      tally.forecast?.wantsTurn && ended !== tally.rows.length && countFreeTurns(tally, tally) > 0,
      measured?.isMeasured !== planned?.isMeasured || measured?.week !== planned?.week,
      planned && measured && Math.abs(measured.turnMs - planned.turnMs) > TURN_TOLERANCE * planned.turnMs,
    ].some(Boolean);
  }

  stop(): void {
    this.current?.scope.cancel();
    this.current = undefined;
  }

  async look({ mayStart, isWindowClosed }: Times): Promise<void> {
    const { run, tally } = this;
    this.stop();
    const decisive = this.decisive(mayStart);
    const [queue, waiting] = [[...tally.queue], this.waiting.toWatch];
    const wantsIdle = mayStart && needsIdleNodes(queue);
    const timesQueue =
      wantsIdle && tally.maxWaiting === 0 && queue.some(({ isBusy, isOverdue }) => isBusy && !isOverdue);
    tally.queueUntil = timesQueue ? (tally.queueUntil ?? timeUpAt(tally, this.rules.jobs, Date.now())) : undefined;
    const options = {
      ...this.rules,
      ...toWatchState(tally, mayStart, waiting),
      isWindowClosed,
      deadline: this.deadline.forWatch,
    };
    const { departures } = this.waiting;
    const watch = (this.current = {
      scope: new CancellationScope(),
      knows: new Set(decisive),
      options,
      departures,
      ended: tally.rows.length,
    });
    const spec = {
      activity: ACTIVITY,
      title: `Waiting: ${few(decisive.map(({ name }) => name))} to become free`,
      onlyReads: true,
    } as const;
    try {
      const seen = await watch.scope.run(() => run.inBackground(spec, options));
      if (this.current === watch) this.apply(seen, queue, waiting);
    } catch (error) {
      if (!isCancellation(error) && this.current === watch)
        this.fail(toRunFailure(error), waiting.length === 0 || wantsIdle);
    }
    if (this.current === watch) this.current = undefined;
  }

  /** A node that waits may pause for a retry. The queue cannot. */
  private fail(failure: RunFailure, hadQueue: boolean): void {
    if (hadQueue) this.tally.obstacle = failure.message;
    else for (const node of this.waiting.toWatch) this.waiting.failWait(node, failure);
  }

  /** While no node may start, only a deadline makes the queue matter. */
  private decisive(mayStart: boolean): QueuedNode[] {
    const { queue, finishAt } = this.tally;
    return [...this.waiting.toWatch, ...(mayStart || finishAt ? queue.filter(({ isBusy }) => isBusy) : [])];
  }

  /** A node that has moved on since the watch began is in another list by now, as another object. */
  private apply(seen: ResultOf<typeof ACTIVITY>, queue: QueuedNode[], waiting: Waiting[]): void {
    const { tally } = this;
    const changed = new Set(seen.changed);
    const hasIdle = queue.some(({ name, isBusy }) => isBusy && changed.has(name));
    for (const node of queue) {
      if (changed.has(node.name)) Object.assign(node, { isBusy: !node.isBusy, isOverdue: false });
      else if (seen.isQueueOverdue && !hasIdle) node.isOverdue = node.isBusy;
    }
    if (hasIdle || seen.isQueueOverdue) tally.queueUntil = undefined;
    addReport(tally, seen);
    noteNews(tally, seen);
    if (seen.warning) this.deadline.warn(seen.warning);

    this.ahead = seen.ahead;
    const stillWatched = new Set(this.waiting.toWatch);
    const standings = new Map(seen.standings.map((standing) => [standing.name, standing]));
    for (const node of waiting.filter((one) => stillWatched.has(one))) {
      const standing = standings.get(node.name);
      if (seen.release.includes(node.name)) this.waiting.requeue(node);
      else if (standing) this.waiting.update(node, standing);
    }
    const toCordon = new Set(seen.cordon);
    for (const node of tally.queue.filter(({ name }) => toCordon.has(name))) this.waiting.admit(node);
  }
}
