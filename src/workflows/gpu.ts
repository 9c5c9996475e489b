import { defineWorkflow } from './engine/define.js';
import { REMOVE_TASK_PODS } from './engine/leftovers.js';
import type { OptionsOf, ResultOf, Run } from './engine/run.js';

export const DEPLOY_PLUGIN = { activity: 'deployDevicePlugin', title: 'Deploy the device plugin' } as const;
export const VERIFY = { activity: 'verifyGpu', title: 'Run a test pod on each GPU node' } as const;

/** Leaves `speed` to the caller. */
export function verify(
  run: Run,
  { speed, ...options }: OptionsOf<'verifyGpu'> & { namespace: string; speed?: unknown },
): Promise<ResultOf<'verifyGpu'>> {
  return run.step(VERIFY, options, () => run.cleanUp(REMOVE_TASK_PODS, { namespace: options.namespace }));
}

export const deployDevicePlugin = defineWorkflow('deployDevicePlugin', (run, options) =>
  run.step(DEPLOY_PLUGIN, options),
);

export const removeDevicePlugin = defineWorkflow('removeDevicePlugin', (run, options) =>
  run.step({ activity: 'removeDevicePlugin', title: 'Remove the device plugin' }, options),
);

export const diagnoseGpu = defineWorkflow('diagnoseGpu', (run, options) =>
  run.step({ activity: 'diagnoseGpu', title: 'Diagnose the GPU nodes' }, options),
);

export const verifyGpu = defineWorkflow('verifyGpu', verify);
