// After a pause, a cancel or a terminate, nothing new begins below that run.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { Modules } from '../../src/activities/cluster/gpus/stack/components.js';
import { Budgets } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { driverOf, playKmm } from '../support/kmm.js';
import { endBoots, REBOOT, rebootsOf, recordOf, SLOW_BOOT } from '../support/maintenance.js';
import { until } from '../support/processes.js';
import { answer, writeTo } from '../support/proxy.js';
import { addGpuNodes, raiseXid } from '../support/repair.js';
import { blocked, failureOf, GPU_LABEL, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets, Budgets, Modules] });
const COMMAND = { run: { command: ['update'] } };
const begin = (names, more) => stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, ...more });
const attach = (id) => until(() => stack.slipway.attach(id).catch(() => {}), id);
const taskPods = async () =>
  (await stack.pods('kube-system')).filter(({ metadata }) => metadata.name.startsWith('slipway-'));
const untilTaskPod = () => until(async () => (await taskPods())[0]?.status.containerStatuses, 'a task pod');
const withDriver = (version) => ({
  name: 'gpu',
  toolkit: false,
  dcgm: false,
  dcgmExporter: false,
  driver: driverOf(version),
});

function holdRequests(matches) {
  const rule = stack.proxy.inject(matches, ({ pass }) => until(() => rule.times === 0).then(pass));
  return rule;
}

describe('a task that is still pulling its image', () => {
  it.each([
    ['reboot', REBOOT],
    ['command', COMMAND],
  ])('is withdrawn by a cancel, if it is a %s', async (_, action) => {
    await stack.addNode('a', { isPulling: true });
    const run = await begin('a', { action });
    await untilTaskPod();
    await run.cancel();
    expect((await failureOf(run)).name).toBe('RunCancelledError');
    const { changes } = await run.status();
    expect([await taskPods(), await stack.isCordoned('a')]).toEqual([[], false]);
    expect(changes.map(({ detail }) => detail)).toEqual(['cordon', 'uncordon']);
  });

  it("is withdrawn after a terminate of the whole run, or of the node's own", async () => {
    await stack.addNode('a', { isPulling: true });
    for (const suffix of ['', '/a']) {
      const run = await begin('a', { action: COMMAND });
      await untilTaskPod();
      await stack.terminate({ id: run.id + suffix });
      await expect.poll(taskPods).toEqual([]);
      await failureOf(await attach(suffix ? run.id : `${run.id}/a`));
    }
  });

  it('is removed by the next maintenance, if no run was left to do that', async () => {
    const machine = await stack.addNode('a', { isPulling: true });
    const run = await begin('a', { action: COMMAND });
    await untilTaskPod();
    const [{ metadata }] = await taskPods();
    await Promise.all([run.id, `${run.id}/a`].map((id) => stack.terminate({ id })));
    const next = await begin('a');
    await expect.poll(async () => (await taskPods()).map((pod) => pod.metadata.name)).not.toContain(metadata.name);
    machine.isPulling = false;
    await next.result();
    expect([machine.reboots, machine.commands]).toEqual([1, undefined]);
  });
});

it('takes no node for a terminated run that was waiting for room', async () => {
  const machines = [await addHeldNode(stack, 'other'), await stack.addNode('a')];
  const drain = await stack.begin('drain', { nodes: ['other'] });
  await blocked(drain, 'DisruptionBudget');
  const run = await begin('a');
  await blocked(run, 'Turn');
  const own = await attach(`${run.id}/a`);
  await stack.terminate(run);
  await setBudget(stack, 'other', 0);
  expect((await failureOf(own)).name).toBe('RunCancelledError');
  expect([rebootsOf(machines), await stack.isCordoned('a')]).toEqual([[0, 0], false]);
});

it.each(['pause', 'terminate'])("starts no further node after a %s of the maintenance's roll-out", async (verb) => {
  const machines = await Promise.all([...'ab'].map((name) => stack.addNode(name, SLOW_BOOT)));
  const run = await stack.begin('rollOut', {
    workflow: 'maintainNodes',
    input: { nodes: ['a', 'b'], action: REBOOT },
    clusters: stack.fleet(1),
  });
  await until(() => stack.isCordoned('a'));
  const child = await attach((await run.status()).fleet.oldestRuns[0]);
  await blocked(child, 'Boot');
  await (verb === 'pause' ? run.pause() : stack.terminate(run));
  if (verb === 'pause') await expect.poll(async () => (await child.status()).state).toBe('paused');
  endBoots(machines);
  await until(async () => !(await stack.isCordoned('a')));
  await sleep(1500);
  expect([rebootsOf(machines), await stack.isCordoned('b')]).toEqual([[1, 0], false]);
  if (verb === 'terminate') return;
  await run.resume();
  await run.result();
  expect(rebootsOf(machines)).toEqual([1, 1]);
});

it('gets past the child of a roll-out that was paused and then terminated', async () => {
  const machines = await Promise.all([...'ab'].map((name) => stack.addNode(name, SLOW_BOOT)));
  const run = await stack.begin('rollOut', {
    workflow: 'maintainNodes',
    input: { nodes: ['a', 'b'], action: REBOOT },
    clusters: stack.fleet(1),
  });
  await until(() => stack.isCordoned('a'));
  const child = await attach((await run.status()).fleet.oldestRuns[0]);
  await blocked(child, 'Boot');
  await run.pause();
  await expect.poll(async () => (await child.status()).state).toBe('paused');
  endBoots(machines);
  await expect.poll(() => child.status()).toMatchObject({ state: 'paused', nodes: { succeeded: 1 } });
  await stack.terminate(run);
  await (await run.retry()).result();
  expect(rebootsOf(machines)).toEqual([1, 1]);
});

it('keeps the order of the pauses that come before a maintenance has begun', async () => {
  const machine = await stack.addNode('a');
  const survey = holdRequests(({ url }) => url.includes('/nodes'));
  const run = await begin('a');
  for (const signal of ['pause', 'resume', 'pause']) await stack.client.workflow.getHandle(run.id).signal(signal);
  survey.lift();
  await expect.poll(async () => (await run.status()).nodes?.left).toBe(1);
  expect([(await run.status()).state, rebootsOf([machine])]).toEqual(['paused', [0]]);
});

it('pauses the children that a roll-out had before its reset', async () => {
  await Promise.all([stack.addNode('a', SLOW_BOOT), stack.addNode('b')]);
  const [canary, other] = stack.fleet(2);
  const clusters = [{ ...canary, input: { nodes: ['b'], action: REBOOT } }, other];
  const run = await stack.begin('rollOut', {
    workflow: 'maintainNodes',
    input: { nodes: ['a'], action: REBOOT },
    clusters,
  });
  await until(() => stack.isCordoned('a'));
  const child = await attach((await run.status()).fleet.oldestRuns[0]);
  holdRequests(({ url }) => url.includes(`/${canary.name}/`));
  await stack.resetToStart(run);
  await run.pause();
  await expect.poll(async () => (await child.status()).state).toBe('paused');
  endBoots(stack.machines);
});

it.each(['pause', 'terminate'])('starts no repair after a %s of the roll-out of a pass', async (verb) => {
  await addGpuNodes(stack, 'a');
  await raiseXid(stack, 'a', 79);
  const survey = holdRequests(({ url }) => url.includes('/nodes'));
  const input = { gpuRepair: { faultFor: '500ms' } };
  const run = await stack.begin('rollOut', { workflow: 'maintainCluster', input, clusters: stack.fleet(1) });
  await until(() => survey.hits > 0);
  const child = await attach((await run.status()).fleet.oldestRuns[0]);
  await (verb === 'pause' ? run.pause() : stack.terminate(run));
  const isPause = (event) => event.workflowExecutionSignaledEventAttributes?.signalName === 'pause';
  if (verb === 'pause') await until(async () => (await stack.history(child)).events.some(isPause));
  survey.lift();
  await (verb === 'pause' ? blocked(child, 'Person', 'resume') : failureOf(child));
  if (verb === 'pause') await stack.terminate(run).then(() => failureOf(child));
  expect(textOf(await stack.history(child))).not.toContain('gpu-repair-');
});

it('changes no driver in a scheduled pass', async () => {
  await installKind(stack, Modules, 'kmm-module.yaml');
  const kmm = playKmm(stack);
  await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployGpuStack', withDriver('580.1'));
  await stack.addNode('b', { labels: GPU_LABEL, taints: ['starting:PreferNoSchedule'] });
  const gpu = { gpuStack: withDriver('570.1'), taints: ['starting'] };
  const { message } = await stack.failureOf('maintainCluster', { gpu }).finally(() => kmm.stop());
  expect([message, await recordOf(stack, 'a')]).toEqual([expect.stringContaining('deploy-gpu-stack'), null]);
});

it('upgrades no further driver after a terminate of the deploy', async () => {
  await installKind(stack, Modules, 'kmm-module.yaml');
  const kmm = playKmm(stack);
  await Promise.all([...'ab'].map((name) => stack.addNode(name, { labels: GPU_LABEL })));
  await stack.run('deployGpuStack', withDriver('580.1'));
  const run = await stack.begin('deployGpuStack', withDriver('590.1'));
  await until(() => stack.isCordoned('a'));
  await stack.terminate(run);
  stack.proxy.reset();
  await failureOf(await attach(`${run.id}/driver-upgrade`));
  await kmm.stop();
  expect(stack.proxy.writes().filter((write) => write.endsWith('/nodes/b'))).toEqual([]);
});

it('unloads no driver after a cancel during the pull of the new one', async () => {
  await installKind(stack, Modules, 'kmm-module.yaml');
  const kmm = playKmm(stack);
  await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployGpuStack', withDriver('580.1'));
  const hasCordoned = () => stack.proxy.requests.some(writeTo('"unschedulable":true'));
  const pull = holdRequests(({ method, url }) => method === 'DELETE' && url.includes('pull-driver') && hasCordoned());
  const run = await stack.begin('deployGpuStack', withDriver('590.1'));
  await until(() => pull.hits);
  await run.cancel();
  const isCancel = (event) => event.workflowExecutionCancelRequestedEventAttributes;
  await until(async () => (await stack.history({ id: `${run.id}/driver-upgrade/a` })).events.some(isCancel));
  pull.lift();
  await failureOf(run);
  await kmm.stop();
  expect([kmm.log, await stack.isCordoned('a')]).toEqual([['a: load 580.1'], false]);
});

it('keeps a repair paused into its next round', async () => {
  const [a] = await addGpuNodes(stack, 'a', { bootMs: 1500 });
  a.afterBoot = {
    cudaError: 'Failed to copy vector C from device to host (error code uncorrectable ECC error encountered)!',
  };
  await raiseXid(stack, 'a', 79);
  const run = await stack.begin('repairGpu', { faultFor: '500ms' });
  await until(() => a.reboots);
  await run.pause();
  await until(async () => (await recordOf(stack, 'a'))?.state === 'failed');
  await sleep(5000);
  expect([(await run.status()).state, a.reboots]).toEqual(['paused', 1]);
});

describe('a clean-up', () => {
  async function cancelledInOutage() {
    await addHeldNode(stack, 'a');
    const run = await stack.begin('drain', { nodes: ['a'] });
    await blocked(run, 'DisruptionBudget');
    const outage = stack.proxy.inject(() => true, answer(503));
    await run.cancel();
    return { run, outage };
  }

  it('outlasts an outage that is longer than its own timeout', async () => {
    const { run, outage } = await cancelledInOutage();
    await sleep(33_000);
    outage.lift();
    await failureOf(run);
    expect([await stack.isCordoned('a'), await stack.lock()]).toEqual([false, undefined]);
  });
});

it('frees the cluster lock while a failed run waits for a person', async () => {
  await Promise.all([addHeldNode(stack, 'a'), stack.addNode('b')]);
  const run = await stack.begin('drain', { nodes: ['a'], timeout: '1s', pauseOnFailure: '8h' });
  await expect.poll(async () => (await run.status()).state).toBe('paused');
  await stack.run('drain', { nodes: ['b'], timeout: '5s' });
  await setBudget(stack, 'a', 0);
  expect((await (await run.retry()).result()).drainedNodes).toBe(1);
});

it('backs off while the API server fails, and then goes on', async () => {
  await addHeldNode(stack, 'a');
  const run = await stack.begin('drain', { nodes: ['a'] });
  await blocked(run, 'DisruptionBudget');
  const outage = stack.proxy.inject(() => true, answer(500));
  stack.proxy.dropConnections();
  await sleep(5000);
  const before = outage.hits;
  await sleep(4000);
  // A drain has five watches.
  expect((outage.hits - before) / 4).toBeLessThanOrEqual(5);
  outage.lift();
  await setBudget(stack, 'a', 0);
  await run.result();
});
