import { afterOpenMs, openMsBetween } from '../../contracts/open-time.js';
import type { Job } from '../cluster/workloads/jobs.js';
import type { Deadline } from './watch-input.js';

/** The last moments at which turns can start. They are counted back from the deadline, in the time that the window is open. */
export class Timetable {
  private readonly roundMs: number;
  /** The open time from now to the start of the last round. */
  private readonly leftMs: number;

  constructor(
    private readonly deadline: Deadline,
    private readonly perRound: number,
    jobs: readonly Job[],
    private readonly now: number,
  ) {
    const { at, turnMs, isMeasured, criticalTurns, week } = deadline;
    // A job may take its whole grace period to stop, which the turn of an idle node does not show.
    const graces = isMeasured ? jobs.map(({ graceMs }) => graceMs) : [];
    const mean = graces.reduce((sum, ms) => sum + ms, 0) / Math.max(1, graces.length);
    const longest = graces.reduce((a, b) => Math.max(a, b), 0);
    this.roundMs = turnMs + mean;
    const reserveMs = turnMs + (longest - mean) + criticalTurns * this.roundMs;
    this.leftMs = openMsBetween(week, now, at) - reserveMs - this.roundMs;
  }

  /** When the next node must start, if `count` nodes are left. It is now for one that is late. */
  startOf(count: number): number {
    const ms = this.leftMs - (Math.ceil(count / this.perRound) - 1) * this.roundMs;
    return ms > 0 ? afterOpenMs(this.deadline.week, this.now, ms) : this.now;
  }
}
