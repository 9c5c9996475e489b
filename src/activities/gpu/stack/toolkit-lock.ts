import { Failure } from '../../../contracts/failures.js';
import type { Attempt } from '../../ops/activity.js';
import { release, tryAcquire } from '../../ops/lock.js';
import { Held } from '../../runtime/held.js';

const WORK = 'the container toolkit';
const RECHECK_MS = 500;
/** A node that the toolkit broke must not keep its own drain or purge waiting for ever. */
const STALLED_MS = 10 * 60_000;

/** The cluster lock, held while the toolkit restarts containerd, so that no drain or purge loses a node meanwhile. */
export class ToolkitLock {
  /** An earlier attempt or shift may have taken it. */
  private mayBeHeld = true;
  private hasWaited = false;
  private unchanged = new Held();

  constructor(private readonly attempt: Attempt) {}

  /** Ends the pass while another run has the lock, so that the next one looks again. Returns whether it had to wait. */
  async take(): Promise<boolean> {
    const { attempt, hasWaited } = this;
    if (attempt.dryRun) return false;
    this.mayBeHeld = true;
    const holder = await tryAcquire(attempt, WORK);
    this.hasWaited = holder !== undefined;
    if (!holder) return hasWaited;
    const message = `The toolkit restarts containerd, so it waits for the cluster lock: ${holder}`;
    throw new Failure('Conflict', 'ClusterLock', message, { retry: 'untilDeadline', retryAfterMs: RECHECK_MS });
  }

  /** Keeps the lock while restarts are under way. `restarts` says how far they have come. */
  async keepDuring(restarts: string | undefined): Promise<void> {
    this.unchanged = this.unchanged.observe(restarts ? [restarts] : []);
    if (!restarts || this.unchanged.hasHeld(restarts, STALLED_MS)) await this.release();
  }

  async release(): Promise<void> {
    if (this.mayBeHeld && !this.attempt.dryRun) await release(this.attempt, WORK);
    this.mayBeHeld = false;
  }
}
