// Time that counts only while a maintenance window is open. Pure.

export const WEEK_MS = 7 * 86_400_000;

/** When a window is open in the week from `since`, in milliseconds from then. Later weeks are taken to be the same. */
export interface OpenWeek {
  since: number;
  spans: [start: number, end: number][];
}

const openBefore = ({ spans }: OpenWeek, offset: number) =>
  spans.reduce((sum, [start, end]) => sum + Math.max(0, Math.min(end, offset) - start), 0);

function openUpTo(week: OpenWeek, time: number): number {
  const weeks = Math.floor((time - week.since) / WEEK_MS);
  return weeks * openBefore(week, WEEK_MS) + openBefore(week, time - week.since - weeks * WEEK_MS);
}

/** Without a window, all time is open. */
export function openMsBetween(week: OpenWeek | undefined, from: number, to: number): number {
  return Math.max(0, week ? openUpTo(week, to) - openUpTo(week, from) : to - from);
}

/** When `ms` of open time will have passed since `from`. */
export function afterOpenMs(week: OpenWeek | undefined, from: number, ms: number): number {
  // A change of the clocks can leave a week with no open time.
  if (!week?.spans.length) return from + ms;
  const [target, perWeek] = [openUpTo(week, from) + ms, openBefore(week, WEEK_MS)];
  const weeks = Math.floor(target / perWeek);
  const rest = target - weeks * perWeek;
  const [start = 0] = week.spans.find(([, end]) => openBefore(week, end) > rest) ?? [];
  return week.since + weeks * WEEK_MS + start + rest - openBefore(week, start);
}
