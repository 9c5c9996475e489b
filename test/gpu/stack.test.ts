import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import {
  Modules,
  NodeModulesConfigs,
  ServiceMonitors,
  Services,
} from '../../src/activities/cluster/gpus/stack/components.js';
import { ConfigMaps, DaemonSets, defineKind, Events, Nodes } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { foreignPlugin, HELM } from '../support/plugins.js';
import { answer, before, loseAnswer, writeTo } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({
  kinds: [Modules, NodeModulesConfigs, ServiceMonitors],
  worker: { DCGM_IMAGE: 'registry.example.com/dcgm:from-worker' },
});
const GPU = { name: 'gpu', toolkit: { settle: '1s' } };
const LEAN = { toolkit: false, dcgm: false, dcgmExporter: false };

const gpuNode = (name, { labels = {}, ...machine } = {}) =>
  stack.addNode(name, { labels: { ...GPU_LABEL, ...labels }, ...machine });
const deploy = (input = {}) => stack.run('deployGpuStack', { ...GPU, ...input });
const find = (kind, name) => stack.kube.find(kind, { namespace: 'kube-system', name });
const names = async (kind) =>
  (await stack.kube.list({ kind, labelSelector: 'slipway.dev/gpu-stack' })).map(({ metadata }) => metadata.name);
const gist = (conditions) => conditions.map(({ type, status, reason }) => `${type}=${status} ${reason}`).join(', ');
const recorded = async (name = 'gpu') => gist(JSON.parse((await find(ConfigMaps, `${name}-record`)).data.conditions));
const label = (name, labels) => stack.kube.patch(Nodes, { name }, { metadata: { labels } });
const READY = 'Ready=True Reconciled, Errored=False Ready';
const errored = (reason) => `Ready=False ${reason}, Errored=True ${reason}`;

describe('deployGpuStack', () => {
  it('deploys on GPU nodes only, records Ready, and writes nothing in a dry run or a second run', async () => {
    await gpuNode('a');
    await stack.addNode('cpu', { gpus: 0 });
    const planned = await deploy({ dryRun: true });
    expect(stack.proxy.writes()).toEqual([]);

    stack.proxy.inject(writeTo('gpu-dcgm?'), loseAnswer, 1);
    const run = await stack.begin('deployGpuStack', GPU);
    const result = await run.result();
    expect([result.ready, gist(result.conditions), gist((await run.status()).conditions), await recorded()]).toEqual([
      true,
      READY,
      READY,
      READY,
    ]);
    expect(result.counts).toEqual(planned.counts);
    expect(await names(DaemonSets)).toEqual(['gpu-dcgm', 'gpu-dcgm-exporter', 'gpu-device-plugin', 'gpu-toolkit']);
    expect([await stack.gpusOf('a'), new Set((await stack.pods()).map(({ spec }) => spec.nodeName))]).toEqual([
      '4',
      new Set(['a']),
    ]);
    expect((await find(DaemonSets, 'gpu-dcgm')).spec.template.spec.containers[0].image).toBe(
      'registry.example.com/dcgm:from-worker',
    );
    const events = await stack.kube.list({
      kind: Events,
      fieldSelector: `involvedObject.uid=${(await find(ConfigMaps, 'gpu-record')).metadata.uid}`,
    });
    expect(events.map(({ reason }) => reason)).toEqual(['Reconciled']);

    stack.proxy.reset();
    expect([(await deploy()).changes, stack.proxy.writes()]).toEqual([[], []]);
    expect(await stack.run('gpuStackStatus', { name: 'gpu' })).toMatchObject({
      ready: true,
      conditions: result.conditions,
    });
  });

  it('takes the toolkit to one node at a time, and rides out the API restart that it causes', async () => {
    const [first] = await Promise.all([gpuNode('a', { isPulling: true }), gpuNode('b')]);
    const run = await stack.begin('bringUp', { gpuStack: GPU });
    await blocked(run, 'Pods', 'gpu-toolkit');
    const outage = stack.proxy.inject(() => true, answer(503, 'apiserver not ready'));
    stack.proxy.dropConnections();
    await blocked(run, 'ServerError');
    outage.lift();
    await blocked(run, 'Pods', 'gpu-toolkit');
    const toolkitPods = (await stack.pods()).filter(({ metadata }) => metadata.name.startsWith('gpu-toolkit'));
    expect(toolkitPods.map(({ spec }) => spec.nodeName)).toEqual(['a']);
    first.isPulling = false;
    expect((await run.result()).gpuStack.ready).toBe(true);
    expect((await stack.node('b')).metadata.labels['slipway.dev/toolkit']).toBe('gpu');
  });

  it('never takes the toolkit past a node that it left not Ready, nor to all nodes after a deletion', async () => {
    const [first] = await Promise.all([gpuNode('a', { isPulling: true }), gpuNode('b')]);
    const input = { ...LEAN, ...GPU, devicePlugin: false };
    const admitted = async () =>
      (await stack.kube.list({ kind: Nodes, labelSelector: 'slipway.dev/toolkit' })).map(
        ({ metadata }) => metadata.name,
      );
    const run = await stack.begin('deployGpuStack', input);
    await blocked(run, 'Pods', 'gpu-toolkit');
    await stack.client.workflow.getHandle(run.id).terminate();
    await stack.kubelet.setUp('a', false);
    const rerun = await stack.begin('deployGpuStack', input);
    await blocked(rerun, 'NodeReady');
    expect(await admitted()).toEqual(['a']);
    first.isPulling = false;
    await stack.kubelet.setUp('a', true);
    await rerun.result();

    await stack.kube.delete(DaemonSets, await find(DaemonSets, 'gpu-toolkit'));
    first.isPulling = true;
    await blocked(await stack.begin('deployGpuStack', input), 'Pods', 'gpu-toolkit');
    expect(await admitted()).toEqual(['a']);
  });

  it('that a newer one has superseded fails, and deletes nothing', async () => {
    await gpuNode('a');
    const older = await stack.begin('deployGpuStack', { ...GPU, ...LEAN, minNodes: 2 });
    await blocked(older, 'NodeReady');
    await deploy({ ...LEAN, dcgm: {}, minNodes: null });
    expect([(await failureOf(older)).type, stack.proxy.writes().filter((write) => write.startsWith('DELETE'))]).toEqual(
      ['Conflict', []],
    );
  });

  it('upgrades the plugin as deployDevicePlugin does, and prunes what is turned off', async () => {
    await gpuNode('a');
    await deploy({ devicePlugin: { timeSlicing: { replicas: 2 } } });
    await deploy({ ...LEAN, devicePlugin: { timeSlicing: { replicas: 4 } } });
    expect([await stack.gpusOf('a'), await names(DaemonSets), await names(Services)]).toEqual([
      '16',
      ['gpu-device-plugin'],
      [],
    ]);
    expect([(await names(ConfigMaps)).length, (await stack.pods()).length]).toEqual([2, 1]);
    expect((await find(DaemonSets, 'gpu-device-plugin')).spec.updateStrategy.type).toBe('RollingUpdate');
    expect((await stack.node('a')).metadata.labels).not.toHaveProperty('slipway.dev/toolkit');
  });

  it('refuses a driver image without KMM before any write; with KMM it waits for the Module', async () => {
    await gpuNode('a');
    const input = {
      ...GPU,
      ...LEAN,
      driver: { image: 'registry.example.com/kmod', version: '580.65.06' },
      images: { pullSecrets: ['pull'] },
    };
    expect(await stack.failureOf('deployGpuStack', input)).toMatchObject({ type: 'Unsupported', reason: 'KmmMissing' });
    expect(stack.proxy.writes()).toEqual([]);

    await installKind(stack, Modules, 'kmm-module.yaml');
    const failure = await stack.failureOf('deployGpuStack', { ...input, timeout: '3s' });
    expect([failure.type, failure.message, await recorded()]).toEqual([
      'TimedOut',
      expect.stringContaining('KMM to load the driver on a'),
      errored('ModuleFailed'),
    ]);
    const { spec } = await find(Modules, 'gpu-driver');
    expect(spec.moduleLoader.container.kernelMappings[0].containerImage).toBe(
      'registry.example.com/kmod:580.65.06-${KERNEL_FULL_VERSION}',
    );
    expect((await stack.node('a')).metadata.labels).toMatchObject(spec.selector);
    await label('a', { 'kmm.node.kubernetes.io/kube-system.gpu-driver.ready': '' });
    expect((await deploy(input)).ready).toBe(true);

    await installKind(stack, NodeModulesConfigs, undefined, 'Cluster');
    const modules = [
      {
        name: 'gpu-driver',
        namespace: 'kube-system',
        config: { containerImage: 'registry.example.com/kmod:570.1-6.8.0' },
      },
    ];
    await stack.kube.create(NodeModulesConfigs, { metadata: { name: 'a' } });
    await stack.kube.patch(NodeModulesConfigs, { name: 'a' }, { status: { modules } }, { subresource: 'status' });
    // KMM's label is there, but for another driver.
    await blocked(await stack.begin('deployGpuStack', input), 'Driver');
    await stack.runs.at(-1).cancel();
    await failureOf(stack.runs.at(-1));

    await stack.kube.delete(ConfigMaps, await find(ConfigMaps, 'gpu-record'));
    await stack.addPod('training', 'a', { container: { resources: { limits: { 'nvidia.com/gpu': 1 } } } });
    expect(await stack.failureOf('deployGpuStack', { ...GPU, ...LEAN })).toMatchObject({ type: 'Unsafe' });
  });

  it('lets the driver exporter read its Node, until the stack is removed', async () => {
    await gpuNode('a');
    await deploy({ ...LEAN, driverExporter: { image: 'registry.example.com/driver-exporter:1' } });
    const { serviceAccountName } = (await find(DaemonSets, 'gpu-driver-exporter')).spec.template.spec;
    const spec = {
      user: `system:serviceaccount:kube-system:${serviceAccountName}`,
      resourceAttributes: { verb: 'get', resource: 'nodes', name: 'a' },
    };
    const review = defineKind('authorization.k8s.io/v1', 'SubjectAccessReview');
    const mayRead = async () => (await stack.kube.create(review, { metadata: {}, spec })).status.allowed;
    await expect.poll(mayRead).toBe(true);
    await stack.run('removeGpuStack', { name: 'gpu' });
    await expect.poll(mayRead).toBe(false);
  });

  it('names the component that fails, in the record, the failure and the query', async () => {
    const exporter = { driverExporter: { image: 'registry.example.com/driver-exporter:1' } };
    const cases = {
      NvidiaContainerToolkitDaemonSetFailed: [/container-toolkit/, { toolkit: {} }],
      DcgmDaemonSetFailed: [/dcgm:/, { dcgm: {} }],
      DcgmExporterFailed: [/dcgm-exporter/, { dcgmExporter: {} }],
      DriverNvidiaExporterDaemonSetFailed: [/driver-exporter/, exporter],
      ModuleFailed: [/device-plugin/, { devicePlugin: {} }],
    };
    await Promise.all(
      Object.entries(cases).map(async ([reason, [missingImages, components]], index) => {
        const name = `case${index}`;
        await stack.addNode(name, { labels: { pool: name }, missingImages });
        const run = await stack.begin('deployGpuStack', {
          name,
          nodeSelector: { pool: name },
          ...LEAN,
          devicePlugin: false,
          ...components,
        });
        expect(await failureOf(run)).toMatchObject({
          type: 'Unhealthy',
          reason,
          message: expect.stringContaining('not found'),
        });
        expect([await recorded(name), gist((await run.status()).conditions)]).toEqual([
          errored(reason),
          errored(reason),
        ]);
      }),
    );

    await stack.namespace('rationed');
    const quota = {
      apiVersion: 'v1',
      kind: 'ResourceQuota',
      metadata: { name: 'none', namespace: 'rationed' },
      spec: { hard: { services: '0' } },
    };
    await expect.poll(async () => (await stack.apply(quota)).status?.hard).toBeDefined();
    const failure = await stack.failureOf('deployGpuStack', { ...GPU, ...LEAN, ...exporter, namespace: 'rationed' });
    expect(failure).toMatchObject({
      reason: 'DriverNvidiaExporterServiceFailed',
      message: expect.stringContaining('exceeded quota'),
    });
  });
});

describe('conflicts', () => {
  const pool = (name, nodeSelector) => ({ name, nodeSelector, ...LEAN });

  it('refuse the later config before any component, and no other', async () => {
    await gpuNode('a', { labels: { pool: 'a', zone: 'z' } });
    await gpuNode('b', { labels: { pool: 'b', zone: 'z' } });
    await deploy(pool('first', 'pool=a'));
    const failure = await stack.failureOf('deployGpuStack', pool('second', 'zone=z'));
    expect(failure).toMatchObject({
      type: 'Conflict',
      reason: 'ConflictingNodeSelector',
      message: expect.stringContaining('first already has a'),
    });
    expect([await recorded('second'), await names(DaemonSets)]).toEqual([
      errored('ConflictingNodeSelector'),
      ['first-device-plugin'],
    ]);

    expect((await deploy(pool('third', 'pool=b'))).ready).toBe(true);
    expect(await stack.failureOf('deployGpuStack', pool('first', 'zone=z'))).toMatchObject({
      message: expect.stringContaining('third already has b'),
    });
    expect([await recorded('first'), (await deploy(pool('first', 'pool=a'))).changes]).toEqual([READY, []]);
  });

  it('let exactly one of two simultaneous configs win', async () => {
    await gpuNode('a');
    // Both have read that nobody holds the node before either claims it.
    const race = stack.proxy.inject(
      writeTo('slipway-gpu-stacks'),
      before(() => expect.poll(() => race.hits).toBe(2)),
      2,
    );
    const outcomes = await Promise.allSettled(['one', 'two'].map((name) => deploy(pool(name))));
    expect(outcomes.map(({ reason }) => reason?.reason ?? 'won').sort()).toEqual(['ConflictingNodeSelector', 'won']);
    expect(await names(DaemonSets)).toHaveLength(1);
  });

  it('include nodes that another plugin serves', async () => {
    await gpuNode('a');
    await stack.apply(foreignPlugin({ metadata: HELM }));
    expect(await stack.failureOf('deployGpuStack', GPU)).toMatchObject({
      type: 'Conflict',
      message: expect.stringMatching(/Helm.*already serves a/),
    });
    expect(stack.proxy.writes()).toEqual([]);
  });
});

describe('reconcileGpuStack', () => {
  const idle = (run) => blocked(run, 'Change');

  it('repairs objects, follows nodes, writes nothing when idle, and ends with a removal', async () => {
    await installKind(stack, ServiceMonitors);
    await gpuNode('a');
    await deploy();
    stack.proxy.reset();
    const brief = await stack.begin('reconcileGpuStack', { name: 'gpu', shift: '5s' });
    const runId = async () => (await stack.client.workflow.getHandle(brief.id).describe()).runId;
    const firstRun = await runId();
    await expect.poll(runId).not.toBe(firstRun);
    await stack.client.workflow.getHandle(brief.id).terminate();
    const run = await stack.begin('reconcileGpuStack', { name: 'gpu' });
    await idle(run);
    expect([stack.proxy.writes(), gist((await run.status()).conditions)]).toEqual([[], READY]);

    const { spec } = await find(DaemonSets, 'gpu-dcgm');
    await stack.kube.patch(
      DaemonSets,
      { namespace: 'kube-system', name: 'gpu-dcgm' },
      { spec: { template: { spec: { nodeSelector: { never: 'true' } } } } },
    );
    for (const kind of [Services, ServiceMonitors])
      await stack.kube.delete(kind, await find(kind, 'gpu-dcgm-exporter'));
    await stack.kube.delete(DaemonSets, await find(DaemonSets, 'gpu-device-plugin'));
    await expect.poll(async () => (await find(DaemonSets, 'gpu-dcgm')).spec).toEqual(spec);
    await expect
      .poll(
        async () =>
          [...(await names(Services)), ...(await names(ServiceMonitors)), ...(await names(DaemonSets))].length,
      )
      .toBe(7);

    const late = await stack.addNode('b', { missingImages: /dcgm:/ });
    await label('b', GPU_LABEL);
    await expect.poll(() => recorded()).toBe(errored('DcgmDaemonSetFailed'));
    late.missingImages = undefined;
    await expect.poll(() => recorded()).toBe(READY);

    stack.proxy.reset();
    await stack.run('removeGpuStack', { name: 'gpu' });
    expect((await run.result()).ready).toBe(false);
    const deleted = stack.proxy.writes().flatMap((write) => /^DELETE .*daemonsets\/gpu-(.*)/.exec(write)?.[1] ?? []);
    expect(deleted).toEqual(['dcgm-exporter', 'dcgm', 'device-plugin', 'toolkit']);
    expect([await stack.pods(), await names(ConfigMaps), await names(Services)]).toEqual([[], [], []]);
  });

  it('blames the later config for a node that is relabelled into both', async () => {
    await Promise.all(['a', 'b'].map((name) => gpuNode(name, { labels: { [name]: 'yes' } })));
    for (const name of ['a', 'b']) await deploy({ name, nodeSelector: name, ...LEAN });
    for (const name of ['a', 'b']) await idle(await stack.begin('reconcileGpuStack', { name }));
    await label('a', { b: 'yes' });
    await expect.poll(() => recorded('b')).toBe(errored('ConflictingNodeSelector'));
    expect(await recorded('a')).toBe(READY);
    await label('a', { b: null });
    await expect.poll(() => recorded('b')).toBe(READY);
  });

  it('unloads nothing when the record is deleted by hand, and a removal still finds the rest', async () => {
    await gpuNode('a');
    await deploy(LEAN);
    const run = await stack.begin('reconcileGpuStack', { name: 'gpu' });
    await idle(run);
    expect(gist((await run.status()).conditions)).toBe(READY);
    await stack.kube.delete(ConfigMaps, await find(ConfigMaps, 'gpu-record'));
    expect((await run.result()).summary).toContain('is gone');
    await sleep(500);
    expect(await stack.gpusOf('a')).toBe('4');
    expect(await stack.failureOf('gpuStackStatus', { name: 'gpu' })).toMatchObject({ type: 'NotFound' });

    await stack.addPod('training', 'a', { container: { resources: { limits: { 'nvidia.com/gpu': 1 } } } });
    expect(await stack.failureOf('removeGpuStack', { name: 'gpu' })).toMatchObject({ type: 'Unsafe' });
    await stack.run('removeGpuStack', { name: 'gpu', allowInUse: true });
    expect([await names(DaemonSets), (await stack.run('removeGpuStack', { name: 'gpu' })).changes]).toEqual([[], []]);
  });
});
