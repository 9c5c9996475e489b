import { type AccessPolicy, policyFromEnv } from '../credentials/policy.js';
import { waitForApi } from './api/wait-for-api.js';
import { deployDevicePlugin } from './gpu/deploy-device-plugin.js';
import { diagnoseGpu } from './gpu/diagnose-gpu.js';
import { removeDevicePlugin } from './gpu/remove-device-plugin.js';
import { verifyGpu } from './gpu/verify-gpu.js';
import { untaint } from './nodes/untaint.js';
import { removeTaskPods } from './step/task-pods.js';

export type { AccessPolicy };

/** The activities for a worker. Those whose names start with `slipway` serve Slipway's own workflows only. */
export function createActivities(policy: AccessPolicy = policyFromEnv()) {
  return {
    waitForApi: waitForApi(policy),
    deployDevicePlugin: deployDevicePlugin(policy),
    removeDevicePlugin: removeDevicePlugin(policy),
    diagnoseGpu: diagnoseGpu(policy),
    verifyGpu: verifyGpu(policy),
    untaint: untaint(policy),
    slipwayRemoveTaskPods: removeTaskPods(policy),
  };
}

export type Activities = ReturnType<typeof createActivities>;
