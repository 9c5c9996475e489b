// Each run starts on a released worker, which is then killed, and ends on this commit's.
import { renameSync } from 'node:fs';
import { afterEach, describe, expect, it } from 'vitest';
import { Budgets, DaemonSets } from '../../src/kube/objects.js';
import { killLaunched, launch, slipway } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { buildRelease } from '../support/release.js';
import { GPU_LABEL, says } from '../support/stack.js';
import { RELEASES } from '../support/stored.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ worker: false, kinds: [ReplicaSets, Budgets] });
afterEach(killLaunched);

describe.each(Object.keys(RELEASES))('from %s, the new worker', async (version) => {
  const release = await buildRelease(version);
  const releasedCommand = (args, options) => launch(process.execPath, [release.main, ...args], options);
  const startReleasedWorker = () => stack.startWorker({}, release.main);

  /** Resolves once the current worker has taken over the run's step, and has sent a heartbeat of its own. */
  async function upgrade(releasedWorker, run, blocker) {
    await expect.poll(async () => (await stack.pendingStep(run)).waitingFor ?? '').toContain(blocker);
    await releasedWorker.kill();
    const before = await stack.pendingStep(run);
    await stack.startWorker();
    // The last attempt's heartbeat stays until the next one sends its own.
    await expect
      .poll(() => stack.pendingStep(run))
      .toMatchObject({ attempt: expect.toSatisfy((attempt) => attempt > before.attempt), hasHeartbeat: true });
    const resumed = { carried: { version: 1 }, waitingFor: expect.stringContaining(blocker) };
    await expect.poll(() => stack.pendingStep(run)).toMatchObject(resumed);
    const after = await stack.pendingStep(run);
    expect(after.carried.deadline, 'the deadline').toBe(before.carried.deadline);
    expect(after.report.changes, 'the changes so far').toEqual(before.report.changes);
  }

  it('finishes a bring-up', async () => {
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const worker = await startReleasedWorker();
    const run = await stack.begin('bringUp', { verify: {} });
    await upgrade(worker, run, 'nvidia.com/gpu on 1 node');
    machine.isPulling = false;
    expect(await run.result()).toMatchObject({ verify: { passed: 1 }, counts: { created: 2, configured: 1 } });
    expect(await stack.taintsOf('cp')).toEqual([]);
  });

  it("finishes a drain that a budget blocks, and frees the release's lock", async () => {
    await stack.addNode('a');
    await addWorkload(stack, 'db', 1);
    await addWorkload(stack, 'web', 2);
    await setBudget(stack, 'db', 1);
    const worker = await startReleasedWorker();
    const run = await stack.begin('drain', { nodes: ['a'] });
    await upgrade(worker, run, '1 pod to leave a');
    expect((await stack.lock()).spec.holderIdentity).toBe(run.id);

    await setBudget(stack, 'db', 0);
    expect(await run.result()).toMatchObject({ evictedPods: 3, counts: { configured: 1 } });
    expect(await podsOn(stack, 'a')).toEqual([]);
    expect(await stack.lock()).toBeUndefined();
  });

  it("lifts the release's cordon when its drain is cancelled", async () => {
    await stack.addNode('a');
    await addWorkload(stack, 'db', 1);
    await setBudget(stack, 'db', 1);
    const worker = await startReleasedWorker();
    const run = await stack.begin('drain', { nodes: ['a'] });
    await upgrade(worker, run, 'budget');
    await run.cancel();
    await expect(run.result()).rejects.toThrow('cancelled');
    expect((await stack.node('a')).spec.unschedulable).toBeUndefined();
  });

  it('finishes a half-done plugin upgrade, and takes no second node down meanwhile', async () => {
    const [, b] = await Promise.all(['a', 'b', 'c'].map((name) => stack.addNode(name)));
    const worker = await startReleasedWorker();
    await stack.run('deployDevicePlugin', { minNodes: 3 });
    b.isPulling = true;
    const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4' });
    await says(run, 'Pulling');
    // Only the saved state says that this upgrade took b down.
    await stack.kubelet.setUp('b', false);
    await upgrade(worker, run, 'on b (1 upgraded, 1 to go)');
    expect(await stack.gpusOf('c')).toBe('4');

    b.isPulling = false;
    await stack.kubelet.setUp('b', true);
    expect(await run.result()).toMatchObject({ gpuNodeCount: 3, counts: { configured: 1, deleted: 3 } });
    expect((await stack.plugin()).spec.updateStrategy.type).toBe('RollingUpdate');
  });

  it('finishes a roll-out', async () => {
    const slow = stack.proxy.inject(({ url }) => url.includes('/c1/'), answer(503));
    const worker = await startReleasedWorker();
    const run = await stack.begin('rollOut', {
      workflow: 'waitForApi',
      clusters: stack.fleet(4, 'waitForApi'),
      maxParallel: 1,
    });
    await expect.poll(() => slow.hits).toBeGreaterThan(0);
    await upgrade(worker, { id: (await run.status()).fleet.oldestRuns[0] }, '503');
    slow.lift();
    expect((await run.result()).succeeded).toBe(4);
  });

  it("keeps the release's GPU stack without rewriting it, repairs it, and removes it", async () => {
    await stack.addNode('a', { labels: GPU_LABEL });
    const worker = await startReleasedWorker();
    await stack.run('deployGpuStack', { name: 'gpu', toolkit: { settle: '1s' } });
    const run = await stack.begin('reconcileGpuStack', { name: 'gpu' });
    stack.proxy.reset();
    await upgrade(worker, run, 'a change');
    expect(stack.proxy.writes()).toEqual([]);

    const dcgm = () => stack.kube.find(DaemonSets, { namespace: 'kube-system', name: 'gpu-dcgm' });
    const deleted = await dcgm();
    await stack.kube.delete(DaemonSets, deleted);
    await expect.poll(async () => (await dcgm())?.spec).toEqual(deleted.spec);
    await stack.run('removeGpuStack', { name: 'gpu' });
    expect((await run.result()).summary).toBe('gpu is being removed');
    expect(await stack.pods()).toEqual([]);
  });

  it("opens the release's embedded state: its closed runs, and one that was killed", async () => {
    const env = { SLIPWAY_STATE_DIR: `${stack.dir}/state-${version}` };
    const kubeconfig = `${stack.dir}/embedded.yaml`;
    renameSync(stack.kubeconfigOf('bringUp'), kubeconfig);
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    await releasedCommand(['wait-for-api', '--kubeconfig', kubeconfig, '--id', 'closed'], { env }).done;
    const args = ['bring-up', '--kubeconfig', kubeconfig, '--json'];
    const killed = releasedCommand(args, { env });
    await killed.says('Pulling');
    await killed.kill();
    machine.isPulling = false;

    const resumed = await slipway(args, { env }).done;
    expect(resumed).toMatchObject({ code: 0, stderr: expect.stringContaining('Joined bring-up-') });
    expect(JSON.parse(resumed.stdout).counts).toMatchObject({ created: 2, configured: 1 });
    const closed = await slipway(['status', 'closed', '--json'], { env }).done;
    expect(JSON.parse(closed.stdout)).toMatchObject({ workflow: 'waitForApi', state: 'completed' });
  });

  it("opens a kubeconfig that the release sealed, with the release's key file", async () => {
    const keyFile = `${stack.dir}/${version}.key`;
    const publicKey = (await releasedCommand(['keygen', '--out', keyFile]).done).stdout.trim();
    const sealing = releasedCommand(['seal', '--kubeconfig', stack.kubeconfigOf('waitForApi'), '--to', publicKey]);
    const sealed = (await sealing.done).stdout.trim();
    await stack.startWorker({ SLIPWAY_SEAL_KEY_FILE: keyFile });
    expect((await stack.run('waitForApi', { cluster: { sealed } })).server).toBe(stack.proxy.url);
  });
});
