// What a dry run says of the real run, and a cancel of its wait.
import { expect, it } from 'vitest';
import { addJob, REBOOT } from '../support/maintenance.js';
import { slipway, until } from '../support/processes.js';
import { addGpuNodes } from '../support/repair.js';
import { blocked } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, ReplicaSets } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets] });

const DOOMED = {
  async verifyGpu() {
    await stack.addNode('a');
    return {};
  },
  async acceptNodes() {
    await addGpuNodes(stack, 'a');
    await addJob(stack, 'job', 'a', {
      container: { command: ['sleep', '3600'], resources: { limits: { 'nvidia.com/gpu': 1 } } },
    });
    return {};
  },
  async maintainNodes() {
    await stack.addNode('a');
    await stack.addPod('unmanaged', 'a');
    return { nodes: ['a'], action: REBOOT };
  },
};

it.each(Object.keys(DOOMED))('foresees that %s would fail', async (workflow) => {
  const input = await DOOMED[workflow]();
  expect((await stack.run(workflow, { ...input, dryRun: true })).attention).toEqual([
    expect.stringMatching(/^A real run would fail/),
  ]);
  expect((await stack.failureOf(workflow, { ...input, dryRun: true, strict: true })).reason).toBe('NeedsAttention');
  await stack.failureOf(workflow, input);
});

it('foresees no failure of a bring-up whose GPUs are still to be served', async () => {
  await stack.addControlPlaneNode('cp');
  expect((await stack.run('bringUp', { dryRun: true, verify: {} })).attention).toEqual([]);
});

it('names the run whose lock a real run would wait for', async () => {
  for (const name of ['a', 'b']) {
    await stack.addNode(name, { stopDelayMs: 60_000 });
    await addWorkload(stack, name, 1, { nodeSelector: { 'kubernetes.io/hostname': name } });
  }
  const holder = await stack.begin('drain', { nodes: ['a'] });
  await until(() => stack.isCordoned('a'));
  const { warnings } = await stack.run('drain', { nodes: ['b'], dryRun: true });
  expect(warnings).toEqual([expect.stringContaining(`would wait for the cluster lock: ${holder.id}`)]);
});

it('says at once that a cancel waits for a reboot', async () => {
  await addGpuNodes(stack, 'a', { bootMs: 600_000 });
  const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
  await blocked(run, 'Boot');
  const cancel = slipway(['cancel', run.id], { env: stack.env });
  await cancel.says('The cancel waits for a: the action has begun');
  expect(await run.status()).toMatchObject({ state: 'running', isCancelling: true });
  await cancel.kill();
});
