import type { Context } from '@temporalio/activity';
import type { StepLink } from '../../contracts/progress.js';
import { hasPromptHeartbeats, isScheduledQuiet, quietAfterMs } from './quiet.js';

const TICK_MS = 450;
const QUIET_HEARTBEAT_MS = 30_000;
/** Each handover grows the history, so after this many a wait must be still for twice as long. */
const HANDOVERS_TO_DOUBLE = 20;

/** The reason with which an attempt ends, to continue as an activity with the other heartbeat timeout. */
export const HANDOVER = Symbol('handover');

export interface PacedAttempt {
  context: Context;
  link: StepLink | undefined;
  heartbeat: () => void;
  abort: (reason: unknown) => void;
}

/**
 * How often an attempt sends heartbeats. Temporal Cloud bills each one, so a wait in which nothing changes hands over to
 * an activity with a long heartbeat timeout, and sends two a minute. At the first change, that one hands back.
 */
export class Pace {
  /** Only a step whose workflow takes handovers, and can cancel it without a heartbeat, may become quiet. */
  mayBeQuiet: boolean;
  isQuiet = false;
  private readonly timer = setInterval(() => this.tick(), TICK_MS);
  private readonly hasQuietTimeout: boolean;
  private readonly afterMs: number;
  private readonly startedAt = performance.now();
  private hasWoken = false;
  private sleepers = 0;
  private seen: string | undefined;
  private changedAt = performance.now();
  private heartbeatAt = 0;
  private wroteAt: number | undefined;

  constructor(private readonly attempt: PacedAttempt) {
    const { context, link: { takesHandover = false, handovers } = {} } = attempt;
    this.hasQuietTimeout = isScheduledQuiet(context);
    this.afterMs = quietAfterMs() * 2 ** Math.floor((handovers ?? 0) / HANDOVERS_TO_DOUBLE);
    // Format version 2 counted no handovers, and shortened such an activity's timeout on the server alone.
    const isTimeoutKnown = !this.hasQuietTimeout || handovers !== undefined;
    this.mayBeQuiet = takesHandover && isTimeoutKnown && hasPromptHeartbeats(context);
  }

  /** Whether the attempt has no write under way, and so may be cancelled without being asked. */
  get isIdle(): boolean {
    return this.isQuiet && this.wroteAt === undefined;
  }

  /** For the sleep between two looks. `seen` sums up what the last look found. */
  async rest(seen: string, sleep: () => Promise<unknown>): Promise<void> {
    if (seen !== this.seen) this.wake();
    this.seen = seen;
    this.sleepers++;
    await sleep().finally(() => this.sleepers--);
  }

  /** For a change, or the end of a wait. */
  wake(): void {
    this.changedAt = performance.now();
    if (!this.isQuiet) return;
    this.isQuiet = false;
    this.hasWoken = true;
    this.attempt.heartbeat();
  }

  /** A write that changes nothing in the step's progress, such as the lock's renewal, does not end the quiet. */
  noteWrite(): void {
    if (this.isQuiet) this.wroteAt = performance.now();
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private tick(): void {
    const now = performance.now();
    const isResting = this.sleepers > 0;
    const hasWritten = this.wroteAt !== undefined && isResting && now - this.wroteAt > TICK_MS;
    if (hasWritten) this.wroteAt = undefined;
    const isStillWriting = this.wroteAt !== undefined && !isResting;
    if (!this.isQuiet || hasWritten || isStillWriting || now - this.heartbeatAt >= QUIET_HEARTBEAT_MS) {
      this.heartbeatAt = now;
      this.attempt.heartbeat();
    }
    // Between two looks, an attempt can end with nothing half done.
    if (this.mayBeQuiet && !this.isQuiet && isResting) this.adjust(now);
  }

  private adjust(now: number): void {
    const stillMs = now - this.changedAt;
    if (!this.hasQuietTimeout) {
      if (stillMs >= this.afterMs) this.attempt.abort(HANDOVER);
    } else if (!this.hasWoken && stillMs >= quietAfterMs() / 6) {
      // It has had its time without a change already, and only needed to find its wait again.
      this.isQuiet = true;
      this.heartbeatAt = -Infinity;
    } else if (this.hasWoken || now - this.startedAt >= this.afterMs) this.attempt.abort(HANDOVER);
  }
}
