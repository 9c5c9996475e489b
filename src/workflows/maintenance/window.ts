import { proxyActivities, sleep } from '@temporalio/workflow';
import type { Activities } from '../../activities/index.js';
import type { OpenWeek } from '../../contracts/open-time.js';
import type { TimeWindow } from '../../contracts/window.js';
import { ACTIVITY_OPTIONS } from '../engine/activity-options.js';

// A worker's time zone data may change, so a replay could not work the times out again.
const { slipwayReadWindow } = proxyActivities<Activities>({
  ...ACTIVITY_OPTIONS,
  summary: 'Work out when the window opens or closes',
});

/** Whether new nodes may start now. */
export class WindowClock {
  private state: { isOpen: boolean; until: number; week?: OpenWeek } = { isOpen: false, until: 0 };

  constructor(private readonly window: TimeWindow | undefined) {}

  get isOpen(): boolean {
    return !this.window || (this.state.isOpen && Date.now() < this.state.until);
  }

  get week(): OpenWeek | undefined {
    return this.state.week;
  }

  /** When a window that is known to be closed opens. */
  get opensAt(): string | undefined {
    const { isOpen, until } = this.state;
    return !isOpen && until > 0 ? new Date(until).toISOString().replace(':00.000', '') : undefined;
  }

  /** Keeps the state current until its scope is cancelled. */
  async follow(onChange: () => void): Promise<void> {
    while (this.window) {
      this.state = await slipwayReadWindow(this.window, Date.now());
      onChange();
      const summary = this.state.isOpen ? 'The window is open' : 'Waiting: the window to open';
      await sleep(Math.max(1, this.state.until - Date.now()), { summary });
    }
  }
}
