import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { Budgets, DaemonSets, nameOf, Pods } from '../../src/kube/objects.js';
import { addJob, finishJob, REBOOT } from '../support/maintenance.js';
import { slipway, until } from '../support/processes.js';
import { answer, isWrite } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL, says } from '../support/stack.js';
import { usageOf } from '../support/temporal-usage.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, podsOn, ReplicaSets, setBudget } from '../support/workloads.js';

const QUIET = { SLIPWAY_QUIET_AFTER: '3s' };
const stack = useStack({ worker: QUIET, kinds: [ReplicaSets, Budgets] });

const becomesIdle = (run) => until(async () => (await stack.pendingStep(run)).isIdle, 'a quiet wait', 20_000, 200);
const describe = ({ id }) => stack.client.workflow.getHandle(id).describe();
const timeoutOf = async (run) =>
  Number((await describe(run)).raw.pendingActivities[0]?.activityOptions.heartbeatTimeout.seconds);

async function quietDrain(input = {}) {
  await addHeldNode(stack, 'a');
  const run = await stack.begin('drain', { nodes: ['a'], ...input });
  await blocked(run, 'DisruptionBudget');
  await becomesIdle(run);
  return run;
}

it('sends no heartbeat and no eviction while a budget stays shut, and acts when it opens', async () => {
  const run = await quietDrain();
  // The poll that was set before the quiet.
  await sleep(3500);
  const [before, { attempt }] = [await usageOf(stack), await stack.pendingStep(run)];
  stack.proxy.reset();
  // Longer than the usual heartbeat timeout, and than the SDK's own margin on it.
  await sleep(12_000);
  expect(before.actions).toBeGreaterThan(0);
  expect((await usageOf(stack)).actions - before.actions).toBeLessThanOrEqual(1);
  expect(stack.proxy.requests.filter(isWrite)).toEqual([]);
  expect(await stack.pendingStep(run)).toMatchObject({ attempt, isIdle: true });

  await setBudget(stack, 'a', 0);
  expect(await run.result()).toMatchObject({ drainedNodes: 1, counts: { configured: 1, deleted: 1 } });
});

it('cancels a quiet step without its worker, reports its changes, and evicts nothing afterwards', async () => {
  const run = await quietDrain();
  const pods = await podsOn(stack, 'a');
  await run.cancel();
  expect((await failureOf(run)).name).toBe('RunCancelledError');
  const { events } = await stack.history(run);
  const scheduled = events.map((event) => event.activityTaskScheduledEventAttributes?.activityType.name);
  expect(scheduled).toContain('slipwayCancelIdleSteps');
  const cancelled = events.find((event) => event.activityTaskCanceledEventAttributes);
  // The step's own cancel would not have this field.
  expect(Buffer.from(cancelled.activityTaskCanceledEventAttributes.details.payloads[0].data).toString()).toContain(
    '"isIdle":true',
  );
  expect((await run.status()).steps[0].counts.configured).toBe(1);
  expect(await stack.isCordoned('a')).toBe(false);

  // The attempt still watches, and has not heard of the cancel.
  await stack.setCordon('a', true);
  await setBudget(stack, 'a', 0);
  await sleep(2000);
  expect(await podsOn(stack, 'a')).toEqual(pods);
});

it('takes the short heartbeat timeout back at a change, and becomes quiet again, with its first deadline', async () => {
  const run = await stack.begin('waitForApi', { minReadyNodes: 2 });
  await becomesIdle(run);
  const { deadline } = (await stack.pendingStep(run)).carried;
  expect(await timeoutOf(run)).toBe(80);
  const shortened = until(async () => (await timeoutOf(run)) === 5);
  await Promise.all([stack.addNode('a'), shortened, says(run, '1 so far')]);
  await becomesIdle(run);
  expect(await stack.pendingStep(run)).toMatchObject({ attempt: 1, carried: { deadline } });
  // Each timeout is the one that its activity was scheduled with, so no server can refuse it.
  const scheduled = (await stack.history(run)).events.flatMap(
    (event) => event.activityTaskScheduledEventAttributes ?? [],
  );
  expect(scheduled.map(({ heartbeatTimeout }) => Number(heartbeatTimeout.seconds))).toEqual([5, 80, 5, 80]);
});

it('keeps probing an API server that is down, and keeps its deadline', async () => {
  const down = stack.proxy.inject(() => true, answer(503));
  const run = await stack.begin('waitForApi', { timeout: '15s' });
  await becomesIdle(run);
  const { hits } = down;
  await until(() => down.hits >= hits + 3);
  expect(await failureOf(run)).toMatchObject({ type: 'TimedOut', message: expect.stringContaining('after 15s') });
});

it('repairs a GPU stack from a quiet wait, with long watches', async () => {
  await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployGpuStack', { name: 'gpu', toolkit: { settle: '1s' } });
  const run = await stack.begin('reconcileGpuStack', { name: 'gpu' });
  await becomesIdle(run);
  await until(() => stack.proxy.requests.some(({ url }) => url.includes('timeoutSeconds=300')));
  const exporter = (await stack.kube.list({ kind: DaemonSets })).find(({ metadata }) => /exporter/.test(metadata.name));
  await stack.kube.delete(DaemonSets, exporter);
  await until(
    async () => (await stack.kube.find(DaemonSets, exporter.metadata))?.metadata.uid !== exporter.metadata.uid,
  );
  await until(() => stack.kube.find(DaemonSets, exporter.metadata));
});

it("waits quietly for a job, and hands the wait on at a worker's shutdown", async () => {
  const machine = await stack.addNode('a');
  await addJob(stack, 'training', 'a');
  const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT, verify: false });
  await blocked(run, 'Jobs', 'training');
  await becomesIdle(run);
  await stack.worker.kill('SIGTERM');
  stack.worker = await stack.startWorker(QUIET);
  await finishJob(stack, 'training');
  await run.result();
  expect(machine.reboots).toBe(1);
});

it('keeps its task pods when a step continues quietly', async () => {
  const machine = await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployDevicePlugin');
  const created = () =>
    stack.proxy.requests.filter(({ method, url }) => method === 'POST' && /\/pods\?(?!.*dryRun)/.test(url));
  const podNames = async () => (await stack.kube.list({ kind: Pods, labelSelector: 'slipway.dev/step' })).map(nameOf);

  machine.isPulling = true;
  const test = await stack.begin('verifyGpu');
  await becomesIdle(test);
  expect(await podNames()).toHaveLength(1);
  machine.isPulling = false;
  expect((await test.result()).passed).toBe(1);

  stack.proxy.reset();
  await stack.run('maintainNodes', { nodes: ['a'], action: { run: { command: ['sleep', '7'] } }, verify: false });
  expect(created()).toHaveLength(1);
});

it('never becomes quiet with the setting "never", and refuses a setting that is no duration', async () => {
  await stack.worker.kill('SIGTERM');
  stack.worker = await stack.startWorker({ SLIPWAY_QUIET_AFTER: 'never' });
  const run = await stack.begin('waitForApi', { minReadyNodes: 1 });
  await sleep(5000);
  expect(await stack.pendingStep(run)).toMatchObject({ attempt: 1, isIdle: false });
  const refused = await slipway(['worker'], { env: { ...stack.env, SLIPWAY_QUIET_AFTER: 'soon' } }).done;
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('SLIPWAY_QUIET_AFTER must be a duration') });
});
