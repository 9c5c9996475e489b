import { proxyActivities, upsertMemo } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Cluster } from '../../contracts/cluster.js';
import { type Pins, PINS_MEMO } from '../../contracts/pins.js';
import { type Progress, PROGRESS_MEMO, type StepNews } from '../../contracts/progress.js';
import { BRIEF_MEMO, briefOf, displayName, type RunBrief } from '../../contracts/run-brief.js';
import type { Notice, ServiceFacts } from '../../contracts/service.js';
import { Listing, storedBrief } from './listing.js';
import { recordEnd } from './metrics.js';
import { Notices, post } from './notices.js';
import { TimelineBar } from './timeline-bar.js';

const { slipwayReadService } = proxyActivities<Activities>({
  startToCloseTimeout: '5s',
  summary: "Read Temporal's settings",
});

interface Subject {
  cluster: Cluster;
  dryRun?: boolean | undefined;
}

/** Shows where a run stands to those who do not query it: in lists, the timeline, notifications and metrics. */
export class Announcer {
  private readonly givenName = storedBrief()?.cluster;
  private readonly listing = new Listing();
  private readonly notices = new Notices();
  private readonly signalBar = new TimelineBar();
  private service: ServiceFacts | undefined;
  private context: string | undefined;
  /** A run that ends in a moment is listed only at its end, which saves Temporal two writes. */
  private isLasting = false;

  constructor(
    private readonly subject: () => Subject,
    /** False in a history of format version 1, which must get no further commands. */
    private readonly isService: boolean,
  ) {}

  learn({ service, context }: Pick<StepNews, 'service' | 'context'>, { isLasting = false } = {}): void {
    this.service = service ?? this.service;
    this.context ??= context;
    this.isLasting ||= isLasting;
  }

  /** For a run that has no step to hear it from. */
  async askWorker(): Promise<void> {
    if (this.isService) this.service = await slipwayReadService().catch(() => undefined);
  }

  update(progress: Progress): void {
    const brief = this.briefOf(progress);
    this.notify(brief, progress);
    this.isLasting ||= brief.state !== 'working' || Boolean(progress.fleet ?? progress.nodes);
    if (!this.isService || !this.isLasting) return;
    const awaits = progress.fleet?.awaits ?? progress.nodes?.awaits;
    this.signalBar.show(awaits && `Paused: send the signal "${awaits}" to continue`);
    this.listing.writeMemo(brief);
    if (this.service?.hasSearchAttributes) this.listing.writeSearchAttributes(brief);
  }

  /** `attention` is the result's. */
  close(progress: Progress, attention: readonly string[], pins: Pins): void {
    const brief = this.briefOf(progress, attention);
    const changes = progress.changes.map(({ diff, ...change }) => change);
    this.signalBar.show(undefined);
    upsertMemo({ [PROGRESS_MEMO]: { ...progress, changes }, [BRIEF_MEMO]: brief, [PINS_MEMO]: pins });
    if (this.isService && this.service?.hasSearchAttributes) this.listing.writeSearchAttributes(brief);
    this.notify(brief, progress);
    recordEnd(progress.workflow, brief, this.subject().dryRun ?? false);
  }

  /** For news that is no change of the run's state. */
  tell(notice: Pick<Notice, 'event' | 'reason' | 'message'>): void {
    if (this.service?.notifies !== false) post({ ...notice, cluster: this.clusterName, dryRun: false });
  }

  private get clusterName(): string | undefined {
    const { cluster } = this.subject();
    // A roll-out has none, and neither has a run whose input is bad.
    return (
      this.givenName ??
      (Object.keys(cluster).length > 0 ? displayName({ context: this.context, ...cluster }) : undefined)
    );
  }

  private notify(brief: RunBrief, progress: Progress): void {
    if (this.service?.notifies !== false) this.notices.consider(brief, progress, this.subject().dryRun ?? false);
  }

  private briefOf(progress: Progress, attention?: readonly string[]): RunBrief {
    return { cluster: this.clusterName, ...briefOf(progress, attention), dryRun: this.subject().dryRun || undefined };
  }
}
