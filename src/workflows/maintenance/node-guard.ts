import { CancellationScope } from '@temporalio/workflow';
import { emptyReport, mergeReports, type Report } from '../../contracts/report.js';
import type { Run } from '../engine/run.js';
import type { ParentLink } from './parent-link.js';
import type { StepOptions } from './steps.js';

const GUARD = { activity: 'slipwayGuardNode', title: 'Keep the node cordoned', onlyReads: true } as const;

/** Watches a node from its drain to its gate, also while its run is paused. If that fails, each step still looks for itself. */
export class NodeGuard {
  /** A person has taken the node with "slipway uncordon". */
  isOverruled = false;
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

  private async watch(options: StepOptions): Promise<void> {
    const { run } = this;
    for (let hasTold = false; ; hasTold = true) {
      const news = await run.inBackground(GUARD, { ...options, hasTold });
      const { counts, changes, truncated, warnings, deletion, isOverruled = false, lateJobs } = news;
      this.report = mergeReports([this.report, { counts, changes, truncated, warnings }]);
      this.isOverruled = isOverruled;
      if (deletion) run.interrupt({ type: 'NotFound', reason: 'NodeGone', message: deletion });
      if (deletion ?? isOverruled) return;
      this.parent.warn(warnings, lateJobs);
      run.publish();
    }
  }
}
