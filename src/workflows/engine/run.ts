import {
  ActivityCancellationType,
  ApplicationFailure,
  CancellationScope,
  CancelledFailure,
  condition,
  continueAsNew,
  defineQuery,
  defineSignal,
  isCancellation,
  setCurrentDetails,
  setHandler,
  uuid4,
  workflowInfo,
} from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Cluster } from '../../contracts/cluster.js';
import type { Inherited } from '../../contracts/defaults.js';
import { toMs } from '../../contracts/duration.js';
import { detailsOf, toRunFailure } from '../../contracts/failure-chain.js';
import {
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
import { StepRecord, toSummary } from './step-record.js';
import { versionOfDefaults, versionOfHistory } from './versions.js';

export const progressQuery = defineQuery<Progress>(PROGRESS_QUERY);
export const retrySignal = defineSignal(RETRY_SIGNAL);
const newsSignal = defineSignal<[StepNews & StepLink]>(STEP_NEWS_SIGNAL);

export type ActivityName = Exclude<
  keyof Activities,
  'slipwayAwaitRun' | 'slipwayCancelIdleSteps' | 'slipwayReadService' | 'slipwayReadWindow'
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

export function toApplicationFailure({ type, message, ...details }: RunFailure): ApplicationFailure {
  const failure = ApplicationFailure.create({ type, message, nonRetryable: true, details: [details] });
  failure.stack = '';
  return failure;
}

/** Runs steps and keeps the record of them that the `progress` query, the UI and the result all read. */
export class Run {
  options: RunOptions = { cluster: {} };
  /** Whether a step may have left something temporary behind. */
  owesCleanUp = false;
  /** Set by a run whose work is in its children and not in steps of its own. */
  children: (() => Partial<Pick<Progress, 'fleet' | 'nodes' | 'steps'>> & { report: Report }) | undefined;
  /** The workflow id under which its steps hold the cluster lock, if not that of its root. */
  lockHolder: string | undefined;
  onPublish: ((progress: Progress) => void) | undefined;
  /** The format version of its history. */
  readonly version = versionOfHistory();
  /** The format version whose defaults it has. Its steps, its children and its next history get them too. */
  readonly defaults: number;
  readonly announcer = new Announcer(() => this.options, this.version > 1);
  private mustFinish = false;
  private state: RunState = 'running';
  private failure: RunFailure | undefined;
  private pausedUntil: string | undefined;
  private target: string | undefined;
  private readonly records = new Map<string, StepRecord>();
  private readonly background = new Set<StepRecord>();

  constructor(
    private readonly workflow: string,
    inherited: Inherited | undefined,
  ) {
    this.defaults = versionOfDefaults(this.version, inherited);
    setHandler(progressQuery, () => this.progress(), { description: 'Each step, its state, and what it waits for' });
    // Heard only during a pause, so that one that a reset replays, or that comes early, does nothing.
    const resume = () => {
      this.pausedUntil = undefined;
    };
    setHandler(retrySignal, resume, { description: 'Tries the failed step of a paused run again' });
    setHandler(newsSignal, (news) => this.hear(news), { description: 'Internal: an activity reports to its run' });
  }

  /** Lists the steps to come, so that progress shows them from the start. */
  plan(...steps: StepSpec[]): void {
    for (const step of steps) this.recordOf(step);
    this.publish();
  }

  /** Gives the steps of `work` a target, for a run that takes the same steps several times. */
  async on<T>(target: string, work: () => Promise<T>): Promise<T> {
    const outer = this.target;
    this.target = target;
    try {
      return await work();
    } finally {
      this.target = outer;
    }
  }

  /** A cancel stops none of the steps of `work`, so that an action that has begun ends in a known state. */
  async finishing<T>(work: () => Promise<T>): Promise<T> {
    const outer = this.mustFinish;
    this.mustFinish = true;
    try {
      return await work();
    } finally {
      this.mustFinish = outer;
    }
  }

  /** Runs an activity as a step. `cleanUp` runs if it fails or is cancelled, before any pause. */
  async step<Name extends ActivityName>(
    spec: StepSpec<Name>,
    options: OptionsOf<Name>,
    cleanUp?: () => Promise<void>,
  ): Promise<ResultOf<Name>> {
    const record = this.recordOf(spec);
    for (;;) {
      const token = uuid4();
      record.begin(token);
      this.publish();
      try {
        const call = () => this.call(spec, options, { token });
        const result = await (this.mustFinish ? CancellationScope.nonCancellable(call) : call());
        this.learn(result as StepResult);
        this.complete(spec, result);
        return result;
      } catch (error) {
        // Once a cancel is asked for, Temporal ends an attempt that died or threw with that failure, not with a cancel.
        const isCancelled =
          isCancellation(error) || (!this.mustFinish && CancellationScope.current().consideredCancelled);
        const failure = isCancelled ? undefined : toRunFailure(error);
        const news = detailsOf(error);
        // A step that ended between two attempts tells nothing.
        this.learn({ owesCleanUp: !news.report, ...news });
        record.end(failure ? 'failed' : 'cancelled', failure?.message, news);
        this.publish();
        if (cleanUp) await cleanUp();
        if (!failure) throw new CancelledFailure('Cancelled');
        await this.failUnlessRetried(spec, failure);
      }
    }
  }

  /** Runs an activity that a cancel must not stop. If it fails, the run says what is left and ends as it would have. */
  async cleanUp<Name extends ActivityName>(spec: StepSpec<Name>, options: OptionsOf<Name>): Promise<void> {
    const record = this.recordOf(spec);
    const token = uuid4();
    record.begin(token);
    this.publish();
    try {
      this.complete(spec, await CancellationScope.nonCancellable(() => this.call(spec, options, { token })));
    } catch (error) {
      const { message } = toRunFailure(error);
      record.end('failed', message, detailsOf(error));
      record.add({ ...emptyReport(), warnings: [`Clean-up is not complete. ${spec.title}: ${message}`] });
    }
  }

  /**
   * Runs an activity beside others, for a parent that keeps the record of its work itself. It is a step only while it
   * retries an error. With `onlyReads`, a cancel does not wait for it.
   */
  async inBackground<Name extends ActivityName>(
    { target, onlyReads, ...spec }: StepSpec<Name> & { target?: string; onlyReads?: boolean },
    options: OptionsOf<Name>,
  ): Promise<ResultOf<Name>> {
    const record = new StepRecord(stepIdOf(spec.activity), spec.title, target);
    const token = uuid4();
    record.begin(token);
    this.background.add(record);
    const own = {
      summary: toSummary(target ? `${target}: ${spec.title}` : spec.title),
      ...(onlyReads && { cancellationType: ActivityCancellationType.TRY_CANCEL }),
    };
    try {
      const result = await this.call(spec, options, { token, tellsOnlyErrors: true }, own);
      this.learn(result as StepResult);
      return result;
    } finally {
      record.end('completed', undefined, {});
      this.background.delete(record);
    }
  }

  /** Shows a wait of the workflow's own as a step. */
  async wait<T>(spec: StepSpec, wait: Wait, until: () => Promise<T>): Promise<T> {
    const record = this.recordOf(spec);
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
    const waitingFor = `the run ${child.runId}, which "slipway watch" shows`;
    const ending = await this.wait(spec, { waitReason: 'ChildRun', waitingFor }, async () => {
      scope.cancelRequested.catch(() => CancellationScope.nonCancellable(() => child.cancel()));
      const ended = !scope.consideredCancelled && (await CancellationScope.nonCancellable(() => child.run()));
      if (!ended || scope.consideredCancelled) throw new CancelledFailure('Cancelled');
      return ended;
    });
    if ('failure' in ending) return this.failUnlessRetried(spec, ending.failure);
    const record = this.recordOf(spec);
    record.add(ending.report);
    record.attention = ending.concern ? [ending.concern] : [];
  }

  skip(spec: StepSpec, why: string): void {
    this.complete(spec, { ...emptyReport(), summary: why, skipped: true });
  }

  /** Ends the run with a step's failure, unless it may pause and someone sends `retry` in time. */
  async failUnlessRetried(spec: StepSpec, failure: RunFailure): Promise<void> {
    const record = this.recordOf(spec);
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
    return continueAsNew(input, carried, { defaults: this.defaults } satisfies Inherited);
  }

  end(state: RunState, { failure, attention = [] }: { failure?: RunFailure; attention?: string[] } = {}): void {
    this.state = state;
    this.failure = failure;
    this.announcer.close(this.publish(), attention);
  }

  report(): Report {
    const own = [...this.records.values()].map((record) => record.report);
    return mergeReports(this.children ? [...own, this.children().report] : own);
  }

  attention(): string[] {
    return [...this.records.values()].flatMap((record) => record.attention);
  }

  progress(): Progress {
    const { workflow, state, failure, pausedUntil } = this;
    const steps = [...this.records.values()].map((record) => record.progress);
    const retrying = [...this.background].flatMap(({ progress }) => (progress.waitingFor ? progress : []));
    const conditions = [...this.records.values()].findLast((record) => record.conditions)?.conditions;
    const { fleet, nodes, steps: ofChildren = [] } = this.children?.() ?? {};
    return {
      workflow,
      state: (pausedUntil ?? fleet?.awaits ?? nodes?.awaits) ? 'paused' : state,
      fleet,
      nodes,
      steps: [...steps, ...retrying, ...ofChildren],
      ...this.report(),
      failure,
      conditions,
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
    const { root, workflowId, firstExecutionRunId, memo } = workflowInfo();
    const rootId = root && !memo?.[OWN_LOCK_MEMO] ? root.workflowId : workflowId;
    const link = {
      ...step,
      rootId: this.lockHolder ?? rootId,
      firstRunId: firstExecutionRunId,
      takesHandover: this.version > 1,
      defaults: this.defaults,
    };
    const { cluster, dryRun } = this.options;
    return callStep<ResultOf<Name>>(spec.activity, { cluster, dryRun, ...options }, link, own);
  }

  private complete(
    spec: StepSpec,
    { summary, skipped, attention = [], conditions, counts, changes, truncated, warnings }: StepResult,
  ): void {
    const record = this.recordOf(spec);
    record.attention = attention;
    record.end(skipped ? 'skipped' : 'completed', summary, {
      conditions,
      report: { counts, changes, truncated, warnings },
    });
    if (skipped && counts.skipped === 0) {
      const report = emptyReport();
      report.counts.skipped++;
      report.changes.push({ action: 'skipped', kind: 'Step', name: stepIdOf(spec.activity), detail: summary });
      record.add(report);
    }
    this.publish();
  }

  /** Whether someone asked for a retry in time. */
  private async pause({ progress }: StepRecord): Promise<boolean> {
    const { pauseOnFailure } = this.options;
    if (!pauseOnFailure) return false;
    progress.state = 'paused';
    this.pausedUntil = new Date(Date.now() + toMs(pauseOnFailure)).toISOString();
    this.publish();
    try {
      const summary = toSummary(`Paused: send the signal "retry" to try ${progress.id} again`);
      return await condition(() => this.pausedUntil === undefined, toMs(pauseOnFailure), { summary });
    } finally {
      this.pausedUntil = undefined;
      progress.state = 'failed';
    }
  }

  private learn({
    owesCleanUp = false,
    context,
    service,
  }: Pick<StepNews, 'owesCleanUp' | 'context' | 'service'>): void {
    this.announcer.learn({ service });
    this.owesCleanUp ||= owesCleanUp;
    if (context) this.options.cluster = { ...this.options.cluster, context };
  }

  private hear(news: (StepNews & StepLink) | undefined): void {
    const record = news?.token
      ? [...this.records.values(), ...this.background].find(({ token }) => token === news.token)
      : undefined;
    if (!news || !record) return;
    this.announcer.learn(news, { isLasting: true });
    record.hear(news);
    record.drawBlocker();
    this.publish();
  }

  private recordOf(spec: StepSpec): StepRecord {
    const key = `${spec.activity} ${this.target}`;
    const record = this.records.get(key) ?? new StepRecord(stepIdOf(spec.activity), spec.title, this.target);
    this.records.set(key, record);
    return record;
  }
}
