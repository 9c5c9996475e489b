import {
  CancellationScope,
  CancelledFailure,
  condition,
  defineSignal,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { ParsedInput } from '../contracts/catalogue.js';
import { type FleetProgress, formatFailureGroup } from '../contracts/fleet.js';
import { few, plural } from '../contracts/text.js';
import { MOST_STARTS_AT_ONCE } from './engine/child.js';
import { defineEntry } from './engine/define.js';
import { Child } from './fleet-child.js';
import { countEnding, emptyTally, rowsOf, type Tally } from './fleet-tally.js';
import { type Run, toApplicationFailure } from './engine/run.js';

/** A window that slides over the clusters, so that one that hangs takes up one place in it and no more. */
class RollOut {
  private readonly children = new Set<Child>();
  private readonly canaries: number;
  private isCancelled = false;
  private hasAdvanced = false;

  constructor(
    private readonly run: Run,
    private readonly input: ParsedInput<'rollOut'>,
    private readonly tally: Tally,
  ) {
    this.canaries = Math.min(input.canary, input.clusters.length);
    const on = (name: string, description: string, act: () => void) =>
      setHandler(
        defineSignal(name),
        () => {
          act();
          run.publish();
        },
        { description },
      );
    on('pause', 'Starts no more clusters. Clusters that have started continue', () => (tally.isPaused = true));
    on('resume', 'Ends a pause', () => (tally.isPaused = false));
    // Heard only when it is asked for, so that one that a reset replays approves nothing.
    on('approve', 'Continues after the canaries', () => (tally.isApproved ||= this.needsApproval));
    run.children = () => ({ fleet: this.progress(), report: tally.report });
  }

  async toEnd(): Promise<void> {
    const { tally, children } = this;
    this.isCancelled = CancellationScope.current().consideredCancelled;
    CancellationScope.current().cancelRequested.catch(() => {
      this.isCancelled = true;
      for (const child of children) void CancellationScope.nonCancellable(() => child.cancel());
    });
    await CancellationScope.nonCancellable(async () => {
      for (const { place, hasStarted } of tally.inFlight.splice(0)) this.takeUp(place, hasStarted);
      while (children.size > 0 || !this.isOver) {
        this.run.publish();
        if (this.mustContinue) return;
        if (this.mayStart) this.takeUp(tally.next++, false);
        else await condition(() => this.mayStart || this.mustContinue || (children.size === 0 && this.isOver));
      }
    });
    if (children.size > 0 || !this.isOver) {
      tally.inFlight = [...children].map(({ place, hasStarted }) => ({ place, hasStarted }));
      await this.run.continueAsNew(this.input, tally);
    }
    this.run.children = () => ({
      fleet: {
        ...this.progress(),
        rows: rowsOf(tally),
        places: { failed: tally.failed, cancelled: tally.cancelled, notStartedFrom: tally.next },
      },
      report: tally.report,
    });
    if (this.isCancelled) throw new CancelledFailure('Cancelled');
    if (tally.failed.length > 0) throw this.failure();
  }

  private takeUp(place: number, hasStarted: boolean): void {
    const child = new Child(this.input, place, hasStarted, this.run.defaults);
    this.children.add(child);
    void child.run().then((ending) => {
      if (ending && !(this.isCancelled && 'failure' in ending && ending.failure.reason === 'Cancelled'))
        countEnding(this.tally, child, ending);
      else this.tally.cancelled.push(place);
      this.children.delete(child);
      this.hasAdvanced = true;
      this.run.publish();
    });
  }

  private get hasCanaryFailed(): boolean {
    return this.tally.failed.length > 0 && this.tally.next <= this.canaries;
  }

  /** Whether no further cluster will be started. */
  private get isOver(): boolean {
    const { next, failed } = this.tally;
    return (
      this.isCancelled ||
      next === this.input.clusters.length ||
      this.hasCanaryFailed ||
      failed.length > this.input.maxFailures
    );
  }

  private get needsApproval(): boolean {
    const { isApproved, succeeded } = this.tally;
    return Boolean(this.input.approveAfterCanary) && !isApproved && succeeded >= this.canaries && !this.isOver;
  }

  private get starting(): number {
    return [...this.children].filter(({ isStarting }) => isStarting).length;
  }

  private get isHistoryFull(): boolean {
    return workflowInfo().continueAsNewSuggested && this.hasAdvanced && !this.isCancelled && !this.isOver;
  }

  private get mustContinue(): boolean {
    return this.isHistoryFull && this.starting === 0;
  }

  private get mayStart(): boolean {
    const { next, succeeded, isPaused } = this.tally;
    if (this.isOver || isPaused || this.needsApproval || this.isHistoryFull) return false;
    const isItsTurn = next < this.canaries || succeeded >= this.canaries;
    return isItsTurn && this.children.size < this.input.maxParallel && this.starting < MOST_STARTS_AT_ONCE;
  }

  private progress(): FleetProgress {
    const { succeeded, failed, groups, isPaused } = this.tally;
    const total = this.input.clusters.length;
    const running = this.children.size;
    return {
      total,
      succeeded,
      failed: failed.length,
      running,
      left: total - succeeded - failed.length - running,
      oldestRuns: [...this.children].slice(0, 3).map(({ runId }) => runId),
      failures: groups.toSorted((a, b) => b.count - a.count),
      awaits: this.isOver ? undefined : this.needsApproval ? 'approve' : isPaused ? 'resume' : undefined,
    };
  }

  /** Also within the budget: a pipeline must not take a fleet with a failed cluster for done. */
  private failure() {
    const { total, failed, left, failures } = this.progress();
    const stop = this.hasCanaryFailed ? 'a canary failed' : `maxFailures is ${this.input.maxFailures}`;
    const rest = left > 0 ? `, and ${left} did not start, because ${stop}` : '';
    const causes = failures.slice(0, 3).map(formatFailureGroup).join('. ');
    const message = `${this.input.workflow} failed on ${failed} of ${plural(total, 'cluster')}${rest}. ${causes}. A retry runs only the clusters that have not succeeded`;
    return toApplicationFailure({ type: 'Unhealthy', reason: 'ClustersFailed', message });
  }
}

export const rollOut = defineEntry('rollOut', async (run, input, carried) => {
  run.options.dryRun = input.dryRun;
  const tally = workflowInfo().continuedFromExecutionRunId ? (carried as Tally) : emptyTally();
  void run.announcer.askWorker().then(() => run.publish());
  await new RollOut(run, input, tally).toEnd();
  const { succeeded, needAttention } = tally;
  const faults = needAttention > 0 ? `, and found a fault on ${needAttention}` : '';
  return {
    clusters: rowsOf(tally),
    succeeded,
    needAttention,
    attention:
      needAttention > 0 ? [`A fault on ${plural(needAttention, 'cluster')}: ${few(tally.report.warnings)}`] : [],
    summary: `${input.workflow} succeeded on ${plural(succeeded, 'cluster')}${faults}`,
  };
});
