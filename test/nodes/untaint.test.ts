import { expect, it } from 'vitest';
import { Nodes } from '../../src/kube/objects.js';
import { answer, before, writeTo } from '../support/proxy.js';
import { blocked, CONTROL_PLANE, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();

it('removes exactly the standard taints, skips clean nodes, and reports what still keeps pods off', async () => {
  const others = [`${CONTROL_PLANE}:NoExecute`, 'soft:PreferNoSchedule'];
  await stack.addControlPlaneNode('cp', { taints: ['node-role.kubernetes.io/master=true:NoSchedule', ...others] });
  await stack.addNode('clean');
  expect(await stack.run('untaint')).toMatchObject({
    counts: { configured: 1, unchanged: 1 },
    schedulableNodes: 1,
    remainingTaints: [{ taint: others[0], nodes: ['cp'], nodeCount: 1 }],
    warnings: [`${others[0]} still keeps pods off cp`],
  });
  expect(await stack.taintsOf('cp')).toEqual(others);
  expect(stack.proxy.writes()).toEqual(['PATCH /api/v1/nodes/cp']);
});

it('removes a key under every effect, on the chosen nodes only', async () => {
  const taints = ['a=1:NoSchedule', 'a:NoExecute', 'b:NoSchedule'];
  await stack.addNode('in', { taints, labels: { pool: 'gpu' } });
  await stack.addNode('out', { taints });
  await stack.run('untaint', { taints: ['a-'], nodeSelector: 'pool in (gpu)' });
  expect([await stack.taintsOf('in'), await stack.taintsOf('out')]).toEqual([['b:NoSchedule'], taints]);
});

it('keeps taints that a racing writer adds', async () => {
  await stack.addControlPlaneNode('cp');
  let added = 0;
  async function addTaint() {
    const { spec } = await stack.node('cp');
    await stack.kube.patch(
      Nodes,
      { name: 'cp' },
      { spec: { taints: [...spec.taints, { key: `racer-${added++}`, effect: 'NoSchedule' }] } },
    );
  }
  stack.proxy.inject(writeTo('/nodes/cp'), before(addTaint), 2);
  expect((await stack.run('untaint')).counts.configured).toBe(1);
  expect(await stack.taintsOf('cp')).toEqual(['racer-0:NoSchedule', 'racer-1:NoSchedule']);
});

it("does not claim someone else's removal, and takes a vanished node as done", async () => {
  await Promise.all(['beaten', 'vanishing'].map((name) => stack.addControlPlaneNode(name)));
  stack.proxy.inject(
    writeTo('/nodes/beaten'),
    before(() => stack.kube.patch(Nodes, { name: 'beaten' }, { spec: { taints: null } })),
    1,
  );
  stack.proxy.inject(
    writeTo('/nodes/vanishing'),
    before(async () => stack.kube.delete(Nodes, await stack.node('vanishing'))),
    1,
  );
  expect((await stack.run('untaint')).counts).toMatchObject({ configured: 0, unchanged: 1, skipped: 1 });
});

it('waits for a first node, and names those that it never saw', async () => {
  const run = await stack.begin('untaint', { nodes: ['cp', 'typo'] });
  await blocked(run, 'a node named cp, typo to join');
  await stack.addControlPlaneNode('cp');
  expect(await run.result()).toMatchObject({
    counts: { configured: 1, skipped: 1 },
    warnings: expect.arrayContaining([expect.stringContaining('typo')]),
  });
});

it('warns of a taint that a controller will put back', async () => {
  await stack.addNode('a');
  const { warnings } = await stack.run('untaint', { taints: ['node.kubernetes.io/unschedulable'] });
  expect(warnings).toEqual([expect.stringContaining('will put it back')]);
});

it('keeps exact counts and a capped list over many nodes and a failed attempt', async () => {
  const taints = [{ key: CONTROL_PLANE, effect: 'NoSchedule' }];
  await Promise.all(
    Array.from({ length: 80 }, (_, index) =>
      stack.kubelet.addNode({ name: `n${index}`, taints, machine: { gpus: 0 } }),
    ),
  );
  stack.proxy.inject(writeTo('/nodes/n5?'), answer(503), 1);
  const result = await stack.run('untaint');
  expect([result.counts.configured, result.counts.unchanged, result.changes.length, result.truncated]).toEqual([
    80,
    0,
    50,
    true,
  ]);
});

it('names the verb and resource that it may not use', async () => {
  await stack.addControlPlaneNode('cp');
  const run = await stack.begin('untaint', {
    cluster: { kubeconfig: stack.kubeconfigOf('waitForApi') },
    timeout: '2s',
  });
  expect(await failureOf(run)).toMatchObject({
    type: 'AccessDenied',
    message: expect.stringContaining('cannot patch resource "nodes"'),
  });
  expect((await run.status()).counts.configured).toBe(0);
});
