// Which workflows this worker can run. A user's own need not export them all. Workers differ, so an answer may only go
// into an activity's input.
import { NOTICE_WORKFLOW } from '../../contracts/notices.js';

/** Marks a workflow that delivers a notice when it is started with a notice's id. */
export const DELIVERS_NOTICES = Symbol('delivers notices');

/** The SDK has no public call for this, so it asks the bundle's own entry point. */
function registered(): Record<string, unknown> {
  const { __TEMPORAL__: bundle } = globalThis as { __TEMPORAL__?: { importWorkflows?: () => Record<string, unknown> } };
  return bundle?.importWorkflows?.() ?? {};
}

export const areRegistered = (...names: string[]) => names.every((name) => name in registered());

/** Each of Slipway's workflows can stand in for the one that delivers notices. */
export function findDeliverer(): string {
  if (areRegistered(NOTICE_WORKFLOW)) return NOTICE_WORKFLOW;
  const standIn = Object.entries(registered()).find(([, one]) => typeof one === 'function' && DELIVERS_NOTICES in one);
  return standIn?.[0] ?? NOTICE_WORKFLOW;
}
