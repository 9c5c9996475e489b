import { describe, expect, it } from 'vitest';
import { Namespaces, Pods, RuntimeClasses } from '../../src/kube/objects.js';
import { foreignPlugin, HELM } from '../support/plugins.js';
import { blocked, failureOf, GPU_LABEL, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const gpuNode = (name, machine = {}) => stack.addNode(name, { labels: GPU_LABEL, ...machine });
const codes = ({ findings }) => findings.map(({ code, nodes }) => `${code}:${nodes}`);

describe('deployDevicePlugin', () => {
  it('fails early when too few known GPU nodes can succeed, and diagnoseGpu agrees', async () => {
    await gpuNode('good');
    await gpuNode('tainted', { taints: ['dedicated=ml:NoSchedule'] });
    await gpuNode('no-handler', { noHandler: true });
    await gpuNode('no-image', { missingImages: /plugin/ });
    await gpuNode('no-driver', { noDriver: true });
    await gpuNode('faulty', { unhealthy: 4 });
    await stack.addNode('cpu', { gpus: 0, noHandler: true });
    const expected = [
      'ImagePullFailed:no-image',
      'NvmlUnavailable:no-driver',
      'RuntimeHandlerMissing:no-handler',
      'UnhealthyDevices:faulty',
      'UntoleratedTaint:tainted',
    ];
    const failure = await stack.failureOf('deployDevicePlugin', { minNodes: 2, failOnInitError: true, timeout: '1h' });
    expect([failure.type, codes(failure)]).toEqual(['Unhealthy', expected]);

    stack.proxy.reset();
    const diagnosis = await stack.run('diagnoseGpu');
    expect([diagnosis.healthy, diagnosis.nodeCount, codes(diagnosis)]).toEqual([false, 6, expected]);
    expect(stack.proxy.requests.filter(({ method }) => method !== 'GET')).toEqual([]);
    expect(await stack.run('diagnoseGpu', { nodes: ['good'] })).toMatchObject({
      healthy: true,
      nodes: [{ name: 'good', gpus: 4 }],
    });
    expect(await stack.failureOf('diagnoseGpu', { nodes: ['typo'] })).toMatchObject({ type: 'NotFound' });
  });

  it('names Pod Security, and a rerun after the fix is not failed by the old event', async () => {
    await stack.namespace('strict', { 'pod-security.kubernetes.io/enforce': 'baseline' });
    await stack.addNode('a');
    const failure = await stack.failureOf('deployDevicePlugin', { namespace: 'strict', timeout: '1h' });
    expect([failure.reason, failure.message]).toEqual(['PodSecurityDenied', expect.stringContaining('hostPath')]);
    await stack.kube.patch(
      Namespaces,
      { name: 'strict' },
      { metadata: { labels: { 'pod-security.kubernetes.io/enforce': 'privileged' } } },
    );
    expect((await stack.run('deployDevicePlugin')).gpus).toBe(4);
  });

  it('names a quota', async () => {
    await stack.namespace('rationed');
    const quota = {
      apiVersion: 'v1',
      kind: 'ResourceQuota',
      metadata: { name: 'none', namespace: 'rationed' },
      spec: { hard: { pods: '0' } },
    };
    await expect.poll(async () => (await stack.apply(quota)).status?.hard).toBeDefined();
    await stack.addNode('a');
    expect(await stack.failureOf('deployDevicePlugin', { namespace: 'rationed', timeout: '1h' })).toMatchObject({
      reason: 'QuotaDenied',
    });
  });

  it('waits through what start-up explains', async () => {
    const toolkit = { name: 'toolkit', image: 'nvcr.io/nvidia/k8s/container-toolkit:v1.20.0', volumeMounts: [] };
    await stack.apply(foreignPlugin({ name: 'toolkit', container: toolkit }));
    await gpuNode('installing', { noHandler: true });
    await gpuNode('pulling', { isPulling: true });
    await gpuNode('starting', { taints: ['node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule'] });
    const run = await stack.begin('deployDevicePlugin', { minNodes: 3, timeout: '6s' });
    const failure = await failureOf(run);
    expect(failure.type).toBe('TimedOut');
    expect(codes(failure)).toEqual([
      'RuntimeHandlerMissing:installing',
      'StartupTaint:starting',
      'PluginStarting:pulling',
    ]);
  });

  it("fails early when the only node has another form of NVIDIA's PCI label", async () => {
    await stack.addNode('a', { labels: { 'feature.node.kubernetes.io/pci-0300_10de.present': 'true' } });
    const nodeSelector = { 'feature.node.kubernetes.io/pci-10de.present': 'true' };
    expect(await stack.failureOf('deployDevicePlugin', { nodeSelector, timeout: '20s' })).toMatchObject({
      type: 'Unhealthy',
      message: expect.stringMatching(/SelectorMismatch on a.*pci-0300_10de/),
    });
  });

  it("counts GPUs, not the shares of another tool's time-slicing", async () => {
    await gpuNode('a', { gpus: 8, labels: { 'nvidia.com/gpu.count': '2', 'nvidia.com/gpu.replicas': '4' } });
    await stack.apply(foreignPlugin({ metadata: HELM }));
    expect(await stack.run('deployDevicePlugin', { gpusPerNode: 2 })).toMatchObject({ gpus: 8, attention: [] });
    await says(await stack.begin('deployDevicePlugin', { gpusPerNode: 8 }), 'TooFewGpus.*2 of 8');
  });

  it('waits for nodes that have yet to join', async () => {
    await gpuNode('broken', { noHandler: true });
    const run = await stack.begin('deployDevicePlugin', { minNodes: 2 });
    await says(run, 'more nodes must join');
    await Promise.all(['b', 'c'].map((name) => gpuNode(name)));
    expect((await run.result()).gpuNodeCount).toBe(2);
  });

  it('restarts its pod that came up before the driver, and says so', async () => {
    const machine = await gpuNode('a', { noDriver: true });
    const run = await stack.begin('deployDevicePlugin');
    await blocked(run, 'PluginIdle');
    machine.noDriver = false;
    expect(await run.result()).toMatchObject({
      gpus: 4,
      warnings: [expect.stringContaining('Restarted the plugin on a')],
    });
  });

  it('restarts it a bounded number of times, and never on a CPU node', async () => {
    await gpuNode('a', { noDriver: true });
    await stack.addNode('cpu', { gpus: 0 });
    const failure = await stack.failureOf('deployDevicePlugin', { timeout: '20s' });
    expect(codes(failure)).toEqual(['PluginIdle:a']);
    expect(stack.proxy.writes().filter((write) => write.startsWith('DELETE'))).toHaveLength(4);
  });
});

describe('diagnoseGpu', () => {
  const found = () => expect.poll(async () => codes(await stack.run('diagnoseGpu')), { interval: 200 });

  it("works on anyone's plugin", async () => {
    await gpuNode('a');
    await found().toEqual(['NoPlugin:a']);
    await stack.apply(
      foreignPlugin({ metadata: HELM, nodeSelector: { 'feature.node.kubernetes.io/pci-10de.present': 'true' } }),
    );
    await found().toEqual(['SelectorMismatch:a']);
    await stack.apply(foreignPlugin({ metadata: HELM, runtimeClassName: 'nvidia' }));
    await found().toEqual(['RuntimeClassMissing:a']);
    await stack.kube.create(RuntimeClasses, { metadata: { name: 'nvidia' }, handler: 'nvidia' });
    await found().toEqual([]);
    await stack.apply(foreignPlugin({ name: 'second' }));
    await found().toEqual(['SecondPlugin:a']);
    await stack.kubelet.setUp('a', false);
    await found().toEqual(['NodeNotReady:a']);
  });

  it('finds an Xid behind hundreds of harmless events', async () => {
    await gpuNode('a', { unhealthy: 1, harmlessXids: 320 });
    await stack.run('deployDevicePlugin');
    expect((await stack.run('diagnoseGpu')).findings).toMatchObject([
      { code: 'UnhealthyDevices', evidence: expect.stringContaining('Xid=79 on Device=GPU-') },
    ]);
  });

  it('groups findings and caps its log reads', async () => {
    const nodes = Array.from({ length: 40 }, (_, index) => ({
      name: `n${index}`,
      labels: GPU_LABEL,
      machine: { gpus: 4, noDriver: true },
    }));
    await Promise.all(nodes.map((node) => stack.kubelet.addNode(node)));
    await stack.apply(foreignPlugin());
    await expect
      .poll(async () => (await stack.pods()).filter(({ status }) => status.phase === 'Running').length)
      .toBe(40);
    const { findings } = await stack.run('diagnoseGpu');
    expect(findings.map(({ code, nodeCount }) => [code, nodeCount])).toEqual([
      ['NvmlUnavailable', 25],
      ['PluginCrashing', 15],
    ]);
    expect(findings[1].evidence).toContain('its log was not read');
    expect(stack.proxy.requests.filter(({ url }) => url.includes('/log'))).toHaveLength(25);
  });
});

it('blames no other node where all GPUs are for virtual machines', async () => {
  await stack.addNode('vms', { gpus: 0, labels: { ...GPU_LABEL, 'nvidia.com/gpu.workload.config': 'vm-passthrough' } });
  await stack.addNode('cpu', { gpus: 0 });
  expect(await stack.run('diagnoseGpu')).toMatchObject({ healthy: true, findings: [] });
});

describe('what needs attention', () => {
  it('is every GPU node that is short, unhealthy or cordoned, and strict makes it a failure', async () => {
    const labels = { ...GPU_LABEL, 'nvidia.com/gpu.count': '8' };
    const machines = { good: {}, short: { gpus: 6 }, sick: { unhealthy: 1 }, cordoned: {} };
    for (const [name, machine] of Object.entries(machines)) await stack.addNode(name, { labels, gpus: 8, ...machine });
    await stack.addNode('vms', { gpus: 0, labels: { ...labels, 'nvidia.com/gpu.workload.config': 'vm-passthrough' } });
    await stack.setCordon('cordoned', true);
    const input = { devicePlugin: { minNodes: 4 }, untaint: false };
    const attention = [
      'Fewer GPUs than expected: short (6 of 8)',
      'Unhealthy GPUs: sick (7 of 8 allocatable)',
      'Cordoned GPU nodes: cordoned',
    ];
    expect(await stack.run('bringUp', input)).toMatchObject({ attention, warnings: attention });
    expect(await stack.failureOf('bringUp', { ...input, strict: true })).toMatchObject({
      type: 'Unhealthy',
      reason: 'NeedsAttention',
      message: expect.stringContaining(attention[0]),
    });

    const diagnosis = await stack.run('diagnoseGpu');
    expect([diagnosis.summary, codes(diagnosis)]).toEqual([
      expect.stringContaining('2 of 4 nodes'),
      ['UnhealthyDevices:sick', 'TooFewGpus:short'],
    ]);
    const good = { nodes: ['good'], strict: true };
    expect(await stack.run('diagnoseGpu', good)).toMatchObject({ healthy: true, attention: [] });
    expect((await stack.failureOf('diagnoseGpu', { ...good, gpusPerNode: 9 })).message).toContain('8 of 9');
    expect(await stack.run('diagnoseGpu', { nodes: ['vms'] })).toMatchObject({ counts: { skipped: 1 }, findings: [] });
  });

  it('is a GPU test that ran on no node, also in a roll-out', async () => {
    await gpuNode('a', { gpus: 1 });
    await stack.run('deployDevicePlugin');
    await stack.addPod('training', 'a', { container: { resources: { limits: { 'nvidia.com/gpu': 1 } } } });
    expect((await stack.run('bringUp', { verify: {} })).attention).toEqual(['The GPU test ran on no node']);
    const rollOut = { workflow: 'bringUp', input: { verify: {} }, clusters: stack.fleet(1), strict: true };
    expect((await stack.failureOf('rollOut', rollOut)).message).toContain('The GPU test ran on no node');
  });
});

describe('verifyGpu', () => {
  const testPods = () => stack.kube.list({ kind: Pods, labelSelector: 'slipway.dev/workflow' });
  async function ready(machines) {
    for (const [name, machine] of Object.entries(machines)) await stack.addNode(name, machine);
    await stack.run('deployDevicePlugin', { minNodes: Object.keys(machines).length });
  }

  it('reports by node, and tells busy from passed', async () => {
    await ready({ free: { gpus: 1 }, busy: { gpus: 1 }, other: {} });
    await stack.addPod('training', 'busy', { container: { resources: { limits: { 'nvidia.com/gpu': 1 } } } });
    const result = await stack.run('verifyGpu', { maxParallel: 1 });
    expect(result.nodes).toEqual([
      { name: 'busy', outcome: 'busy', detail: 'all GPUs are in use, by default/training' },
      { name: 'free', outcome: 'passed', detail: 'Test PASSED' },
      { name: 'other', outcome: 'passed', detail: '4 GPUs passed' },
    ]);
    expect([result.counts.skipped, await testPods()]).toEqual([1, []]);
  });

  it('fails with the cause on each broken node, and removes its pods', async () => {
    const cudaError =
      'Failed to allocate device vector A (error code CUDA driver version is insufficient for CUDA runtime version)!';
    await ready({ old: { cudaError }, offline: { missingImages: /cuda/ }, stuck: { slowGpuWork: true } });
    const { type, message } = await stack.failureOf('verifyGpu', { timeout: '5s' });
    expect(type).toBe('Unhealthy');
    expect(message).toMatch(
      /offline \(Failed to pull.*old \(4 of 4 GPUs, exit code 1.*Check runtimeClassName.*stuck \(timed out/,
    );
    expect(await testPods()).toEqual([]);
  });

  it("keeps a node's failure when the node dies, through a retry", async () => {
    const slow = await stack.addNode('slow');
    await ready({ dying: { cudaError: 'launch failure' } });
    await expect.poll(() => stack.gpusOf('slow')).toBe('4');
    slow.isPulling = true;
    const worker = await stack.startWorker({ SLIPWAY_TASK_QUEUE: 'own' });
    const run = await stack.begin('verifyGpu', {}, { taskQueue: 'own' });
    await says(run, 'the GPU test on slow \\(Pulling[^)]*\\)"');
    await stack.kubelet.setUp('dying', false);
    await worker.kill('SIGTERM');
    slow.isPulling = false;
    await stack.startWorker({ SLIPWAY_TASK_QUEUE: 'own' });
    expect((await failureOf(run)).message).toContain('dying (4 of 4 GPUs, exit code 1');
  });

  it('removes its pods on a cancel', async () => {
    await ready({ a: { slowGpuWork: true } });
    const run = await stack.begin('verifyGpu');
    await says(run, 'its pod is running');
    expect(await testPods()).toHaveLength(1);
    await run.cancel();
    expect([(await failureOf(run)).name, await testPods()]).toEqual(['RunCancelledError', []]);
  });

  it('takes no GPUs at all for a failure', async () => {
    await stack.addNode('cpu', { gpus: 0 });
    expect(await stack.failureOf('verifyGpu')).toMatchObject({ type: 'Unhealthy', reason: 'NoGpus' });
    expect((await stack.failureOf('verifyGpu', { nodes: ['cpu'] })).message).toContain('no allocatable GPU');
  });
});
