// The maintenance and the repair of format version 2, in which each node's run waited for its jobs and asked for its turn.
// This code is frozen. Only runs that began in that version enter it.
import { workflowInfo } from '@temporalio/workflow';
import { isRecord } from '../../contracts/text.js';
import { Run } from '../engine/run.js';

export { maintainNodeV2 } from './maintain-node.js';
export { maintainNodesV2 } from './maintain-nodes.js';
export { repairGpuV2 } from './repair.js';

/** A parent that continues as new stays here, because its children still speak the old protocol. */
export function isParentOfV2({ version }: Run, carried: unknown): boolean {
  const isContinued = workflowInfo().continuedFromExecutionRunId && isRecord(carried);
  return version < 3 || Boolean(isContinued && !('version' in carried));
}

export function isNodeOfV2({ version }: Run, { hasTurn }: { hasTurn?: boolean | undefined }): boolean {
  return version < 3 || (hasTurn !== undefined && workflowInfo().parent !== undefined);
}
