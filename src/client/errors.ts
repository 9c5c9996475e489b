import { Failure, type FailureType, isRunNotFound, messageOf } from '../contracts/failures.js';
import type { Finding } from '../contracts/findings.js';
import type { RunFailure } from '../contracts/progress.js';
import { clip } from '../contracts/text.js';

/** The run ended in a failure. */
export class RunFailedError extends Failure {
  override readonly name = 'RunFailedError';
  readonly step: string | undefined;
  readonly findings: Finding[];

  constructor({ type, reason, message, step, findings = [] }: RunFailure) {
    super(type, reason, message);
    this.step = step;
    this.findings = findings;
  }
}

export class RunCancelledError extends Error {
  override readonly name = 'RunCancelledError';

  constructor(id: string) {
    super(`The run ${id} was cancelled`);
  }
}

const GRPC_UNAUTHORISED = [7, 16];
const GRPC_TRANSIENT = [1, 4, 8, 14];

function grpcCode(error: unknown): number | undefined {
  if (!(error instanceof Error)) return undefined;
  return 'code' in error && typeof error.code === 'number' ? error.code : grpcCode(error.cause);
}

/** Gives Temporal's own errors a type and a next move. Any other error is returned as it is. */
export function explainTemporalError(
  error: unknown,
  { address, namespace }: { address: string; namespace: string },
): unknown {
  const explain = (type: FailureType, reason: string, message: string) => new Failure(type, reason, message);
  const code = grpcCode(error) ?? -1;
  if (isRunNotFound(error)) {
    return explain('NotFound', 'RunNotFound', 'There is no such run. "slipway list" shows the runs');
  }
  if (error instanceof Error && (error.name === 'NamespaceNotFoundError' || code === 5)) {
    return explain('NotFound', 'NamespaceNotFound', `Temporal has no namespace ${namespace}. Check TEMPORAL_NAMESPACE`);
  }
  if (GRPC_UNAUTHORISED.includes(code)) {
    const message = `Temporal at ${address} refuses this client. Check TEMPORAL_API_KEY and the TEMPORAL_TLS_ settings`;
    return explain('AccessDenied', 'TemporalDenied', message);
  }
  if (GRPC_TRANSIENT.includes(code)) {
    const message = `No Temporal server responds at ${address}. Check TEMPORAL_ADDRESS and the TLS settings. To use the embedded server, unset TEMPORAL_ADDRESS`;
    return explain('Unreachable', 'NoTemporal', message);
  }
  return error;
}

/** Why the `progress` query of an open run failed. Nothing if only a worker is missing. */
export function explainQueryError(error: unknown): Failure | undefined {
  const said = clip(rootMessage(error), 300);
  if (/task in failed state/i.test(said)) {
    const message =
      'The run is stuck, because its workflow task keeps failing. The Temporal UI shows the error. The run continues when a Temporal worker can replay it';
    return new Failure('Unhealthy', 'WorkflowTaskFailing', message);
  }
  // The server has just described the run, so a timeout is the worker's.
  if ((error instanceof Failure && error.reason === 'NoTemporal') || /no poller seen/i.test(said)) return undefined;
  const { type = 'Unhealthy', reason = 'QueryFailed' } = error instanceof Failure ? error : {};
  return new Failure(type, reason, `The run's progress query failed: ${said}`);
}

function rootMessage(error: unknown): string {
  return error instanceof Error && error.cause instanceof Error ? rootMessage(error.cause) : messageOf(error);
}
