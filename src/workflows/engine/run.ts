import {
  ActivityCancellationType,
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  condition,
  defineQuery,
  defineSignal,
  isCancellation,
  makeContinueAsNewFunc,
  setCurrentDetails,
  setHandler,
  uuid4,
  workflowInfo,
} from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import { permissionsOf } from '../../contracts/catalogue.js';
import type { Cluster } from '../../contracts/cluster.js';
import { FORMAT_VERSION, type Inherited } from '../../contracts/defaults.js';
import { lockPermissions } from '../../contracts/disruption.js';
import { toMs } from '../../contracts/duration.js';
import { detailsOf, toRunFailure } from '../../contracts/failure-chain.js';
import { WITHDRAWN } from '../../contracts/failures.js';
import { reportOf } from '../../contracts/fleet.js';
import { isWrite } from '../../contracts/permissions.js';
import { PINS_MEMO } from '../../contracts/pins.js';
import {
  type FailureDetails,
  OWN_LOCK_MEMO,
  type Progress,
  PROGRESS_QUERY,
  RETRY_SIGNAL,
  type RunFailure,
  type RunState,
  STEP_NEWS_SIGNAL,
  stepIdOf,
  type StepLink,
  type StepNews,
  type StepResult,
} from '../../contracts/progress.js';
import { emptyReport, mergeReports, type Report } from '../../contracts/report.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { Announcer } from './announcer.js';
import { type CallOptions, callStep } from './call-step.js';
import type { ChildRun } from './child.js';
import { toMarkdown } from './details.js';
import { describeLeftovers, RELEASE_LOCK } from './leftovers.js';
import type { Notices } from './notices.js';
import { Origin } from './origin.js';
import { StepLog } from './step-log.js';
import { StepRecord, toSummary } from './step-record.js';
import { versionOfDefaults, versionOfHistory } from './versions.js';

export const progressQuery = defineQuery<Progress>(PROGRESS_QUERY);
export const retrySignal = defineSignal(RETRY_SIGNAL);
const newsSignal = defineSignal<[StepNews & StepLink]>(STEP_NEWS_SIGNAL);

export type ActivityName = Exclude<
  keyof Activities,
  | 'slipwayAwaitRun'
  | 'slipwayCancelIdleSteps'
  | 'slipwayPauseChildren'
  | 'slipwayReadService'
  | 'slipwayReadWindow'
  | 'slipwayQueueNotices'
  | 'slipwayPostNotice'
>;
export type OptionsOf<Name extends ActivityName> = Omit<Parameters<Activities[Name]>[0], 'cluster' | 'dryRun'>;
export type ResultOf<Name extends ActivityName> = Awaited<ReturnType<Activities[Name]>>;

/** A step. Only one that runs no activity, being skipped or the workflow's own, may have another name. */
export interface StepSpec<Name extends string = string> {
  activity: Name;
  title: string;
}

export interface RunOptions {
  cluster: Cluster;
  dryRun?: boolean | undefined;
  pauseOnFailure?: string | undefined;
  strict?: boolean | undefined;
}

/** A caller's own retry policy applies to every failure but bad input. */
export function toApplicationFailure({ type, message, ...details }: RunFailure): ApplicationFailure {
  const failure = ApplicationFailure.create({
    type,
    message,
    nonRetryable: type === 'InvalidInput',
    details: [details],
  });
  failure.stack = '';
  return failure;
}

/** Runs steps, and publishes their progress to the `progress` query and the UI. */
export class Run {
  options: RunOptions = { cluster: {} };
  /** Whether a step may have left something temporary behind. */
  owesCleanUp = false;
  /** Set by a run whose work is in its children and not in steps of its own. */
  children: (() => Partial<Pick<Progress, 'fleet' | 'nodes' | 'steps'>> & { report: Report }) | undefined;
  /** The workflow id under which its steps hold the cluster lock, if not that of its root. */
  lockHolder: string | undefined;
  acceptance: Progress['acceptance'];
  onPublish: ((progress: Progress) => void) | undefined;
  /** For what only a success may record. Under `strict`, a run may still fail after its work. */
  onSuccess: (() => Promise<void>) | undefined;
  /** Whether the last of the signals `pause` and `resume` was a pause. */
  isPaused = false;
  /** The format version of its history. */
  readonly version = versionOfHistory();
  /** The format version whose defaults it has. Its steps, its children and its next history get them too. */
  readonly defaults: number;
  readonly origin: Origin;
  readonly announcer: Announcer;
  readonly notices: Notices;
  private mustFinish = false;
  private interruption: RunFailure | undefined;
  private stepScope: CancellationScope | undefined;
  /** One clean-up has waited out its time for the API, so the others do not. */
  private hasGivenUp = false;
  private state: RunState = 'running';
  private failure: RunFailure | undefined;
  /** The result's `attention`. */
  private leftOver: string[] | undefined;
  private pausedUntil: string | undefined;
  private readonly log = new StepLog();

  constructor(
    private readonly workflow: string,
    inherited: Inherited | undefined,
  ) {
    this.defaults = versionOfDefaults(this.version, inherited);
    this.origin = new Origin(inherited, this.version > 2);
    const subject = () => ({ ...this.options, clusterUid: this.origin.pins.clusterUid });
    this.announcer = new Announcer(subject, this.version, inherited?.notices);
    this.notices = this.announcer.notices;
    setHandler(progressQuery, () => this.progress(), { description: 'Each step, its state, and what it waits for' });
    // Heard only during a pause, so that one that a reset replays, or that comes early, does nothing.
    const resume = () => {
      this.pausedUntil = undefined;
    };
    setHandler(retrySignal, resume, { description: 'Tries the failed step of a paused run again' });
    setHandler(newsSignal, (news) => this.hear(news), { description: 'Internal: an activity reports to its run' });
  }

  /** Whether an earlier release started it, or a run above it. */
  get hasFormerDefaults(): boolean {
    return this.defaults < FORMAT_VERSION;
  }

  /** Lists the steps to come, so that progress shows them from the start. */
  plan(...steps: StepSpec[]): void {
    for (const step of steps) this.log.recordOf(step);
    this.publish();
  }

  /** Gives the steps of `work` a target, for a run that takes the same steps several times. */
  async on<T>(target: string, work: () => Promise<T>): Promise<T> {
    const outer = this.log.target;
    this.log.target = target;
    try {
      return await work();
    } finally {
      this.log.target = outer;
    }
  }

  /** A cancel stops none of the steps of `work`, so that an action that has begun ends in a known state. */
  async finishing<T>(work: () => Promise<T>, mustFinish = true): Promise<T> {
    const outer = this.mustFinish;
    this.mustFinish = mustFinish;
    try {
      return await work();
    } finally {
      this.mustFinish = outer;
    }
  }

  /** For a run whose object is gone: the step under way, or the next one, fails with this, and does not pause. */
  interrupt(failure: RunFailure): void {
    this.interruption = failure;
    this.stepScope?.cancel();
  }

  get isInterrupted(): boolean {
    return this.interruption !== undefined;
  }

  /** A step of `work` that fails does not pause the run. */
  async withoutPause<T>(work: () => Promise<T>): Promise<T> {
    const { pauseOnFailure } = this.options;
    this.options.pauseOnFailure = undefined;
    try {
      return await work();
    } finally {
      this.options.pauseOnFailure = pauseOnFailure;
    }
  }

  /** Runs an activity as a step. `cleanUp` runs if it fails or is cancelled, before any pause. */
  async step<Name extends ActivityName>(
    spec: StepSpec<Name>,
    options: OptionsOf<Name>,
    cleanUp?: (failure: RunFailure | undefined) => Promise<unknown>,
  ): Promise<ResultOf<Name>> {
    const record = this.log.recordOf(spec);
    for (;;) {
      const token = uuid4();
      record.begin(token);
      this.publish();
      try {
        if (this.interruption) throw toApplicationFailure(this.interruption);
        const link = { token, kind: this.mustFinish ? 'finishing' : undefined } as const;
        const start = () => this.call(spec, options, link);
        // A scope delays a cancel by a turn, which could reorder the commands of a released history.
        const call = this.version > 2 ? () => (this.stepScope = new CancellationScope()).run(start) : start;
        const result = await (this.mustFinish ? CancellationScope.nonCancellable(call) : call());
        this.learn(result as StepResult, { isWhole: true });
        this.complete(spec, result);
        return result;
      } catch (error) {
        // Once a cancel is asked for, Temporal ends an attempt that died or threw with that failure, not with a cancel.
        const isWithdrawn = toRunFailure(error).reason === WITHDRAWN;
        const isCancelled =
          isWithdrawn || isCancellation(error) || (!this.mustFinish && CancellationScope.current().consideredCancelled);
        const failure = this.interruption ?? (isCancelled ? undefined : toRunFailure(error));
        const news = detailsOf(error);
        // A step that ended between two attempts tells nothing.
        this.learn({ owesCleanUp: !news.report, ...news });
        record.end(failure ? 'failed' : 'cancelled', failure?.message, news);
        this.publish();
        if (cleanUp) await cleanUp(failure);
        if (!failure) throw new CancelledFailure(isWithdrawn ? WITHDRAWN : 'Cancelled');
        await this.failUnlessRetried(spec, failure);
      }
    }
  }

  /** Runs an activity that a cancel must not stop. If it fails, the run says what is left and ends as it would have. */
  async cleanUp<Name extends ActivityName>(
    spec: StepSpec<Name>,
    options: OptionsOf<Name>,
  ): Promise<ResultOf<Name> | undefined> {
    const record = this.log.recordOf(spec);
    const token = uuid4();
    record.begin(token);
    this.publish();
    try {
      const kind = this.hasGivenUp ? 'finishing' : 'cleanUp';
      const result = await CancellationScope.nonCancellable(() => this.call(spec, options, { token, kind }));
      this.complete(spec, result);
      return result;
    } catch (error) {
      const { type, message } = toRunFailure(error);
      this.hasGivenUp ||= type === 'TimedOut';
      record.end('failed', message, detailsOf(error));
      record.add({ ...emptyReport(), warnings: [describeLeftovers(spec, options, this.report(), message)] });
      return undefined;
    }
  }

  /**
   * Runs an activity beside others, for a parent that keeps the record of its work itself. It is a step only while it
   * retries an error. With `onlyReads`, a cancel does not wait for it.
   */
  async inBackground<Name extends ActivityName>(
    { target, onlyReads, kind, ...spec }: StepSpec<Name> & { target?: string; onlyReads?: boolean; kind?: 'cleanUp' },
    options: OptionsOf<Name>,
  ): Promise<ResultOf<Name>> {
    const record = new StepRecord(stepIdOf(spec.activity), spec.title, target);
    const token = uuid4();
    record.begin(token);
    this.log.background.add(record);
    const own = {
      summary: toSummary(target ? `${target}: ${spec.title}` : spec.title),
      ...(onlyReads && { cancellationType: ActivityCancellationType.TRY_CANCEL }),
    };
    try {
      const result = await this.call(spec, options, { token, kind, tellsOnlyErrors: true }, own);
      this.learn(result as StepResult);
      return result;
    } finally {
      record.end('completed', undefined, {});
      this.log.background.delete(record);
    }
  }

  /** Shows a wait of the workflow's own as a step. */
  async wait<T>(spec: StepSpec, wait: Wait, until: () => Promise<T>): Promise<T> {
    const record = this.log.recordOf(spec);
    record.begin(uuid4());
    record.hear(wait);
    record.drawBlocker();
    this.publish();
    try {
      const value = await until();
      record.end('completed', undefined, {});
      return value;
    } catch (error) {
      record.end('cancelled', undefined, {});
      throw error;
    } finally {
      this.publish();
    }
  }

  /** Runs another workflow as a step. If that fails and someone sends `retry`, the caller must look again. */
  async delegate(spec: StepSpec, child: ChildRun): Promise<void> {
    const scope = CancellationScope.current();
    if (this.version > 2) child.forwardPausesOf(this);
    const waitingFor = `the run ${child.runId}, which "slipway watch" shows`;
    const ending = await this.wait(spec, { waitReason: 'ChildRun', waitingFor }, async () => {
      scope.cancelRequested.catch(() => CancellationScope.nonCancellable(() => child.cancel()));
      const ended = !scope.consideredCancelled && (await CancellationScope.nonCancellable(() => child.run()));
      if (!ended || scope.consideredCancelled) throw new CancelledFailure('Cancelled');
      return ended;
    });
    const record = this.log.recordOf(spec);
    record.add(reportOf(ending));
    if ('failure' in ending) return this.failUnlessRetried(spec, ending.failure);
    record.attention = ending.concern ? [ending.concern] : [];
  }

  skip(spec: StepSpec, why: string): void {
    this.complete(spec, { ...emptyReport(), summary: why, skipped: true });
  }

  /** Ends the run with a step's failure, unless it may pause and someone sends `retry` in time. */
  async failUnlessRetried(spec: StepSpec, failure: RunFailure): Promise<void> {
    const record = this.log.recordOf(spec);
    Object.assign(record.progress, { state: 'failed', outcome: failure.message });
    if (await this.pause(record)) return;
    const { id, target } = record.progress;
    throw toApplicationFailure({
      ...failure,
      step: id,
      message: `${id} failed${target ? ` on ${target}` : ''}: ${failure.message}`,
    });
  }

  /** Goes on in a new history, whose body gets `carried`. */
  continueAsNew(input: object, carried?: object): Promise<never> {
    const memo = { ...workflowInfo().memo, [PINS_MEMO]: this.origin.pins };
    const inherited: Inherited = { ...this.origin.inheritance, defaults: this.defaults, notices: this.notices.memory };
    return makeContinueAsNewFunc({ memo })(input, carried, inherited);
  }

  /** Returns what the next pass of its schedule must know of its notices. */
  async end(state: RunState, { failure, attention }: { failure?: RunFailure; attention?: string[] } = {}) {
    this.state = state;
    this.failure = failure;
    this.leftOver = attention;
    this.announcer.close(this.publish(), attention ?? [], this.origin.pins);
    const notified = await this.notices.flush();
    const isRepeated = this.origin.pins.isNewWork ?? workflowInfo().retryPolicy;
    return isRepeated && notified.length > 0 ? { notified } : {};
  }

  report(): Report {
    const own = this.log.records.map((record) => record.report);
    return mergeReports(this.children ? [...own, this.children().report] : own);
  }

  attention(): string[] {
    return this.log.records.flatMap((record) => record.attention);
  }

  unchecked(): string[] {
    return this.log.records.flatMap((record) => record.unchecked);
  }

  progress(): Progress {
    const { workflow, state, failure, pausedUntil } = this;
    const { fleet, nodes, steps: ofChildren = [] } = this.children?.() ?? {};
    const attention = this.leftOver ?? this.notices.messages;
    return {
      workflow,
      state: (pausedUntil ?? fleet?.awaits ?? nodes?.awaits) ? 'paused' : state,
      fleet,
      nodes,
      steps: [...this.log.steps, ...ofChildren],
      ...this.report(),
      failure,
      attention: attention.length > 0 ? attention : undefined,
      conditions: this.log.conditions,
      acceptance: this.acceptance,
      pausedUntil,
    };
  }

  publish(): Progress {
    const progress = this.progress();
    setCurrentDetails(toMarkdown(progress));
    this.onPublish?.(progress);
    if (this.state === 'running') this.announcer.update(progress);
    return progress;
  }

  private call<Name extends ActivityName>(
    spec: StepSpec<Name>,
    options: OptionsOf<Name>,
    step: StepLink,
    own: CallOptions = { summary: toSummary(spec.title) },
  ) {
    const { root, workflowId, memo } = workflowInfo();
    const rootId = root && !memo?.[OWN_LOCK_MEMO] ? root.workflowId : workflowId;
    const link = {
      ...step,
      rootId: this.lockHolder ?? rootId,
      ...this.origin.link,
      checksCluster: permissionsOf(this.workflow).some(isWrite) || this.origin.pins.needsUid,
      takesHandover: this.version > 1,
      defaults: this.defaults,
    };
    const { dryRun } = this.options;
    const cluster = { ...this.options.cluster, context: this.options.cluster.context ?? this.origin.pins.context };
    return callStep<ResultOf<Name>>(spec.activity, { cluster, dryRun, ...options }, link, own);
  }

  private complete(spec: StepSpec, result: StepResult): void {
    this.log.complete(spec, result);
    this.publish();
  }

  /** Whether someone asked for a retry in time. */
  private async pause({ progress }: StepRecord): Promise<boolean> {
    const { pauseOnFailure } = this.options;
    if (!pauseOnFailure || this.interruption) return false;
    // Each step takes the lock again as it needs it.
    const mayHoldLock = this.owesCleanUp && lockPermissions.every((one) => permissionsOf(this.workflow).includes(one));
    if (mayHoldLock && this.version > 2) await this.cleanUp(RELEASE_LOCK, {});
    progress.state = 'paused';
    this.pausedUntil = new Date(Date.now() + toMs(pauseOnFailure)).toISOString();
    this.publish();
    try {
      const summary = toSummary(`Paused: send the signal "retry" to try ${progress.id} again`);
      const isOver = () => this.pausedUntil === undefined || this.isInterrupted;
      return await condition(isOver, toMs(pauseOnFailure), { summary });
    } finally {
      this.pausedUntil = undefined;
      progress.state = 'failed';
    }
  }

  private learn(
    { owesCleanUp = false, context, pins, service, needs }: Partial<FailureDetails>,
    { isWhole = false } = {},
  ): void {
    this.origin.learn(pins, { isWhole });
    this.announcer.learn({ service });
    this.owesCleanUp ||= owesCleanUp;
    if (context) this.options.cluster = { ...this.options.cluster, context };
    if (needs && !this.options.dryRun) this.notices.hear(needs);
  }

  private hear(news: (StepNews & StepLink) | undefined): void {
    const record = this.log.find(news?.token);
    if (!news || !record) return;
    this.announcer.learn(news, { isLasting: true });
    this.origin.learn(news.pins);
    record.hear(news);
    record.drawBlocker();
    this.publish();
  }
}
