import { CancellationScope, isCancellation } from '@temporalio/workflow';
import { toMs } from '../../contracts/duration.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import type { RunFailure } from '../../contracts/progress.js';
import { few } from '../../contracts/text.js';
import { type ResultOf, Run } from '../engine/run.js';
import { needsIdleNodes, type QueuedNode } from './plan.js';
import type { NodeInput } from './steps.js';
import type { Tally, Waiting } from './tally.js';
import { WaitingNodes } from './waiting-nodes.js';

const ACTIVITY = 'slipwayWatchNodes';

interface Watch {
  scope: CancellationScope;
  /** The nodes whose change ends it. */
  wakesFor: ReadonlySet<QueuedNode>;
}

/** The parent's one view of its nodes and their jobs. The activity returns at the first change that matters. */
export class NodeWatch {
  private current: Watch | undefined;

  constructor(
    private readonly run: Run,
    private readonly tally: Tally,
    private readonly waiting: WaitingNodes,
    private readonly rules: Pick<NodeInput, 'series' | 'jobs'> & { isRepair: boolean },
  ) {}

  /** Whether the plan depends on a node that is not watched. */
  isDue(mayStart: boolean): boolean {
    return this.decisive(mayStart).some((node) => !this.current?.wakesFor.has(node));
  }

  stop(): void {
    this.current?.scope.cancel();
    this.current = undefined;
  }

  async look(mayStart: boolean): Promise<void> {
    const { run, tally } = this;
    this.stop();
    const decisive = this.decisive(mayStart);
    const watch = (this.current = { scope: new CancellationScope(), wakesFor: new Set(decisive) });
    const [queue, waiting] = [[...tally.queue], this.waiting.toWatch];
    const wantsIdle = decisive.length > waiting.length;
    const timesQueue =
      wantsIdle && tally.maxWaiting === 0 && queue.some(({ isBusy, isOverdue }) => isBusy && !isOverdue);
    tally.queueUntil = timesQueue ? (tally.queueUntil ?? Date.now() + toMs(this.rules.jobs.timeout)) : undefined;
    const options = {
      ...this.rules,
      idle: queue.flatMap(({ name, isBusy }) => (isBusy ? [] : name)),
      busy: queue.flatMap(({ name, isBusy }) => (isBusy ? name : [])),
      wantsIdle,
      queueUntil: tally.queueUntil,
      waiting: waiting.flatMap(({ name, wait, until, found }) =>
        wait ? { name, wait, until, keepsPods: found?.repair?.keepsPods } : [],
      ),
    };
    const spec = {
      activity: ACTIVITY,
      title: `Waiting: ${few(decisive.map(({ name }) => name))} to become free`,
      onlyReads: true,
    } as const;
    try {
      const seen = await watch.scope.run(() => run.inBackground(spec, options));
      if (this.current === watch) this.apply(seen, queue, waiting);
    } catch (error) {
      if (!isCancellation(error) && this.current === watch) this.fail(toRunFailure(error), wantsIdle);
    }
    if (this.current === watch) this.current = undefined;
  }

  /** A node that waits may pause for a retry. The queue cannot. */
  private fail(failure: RunFailure, hadQueue: boolean): void {
    if (hadQueue) this.tally.obstacle = failure.message;
    else for (const node of this.waiting.toWatch) this.waiting.failWait(node, failure);
  }

  private decisive(mayStart: boolean): QueuedNode[] {
    const { queue } = this.tally;
    const busy = mayStart && needsIdleNodes(queue) ? queue.filter(({ isBusy }) => isBusy) : [];
    return [...this.waiting.toWatch, ...busy];
  }

  /** A node that has moved on since the watch began is in another list by now, as another object. */
  private apply(seen: ResultOf<typeof ACTIVITY>, queue: QueuedNode[], waiting: Waiting[]): void {
    const changed = new Set(seen.changed);
    const hasIdle = queue.some(({ name, isBusy }) => isBusy && changed.has(name));
    for (const node of queue) {
      if (changed.has(node.name)) Object.assign(node, { isBusy: !node.isBusy, isOverdue: false });
      else if (seen.isQueueOverdue && !hasIdle) node.isOverdue = node.isBusy;
    }
    if (hasIdle || seen.isQueueOverdue) this.tally.queueUntil = undefined;
    const stillWatched = new Set(this.waiting.toWatch);
    for (const standing of seen.standings) {
      const node = waiting.find(({ name }) => name === standing.name);
      if (node && stillWatched.has(node)) this.waiting.update(node, standing);
    }
  }
}
