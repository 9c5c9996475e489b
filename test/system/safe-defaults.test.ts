// Under default settings, no run takes away what works, or claims a success too easily.
import { chmodSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { CephBlockPools } from '../../src/activities/cluster/ceph/rook.js';
import { Budgets, ConfigMaps, DaemonSets, Nodes, Pods, Secrets } from '../../src/kube/objects.js';
import { addKurlProxy, makePair, putSecret } from '../support/certificates.js';
import { recordOf } from '../support/maintenance.js';
import { before, writeTo } from '../support/proxy.js';
import { addGpuNodes } from '../support/repair.js';
import { addDaemon, addPools, installRook, ROOK_KINDS, specOf } from '../support/rook.js';
import { blocked, failureOf, GPU_LABEL, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({
  kinds: [ReplicaSets, Budgets, Secrets, ...ROOK_KINDS],
  worker: { SLIPWAY_SECRET_TOKEN: 'secret', AWS_PROFILE: 'gpu' },
});
beforeAll(async () => {
  for (const name of ['projectcontour', 'kurl']) await stack.namespace(name);
  await installRook(stack);
});

const gpuNode = (name, { labels, ...machine } = {}) =>
  stack.addNode(name, { labels: { ...GPU_LABEL, ...labels }, ...machine });
const holdGpus = (node, count = 4) =>
  stack.addPod(`train-${node}`, node, { container: { resources: { limits: { 'nvidia.com/gpu': String(count) } } } });

describe('a second deploy', () => {
  it('does not take the plugin from a pool that is in use', async () => {
    await Promise.all(['prod', 'new'].map((pool) => gpuNode(pool, { labels: { pool } })));
    await stack.run('bringUp', { devicePlugin: { nodeSelector: 'pool=prod' } });
    await holdGpus('prod');
    const devicePlugin = { nodeSelector: 'pool=new' };
    expect((await stack.failureOf('bringUp', { devicePlugin })).reason).toBe('GpusInUse');
    expect((await stack.plugin()).spec.template.spec.nodeSelector).toEqual({ pool: 'prod' });
    await stack.run('bringUp', { devicePlugin: { ...devicePlugin, allowInUse: true } });
  });

  it("keeps a stack's settings that it omits, and refuses to take the plugin from pods", async () => {
    await Promise.all([gpuNode('a', { labels: { pool: 'a' } }), gpuNode('b')]);
    const lean = { toolkit: false, dcgm: false, dcgmExporter: false, devicePlugin: { timeSlicing: { replicas: 2 } } };
    await stack.run('deployGpuStack', {
      name: 'gpu',
      nodeSelector: 'pool=a',
      images: { mirror: 'registry.example.com' },
      ...lean,
    });
    stack.proxy.reset();
    await stack.run('deployGpuStack', { name: 'gpu', driver: {} });
    await holdGpus('a');
    for (const devicePlugin of [false, { timeSlicing: null }])
      expect((await stack.failureOf('deployGpuStack', { name: 'gpu', devicePlugin })).reason).toBe('GpusInUse');
    expect(stack.proxy.writes().filter((write) => write.includes('daemonsets'))).toEqual([]);
  });
});

describe('bringUp', () => {
  it('installs v0.20.0 with Xid 109 checked, and needs every GPU node that is in service', async () => {
    await Promise.all([gpuNode('good'), gpuNode('bad', { noDriver: true }), stack.addNode('cpu', { gpus: 0 })]);
    const failure = await stack.failureOf('bringUp', { devicePlugin: { timeout: '6s' } });
    expect(failure.message).toContain('bad');
    expect((await stack.plugin()).spec.template.spec.containers[0]).toMatchObject({
      image: expect.stringMatching(/:v0.20.0$/),
      env: expect.arrayContaining([{ name: 'DP_ENABLE_HEALTHCHECKS', value: '109' }]),
    });
    await stack.run('bringUp', { devicePlugin: { minNodes: 1 } });
    await stack.setCordon('bad', true);
    await stack.run('bringUp');
  });

  it.each([
    ['no driver', { noDriver: true }, {}],
    ['too few GPUs', { gpus: 3 }, { gpusPerNode: 4, timeSlicing: { replicas: 2 } }],
  ])('opens the good nodes before one with %s fails the run', async (_, bad, plugin) => {
    const taints = ['starting:NoSchedule'];
    await Promise.all([gpuNode('good', { taints }), gpuNode('bad', { taints, ...bad })]);
    await stack.failureOf('bringUp', {
      devicePlugin: { timeout: '6s', ...plugin },
      untaint: { taints: ['starting'], onlyGpuReady: true },
    });
    expect([await stack.taintsOf('good'), await stack.taintsOf('bad')]).toEqual([[], taints]);
  });

  it("keeps a node closed that has fewer GPUs than the stack's record asks for", async () => {
    const taints = ['starting:NoSchedule'];
    const gpuStack = { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false };
    await gpuNode('good');
    await stack.run('deployGpuStack', { ...gpuStack, devicePlugin: { gpusPerNode: 4 } });
    await Promise.all([gpuNode('new', { taints }), gpuNode('bad', { taints, gpus: 3 })]);
    await stack.failureOf('bringUp', {
      gpuStack: { ...gpuStack, timeout: '8s' },
      untaint: { taints: ['starting'], onlyGpuReady: true },
    });
    expect([await stack.taintsOf('new'), await stack.taintsOf('bad')]).toEqual([[], taints]);
  });

  it('stops a roll-out at a canary that has too few GPUs, unless that is accepted', async () => {
    await gpuNode('a', { gpus: 6, labels: { 'nvidia.com/gpu.count': '8' } });
    const input = { workflow: 'bringUp', clusters: stack.fleet(2) };
    const run = await stack.begin('rollOut', input);
    expect((await failureOf(run)).message).toMatch(/1 did not start.*6 of 8/);
    expect((await failureOf(await run.retry({ onlyFailed: true }))).message).toContain('6 of 8');
    expect(stack.proxy.requests.filter(({ url }) => url.includes('/c1/'))).toEqual([]);
    expect((await stack.run('rollOut', { ...input, acceptAttention: true })).needAttention).toBe(2);
  });

  it('does not install beside a plugin that serves the GPUs under a name of its own', async () => {
    await gpuNode('a', { isPulling: true });
    const labels = { app: 'sharer' };
    const container = {
      name: 'main',
      image: 'registry.example.com/sharer',
      volumeMounts: [{ name: 'sockets', mountPath: '/sockets' }],
    };
    const volumes = [{ name: 'sockets', hostPath: { path: '/var/lib/kubelet/device-plugins' } }];
    const template = { metadata: { labels }, spec: { containers: [container], volumes, runtimeClassName: 'nvidia' } };
    await stack.kube.create(DaemonSets, {
      metadata: { namespace: 'default', name: 'sharer' },
      spec: { selector: { matchLabels: labels }, template },
    });
    expect(await stack.failureOf('bringUp')).toMatchObject({
      reason: 'SecondPlugin',
      message: expect.stringContaining('default/sharer'),
    });
    expect(await stack.plugin()).toBeUndefined();
  });
});

it.each([
  ['the plugin', {}],
  ['a stack', { gpuStack: { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false } }],
])('waits in a scheduled pass only for the new nodes, with %s', async (_, section) => {
  const old = await gpuNode('old');
  await stack.run('bringUp', section);
  stack.kubelet.raiseXid('old', 79, old.gpus);
  await expect.poll(() => stack.gpusOf('old')).toBe('0');
  await gpuNode('new', { labels: { pool: 'new' }, taints: ['starting:PreferNoSchedule'] });
  await stack.run('maintainCluster', { gpu: { ...section, nodeSelector: 'pool=new', taints: ['starting'] } });
  expect(await stack.taintsOf('new')).toEqual([]);
});

describe('a stack', () => {
  const gpuStack = { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false };

  it('needs no GPUs on a cordoned node', async () => {
    const [bad] = await Promise.all([gpuNode('bad'), gpuNode('good')]);
    await stack.run('bringUp', { gpuStack });
    stack.kubelet.raiseXid('bad', 79, bad.gpus);
    await expect.poll(() => stack.gpusOf('bad')).toBe('0');
    await stack.setCordon('bad', true);
    const { attention } = await stack.run('deployGpuStack', { ...gpuStack, timeout: '20s' });
    expect(attention).toContain('Cordoned GPU nodes: bad');
  });

  it('tells in a scheduled pass of a component that fails on the new node', async () => {
    const gpu = { gpuStack: { ...gpuStack, dcgm: { image: 'dcgm:1' } }, taints: ['starting'] };
    const taints = ['starting:PreferNoSchedule'];
    await gpuNode('old', { taints });
    await stack.run('maintainCluster', { gpu });
    await gpuNode('new', { taints, missingImages: /dcgm:1/ });
    await expect.poll(() => stack.gpusOf('new')).toBe('4');
    expect((await stack.run('maintainCluster', { gpu })).attention).toContainEqual(expect.stringContaining('gpu-dcgm'));
  });
});

describe('verifyGpu', () => {
  it('tests every free GPU', async () => {
    await addGpuNodes(stack, 'a', { badGpu: 3 });
    expect((await stack.failureOf('verifyGpu')).message).toContain('1 of 4 GPUs');
  });

  it('fails under strict for a node on which a job holds some of the GPUs', async () => {
    await addGpuNodes(stack, 'a');
    await holdGpus('a', 3);
    expect(await stack.failureOf('verifyGpu', { strict: true })).toMatchObject({
      reason: 'NotChecked',
      message: expect.stringContaining('Only the free GPUs were tested on a'),
    });
  });

  it('lists the pods once for many idle nodes, and still sees a job that lands meanwhile', async () => {
    await addGpuNodes(stack, 'abc');
    stack.proxy.reset();
    const landJob = before(() => holdGpus('c', 1));
    stack.proxy.inject(writeTo('slipway-verify'), landJob, 1);
    const { passed, unchecked } = await stack.run('verifyGpu', { maxParallel: 1 });
    const listed = stack.proxy.requests.flatMap(({ url }) => /spec\.nodeName%3D(\w)/.exec(url)?.[1] ?? []);
    expect([passed, unchecked, new Set(listed)]).toEqual([3, [expect.stringContaining('tested on c')], new Set('c')]);
  });

  it('fails for a busy node under strict, and for no tested node always, but not in a bringUp', async () => {
    await addGpuNodes(stack, 'ab');
    await holdGpus('a');
    expect((await stack.run('verifyGpu')).unchecked).toEqual([expect.stringContaining('in use: a')]);
    expect((await stack.failureOf('verifyGpu', { strict: true })).reason).toBe('NotChecked');
    await holdGpus('b');
    expect((await stack.failureOf('verifyGpu')).reason).toBe('GpuTestNotRun');
    await stack.run('bringUp', { verify: {} });
  });
});

it.each([
  ['maintainNodes', { nodes: ['a'], action: { run: { command: ['update'] } } }],
  ['verifyGpu', { command: ['check'] }],
])("keeps the output of a user's command in the cluster, in %s", async (workflow, input) => {
  const output = 'Authorization: Bearer hunter2 failed for https://me:hunter2@example.com';
  await addGpuNodes(stack, 'a', { taskError: output, cudaError: output });
  const run = await stack.begin(workflow, input);
  const [, namespace, name] = /exit code 1.*kubectl logs -n (\S+) ([\w-]+)/.exec((await failureOf(run)).message);
  const ids = workflow === 'verifyGpu' ? [run.id] : [run.id, `${run.id}/a`];
  const stored = [await recordOf(stack, 'a'), await Promise.all(ids.map((id) => stack.history({ id })))];
  expect(textOf(stored)).not.toContain('hunter2');
  expect((await stack.kube.find(Pods, { namespace, name })).status.phase).toBe('Failed');
});

it("gives a credential plugin none of the worker's secrets", async () => {
  const status = { token: stack.tokens.admin };
  const apiVersion = 'client.authentication.k8s.io/v1beta1';
  const command = stack.file(
    'plugin.sh',
    `#!/bin/sh\nenv >"$0.env"; echo '${JSON.stringify({ apiVersion, kind: 'ExecCredential', status })}'`,
  );
  chmodSync(command, 0o755);
  const kubeconfig = stack.file('exec.yaml', JSON.stringify(stack.config({ user: { exec: { apiVersion, command } } })));
  await stack.run('waitForApi', { cluster: { kubeconfig } });
  expect(readFileSync(`${command}.env`, 'utf8').match(/^(AWS_PROFILE|SLIPWAY_\w+|TEMPORAL_\w+)/gm)).toEqual([
    'AWS_PROFILE',
  ]);
});

it('opens no kubeconfig on a worker whose owner has allowed no directory', async () => {
  const worker = await stack.startWorker({ SLIPWAY_ALLOWED_DIRS: '', SLIPWAY_TASK_QUEUE: 'bare' });
  const failure = await failureOf(await stack.begin('waitForApi', {}, { taskQueue: 'bare' }));
  await worker.kill();
  expect(failure).toMatchObject({ reason: 'WorkerPolicy', message: expect.stringContaining('SLIPWAY_ALLOWED_DIRS') });
});

it('raises no pool above the live hosts of its OSDs', async () => {
  await Promise.all([addPools(stack), stack.addNode('a'), stack.addNode('b'), stack.addDeadNode('dead')]);
  await Promise.all(['a', 'a', 'b', 'dead'].map((host, id) => addDaemon(stack, 'osd', String(id), { host })));
  expect((await stack.failureOf('setReplication', { level: 3 })).reason).toBe('TooFewHosts');
  expect((await specOf(stack, CephBlockPools, 'replicapool')).replicated.size).toBe(1);
  expect((await stack.run('setReplication', { level: 2 })).counts.configured).toBe(3);
});

it('counts the hosts of the OSDs again when it has the lock', async () => {
  await Promise.all([addPools(stack), stack.addNode('a'), stack.addNode('b'), addHeldNode(stack, 'held')]);
  await Promise.all(['a', 'b'].map((host, id) => addDaemon(stack, 'osd', String(id), { host })));
  const drain = await stack.begin('drain', { nodes: ['held'] });
  await blocked(drain, 'DisruptionBudget');
  const run = await stack.begin('setReplication', { level: 2 });
  await blocked(run, 'ClusterLock');
  await stack.kubelet.setUp('b', false);
  await stack.kube.delete(Nodes, await stack.node('b'));
  await drain.cancel();
  expect((await failureOf(run)).reason).toBe('TooFewHosts');
  expect((await specOf(stack, CephBlockPools, 'replicapool')).replicated.size).toBe(1);
});

describe('rotateCerts', () => {
  async function putContour(ca, days, metadata) {
    for (const end of ['contour', 'envoy']) {
      const { cert, key } = makePair(stack, `/CN=${end}`, { ca: ca.signer, days });
      await putSecret(
        stack,
        'projectcontour',
        `${end}cert`,
        { 'ca.crt': ca.root.cert, 'tls.crt': cert + ca.signer.cert, 'tls.key': key },
        metadata,
      );
    }
  }
  const rotate = async (target) => {
    const { attention, rotated } = await stack.run('rotateCerts', { targets: [target] });
    expect([rotated, stack.proxy.writes()]).toEqual([[], []]);
    return attention;
  };

  it("leaves a company's chain, and reports it when it is due", async () => {
    const root = makePair(stack, '/CN=Company Root', { days: 3000 });
    const signer = makePair(stack, '/CN=Company Issuing CA', { ca: root, isCa: true, days: 1000 });
    await putContour({ root, signer }, 300);
    expect(await rotate('contour')).toEqual([]);
    await putContour({ root, signer }, 20);
    expect(await rotate('contour')).toEqual(Array(2).fill(expect.stringContaining('issued by Company Issuing CA')));
    const { cert, key } = makePair(stack, '/CN=registry', { ca: signer, days: 20 });
    await putSecret(stack, 'kurl', 'registry-pki', { 'registry.crt': cert, 'registry.key': key });
    expect(await rotate('registry')).toEqual([expect.stringContaining('kurl/registry-pki is issued by')]);
  });

  it("leaves another owner's Secrets", async () => {
    const root = makePair(stack, '/CN=Project Contour');
    const { metadata } = await stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'kube-root-ca.crt' });
    const ownerReferences = [
      {
        apiVersion: 'external-secrets.io/v1',
        kind: 'ExternalSecret',
        name: 'contour',
        uid: metadata.uid,
        controller: true,
      },
    ];
    await putContour({ root, signer: root }, 5, { ownerReferences });
    expect((await rotate('contour'))[0]).toContain('managed by ExternalSecret');
  });

  it('counts a scheduled check only for its own targets', async () => {
    await Promise.all([
      addKurlProxy(stack),
      putContour(((root) => ({ root, signer: root }))(makePair(stack, '/CN=Other', { days: 300 })), 300),
    ]);
    await stack.run('maintainCluster', { certs: { targets: ['contour'] } });
    expect((await stack.run('maintainCluster', { certs: { targets: ['kurlProxy'] } })).duties[0].summary).toBe(
      'Rotated kurlProxy',
    );
    expect((await stack.run('maintainCluster', { certs: { targets: ['contour'] } })).duties[0].summary).toContain(
      'less than 24h',
    );
  });
});

it("reports Slipway's own client certificate, and fails under strict for what it could not read", async () => {
  const cluster = { kubeconfig: stack.plane.kubeconfig };
  const { certificates } = await stack.run('checkCerts', { cluster });
  expect(certificates).toContainEqual(expect.objectContaining({ name: "Slipway's client certificate", due: false }));
  expect((await stack.failureOf('checkCerts', { cluster, strict: true })).reason).toBe('NotChecked');
});

describe('a scheduled purge', () => {
  const PURGE = { deadNodes: { purge: {} } };
  const addLiveNodes = () => Promise.all([...'abcd'].map((name) => stack.addNode(name)));
  const setState = async (name, status, taints) => {
    await stack.kube.patch(
      Nodes,
      { name },
      { status: { conditions: [{ type: 'Ready', status }] } },
      { subresource: 'status' },
    );
    await stack.kube.patch(Nodes, { name }, { spec: { taints } });
  };

  it('checks its rules again when it has the lock', async () => {
    await Promise.all([addLiveNodes(), addHeldNode(stack, 'held'), stack.addDeadNode('dead')]);
    const drain = await stack.begin('drain', { nodes: ['held'] });
    await blocked(drain, 'DisruptionBudget');
    const pass = await stack.begin('maintainCluster', PURGE);
    await blocked(pass, 'ClusterLock');
    await setState('dead', 'Unknown', [
      { key: 'node.kubernetes.io/unreachable', effect: 'NoSchedule', timeAdded: new Date().toISOString() },
    ]);
    await drain.cancel();
    expect([(await failureOf(pass)).reason, (await stack.node('dead')).kind]).toEqual(['NotDead', 'Node']);
  });

  it('gives the last node of a partition time to follow the others', async () => {
    const names = [1, 2, 3, 4, 5].map((number) => `cut-${number}`);
    await Promise.all([addLiveNodes(), ...names.map((name) => stack.addDeadNode(name, 120))]);
    expect((await stack.failureOf('maintainCluster', PURGE)).reason).toBe('ManyNodesDown');
    for (const name of names.slice(1)) await setState(name, 'True', []);
    expect((await stack.run('maintainCluster', PURGE)).attention).toEqual([
      expect.stringContaining('get 1h to return'),
    ]);
    await sleep(2000);
    await stack.run('maintainCluster', { deadNodes: { purge: {}, deadAfter: '1s' } });
    expect(await stack.node('cut-1')).toBeUndefined();
  });

  it('spares a node that a person has', async () => {
    await Promise.all([addLiveNodes(), stack.addDeadNode('dead')]);
    const annotations = {
      'slipway.dev/gpu-repair': JSON.stringify({ version: 1, attempts: [], handedOver: 'Xid 64' }),
    };
    await stack.kube.patch(Nodes, { name: 'dead' }, { metadata: { annotations }, spec: { unschedulable: true } });
    expect((await stack.run('maintainCluster', PURGE)).attention).toEqual([
      expect.stringContaining('handed it to a person'),
    ]);
    expect(stack.proxy.writes()).toEqual([]);
  });
});

it('force-deletes a pod with a volume or a stable identity only from a machine that is off', async () => {
  await stack.addDeadNode('dead');
  const tolerations = [{ operator: 'Exists' }];
  const specs = {
    web: {},
    db: { hostname: 'db-0', subdomain: 'db' },
    cache: { volumes: [{ name: 'data', persistentVolumeClaim: { claimName: 'data' } }] },
  };
  for (const [name, spec] of Object.entries(specs))
    await stack.kube.delete(Pods, await stack.addPod(name, 'dead', { tolerations, ...spec }), {
      gracePeriodSeconds: 1,
    });
  const left = async () => (await stack.pods('default')).map(({ metadata }) => metadata.name);
  const { attention } = await stack.run('clearNode', { node: 'dead', stuckFor: '1s' });
  expect([await left(), attention]).toEqual([
    ['cache', 'db'],
    [expect.stringContaining('default/cache, default/db may still run')],
  ]);
  await stack.run('clearNode', { node: 'dead', poweredOff: true });
  expect(await left()).toEqual([]);
});

it('does not drain a node that left the selector while the drain waited for the lock', async () => {
  await Promise.all([
    addHeldNode(stack, 'held'),
    ...['a', 'b'].map((name) => stack.addNode(name, { labels: { pool: 'old' } })),
  ]);
  const first = await stack.begin('drain', { nodes: ['held'] });
  await blocked(first, 'DisruptionBudget');
  const run = await stack.begin('drain', { nodeSelector: 'pool=old' });
  await blocked(run, 'ClusterLock');
  await stack.kube.patch(Nodes, { name: 'b' }, { metadata: { labels: { pool: 'new' } } });
  await setBudget(stack, 'held', 0);
  expect([(await run.result()).drainedNodes, await stack.isCordoned('b')]).toEqual([1, false]);
});
