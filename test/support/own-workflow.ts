import { condition, defineQuery, setHandler } from '@temporalio/workflow';
import { proxySlipwayActivities } from '../../src/workflows/engine/activity-options.js';

export { drain } from '../../src/workflows/nodes.js';
export { deployGpuStack } from '../../src/workflows/gpu-stack.js';

/** Someone else's workflow, which knows nothing of Slipway's runs. */
export function callActivity(taskQueue, name, input) {
  return proxySlipwayActivities({ taskQueue })[name](input);
}

// These two have the names of Slipway's workflows, as on a worker with the wrong code.

/** Every workflow task of it fails. */
export function cordon() {
  throw new TypeError('a bug in workflow code');
}

export async function uncordon() {
  setHandler(defineQuery('progress'), () => {
    throw new Error('the handler broke');
  });
  await condition(() => false);
}
