// What a maintenance with the action gpuOperatorDriver does before its first node, and after its last.
import { ContinueAsNew, isCancellation } from '@temporalio/workflow';
import type { Run } from '../engine/run.js';

const HOLD = { activity: 'slipwayHoldDriverUpgrade', title: "Hold the GPU Operator's upgrade on all nodes" } as const;
const AWAIT_VERSION = { activity: 'slipwayAwaitDriverVersion', title: 'Wait for a new driver version' } as const;
const END_HOLD = { activity: 'slipwayEndDriverHold', title: 'Release the nodes that needed no upgrade' } as const;

/** `spared` are the chosen nodes that get no turn. The Operator would evict their jobs too. */
export async function holdDriverUpgrade(run: Run, nodes: string[], spared: string[], timeout: string): Promise<void> {
  const { ask } = await run.step(HOLD, { nodes: [...nodes, ...spared] });
  if (ask) run.notices.post({ event: 'waiting-for-person', reason: 'DriverVersion', message: ask });
  await run.step(AWAIT_VERSION, { nodes, timeout });
}

export async function endingDriverHold<T>(run: Run, work: () => Promise<T>): Promise<T> {
  try {
    const result = await work();
    await run.cleanUp(END_HOLD, { hasSucceeded: true });
    return result;
  } catch (error) {
    if (!(error instanceof ContinueAsNew) && run.owesCleanUp)
      await run.cleanUp(END_HOLD, { hasSucceeded: false, hasFailed: !isCancellation(error) });
    throw error;
  }
}
