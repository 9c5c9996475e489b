// Each need for a person is posted once, at once, whatever happens to the worker and the webhook.
import { mkdtempSync } from 'node:fs';
import { afterAll, afterEach, expect, it, vi } from 'vitest';
import { createActivities } from '../../src/activities/index.js';
import { addJob, finishJob, REBOOT } from '../support/maintenance.js';
import { withOwnWorker } from '../support/own-worker.js';
import { slipway, until } from '../support/processes.js';
import { addGpuNodes, raiseXid } from '../support/repair.js';
import { failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { startWebhook } from '../support/webhook.js';

const hook = await startWebhook();
const env = { SLIPWAY_NOTIFY_URL: hook.url };
const stack = useStack({ worker: env });
const setStatus = (status) => (hook.respond = (response) => response.writeHead(status).end());
afterEach(() => {
  setStatus(200);
  hook.requests.length = 0;
});
afterAll(() => hook.stop());

const told = () => hook.accepted().map(({ node = '', reason }) => `${node} ${reason}`.trim());
const hears = (...needs) => expect.poll(() => told().sort()).toEqual(needs);

/** `use` gets a function that waits for more passes. */
async function onSchedule(name, gpuRepair, use) {
  const cluster = { name, kubeconfig: stack.kubeconfigOf('admin') };
  const { id } = await stack.slipway.schedule(
    { cluster, gpuRepair: { faultFor: '200ms', ...gpuRepair } },
    { every: '1s' },
  );
  const schedule = stack.client.schedule.getHandle(id);
  const passes = async () => (await schedule.describe()).info.numActionsTaken;
  async function morePasses(count) {
    const before = await passes();
    await until(async () => (await passes()) > before + count, `${count} passes`, 60_000, 200);
  }
  await use(morePasses).finally(async () => {
    await schedule.delete();
    await until(async () => (await stack.slipway.list({ open: true })).length === 0, 'the last pass', 60_000, 200);
  });
}

it('tells of a node that never boots while another waits for its job, and shows it in status and list', async () => {
  const [lost] = await addGpuNodes(stack, 'ab');
  lost.bootMs = 3_600_000;
  await addJob(stack, 'train', 'b');
  await Promise.all([raiseXid(stack, 'a', 79), raiseXid(stack, 'b', 79)]);
  const run = await stack.begin('repairGpu', { faultFor: '200ms', timeout: '12s' });
  await until(async () =>
    (await stack.pods()).some(({ metadata, status }) => metadata.name.includes('reboot') && status.phase !== 'Pending'),
  );
  await stack.kubelet.setUp('a', false);
  await hears('a HandedOver');
  expect(hook.accepted()[0].text).toMatch(/a stays cordoned.* to boot.*"slipway return-nodes a"/);
  expect((await slipway(['status', run.id], { env: stack.env }).done).stdout).toMatch(
    /Needs attention[^]*a stays cordoned/,
  );
  await expect.poll(() => stack.slipway.list({ state: 'needs-attention', open: true })).toMatchObject([{ id: run.id }]);

  await finishJob(stack, 'train');
  expect((await run.result()).repaired).toBe(1);
  await stack.run('repairGpu');
  await failureOf(await stack.begin('cordon', { nodes: ['nobody'], timeout: '1s' }));
  await expect.poll(told).toEqual(['a HandedOver', expect.not.stringMatching(/^a |NeedsAttention/)]);
});

it('tells of a faulty node whose job has outlasted the repair', async () => {
  await addGpuNodes(stack, 'a');
  await addJob(stack, 'notebook', 'a');
  await raiseXid(stack, 'a', 79);
  await stack.run('repairGpu', { faultFor: '200ms', jobs: { timeout: '1s' } });
  await hears('a JobsStillRun');
  expect(hook.accepted()[0].text).toMatch(/a was not repaired.*default\/notebook/);
});

it('tells of a failed node while the maintenance continues', async () => {
  const [a] = await addGpuNodes(stack, 'ab');
  a.badGpu = 1;
  await addJob(stack, 'train', 'b');
  await stack.begin('maintainNodes', { nodes: ['a', 'b'], action: REBOOT, maxFailures: 1 });
  await hears('a NodeFailed');
});

it('tells of a fourth node beside three that have long been reported, and of one that fails again', async () => {
  await addGpuNodes(stack, 'abcde');
  for (const name of 'abc') await stack.kubelet.setUp(name, false);
  const down = (names) => [...names].map((name) => `${name} NodeNotReady`);
  await onSchedule('hidden', {}, async (morePasses) => {
    await hears(...down('abc'));
    await stack.kubelet.setUp('d', false);
    await morePasses(2);
    await hears(...down('abcd'));
    await stack.kubelet.setUp('a', true);
    await morePasses(2);
    await stack.kubelet.setUp('a', false);
    await hears(...down('aabcd'));
  });
});

it('posts one message for a storm, and one for many nodes with the same problem', async () => {
  await addGpuNodes(stack, 'abcdefghi');
  await Promise.all([...'abc'].map((name) => raiseXid(stack, name, 79)));
  await onSchedule('storm', {}, async (morePasses) => {
    await hears('TooManyFaulty');
    await morePasses(3);
    await hears('TooManyFaulty');
  });
  for (const name of 'defghi') await stack.kubelet.setUp(name, false);
  await stack.run('repairGpu', { nodes: [...'defghi'] });
  await hears('NodeNotReady', 'TooManyFaulty');
  expect(hook.accepted()[1].message).toContain('6 nodes have the same problem: d, e, f, g, h, i.');
});

it('delivers a message once, after the webhook has refused it and the worker was killed', async () => {
  await addGpuNodes(stack, 'ab');
  await raiseXid(stack, 'a', 54);
  setStatus(503);
  await onSchedule('lost', {}, async (morePasses) => {
    await until(() => hook.requests.length > 0);
    await stack.worker.kill();
    setStatus(200);
    stack.worker = await stack.startWorker(env);
    await hears('a HandedOver');
    await morePasses(3);
    await hears('a HandedOver');
  });
});

it('delivers on a worker that exports only documented workflows, and lists no run for that', async () => {
  vi.stubEnv('SLIPWAY_NOTIFY_URL', hook.url);
  setStatus(503);
  await withOwnWorker(stack, { activities: createActivities() }, async (taskQueue) => {
    await failureOf(await stack.begin('drain', { nodes: ['nobody'], timeout: '1s' }, { taskQueue }));
    await until(() => hook.requests.length > 0);
    await expect.poll(() => stack.slipway.list({ open: true })).toEqual([]);
    setStatus(200);
    await expect.poll(hook.accepted).toMatchObject([{ event: 'failed', workflow: 'drain' }]);
  });
});

it('delivers on the embedded server before the command ends, or else with the next command', async () => {
  const own = { ...env, SLIPWAY_STATE_DIR: mkdtempSync(`${stack.dir}/state-`) };
  const command = (...args) => slipway([...args, '--kubeconfig', stack.kubeconfigOf('admin')], { env: own }).done;
  const failing = ['nobody', '--timeout', '1s'];
  await command('cordon', ...failing);
  expect(hook.accepted()).toMatchObject([{ event: 'failed', workflow: 'cordon' }]);
  setStatus(503);
  expect((await command('uncordon', ...failing)).stderr).toContain('has not yet accepted 1 notification');
  setStatus(200);
  expect((await command('wait-for-api')).code).toBe(0);
  expect(hook.accepted().map(({ workflow }) => workflow)).toEqual(['cordon', 'uncordon']);
});
