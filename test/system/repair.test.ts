import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { nameOf, Nodes, Pods } from '../../src/kube/objects.js';
import { dcgmReport } from '../support/dcgm.js';
import { addJob, endBoots, finishJob, outcomesOf, rebootsOf, recordOf, SLOW_BOOT } from '../support/maintenance.js';
import { until } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { addGpuNodes, raiseXid, repairRecordOf, reportCondition } from '../support/repair.js';
import { blocked, GPU_LABEL } from '../support/stack.js';
import { QUICK } from '../support/timings.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets] });
const begin = (input) => stack.begin('repairGpu', { faultFor: '500ms', ...input });
const repair = async (input) => (await begin(input)).result();
const cordons = (names) => Promise.all([...names].map((name) => stack.isCordoned(name)));
const pluginOn = async (name) => (await stack.pods('kube-system')).find(({ spec }) => spec.nodeName === name);
const GPU_MISSING = { type: 'GPUMissing', status: 'True', reason: 'GPUMissing' };

async function writesOf(work) {
  stack.proxy.reset();
  await work();
  return stack.proxy.writes();
}

describe('a repair', () => {
  it('takes the cheapest step for each node, and first says so in a dry run', async () => {
    const machines = await addGpuNodes(stack, 'abc');
    await Promise.all([raiseXid(stack, 'a', 69), raiseXid(stack, 'b', 79)]);
    await Promise.all([addJob(stack, 'train-a', 'a'), addJob(stack, 'train-b', 'b')]);
    const { findings } = await stack.run('diagnoseGpu');
    expect(findings.map(({ nodes, xid, action, gpu }) => [nodes, xid, action, gpu])).toEqual([
      [['a'], 69, 'restartPlugin', expect.stringMatching(/^GPU-/)],
      [['b'], 79, 'reboot', expect.stringMatching(/^GPU-/)],
    ]);
    expect((await repair({ dryRun: true })).changes.map(({ detail }) => detail)).toEqual([
      expect.stringMatching(/^restart the plugin: Xid 69/),
      expect.stringMatching(/^reboot: Xid 79 .* fallen off the bus/),
    ]);
    expect(await cordons('abc')).toEqual([false, false, false]);

    const run = await begin();
    await blocked(run, 'Jobs', 'default/train-b');
    await expect.poll(() => Promise.all([stack.gpusOf('a'), cordons('ab')])).toEqual(['4', [false, true]]);
    await finishJob(stack, 'train-b');
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a repaired', 'b repaired']);
    expect([rebootsOf(machines), await cordons('abc'), await podsOn(stack, 'a')]).toEqual([
      [0, 1, 0],
      [false, false, false],
      expect.arrayContaining(['train-a']),
    ]);
  });

  it('goes on with the node that it is rebooting after a reset', async () => {
    const machines = await addGpuNodes(stack, 'a', SLOW_BOOT);
    await raiseXid(stack, 'a', 79);
    const run = await begin();
    await blocked(run, 'Boot');
    await stack.resetToStart(run);
    await expect.poll(async () => (await run.status()).nodes?.running).toBe(1);
    endBoots(machines);
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a repaired']);
    expect([rebootsOf(machines), await cordons('a')]).toEqual([[1], [false]]);
  });

  it('does not believe a restarted plugin, and hands over a GPU that fails its proof twice', async () => {
    const [machine] = await addGpuNodes(stack, 'a');
    machine.badGpu = 3;
    await raiseXid(stack, 'a', 69);
    const run = await begin();
    const { nodes, attention } = await run.result();
    expect([outcomesOf(nodes), rebootsOf([machine]), await cordons('a')]).toEqual([['a handedOver'], [1], [true]]);
    expect(attention).toEqual([expect.stringMatching(/^a stays cordoned for a person: .*1 of 4 GPUs/)]);
    expect((await stack.run('clusterStatus')).cordons[0].why).toContain('1 of 4 GPUs');
    const { attempts, handedOver } = await repairRecordOf(stack, 'a');
    expect([attempts.map(({ action }) => action), handedOver]).toEqual([
      ['restartPlugin', 'reboot'],
      expect.stringContaining('ECC'),
    ]);

    expect([await recordOf(stack, 'a'), (await repair()).attention, rebootsOf([machine])]).toEqual([
      null,
      attention,
      [1],
    ]);
    machine.badGpu = undefined;
    await stack.setCordon('a', false);
    await raiseXid(stack, 'a', 79);
    expect(outcomesOf((await repair()).nodes)).toEqual(['a repaired']);
    expect((await repairRecordOf(stack, 'a')).attempts).toHaveLength(1);
  });

  it('counts the repairs of earlier runs, and gives a fault for a person to a person at once', async () => {
    const machines = await addGpuNodes(stack, 'ab');
    await raiseXid(stack, 'a', 79);
    await repair({ maxAttempts: 1 });
    await Promise.all([raiseXid(stack, 'a', 79), raiseXid(stack, 'b', 69)]);
    const { nodes } = await repair({ maxAttempts: 1, xidActions: { 69: 'person' } });
    expect([outcomesOf(nodes), rebootsOf(machines), await cordons('ab')]).toEqual([
      ['a handedOver', 'b handedOver'],
      [1, 0],
      [true, true],
    ]);
  });

  it('writes to a healthy cluster only once, and then knows a GPU that has vanished', async () => {
    let machine;
    // A repair that comes too late shows nothing, so the test begins again.
    const whileNew = await until(async () => {
      await stack.reset();
      [machine] = await addGpuNodes(stack, 'a');
      const oldAt = Date.parse((await pluginOn('a')).metadata.creationTimestamp) + QUICK.kubeletTurnMs;
      const writes = await writesOf(repair);
      return Date.now() < oldAt && writes;
    }, 'a repair while the plugin is new');
    expect(whileNew).toEqual([]);
    await sleep(QUICK.kubeletTurnMs + 1000);
    expect([(await writesOf(repair)).length, await writesOf(repair)]).toEqual([1, []]);
    Object.assign(machine, { gpus: 3, afterBoot: { gpus: 4 } });
    await stack.kube.delete(Pods, await pluginOn('a'), { gracePeriodSeconds: 0 });
    await expect.poll(() => stack.gpusOf('a')).toBe('3');
    expect([outcomesOf((await repair()).nodes), rebootsOf([machine]), await stack.gpusOf('a')]).toEqual([
      ['a repaired'],
      [1],
      '4',
    ]);
  });

  it('reboots nothing for a failed read of the log or a test that cannot run, and leaves the proof to the next run', async () => {
    const [machine] = await addGpuNodes(stack, 'a');
    machine.cudaError = 'Failed (error code CUDA driver version is insufficient for CUDA runtime version)!';
    await raiseXid(stack, 'a', 69);
    let reads = 0;
    stack.proxy.inject(({ url }) => /device-plugin.*\/log/.test(url) && reads++ % 2 === 0, answer(500));
    expect((await stack.failureOf('repairGpu', { faultFor: '500ms', maxAttempts: 1 })).message).toContain(
      'runtimeClassName',
    );
    expect(await cordons('a')).toEqual([true]);
    machine.cudaError = undefined;
    expect([outcomesOf((await repair({ maxAttempts: 1 })).nodes), rebootsOf([machine]), await cordons('a')]).toEqual([
      ['a recovered'],
      [0],
      [false],
    ]);
  });

  it('drains a node for its test, if a service holds every GPU', async () => {
    const machines = await addGpuNodes(stack, 'a', { gpus: 2 });
    const containers = [{ name: 'main', image: 'app', resources: { limits: { 'nvidia.com/gpu': 2 } } }];
    await addWorkload(stack, 'serve', 1, { containers });
    await raiseXid(stack, 'a', 69);
    expect([outcomesOf((await repair()).nodes), rebootsOf(machines)]).toEqual([['a repaired'], [0]]);
  });

  it('waits for a person in place of the reboot', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await raiseXid(stack, 'a', 79);
    const run = await begin({ reboot: { manual: {} } });
    await blocked(run, 'Person', `node-done ${run.id} a`);
    await stack.kube.delete(Pods, await pluginOn('a'), { gracePeriodSeconds: 0 });
    await stack.client.workflow.getHandle(run.id).signal('nodeDone', { node: 'a' });
    expect([outcomesOf((await run.result()).nodes), rebootsOf(machines)]).toEqual([['a repaired'], [0]]);
  });
});

describe('no node is touched', () => {
  it('in a storm', async () => {
    await addGpuNodes(stack, 'abc');
    await Promise.all([...'abc'].map((name) => raiseXid(stack, name, 79)));
    const writes = await writesOf(async () => {
      const failure = await stack.failureOf('repairGpu', { faultFor: '500ms' });
      expect(failure).toMatchObject({ type: 'Unsafe', message: expect.stringContaining('3 of 3 GPU nodes') });
    });
    expect(writes).toEqual([expect.stringMatching(/^POST .*configmaps/)]);
  });

  it('whose fault ends within faultFor, or comes again under a new plugin', async () => {
    const [, b] = await addGpuNodes(stack, 'ab');
    await Promise.all([raiseXid(stack, 'a', 79), raiseXid(stack, 'b', 79)]);
    const run = await begin({ faultFor: '1h' });
    await blocked(run, 'Confirmation', 'a, b');
    b.unhealthy = 1;
    for (const name of 'ab') await stack.kube.delete(Pods, await pluginOn(name), { gracePeriodSeconds: 0 });
    expect([(await run.result()).repaired, await cordons('ab')]).toEqual([0, [false, false]]);
  });

  it('for a condition from before its boot, though one from this boot counts', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await reportCondition(stack, 'a', GPU_MISSING, new Date(Date.now() - 3_600_000));
    expect((await repair()).nodes).toEqual([]);
    await reportCondition(stack, 'a', GPU_MISSING);
    machines[0].bootMs = 1500;
    expect([outcomesOf((await repair()).nodes), (await repair()).nodes, rebootsOf(machines)]).toEqual([
      ['a repaired'],
      [],
      [1],
    ]);
  });

  it('by a reboot, if its fault has gone while its job ran', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await addJob(stack, 'train', 'a');
    await reportCondition(stack, 'a', GPU_MISSING);
    const run = await begin();
    await blocked(run, 'Jobs', 'default/train');
    await reportCondition(stack, 'a', { ...GPU_MISSING, status: 'False' });
    await finishJob(stack, 'train');
    expect([outcomesOf((await run.result()).nodes), rebootsOf(machines), await cordons('a')]).toEqual([
      ['a recovered'],
      [0],
      [false],
    ]);
  });

  it('that another tool or a person has, or that lacks only a working plugin', async () => {
    const machines = await addGpuNodes(stack, 'ab');
    await stack.addNode('c', { labels: GPU_LABEL, noDriver: true });
    await Promise.all([raiseXid(stack, 'a', 79), raiseXid(stack, 'b', 79)]);
    const labels = { 'dgxc.nvidia.com/nvsentinel-state': 'draining' };
    await Promise.all([stack.kube.patch(Nodes, { name: 'a' }, { metadata: { labels } }), stack.setCordon('b', true)]);
    const { nodes, attention } = await repair();
    expect([outcomesOf(nodes), attention[0]]).toEqual([
      ['a leftAlone', 'b leftAlone', 'c reported'],
      expect.stringContaining('NVSentinel'),
    ]);
    expect([rebootsOf(machines), await cordons('abc')]).toEqual([
      [0, 0],
      [false, true, false],
    ]);
  });
});

it("as upkeep's duty, it holds up no pass and is started once", async () => {
  const machines = await addGpuNodes(stack, 'a');
  await addJob(stack, 'train', 'a');
  await raiseXid(stack, 'a', 79);
  const input = { gpuRepair: { faultFor: '500ms' } };
  const first = await stack.begin('maintainCluster', input);
  const [, id] = /^Started (\S+) for a/.exec((await first.result()).attention[0]);
  stack.runs.push({ id });
  await expect.poll(() => stack.isCordoned('a')).toBe(true);
  expect((await stack.run('maintainCluster', input)).attention).toEqual([expect.stringContaining('a was left alone')]);
  await finishJob(stack, 'train');
  await stack.client.workflow.getHandle(id).result();
  expect([rebootsOf(machines), await cordons('a')]).toEqual([[1], [false]]);
});

it("lets upkeep's pass be reset to after the start of its repair", async () => {
  await addGpuNodes(stack, 'a');
  await addJob(stack, 'train', 'a');
  await raiseXid(stack, 'a', 79);
  const pass = await stack.begin('maintainCluster', { gpuRepair: { faultFor: '500ms' } });
  const { attention } = await pass.result();
  stack.runs.push({ id: /^Started (\S+)/.exec(attention[0])[1] });
  const { events } = await stack.history(pass);
  await stack.resetTo(pass, events.findLast((event) => event.workflowTaskCompletedEventAttributes).eventId);
  const handle = stack.client.workflow.getHandle(pass.id);
  await expect.poll(async () => (await handle.describe()).status.name).toBe('COMPLETED');
});

describe('the deeper proof', () => {
  it('finds the one bad GPU of eight, and leaves the GPUs of a job alone', async () => {
    const [machine] = await addGpuNodes(stack, 'a', { gpus: 8, badGpu: 7 });
    expect((await stack.run('verifyGpu', { allGpus: false })).passed).toBe(1);
    expect((await stack.failureOf('verifyGpu')).message).toContain('1 of 8 GPUs');
    machine.badGpu = undefined;
    const resources = { limits: { 'nvidia.com/gpu': 3 } };
    await stack.addPod('train', 'a', { container: { resources } });
    expect((await stack.run('verifyGpu', { allGpus: true })).nodes[0].detail).toBe('5 GPUs passed');
    expect((await stack.pods('default')).map(nameOf)).toEqual(['train']);
  });

  it('tests the instances of every MIG profile', async () => {
    await addGpuNodes(stack, 'a', { gpus: 1, mig: { '1g.10gb': 2, '3g.40gb': 1 } }, { migStrategy: 'mixed' });
    expect((await stack.run('verifyGpu', { allGpus: true })).nodes[0].detail).toBe('4 GPUs passed');
  });

  it("reads DCGM's results, and takes a DCGM that cannot start for no pass", async () => {
    const [machine] = await addGpuNodes(stack, 'a', { gpus: 2 });
    const verify = () => stack.failureOf('verifyGpu', { dcgmLevel: 2 });
    expect((await verify()).message).toContain('DCGM could not run');
    machine.dcgm = { output: dcgmReport({ memory: ['Pass', 'Fail'] }), exitCode: 226 };
    expect((await verify()).message).toContain('memory on GPU 1');
    machine.dcgm = { output: dcgmReport({ memory: ['Pass', 'Pass'] }), exitCode: 0 };
    expect((await stack.run('verifyGpu', { dcgmLevel: 2 })).nodes[0].dcgm).toEqual([
      { gpu: 0, test: 'memory', status: 'Pass' },
      { gpu: 1, test: 'memory', status: 'Pass' },
    ]);
  });
});
