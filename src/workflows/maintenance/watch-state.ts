import type { ResultOf } from '../engine/run.js';
import { countFreeTurns, needsIdleNodes } from './plan.js';
import type { Tally, Waiting } from './tally.js';

/** What the watch needs to know of the parent. It reports on the waiting nodes that are `watched`. Pure. */
export function toWatchState(tally: Tally, mayStart: boolean, watched: readonly Waiting[]) {
  const { queue, maxUnavailable, maxWaiting, mostWaiting = maxWaiting, queueUntil, evicts, warned, forecast } = tally;
  return {
    idle: queue.flatMap(({ name, isBusy }) => (isBusy ? [] : name)),
    busy: queue.flatMap(({ name, isBusy }) => (isBusy ? name : [])),
    overdue: queue.flatMap(({ name, isOverdue }) => (isOverdue ? name : [])),
    waiting: tally.waiting.map((node) => ({
      name: node.name,
      wait: watched.includes(node) ? node.wait : undefined,
      isReady: node.isReady,
      isPaused: node.pause && true,
      until: node.until,
      keepsPods: node.found?.repair?.keepsPods,
      jobs: node.jobs,
      owner: node.owner,
      hasHadTurn: node.turnsTaken ? true : undefined,
    })),
    active: tally.active.map(({ name }) => name),
    wantsIdle: mayStart && needsIdleNodes(queue),
    freeTurns: countFreeTurns(tally, tally),
    mayStart,
    maxUnavailable,
    maxWaiting,
    mostWaiting,
    queueUntil,
    evicts,
    warned,
    last: forecast && {
      wantsTurn: forecast.wantsTurn,
      isLate: forecast.late !== undefined,
      freeAt: forecast.freeAt,
      hasText: forecast.queueText !== undefined,
    },
  };
}

/** Keeps what the watch has settled. A job's first eviction is the one that counts. */
export function noteNews(tally: Tally, { evicts, warned, forecast, maxWaiting }: ResultOf<'slipwayWatchNodes'>): void {
  Object.assign(tally, { evicts: { ...evicts, ...tally.evicts }, warned, forecast, maxWaiting });
}
