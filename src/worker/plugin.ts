import { msToNumber } from '@temporalio/common';
import type { WorkerOptions, WorkerPlugin } from '@temporalio/worker';
import { type AccessPolicy, createActivities } from '../activities/index.js';
import { notePromptHeartbeats } from '../activities/runtime/quiet.js';
import { notifyUrl } from '../connection.js';
import { Failure } from '../contracts/failures.js';
import { parseQuietAfter } from '../contracts/service.js';
import { few } from '../contracts/text.js';
import { WORKER_TUNING } from './tuning.js';

export interface SlipwayPluginOptions {
  /** By default it comes from the SLIPWAY_* settings. */
  policy?: AccessPolicy;
  /** The Temporal UI, for the links in notifications. By default it comes from SLIPWAY_UI_URL or TEMPORAL_ADDRESS. */
  uiUrl?: string;
}

export function checkSettings(): void {
  parseQuietAfter(process.env.SLIPWAY_QUIET_AFTER);
  notifyUrl();
}

/** Adds Slipway's activities and tuning to a worker. The worker's own options win over the tuning. */
export function slipwayPlugin({ policy, uiUrl }: SlipwayPluginOptions = {}): WorkerPlugin {
  checkSettings();
  return {
    name: 'slipway',
    configureWorker(own): WorkerOptions {
      const activities = createActivities(policy, { uiUrl });
      const taken = Object.keys(own.activities ?? {}).filter((name) => name in activities);
      if (taken.length > 0)
        throw new Failure(
          'Conflict',
          'ActivityNameTaken',
          `The worker has activities with Slipway's names: ${few(taken)}`,
        );
      const { bundlerOptions, ...tuning } = WORKER_TUNING;
      const throttle = own.maxHeartbeatThrottleInterval ?? tuning.maxHeartbeatThrottleInterval;
      if (msToNumber(throttle) <= msToNumber(tuning.maxHeartbeatThrottleInterval)) notePromptHeartbeats(own.taskQueue);
      const preloadModules = [...bundlerOptions.preloadModules, ...(own.bundlerOptions?.preloadModules ?? [])];
      return {
        ...tuning,
        // The SDK refuses a number of slots beside a tuner.
        ...(own.tuner && { maxConcurrentActivityTaskExecutions: undefined }),
        ...own,
        ...(own.workflowsPath && { bundlerOptions: { ...own.bundlerOptions, preloadModules } }),
        activities: { ...own.activities, ...activities },
      };
    },
  };
}
