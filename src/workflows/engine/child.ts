import type { Duration } from '@temporalio/common';
import {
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
import { type ChildResult, type RunEnding, toEnding } from '../../contracts/fleet.js';
import { OWN_LOCK_MEMO, QUIET_HEARTBEAT_TIMEOUT_MS, WORKFLOW_TASK_TIMEOUT } from '../../contracts/progress.js';
import { ACTIVITY_OPTIONS } from './activity-options.js';
import { toSummary } from './step-record.js';

/** Three of that activity's heartbeats. */
const AWAIT_RUN_TIMEOUT = '15s';

async function awaitRun(runId: string): Promise<RunEnding | undefined> {
  const summary = toSummary(`Waiting: the run ${runId} to end`);
  const paced = (heartbeatTimeout: Duration) =>
    proxyActivities<Activities>({ ...ACTIVITY_OPTIONS, heartbeatTimeout, summary }).slipwayAwaitRun;
  return (await paced(AWAIT_RUN_TIMEOUT)(runId, 'prompt')) ?? paced(QUIET_HEARTBEAT_TIMEOUT_MS)(runId, 'quiet');
}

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
  return `${isTooLong ? `${workflowId.slice(0, 150)}-${shortHash(workflowId)}` : workflowId}/${name}`;
}

/**
 * Whether this worker can run these workflows, which a user's own need not export. Workers differ, so the answer may
 * only go into an activity's input. The SDK has no public call for this, so it asks the bundle's own entry point.
 */
export function areRegistered(...names: string[]): boolean {
  const { __TEMPORAL__: bundle } = globalThis as { __TEMPORAL__?: { importWorkflows?: () => object } };
  const workflows = bundle?.importWorkflows?.() ?? {};
  return names.every((name) => name in workflows);
}

export interface ChildLaunch {
  workflow: string;
  input: object;
  /** For its bar in the UI. */
  summary: string;
  /** The parent's. */
  defaults: number;
}

/** How Slipway starts each of its children. */
export function childOptions(workflowId: string, { input, summary, defaults }: Omit<ChildLaunch, 'workflow'>) {
  return {
    workflowId,
    args: [input, undefined, { defaults } satisfies Inherited],
    memo: { [OWN_LOCK_MEMO]: true },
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
        return toEnding(await handle.result());
      } catch (error) {
        if (!(error instanceof TemporalFailure)) throw error;
        if (error.name !== 'WorkflowExecutionAlreadyStartedError') return { failure: toRunFailure(error) };
      }
      // It is from before a reset or a terminate, and may have another input, so its result is not this run's.
      if (this.isCancelled) void this.cancel();
      await awaitRun(this.runId);
    }
    return undefined;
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
