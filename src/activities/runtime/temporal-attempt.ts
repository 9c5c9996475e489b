import type { Context } from '@temporalio/activity';
import { digest } from '../../common/digest.js';
import type { RemoteClock } from '../../common/remote-clock.js';
import type { Cluster } from '../../contracts/cluster.js';
import { FORMAT_VERSION, LAST_UNSTATED_VERSION } from '../../contracts/defaults.js';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { RBAC_ADVICE } from '../../contracts/permissions.js';
import type { Heartbeat, StepLink, StepNews } from '../../contracts/progress.js';
import type { ServiceFacts } from '../../contracts/service.js';
import type { AccessPolicy } from '../../credentials/policy.js';
import { connect } from '../../kube/access.js';
import { KubeReader } from '../../kube/reader.js';
import type { Session } from '../../kube/session.js';
import { Ancestry } from './ancestry.js';
import { ChangeLog } from './change-log.js';
import { Confirmation } from './confirmation.js';
import { Deadline } from './deadline.js';
import { Gaps } from './gaps.js';
import { Pace } from './pace.js';
import { Pinning } from './pinning.js';
import { AttemptProgress } from './progress.js';
import { PROMPT_SIGNALS, Reporter } from './reporter.js';
import { type Carried, SavedState } from './saved-state.js';
import { TIMINGS } from './timings.js';

export interface ActivityInput {
  cluster: Cluster;
  dryRun?: boolean | undefined;
  timeout: string;
}

export interface AttemptSetup {
  context: Context;
  input: ActivityInput;
  policy: AccessPolicy;
  link: StepLink | undefined;
  clock: RemoteClock;
  service?: ServiceFacts | undefined;
}

/** The workflow run that an attempt belongs to. */
export interface RunIdentity {
  workflowId: string;
  /** The topmost workflow above the run, which holds the cluster lock. */
  rootId: string;
  /** Tells this run, across its resets, from every other. */
  mark: string;
  /** Whether it is one of Slipway's own workflows, and so cleans up after the step. */
  isLinked: boolean;
}

/** A worker that has been upgraded may ask for more than the run was given. */
const needsOperator = ({ message }: Failure) =>
  [RBAC_ADVICE, 'SLIPWAY_ALLOWED_DIRS'].some((fix) => message.includes(fix));
const isOutage = ({ type, retry, status = 0 }: Failure) =>
  retry === 'untilDeadline' && (type === 'Unreachable' || status >= 429);

/** The format version whose defaults a step has. */
export const defaultsOf = (link: StepLink | undefined) =>
  link ? (link.defaults ?? LAST_UNSTATED_VERSION) : FORMAT_VERSION;

export const runMark = (firstRunId: string | undefined) => digest(firstRunId);

/** The Temporal side of one attempt of an activity: its deadline, heartbeats, saved state and progress. */
export class TemporalAttempt {
  readonly context: Context;
  readonly policy: AccessPolicy;
  readonly run: RunIdentity;
  readonly dryRun: boolean;
  /** Aborts at the deadline, on a cancel, and when the attempt ends. */
  readonly signal: AbortSignal;
  readonly kube: KubeReader;
  /** Temporal's clock. A time that is saved or that a workflow reads must be on it. */
  readonly clock: RemoteClock;
  readonly deadline: Deadline;
  readonly confirmation: Confirmation;
  readonly progress: AttemptProgress;
  readonly pace: Pace;
  readonly pinning: Pinning;
  readonly ancestry: Ancestry;
  readonly gaps: Gaps;
  /** Whether an earlier release started the run. */
  readonly hasFormerDefaults: boolean;
  readonly state: Pick<SavedState, 'get' | 'set' | 'forget' | 'isUnversioned'>;
  /** For what the step did not change. Only the writer reports a change. */
  readonly report: Pick<ChangeLog, 'warn' | 'unchanged' | 'skipped' | 'settle'>;
  /** Runs when the work has succeeded. */
  afterSuccess: (() => Promise<void>) | undefined;

  protected readonly changeLog: ChangeLog;
  protected readonly session: Session;
  protected readonly carried: Carried;
  private readonly controller = new AbortController();
  private readonly reporter: Reporter | undefined;
  private readonly service: ServiceFacts | undefined;
  private readonly isCleanUp: boolean;
  private readonly mustFinish: true | undefined;
  private isCleanUpRequested = false;

  constructor({ context, input, policy, link, clock, service }: AttemptSetup) {
    const { info, cancellationSignal } = context;
    const { workflowId = '', runId } = info.workflowExecution ?? {};
    const timeoutMs = toMs(input.timeout);
    // Time in the queue before the first attempt is not the cluster's fault, and does not count.
    const startedAt = info.attempt === 1 ? clock.now() : info.scheduledTimestampMs;
    const state = SavedState.open(info.heartbeatDetails ?? link, startedAt, timeoutMs);

    this.context = context;
    this.policy = policy;
    this.clock = clock;
    this.service = service;
    this.run = {
      workflowId,
      rootId: link?.rootId ?? workflowId,
      mark: runMark(link?.firstRunId ?? runId),
      isLinked: link !== undefined,
    };
    this.dryRun = input.dryRun ?? false;
    this.state = state;
    this.carried = state.carried;
    this.report = this.changeLog = new ChangeLog(this.carried.ledger);
    this.progress = new AttemptProgress(this.carried, clock, (error) => this.excuse(error) || this.isPassing(error));
    this.hasFormerDefaults = defaultsOf(link) < FORMAT_VERSION;
    this.isCleanUp = link?.kind === 'cleanUp';
    this.mustFinish = link?.kind === 'finishing' || undefined;
    this.ancestry = new Ancestry(context, link);
    // A reset ends the old run without its clean-up, and the new one may find no work that would call for any.
    const isAfterReset = link?.firstRunId && link.firstRunId !== runId;
    if (isAfterReset && !this.dryRun) this.carried.owesCleanUp = true;

    this.signal = this.controller.signal;
    cancellationSignal.addEventListener('abort', () => this.abort(cancellationSignal.reason));
    if (cancellationSignal.aborted) this.abort(cancellationSignal.reason);
    const onWarning = (warning: string) => this.report.warn(warning);
    this.gaps = new Gaps(onWarning);
    this.pinning = new Pinning({ context, link, cluster: input.cluster, saved: this.carried, warn: onWarning });
    this.session = connect(input.cluster, policy, this.signal, { ...this.pinning.connectOptions, onWarning });
    this.kube = new KubeReader(this.session);

    this.pace = new Pace({
      context,
      link,
      heartbeat: () => this.heartbeat(),
      abort: (reason) => this.abort(reason),
    });
    this.deadline = new Deadline(this.carried, clock, timeoutMs, () => this.expire());
    this.confirmation = new Confirmation(context, () => this.heartbeatBeforeWrite());
    this.heartbeat();
    const { carried: saved, pace, progress } = this;
    this.reporter = link && new Reporter({ context, link, clock, saved, pace, progress }, () => this.news());
  }

  /** Tells this step from the run's other steps. It stays the same when the step continues as another activity. */
  get stepKey(): string {
    return this.carried.firstActivityId ?? this.context.info.activityId;
  }

  /** Tells this step from those of every other run too. A reset and a retry by signal each make a new step. */
  get stepMark(): string {
    return digest([this.context.info.workflowExecution?.runId, this.stepKey]);
  }

  /** When the step's first attempt began. */
  get startedAt(): number {
    return this.carried.startedAt;
  }

  /** The same moment on the API server's clock, to compare with the times of objects. */
  get startedAtInCluster(): number {
    return this.kube.now() - (this.clock.now() - this.startedAt);
  }

  /** Whether its progress now reaches the run only slowly. */
  get isThrottled(): boolean {
    return this.carried.signals >= PROMPT_SIGNALS;
  }

  /** Call it before making anything temporary, so that the workflow cleans up even if this attempt dies. */
  async requestCleanUp(): Promise<void> {
    if (this.isCleanUpRequested) return;
    this.carried.owesCleanUp = true;
    await this.checkpoint();
    this.isCleanUpRequested = true;
  }

  /** Saves the state now. It also stops an attempt that was cancelled or replaced. */
  checkpoint(): Promise<void> {
    return this.confirmation.checkpoint();
  }

  /** For work that nothing awaits. Its next turn makes up for a failure, but a bug ends the attempt. */
  inBackground(work: Promise<unknown>): void {
    work.catch((error: unknown) => error instanceof Failure || this.abort(error));
  }

  /** Ends the attempt from outside its own flow. */
  abort(reason: unknown): void {
    this.controller.abort(reason);
  }

  timedOut(): Failure {
    return this.progress.timedOut(
      this.isCleanUp ? Math.max(this.deadline.timeoutMs, this.ageMs) : this.deadline.timeoutMs,
      this.kube.server,
    );
  }

  news(): StepNews {
    const { owesCleanUp, context, pins } = this.carried;
    return {
      ...this.progress.news(),
      owesCleanUp,
      context,
      pins,
      service: this.service,
      report: this.changeLog.report(),
    };
  }

  /** The worker merges heartbeats, and flushes the last one when an attempt throws. */
  heartbeat(): Heartbeat {
    const details = this.heartbeatDetails();
    this.context.heartbeat(details);
    return details;
  }

  async end(): Promise<void> {
    this.deadline.stop();
    this.controller.abort();
    this.pace.mayBeQuiet = false;
    await this.reporter?.stop();
    this.pace.stop();
  }

  private get ageMs(): number {
    return Math.floor((this.clock.now() - this.startedAt) / 1000) * 1000;
  }

  /** A cluster that the run has never reached has nothing to clean up. */
  private get outlastsOutage(): boolean {
    return this.isCleanUp && this.pinning.pins.clusterUid !== undefined && this.ageMs < TIMINGS.cleanUpMs;
  }

  private excuse(error: Failure): boolean {
    const isExcused = (this.hasFormerDefaults && needsOperator(error)) || (this.outlastsOutage && isOutage(error));
    if (isExcused) this.deadline.renew();
    return isExcused;
  }

  /** A page in place of the API is a wrong address at first. Once the run has reached its cluster, it is an outage. */
  private isPassing({ reason }: Failure): boolean {
    return reason === 'NotKubernetes' && this.pinning.pins.clusterUid !== undefined;
  }

  private expire(): void {
    const { error, isSilent } = this.progress;
    if (isSilent && this.outlastsOutage) this.deadline.renew();
    else if (!error || !this.excuse(error)) this.abort(this.timedOut());
  }

  /** It also replaces an older heartbeat that the worker has yet to send. A quiet attempt has none. */
  private heartbeatBeforeWrite(): Heartbeat {
    this.pace.noteWrite();
    return this.pace.isQuiet ? this.heartbeatDetails() : this.heartbeat();
  }

  private heartbeatDetails(): Heartbeat {
    const carried = { ...this.carried, ledger: this.changeLog.save() };
    return {
      ...this.news(),
      mustFinish: this.mustFinish,
      isThrottled: this.isThrottled,
      isIdle: this.pace.isIdle,
      carried,
    };
  }
}
