import { proveSpeed } from '../acceptance.js';
import { defineWorkflow } from '../engine/define.js';
import { verify as verifyGpu } from '../gpu.js';

const CHECK = { activity: 'slipwayCheckReturn', title: 'Wait for the nodes and their GPUs' } as const;
const RETURN = { activity: 'slipwayReturnNodes', title: 'Uncordon the nodes that pass' } as const;

export const returnNodes = defineWorkflow('returnNodes', async (run, { verify, ...options }) => {
  const { names, toTest, taints } = await run.step(CHECK, options);
  const tolerateTaints = taints.length > 0 ? taints : undefined;
  const test = verify &&
    toTest.length > 0 && { ...verify, nodes: toTest, tolerateTaints, deferFailure: true, mayTestNone: true };
  const { verifiedNodes = [], failure: testFailure } = test ? await verifyGpu(run, test) : {};
  const speed = test && verify.speed ? await proveSpeed(run, verify.speed, { nodes: toTest }) : undefined;
  const tests = {
    verifiedNodes: speed?.narrow(verifiedNodes) ?? verifiedNodes,
    testFailure: testFailure ?? speed?.failure?.message,
  };
  const proof = verify && !run.options.dryRun ? tests : {};
  const testsSpeed = speed && true;
  const result = await run.step(RETURN, { ...options, nodeSelector: undefined, nodes: names, testsSpeed, ...proof });
  return { ...result, attention: speed?.attention };
});
