// What Slipway adds to a Temporal server and to its workers.
import { duration, toMs } from './duration.js';
import { Failure } from './failures.js';

/** The setting SLIPWAY_QUIET_AFTER, in milliseconds. */
export function parseQuietAfter(setting: string | undefined): number {
  if (setting === 'never') return Infinity;
  if (!setting || duration.safeParse(setting).success) return toMs(setting || '90s');
  throw new Failure('InvalidInput', 'BadSetting', 'SLIPWAY_QUIET_AFTER must be a duration, such as 90s, or "never"');
}

/** Each is a Keyword. */
export const SEARCH_ATTRIBUTES = { cluster: 'SlipwayCluster', state: 'SlipwayState', reason: 'SlipwayReason' } as const;

/** What a workflow cannot find out by itself, and so hears from its steps. */
export interface ServiceFacts {
  /** Writing one that is not registered would hang the run. */
  hasSearchAttributes: boolean;
  /** Whether the worker has a webhook. */
  notifies: boolean;
}
