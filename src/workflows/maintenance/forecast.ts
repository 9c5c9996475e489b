// How long a maintenance still takes, and whether it meets its deadline. Pure.
import { formatMs, formatTime } from '../../contracts/duration.js';
import { afterOpenMs, openMsBetween, type OpenWeek } from '../../contracts/open-time.js';
import { plural } from '../../contracts/text.js';
import type { Tally } from './tally.js';

const MOST_TURNS = 25;
/** A turn that took longer than this many usual ones was held up by something that does not come again. */
const OUTLIER = 3;
/** Until a turn has been measured, all turns are taken to fit into this share of the time to the deadline. */
const ASSUMED_SHARE = 0.2;

/** The fewer turns have been measured, the longer a turn is planned to take. */
const marginOf = (count: number) => 1.05 + 0.5 / Math.sqrt(Math.max(1, count));

export interface Pacing {
  /** The input's `timeout`: the longest that an action may take. */
  timeoutMs: number;
  week: OpenWeek | undefined;
}

export function noteTurn(tally: Tally, ms: number): void {
  tally.turnsMs = [...tally.turnsMs, ms].slice(-MOST_TURNS);
}

function countCritical({ queue, waiting, active }: Tally): number {
  return [...queue, ...waiting, ...active].filter(({ isCritical }) => isCritical).length;
}

/** How many turns must still follow one another. */
function countRounds(tally: Tally): number {
  const { queue, waiting, active, maxUnavailable, awaitsCanary } = tally;
  const count = queue.length + waiting.length + active.length;
  const alone = Math.min(count, countCritical(tally) + Number(awaitsCanary ?? false));
  return alone + Math.ceil((count - alone) / maxUnavailable);
}

/** The mean length of a turn. */
function turnMsOf(tally: Tally, { timeoutMs, week }: Pacing): number {
  const { turnsMs, startedAt, finishAt } = tally;
  const median = turnsMs.toSorted((a, b) => a - b)[Math.floor(turnsMs.length / 2)];
  if (median !== undefined)
    return turnsMs.reduce((sum, ms) => sum + Math.min(ms, OUTLIER * median), 0) / turnsMs.length;
  if (!finishAt) return timeoutMs;
  return Math.min(
    timeoutMs,
    (ASSUMED_SHARE * openMsBetween(week, startedAt, finishAt)) / Math.max(1, countRounds(tally)),
  );
}

/** For the watch. */
export function deadlineOf(tally: Tally, pacing: Pacing) {
  const { finishAt: at, turnsMs } = tally;
  if (!at) return undefined;
  return {
    at,
    turnMs: marginOf(turnsMs.length) * turnMsOf(tally, pacing),
    isMeasured: turnsMs.length > 0,
    criticalTurns: countCritical(tally),
    week: pacing.week,
  };
}

export interface Forecast {
  endsAt: number;
  /** How much later the turns could end, and still meet the deadline. */
  slackMs: number;
  atRisk: string | undefined;
}

export function forecastOf(tally: Tally, pacing: Pacing, now: number): Forecast {
  const { queue, waiting, active, finishAt = Infinity, maxUnavailable } = tally;
  const turnMs = turnMsOf(tally, pacing);
  const spentMs = Math.min(
    turnMs,
    ...active.map(({ startedAt }) => now - Date.parse(startedAt)),
    active.length > 0 ? Infinity : 0,
  );
  const turnsEndAt = afterOpenMs(pacing.week, now, countRounds(tally) * turnMs - spentMs);
  const hasJobs = queue.some(({ isBusy }) => isBusy) || waiting.some(({ isReady }) => !isReady);
  const { freeAt = now, late } = (hasJobs && tally.forecast) || {};
  const endsAt = hasJobs ? Math.max(turnsEndAt, afterOpenMs(pacing.week, Math.max(now, freeAt), turnMs)) : turnsEndAt;
  const slackMs = finishAt - turnsEndAt;
  if (!late && slackMs >= 0) return { endsAt, slackMs, atRisk: undefined };

  const left = `${plural(queue.length + waiting.length + active.length, 'node')} left`;
  const pace = tally.turnsMs.length > 0 ? `, at ${formatMs(turnMs)} each and ${maxUnavailable} at a time` : '';
  const state = `finishBy (${formatTime(finishAt)}) ${now > finishAt ? 'has passed' : 'is at risk'}`;
  return { endsAt, slackMs, atRisk: `${state}: ${late ? `the run waits for ${late}` : left + pace}` };
}
