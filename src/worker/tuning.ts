import { fileURLToPath } from 'node:url';
import { getHeapStatistics } from 'node:v8';
import type { WorkerOptions } from '@temporalio/worker';

export const inDist = (path: string) => fileURLToPath(new URL(`../../dist/${path}`, import.meta.url));

const HEAP_MB = Math.floor(getHeapStatistics().heap_size_limit / 2 ** 20);
/** Above this, each cached run may take about 1 MB. */
const BASE_HEAP_MB = 200;

/** What makes cancels, progress and fail-over quick, and runs small. `slipwayPlugin` applies it. */
export const WORKER_TUNING = {
  // A cancel reaches an activity only in the response to a heartbeat.
  maxHeartbeatThrottleInterval: '1s',
  // After a crash, a run waits this long for its old worker.
  stickyQueueScheduleToStartTimeout: '1s',
  // Each waiting step holds a slot.
  maxConcurrentActivityTaskExecutions: 5000,
  maxCachedWorkflows: Math.min(1000, Math.max(100, HEAP_MB - BASE_HEAP_MB)),
  shutdownForceTime: '20s',
  // Otherwise each cached run holds its own copy of the schemas, which takes 3 MB.
  bundlerOptions: { preloadModules: [inDist('workflows/in-one-module.js')] as string[] },
} as const satisfies Partial<WorkerOptions>;
