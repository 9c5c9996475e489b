import { ApplicationFailure, Context } from '@temporalio/activity';
import { unlessAborted } from '../../common/async.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { type RunEnding, toEnding } from '../../contracts/fleet.js';
import { PROGRESS_MEMO } from '../../contracts/progress.js';
import { report } from '../../contracts/report.js';
import { quietAfterMs } from '../runtime/quiet.js';
import { TIMINGS } from '../runtime/timings.js';

/** Slower than a step's, since hundreds of these may wait at once. */
const HEARTBEAT_MS = 5000;
/** It ends before the quiet heartbeat timeout, and so needs no heartbeat. */
const QUIET_TURN_MS = 60_000;

async function endingOf({ client }: Context, workflowId: string): Promise<RunEnding> {
  const handle = client.workflow.getHandle(workflowId);
  for (;;) {
    try {
      return toEnding((await handle.result()) as Parameters<typeof toEnding>[0]);
    } catch (error) {
      const name = error instanceof Error && error.name;
      if (name !== 'WorkflowFailedError' && name !== 'WorkflowNotFoundError') throw error;
      // A reset terminates the run, and starts its successor.
      const { status, memo } = name === 'WorkflowFailedError' ? await handle.describe() : {};
      if (status?.name !== 'RUNNING' && status?.name !== 'COMPLETED')
        return { failure: toRunFailure(error), made: report.safeParse(memo?.[PROGRESS_MEMO]).data };
    }
  }
}

/**
 * Waits for the end of a run that is not, or no longer, a child of the caller. At the pace `prompt`, it returns nothing
 * after a long wait, and the caller goes on at the pace `quiet`. Format version 2 gives no pace.
 */
export async function awaitRun(workflowId: string, pace?: 'prompt' | 'quiet'): Promise<RunEnding | undefined> {
  const context = Context.current();
  if (pace === 'prompt' && context.info.attempt > Math.ceil(quietAfterMs() / TIMINGS.awaitTurnMs)) return undefined;
  const turn = new AbortController();
  const endTurn = () =>
    turn.abort(
      ApplicationFailure.create({ message: `${workflowId} is still running`, category: 'BENIGN', nextRetryDelay: 1 }),
    );
  const timers =
    pace === 'quiet'
      ? [setTimeout(endTurn, QUIET_TURN_MS)]
      : [setInterval(() => context.heartbeat(), HEARTBEAT_MS), setTimeout(endTurn, TIMINGS.awaitTurnMs)];
  context.cancellationSignal.addEventListener('abort', () => turn.abort(context.cancellationSignal.reason));
  try {
    const ending = context.client.withAbortSignal(turn.signal, () => endingOf(context, workflowId));
    return await unlessAborted(ending, turn.signal);
  } finally {
    timers.forEach(clearTimeout);
  }
}
