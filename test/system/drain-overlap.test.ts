// Drains that meet people, controllers and other runs.
import { describe, expect, it } from 'vitest';
import { Budgets, Deployments, nameOf, Nodes } from '../../src/kube/objects.js';
import { before, writeTo } from '../support/proxy.js';
import { blocked, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, addWorkload, podsOn, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ kinds: [Deployments, ReplicaSets, Budgets] });
const on = (name) => ({ nodeSelector: { 'kubernetes.io/hostname': name } });
const evictions = () => stack.proxy.requests.filter((seen) => writeTo('/eviction')(seen) && seen.status < 300);
const marksOn = async (name) =>
  Object.keys((await stack.node(name)).metadata.annotations ?? {}).filter((key) =>
    /^slipway.dev\/(?!keep-off)/.test(key),
  );

/** A drain that has finished the empty node `a`, and waits for the budget `b`. */
async function waitingDrain(input = {}) {
  const [host] = await Promise.all([stack.addNode('a'), addHeldNode(stack, 'b')]);
  const run = await stack.begin('drain', { nodes: ['a', 'b'], ...input });
  await blocked(run, 'DisruptionBudget', 'default/b');
  return Object.assign(run, { host });
}

describe('a drain', () => {
  it('leaves a finished node that someone has uncordoned, and does not call it drained', async () => {
    const run = await waitingDrain({ maxParallel: 2 });
    await stack.setCordon('a', false);
    await addWorkload(stack, 'training', 1, on('a'));
    const training = await podsOn(stack, 'a');
    await setBudget(stack, 'b', 0);
    const { reason, message } = await failureOf(run);
    expect(await podsOn(stack, 'a')).toEqual(training);
    expect([reason, message]).toEqual([
      'WorkLeft',
      expect.stringMatching(/No longer drained: a.*Drained b: evicted 1 pod/),
    ]);
    expect((await run.status()).warnings).toContainEqual(expect.stringMatching(/No longer drained.*uncordoned a/));
    expect(await marksOn('a')).toEqual([]);
  });

  it('stops at once on an unfinished node that someone has uncordoned, and goes on with the others', async () => {
    await Promise.all(['a', 'b'].map((name) => addHeldNode(stack, name)));
    const run = await stack.begin('drain', { nodes: ['a', 'b'], timeout: '15s' });
    await blocked(run, 'DisruptionBudget', 'default/a');
    await stack.setCordon('a', false);
    await setBudget(stack, 'a', 0);
    await blocked(run, 'DisruptionBudget', 'default/b');
    expect(evictions()).toEqual([]);
    expect((await run.status()).warnings).toEqual([expect.stringContaining('uncordoned a')]);
    await setBudget(stack, 'b', 0);
    expect(await failureOf(run)).toMatchObject({ type: 'Conflict', reason: 'Uncordoned' });
    expect([evictions().length, await stack.isCordoned('a'), await marksOn('a'), await marksOn('b')]).toEqual([
      1,
      false,
      [],
      [],
    ]);
  });

  it('and a GPU test on a node that it has emptied both succeed', async () => {
    const run = await waitingDrain({ maxParallel: 2 });
    await stack.run('deployDevicePlugin', { minNodes: 2 });
    run.host.isPulling = true;
    const test = await stack.begin('verifyGpu', { nodes: ['a'] });
    await blocked(test, 'GpuTest', 'Pulling');
    await setBudget(stack, 'b', 0);
    expect((await run.result()).drainedNodes).toBe(2);
    run.host.isPulling = false;
    expect((await test.result()).passed).toBe(1);
  });

  it('waits for a GPU test that was there first', async () => {
    const host = await stack.addNode('a');
    await stack.run('deployDevicePlugin');
    host.isPulling = true;
    const test = await stack.begin('verifyGpu');
    await blocked(test, 'GpuTest', 'Pulling');
    const run = await stack.begin('drain', { nodes: ['a'] });
    await blocked(run, 'Eviction', 'slipway-verify');
    host.isPulling = false;
    expect([(await test.result()).passed, (await run.result()).evictedPods]).toEqual([1, 0]);
  });

  it.each([
    ['tolerates every taint', { tolerations: [{ operator: 'Exists' }] }, 1, 'toleration {operator: Exists}'],
    ['names its node', { nodeName: 'a' }, 2, 'by name'],
  ])('leaves the replacement of a pod that %s', async (_, pod, count, why) => {
    await stack.addNode('a', { stopDelayMs: 1000 });
    await addWorkload(stack, 'agent', 1, { kind: Deployments, ...pod });
    const run = await stack.begin('drain', { nodes: ['a'] });
    await expect.poll(async () => evictions().length > 3 || (await run.status()).state !== 'running').toBe(true);
    expect(evictions()).toHaveLength(count);
    expect(await run.result()).toMatchObject({ evictedPods: count, warnings: [expect.stringContaining(why)] });
  });

  it('says that a deleted Node is gone', async () => {
    await addHeldNode(stack, 'a');
    const run = await stack.begin('drain', { nodes: ['a'], timeout: '15s' });
    await blocked(run, 'DisruptionBudget');
    stack.proxy.reset();
    await stack.kube.delete(Nodes, await stack.node('a'));
    expect(await failureOf(run)).toMatchObject({ type: 'NotFound', message: expect.stringContaining('Node is gone') });
    expect(stack.proxy.requests.filter(({ url }) => url.startsWith('/api/v1/pods')).length).toBeLessThan(3);
  });

  it("gives a stuck node its own deadline, which the others' progress does not extend", async () => {
    const others = ['b', 'c', 'd', 'e', 'f', 'g'];
    await Promise.all([addHeldNode(stack, 'a'), ...others.map((name) => stack.addNode(name, { stopDelayMs: 1500 }))]);
    await Promise.all(others.map((name) => addWorkload(stack, name, 1, on(name))));
    const failure = await stack.failureOf('drain', { nodes: ['a', ...others], maxParallel: 2, timeout: '5s' });
    expect(failure).toMatchObject({ type: 'TimedOut', message: expect.stringContaining('budget default/a') });
    expect(evictions().length).toBeLessThan(others.length);
  });

  it('refuses a grace period that Kubernetes would overflow', async () => {
    const start = stack.run('drain', { nodes: ['a'], gracePeriodSeconds: 9_300_000_000 });
    await expect(start).rejects.toThrow('gracePeriodSeconds');
  });
});

describe('a node claim', () => {
  const claimOn = async (name) => JSON.parse((await stack.node(name)).metadata.annotations['slipway.dev/claim']);

  it('comes with the cordon, names its run, and goes when the run ends', async () => {
    const run = await waitingDrain();
    expect(await claimOn('b')).toMatchObject({
      workflowId: run.id,
      reason: 'drain',
      since: expect.stringMatching(/^2\d{3}-.*Z$/),
    });
    const writes = stack.proxy.requests.filter(writeTo('nodes/b'));
    expect(writes.map(({ body }) => /slipway.dev\/claim.*"unschedulable":true/.test(body))).toEqual([true]);
    await setBudget(stack, 'b', 0);
    await run.result();
    expect([await stack.isCordoned('b'), await marksOn('a'), await marksOn('b')]).toEqual([true, [], []]);
  });

  it.each([
    ['a second drain', () => stack.run('drain', { nodes: ['a'] })],
    ['the cordon workflow', () => stack.run('cordon', { nodes: ['a'] })],
    [
      'a person who lifted it and set their own',
      () => stack.setCordon('a', false).then(() => stack.setCordon('a', true)),
    ],
  ])('does not let a cancel lift a cordon that %s relies on', async (_, rely) => {
    const run = await waitingDrain();
    await rely();
    await run.cancel();
    await failureOf(run);
    expect([await stack.isCordoned('a'), await stack.isCordoned('b')]).toEqual([true, false]);
    expect([await marksOn('a'), await marksOn('b')]).toEqual([[], []]);
  });

  it.each([
    ['drain', { nodes: ['b'] }],
    ['uncordon', { nodes: ['b'] }],
    ['purgeNode', { node: 'b', drain: {} }],
  ])('makes %s wait and say for whom', async (workflow, input) => {
    const holder = await waitingDrain();
    const second = await stack.begin(workflow, input);
    await blocked(second, 'NodeHeld', holder.id);
    await setBudget(stack, 'b', 0);
    expect((await holder.result()).drainedNodes).toBe(2);
    await second.result();
  });

  it('of a closed run is taken over, and its cordon is not lifted', async () => {
    await stack.terminate(await waitingDrain());
    const next = await stack.begin('drain', { nodes: ['a', 'b'] });
    await blocked(next, 'DisruptionBudget');
    expect((await claimOn('b')).workflowId).toBe(next.id);
    await next.cancel();
    await failureOf(next);
    expect([await stack.isCordoned('b'), await marksOn('a'), await marksOn('b')]).toEqual([true, [], []]);
  });

  it('stops a purge whose drained node someone has put back in service', async () => {
    await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
    const reopen = before(() => stack.setCordon('a', false));
    const isAfterCordon = () => stack.proxy.requests.some(writeTo('nodes/a'));
    stack.proxy.inject(({ url }) => url.includes('kube-node-lease') && isAfterCordon(), reopen, 1);
    const run = await stack.begin('purgeNode', { node: 'a', drain: {} });
    expect(await failureOf(run)).toMatchObject({ type: 'Conflict', reason: 'Uncordoned' });
    expect(await marksOn('a')).toEqual([]);
  });
});

it('the cluster lock goes to the runs in their order of arrival, and past one that has left', async () => {
  const names = ['h', 'c', 'g', 'd', 'i', 'f', 'e'];
  const [holder] = await Promise.all([waitingDrain(), ...names.map((name) => stack.addNode(name))]);
  const runs = [];
  for (const name of names) {
    runs.push(await stack.begin('drain', { nodes: [name] }));
    await blocked(runs.at(-1), 'ClusterLock');
  }
  await stack.terminate(runs.splice(2, 1)[0]);
  stack.proxy.reset();
  await setBudget(stack, 'b', 0);
  await Promise.all([holder, ...runs].map((run) => run.result()));
  const written = new Set(stack.proxy.writes().flatMap((write) => /nodes\/([c-i])$/.exec(write)?.[1] ?? []));
  expect([...written]).toEqual(names.toSpliced(2, 1));
  expect(await stack.lock()).toBeUndefined();
});

it('an edit of nodes fails if someone has changed the first back before the last is written', async () => {
  await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
  async function changeBack() {
    await expect.poll(() => stack.isCordoned('a')).toBe(true);
    await stack.setCordon('a', false);
  }
  stack.proxy.inject(writeTo('nodes/b'), before(changeBack), 1);
  expect(await stack.failureOf('cordon', { nodes: ['a', 'b'] })).toMatchObject({
    type: 'Conflict',
    reason: 'Reverted',
  });
});

it('150 long labels fit on 300 nodes', async () => {
  const names = Array.from({ length: 300 }, (_, index) => `n${index}`);
  await Promise.all(names.map((name) => stack.kube.create(Nodes, { metadata: { name, labels: { pool: 'many' } } })));
  const keys = Array.from(
    { length: 150 },
    (_, index) => `${'p'.repeat(60)}.${'q'.repeat(60)}.example.com/${'k'.repeat(55)}${index}`,
  );
  const set = Object.fromEntries(keys.map((key) => [key, 'v'.repeat(63)]));
  const result = await stack.run('label', { nodeSelector: 'pool=many', set });
  expect(result.counts.configured).toBe(300);
  expect(JSON.stringify(result).length).toBeLessThan(100_000);
  expect((await stack.kube.list({ kind: Nodes, labelSelector: keys[149] })).map(nameOf)).toHaveLength(300);
});
