import { ApplicationFailure, sleep } from '@temporalio/workflow';
import { toRunFailure } from '../contracts/failure-chain.js';
import { NODE_WORKFLOW } from '../contracts/maintenance.js';
import type { RunFailure } from '../contracts/progress.js';
import { few } from '../contracts/text.js';
import { childId, ChildRun } from './engine/child.js';
import { releasingToolkitLock } from './engine/clean-up.js';
import { defineWorkflow } from './engine/define.js';
import { areRegistered } from './engine/registry.js';
import type { OptionsOf, Run } from './engine/run.js';

export const DEPLOY_STACK = { activity: 'deployGpuStack', title: 'Deploy the GPU stack' } as const;
const UPGRADE_DRIVER = { activity: 'upgradeDriver', title: 'Upgrade the driver, node by node' };
const KEEP_STACK = { activity: 'slipwayKeepGpuStack', title: 'Reconcile the GPU stack' } as const;

/** An outage or an expired credential may pass. A missing record or a refusal by the worker will not. */
function mayPass(error: unknown): boolean {
  const { type, reason } = toRunFailure(error);
  const isOutside =
    ['TimedOut', 'Unreachable'].includes(type) || ['Unauthorized', 'UntrustedCertificate'].includes(reason);
  return error instanceof ApplicationFailure && isOutside;
}

/** A new driver goes node by node, as a maintenance of its own. The deploy then looks at the whole stack again. */
export async function deployStack(
  run: Run,
  options: OptionsOf<'deployGpuStack'>,
  afterFailure?: (failure: RunFailure | undefined) => Promise<void>,
) {
  const release = releasingToolkitLock(run);
  const cleanUp = afterFailure
    ? (failure: RunFailure | undefined) => release().then(() => afterFailure(failure))
    : release;
  const nodeByNode = areRegistered('maintainNodes', NODE_WORKFLOW);
  for (let isAfterUpgrade = false; ; isAfterUpgrade = true) {
    const result = await run.step(DEPLOY_STACK, { ...options, nodeByNode, isAfterUpgrade }, cleanUp);
    if (!('outdatedNodes' in result) || !result.outdatedNodes) return result;
    const { cluster, dryRun } = run.options;
    if (dryRun) {
      run.skip(
        UPGRADE_DRIVER,
        `Would drain ${few(result.outdatedNodes)} one after another, and change the driver there`,
      );
      return result;
    }
    const action = { driver: { stack: options.name } };
    const input = { ...options.driverUpgrade, cluster, nodes: result.outdatedNodes, action };
    const launch = { workflow: 'maintainNodes', input, summary: UPGRADE_DRIVER.title, parent: run };
    await run.delegate(UPGRADE_DRIVER, new ChildRun(childId('driver-upgrade'), launch));
  }
}

export const deployGpuStack = defineWorkflow('deployGpuStack', deployStack);

export const gpuStackStatus = defineWorkflow('gpuStackStatus', (run, options) =>
  run.step({ activity: 'gpuStackStatus', title: "Read the GPU stack's conditions" }, options),
);

export const removeGpuStack = defineWorkflow('removeGpuStack', (run, options) =>
  run.step({ activity: 'removeGpuStack', title: 'Remove the GPU stack' }, options, releasingToolkitLock(run)),
);

export const reconcileGpuStack = defineWorkflow('reconcileGpuStack', async (run, { name, shift }) => {
  try {
    const result = await run.step(KEEP_STACK, { name, timeout: shift }, releasingToolkitLock(run));
    if (result.hasEnded) return result;
  } catch (error) {
    if (run.options.dryRun || !mayPass(error)) throw error;
    await sleep('10s', { summary: 'Pause before trying again' });
  }
  return run.continueAsNew({ ...run.options, name, shift });
});
