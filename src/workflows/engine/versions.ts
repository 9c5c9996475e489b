import { patched, workflowInfo } from '@temporalio/workflow';
import { type Inherited, LAST_UNSTATED_VERSION } from '../../contracts/defaults.js';
import { OWN_LOCK_MEMO } from '../../contracts/progress.js';
import { isRestart } from './origin.js';

/** The format version of the release that began this history. Each writes one marker, and the first wrote none. */
export function versionOfHistory(): number {
  if (patched('format-3')) return 3;
  return patched('service') ? 2 : 1;
}

/** The format version whose defaults the run has. */
export function versionOfDefaults(ofHistory: number, inherited: Inherited | undefined): number {
  if (inherited?.defaults) return inherited.defaults;
  const { parent, memo, continuedFromExecutionRunId } = workflowInfo();
  const isOwnChild = Boolean(parent && memo?.[OWN_LOCK_MEMO]);
  const isContinued = Boolean(continuedFromExecutionRunId) && !isRestart();
  // Only an earlier release starts either without an inheritance.
  return isOwnChild || isContinued ? Math.min(ofHistory, LAST_UNSTATED_VERSION) : ofHistory;
}
