import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { CancelledFailure, type WorkflowExecutionDescription, WorkflowFailedError } from '@temporalio/client';
import type { Payload } from '@temporalio/common';
import { runUrl } from '../connection.js';
import { toRunFailure } from '../contracts/failure-chain.js';
import { Failure } from '../contracts/failures.js';
import type { FleetSignal } from '../contracts/fleet.js';
import { MAINTENANCES, NODE_DONE_SIGNAL, NODE_WORKFLOW, PERSON_STEP } from '../contracts/maintenance.js';
import { type Progress, PROGRESS_MEMO, PROGRESS_QUERY, RETRY_SIGNAL, WORKFLOW_MEMO } from '../contracts/progress.js';
import { emptyReport } from '../contracts/report.js';
import { canonical, few } from '../contracts/text.js';
import { explainQueryError, RunCancelledError, RunFailedError } from './errors.js';
import { withHeartbeats } from './live-steps.js';
import { QuerySchedule } from './query-schedule.js';
import { launchOfRetry, stillRunning } from './retrying.js';
import { findRun, launchOf, startOrJoin } from './starting.js';
import type { Temporal } from './temporal.js';

const POLL_MS = 250;
const QUIET_POLL_MS = 1000;
/** Longer than a run waits for its dead worker before it turns to another. */
export const QUERY_TIMEOUT_MS = 2500;
/** How long following a run survives a Temporal that does not respond. */
const OUTAGE_MS = 5 * 60_000;

export interface RunStatus extends Progress {
  id: string;
  taskQueue: string;
  /** Says why the run cannot be queried, such as that no worker runs. The steps may then be incomplete. */
  stalled?: string;
  /** Someone has asked for a cancel, and the run has not ended yet. */
  isCancelling?: boolean;
}

interface Inspection {
  status: RunStatus;
  queryFailure?: Failure | undefined;
}

const isOutage = (error: unknown): error is Failure => error instanceof Failure && error.reason === 'NoTemporal';

/** One run of a workflow. It follows a reset to the new run. */
export class Run<Result = unknown> {
  private lastProgress: Progress | undefined;
  private lastProblem: Pick<Inspection, 'queryFailure'> & Pick<RunStatus, 'stalled'> = {};

  /** @internal */
  constructor(
    /** @internal */
    protected readonly temporal: Temporal,
    readonly id: string,
    private runId: string,
    /** Whether the run was already in flight. */
    readonly joined: boolean,
  ) {}

  /** The run's page in the Temporal UI. */
  get url(): string {
    return runUrl(this.temporal.settings, this.id, this.runId);
  }

  /** Where the run stands. It works even when no worker runs. */
  async status(): Promise<RunStatus> {
    const { status } = await this.inspect();
    return status;
  }

  /** Yields the status at each change, and last the closed run's. */
  async *progress(): AsyncGenerator<RunStatus> {
    const stopped = new AbortController();
    // The SDK adds a listener for each long poll and removes none, so Node would warn after a few minutes.
    setMaxListeners(0, stopped.signal);
    const closed = this.temporal.client
      .withAbortSignal(stopped.signal, () => this.awaitResult(stopped.signal))
      .then(
        () => true,
        (error: unknown) => !isOutage(error),
      );
    const queries = new QuerySchedule();
    let last: RunStatus | undefined;
    try {
      for (let answeredAt = Date.now(), hasClosed = false; ;) {
        let status: RunStatus;
        try {
          ({ status } = await this.inspect(queries));
          answeredAt = Date.now();
        } catch (error) {
          if (!last || !isOutage(error) || Date.now() - answeredAt > OUTAGE_MS) throw error;
          status = { ...last, stalled: 'Temporal does not respond. The run continues when Temporal is back' };
        }
        if (canonical(status) !== canonical(last)) yield (last = status);
        if (status.state !== 'running' && status.state !== 'paused') return;
        const pollMs = queries.isQuiet ? QUIET_POLL_MS : POLL_MS;
        hasClosed = await (hasClosed ? sleep(POLL_MS, true) : Promise.race([closed, sleep(pollMs, false)]));
      }
    } finally {
      stopped.abort();
    }
  }

  /** Waits for the end. Throws `RunFailedError` or `RunCancelledError`. */
  result(): Promise<Result> {
    return this.awaitResult();
  }

  /** Asks the run to stop and clean up; `result` tells when it has. False if it had already ended. */
  async cancel(): Promise<boolean> {
    if ((await this.describe()).status.name !== 'RUNNING') return false;
    await this.temporal.call((client) => client.workflow.getHandle(this.id).cancel());
    return true;
  }

  /** @internal What the run was started with. */
  async launch(): Promise<{ workflow: string; taskQueue: string; input: unknown; leftOut?: unknown }> {
    const { workflow, taskQueue, input, leftOut } = await launchOf(this.temporal, this.id, this.runId);
    return { workflow, taskQueue, input, leftOut };
  }

  /** @internal When the run was first started, and its arguments and the memo of its workflow's name as Temporal has them. */
  async origin(): Promise<{ workflowId: string; startTime: number; payloads: Payload[]; name: Payload | undefined }> {
    const { firstRunId, payloads } = await launchOf(this.temporal, this.id, this.runId);
    const [first, own] = await Promise.all([findRun(this.temporal, this.id, firstRunId), this.describe()]);
    const name = own.raw.workflowExecutionInfo?.memo?.fields?.[WORKFLOW_MEMO];
    return { workflowId: this.id, startTime: (first ?? own).startTime.getTime(), payloads, name };
  }

  /** Makes a roll-out start no more clusters, or a maintenance no more nodes. Those that have begun go on. */
  pause(): Promise<void> {
    return this.steer('pause');
  }

  resume(): Promise<void> {
    return this.steer('resume');
  }

  /** Lets a roll-out go on after its canaries. */
  approve(): Promise<void> {
    return this.steer('approve');
  }

  /** Tells a maintenance that the manual work on a node is done. */
  async nodeDone(node: string): Promise<void> {
    const { workflow, steps, stalled } = await this.requireStatus();
    const waiting = steps.filter(({ id, state }) => id === PERSON_STEP && state === 'running');
    const names = waiting.map(({ target }) => target ?? node);
    // Without a worker nobody can tell, and a run ignores the signal for a node that does not wait.
    if (!names.includes(node) && !(stalled && [...MAINTENANCES, NODE_WORKFLOW].includes(workflow))) {
      const others = names.length > 0 ? `The run waits for ${few(names)}` : 'The run waits for no node';
      throw new Failure('Conflict', 'NotAwaited', `${this.id} does not wait for manual work on ${node}. ${others}`);
    }
    await this.temporal.call((client) => client.workflow.getHandle(this.id).signal(NODE_DONE_SIGNAL, { node }));
  }

  /**
   * Makes a paused run try its failed step again, or starts one that has not succeeded anew, on the same cluster.
   * A roll-out leaves out the clusters that succeeded, and with `onlyFailed` also those that never started, until the next retry.
   * A maintenance does the same with its nodes.
   */
  async retry({ onlyFailed = false }: { onlyFailed?: boolean | undefined } = {}): Promise<Run<Result>> {
    const status = await this.requireStatus();
    const { state, stalled, fleet, nodes } = status;
    if (nodes?.awaits)
      throw new Failure('Conflict', 'StillRunning', `${this.id} waits for ${nodes.awaits}, not for retry`);
    if (fleet?.awaits)
      throw new Failure('Conflict', 'StillRunning', `The roll-out ${this.id} waits for ${fleet.awaits}, not for retry`);
    if (onlyFailed && !nodes && !fleet?.places?.failed.length)
      throw new Failure(
        'Conflict',
        'NothingFailed',
        `${this.id} is not a roll-out that has ended with failed clusters`,
      );
    // Without a worker nobody can tell whether it is paused, and the signal does no harm if it is not.
    if (state === 'paused' || stalled) {
      await this.temporal.call(() => this.handle().signal(RETRY_SIGNAL));
      return new Run(this.temporal, this.id, this.runId, true);
    }
    if (state === 'running') throw stillRunning(this.id);
    const launch = await launchOf(this.temporal, this.id, this.runId);
    const again = await launchOfRetry(this.temporal, launch, status, onlyFailed);
    const { runId, joined } = await startOrJoin(this.temporal, again);
    return new Run(this.temporal, this.id, runId, joined);
  }

  /** For a command that depends on the run's state. It is unknown after a failed query, and no new worker will change that. */
  private async requireStatus(): Promise<RunStatus> {
    const { status, queryFailure } = await this.inspect();
    if (queryFailure) throw queryFailure;
    return status;
  }

  private async inspect(queries?: QuerySchedule): Promise<Inspection> {
    const run = await this.describe();
    const base = { id: this.id, taskQueue: run.taskQueue };
    const known = this.lastProgress ?? { workflow: run.type, state: 'running', steps: [], ...emptyReport() };
    if (run.status.name !== 'RUNNING') {
      const stored = run.memo?.[PROGRESS_MEMO] as Progress | undefined;
      if (stored) return { status: { ...stored, ...base } };
      const error: unknown = await this.result().catch((thrown: unknown) => thrown);
      const failure =
        error instanceof Failure ? { type: error.type, reason: error.reason, message: error.message } : undefined;
      // What it had done when it was last asked is not what it had done in the end.
      return { status: { ...known, ...base, nodes: undefined, state: failure ? 'failed' : 'cancelled', failure } };
    }
    if (queries?.isDue(run) ?? true) await this.query(run);
    queries?.noteResponse(this.lastProgress);
    const { stalled, queryFailure } = this.lastProblem;
    const progress = await this.temporal.call((client) => withHeartbeats(client, this.lastProgress ?? known, run));
    const isCancelling = run.raw.workflowExtendedInfo?.cancelRequested ? { isCancelling: true } : {};
    return { status: { ...progress, ...base, ...(stalled && { stalled }), ...isCancelling }, queryFailure };
  }

  private async query({ taskQueue }: WorkflowExecutionDescription): Promise<void> {
    try {
      const ask = () => this.handle().query<Progress>(PROGRESS_QUERY);
      this.lastProgress = await this.temporal.call(ask, QUERY_TIMEOUT_MS);
      this.lastProblem = {};
    } catch (error) {
      const queryFailure = explainQueryError(error);
      const noWorker = `No Temporal worker responds on the task queue ${taskQueue}. The run continues when one starts`;
      this.lastProblem = { stalled: queryFailure?.message ?? noWorker, queryFailure };
    }
  }

  private async steer(signal: FleetSignal): Promise<void> {
    const { workflow, state, fleet, stalled } = await this.status();
    const takers = signal === 'approve' ? ['rollOut'] : ['rollOut', ...MAINTENANCES];
    if (!takers.includes(workflow)) {
      const message = `Only a roll-out${takers.length > 1 ? ' or a node maintenance' : ''} takes ${signal}, and ${this.id} is a ${workflow}`;
      throw new Failure('InvalidInput', 'NotARollOut', message);
    }
    if (state !== 'running' && state !== 'paused')
      throw new Failure('Conflict', 'RunEnded', `The run ${this.id} has ended`);
    if (signal === 'approve' && !stalled && fleet?.awaits !== 'approve')
      throw new Failure('Conflict', 'NotAwaited', `The roll-out ${this.id} does not wait for an approval now`);
    // By its id alone, since it may continue as new at any moment.
    await this.temporal.call((client) => client.workflow.getHandle(this.id).signal(signal));
  }

  private async awaitResult(stopped?: AbortSignal): Promise<Result> {
    for (let outageSince: number | undefined; ;) {
      const [askedAt, askedOf] = [Date.now(), this.runId];
      try {
        const result = (await this.temporal.call(() => this.handle().result(), null)) as Result;
        // A result of the first release has no `attention`.
        return { attention: [], ...result };
      } catch (error) {
        if (error instanceof WorkflowFailedError) {
          if (error.cause instanceof CancelledFailure) throw new RunCancelledError(this.id);
          await this.describe();
          if (this.runId === askedOf) throw new RunFailedError(toRunFailure(error));
          continue;
        }
        // A poll that lasted shows that Temporal was there in between.
        outageSince = Date.now() - askedAt > OUTAGE_MS ? Date.now() : (outageSince ?? Date.now());
        if (stopped?.aborted || !isOutage(error) || Date.now() - outageSince > OUTAGE_MS) throw error;
        await sleep(POLL_MS);
      }
    }
  }

  private async describe(): Promise<WorkflowExecutionDescription> {
    const run = await this.temporal.call(() => this.handle().describe());
    const { name } = run.status;
    const successor = name === 'TERMINATED' ? run.raw.workflowExtendedInfo?.resetRunId : undefined;
    if (!successor && name !== 'CONTINUED_AS_NEW') return run;
    this.runId =
      successor ?? (await this.temporal.call((client) => client.workflow.getHandle(this.id).describe())).runId;
    return this.describe();
  }

  private handle() {
    return this.temporal.client.workflow.getHandle(this.id, this.runId);
  }
}
