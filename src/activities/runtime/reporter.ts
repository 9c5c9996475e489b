import type { Context } from '@temporalio/activity';
import { digest } from '../../common/digest.js';
import type { RemoteClock } from '../../common/remote-clock.js';
import { STEP_NEWS_SIGNAL, type StepLink, type StepNews } from '../../contracts/progress.js';
import { emptyReport } from '../../contracts/report.js';
import type { Pace } from './pace.js';
import { AttemptProgress } from './progress.js';
import type { Carried } from './saved-state.js';

/** A step that ends sooner than this sends no signal at all. */
const SHORTEST_GAP_MS = 300;
/** Counts change all the time while a step writes, and each signal costs a workflow task. */
const COUNTS_GAP_MS = 3000;
export const PROMPT_SIGNALS = 40;
const SIGNAL_TIMEOUT_MS = 2000;

interface ReporterSetup {
  context: Context;
  link: StepLink;
  saved: Pick<Carried, 'startedAt' | 'signals' | 'told'>;
  clock: RemoteClock;
  pace: Pick<Pace, 'isQuiet'>;
  progress: Pick<AttemptProgress, 'isRetrying'>;
}

/**
 * Tells the step's own workflow what blocks it, since a query cannot see into an activity.
 * Each signal grows the history, so only changes are sent, and after the first few ever more rarely, over all attempts.
 */
export class Reporter {
  private readonly timer: NodeJS.Timeout;
  private sending: Promise<void> | undefined;
  private isUpToDate = false;

  constructor(
    private readonly setup: ReporterSetup,
    private readonly news: () => StepNews,
  ) {
    this.timer = setInterval(() => {
      if (!setup.pace.isQuiet || !this.isUpToDate)
        this.sending ??= this.tell().finally(() => (this.sending = undefined));
    }, SHORTEST_GAP_MS);
  }

  async stop(): Promise<void> {
    clearInterval(this.timer);
    await this.sending;
  }

  private async tell(): Promise<void> {
    const { clock, saved, link, progress } = this.setup;
    const now = clock.now();
    const { startedAt, signals, told = { at: 0, words: '', counts: '' } } = saved;
    const isSilent = link.tellsOnlyErrors && !progress.isRetrying;
    this.isUpToDate = false;
    if (isSilent && !saved.told) return;
    if (signals >= PROMPT_SIGNALS && now - told.at < (now - startedAt) / 20) return;
    const { report, pins, ...blockers }: StepNews = isSilent ? { report: emptyReport() } : this.news();
    const telling = { at: now, words: digest([blockers, report.warnings]), counts: digest(report.counts) };
    this.isUpToDate = telling.words === told.words && telling.counts === told.counts;
    const hasNewCounts = telling.counts !== told.counts && now - told.at >= COUNTS_GAP_MS;
    if (telling.words === told.words && !hasNewCounts) return;
    // After a failure the next tick tries again, and heartbeats carry the same news.
    if (!(await this.signal({ ...blockers, pins, report }))) return;
    saved.told = telling;
    saved.signals++;
  }

  private async signal(news: StepNews): Promise<boolean> {
    const { context, link } = this.setup;
    const { workflowId = '', runId } = context.info.workflowExecution ?? {};
    try {
      const send = () =>
        context.client.workflow.getHandle(workflowId, runId).signal(STEP_NEWS_SIGNAL, { ...news, token: link.token });
      await context.client.withDeadline(Date.now() + SIGNAL_TIMEOUT_MS, send);
      return true;
    } catch {
      return false;
    }
  }
}
