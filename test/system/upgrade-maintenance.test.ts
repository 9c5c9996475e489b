// Maintenances and repairs begin on the worker of 0.2.0, whose nodes ask for their turns, and end on this commit's.
import proto from '@temporalio/proto';
import { afterEach, expect, it } from 'vitest';
import { Nodes } from '../../src/kube/objects.js';
import { addJob, finishJob, outcomesOf, REBOOT, rebootsOf } from '../support/maintenance.js';
import { killLaunched, until } from '../support/processes.js';
import { buildRelease } from '../support/release.js';
import { addGpuNodes, raiseXid } from '../support/repair.js';
import { blocked } from '../support/stack.js';
import { storedLines } from '../support/stored.js';
import { useStack } from '../support/use-stack.js';

const release = await buildRelease('0.2.0');
const stack = useStack({ worker: false, settings: ['limit.historyCount.suggestContinueAsNew=60'] });
afterEach(killLaunched);

const startReleasedWorker = (env) => stack.startWorker(env, release.main);
const cordons = (names) => Promise.all([...names].map((name) => stack.isCordoned(name)));

async function upgrade(releasedWorker, env) {
  await releasedWorker.kill('SIGTERM');
  await stack.startWorker(env);
}

async function activitiesOf(run) {
  const { events } = await stack.history(run);
  return events.flatMap((event) => event.activityTaskScheduledEventAttributes?.activityType.name ?? []);
}

it('finishes a maintenance with a node in its reboot, one that waits quietly, and a queue, across new histories', async () => {
  const quiet = { SLIPWAY_QUIET_AFTER: '2s' };
  const machines = await Promise.all(
    [...'abcde'].map((name) => stack.addNode(name, { bootMs: name === 'a' ? 15_000 : 0 })),
  );
  await Promise.all([addJob(stack, 'train-d', 'd'), addJob(stack, 'train-e', 'e')]);
  const worker = await startReleasedWorker(quiet);
  const run = await stack.begin('maintainNodes', { nodes: [...'abcde'], action: REBOOT });
  await Promise.all([blocked(run, 'Boot'), blocked(run, 'Jobs', 'default/train-d')]);
  await until(async () => (await stack.pendingStep({ id: `${run.id}/d` })).isIdle);
  await upgrade(worker, quiet);

  await expect.poll(() => rebootsOf(machines), { timeout: 60_000 }).toEqual([1, 1, 1, 0, 0]);
  expect((await (await stack.slipway.attach(`${run.id}/d`)).status()).steps.at(-1).waitReason).toBe('Jobs');
  await Promise.all([finishJob(stack, 'train-d'), finishJob(stack, 'train-e')]);
  expect((await run.result()).summary).toBe('Maintained 5 of 5 nodes');
  expect([rebootsOf(machines), await cordons('abcde')]).toEqual([Array(5).fill(1), Array(5).fill(false)]);
  const [start] = (await stack.history(run)).events;
  expect(start.workflowExecutionStartedEventAttributes.continuedExecutionRunId).not.toBe('');
});

it('finishes a repair that waits for a job', async () => {
  const worker = await startReleasedWorker();
  const machines = await addGpuNodes(stack, 'a');
  await addJob(stack, 'train', 'a');
  await raiseXid(stack, 'a', 79);
  const run = await stack.begin('repairGpu', { faultFor: '500ms' });
  await blocked(run, 'Jobs', 'default/train');
  await upgrade(worker);
  await finishJob(stack, 'train');
  expect([outcomesOf((await run.result()).nodes), rebootsOf(machines), await cordons('a')]).toEqual([
    ['a repaired'],
    [1],
    [false],
  ]);
});

it("takes an old maintenance that is reset to its start into the new code, with its node's cordon", async () => {
  const machine = await stack.addNode('a');
  await addJob(stack, 'train', 'a');
  const worker = await startReleasedWorker();
  const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
  await blocked(run, 'Jobs', 'default/train');
  await upgrade(worker);
  await stack.resetToStart(run);
  await blocked(run, 'NodeHeld');
  await finishJob(stack, 'train');
  await run.result();
  expect([machine.reboots, await cordons('a')]).toEqual([1, [false]]);
  expect(await activitiesOf({ id: `${run.id}/a` })).not.toContain('slipwayAwaitJobs');
});

it("gives an old roll-out's later clusters the new maintenance", async () => {
  await stack.addNode('a');
  const worker = await startReleasedWorker();
  const input = { nodes: ['a'], action: REBOOT };
  const run = await stack.begin('rollOut', {
    workflow: 'maintainNodes',
    input,
    clusters: stack.fleet(2),
    approveAfterCanary: true,
  });
  await until(async () => (await run.status()).state === 'paused');
  await upgrade(worker);
  await addJob(stack, 'train', 'a');
  await stack.kube.patch(Nodes, { name: 'a' }, { metadata: { annotations: { 'slipway.dev/maintenance': null } } });
  await run.approve();
  const child = await until(async () => (await run.status()).fleet.oldestRuns[0]);
  await expect.poll(() => activitiesOf({ id: child }).catch(() => [])).toContain('slipwayWatchNodes');
  await finishJob(stack, 'train');
  expect((await run.result()).succeeded).toBe(2);
});

it.each(storedLines('0.2.0', 'schedules'))(
  'runs and updates the stored schedule $scheduleId',
  async ({ scheduleId, schedule }) => {
    await stack.startWorker();
    await stack.addNode('a');
    const [payload] = schedule.action.startWorkflow.input.payloads;
    const input = JSON.parse(Buffer.from(payload.data, 'base64'));
    // The recorded kubeconfig is gone with its cluster.
    input.cluster = { kubeconfig: stack.kubeconfigOf('maintainCluster') };
    payload.data = Buffer.from(JSON.stringify(input)).toString('base64');
    const stored = proto.temporal.api.schedule.v1.Schedule.fromObject(schedule);
    await stack.client.workflowService.createSchedule({
      namespace: 'default',
      scheduleId,
      schedule: stored,
      requestId: scheduleId,
    });
    const handle = stack.client.schedule.getHandle(scheduleId);
    await handle.trigger();
    const { action } = await until(async () => (await handle.describe()).info.recentActions[0]);
    const { duties } = await (await stack.slipway.attach(action.workflow.workflowId)).result();
    expect(duties.map(({ duty }) => duty)).toEqual(Object.keys(input).filter((key) => key !== 'cluster'));
    expect(await stack.slipway.schedule(input, { id: scheduleId, every: '12h' })).toMatchObject({
      created: false,
      dropped: [],
    });
    await handle.delete();
  },
);
