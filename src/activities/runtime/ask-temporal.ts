import type { Context } from '@temporalio/activity';
import { Failure, isRunNotFound } from '../../contracts/failures.js';

const TIMEOUT_MS = 5000;

export async function askTemporal<T>(
  { context: { client } }: { context: Context },
  question: () => Promise<T>,
  timeoutMs = TIMEOUT_MS,
): Promise<T> {
  try {
    return await client.withDeadline(Date.now() + timeoutMs, question);
  } catch {
    throw new Failure('Unreachable', 'NoTemporal', 'Cannot find out from Temporal how other runs stand', {
      retry: 'untilDeadline',
    });
  }
}

/** Nothing for a run that Temporal does not have. */
export function describeRun(attempt: { context: Context }, workflowId: string, runId?: string) {
  return askTemporal(attempt, async () => {
    try {
      return await attempt.context.client.workflow.getHandle(workflowId, runId).describe();
    } catch (error) {
      if (isRunNotFound(error)) return undefined;
      throw error;
    }
  });
}
