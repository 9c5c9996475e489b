import { CancellationScope, isCancellation, sleep } from '@temporalio/workflow';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { emptyReport, mergeReports, type Report } from '../../contracts/report.js';
import type { ResultOf, Run } from '../engine/run.js';
import type { ParentLink } from './parent-link.js';
import type { StepOptions } from './steps.js';

const GUARD = { activity: 'slipwayGuardNode', title: 'Keep the node cordoned', onlyReads: true } as const;
const RETRY_TIME = '1m';

/** Watches a node from its drain to its gate, also while its run is paused. Each step also looks for itself. */
export class NodeGuard {
  /** A person has taken the node with "slipway uncordon". */
  isOverruled = false;
  /** Counts the first uncordon that it has undone, and each later one that has let a job land. */
  takeBacks = 0;
  private current: CancellationScope | undefined;
  private report: Report = emptyReport();

  constructor(
    private readonly run: Run,
    private readonly parent: ParentLink,
  ) {
    run.children = () => ({ report: this.report });
  }

  start(options: StepOptions): void {
    const watch = () => (this.current = new CancellationScope()).run(() => this.watch(options));
    // A cancel of the run lets an action finish, so it must not end the guard.
    CancellationScope.nonCancellable(watch).catch(() => {});
  }

  stop(): void {
    this.current?.cancel();
  }

  /** No step runs during a wait for a person, so the guard must outlast an error. */
  private async watch(options: StepOptions): Promise<void> {
    for (let isOver = false; !isOver; this.run.publish()) {
      try {
        isOver = this.hear(await this.run.inBackground(GUARD, { ...options, hasTold: this.takeBacks > 0 }));
      } catch (error) {
        if (isCancellation(error)) throw error;
        this.tell({
          ...emptyReport(),
          warnings: [`For a while, ${options.node} was not watched: ${toRunFailure(error).message}`],
        });
        await sleep(RETRY_TIME, { summary: 'Try again to watch the node' });
      }
    }
  }

  /** Says whether nothing is left to guard. */
  private hear({ deletion, isOverruled = false, lateJobs, ...report }: ResultOf<typeof GUARD.activity>): boolean {
    this.isOverruled = isOverruled;
    if (deletion) this.run.interrupt({ type: 'NotFound', reason: 'NodeGone', message: deletion });
    if (deletion ?? isOverruled) return true;
    this.takeBacks++;
    this.tell(report, lateJobs);
    return false;
  }

  private tell({ counts, changes, truncated, warnings }: Report, lateJobs?: string): void {
    const isNew = warnings.some((warning) => !this.report.warnings.includes(warning));
    this.report = mergeReports([this.report, { counts, changes, truncated, warnings }]);
    if (isNew || lateJobs) this.parent.warn(warnings, lateJobs);
  }
}
