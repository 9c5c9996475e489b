import { type OpenWeek, WEEK_MS } from '../../contracts/open-time.js';
import { DAYS, parseTime, type TimeWindow } from '../../contracts/window.js';

const MINUTE_MS = 60_000;
const DAY_MINUTES = 24 * 60;
const WEEK_MINUTES = 7 * DAY_MINUTES;
/** A week, and the hour that a change of the clocks may add. */
const LONGEST_MINUTES = WEEK_MINUTES + 60;

const wrap = (minutes: number, period: number) => (minutes + period) % period;

function minuteOfWeek(text: string): number {
  const { day, minute } = parseTime(text);
  return day * DAY_MINUTES + minute;
}

/** It follows the zone's wall clock. */
function openTest({ from, to, days = [...DAYS], timeZone }: TimeWindow): (at: number) => boolean {
  const clock = new Intl.DateTimeFormat('en-US', {
    timeZone,
    weekday: 'short',
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
  });
  const isWeekly = parseTime(from).day >= 0;
  const starts = (isWeekly ? [from] : days.map((day) => `${day} ${from}`)).map(minuteOfWeek);
  const length = wrap(minuteOfWeek(to) - minuteOfWeek(from), isWeekly ? WEEK_MINUTES : DAY_MINUTES);
  return (at) => {
    const { weekday, hour, minute } = Object.fromEntries(
      clock.formatToParts(at).map(({ type, value }) => [type, value]),
    );
    const now = minuteOfWeek(`${weekday} ${hour}:${minute}`);
    return starts.some((start) => wrap(now - start, WEEK_MINUTES) < length);
  };
}

/** Whether a window is open at `now`, and when that changes. */
export function readWindow(window: TimeWindow, now: number): { isOpen: boolean; until: number } {
  const isOpenAt = openTest(window);
  const isOpen = isOpenAt(now);
  let until = now - (now % MINUTE_MS);
  for (let minutes = 0; minutes < LONGEST_MINUTES && isOpenAt(until) === isOpen; minutes++) until += MINUTE_MS;
  return { isOpen, until };
}

export function readWeek(window: TimeWindow, now: number): OpenWeek {
  const week: OpenWeek = { since: now - (now % MINUTE_MS), spans: [] };
  for (let offset = 0; offset < WEEK_MS;) {
    const { isOpen, until } = readWindow(window, week.since + offset);
    const end = Math.min(until - week.since, WEEK_MS);
    if (isOpen) week.spans.push([offset, end]);
    offset = end;
  }
  return week;
}

/** When the window that is open at `now` closes, or nothing if none is. */
export function windowClosesAt(window: TimeWindow, now: number): number | undefined {
  const { isOpen, until } = readWindow(window, now);
  return isOpen ? until : undefined;
}

export const readWindowAt = (window: TimeWindow, now: number) =>
  Promise.resolve({ ...readWindow(window, now), week: readWeek(window, now) });
