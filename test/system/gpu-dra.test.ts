// The real scheduler and claim controller allocate devices. The tests publish the slices, and no driver runs.
import { describe, expect, it } from 'vitest';
import { defineKind, DeviceClasses, ResourceClaims, ResourceClaimTemplates } from '../../src/kube/objects.js';
import { selectsNode } from '../../src/kube/scheduling.js';
import {
  addClaimant,
  addDraNode,
  aDevice,
  aDeviceClass,
  aSlice,
  DRA_KINDS,
  draDriver,
  DRIVER,
} from '../support/dra.js';
import { foreignPlugin } from '../support/plugins.js';
import { answer } from '../support/proxy.js';
import { AMD_LABEL, blocked, failureOf, GPU_LABEL, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const TaintRules = defineKind('resource.k8s.io/v1alpha3', 'DeviceTaintRule');
const stack = useStack({
  kinds: [...DRA_KINDS, TaintRules],
  apiServerFlags: { 'feature-gates': 'DRADeviceTaints=true', 'runtime-config': 'resource.k8s.io/v1alpha3=true' },
});
const DRA_POOL = { ...GPU_LABEL, pool: 'dra' };
const STARTING = 'starting:NoSchedule';

const pluginNodes = async () => (await stack.pods('kube-system')).map(({ spec }) => spec.nodeName);
const ownClaims = async () =>
  (
    await Promise.all(
      [ResourceClaims, ResourceClaimTemplates].map((kind) => stack.kube.list({ kind, namespace: 'kube-system' })),
    )
  ).flat();

describe('a bring-up', () => {
  it('waits for a driver that is about to serve, tests a GPU through a claim, and installs nothing', async () => {
    const machine = await stack.addNode('a', { labels: DRA_POOL, taints: [STARTING], noDriver: true });
    await stack.addNode('cpu', { gpus: 0 });
    await Promise.all([stack.apply(draDriver(GPU_LABEL)), stack.apply(aDeviceClass())]);
    const run = await stack.begin('bringUp', { verify: {}, untaint: { taints: [STARTING], onlyGpuReady: true } });
    await blocked(run, 'DraDriverNotReady', 'Has the NVIDIA GPU driver been set up');
    machine.noDriver = false;
    await stack.apply(aSlice('a', 2, { resourceSliceCount: 2 }));
    await says(run, 'IncompletePool.*1 of 2 slices');
    await stack.apply(aSlice('a', 2, { resourceSliceCount: 2, part: 1 }));

    expect(await run.result()).toMatchObject({
      devicePlugin: { gpus: 4, managedBy: `the DRA driver ${DRIVER}` },
      verify: { passed: 1 },
      counts: { created: 0, configured: 1 },
      attention: [],
    });
    expect([await stack.plugin(), await stack.taintsOf('a'), await ownClaims()]).toEqual([undefined, [], []]);
    expect(await stack.run('diagnoseGpu')).toMatchObject({ healthy: true, nodes: [{ name: 'a', gpus: 4 }] });
  });

  it.each([
    ['its selector', () => stack.apply(draDriver({ pool: 'dra' }))],
    ['its slices alone', async () => {}],
  ])("keeps the plugin off a driver's nodes by %s, and counts both kinds", async (_, install) => {
    await Promise.all([
      addDraNode(stack, 'dra', { labels: DRA_POOL }),
      stack.addNode('plugin', { labels: GPU_LABEL }),
      install(),
    ]);
    const both = {
      gpuNodes: [
        { name: 'dra', gpus: 2 },
        { name: 'plugin', gpus: 4 },
      ],
      attention: [],
    };
    expect(await stack.run('deployDevicePlugin', { minNodes: 2 })).toMatchObject(both);
    expect(await pluginNodes()).toEqual(['plugin']);
    expect(await stack.run('deployDevicePlugin', { minNodes: 2 })).toMatchObject({ ...both, changes: [] });
    expect(await stack.run('verifyGpu')).toMatchObject({ passed: 2 });
    expect(await stack.run('diagnoseGpu')).toMatchObject({ healthy: true, nodeCount: 2 });
  });

  it('does not take the GPUs from its own plugin when a driver arrives, nor give the stack such a node', async () => {
    await stack.addNode('a', { labels: DRA_POOL });
    await stack.run('deployDevicePlugin');
    await stack.apply(draDriver({ pool: 'dra' }));
    stack.proxy.reset();
    expect(await stack.failureOf('deployDevicePlugin')).toMatchObject({ type: 'Conflict', reason: 'PluginBesideDra' });
    expect(stack.proxy.writes()).toEqual([]);
    await stack.run('removeDevicePlugin');
    expect((await stack.failureOf('deployGpuStack', { name: 'gpu' })).message).toContain('A DRA driver serves a');
  });
});

describe('in a mixed cluster,', () => {
  it('a role that may not claim fails the test, and names the permissions', async () => {
    await Promise.all([addDraNode(stack, 'dra', { labels: DRA_POOL }), stack.addNode('plugin', { labels: GPU_LABEL })]);
    await stack.run('deployDevicePlugin', { minNodes: 2 });
    stack.proxy.reset();
    const message = 'User "verifyGpu" cannot list resource "resourceclaimtemplates"';
    stack.proxy.inject(
      ({ url }) => url.includes('/resourceclaim'),
      answer(403, JSON.stringify({ kind: 'Status', message })),
    );
    expect(await stack.failureOf('verifyGpu')).toMatchObject({
      reason: 'Forbidden',
      message: expect.stringContaining('slipway rbac'),
    });
    expect(stack.proxy.writes()).toEqual([]);
  });

  it("the plugin stays on a node that later gets the GPU label of the driver's selector", async () => {
    await Promise.all([stack.addNode('a', { labels: { pool: 'plugin' } }), stack.apply(draDriver(DRA_POOL))]);
    await stack.run('deployDevicePlugin', { nodeSelector: 'pool=plugin' });
    const labelled = { metadata: { name: 'a', labels: { ...GPU_LABEL, pool: 'plugin' } } };
    expect(selectsNode((await stack.plugin()).spec.template.spec, labelled)).toBe(true);
  });

  it("one vendor's driver makes no concern of the other's nodes", async () => {
    await Promise.all([
      addDraNode(stack, 'dra', { labels: GPU_LABEL }),
      stack.addNode('amd', { isAmd: true, labels: AMD_LABEL }),
      stack.apply(draDriver()),
    ]);
    expect((await stack.run('deployDevicePlugin', { vendor: 'amd' })).attention).toEqual([]);
    expect((await stack.run('deployDevicePlugin', { vendor: 'nvidia' })).attention).toEqual([]);
  });
});

it('a stack with no plugin names the cordoned nodes of a driver', async () => {
  await Promise.all([addDraNode(stack, 'a', { labels: GPU_LABEL }), stack.addNode('new', { labels: GPU_LABEL })]);
  await stack.setCordon('a', true);
  const config = { name: 'gpu', toolkit: { settle: '1s' }, devicePlugin: false, dcgm: false, dcgmExporter: false };
  expect((await stack.run('deployGpuStack', config)).attention).toEqual(['Cordoned GPU nodes: a']);
});

it('untaint opens a node once its devices are usable', async () => {
  await stack.addNode('a', { taints: [STARTING] });
  await stack.apply(aSlice('a'));
  const run = await stack.begin('untaint', { taints: [STARTING], onlyGpuReady: true });
  await blocked(run, 'Gpus');
  await stack.apply(aDeviceClass());
  await run.result();
  expect(await stack.taintsOf('a')).toEqual([]);
});

it('diagnoseGpu names each cause', async () => {
  const found = () =>
    expect.poll(async () =>
      (await stack.run('diagnoseGpu')).findings.map(({ code, evidence }) => `${code}: ${evidence}`),
    );
  await addDraNode(stack, 'a');
  await found().toEqual([]);
  const taint = { key: 'gpu.nvidia.com/xid', effect: 'NoSchedule' };
  await stack.apply(aSlice('a', [aDevice('gpu-0', { taints: [taint] }), aDevice('gpu-1')]));
  await found().toEqual(['TaintedDevices: 1 of 2 are usable: gpu-0 has gpu.nvidia.com/xid:NoSchedule']);
  expect((await stack.run('deployDevicePlugin')).attention).toEqual(['Unhealthy GPUs: a (1 of 2 allocatable)']);
  await stack.kube.create(TaintRules, {
    metadata: { name: 'repair' },
    spec: { deviceSelector: { device: 'gpu-1' }, taint },
  });
  await found().toEqual([expect.stringContaining('TaintedDevices: 0 of 2')]);

  await stack.kube.delete(DeviceClasses, await stack.kube.find(DeviceClasses, { name: DRIVER }));
  await found().toEqual([expect.stringContaining('NoDeviceClass')]);
  expect(await stack.failureOf('deployDevicePlugin')).toMatchObject({ type: 'Unhealthy', reason: 'NoDeviceClass' });
  await stack.apply(foreignPlugin());
  await found().toEqual([expect.stringContaining('PluginBesideDra')]);
});

describe('verifyGpu', () => {
  it('gets a device from the scheduler, and leaves no claim after a cancel', async () => {
    await addDraNode(stack, 'a', { slowGpuWork: true });
    const run = await stack.begin('verifyGpu');
    await says(run, 'its pod is running');
    const [claim] = await ownClaims();
    expect(claim.status.allocation.devices.results).toMatchObject(Array(2).fill({ driver: DRIVER, pool: 'a' }));
    await run.cancel();
    await failureOf(run);
    await expect.poll(ownClaims).toEqual([]);
  });

  it('tells a node whose devices are all claimed as busy', async () => {
    await addDraNode(stack, 'a');
    await addClaimant(stack, 'training', 'a', 2);
    expect((await stack.run('bringUp', { verify: {} })).verify.nodes).toEqual([
      { name: 'a', outcome: 'busy', detail: 'all GPUs are in use, by default/training' },
    ]);
  });
});

it('the in-use guards count claims', async () => {
  await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployDevicePlugin');
  const config = { name: 'gpu', toolkit: { settle: '1s' }, devicePlugin: false, dcgm: false, dcgmExporter: false };
  await stack.run('deployGpuStack', config);
  await Promise.all([stack.apply(aDeviceClass()), stack.apply(aSlice('a'))]);
  await addClaimant(stack, 'training', 'a');
  const refusal = { reason: 'GpusInUse', message: expect.stringContaining('default/training') };
  expect(await stack.failureOf('removeDevicePlugin')).toMatchObject(refusal);
  expect(await stack.failureOf('removeGpuStack', { name: 'gpu' })).toMatchObject(refusal);
  expect(await stack.failureOf('deployGpuStack', { ...config, toolkit: false })).toMatchObject(refusal);
});

it('works as before where the server has no DRA', async () => {
  stack.proxy.inject(
    ({ url }) => url.includes('resource.k8s.io'),
    answer(404, 'the server could not find the requested resource'),
  );
  await stack.addNode('a', { taints: [STARTING] });
  const result = await stack.run('bringUp', { verify: {}, untaint: { taints: [STARTING], onlyGpuReady: true } });
  expect(result).toMatchObject({ verify: { passed: 1 }, warnings: [] });
});
