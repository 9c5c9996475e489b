import { expect, it } from 'vitest';
import { DeviceConfigs } from '../../src/activities/cluster/gpus/vendors/amd.js';
import { installKind } from '../support/crds.js';
import { foreignPlugin } from '../support/plugins.js';
import { AMD_LABEL, blocked, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ kinds: [DeviceConfigs] });
const amdNode = (name, machine) => stack.addNode(name, { isAmd: true, labels: AMD_LABEL, ...machine });
const podsByNode = async () =>
  (await stack.pods()).map(({ spec }) => `${spec.nodeName}: ${spec.containers[0].image.replace(/.*?\//, '')}`).sort();
const amdsOwn = (name) =>
  foreignPlugin({ name, container: { name: 'amdgpu-dp-cntr', image: 'rocm/k8s-device-plugin' } });

it("chooses AMD where every GPU node is AMD's, and removes its plugin too", async () => {
  await Promise.all([amdNode('a'), stack.addNode('cpu', { gpus: 0 })]);
  expect(await stack.run('bringUp', { verify: {} })).toMatchObject({
    devicePlugin: { vendor: 'amd', gpus: 4, image: 'docker.io/rocm/k8s-device-plugin:1.31.0.10' },
    verify: { passed: 1 },
    counts: { created: 1 },
    attention: [],
  });
  expect((await stack.run('deployDevicePlugin')).changes).toEqual([]);
  await stack.addPod('training', 'a', { container: { resources: { limits: { 'amd.com/gpu': 4 } } } });
  expect((await stack.failureOf('verifyGpu')).message).toContain('skipped 1 busy node');
  expect((await stack.failureOf('removeDevicePlugin')).reason).toBe('GpusInUse');
  expect((await stack.run('removeDevicePlugin', { allowInUse: true })).counts.deleted).toBe(1);
});

it('keeps each plugin of a mixed cluster to its own nodes', async () => {
  await Promise.all([amdNode('amd'), stack.addNode('nvidia', { labels: GPU_LABEL })]);
  expect(await stack.run('deployDevicePlugin')).toMatchObject({
    vendor: 'nvidia',
    attention: ['Fewer GPUs than expected: amd (0 of 1, for vendor: amd)'],
  });
  expect((await stack.run('diagnoseGpu')).findings).toMatchObject([{ code: 'NoPlugin', nodes: ['amd'] }]);
  expect(await stack.run('deployDevicePlugin', { vendor: 'amd' })).toMatchObject({
    gpuNodes: [{ name: 'amd' }],
    attention: [],
  });
  expect(await podsByNode()).toEqual([
    'amd: rocm/k8s-device-plugin:1.31.0.10',
    'nvidia: nvidia/k8s-device-plugin:v0.20.0',
  ]);
  expect(await stack.run('diagnoseGpu')).toMatchObject({ healthy: true, nodeCount: 2 });
  expect((await stack.run('verifyGpu')).passed).toBe(2);
  expect(await stack.run('verifyGpu', { image: 'mirror.test/cuda-sample:1' })).toMatchObject({
    nodes: [{ name: 'nvidia' }],
    warnings: [expect.stringContaining('another vendor: amd')],
  });
  await stack.run('removeDevicePlugin', { vendor: 'amd' });
  expect(await podsByNode()).toEqual(['nvidia: nvidia/k8s-device-plugin:v0.20.0']);
});

it('stops an upgrade at the first node whose new plugin idles in silence', async () => {
  await Promise.all(['a', 'b'].map((name) => amdNode(name, { brokenImages: /1.31.0.9/ })));
  await stack.run('deployDevicePlugin', { minNodes: 2 });
  const run = await stack.begin('deployDevicePlugin', { version: '1.31.0.9' });
  await blocked(run, 'PluginIdle', 'amdgpu driver');
  expect((await podsByNode()).at(-1)).toBe('b: rocm/k8s-device-plugin:1.31.0.10');
});

it("accepts AMD's own manifest, and its operator while that is still installing", async () => {
  await amdNode('a');
  await installKind(stack, DeviceConfigs);
  await stack.kube.create(DeviceConfigs, { metadata: { name: 'config', namespace: 'default' }, spec: {} });
  const run = await stack.begin('deployDevicePlugin');
  await blocked(run, 'Gpus', 'DeviceConfig config');
  await stack.apply(amdsOwn('amdgpu-device-plugin-daemonset'));
  expect(await run.result()).toMatchObject({ managedBy: "AMD's GPU Operator", gpus: 4 });
  expect(await stack.run('deployDevicePlugin')).toMatchObject({ managedBy: 'an unknown tool', gpus: 4 });
  expect(stack.proxy.writes()).toEqual([]);
});

it("refuses NVIDIA's settings and stack for AMD's nodes, and still removes NVIDIA's plugin from them", async () => {
  await amdNode('a');
  for (const input of [{ timeSlicing: { replicas: 2 } }, { version: 'v0.17.4' }]) {
    expect(await stack.failureOf('deployDevicePlugin', input)).toMatchObject({
      type: 'InvalidInput',
      message: expect.stringContaining(`${Object.keys(input)}: AMD's plugin`),
    });
  }
  for (const input of [{}, { nodeSelector: AMD_LABEL }])
    expect(await stack.failureOf('deployGpuStack', { name: 'gpu', ...input })).toMatchObject({ reason: 'NotNvidia' });
  expect(stack.proxy.writes()).toEqual([]);

  await stack.apply(foreignPlugin({ metadata: { labels: { 'app.kubernetes.io/managed-by': 'slipway' } } }));
  await stack.addPod('training', 'a', { container: { resources: { limits: { 'amd.com/gpu': 1 } } } });
  expect((await stack.run('removeDevicePlugin')).counts.deleted).toBe(1);
});
