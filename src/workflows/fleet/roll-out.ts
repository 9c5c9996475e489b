import { CancelledFailure } from '@temporalio/workflow';
import { changesCluster, type ParsedInput } from '../../contracts/catalogue.js';
import { type ClusterApiSource, namesTakenBy } from '../../contracts/cluster-api.js';
import { type FleetProgress, formatFailureGroup, membersOf, reportOf, type RunEnding } from '../../contracts/fleet.js';
import { few, plural } from '../../contracts/text.js';
import { ChildSet, type Supervisor } from '../engine/child-set.js';
import { PAUSABLE } from '../engine/child.js';
import { defineEntry } from '../engine/define.js';
import { describeDeferred } from '../engine/origin.js';
import { pausesForOldChildren } from '../engine/pause.js';
import { type Run, toApplicationFailure } from '../engine/run.js';
import { Child } from './child.js';
import { closeSeriesEverywhere } from './close-series.js';
import { isFinal, planRollOut, type RollOutPlan } from './plan.js';
import { addChanges, countEnding, emptyTally, rowsOf, type Tally } from './tally.js';

class RollOut implements Supervisor {
  private readonly children: ChildSet<Child>;
  /** With the clusters that it has found. */
  private readonly input: ParsedInput<'rollOut'>;

  constructor(
    private readonly run: Run,
    private readonly given: ParsedInput<'rollOut'>,
    private readonly tally: Tally,
  ) {
    this.input = { ...given, clusters: membersOf(given, tally.found) };
    const tellOldChildren = PAUSABLE.includes(given.workflow) ? pausesForOldChildren(run, given.workflow) : undefined;
    this.children = new ChildSet(run, tally, 'clusters', tellOldChildren);
    // Heard only when it is asked for, so that one that a reset replays approves nothing.
    this.children.on('approve', 'Continues after the canaries', () => (tally.isApproved ||= this.needsApproval));
    run.children = () => ({ fleet: this.progress(), report: tally.report });
  }

  get isOver(): boolean {
    return this.children.isCancelled || isFinal(this.plan);
  }

  async toEnd(): Promise<void> {
    const { tally, children } = this;
    if ((await children.supervise(this)) === 'historyFull') {
      tally.inFlight = [...children.running].map(({ place, hasStarted }) => ({ place, hasStarted }));
      await this.run.continueAsNew(this.given, tally);
    }
    this.run.children = () => ({
      fleet: {
        ...this.progress(),
        rows: rowsOf(tally),
        faultReport: tally.faultReport,
        places: { failed: tally.failed, cancelled: tally.cancelled, notStartedFrom: tally.next, found: tally.found },
      },
      report: tally.report,
    });
    if (children.isCancelled) throw new CancelledFailure('Cancelled');
    if (tally.failed.length > 0) throw this.failure();
  }

  resume(): void {
    for (const { place, hasStarted } of this.tally.inFlight.splice(0)) this.takeUp(place, hasStarted);
  }

  nextMove() {
    return this.plan === 'start' && this.children.room > 0 ? () => this.takeUp(this.tally.next++, false) : undefined;
  }

  private takeUp(place: number, hasStarted: boolean): void {
    const child = new Child(this.input, place, hasStarted, this.run);
    this.children.add(child, (ending) => {
      if (ending && !(this.children.isCancelled && 'failure' in ending && ending.failure.reason === 'Cancelled'))
        countEnding(this.tally, child, this.judge(place, ending));
      else {
        this.tally.cancelled.push(place);
        if (ending) addChanges(this.tally, child.label, reportOf(ending));
      }
    });
  }

  /** What a canary has left in a bad state must not reach the other clusters. */
  private judge(place: number, ending: RunEnding): RunEnding {
    const { workflow, canary, clusters, dryRun, acceptAttention } = this.input;
    const total = clusters.length + (this.run.origin.leftOut?.deferred.length ?? 0);
    const guardsOthers =
      place < canary && Math.min(canary, clusters.length) < total && changesCluster(workflow) && !dryRun;
    if (!guardsOthers || acceptAttention || this.run.hasFormerDefaults || 'failure' in ending || !ending.concern)
      return ending;
    const message = `The canary needs attention: ${ending.concern}. Fix that, or set acceptAttention`;
    return { failure: { type: 'Unhealthy', reason: 'NeedsAttention', message }, made: ending.report };
  }

  private get plan(): RollOutPlan {
    return planRollOut(this.input, this.tally, this.children.running.size);
  }

  private get needsApproval(): boolean {
    return this.plan === 'awaitApproval' && !this.children.isCancelled;
  }

  private progress(): FleetProgress {
    const { succeeded, failed, groups, isPaused } = this.tally;
    const total = this.input.clusters.length;
    const running = this.children.running.size;
    return {
      total,
      succeeded,
      failed: failed.length,
      running,
      left: total - succeeded - failed.length - running,
      oldestRuns: [...this.children.running].slice(0, 3).map(({ runId }) => runId),
      failures: groups.toSorted((a, b) => b.count - a.count),
      awaits: this.isOver ? undefined : this.needsApproval ? 'approve' : isPaused ? 'resume' : undefined,
    };
  }

  /** Also within the budget: a pipeline must not take a fleet with a failed cluster for done. */
  private failure() {
    const { total, failed, left, failures } = this.progress();
    const stop = this.plan === 'canaryFailed' ? 'a canary failed' : `maxFailures is ${this.input.maxFailures}`;
    const rest = left > 0 ? `, and ${left} did not start, because ${stop}` : '';
    const causes = failures.slice(0, 3).map(formatFailureGroup).join('. ');
    const message = `${this.input.workflow} failed on ${failed} of ${plural(total, 'cluster')}${rest}. ${causes}. A retry runs only the clusters that have not succeeded`;
    return toApplicationFailure({ type: 'Unhealthy', reason: 'ClustersFailed', message });
  }
}

const FIND = { activity: 'slipwayFindClusters', title: 'Ask Cluster API for its clusters' } as const;

async function findClusters(run: Run, { workflow, clusters }: ParsedInput<'rollOut'>, clusterApi: ClusterApiSource) {
  const takesNew = workflow === 'bringUp' || workflow === 'waitForApi';
  const { names, matched } = await run.step(FIND, { ...clusterApi, takesNew });
  const taken = new Set(namesTakenBy(clusters, clusterApi));
  const found = names.filter((name) => !taken.has(name));
  // A fleet may list every cluster that matches, and so give each a schedule of its own.
  if (clusters.length + found.length > 0 || (matched > 0 && run.origin.pins.isNewWork)) return found;
  const message = `Cluster API has no cluster to work on in the namespace ${clusterApi.namespace}. Check the namespace and the selector`;
  throw toApplicationFailure({ type: 'NotFound', reason: 'NoClusters', message });
}

export const rollOut = defineEntry('rollOut', async (run, input, carried) => {
  run.options.dryRun = input.dryRun;
  const tally = (carried as Tally | undefined) ?? emptyTally();
  void run.announcer.askWorker().then(() => run.publish());
  if (input.clusterApi) tally.found ??= await findClusters(run, input, input.clusterApi);
  await new RollOut(run, input, tally).toEnd();
  if (!run.hasFormerDefaults) run.onSuccess = () => closeSeriesEverywhere(run, input, tally);
  const { succeeded, needAttention, unchecked } = tally;
  const faults = needAttention > 0 ? `, and found a fault on ${needAttention}` : '';
  return {
    clusters: rowsOf(tally),
    faultReport: tally.faultReport,
    succeeded,
    needAttention,
    unchecked,
    attention:
      needAttention > 0 ? [`A fault on ${plural(needAttention, 'cluster')}: ${few(tally.report.warnings)}`] : [],
    summary: `${input.workflow} succeeded on ${plural(succeeded, 'cluster')}${faults}${describeDeferred(run.origin, 'cluster')}`,
  };
});
