import { renameSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, describe, expect, it } from 'vitest';
import { killLaunched, slipway, until } from '../support/processes.js';
import { hang, swallowAnswer, writeTo } from '../support/proxy.js';
import { blocked, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false });
afterEach(killLaunched);

describe.each(['SIGKILL', 'SIGTERM'])('%s of the worker', (signal) => {
  it('in each step loses nothing', async () => {
    await stack.addControlPlaneNode('cp');
    const stops = [
      stack.proxy.inject(({ url }) => url === '/readyz', hang, 1),
      stack.proxy.inject(writeTo('/daemonsets'), swallowAnswer, 1),
      stack.proxy.inject(writeTo('/nodes/'), swallowAnswer, 1),
    ];
    let worker = await stack.startWorker();
    const run = await stack.begin('bringUp');
    for (const stop of stops) {
      await expect.poll(() => stop.finished).toBe(1);
      expect((await worker.kill(signal)).code).toBe(signal === 'SIGTERM' ? 0 : null);
      worker = await stack.startWorker();
    }
    expect((await run.result()).counts).toEqual({ created: 2, configured: 1, deleted: 0, unchanged: 0, skipped: 0 });
    expect([await stack.gpusOf('cp'), await stack.taintsOf('cp')]).toEqual(['4', []]);
    expect(stack.proxy.writes()).toHaveLength(3);
  });
});

it("keeps a step's deadline across a restart", async () => {
  const worker = await stack.startWorker();
  const run = await stack.begin('untaint', { timeout: '1h' });
  await blocked(run, 'NodeJoin');
  const pending = () => stack.pendingStep(run);
  const { deadline } = (await pending()).carried;
  await worker.kill('SIGTERM');
  await stack.startWorker();
  stack.proxy.reset();
  await expect.poll(() => stack.proxy.requests.length).toBeGreaterThan(0);
  await sleep(1200);
  expect(await pending()).toMatchObject({ attempt: 2, carried: { deadline } });
});

it('looks once more when the deadline passed while no worker ran', async () => {
  const worker = await stack.startWorker();
  const [lucky, unlucky] = await Promise.all(
    ['cp', 'absent'].map((name) => stack.begin('untaint', { nodes: [name], timeout: '3s' })),
  );
  await Promise.all([lucky, unlucky].map((run) => blocked(run, 'NodeJoin')));
  await worker.kill('SIGTERM');
  await stack.addControlPlaneNode('cp');
  expect(await lucky.status()).toMatchObject({
    stalled: expect.stringContaining('No Temporal worker'),
    steps: [{ waitingFor: 'a node named cp to join' }],
  });
  for (const run of [lucky, unlucky]) {
    const { deadline } = (await stack.pendingStep(run)).carried;
    await until(() => Date.now() > deadline, 'the deadline to pass');
  }
  await stack.startWorker();
  expect((await lucky.result()).counts.configured).toBe(1);
  expect(await failureOf(unlucky)).toMatchObject({ type: 'TimedOut', message: expect.stringContaining('absent') });
});

it('ends as cancelled, with its cordon lifted, when the cancel finds the worker dead', async () => {
  await stack.addNode('a');
  await stack.addPod('bare', 'a');
  const eviction = stack.proxy.inject(writeTo('/eviction'), hang);
  const worker = await stack.startWorker();
  const run = await stack.begin('drain', { nodes: ['a'], allowUnmanaged: true });
  await expect.poll(() => eviction.hits).toBe(1);
  await worker.kill();
  await run.cancel();
  await stack.startWorker();
  expect([(await failureOf(run)).name, (await stack.node('a')).spec.unschedulable]).toEqual([
    'RunCancelledError',
    undefined,
  ]);
});

it('goes on with an upgrade after a crash, one node at a time', async () => {
  const machines = await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
  const worker = await stack.startWorker();
  await stack.run('deployDevicePlugin', { minNodes: 2 });
  machines[0].isPulling = true;
  const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4' });
  await blocked(run, 'Gpus', 'Pulling');
  await worker.kill();
  await stack.startWorker();
  stack.proxy.reset();
  await expect.poll(() => stack.proxy.requests.some(({ url }) => url.includes('controllerrevisions'))).toBe(true);
  await sleep(300);
  expect([await stack.gpusOf('a'), await stack.gpusOf('b'), stack.proxy.writes()]).toEqual(['0', '4', []]);
  machines[0].isPulling = false;
  expect(await run.result()).toMatchObject({ gpuNodeCount: 2, counts: { configured: 1, deleted: 2 } });
});

it('resumes an embedded run when the killed command is run again', async () => {
  const env = { SLIPWAY_STATE_DIR: `${stack.dir}/state` };
  // The installer writes the kubeconfig only after the first start.
  const args = ['bring-up', '--kubeconfig', `${stack.dir}/late.yaml`, '--json'];
  const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
  const first = slipway(args, { env });
  await first.says('does not exist');
  renameSync(stack.kubeconfigOf('bringUp'), args[2]);
  await first.says('Pulling');
  await first.kill();
  machine.isPulling = false;

  const { code, stdout, stderr } = await slipway(args, { env }).done;
  expect([code, stderr]).toEqual([0, expect.stringContaining('Joined bring-up-')]);
  expect(JSON.parse(stdout).counts).toMatchObject({ created: 2, configured: 1 });
});
