import { z } from 'zod';
import { canonical, isRecord } from './text.js';

export const DAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'] as const;

function isTimeZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat('en-US', { timeZone });
    return true;
  } catch {
    return false;
  }
}

/** An abbreviation has several meanings: BST is taken for Bangladesh's time. */
const isAbbreviation = (timeZone: string) => /^(?!utc)[a-z]{2,3}$/i.test(timeZone);

const time = z
  .string()
  .regex(
    /^((Mon(day)?|Tue(sday)?|Wed(nesday)?|Thu(rsday)?|Fri(day)?|Sat(urday)?|Sun(day)?) )?([01]\d|2[0-3]):[0-5]\d$/,
    'must be a time such as "02:00", or a day and a time such as "Fri 18:00"',
  );

/** The day counts from Monday, and is -1 where the text has none. */
export function parseTime(text: string): { day: number; minute: number } {
  const [hour = 0, minute = 0] = text.slice(-5).split(':').map(Number);
  return { day: DAYS.findIndex((day) => text.startsWith(day)), minute: hour * 60 + minute };
}

const hasDay = (text: string) => parseTime(text).day >= 0;

/** As an activity takes it. An earlier release may have scheduled that activity with an abbreviation. */
export const windowFields = z.strictObject({
  from: time.describe('Start of the maintenance window, such as 02:00 or "Fri 18:00"'),
  to: time.describe('End of the maintenance window, such as "Mon 06:00". A time before the start means the next day'),
  days: z
    .array(z.enum(DAYS))
    .min(1, 'must not be empty')
    .optional()
    .describe('Days on which the window opens, such as Sat,Sun'),
  timeZone: z
    .string()
    .max(64)
    .refine(isTimeZone, 'must be a time zone such as Europe/Berlin')
    .default('UTC')
    .describe('Time zone of the window'),
});

export const timeWindow = windowFields
  .refine(({ from, to }) => canonical(parseTime(from)) !== canonical(parseTime(to)), {
    path: ['to'],
    error: 'must differ from "from"',
  })
  .refine(({ from, to }) => hasDay(from) === hasDay(to), {
    path: ['to'],
    error: 'must have a day if "from" has one, and only then',
  })
  .refine(({ from, days }) => !(days && hasDay(from)), {
    path: ['days'],
    error: 'must be left out if "from" has a day',
  })
  .refine(({ timeZone }) => !isAbbreviation(timeZone), {
    path: ['timeZone'],
    error: 'must be UTC or a full name such as Europe/London, since an abbreviation can mean several zones',
  })
  .describe('The hours in which disruptive work may start');

export type TimeWindow = z.infer<typeof timeWindow>;

/** The links of the time zone database that older versions of Node do not follow. */
const FULL_NAMES: Record<string, string> = {
  CET: 'Europe/Brussels',
  EET: 'Europe/Athens',
  EST: 'America/Panama',
  HST: 'Pacific/Honolulu',
  MET: 'Europe/Brussels',
  MST: 'America/Phoenix',
  WET: 'Europe/Lisbon',
};

/** For an input that an earlier release has stored. Each abbreviation becomes the zone that it has always been taken for. */
export function withFullTimeZones(input: unknown): unknown {
  if (!isRecord(input)) return input;
  const { timeZone, from } = input;
  if (from && typeof timeZone === 'string' && isAbbreviation(timeZone) && isTimeZone(timeZone)) {
    const resolved = new Intl.DateTimeFormat('en-US', { timeZone }).resolvedOptions().timeZone;
    return { ...input, timeZone: FULL_NAMES[resolved] ?? resolved };
  }
  return Object.fromEntries(Object.entries(input).map(([key, value]) => [key, withFullTimeZones(value)]));
}
