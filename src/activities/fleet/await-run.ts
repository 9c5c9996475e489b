import { Context } from '@temporalio/activity';
import { toRunFailure } from '../../contracts/failure-chain.js';
import type { RunFailure } from '../../contracts/progress.js';
import type { Report } from '../../contracts/report.js';
import { unlessAborted } from '../../kube/session.js';

/** Slower than a step's, since hundreds of these may wait at once. */
const HEARTBEAT_MS = 5000;

export type RunEnding = { report: Report } | { failure: RunFailure };

/** Waits for the end of a run that is not, or no longer, a child of the caller. */
export async function awaitRun(workflowId: string): Promise<RunEnding> {
  const context = Context.current();
  const { client, cancellationSignal } = context;
  const heartbeats = setInterval(() => context.heartbeat(), HEARTBEAT_MS);
  try {
    const ending = client.withAbortSignal(cancellationSignal, () => client.workflow.getHandle(workflowId).result());
    const { counts, changes, truncated, warnings } = (await unlessAborted(ending, cancellationSignal)) as Report;
    return { report: { counts, changes, truncated, warnings } };
  } catch (error) {
    if (error instanceof Error && ['WorkflowFailedError', 'WorkflowNotFoundError'].includes(error.name))
      return { failure: toRunFailure(error) };
    throw error;
  } finally {
    clearInterval(heartbeats);
  }
}
