import { proxyActivities, upsertMemo } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { Cluster } from '../../contracts/cluster.js';
import type { NoticeMemory } from '../../contracts/notices.js';
import { type Pins, PINS_MEMO } from '../../contracts/pins.js';
import { type Progress, PROGRESS_MEMO, type StepNews } from '../../contracts/progress.js';
import { BRIEF_MEMO, briefOf, displayName, type RunBrief } from '../../contracts/run-brief.js';
import type { ServiceFacts } from '../../contracts/service.js';
import { Listing, storedBrief } from './listing.js';
import { recordEnd } from './metrics.js';
import { Notices, type Sender } from './notices.js';
import { TimelineBar } from './timeline-bar.js';

const { slipwayReadService } = proxyActivities<Activities>({
  startToCloseTimeout: '5s',
  summary: "Read Temporal's settings",
});

interface Subject {
  cluster: Cluster;
  clusterUid: string | undefined;
  dryRun?: boolean | undefined;
}

/** Shows where a run stands to those who do not query it: in lists, the timeline, notifications and metrics. */
export class Announcer {
  readonly notices: Notices;
  private readonly givenName = storedBrief()?.cluster;
  private readonly listing = new Listing();
  private readonly signalBar = new TimelineBar();
  private service: ServiceFacts | undefined;
  private context: string | undefined;
  /** False in a history of format version 1, which must get no further commands. */
  private readonly isService: boolean;
  /** A run that ends in a moment is listed only at its end, which saves Temporal two writes. */
  private isLasting = false;

  constructor(
    private readonly subject: () => Subject,
    version: number,
    memory: NoticeMemory | undefined,
  ) {
    this.isService = version > 1;
    this.notices = new Notices(() => this.sender, version < 3, memory);
  }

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
    this.notices.consider(brief, progress);
    this.isLasting ||= brief.state !== 'working' || Boolean(progress.fleet ?? progress.nodes);
    if (!this.isService || !this.isLasting) return;
    const awaits = progress.fleet?.awaits ?? progress.nodes?.awaits;
    this.signalBar.show(awaits && `Paused: send the signal "${awaits}" to continue`);
    this.listing.writeMemo(brief);
    if (this.service?.hasSearchAttributes) this.listing.writeSearchAttributes(brief);
  }

  /** `attention` is the result's. */
  close(progress: Progress, attention: readonly string[], pins: Pins): void {
    const brief = this.briefOf(progress);
    const changes = progress.changes.map(({ diff, ...change }) => change);
    this.signalBar.show(undefined);
    upsertMemo({ [PROGRESS_MEMO]: { ...progress, changes }, [BRIEF_MEMO]: brief, [PINS_MEMO]: pins });
    if (this.isService && this.service?.hasSearchAttributes) this.listing.writeSearchAttributes(brief);
    this.notices.consider(brief, progress);
    this.notices.conclude(brief, attention);
    recordEnd(progress.workflow, brief, this.subject().dryRun ?? false);
  }

  private get clusterName(): string | undefined {
    const { cluster } = this.subject();
    // A roll-out has none, and neither has a run whose input is bad.
    return (
      this.givenName ??
      (Object.keys(cluster).length > 0 ? displayName({ context: this.context, ...cluster }) : undefined)
    );
  }

  private get sender(): Sender {
    const { clusterUid, dryRun = false } = this.subject();
    return { cluster: this.clusterName, clusterUid, dryRun, notifies: this.service?.notifies !== false };
  }

  private briefOf(progress: Progress): RunBrief {
    return { cluster: this.clusterName, ...briefOf(progress), dryRun: this.subject().dryRun || undefined };
  }
}
