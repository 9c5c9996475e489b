import { DAYS, type TimeWindow } from '../../contracts/upkeep.js';

const MINUTE_MS = 60_000;
/** A day, and the hour that a change of the clocks may add. */
const LONGEST_MINUTES = 25 * 60;

/** When the window that is open at `now` closes, or nothing if none is. It follows the zone's wall clock. */
export function windowClosesAt({ from, to, days = [...DAYS], timeZone }: TimeWindow, now: number): number | undefined {
  const clock = new Intl.DateTimeFormat('en-US', {
    timeZone,
    weekday: 'short',
    hour: '2-digit',
    minute: '2-digit',
    hourCycle: 'h23',
  });
  function isOpen(at: number): boolean {
    const { weekday, hour, minute } = Object.fromEntries(
      clock.formatToParts(at).map(({ type, value }) => [type, value]),
    );
    const time = `${hour}:${minute}`;
    const opensOn = (daysAgo: number) => days.some((day) => DAYS[(DAYS.indexOf(day) + daysAgo) % 7] === weekday);
    if (from < to) return opensOn(0) && time >= from && time < to;
    return (opensOn(0) && time >= from) || (opensOn(1) && time < to);
  }
  if (!isOpen(now)) return undefined;
  let end = now - (now % MINUTE_MS);
  for (let minutes = 0; minutes < LONGEST_MINUTES && isOpen(end); minutes++) end += MINUTE_MS;
  return end;
}
