// What a maintenance must achieve, and by when.
import { z } from 'zod';
import { duration, toMs } from './duration.js';
import { labelKey, labelValue } from './names.js';

const VERSION_FORM = 'must be a version such as "6.8.0-52", or a minimum such as ">=6.8.0-52"';
const version = z
  .string(VERSION_FORM)
  .max(100)
  .regex(/^(>= ?)?v?\d[\w.+~-]*$/, VERSION_FORM)
  .optional();

export const expect = z
  .strictObject({
    kernelVersion: version.describe('The kernel that each node must have, such as 6.8.0-52 or >=6.8.0-52'),
    driverVersion: version.describe('The GPU driver that each node must have, as its labels show it'),
    kubeletVersion: version.describe('The kubelet that each node must have'),
    labels: z.record(labelKey, labelValue).optional().describe('The labels that each node must have'),
  })
  .refine(
    ({ labels = {}, ...versions }) => [...Object.values(versions), ...Object.keys(labels)].some(Boolean),
    'must have a version or a label',
  )
  .optional()
  .describe('The outcome. A node that matches is left alone, and one that does not match after its action fails');

export type Expectation = NonNullable<z.infer<typeof expect>>;

const DEADLINE_FORM = 'must be a duration such as "3d", or a time with its zone such as "2027-03-05T18:00:00Z"';
const instants = [z.iso.datetime({ offset: true }), z.iso.datetime({ offset: true, precision: -1 })];

export const finishBy = z
  .string(DEADLINE_FORM)
  .refine((text) => [duration, ...instants].some((form) => form.safeParse(text).success), DEADLINE_FORM)
  .optional()
  .describe('When every node should be done, such as 2027-03-05T18:00:00Z, or 3d from the start');

export function resolveFinishBy(given: string, startedAt: number): number {
  return given.includes(':') ? Date.parse(given) : startedAt + toMs(given);
}
