import type { Context } from '@temporalio/activity';
import { steadyNow } from '../../common/remote-clock.js';
import { Failure } from '../../contracts/failures.js';
import type { Ancestor } from '../../contracts/pins.js';
import type { StepLink } from '../../contracts/progress.js';
import { askTemporal, describeRun } from './ask-temporal.js';

/** As for an attempt's own confirmation. */
const FRESH_MS = 500;

/** A child outlives a terminate of the runs above it, so it must look for itself whether its work is still wanted. */
export class Ancestry {
  private last: { at: number; isOrphan: Promise<boolean> } | undefined;

  constructor(
    readonly context: Context,
    private readonly link: StepLink | undefined,
  ) {}

  get hasAncestors(): boolean {
    return Boolean(this.link?.ancestors?.length);
  }

  /** Throws if a run above this one has ended. This run is then cancelled, and cleans up as usual. */
  async requireWanted(): Promise<void> {
    if (this.link?.kind || !(await this.cancelIfOrphan())) return;
    throw new Failure('Conflict', 'ParentEnded', 'A run above this one has ended, so this one is being cancelled', {
      retry: 'untilDeadline',
    });
  }

  /** For a step that no cancel stops, and whose action has not begun yet. */
  async isUnwanted(): Promise<boolean> {
    const { workflowId = '', runId } = this.context.info.workflowExecution ?? {};
    const own = await describeRun(this, workflowId, runId);
    return Boolean(own?.raw.workflowExtendedInfo?.cancelRequested) || this.cancelIfOrphan();
  }

  private cancelIfOrphan(): Promise<boolean> {
    if (!this.last || steadyNow() - this.last.at > FRESH_MS) this.last = { at: steadyNow(), isOrphan: this.look() };
    return this.last.isOrphan;
  }

  private async look(): Promise<boolean> {
    const haveEnded = await Promise.all((this.link?.ancestors ?? []).map((one) => this.hasEnded(one)));
    if (!haveEnded.includes(true)) return false;
    const { workflowId = '', runId } = this.context.info.workflowExecution ?? {};
    await askTemporal(this, () => this.context.client.workflow.getHandle(workflowId, runId).cancel());
    return true;
  }

  /** A reset and a new history keep the first run id. A retry has another. */
  private async hasEnded({ workflowId, firstRunId }: Ancestor): Promise<boolean> {
    const run = await describeRun(this, workflowId);
    return run?.status.name !== 'RUNNING' || (run.raw.workflowExecutionInfo?.firstRunId || firstRunId) !== firstRunId;
  }
}
