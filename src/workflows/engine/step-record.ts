import type { StepNews, StepProgress, StepState } from '../../contracts/progress.js';
import { countWrites, emptyReport, mergeReports, type Report } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';
import { TimelineBar } from './timeline-bar.js';

/** Temporal refuses a summary above 400 bytes. */
export const toSummary = (text: string) => clip(text, 110);

/** What a run knows of one of its steps. */
export class StepRecord {
  readonly progress: StepProgress;
  /** Ties news to the current try. A reset replays old signals, and they carry an old token. */
  token: string | undefined;
  conditions: StepNews['conditions'];
  attention: string[] = [];
  unchecked: string[] = [];
  private current = emptyReport();
  /** The writes of tries that failed and were retried by signal. */
  private earlier = emptyReport();
  private readonly blockerBar = new TimelineBar();

  constructor(id: string, title: string, target: string | undefined) {
    this.progress = { id, ...(target ? { target } : {}), title, state: 'pending' };
  }

  /** A later try finds the earlier tries' objects unchanged, and they must not count twice. */
  get report(): Report {
    const merged = mergeReports([this.earlier, this.current]);
    merged.counts.unchanged = Math.max(0, merged.counts.unchanged - countWrites(this.earlier.counts));
    return merged;
  }

  begin(token: string): void {
    const { counts, changes, truncated } = this.report;
    const writes = changes.filter(({ action }) => action !== 'skipped');
    this.earlier = { counts: { ...counts, unchanged: 0, skipped: 0 }, changes: writes, truncated, warnings: [] };
    this.current = emptyReport();
    this.token = token;
    this.progress.startedAt ??= new Date().toISOString();
    Object.assign(this.progress, { state: 'running', endedAt: undefined, outcome: undefined, findings: undefined });
  }

  hear({ waitingFor, waitReason, findings, conditions, report }: Partial<StepNews>): void {
    this.conditions = conditions ?? this.conditions;
    if (report) this.current = report;
    Object.assign(this.progress, { waitingFor, waitReason, findings, counts: this.report.counts });
  }

  drawBlocker(): void {
    const { waitingFor, findings } = this.progress;
    this.blockerBar.show(
      waitingFor && toSummary(`Waiting: ${findings?.[0] ? `${findings[0].code}, for ` : ''}${waitingFor}`),
    );
  }

  end(state: StepState, outcome: string | undefined, news: Partial<StepNews>): void {
    this.blockerBar.show(undefined);
    this.token = undefined;
    this.hear({ ...news, waitingFor: undefined, waitReason: undefined });
    Object.assign(this.progress, { state, outcome, endedAt: new Date().toISOString() });
  }

  add(report: Report): void {
    this.hear({ report: mergeReports([this.current, report]), findings: this.progress.findings });
  }
}
