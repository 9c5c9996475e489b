import { CancellationScope, condition, patched, proxyActivities } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import { type Notice } from '../../contracts/notices.js';
import { findDeliverer } from './registry.js';

const { slipwayQueueNotices } = proxyActivities<Activities>({
  startToCloseTimeout: '5s',
  retry: { initialInterval: '200ms', maximumInterval: '10s', maximumAttempts: 20 },
  summary: 'Queue notifications',
});

/** So that one attempt is over well within its timeout. */
const MOST_AT_ONCE = 20;

/** Hands a run's notices to Temporal, which delivers each in a workflow of its own. */
export class Outbox {
  /** Whether Temporal has refused a notice for good. */
  hasLost = false;
  private isSending = false;
  private added = 0;

  constructor(
    /** Whether an earlier release began this history. */
    private readonly isReleased: boolean,
    readonly unsent: Notice[] = [],
  ) {
    if (unsent.length > 0) void this.send();
  }

  add(notice: Notice): void {
    // A release posted without a command. A marker for each notice tells those from the ones that come now.
    if (this.isReleased && !patched(`notice-${this.added++}`)) return;
    this.unsent.push(notice);
    if (!this.isSending) void this.send();
  }

  async flush(): Promise<void> {
    if (this.isSending) await CancellationScope.nonCancellable(() => condition(() => !this.isSending));
  }

  private async send(): Promise<void> {
    this.isSending = true;
    while (this.unsent.length > 0) {
      const notices = this.unsent.slice(0, MOST_AT_ONCE);
      await CancellationScope.nonCancellable(() => slipwayQueueNotices({ notices, deliverer: findDeliverer() })).catch(
        () => {
          this.hasLost = true;
        },
      );
      this.unsent.splice(0, notices.length);
    }
    this.isSending = false;
  }
}
