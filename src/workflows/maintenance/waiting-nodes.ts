import { CancellationScope, condition, isCancellation } from '@temporalio/workflow';
import { formatMs, toMs } from '../../contracts/duration.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { type NodeEnding, RETRY_NODE_SIGNAL, type Standing } from '../../contracts/maintenance.js';
import type { RunFailure } from '../../contracts/progress.js';
import { pick } from '../../contracts/text.js';
import { Run } from '../engine/run.js';
import { toSummary } from '../engine/step-record.js';
import { planWait, type QueuedNode, timeUpAt, type WaitingNode } from './plan.js';
import { AWAIT_JOBS } from './progress.js';
import { giveUp } from './release.js';
import { checkNeed, type NodeInput, toStepOptions } from './steps.js';
import { addReport, addRow, type Tally, unlessLost, type Waiting } from './tally.js';

const CORDON = { activity: 'slipwayCordonAhead', title: 'Cordon, so that no new job lands there' } as const;

/** The busy nodes that a maintenance cordons before their turn. It takes their few steps itself. */
export class WaitingNodes {
  /** The nodes that have a step under way. */
  private readonly working = new Map<Waiting, CancellationScope>();

  /** Counts the nodes that have stopped waiting without a turn, since each leaves room for another. */
  departures = 0;

  constructor(
    private readonly run: Run,
    private readonly tally: Tally,
    private readonly inputOf: (node: WaitingNode) => NodeInput,
  ) {}

  get stepsUnderWay(): number {
    return this.working.size;
  }

  /** Those whose next step is the cordon. */
  get toCordon(): Waiting[] {
    return this.tally.waiting.filter((node) => !node.wait && !node.isReady && !node.pause && !this.working.has(node));
  }

  get ready(): Waiting[] {
    return this.tally.waiting.filter((node) => node.isReady && !this.working.has(node));
  }

  /** Those that wait for something in the cluster. */
  get toWatch(): Waiting[] {
    return this.tally.waiting.filter((node) => node.wait && !this.working.has(node));
  }

  resume(): void {
    for (const node of this.tally.waiting) void this.awaitRetry(node);
  }

  admit(queued: QueuedNode): void {
    const { name, isCritical, isOverdue } = queued;
    const until = isOverdue ? Date.now() : this.deadlineOf(queued);
    this.tally.queue = this.tally.queue.filter((other) => other !== queued);
    // It names this node's jobs.
    if (this.tally.forecast) this.tally.forecast.queueText = undefined;
    this.tally.waiting.push({ name, isCritical, startedAt: new Date().toISOString(), until });
  }

  /** For a node that has given its turn back. Its time to wait does not start again. */
  readmit(node: Waiting): void {
    this.run.owesCleanUp = true;
    const kept = pick(node, ['name', 'isCritical', 'startedAt', 'until', 'found', 'jobs', 'wasHeld', 'owner']);
    this.tally.waiting.push({ ...kept, turnsTaken: (node.turnsTaken ?? 0) + 1 });
  }

  /** Lifts a node's cordon, and puts it back into the queue. */
  requeue(node: Waiting): void {
    if (this.working.has(node)) return;
    Object.assign(node, { isReady: false, wait: undefined });
    this.work(node, async () => {
      await giveUp(this.run, this.tally, { node: node.name });
      if (CancellationScope.current().consideredCancelled) return;
      this.tally.waiting = this.tally.waiting.filter((other) => other !== node);
      this.tally.queue.unshift({ name: node.name, isCritical: node.isCritical, isBusy: true });
      this.departures++;
    });
  }

  cordon(node: Waiting): void {
    const { run } = this;
    const { name: target } = node;
    const input = this.inputOf(node);
    this.work(node, async () => {
      // Set first, since a step that dies tells nothing of what it has left.
      run.owesCleanUp = true;
      // Whoever had the node until now may have done the work.
      if (!node.found || !node.wasHeld)
        node.found = await checkNeed(input, (spec, options) => run.inBackground({ ...spec, target }, options));
      if (node.found.need === 'none') return this.remove(node, { outcome: 'notNeeded' });
      const result = await run.inBackground(
        { ...CORDON, target },
        { ...toStepOptions(input), repair: node.found.repair },
      );
      addReport(this.tally, result);
      if (!CancellationScope.current().consideredCancelled) await this.take(node, result.standing);
    });
  }

  /** Acts on what the watch has seen. */
  update(node: Waiting, standing: Standing): void {
    this.work(node, () => this.take(node, standing));
  }

  failWait(node: Waiting, failure: RunFailure): void {
    node.wait = undefined;
    this.work(node, () => this.failUnlessRetried(node, failure));
  }

  cancel(node: Waiting): void {
    const scope = this.working.get(node);
    if (scope) scope.cancel();
    else this.work(node, () => this.release(node, { outcome: 'cancelled' }));
  }

  retry(node: Waiting): void {
    if (node.pause) Object.assign(node, { pause: undefined, until: this.deadlineOf(node) });
  }

  /** For a run that stops. The nodes go back into the queue, and the caller lifts their cordons. */
  async recall(): Promise<void> {
    const recalled = this.tally.waiting.splice(0);
    this.tally.queue.push(...recalled.map(({ name, isCritical }) => ({ name, isCritical })));
    for (const scope of this.working.values()) scope.cancel();
    await condition(() => this.working.size === 0);
  }

  private deadlineOf(node: WaitingNode): number {
    return timeUpAt(this.tally, this.inputOf(node).jobs, Date.now());
  }

  private async take(node: Waiting, standing: Standing): Promise<void> {
    const { jobs, faultRules } = this.inputOf(node);
    const waitedMs = Date.now() - Date.parse(node.startedAt);
    const isByTimeout = !this.tally.finishAt && Date.now() >= node.until;
    const move = planWait(standing, jobs, isByTimeout ? jobs.timeout : formatMs(waitedMs));
    node.jobs = standing.jobs ?? node.jobs;
    node.owner ??= standing.owner;
    node.wasHeld ||= standing.isHeld;
    node.wait = move.do === 'wait' ? move.wait : undefined;
    if (move.do === 'awaitTurn') Object.assign(node, { isReady: true, evicts: standing.evicts });
    if (move.do === 'wait' && move.liftsCordon) await giveUp(this.run, this.tally, { node: node.name });
    if (move.do === 'end' && faultRules && standing.isOverdue) this.tellOfJobs(standing, move.ending);
    if (move.do === 'end') await this.release(node, unlessLost(move.ending, node));
    if (move.do === 'fail') await this.failUnlessRetried(node, move.failure);
  }

  /** A repair leaves the node cordoned, and its run succeeds. The next repair that meets the same jobs has no news. */
  private tellOfJobs({ name: node, jobs = [] }: Standing, { detail }: NodeEnding): void {
    const message = `${node} was not repaired: ${detail}`;
    if (jobs.length > 0)
      this.run.notices.hear([{ node, cause: 'JobsStillRun', message, since: jobs.toSorted().join() }]);
  }

  /** Takes one step of a node beside the others. A cancel or a failure of it ends the node. */
  private work(node: Waiting, step: () => Promise<void> | void): void {
    const scope = new CancellationScope();
    this.working.set(node, scope);
    const guarded = async () => {
      try {
        await scope.run(async () => step());
      } catch (error) {
        if (!isCancellation(error) && !scope.consideredCancelled)
          await this.failUnlessRetried(node, toRunFailure(error));
      }
      if (scope.consideredCancelled) await this.release(node, { outcome: 'cancelled' });
      this.working.delete(node);
      this.run.publish();
    };
    void CancellationScope.nonCancellable(guarded);
  }

  private async failUnlessRetried(node: Waiting, failure: RunFailure): Promise<void> {
    const { pauseOnFailure } = this.run.options;
    if (!pauseOnFailure) return this.fail(node, failure);
    node.pause = { failure, until: Date.now() + toMs(pauseOnFailure) };
    void CancellationScope.nonCancellable(() => this.awaitRetry(node));
  }

  /** It is no step under way, since a pause may outlast a history. */
  private async awaitRetry(node: Waiting): Promise<void> {
    const { pause } = node;
    if (!pause) return;
    const summary = toSummary(`Paused: send the signal "${RETRY_NODE_SIGNAL}" to try ${node.name} again`);
    const hasEnded = () => node.pause !== pause || !this.tally.waiting.includes(node);
    await condition(hasEnded, Math.max(1, pause.until - Date.now()), { summary });
    await condition(() => !this.working.has(node));
    if (!hasEnded()) this.work(node, () => this.fail(node, pause.failure));
  }

  /** Only a node whose jobs have outlasted their time stays cordoned. Any other has failed before its cordon. */
  private fail(node: Waiting, { reason, message }: RunFailure): Promise<void> {
    const detail = `${node.found ? AWAIT_JOBS.id : 'checkNeed'} failed: ${message}`;
    return this.release(node, { outcome: 'failed', detail }, reason === 'JobsStillRun' ? detail : undefined);
  }

  /** Ends a node's wait. With a `reason`, it stays cordoned. */
  private async release(node: Waiting, ending: NodeEnding, reason?: string): Promise<void> {
    if (!this.tally.waiting.includes(node)) return;
    Object.assign(node, { isReady: false, wait: undefined });
    await giveUp(this.run, this.tally, { node: node.name, reason });
    this.remove(node, ending);
  }

  private remove(node: Waiting, ending: NodeEnding): void {
    const { tally } = this;
    // It may have been recalled meanwhile.
    tally.queue = tally.queue.filter(({ name }) => name !== node.name);
    tally.waiting = tally.waiting.filter((other) => other !== node);
    this.departures++;
    addRow(tally, node.name, ending);
  }
}
