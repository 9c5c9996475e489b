import { fileURLToPath } from 'node:url';
import { type NativeConnection, Worker, type WorkerOptions } from '@temporalio/worker';
import { type AccessPolicy, createActivities } from './activities/index.js';
import { TASK_QUEUE } from './contracts/progress.js';

/** What makes cancels, progress and fail-over quick. Spread it into the options of a worker of your own. */
export const WORKER_TUNING = {
  // A cancel reaches an activity only in the answer to a heartbeat.
  maxHeartbeatThrottleInterval: '1s',
  // After a crash, a run waits this long for its old worker.
  stickyQueueScheduleToStartTimeout: '1s',
  // Each waiting step holds a slot.
  maxConcurrentActivityTaskExecutions: 1000,
  maxCachedWorkflows: 1000,
  shutdownForceTime: '20s',
} as const satisfies Partial<WorkerOptions>;

export interface SlipwayWorkerOptions {
  connection: NativeConnection;
  namespace?: string;
  taskQueue?: string;
  /** By default it comes from the SLIPWAY_* settings. */
  policy?: AccessPolicy;
}

/** A worker for Slipway's workflows and activities. Call `run()` on it. */
export function createWorker({ policy, taskQueue = TASK_QUEUE, ...where }: SlipwayWorkerOptions): Promise<Worker> {
  return Worker.create({
    ...where,
    ...WORKER_TUNING,
    taskQueue,
    activities: createActivities(policy),
    workflowBundle: { codePath: fileURLToPath(new URL('../dist/workflow-bundle.js', import.meta.url)) },
  });
}
