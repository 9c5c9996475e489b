import type { Duration } from '@temporalio/common';
import {
  CancellationScope,
  getExternalWorkflowHandle,
  ParentClosePolicy,
  patched,
  proxyActivities,
  startChild,
  TemporalFailure,
  workflowInfo,
} from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Inherited } from '../../contracts/defaults.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { isAlreadyStarted } from '../../contracts/failures.js';
import { type ChildResult, type RunEnding, toEnding } from '../../contracts/fleet.js';
import type { NoticeMemory } from '../../contracts/notices.js';
import { clusterPins, type Pins, PINS_MEMO } from '../../contracts/pins.js';
import {
  CHILD_ID_PREFIX,
  OWN_LOCK_MEMO,
  QUIET_HEARTBEAT_TIMEOUT_MS,
  WORKFLOW_MEMO,
  WORKFLOW_TASK_TIMEOUT,
} from '../../contracts/progress.js';
import { ACTIVITY_OPTIONS } from './activity-options.js';
import { hearPauses } from './pause.js';
import { Run } from './run.js';
import { toSummary } from './step-record.js';

/** Three of that activity's heartbeats. */
const AWAIT_RUN_TIMEOUT = '15s';

async function awaitRun(runId: string): Promise<RunEnding | undefined> {
  const summary = toSummary(`Waiting: the run ${runId} to end`);
  const paced = (heartbeatTimeout: Duration) =>
    proxyActivities<Activities>({ ...ACTIVITY_OPTIONS, heartbeatTimeout, summary }).slipwayAwaitRun;
  return (await paced(AWAIT_RUN_TIMEOUT)(runId, 'prompt')) ?? paced(QUIET_HEARTBEAT_TIMEOUT_MS)(runId, 'quiet');
}

/** The workflows that may take nodes one after another. */
export const PAUSABLE = ['maintainNodes', 'repairGpu', 'deployGpuStack', 'bringUp', 'maintainCluster'];

/** What Temporal can store in PostgreSQL and MySQL. */
const LONGEST_ID = 255;
/** Their inputs travel in one message, of which Temporal takes 4 MB. */
export const MOST_STARTS_AT_ONCE = 25;

/** FNV-1a in 64 bits, since a workflow has no crypto. */
export function shortHash(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (let at = 0; at < text.length; at++)
    hash = BigInt.asUintN(64, (hash ^ BigInt(text.charCodeAt(at))) * 0x100000001b3n);
  return hash.toString(36);
}

/** The same after a reset or a rerun, so that two children never do the same work at once. `name` has at most 90 characters. */
export function childId(name: string): string {
  const { workflowId } = workflowInfo();
  const isTooLong = `${workflowId}/${name}`.length > LONGEST_ID && patched('short-child-ids');
  return `${isTooLong ? `${workflowId.slice(0, CHILD_ID_PREFIX)}-${shortHash(workflowId)}` : workflowId}/${name}`;
}

export interface ChildLaunch {
  workflow: string;
  input: object;
  /** For its bar in the UI. */
  summary: string;
  parent: Pick<Run, 'defaults' | 'origin' | 'version'>;
  /** By default, it belongs to the parent's cluster. */
  pins?: Pins;
  notices?: NoticeMemory;
}

/** How Slipway starts each of its children. With `isDetached`, the child goes on when its parent has ended. */
export function childOptions(workflowId: string, launch: ChildLaunch, { isDetached = false } = {}) {
  const {
    input,
    summary,
    notices,
    parent: { defaults, origin },
    pins = clusterPins(origin.pins),
  } = launch;
  return {
    workflowId,
    args: [
      input,
      undefined,
      { defaults, ancestors: isDetached ? [] : origin.ancestorsOfChild, notices } satisfies Inherited,
    ],
    memo: { [OWN_LOCK_MEMO]: true, [PINS_MEMO]: pins, [WORKFLOW_MEMO]: launch.workflow },
    staticSummary: toSummary(summary),
    workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT as Duration,
    // It must outlive a history that continues as new, and a terminate must not cut its clean-up.
    parentClosePolicy: ParentClosePolicy.ABANDON,
  };
}

/** A child workflow that outlives its parent's history. */
export class ChildRun {
  /** Whether a start is on its way, whose outcome a new history would not learn. */
  isStarting = false;
  private isCancelled = false;
  private isPaused = false;
  /** Whether an earlier run of its id is still at work. */
  private hasPredecessor = false;

  constructor(
    readonly runId: string,
    private readonly launch: ChildLaunch,
    public hasStarted = false,
  ) {}

  /** Resolves with nothing if a cancel came before its start. */
  async run(): Promise<RunEnding | undefined> {
    if (this.hasStarted) return awaitRun(this.runId);
    const { launch, runId } = this;
    while (!this.isCancelled) {
      try {
        this.isStarting = true;
        const starting = startChild<(...args: unknown[]) => Promise<ChildResult>>(
          launch.workflow,
          childOptions(runId, launch),
        );
        const handle = await starting.finally(() => (this.isStarting = false));
        this.hasStarted = true;
        if (this.isCancelled) void this.cancel();
        if (this.isPaused) this.setPaused(true);
        return toEnding(await handle.result());
      } catch (error) {
        if (!(error instanceof TemporalFailure)) throw error;
        if (!isAlreadyStarted(error))
          // A failure has no result, so what the child has changed is read from its memo.
          return this.hasStarted && launch.parent.version > 2 ? awaitRun(runId) : { failure: toRunFailure(error) };
      }
      // It is from before a reset or a terminate, and may have another input, so its result is not this run's.
      if (this.isCancelled) void this.cancel();
      this.hasPredecessor = true;
      if (launch.parent.version > 2) this.setPaused(this.isPaused);
      await awaitRun(this.runId);
      this.hasPredecessor = false;
    }
    return undefined;
  }

  /** A child that has children of its own then starts no more of them. */
  setPaused(isPaused: boolean): void {
    this.isPaused = isPaused;
    if (!(this.hasStarted || this.hasPredecessor) || !PAUSABLE.includes(this.launch.workflow)) return;
    const signal = () => getExternalWorkflowHandle(this.runId).signal(isPaused ? 'pause' : 'resume');
    // It fails only if the run has just ended.
    CancellationScope.nonCancellable(signal).catch(() => {});
  }

  /** For a parent whose only child this is. */
  forwardPausesOf(parent: Run): void {
    this.isPaused = parent.isPaused;
    hearPauses(parent, 'Starts no more nodes', (isPaused) => this.setPaused(isPaused));
  }

  async cancel(): Promise<void> {
    this.isCancelled = true;
    // It fails only if the run has just ended.
    if (!this.isStarting)
      await getExternalWorkflowHandle(this.runId)
        .cancel()
        .catch(() => {});
  }
}
