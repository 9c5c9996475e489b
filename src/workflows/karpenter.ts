import { type InstallOptions, RELEASE } from '../contracts/karpenter.js';
import { releasingLock, removingHostPods } from './engine/clean-up.js';
import { defineWorkflow, type Runbook } from './engine/define.js';
import { REMOVE_TASK_PODS } from './engine/leftovers.js';
import type { Run } from './engine/run.js';

export const EXCLUDE_UPGRADER = {
  activity: 'excludeUpgrader',
  title: "Keep the upgrader off Karpenter's nodes",
} as const;
const CHART = { activity: 'slipwayInstallChart', title: 'Check the input, and install the chart' } as const;
const CONTROLLER = { activity: 'slipwayWaitForKarpenter', title: 'Wait for the CRDs and the controller' } as const;
const POOLS = { activity: 'slipwayApplyNodePools', title: 'Apply the node class and the pools' } as const;
const VERIFY = { activity: 'slipwayVerifyKarpenter', title: 'Test with a pod that needs a new node' } as const;
const REMOVE_POOLS = {
  activity: 'slipwayRemoveNodePools',
  title: 'Remove the pools, their machines and the class',
} as const;
const UNINSTALL = { activity: 'slipwayUninstallChart', title: 'Uninstall the chart' } as const;
const RESTORE_UPGRADER = { activity: 'slipwayRestoreUpgrader', title: "Restore the upgrader's Plan" } as const;

export function planInstall(run: Run, { verify }: InstallOptions): void {
  run.plan(CHART, CONTROLLER, EXCLUDE_UPGRADER, POOLS, ...(verify ? [VERIFY] : []));
}

export const install: Runbook<'installKarpenter'> = async (run, options) => {
  const { timeout, regions, nodeClass, nodePools, allowInUse, upgrader = {}, verify } = options;
  planInstall(run, options);
  const { revision, rke2Version } = await releasingLock(run, () =>
    run.step(CHART, options, removingHostPods(run, options)),
  );
  await run.step(CONTROLLER, { timeout });
  // Before any pool, so that the first new node is already left alone.
  if (upgrader) await run.step(EXCLUDE_UPGRADER, upgrader);
  else run.skip(EXCLUDE_UPGRADER, 'Turned off by upgrader: false');
  const { summary } = await run.step(POOLS, {
    timeout,
    regions,
    nodePools,
    allowInUse,
    nodeClass: { ...nodeClass, rke2Version },
  });
  if (!verify) return { revision, summary };

  const removePod = () => run.cleanUp(REMOVE_TASK_PODS, { namespace: RELEASE.namespace });
  const proof = await run.step(VERIFY, { ...verify, nodePool: verify.nodePool ?? nodePools[0]?.name }, removePod);
  return { revision, verifiedNode: proof.verifiedNode, summary: `${summary}. ${proof.summary}` };
};

export const installKarpenter = defineWorkflow('installKarpenter', install);

export const excludeUpgrader = defineWorkflow('excludeUpgrader', (run, options) => run.step(EXCLUDE_UPGRADER, options));

export const removeKarpenter = defineWorkflow('removeKarpenter', (run, options) =>
  releasingLock(run, async () => {
    run.plan(REMOVE_POOLS, UNINSTALL, RESTORE_UPGRADER);
    await run.step(REMOVE_POOLS, options);
    const { summary } = await run.step(UNINSTALL, options);
    await run.step(RESTORE_UPGRADER, { timeout: options.timeout });
    return { summary };
  }),
);
