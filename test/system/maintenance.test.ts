// Maintenances that take longer: GPUs, drivers, other runs, resets and long histories.
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { Modules } from '../../src/activities/cluster/gpus/stack/components.js';
import { createActivities } from '../../src/activities/index.js';
import { ANY_PATH } from '../../src/credentials/policy.js';
import { Budgets, nameOf, Nodes } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { driverOf, playKmm } from '../support/kmm.js';
import {
  addJob,
  endBoots,
  finishJob,
  outcomesOf,
  REBOOT,
  rebootsOf,
  recordOf,
  SLOW_BOOT,
} from '../support/maintenance.js';
import { entryFor, installKured, setKuredLock } from '../support/neighbours.js';
import { withOwnWorker } from '../support/own-worker.js';
import { slipway } from '../support/processes.js';
import { answer, before, writeTo } from '../support/proxy.js';
import { buildRelease } from '../support/release.js';
import { blocked, failureOf, GPU_LABEL, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, addWorkload, podsOn, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({
  kinds: [ReplicaSets, Budgets, Modules],
  settings: ['limit.historyCount.suggestContinueAsNew=60'],
});
const addNodes = (names, machine) => Promise.all([...names].map((name) => stack.addNode(name, machine)));
const begin = (names, input) => stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, ...input });
const cordons = (names) => Promise.all([...names].map((name) => stack.isCordoned(name)));

it('reopens a GPU node only with all its GPUs and a passed test, also in a retry', async () => {
  const [, b, c] = await addNodes('abc', { labels: GPU_LABEL, taints: ['team:NoSchedule'], gpus: 8 });
  await stack.run('deployDevicePlugin', { minNodes: 3, tolerations: ['team'] });
  b.afterBoot = { gpus: 7 };
  c.afterBoot = { cudaError: 'Failed to allocate device vector A (error code unknown error)!' };
  const input = { maxUnavailable: '100%', maxFailures: 2, timeout: '16s' };
  const run = await begin('abc', input);
  await failureOf(run);
  expect(await cordons('abc')).toEqual([false, true, true]);
  expect((await recordOf(stack, 'b')).reason).toContain('b to have 8 GPUs again (it has 7)');
  expect((await recordOf(stack, 'c')).reason).toContain('Failed to allocate');

  // The sentinel is gone, and b's count is 7 from the start.
  c.cudaError = undefined;
  await failureOf(await begin('bc', { ...input, action: { reboot: { onlyIfRequired: true } } }));
  expect([await cordons('abc'), rebootsOf(stack.machines)]).toEqual([
    [false, true, false],
    [1, 1, 1],
  ]);
});

it('waits for a person without the lock, and hears nodeDone only for a node that waits', async () => {
  await Promise.all(['a', 'b', 'c'].map((name) => stack.addControlPlaneNode(name)));
  const run = await begin('ab', { action: { manual: {} }, maxUnavailable: 2 });
  await blocked(run, 'Person', `node-done ${run.id} a`);
  expect([await stack.lock(), await cordons('ab')]).toEqual([undefined, [true, false]]);
  const nodeDone = (name) => slipway(['node-done', run.id, name], { env: stack.env }).done;
  expect((await nodeDone('b')).stderr).toContain('does not wait for manual work on b. The run waits for a');
  await stack.client.workflow.getHandle(run.id).signal('nodeDone', { node: 'b' });
  expect((await nodeDone('a')).code).toBe(0);
  await blocked(run, 'Person', `node-done ${run.id} b`);
  await run.cancel();
  await failureOf(run);
  expect([await cordons('ab'), (await recordOf(stack, 'b')).reason]).toEqual([
    [false, true],
    expect.stringContaining('cancelled'),
  ]);
});

it("takes an etcd node only while RKE2's other members are healthy", async () => {
  const labels = { 'node-role.kubernetes.io/etcd': 'true', 'node-role.kubernetes.io/control-plane': 'true' };
  const machines = ['a', 'b', 'c'].map(() => ({ gpus: 0 }));
  for (const [index, name] of ['a', 'b', 'c'].entries())
    await stack.kubelet.addNode({ name, labels, kubeletVersion: 'v1.34.3+rke2r1', machine: machines[index] });
  await stack.kubelet.setUp('c', false);
  const run = await begin('a');
  await says(run, 'no quorum. Bring back c');
  expect([await cordons('a'), await stack.lock()]).toEqual([[false], undefined]);
  await stack.kubelet.setUp('c', true);
  await run.result();
  await stack.kube.delete(Nodes, await stack.node('c'));
  expect((await failureOf(await begin('b'))).message).toContain('Add a member');
  expect(rebootsOf(machines)).toEqual([1, 0, 0]);
});

it('rides out the absence of the API while the only node reboots', async () => {
  const machine = await stack.addControlPlaneNode('a', SLOW_BOOT);
  const run = await begin('a');
  await blocked(run, 'Boot');
  await stack.plane.kill('kube-apiserver');
  await blocked(run, 'ConnectionFailed');
  await stack.plane.startApiServer();
  endBoots([machine]);
  await run.result();
  expect([rebootsOf([machine]), await cordons('a'), await stack.lock()]).toEqual([[1], [false], undefined]);
});

describe('maxUnavailable', () => {
  it("counts another run's drain", async () => {
    await addHeldNode(stack, 'a');
    const machines = await addNodes('b');
    const drain = await stack.begin('drain', { nodes: ['a'] });
    await blocked(drain, 'DisruptionBudget');
    const run = await begin('b');
    await blocked(run, 'Turn', ' a ');
    // A pause takes back a turn that could not begin.
    await run.pause();
    await expect.poll(async () => (await run.status()).nodes.running).toBe(0);
    await setBudget(stack, 'a', 0);
    await drain.result();
    expect([await cordons('b'), rebootsOf(machines)]).toEqual([[false], [0]]);
    await run.resume();
    await run.result();
  });

  it('holds between runs that start together, and across new histories', async () => {
    const names = 'abcdefghijkl';
    const machines = await addNodes(names, { bootMs: 300 });
    await addJob(stack, 'train', 'a', { seconds: 12 });
    let most = 0;
    stack.proxy.inject(writeTo('slipway-reboot-'), async ({ pass }) => {
      const active = (await Promise.all([...names].map((name) => recordOf(stack, name)))).filter(
        (record) => record?.state === 'active' && record.bootId,
      );
      most = Math.max(most, active.length);
      await pass();
    });
    const runs = await Promise.all(['abcdefgh', 'ij', 'kl'].map((own) => begin(own, { maxUnavailable: 2 })));
    const [{ nodes }] = await Promise.all(runs.map((run) => run.result()));
    expect([most, nodes.length, rebootsOf(machines)]).toEqual([2, 8, Array(12).fill(1)]);
    const [start] = (await stack.history(runs[0])).events;
    expect(start.workflowExecutionStartedEventAttributes.continuedExecutionRunId).not.toBe('');
  });
});

it('reboots no node twice after a reset of the whole run, or of the node', async () => {
  const machines = [await stack.addNode('a'), await stack.addNode('b', { bootMs: 4000 })];
  const run = await begin('ab');
  await blocked(run, 'Boot', '"b ');
  await stack.resetToStart({ id: `${run.id}/b` });
  await stack.resetToStart(run);
  expect(outcomesOf((await run.result()).nodes).sort()).toEqual(['a done', 'b done']);
  expect([rebootsOf(machines), await cordons('ab')]).toEqual([
    [1, 1],
    [false, false],
  ]);
});

it('drains what has landed during an uncordon while the write of its task was throttled', async () => {
  const machines = await addNodes('a');
  const uncordon = async (exchange) => (
    await addWorkload(stack, 'web', 1, { nodeName: 'a' }),
    await stack.kube.patch(
      ReplicaSets,
      { namespace: 'default', name: 'web' },
      { spec: { template: { spec: { nodeName: null } } } },
    ),
    await stack.setCordon('a', false),
    answer(429, '', { 'Retry-After': '0' })(exchange)
  );
  stack.proxy.inject(writeTo('slipway-reboot-'), uncordon, 1);
  const { warnings } = await (await begin('a')).result();
  expect([warnings, rebootsOf(machines)]).toEqual([[expect.stringContaining('cordoned it again')], [1]]);
  const order = stack.proxy.requests.flatMap(({ method, url, body, status }) =>
    method === 'POST' && status < 300 && !url.includes('dryRun')
      ? (/eviction|slipway-reboot/.exec(url + body)?.[0] ?? [])
      : [],
  );
  expect(order).toEqual(['eviction', 'slipway-reboot']);
});

it('keeps a node cordoned whose own run is reset and cancelled during its reboot', async () => {
  await stack.addNode('a', { bootMs: 60_000 });
  const run = await begin('a', { timeout: '10s' });
  await blocked(run, 'Boot');
  await stack.kubelet.setUp('a', false);
  await stack.resetToStart({ id: `${run.id}/a` });
  await run.cancel();
  await failureOf(run);
  await expect.poll(async () => (await recordOf(stack, 'a'))?.state).toBe('failed');
  expect(await cordons('a')).toEqual([true]);
});

it('reboots no node twice in the retry of a terminated run', async () => {
  const machines = await addNodes('ab');
  await addJob(stack, 'train', 'b');
  const run = await begin('ab');
  await expect.poll(async () => (await run.status()).nodes?.succeeded).toBe(1);
  await blocked(run, 'Jobs', 'default/train');
  await stack.terminate(run);
  await finishJob(stack, 'train');
  await (await run.retry()).result();
  expect([rebootsOf(machines), await cordons('ab')]).toEqual([
    [1, 1],
    [false, false],
  ]);
});

it('leaves no node waiting after a reset, whether the run goes on or is cancelled', async () => {
  const machines = await addNodes('ab');
  await Promise.all([addJob(stack, 'train-a', 'a'), addJob(stack, 'train-b', 'b')]);
  const run = await begin('ab', { jobs: { maxWaiting: 2 } });
  await Promise.all(['a', 'b'].map((name) => blocked(run, 'Jobs', `default/train-${name}`)));
  await run.pause();
  await finishJob(stack, 'train-a');
  await blocked(run, 'Turn');
  await stack.resetToStart(run);
  await run.resume();
  await expect.poll(async () => (await run.status()).nodes?.succeeded).toBe(1);
  await run.cancel();
  await failureOf(run);
  expect([rebootsOf(machines), await cordons('ab'), await recordOf(stack, 'b')]).toEqual([
    [1, 0],
    [false, false],
    null,
  ]);
});

it('tells its parent of a routine wait that lasts', async () => {
  await stack.addNode('a', { bootMs: 60_000 });
  const run = await begin('a');
  const query = () => stack.client.workflow.getHandle(run.id).query('progress');
  await expect
    .poll(async () => (await query()).steps.at(-1), { interval: 500, timeout: 45_000 })
    .toMatchObject({ target: 'a', waitReason: 'Boot' });
});

it('takes back a task that is still pulling its image when a job arrives', async () => {
  const machine = await stack.addNode('a', { isPulling: true });
  const run = await begin('a');
  await blocked(run, 'HostTask', 'Pulling');
  await stack.addPod('train', 'a', { restartPolicy: 'Never' });
  await expect.poll(() => podsOn(stack, 'a')).toEqual(['train']);
  machine.isPulling = false;
  await blocked(run, 'NodeBusy', 'default/train');
  await finishJob(stack, 'train');
  await run.result();
  expect(machine.reboots).toBe(1);
});

it('lifts no cordon that kured has begun to rely on', async () => {
  await addNodes('a');
  await addJob(stack, 'train', 'a');
  const run = await begin('a');
  await blocked(run, 'Jobs', 'default/train');
  await installKured(stack);
  await setKuredLock(stack, entryFor('a'));
  await run.cancel();
  await failureOf(run);
  expect([await cordons('a'), (await recordOf(stack, 'a'))?.reason]).toEqual([
    [true],
    expect.stringContaining('kured'),
  ]);
});

it("frees the lock of a node's run that was terminated in its drain", async () => {
  await addHeldNode(stack, 'a');
  await stack.addControlPlaneNode('b');
  const run = await begin('ab', { maxFailures: 1 });
  await blocked(run, 'DisruptionBudget');
  await stack.terminate({ id: `${run.id}/a` });
  await expect.poll(() => rebootsOf(stack.machines)).toEqual([0, 1]);
});

it('runs host pods under disk pressure', async () => {
  const [a] = await addNodes('a', { hasDiskPressure: true });
  await (await begin('a', { action: { run: { command: ['apt-get', 'clean'], onHost: true, reboot: true } } })).result();
  expect([a.commands, a.reboots]).toEqual([1, 1]);
});

it('runs under rollOut', async () => {
  const machines = await addNodes('ab');
  const input = { nodes: ['a', 'b'], action: REBOOT };
  const { counts } = await stack.run('rollOut', { workflow: 'maintainNodes', input, clusters: stack.fleet(1) });
  expect([rebootsOf(machines), counts.configured]).toEqual([[1, 1], 6]);
});

describe('a new driver version', () => {
  let kmm;
  const LEAN = { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false };
  const withDriver = (version, more) => ({ ...LEAN, driver: driverOf(version), ...more });
  const withoutCommand = (version) => ({ ...LEAN, driver: { ...driverOf(version), hostCommand: undefined } });
  const modules = async () =>
    (await stack.kube.list({ kind: Modules })).map(
      (one) => `${nameOf(one)} ${one.spec.moduleLoader.container.version}`,
    );
  const holdingGpu = { container: { command: ['sleep', '3600'], resources: { limits: { 'nvidia.com/gpu': 1 } } } };

  beforeAll(async () => {
    await installKind(stack, Modules, 'kmm-module.yaml');
    kmm = playKmm(stack);
  });
  afterAll(() => kmm.stop());

  it("moves the nodes of the release's Module over one at a time, after their jobs", async () => {
    await addNodes('ab', { labels: GPU_LABEL });
    await stack.worker.kill();
    const released = await stack.startWorker({}, (await buildRelease('0.1.0')).main);
    await stack.run('deployGpuStack', withoutCommand('580.1'));
    await released.kill();
    stack.worker = await stack.startWorker();
    kmm.log.length = 0;
    await stack.run('deployGpuStack', withDriver('580.1'));
    expect([await modules(), kmm.log]).toEqual([['gpu-driver undefined'], []]);

    await addJob(stack, 'train', 'a', holdingGpu);
    const plan = await stack.run('deployGpuStack', withDriver('590.1', { dryRun: true }));
    expect(plan.changes.at(-1).detail).toContain('Would drain a, b one after another');
    const keeper = await stack.begin('reconcileGpuStack', { name: 'gpu' });
    const run = await stack.begin('deployGpuStack', withDriver('590.1'));
    await blocked(run, 'ChildRun', 'driver-upgrade');
    await expect.poll(() => kmm.log).toEqual(['b: unload', 'b: load 590.1']);
    expect(await podsOn(stack, 'a')).toContain('train');
    await finishJob(stack, 'train');
    expect((await run.result()).ready).toBe(true);
    expect([await modules(), kmm.log.slice(2)]).toEqual([['gpu-kmod 590.1'], ['a: unload', 'a: load 590.1']]);
    expect([await cordons('ab'), await stack.taintsOf('a'), await stack.gpusOf('a')]).toEqual([
      [false, false],
      [],
      '4',
    ]);

    await stack.addNode('c', { labels: GPU_LABEL });
    await expect.poll(() => kmm.log.at(-1)).toBe('c: load 590.1');
    await stack.run('removeGpuStack', { name: 'gpu' });
    await keeper.result();
    expect(Object.keys((await stack.node('a')).metadata.labels).join()).not.toMatch(
      /slipway.dev\/.*driver|version-module/,
    );
  });

  it('runs no command on a node that has left the stack, and does not wait for its driver', async () => {
    const [a] = await addNodes('a', { labels: GPU_LABEL });
    await stack.run('deployGpuStack', withDriver('580.1'));
    const labels = Object.fromEntries(Object.keys(GPU_LABEL).map((key) => [key, null]));
    const relabel = () => stack.kube.patch(Nodes, { name: 'a' }, { metadata: { labels } });
    stack.proxy.inject(writeTo('"key":"slipway.dev/driver-upgrade"'), before(relabel), 1);
    const { message } = await stack.failureOf('deployGpuStack', withDriver('590.1'));
    expect([message, a.commands ?? 0]).toEqual([expect.stringContaining('no longer matches the nodeSelector'), 0]);
  });

  it('changes the libraries between the unload and the load, and only once it can get the image', async () => {
    const [a] = await addNodes('a', { labels: GPU_LABEL, kernel: '6.8.0-52-generic', missingImages: /590.1-6.8.0-52/ });
    await stack.run('deployGpuStack', withoutCommand('580.1'));
    kmm.log = [];
    stack.proxy.reset();
    expect((await stack.failureOf('deployGpuStack', withoutCommand('590.1'))).message).toContain('driver.hostCommand');
    expect(stack.proxy.writes()).toEqual([]);

    const { message } = await stack.failureOf('deployGpuStack', withDriver('590.1'));
    expect(message).toContain('a keeps its driver, because it cannot get registry.example.com/kmod:590.1-6.8.0-52');
    await stack.kube.patch(Nodes, { name: 'a' }, { spec: { taints: [{ key: 'new', effect: 'NoExecute' }] } });
    await sleep(500);
    await stack.kube.patch(Nodes, { name: 'a' }, { spec: { taints: null } });
    expect([kmm.log, await cordons('a')]).toEqual([[], [false]]);

    Object.assign(a, { missingImages: undefined, taskError: 'No such package' });
    expect((await stack.failureOf('deployGpuStack', withDriver('590.1'))).message).toContain('exit code 1');
    expect([kmm.log, await cordons('a')]).toEqual([['a: unload'], [true]]);
    a.taskError = undefined;
    await stack.run('deployGpuStack', withDriver('590.1'));
    expect([kmm.log, await cordons('a')]).toEqual([['a: unload', 'a: load 590.1'], [false]]);
    const command = ['env', 'DRIVER_VERSION=590.1', 'install-libraries'];
    expect(a.hostCommands).toMatchObject([1, 0].map((exitCode) => ({ command, exitCode })));
  });

  it('stops at the first node that cannot load it, and goes back', async () => {
    await addNodes('ab', { labels: GPU_LABEL });
    await stack.run('deployGpuStack', withDriver('580.1'));
    Object.assign(kmm, { log: [], brokenVersion: '590.1' });
    const { message } = await stack.failureOf(
      'deployGpuStack',
      withDriver('590.1', { driverUpgrade: { timeout: '12s' } }),
    );
    expect(message).toMatch(/a failed.*KMM to load the driver 590.1 on a/);
    expect([kmm.log, await cordons('ab'), await stack.gpusOf('b')]).toEqual([['a: unload'], [true, false], '4']);

    await stack.run('deployGpuStack', withDriver('580.1'));
    expect([kmm.log, await cordons('ab')]).toEqual([
      ['a: unload', 'a: load 580.1'],
      [false, false],
    ]);
  });

  it("is refused on a user's worker that lacks the maintenance workflows, which can still install one", async () => {
    await addNodes('a', { labels: GPU_LABEL });
    Object.assign(kmm, { log: [], brokenVersion: undefined });
    const failure = await withOwnWorker(stack, { activities: createActivities(ANY_PATH) }, async (taskQueue) => {
      const deploy = (version) =>
        stack.begin('deployGpuStack', withDriver(version, { devicePlugin: false }), { taskQueue });
      await (await deploy('580.1')).result();
      stack.proxy.reset();
      return failureOf(await deploy('590.1'));
    });
    expect(failure).toMatchObject({
      reason: 'NoMaintenanceWorkflow',
      message: expect.stringContaining('slipwayMaintainNode'),
    });
    expect([stack.proxy.writes(), kmm.log]).toEqual([[], ['a: load 580.1']]);
  });

  it('reaches no further node while the one that failed its test is unproved', async () => {
    const [a] = await addNodes('ab', { labels: GPU_LABEL });
    Object.assign(kmm, { log: [], brokenVersion: undefined });
    await stack.run('deployGpuStack', withDriver('580.1'));
    a.cudaError = 'CUDA driver version is insufficient';
    for (const round of ['first', 'retry'])
      expect((await stack.failureOf('deployGpuStack', withDriver('590.1'))).message, round).toContain('a failed');
    expect(kmm.log).not.toContain('b: unload');
  });
});
