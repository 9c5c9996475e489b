// Changes of a running plugin, under a kubelet that takes its full ten seconds to report.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { ConfigMaps, DaemonSets } from '../../src/kube/objects.js';
import { blocked, failureOf, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const STATUS_PERIOD_MS = 10_000;

const stack = useStack({ realSpeed: true });
const deploy = (input = {}) => stack.run('deployDevicePlugin', input);
const imagesByNode = async () =>
  Object.fromEntries((await stack.pods()).map(({ spec }) => [spec.nodeName, spec.containers[0].image.split(':')[1]]));

async function installed(machines, input = {}) {
  const hosts = {};
  for (const [name, machine] of Object.entries(machines)) hosts[name] = await stack.addNode(name, machine);
  await deploy({ minNodes: Object.values(hosts).filter(({ gpus }) => gpus > 0).length, ...input });
  for (const host of Object.values(hosts)) host.reportDelayMs = STATUS_PERIOD_MS;
  return hosts;
}

describe('an upgrade', () => {
  it('takes one GPU node at a time, counts its timeout per node, and is not stalled by CPU nodes', async () => {
    const slow = { stopDelayMs: 1500 };
    await installed({ a: slow, b: slow, cpu: { gpus: 0, noHandler: true } });
    const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4', timeout: '24s' });
    const leaving = new Set();
    for await (const { state } of run.progress()) {
      if (state !== 'running') break;
      const pods = (await stack.pods()).filter(
        ({ metadata, spec }) => metadata.deletionTimestamp && spec.nodeName !== 'cpu',
      );
      leaving.add(pods.length);
    }
    expect(await run.result()).toMatchObject({ gpuNodeCount: 2, counts: { configured: 1, deleted: 3 } });
    expect(Math.max(...leaving)).toBe(1);
    expect(new Set(Object.values(await imagesByNode()))).toEqual(new Set(['v0.17.4']));
    const { metadata, spec } = await stack.plugin();
    expect([spec.updateStrategy.type, metadata.annotations['slipway.dev/upgrade']]).toEqual([
      'RollingUpdate',
      undefined,
    ]);
  });

  it('stops at the first node that loses its GPUs, whatever its stale count says, and can go back', async () => {
    const hosts = await installed({ a: {}, b: { brokenImages: /v0.17.4/ }, c: {} });
    hosts.b.reportDelayMs = 60_000;
    const failure = await stack.failureOf('deployDevicePlugin', { version: 'v0.17.4', failOnInitError: true });
    expect(failure).toMatchObject({
      type: 'Unhealthy',
      message: expect.stringMatching(/NvmlUnavailable on b.*The upgrade stopped/),
    });
    expect([await stack.gpusOf('b'), await imagesByNode()]).toEqual([
      '4',
      { a: 'v0.17.4', b: 'v0.17.4', c: 'v0.20.0' },
    ]);

    // A rerun must not take the broken node for a CPU node.
    expect(await stack.failureOf('deployDevicePlugin', { timeout: '2s' })).toMatchObject({
      message: expect.stringContaining('on b'),
    });
    expect((await imagesByNode()).c).toBe('v0.20.0');

    expect(await deploy({ version: 'v0.20.0', failOnInitError: false })).toMatchObject({
      gpuNodeCount: 3,
      counts: { deleted: 2 },
    });
  });

  it('stops at the first node whose plugin registers, and then marks every GPU unhealthy', async () => {
    const machine = { refusesEvents: true };
    await installed({ a: machine, b: machine, c: machine }, { version: 'v0.20.0' });
    const outcome = await deploy({ version: 'v0.17.0' }).catch((error) => error);
    expect(await imagesByNode()).toEqual({ a: 'v0.17.0', b: 'v0.20.0', c: 'v0.20.0' });
    expect(outcome.message).toMatch(/UnhealthyDevices on a.*Not Supported.*version: v0.20.0/);
  });

  it('stops there too when the new plugin serves fewer GPUs, and logs no fault', async () => {
    const hosts = await installed({ a: {}, b: {} });
    hosts.a.gpus = 3;
    const outcome = await deploy({ version: 'v0.17.4', timeout: '16s' }).catch((error) => error);
    expect(await imagesByNode()).toEqual({ a: 'v0.17.4', b: 'v0.20.0' });
    expect(outcome.message).toMatch(/TooFewGpus on a.*3 of 4/);
  });

  it('takes maxUnavailable nodes at a time, and leaves a node that is not Ready', async () => {
    const hosts = await installed({ a: {}, b: {}, c: {}, dead: {} });
    await stack.kubelet.setUp('dead', false);
    hosts.a.isPulling = hosts.b.isPulling = true;
    const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4', maxUnavailable: 2 });
    await says(run, 'on a, b \\(0 upgraded, 1 to go');
    hosts.a.isPulling = hosts.b.isPulling = false;
    expect(await run.result()).toMatchObject({
      gpuNodeCount: 3,
      warnings: expect.arrayContaining([expect.stringMatching(/not checked .*: dead/)]),
      attention: ['GPU nodes that are not Ready: dead'],
    });
  });

  it('refuses to take a pod that a later taint would keep from coming back', async () => {
    await installed({ a: {} });
    await stack.run('taint', { nodes: ['a'], taints: ['dedicated=ml:NoSchedule'] });
    expect(await stack.failureOf('deployDevicePlugin', { version: 'v0.17.4' })).toMatchObject({
      type: 'Unsafe',
      message: expect.stringContaining('dedicated=ml'),
    });
    expect((await deploy({ version: 'v0.17.4', tolerations: ['dedicated'] })).gpus).toBe(4);
  });

  it('does not trust the old count at once where logs cannot be read', async () => {
    await installed({ a: { noLogs: true } });
    const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4' });
    await expect.poll(async () => [(await imagesByNode()).a, await stack.gpusOf('a')]).toEqual(['v0.17.4', '4']);
    await sleep(1500);
    expect((await run.status()).steps[0].waitingFor).toContain('the new plugin to serve nvidia.com/gpu on a');
  });

  it('fails when someone deletes the DaemonSet under it', async () => {
    await stack.addNode('a', { isPulling: true });
    const run = await stack.begin('deployDevicePlugin');
    await blocked(run, 'Gpus', 'Pulling');
    await stack.kube.delete(DaemonSets, await stack.plugin());
    expect(await failureOf(run)).toMatchObject({ type: 'Conflict', reason: 'PluginChanged' });
  });
});

describe('sharing', () => {
  it('ends on the name and count that the settings imply, and restarts nothing when they stay', async () => {
    const { a: machine } = await installed({ a: {} }, { timeSlicing: { replicas: 4 } });
    expect((await deploy({ timeSlicing: { replicas: 2 } })).gpus).toBe(8);
    machine.reportDelayMs = 700;
    expect((await deploy({ timeSlicing: { replicas: 2, renameByDefault: false } })).changes).toEqual([]);
    await deploy({ timeSlicing: { replicas: 2, renameByDefault: true } });
    expect([await stack.gpusOf('a'), await stack.gpusOf('a', 'nvidia.com/gpu.shared')]).toEqual(['0', '8']);
    expect((await deploy({ timeSlicing: null })).gpus).toBe(4);
    expect(await stack.kube.list({ kind: ConfigMaps, labelSelector: 'slipway.dev/config-of' })).toEqual([]);
  });

  it('waits for MIG devices, which only a privileged plugin can read', async () => {
    await installed({ a: { gpus: 1, mig: { '1g.5gb': 7 } } });
    expect((await deploy({ migStrategy: 'mixed' })).gpus).toBe(8);
    expect((await stack.plugin()).spec.template.spec.containers[0].securityContext).toEqual({ privileged: true });
    expect((await deploy({ migStrategy: 'single' })).gpus).toBe(7);
  });
});
