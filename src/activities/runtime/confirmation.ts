import type { Context } from '@temporalio/activity';
import { Failure } from '../../contracts/failures.js';

/** A write asks Temporal again when the last confirmation is older than this. */
const FRESH_MS = 500;
/** Below the heartbeat timeout, which is how soon Temporal may give the step to another attempt. */
const TIMEOUT_MS = 3000;

function unconfirmed(): Failure {
  const message = 'Could not save progress to Temporal, so the change was not sent. Retrying';
  return new Failure('Unreachable', 'NoCheckpoint', message, { retry: 'untilDeadline' });
}

/**
 * Temporal's word that an attempt is still the step's current one. A worker that is frozen or cut off learns of no
 * cancel and no successor, so it must not write without that word.
 */
export class Confirmation {
  /** When the last confirmed heartbeat was sent. On the wall clock, which also runs while the machine sleeps. */
  private sentAt = 0;
  private isCancelled = false;
  private asking: Promise<boolean> | undefined;

  constructor(
    private readonly context: Context,
    private readonly heartbeat: () => object,
  ) {}

  get ageMs(): number {
    return Math.abs(Date.now() - this.sentAt);
  }

  /** Sends the saved state now, past the worker's heartbeat throttle. */
  async checkpoint(): Promise<void> {
    if (!(await this.send()) || this.isCancelled) throw unconfirmed();
  }

  /** Throws unless a write may go out now. Writes that go together share one request to Temporal. */
  async require({ evenIfCancelled = false } = {}): Promise<void> {
    if (this.ageMs > FRESH_MS) {
      this.asking ??= this.send().finally(() => (this.asking = undefined));
      if (!(await this.asking)) throw unconfirmed();
    }
    // The worker may have been frozen while it asked.
    if (this.ageMs > TIMEOUT_MS || (this.isCancelled && !evenIfCancelled)) throw unconfirmed();
  }

  private async send(): Promise<boolean> {
    const { client, info } = this.context;
    const sentAt = Date.now();
    const details = this.heartbeat();
    // A codec may depend on it, and the worker decodes the heartbeat with it.
    const { namespace, activityId, workflowExecution } = info;
    const serializationContext = {
      type: 'activity',
      namespace,
      activityId,
      workflowId: workflowExecution?.workflowId,
      isLocal: false,
    } as const;
    try {
      await client.withDeadline(sentAt + TIMEOUT_MS, () =>
        client.activity.heartbeat(info.taskToken, details, { serializationContext }),
      );
    } catch (error) {
      // A cancelled attempt is still the current one: the run waits for its end.
      if (!(error instanceof Error && error.name === 'ActivityCancelledError')) return false;
      this.isCancelled = true;
    }
    this.sentAt = sentAt;
    return true;
  }
}
