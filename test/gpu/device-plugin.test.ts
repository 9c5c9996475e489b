import { describe, expect, it } from 'vitest';
import { DaemonSets, Namespaces, RuntimeClasses } from '../../src/kube/objects.js';
import { foreignPlugin, HELM } from '../support/plugins.js';
import { loseAnswer, writeTo } from '../support/proxy.js';
import { blocked, PLUGIN } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const deploy = (input = {}) => stack.run('deployDevicePlugin', input);
const podSpec = async () => (await stack.plugin()).spec.template.spec;

describe('a first install', () => {
  it('writes the DaemonSet by server-side apply, and a CPU node is no obstacle', async () => {
    await stack.addNode('gpu');
    await stack.addNode('cpu', { gpus: 0, noHandler: true });
    expect(await deploy()).toMatchObject({ gpuNodes: [{ name: 'gpu', gpus: 4 }], managedBy: 'slipway' });
    const { metadata, spec } = await stack.plugin();
    expect(metadata.managedFields).toContainEqual(expect.objectContaining({ manager: 'slipway', operation: 'Apply' }));
    expect(spec).toMatchObject({
      selector: { matchLabels: { name: 'nvidia-device-plugin-ds' } },
      updateStrategy: { type: 'RollingUpdate' },
    });
    expect(spec.template.spec).toMatchObject({
      runtimeClassName: 'nvidia',
      priorityClassName: 'system-node-critical',
      volumes: [{ name: 'device-plugin', hostPath: { path: '/var/lib/kubelet/device-plugins' } }],
      containers: [
        {
          name: 'nvidia-device-plugin-ctr',
          image: 'nvcr.io/nvidia/k8s-device-plugin:v0.20.0',
          env: [
            { name: 'FAIL_ON_INIT_ERROR', value: 'false' },
            { name: 'DP_ENABLE_HEALTHCHECKS', value: '109' },
          ],
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } },
        },
      ],
    });
  });

  it.each([
    ['no node', async () => {}, {}, /more nodes must join/],
    ['no matching node', () => stack.addNode('a'), { nodeSelector: 'pool=gpu' }, /no node has pool=gpu/],
    ['capacity with nothing allocatable', () => stack.addNode('a', { unhealthy: 4 }), {}, /0 of 4 are allocatable/],
    ['too few GPUs on a node', () => stack.addNode('a'), { gpusPerNode: 8 }, /TooFewGpus on a.*4 of 8/, 'TooFewGpus'],
    ['too few nodes', () => stack.addNode('a'), { minNodes: 2 }, /1 so far/],
  ])('is not done with %s', async (_, arrange, input, words, blocker) => {
    await arrange();
    const failure = await stack.timesOut('deployDevicePlugin', input, blocker ?? words);
    expect(failure).toMatchObject({ type: 'TimedOut', message: expect.stringMatching(words) });
  });

  it('creates its namespace, which a dry run marks as unchecked', async () => {
    await stack.addNode('a');
    const input = { cluster: { kubeconfig: stack.kubeconfigOf('admin') }, namespace: 'gpu-system' };
    expect((await deploy({ ...input, dryRun: true })).changes.at(-1)).toMatchObject({
      kind: 'DaemonSet',
      unchecked: true,
    });
    expect(await stack.kube.find(Namespaces, { name: 'gpu-system' })).toBeUndefined();
    await deploy(input);
    expect(await deploy({ cluster: input.cluster })).toMatchObject({
      daemonSet: `gpu-system/${PLUGIN.name}`,
      changes: [],
    });
    expect(await stack.failureOf('deployDevicePlugin', { namespace: 'kube-system' })).toMatchObject({
      type: 'Conflict',
    });
  });
});

describe('an existing plugin', () => {
  it('keeps the options that a rerun omits, and resets those set to null', async () => {
    await stack.addNode('a', { labels: { pool: 'gpu' } });
    const options = {
      version: 'v0.18.2',
      image: 'mirror.example:5000/k8s-device-plugin',
      imagePullSecrets: ['pull'],
      nodeSelector: 'pool in (gpu,big)',
      tolerations: ['dedicated=ml:NoSchedule'],
      runtimeClassName: false,
      failOnInitError: true,
    };
    await deploy(options);
    const customised = await podSpec();
    expect(customised.containers[0].image).toBe('mirror.example:5000/k8s-device-plugin:v0.18.2');
    stack.proxy.reset();
    await deploy();
    await deploy(options);
    expect([stack.proxy.writes(), await podSpec()]).toEqual([[], customised]);

    await deploy(Object.fromEntries(Object.keys(options).map((name) => [name, null])));
    const { containers, imagePullSecrets, affinity, tolerations, runtimeClassName } = await podSpec();
    expect([containers[0].image, containers[0].env[0].value]).toEqual([
      'nvcr.io/nvidia/k8s-device-plugin:v0.20.0',
      'false',
    ]);
    expect([imagePullSecrets, affinity, tolerations.length, runtimeClassName]).toEqual([
      undefined,
      undefined,
      3,
      'nvidia',
    ]);
  });

  it('is adopted if unmarked, with its version and settings, and null removes what its author wrote', async () => {
    await stack.addNode('a', { labels: { pool: 'gpu' } });
    const env = [{ name: 'DEVICE_ID_STRATEGY', value: 'index' }];
    await stack.apply(foreignPlugin({ container: { env }, nodeSelector: { pool: 'gpu' } }));
    await expect.poll(() => stack.gpusOf('a')).toBe('4');
    expect(await deploy({ nodeSelector: null })).toMatchObject({
      warnings: [expect.stringContaining('Adopting')],
      image: expect.stringMatching(/v0.20.0$/),
    });
    const { metadata, spec } = await stack.plugin();
    expect([metadata.labels, spec.template.spec.containers[0].env, spec.template.spec.nodeSelector]).toEqual([
      { 'app.kubernetes.io/managed-by': 'slipway' },
      env,
      undefined,
    ]);
    expect(await deploy()).toMatchObject({ changes: [], warnings: [] });
  });

  const operator = {
    ownerReferences: [{ apiVersion: 'nvidia.com/v1', kind: 'ClusterPolicy', name: 'p', uid: 'u', controller: true }],
  };
  it.each([
    ['Helm (release nvdp)', { name: 'nvdp-nvidia-device-plugin', namespace: 'default', metadata: HELM }],
    ['Helm (release nvdp)', { metadata: HELM }],
    ['the GPU Operator', { namespace: 'default', metadata: operator }],
    ['an unknown tool', { name: 'by-hand' }],
  ])('of %s is reported and waited for, never doubled', async (managedBy, plugin) => {
    const machine = await stack.addNode('a', { isPulling: true });
    await stack.apply(foreignPlugin(plugin));
    const run = await stack.begin('deployDevicePlugin', { version: 'v0.17.4' });
    await blocked(run, 'Gpus', 'Pulling');
    machine.isPulling = false;
    expect(await run.result()).toMatchObject({
      managedBy,
      gpus: 4,
      counts: { skipped: 1 },
      warnings: [expect.stringContaining(managedBy)],
    });
    expect(stack.proxy.writes()).toEqual([]);
  });

  it("on other nodes is no obstacle, nor is AMD's", async () => {
    await stack.addNode('theirs', { labels: { pool: 'theirs' } });
    await stack.addNode('ours', { labels: { pool: 'ours' } });
    await stack.apply(foreignPlugin({ name: 'helm', metadata: HELM, nodeSelector: { pool: 'theirs' } }));
    await stack.apply(
      foreignPlugin({ name: 'amd', container: { name: 'amd', image: 'rocm/k8s-device-plugin', volumeMounts: [] } }),
    );
    expect(await deploy({ nodeSelector: { pool: 'ours' } })).toMatchObject({
      managedBy: 'slipway',
      gpuNodes: [{ name: 'ours' }],
    });
  });
});

describe('removeDevicePlugin', () => {
  it('removes what Slipway made, even if an answer is lost, and then has nothing to do', async () => {
    await stack.addNode('a', { stopDelayMs: 1000 });
    await deploy({ timeSlicing: { replicas: 2 } });
    stack.proxy.reset();
    expect((await stack.run('removeDevicePlugin', { dryRun: true })).counts.deleted).toBe(3);
    expect(stack.proxy.writes()).toEqual([]);
    stack.proxy.inject(writeTo('/daemonsets'), loseAnswer, 1);
    expect((await stack.run('removeDevicePlugin')).counts.deleted).toBe(3);
    expect([await stack.plugin(), await stack.pods(), await stack.kube.list({ kind: RuntimeClasses })]).toEqual([
      undefined,
      [],
      [],
    ]);
    expect((await stack.run('removeDevicePlugin')).changes).toEqual([]);
  });

  it('waits for the pods of a plugin that an earlier run has deleted', async () => {
    await stack.addNode('a', { stopDelayMs: 3000 });
    await deploy();
    await stack.kube.delete(DaemonSets, await stack.plugin());
    await stack.run('removeDevicePlugin');
    expect(await stack.pods()).toEqual([]);
  });

  it('refuses while GPUs are in use, and keeps a RuntimeClass that is', async () => {
    await stack.addNode('a');
    await deploy();
    await stack.addPod('training', 'a', {
      runtimeClassName: 'nvidia',
      container: { resources: { limits: { 'nvidia.com/gpu': 1 } } },
    });
    expect(await stack.failureOf('removeDevicePlugin')).toMatchObject({
      type: 'Unsafe',
      message: expect.stringContaining('default/training'),
    });
    expect(await stack.plugin()).toBeDefined();
    expect((await stack.run('removeDevicePlugin', { allowInUse: true })).counts).toMatchObject({
      deleted: 1,
      skipped: 1,
    });
  });

  it("leaves others' plugins and RuntimeClasses", async () => {
    await stack.apply({
      apiVersion: 'node.k8s.io/v1',
      kind: 'RuntimeClass',
      metadata: { name: 'nvidia' },
      handler: 'nvidia',
    });
    await stack.apply(foreignPlugin({ metadata: HELM }));
    expect((await stack.run('removeDevicePlugin')).counts).toMatchObject({ deleted: 0, skipped: 1 });
    expect(stack.proxy.writes()).toEqual([]);
  });
});
