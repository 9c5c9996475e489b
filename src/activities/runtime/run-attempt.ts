import { ApplicationFailure, CancelledFailure, Context } from '@temporalio/activity';
import { Failure } from '../../contracts/failures.js';
import type { FailureDetails, Handover, StepNews, StepResult } from '../../contracts/progress.js';
import { emptyReport, type Report } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';
import { reportBug } from './bugs.js';
import { HANDOVER } from './pace.js';
import { quietAfterMs } from './quiet.js';
import type { TemporalAttempt } from './temporal-attempt.js';

/** Temporal cuts a pending activity's failure at 4 KB. */
const LONGEST_MESSAGE = 1800;
const LONGEST_RETRY_MS = 10_000;
/** Between attempts that have long met the same error. */
const QUIET_RETRY_MS = 45_000;

/** What an activity's own code returns. The report is added to it. */
export type ActivityResult = Omit<StepResult, keyof Report>;

function asFailure(context: Context, error: unknown): Failure {
  return error instanceof Failure ? error : reportBug(context, error);
}

function toTemporal(failure: Failure, news: StepNews, retry?: { delayMs: number | undefined }): ApplicationFailure {
  const details: FailureDetails = { ...news, reason: failure.reason, needs: failure.needs };
  const converted = ApplicationFailure.create({
    type: failure.type,
    message: clip(failure.message, LONGEST_MESSAGE),
    nonRetryable: !retry,
    nextRetryDelay: retry?.delayMs,
    details: [retry ? { reason: failure.reason } : details],
  });
  converted.stack = '';
  return converted;
}

/** Decides how an attempt that threw ends: cancelled, to be retried, or failed for good. */
function conclude(attempt: TemporalAttempt, thrown: unknown): Error {
  const { context, signal, progress } = attempt;
  const { cancellationSignal, cancellationDetails } = context;
  if (cancellationDetails?.workerShutdown && !cancellationDetails.cancelRequested) {
    const message = 'The Temporal worker is shutting down. The next attempt continues from here';
    return toTemporal(new Failure('Unreachable', 'WorkerShutdown', message), attempt.news(), { delayMs: 1 });
  }
  if (cancellationSignal.aborted) return new CancelledFailure('Cancelled', [attempt.news()]);
  if (signal.aborted) return toTemporal(asFailure(context, signal.reason), attempt.news());

  let failure: Failure;
  try {
    failure = progress.retry(thrown);
  } catch (final) {
    return toTemporal(asFailure(context, final), attempt.news());
  }
  const { remainingMs } = attempt.deadline;
  if (remainingMs <= 0) return toTemporal(attempt.timedOut(), attempt.news());
  // Left to the retry policy, the pause could outlast the deadline.
  const lastPauseMs = remainingMs < LONGEST_RETRY_MS ? 500 : undefined;
  const quietPauseMs = attempt.pace.mayBeQuiet && progress.retryingMs >= quietAfterMs() ? QUIET_RETRY_MS : undefined;
  const pauseMs = failure.retryAfterMs ?? lastPauseMs ?? quietPauseMs;
  return toTemporal(failure, attempt.news(), { delayMs: pauseMs && Math.min(pauseMs, remainingMs) });
}

/** Runs work that has no attempt around it, and gives its error to Temporal with a type. */
export async function withTypedFailure<T>(work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (error instanceof CancelledFailure) throw error;
    const failure = asFailure(Context.current(), error);
    throw toTemporal(
      failure,
      { report: emptyReport() },
      failure.retry === 'never' ? undefined : { delayMs: undefined },
    );
  }
}

/** Runs an attempt's work to its end. It adds the report to the result, and gives a failure its type and its retry. */
export async function runAttempt<Result extends ActivityResult>(
  attempt: TemporalAttempt,
  work: () => Promise<Result>,
): Promise<Result & Report> {
  try {
    await attempt.pinning.recall();
    const result = await work();
    attempt.report.settle();
    await attempt.afterSuccess?.();
    if (!attempt.dryRun && !attempt.hasFormerDefaults) attempt.gaps.requireAllDone(result.summary);
    const { report, owesCleanUp, context, pins, service } = attempt.news();
    const unchecked = attempt.gaps.uncheckedList;
    const forOurWorkflow = attempt.run.isLinked ? { owesCleanUp, context, pins, service, unchecked } : {};
    const foreseen = attempt.dryRun ? attempt.gaps.foreseen : [];
    const attention = foreseen.length > 0 ? { attention: [...(result.attention ?? []), ...foreseen] } : {};
    return { ...result, ...attention, ...report, ...forOurWorkflow };
  } catch (error) {
    // Only Slipway's own workflows ask for this, and they do not take it for the result.
    if (attempt.signal.reason === HANDOVER && !attempt.context.cancellationSignal.aborted)
      return {
        handover: { ...attempt.heartbeat().carried, firstActivityId: attempt.stepKey },
      } satisfies Handover as never;
    const ending = conclude(attempt, error);
    attempt.heartbeat();
    throw ending;
  } finally {
    await attempt.end();
  }
}
