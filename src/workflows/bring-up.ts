import type { RunFailure } from '../contracts/progress.js';
import { JUDGE, proveSpeed } from './acceptance.js';
import { WAIT_FOR_API } from './api.js';
import { defineWorkflow, type Runbook } from './engine/define.js';
import { IndependentParts } from './engine/independent.js';
import type { Run } from './engine/run.js';
import { DEPLOY_STACK, deployStack } from './gpu-stack.js';
import { DEPLOY_PLUGIN, VERIFY, verify } from './gpu.js';
import { install, planInstall } from './karpenter.js';
import { UNTAINT } from './nodes.js';

type Options = Parameters<Runbook<'bringUp'>>[1] & {
  /** For a scheduled pass, which waits for no other node. */
  newNodes?: string[];
};

/** How long the good nodes get to open, once the deploy has failed. */
const OPENING_TIME = '30s';

/**
 * Takes a cluster from "the installer returned" to "runs GPU work".
 *
 * Each `run.step` runs one activity. Their retry policy and heartbeat timeout are in ./engine/activity-options.ts.
 */
export async function bringUpRunbook(run: Run, options: Options) {
  planSteps(run, options);

  const api = await run.step(WAIT_FOR_API, options.api ?? {});
  const { devicePlugin, gpuStack } = await deployDevicePlugin(run, options);
  const { verified, speed, untainted } = await verifyAndUntaint(run, options);
  const karpenter = options.karpenter && (await install(run, options.karpenter));

  const summary = summarise([devicePlugin, gpuStack, verified, speed?.result, untainted, karpenter]) || api.summary;
  const findings = {
    api,
    devicePlugin,
    gpuStack,
    verify: verified,
    speed: speed?.result,
    untaint: untainted,
    karpenter,
  };
  return { summary, ...findings, attention: speed?.attention };
}

export const bringUp = defineWorkflow('bringUp', bringUpRunbook);

function planSteps(run: Run, options: Options): void {
  run.plan(WAIT_FOR_API, options.gpuStack ? DEPLOY_STACK : DEPLOY_PLUGIN);
  if (options.verify) run.plan(VERIFY);
  run.plan(UNTAINT);
  if (options.karpenter) planInstall(run, options.karpenter);
}

/** The steps before untaint must run under the very taints that it removes. */
const startupTaints = ({ untaint }: Options) => (untaint ? untaint.taints : undefined);

/** Deploys the plugin alone, or as part of the whole GPU stack. */
async function deployDevicePlugin(run: Run, options: Options) {
  const { devicePlugin, gpuStack, newNodes } = options;
  const afterFailure = run.hasFormerDefaults
    ? undefined
    : (failure: RunFailure | undefined) => openGoodNodes(run, options, failure);
  const tolerateTaints = startupTaints(options);
  if (gpuStack) return { gpuStack: await deployStack(run, { ...gpuStack, tolerateTaints, newNodes }, afterFailure) };
  if (devicePlugin !== false)
    return { devicePlugin: await run.step(DEPLOY_PLUGIN, { ...devicePlugin, tolerateTaints, newNodes }, afterFailure) };
  run.skip(DEPLOY_PLUGIN, 'Turned off by devicePlugin: false');
  return {};
}

async function untaint(run: Run, options: Options, verifiedNodes: string[] | undefined) {
  const { untaint: section, newNodes, devicePlugin, gpuStack } = options;
  const plugin = gpuStack ? gpuStack.devicePlugin : devicePlugin;
  const count = { gpusPerNode: (plugin && plugin.gpusPerNode) || undefined, gpuStack: gpuStack?.name };
  if (section) return run.step(UNTAINT, { ...section, ...count, verifiedNodes, skipMissing: newNodes && true });
  if (section === undefined) return run.step(UNTAINT, { onlyWithoutWorkers: true });
  run.skip(UNTAINT, 'Turned off by untaint: false');
  return undefined;
}

/** With `onlyGpuReady`, the nodes that pass the test are opened before the others fail the run. */
async function verifyAndUntaint(run: Run, options: Options) {
  if (!options.verify) return { untainted: await untaint(run, options, undefined) };
  const deferFailure = options.untaint ? options.untaint.onlyGpuReady : undefined;
  for (;;) {
    const verified = await verify(run, {
      ...options.verify,
      tolerateTaints: startupTaints(options),
      deferFailure,
      mayTestNone: true,
    });
    const { nodes, nodeSelector, speed: settings } = options.verify;
    // A dry run has deployed no plugin.
    const speed =
      settings && !run.options.dryRun
        ? await proveSpeed(run, settings, { nodes, nodeSelector, reopens: true })
        : undefined;
    const passed = verified.verifiedNodes && (speed?.narrow(verified.verifiedNodes) ?? verified.verifiedNodes);
    const untainted = speed?.failure && !deferFailure ? undefined : await untaint(run, options, passed);
    if (verified.failure)
      await run.failUnlessRetried(VERIFY, { type: 'Unhealthy', reason: 'GpuTestFailed', message: verified.failure });
    else if (speed?.failure) await run.failUnlessRetried(JUDGE, speed.failure);
    else return { verified, speed, untainted };
  }
}

/** One bad node must not keep the others closed. The deploy's own failure then ends or pauses the run. */
async function openGoodNodes(run: Run, options: Options, failure: RunFailure | undefined): Promise<void> {
  const { untaint: section, devicePlugin, gpuStack } = options;
  const isOfNodes = failure?.type === 'Unhealthy' || failure?.type === 'TimedOut';
  const hasMinNodes = typeof (gpuStack ?? (devicePlugin || {})).minNodes === 'number';
  if (!isOfNodes || hasMinNodes || !section || !section.onlyGpuReady) return;
  const open = () => verifyAndUntaint(run, { ...options, untaint: { ...section, timeout: OPENING_TIME } });
  await new IndependentParts().attempt(() => run.withoutPause(open));
}

function summarise(results: ({ summary: string; skipped?: boolean } | false | undefined)[]): string {
  return results.flatMap((result) => (result && !result.skipped ? result.summary : [])).join('; ');
}
