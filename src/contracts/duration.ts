import { z } from 'zod';

const UNIT_MS = { d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000, ms: 1 };
const PART = /(\d+(?:\.\d+)?)(ms|s|m|h|d)/g;
const LONGEST_MS = 3650 * UNIT_MS.d;
const FORM = 'must be a duration above zero with a unit, such as "90s", "5m" or "1h30m"';

/** The milliseconds in a text that `duration` accepts. */
export function toMs(text: string): number {
  let total = 0;
  for (const [, amount, unit] of text.matchAll(PART)) total += Number(amount) * UNIT_MS[unit as keyof typeof UNIT_MS];
  return Math.round(total);
}

export function formatMs(ms: number): string {
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))}s`;
  const seconds = Math.round(ms / 1000);
  const parts = { h: Math.floor(seconds / 3600), m: Math.floor(seconds / 60) % 60, s: seconds % 60 };
  return Object.entries(parts)
    .map(([unit, amount]) => (amount ? `${amount}${unit}` : ''))
    .join('');
}

export const duration = z
  .string({ error: FORM })
  .max(40, { error: FORM, abort: true })
  .regex(new RegExp(`^(?:${PART.source})+$`), { error: FORM, abort: true })
  .refine((text) => toMs(text) > 0, FORM)
  .refine((text) => toMs(text) <= LONGEST_MS, 'must be at most 3650d')
  .meta({ format: 'go-duration' });

/** In UTC, to the second. */
export const formatTime = (ms: number) => new Date(ms).toISOString().replace(/\.\d+Z/, 'Z');
