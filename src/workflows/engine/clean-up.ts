import { isCancellation, patched } from '@temporalio/workflow';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { RELEASE_LOCK, REMOVE_TASK_PODS } from './leftovers.js';
import type { Run } from './run.js';

/** Runs disruptive work, whose steps take the cluster lock as they need it, and releases that however the work ends. */
export async function releasingLock<T>(run: Run, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } finally {
    if (run.owesCleanUp) await run.cleanUp(RELEASE_LOCK, {});
    run.owesCleanUp = false;
  }
}

/** The clean-up of a step of the GPU stack, which holds the lock only while the toolkit restarts containerd. */
export function releasingToolkitLock(run: Run) {
  return async () => {
    if (run.owesCleanUp && patched('toolkit-lock')) await run.cleanUp(RELEASE_LOCK, {});
  };
}

/** The clean-up of a step that runs pods on hosts. One that has begun to change a host gets the step's own time. */
export function removingHostPods(run: Run, { hostTask, timeout }: { hostTask: HostTaskOptions; timeout: string }) {
  return async () => {
    if (run.owesCleanUp) await run.cleanUp(REMOVE_TASK_PODS, { namespace: hostTask.namespace, timeout });
  };
}

/** Undoes work that was cancelled, or that failed for `reason`. */
export async function onCancel<T>(
  run: Run,
  work: () => Promise<T>,
  undo: () => Promise<unknown>,
  reason?: string,
): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if ((isCancellation(error) || toRunFailure(error).reason === reason) && run.owesCleanUp) await undo();
    throw error;
  }
}
