import { once } from 'node:events';
import { createServer } from 'node:http';
import { afterAll, afterEach, beforeAll, expect, it, onTestFinished } from 'vitest';
import { Nodes } from '../../../src/kube/objects.js';
import { baseArchive, BUSYBOX, pluginArchive } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { AMD_LABEL, blocked, CONTROL_PLANE, GPU_LABEL } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const stack = useStack({ simulated: false, host: BRIDGE });
const [gpu, cpu] = [new RealNode(), new RealNode()];
const emptyRegistry = createServer((_, response) => response.writeHead(404).end());
let archives, registry;
const failureOf = (input) => stack.failureOf('deployDevicePlugin', { timeout: '1m', ...input });

beforeAll(async () => {
  await once(emptyRegistry.listen(0, BRIDGE), 'listening');
  archives = [baseArchive(stack.dir), pluginArchive(stack.dir)];
  registry = `${BRIDGE}:${emptyRegistry.address().port}`;
  const taints = [{ key: CONTROL_PLANE, effect: 'NoSchedule' }];
  await Promise.all([
    gpu.start(stack, 'gpu', { archives, registry, labels: GPU_LABEL, taints, machine: { gpus: 2 } }),
    cpu.start(stack, 'cpu', { archives: archives.slice(0, 1), noHandler: true }),
  ]);
});
afterEach(async () => {
  await stack.reset();
  gpu.setMachine({ gpus: 2 });
  await expect.poll(async () => (await stack.gpusOf('gpu')) ?? '0').toBe('0');
});
afterAll(() => Promise.all([gpu.stop(), cpu.stop(), emptyRegistry.close()]));

it('brings a real node up, upgrades and shares its GPUs, and tells busy from working', async () => {
  const result = await stack.run('bringUp', { verify: {}, untaint: {} });
  expect(result).toMatchObject({
    devicePlugin: { gpuNodes: [{ name: 'gpu', gpus: 2 }] },
    untaint: { schedulableNodes: 2 },
  });
  expect(result.verify.nodes).toEqual([{ name: 'gpu', outcome: 'passed', detail: '2 GPUs passed' }]);
  expect((await stack.run('bringUp', { untaint: {} })).changes).toEqual([]);

  expect(await stack.run('deployDevicePlugin', { version: 'v0.17.4', timeSlicing: { replicas: 3 } })).toMatchObject({
    gpus: 6,
  });
  expect(await stack.gpusOf('gpu')).toBe('6');
  const { message } = await stack.failureOf('verifyGpu', { command: ['sh', '-c', 'echo no CUDA; exit 7'] });
  const [, namespace, name, container] = /exit code 7: To read .* logs -n (\S+) (\S+) -c ([\w-]+)/.exec(message);
  expect(await stack.kube.log({ namespace, name, container })).toBe('no CUDA\n');
  await stack.addPod('training', 'gpu', {
    container: { image: BUSYBOX, resources: { limits: { 'nvidia.com/gpu': 6 } } },
  });
  expect((await stack.failureOf('verifyGpu')).reason).toBe('GpuTestNotRun');
  expect((await stack.run('removeDevicePlugin', { allowInUse: true })).counts.deleted).toBe(3);
});

it('stops an upgrade whose plugin crashes', async () => {
  gpu.setMachine({ gpus: 2, brokenRelease: 'v0.17.4' });
  await stack.run('deployDevicePlugin');
  expect(await failureOf({ version: 'v0.17.4', failOnInitError: true })).toMatchObject({
    type: 'Unhealthy',
    reason: 'NvmlUnavailable',
  });
  expect((await stack.run('deployDevicePlugin', { version: 'v0.17.0' })).gpus).toBe(2);
});

it('stops an upgrade whose plugin registers, and then marks every GPU unhealthy', async () => {
  gpu.setMachine({ gpus: 2, refusesEvents: true });
  await stack.run('deployDevicePlugin', { version: 'v0.20.0' });
  expect((await failureOf({ version: 'v0.17.0' })).findings).toMatchObject([
    { code: 'UnhealthyDevices', fix: expect.stringContaining('v0.20.0') },
  ]);
});

it('restarts a plugin that came up before the driver', async () => {
  gpu.setMachine({ gpus: 2, noDriver: true });
  const run = await stack.begin('deployDevicePlugin');
  await blocked(run, 'PluginIdle');
  gpu.setMachine({ gpus: 2 });
  expect(await run.result()).toMatchObject({ gpus: 2, warnings: [expect.stringContaining('Restarted')] });
});

it("names a missing handler by containerd's own words", async () => {
  const { findings } = await failureOf({ nodeSelector: 'kubernetes.io/hostname=cpu' });
  expect(findings).toMatchObject([
    { code: 'RuntimeHandlerMissing', nodes: ['cpu'], evidence: expect.stringContaining('no runtime for "nvidia"') },
  ]);
});

it('names an image that the registry lacks', async () => {
  expect((await failureOf({ image: `${registry}/k8s-device-plugin` })).findings).toMatchObject([
    { code: 'ImagePullFailed', waitingHelps: false },
  ]);
});

it("installs, diagnoses, upgrades and tests AMD's plugin, which idles in silence without a driver", async () => {
  const input = { vendor: 'amd', nodeSelector: 'kubernetes.io/hostname=amd' };
  const amd = new RealNode();
  onTestFinished(() => amd.stop());
  await amd.start(stack, 'amd', { archives, labels: AMD_LABEL, machine: { gpus: 2, isAmd: true, noDriver: true } });
  const run = await stack.begin('deployDevicePlugin', { ...input, version: '1.31.0.9' });
  await blocked(run, 'PluginIdle');
  await expect
    .poll(async () => (await stack.run('diagnoseGpu', { nodes: ['amd'] })).findings)
    .toMatchObject([{ code: 'PluginIdle', fix: expect.stringContaining('amdgpu') }]);
  amd.setMachine({ gpus: 2, isAmd: true });
  expect((await run.result()).gpus).toBe(2);
  expect(await stack.run('deployDevicePlugin', { ...input, version: '1.31.0.10' })).toMatchObject({
    gpus: 2,
    counts: { deleted: 1 },
  });
  expect((await stack.run('verifyGpu', { allGpus: false })).nodes).toEqual([
    { name: 'amd', outcome: 'passed', detail: 'Test PASSED' },
  ]);
  await stack.run('removeDevicePlugin', { vendor: 'amd' });
  await stack.kube.delete(Nodes, await stack.node('amd'));
});

it('names unhealthy devices', async () => {
  await stack.run('deployDevicePlugin');
  gpu.setMachine({ gpus: 2, unhealthy: 1, harmlessXids: 320 });
  await expect.poll(() => stack.gpusOf('gpu')).toBe('1');
  expect((await stack.run('diagnoseGpu')).findings).toMatchObject([
    { code: 'UnhealthyDevices', evidence: expect.stringMatching(/1 of 2.*Xid=79 on Device=GPU-/) },
  ]);
});
