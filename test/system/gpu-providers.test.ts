// Who else may serve the GPUs. Some cases wait for a kubelet's turn, to tell a provider from a stale count.
import { expect, it } from 'vitest';
import { ClusterPolicies } from '../../src/activities/cluster/gpus/vendors/nvidia.js';
import { installKind } from '../support/crds.js';
import { foreignPlugin } from '../support/plugins.js';
import { blocked, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ realSpeed: true, kinds: [ClusterPolicies] });
const BY_HOST = { 'nvidia.com/gpu': [4, 4] };
const gpuNode = (name, machine) => stack.addNode(name, { labels: GPU_LABEL, ...machine });

/** The slash keeps the simulated kubelet from running it as NVIDIA's plugin. */
function otherPlugin(name, image) {
  const volumeMounts = [{ name: 'kubelet-device-plugins-dir', mountPath: '/var/lib/kubelet/device-plugins/' }];
  return stack.apply(foreignPlugin({ name, container: { name: 'main', image, volumeMounts } }));
}
const addRdma = () => otherPlugin('rdma-shared-dp-ds', 'ghcr.io/mellanox/k8s-rdma-shared-dev-plugin');

it.each([
  ['only mounts the directory', {}],
  ["runs NVIDIA's command", { command: ['nvidia-device-plugin'] }],
])('installs nothing beside a HAMi that %s', async (_, container) => {
  await gpuNode('a', { gpus: 10 });
  await addRdma();
  await stack.apply(
    foreignPlugin({
      name: 'hami',
      container: { name: 'device-plugin', image: 'projecthami/hami:v2.6.0', ...container },
    }),
  );
  await expect.poll(() => stack.gpusOf('a')).toBe('10');
  expect(await stack.run('deployDevicePlugin')).toMatchObject({ daemonSet: 'kube-system/hami', gpus: 10 });
  expect(stack.proxy.writes()).toEqual([]);
});

it('installs nothing on a node whose host serves its GPUs, and takes no RDMA plugin for the provider', async () => {
  await gpuNode('a', { hostDevices: BY_HOST });
  await addRdma();
  await expect.poll(() => stack.gpusOf('a')).toBe('4');
  const [result, refusal] = await Promise.all([
    stack.run('deployDevicePlugin'),
    stack.failureOf('deployGpuStack', { name: 'gpu' }),
  ]);
  expect(result.summary).toBe("4 GPUs allocatable on 1 node, served by the nodes' operating system");
  expect(refusal).toMatchObject({ type: 'Conflict', message: expect.stringContaining('operating system') });
  expect(stack.proxy.writes()).toEqual([]);
});

it('waits for a GPU Operator that has no DaemonSet yet', async () => {
  await installKind(stack, ClusterPolicies, undefined, 'Cluster');
  await stack.kube.create(ClusterPolicies, { metadata: { name: 'cluster-policy' }, spec: {} });
  await gpuNode('a');
  const run = await stack.begin('deployDevicePlugin');
  await blocked(run, 'Gpus', 'ClusterPolicy cluster-policy');
  await stack.apply(foreignPlugin({ name: 'operators' }));
  expect(await run.result()).toMatchObject({ managedBy: 'the GPU Operator', gpus: 4 });
  expect(stack.proxy.writes()).toEqual([]);
});

it('deploys no stack beside a GPU Operator that has no DaemonSet yet, even one without a plugin', async () => {
  await installKind(stack, ClusterPolicies, undefined, 'Cluster');
  const spec = { devicePlugin: { enabled: false } };
  await stack.kube.create(ClusterPolicies, { metadata: { name: 'cluster-policy' }, spec });
  await gpuNode('a');
  const { message } = await stack.failureOf('deployGpuStack', { name: 'gpu' });
  expect([message, stack.proxy.writes()]).toEqual([expect.stringContaining('ClusterPolicy cluster-policy'), []]);
});

it('installs beside an RDMA plugin, and takes no stale count of its own removed plugin for a provider', async () => {
  const machine = await gpuNode('a');
  await addRdma();
  expect((await stack.run('deployDevicePlugin')).managedBy).toBe('slipway');
  machine.reportDelayMs = 10_000;
  await stack.run('removeDevicePlugin');
  expect(await stack.gpusOf('a')).toBe('4');
  const run = await stack.begin('deployDevicePlugin');
  await blocked(run, 'Confirmation');
  machine.reportDelayMs = 0;
  expect(await run.result()).toMatchObject({ managedBy: 'slipway', gpus: 4 });
});
