// GPU workflows that meet other runs, and nodes whose clocks are wrong.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { Budgets, ConfigMaps, Nodes } from '../../src/kube/objects.js';
import { before, writeTo } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ realSpeed: true, kinds: [ReplicaSets, Budgets] });
const SLICED = { timeSlicing: { replicas: 4 } };
const TOOLKIT = { name: 'gpu', toolkit: { settle: '1s' }, dcgm: false, dcgmExporter: false };
const PLUGIN_ONLY = { ...TOOLKIT, toolkit: false };

const addGpuNodes = (names, machine) =>
  Promise.all(names.map((name) => stack.addNode(name, { labels: GPU_LABEL, ...machine })));
const runIdOf = async ({ id }) => (await stack.client.workflow.getHandle(id).describe()).runId;
const nodesWith = async (version) =>
  (await stack.pods())
    .filter(({ spec }) => spec.containers[0].image.endsWith(version))
    .map(({ spec }) => spec.nodeName);

async function mountedConfig() {
  const { metadata, spec } = await stack.plugin();
  const { name } = spec.template.spec.volumes.find(({ configMap }) => configMap).configMap;
  return stack.kube.find(ConfigMaps, { namespace: metadata.namespace, name });
}

describe('the device plugin', () => {
  it('keeps the settings of a deploy that comes while a removal waits', async () => {
    const [host] = await addGpuNodes(['a']);
    await stack.run('deployDevicePlugin', SLICED);
    host.stopDelayMs = 4000;
    const removal = await stack.begin('removeDevicePlugin');
    await blocked(removal, 'Deletion');
    await stack.run('deployDevicePlugin', SLICED);
    const outcome = await removal.result().catch((error) => error);
    expect(await mountedConfig()).toBeDefined();
    expect(outcome).toMatchObject({ type: 'Conflict', reason: 'PluginChanged' });
  });

  it('keeps them when that deploy comes just before the removal deletes them', async () => {
    await addGpuNodes(['a']);
    await stack.run('deployDevicePlugin', SLICED);
    const isDeletion = ({ method, url }) => method === 'DELETE' && url.includes('/configmaps/');
    stack.proxy.inject(
      isDeletion,
      before(() => stack.run('deployDevicePlugin', SLICED)),
      1,
    );
    const outcome = await stack.run('removeDevicePlugin').catch((error) => error);
    expect(await mountedConfig()).toBeDefined();
    expect(outcome).toMatchObject({ type: 'Conflict' });
  });

  it('upgrades a plugin that another run creates just before its own first write', async () => {
    await addGpuNodes(['a'], { gpus: 4, reportDelayMs: 3000 });
    stack.proxy.inject(
      writeTo('/daemonsets/'),
      before(() => stack.run('deployDevicePlugin', { ...SLICED, timeout: '1m' })),
      1,
    );
    const { gpus, changes } = await stack.run('deployDevicePlugin', { timeSlicing: { replicas: 3 } });
    expect([gpus, await stack.gpusOf('a')]).toEqual([12, '12']);
    expect(changes).toContainEqual(expect.objectContaining({ kind: 'DaemonSet', action: 'configured' }));
  });

  it("does not take another run's time-slicing for the GPUs that it waits for", async () => {
    await addGpuNodes(['a'], { gpus: 1 });
    const run = await stack.begin('deployDevicePlugin', { gpusPerNode: 4 });
    await expect.poll(() => stack.gpusOf('a')).toBe('1');
    await stack.run('deployDevicePlugin', SLICED);
    expect(await failureOf(run)).toMatchObject({ type: 'Conflict', reason: 'PluginChanged' });
  });

  it("stops an upgrade at the first node, though the nodes' clocks are slow and their logs unreadable", async () => {
    const hosts = await addGpuNodes(['a', 'b', 'c'], { clockSkewMs: -600_000, noLogs: true, brokenImages: /v0.17.4/ });
    await stack.run('deployDevicePlugin', { minNodes: 3 });
    for (const host of hosts) host.reportDelayMs = 8000;
    const outcome = await stack
      .run('deployDevicePlugin', { version: 'v0.17.4', timeout: '20s' })
      .catch((error) => error);
    expect(await nodesWith('v0.17.4')).toEqual(['a']);
    expect(outcome.message).toContain('on a');
  });
});

describe('the stack reconciler', () => {
  it('does not forget the node that an upgrade broke when it continues as new', async () => {
    const [first] = await addGpuNodes(['a', 'b', 'c']);
    await stack.run('deployGpuStack', { ...PLUGIN_ONLY, minNodes: 3 });
    first.missingImages = /v0.17.4/;
    const upgrade = await stack.begin('deployGpuStack', { ...PLUGIN_ONLY, devicePlugin: { version: 'v0.17.4' } });
    await expect.poll(() => nodesWith('v0.17.4')).toEqual(['a']);
    await stack.terminate(upgrade).catch(() => {});
    const run = await stack.begin('reconcileGpuStack', { name: 'gpu', shift: '5s' });
    const firstRun = await runIdOf(run);
    await expect.poll(() => runIdOf(run)).not.toBe(firstRun);
    await stack.kubelet.setUp('a', false);
    await sleep(3000);
    expect(await nodesWith('v0.17.4')).toEqual(['a']);
    await says(run, 'on a');
  });

  it.each(['2s', '30d'])('rests during a shift of %s', async (shift) => {
    await addGpuNodes(['a']);
    await stack.run('deployGpuStack', PLUGIN_ONLY);
    stack.proxy.reset();
    const run = await stack.begin('reconcileGpuStack', { name: 'gpu', shift });
    await sleep(4000);
    const lists = stack.proxy.requests.filter(({ url }) => url.startsWith('/api/v1/nodes') && !url.includes('watch'));
    expect(lists.length).toBeLessThan(3);
    expect(stack.worker.stderr).not.toContain('TimeoutOverflowWarning');
    await blocked(run, 'Change');
  });
});

describe("the toolkit's restart of containerd", () => {
  const toolkitNodes = () => stack.kube.list({ kind: Nodes, labelSelector: 'slipway.dev/toolkit' });

  it('waits for a drain', async () => {
    await Promise.all([addGpuNodes(['a']), addHeldNode(stack, 'b')]);
    const drain = await stack.begin('drain', { nodes: ['b'] });
    await blocked(drain, 'DisruptionBudget');
    const run = await stack.begin('deployGpuStack', TOOLKIT);
    await blocked(run, 'ClusterLock', drain.id);
    expect(await toolkitNodes()).toEqual([]);
    await setBudget(stack, 'b', 0);
    expect([(await run.result()).ready, await stack.lock()]).toEqual([true, undefined]);
  });

  it('makes a purge wait, and frees the lock when it is cancelled', async () => {
    await Promise.all([addGpuNodes(['a'], { isPulling: true }), stack.addDeadNode('dead')]);
    const run = await stack.begin('deployGpuStack', TOOLKIT);
    await blocked(run, 'Pods', 'gpu-toolkit');
    const purge = await stack.begin('purgeNode', { node: 'dead' });
    await blocked(purge, 'ClusterLock', run.id);
    await run.cancel();
    await Promise.all([failureOf(run), purge.result()]);
    expect([await stack.node('dead'), await stack.lock()]).toEqual([undefined, undefined]);
  });

  it('holds the lock before a new image starts to roll', async () => {
    await addGpuNodes(['a']);
    await stack.run('deployGpuStack', TOOLKIT);
    let lock;
    stack.proxy.inject(
      writeTo('daemonsets/gpu-toolkit'),
      before(async () => (lock = await stack.lock())),
      1,
    );
    const run = await stack.begin('deployGpuStack', { ...TOOLKIT, toolkit: { settle: '1s', image: 'toolkit:new' } });
    await run.result();
    expect([lock?.spec.holderIdentity, await stack.lock()]).toEqual([run.id, undefined]);
  });
});
