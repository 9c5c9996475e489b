import { z } from 'zod';
import { duration, toMs } from './duration.js';
import { PRINTABLE } from './names.js';

export const timing = {
  every: duration
    .refine((text) => toMs(text) >= 1000, 'must be at least 1s')
    .optional()
    .describe('Time between two runs. Default: 5m'),
  cron: z
    .string()
    .regex(new RegExp(`^[^\\s#]${PRINTABLE}{0,200}$`), 'must be a cron expression')
    .optional()
    .describe('A cron expression in UTC, in place of every'),
};

export type Timing = z.output<z.ZodObject<typeof timing>>;

export const oneTiming = z.refine<Timing>(({ every, cron }) => !(every && cron), {
  path: ['cron'],
  error: 'give every or cron, not both',
});

/** The memo of a schedule that a fleet file has made. These names are stored. */
export const FLEET_MEMO = 'slipwayFleet';

const fleetMark = z.object({ fleet: z.string(), cluster: z.string().optional() });

export type FleetMark = z.output<typeof fleetMark>;

export const fleetMarkIn = (memo: Record<string, unknown> | undefined) => fleetMark.safeParse(memo?.[FLEET_MEMO]).data;
