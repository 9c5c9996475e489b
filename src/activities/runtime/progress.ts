import type { RemoteClock } from '../../common/remote-clock.js';
import type { Condition } from '../../contracts/conditions.js';
import { formatMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { type Finding, formatFinding } from '../../contracts/findings.js';
import type { StepNews } from '../../contracts/progress.js';
import { clip } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { Held } from './held.js';
import type { Carried } from './saved-state.js';
import { TIMINGS } from './timings.js';

/** Enough for a file that is being written. */
const BRIEF_FOR_BAD_INPUT_MS = 2000;

/** What blocks a step. */
export interface Blocker extends Wait {
  findings?: Finding[] | undefined;
  /** The operator's next move, should time run out. */
  advice?: string | undefined;
}

/** What blocks an attempt now: something that it waits for, or an error that it retries. */
export class AttemptProgress {
  /** Of a GPU stack. They are published with the blocker. */
  conditions: Condition[] | undefined;
  private blocker: Blocker | undefined;
  /** The error that is being retried. */
  error: Failure | undefined;

  constructor(
    private readonly saved: Pick<Carried, 'trouble'>,
    private readonly clock: RemoteClock,
    /** Says whether the step waits an error out, whatever the error's own policy says. */
    private readonly excuse: (error: Failure) => boolean = () => false,
  ) {}

  get isRetrying(): boolean {
    return this.error !== undefined;
  }

  /** Whether it has neither a blocker nor an error to show, as during a request that hangs. */
  get isSilent(): boolean {
    return !this.blocker && !this.error;
  }

  /** How long the same error has been retried, over all attempts. */
  get retryingMs(): number {
    return this.clock.now() - (this.saved.trouble?.since ?? Infinity);
  }

  /** Publishes what blocks the step, or that nothing does. */
  publish(blocker: Blocker | undefined): void {
    this.blocker = blocker;
    this.error = undefined;
    this.saved.trouble = undefined;
  }

  /** Publishes an error that is worth a retry. Throws any other. */
  retry(error: unknown): Failure {
    if (!(error instanceof Failure)) throw error;
    const isExcused = this.excuse(error);
    if (error.retry === 'never' && !isExcused) throw error;
    const { reason, type } = error;
    const { trouble } = this.saved;
    const held = new Held(new Map(trouble && [[trouble.reason, trouble.since]])).observe([reason], this.clock.now());
    this.saved.trouble = { reason, since: held.since.get(reason) ?? 0 };
    this.error = error;
    const briefMs = type === 'InvalidInput' ? BRIEF_FOR_BAD_INPUT_MS : TIMINGS.briefRetryMs;
    if (!isExcused && error.retry === 'briefly' && held.hasHeld(reason, briefMs)) throw error;
    return error;
  }

  /** The failure of a step that ran out of time. It keeps the last real error. */
  timedOut(timeoutMs: number, server: string): Failure {
    const { error, blocker } = this;
    if (error?.retry === 'briefly') return new Failure(error.type, error.reason, error.message);
    const after = `Gave up after ${formatMs(timeoutMs)}`;
    const check = 'Fix the cause, or raise timeout if the step only needs more time';
    if (error) return new Failure('TimedOut', error.reason, `${after}. ${error.message}. ${check}`);

    const { waitingFor = `the API server ${server} to respond`, findings = [], advice = check } = blocker ?? {};
    const explanation = findings.length > 0 ? findings.slice(0, 3).map(formatFinding).join('. ') : advice;
    const message = `${after} of waiting for ${waitingFor}. ${explanation}`;
    return new Failure('TimedOut', findings[0]?.code ?? 'Deadline', message);
  }

  news(): Pick<StepNews, 'waitingFor' | 'waitReason' | 'findings' | 'conditions'> {
    const waitingFor = this.error?.message ?? this.blocker?.waitingFor;
    const findings = this.error ? undefined : this.blocker?.findings;
    return {
      waitingFor: waitingFor ? clip(waitingFor, 1000) : undefined,
      waitReason: this.error?.reason ?? this.blocker?.waitReason,
      findings: findings?.length ? findings : undefined,
      conditions: this.conditions,
    };
  }
}
