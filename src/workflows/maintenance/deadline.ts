import { sleep } from '@temporalio/workflow';
import { formatMs, formatTime, toMs } from '../../contracts/duration.js';
import type { NodesProgress } from '../../contracts/maintenance.js';
import type { Run } from '../engine/run.js';
import { deadlineOf, forecastOf, type Pacing } from './forecast.js';
import type { Tally } from './tally.js';
import type { WindowClock } from './window.js';

/** Jobs come and go, and people should not hear of each. */
const QUIET_MS = 60 * 60_000;
const SHORTEST_SLEEP_MS = 1000;

/** Estimates a maintenance's end, and tells people of what its deadline means for them. */
export class Deadline {
  private wasAtRisk: boolean | undefined;

  constructor(
    private readonly run: Run,
    private readonly tally: Tally,
    private readonly window: WindowClock,
    private readonly timeout: string,
  ) {}

  get progress(): Pick<NodesProgress, 'estimatedEnd' | 'finishBy' | 'atRisk'> {
    const { finishAt } = this.tally;
    const { endsAt, atRisk } = forecastOf(this.tally, this.pacing, Date.now());
    return { estimatedEnd: formatTime(endsAt), finishBy: finishAt ? formatTime(finishAt) : undefined, atRisk };
  }

  get forWatch() {
    return deadlineOf(this.tally, this.pacing);
  }

  /** For each change. */
  check(): void {
    if (!this.tally.finishAt) return;
    const { atRisk } = this.progress;
    // A history that continues as new does not say it again.
    this.wasAtRisk ??= atRisk !== undefined && 'DeadlineAtRisk' in this.tally.toldAt;
    if (atRisk && !this.wasAtRisk) this.tell('DeadlineAtRisk', atRisk);
    this.wasAtRisk = atRisk !== undefined;
  }

  warn({ jobs, at }: { jobs: string; at: number }): void {
    const more = 'Other jobs may follow within the hour. Each gets an Event on its pods';
    this.tell('EvictionPlanned', `The maintenance plans to evict ${jobs}, from about ${formatTime(at)}. ${more}`);
  }

  /** Looks again whenever a run that made no progress would have used up its slack. It ends with the run. */
  async follow(): Promise<void> {
    const { tally } = this;
    while (tally.finishAt && Date.now() <= tally.finishAt) {
      const { slackMs } = forecastOf(tally, this.pacing, Date.now());
      const leftMs = tally.finishAt - Date.now();
      await sleep(Math.max(SHORTEST_SLEEP_MS, leftMs / 50, slackMs < 0 ? leftMs / 2 : slackMs), {
        summary: 'Check the deadline again',
      });
      this.run.publish();
    }
  }

  private get pacing(): Pacing {
    return { timeoutMs: toMs(this.timeout), week: this.window.week };
  }

  private tell(reason: string, message: string): void {
    const { toldAt } = this.tally;
    if (Date.now() - (toldAt[reason] ?? 0) < QUIET_MS) return;
    toldAt[reason] = Date.now();
    this.run.notices.post({ event: 'needs-attention', reason, message });
  }
}

/** For the result. A run that was late has done its work, but not as it was asked to. */
export function describeDelay({ finishAt = Infinity, turnsMs }: Tally): string[] {
  const lateMs = Date.now() - finishAt;
  return lateMs > 0 && turnsMs.length > 0 ? [`The maintenance ended ${formatMs(lateMs)} after finishBy`] : [];
}
