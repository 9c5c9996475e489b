import { describe, expect, it } from 'vitest';
import { ConfigMaps, Leases, Nodes, Pods } from '../../src/kube/objects.js';
import { foreignPlugin } from '../support/plugins.js';
import { answer, before, writeTo } from '../support/proxy.js';
import { blocked, CONTROL_PLANE, failureOf } from '../support/stack.js';
import { addDaemon } from '../support/rook.js';
import { useStack } from '../support/use-stack.js';
import { podsOn } from '../support/workloads.js';

const stack = useStack();

describe('untaint', () => {
  it('removes exactly the standard taints, skips clean nodes, and reports what still keeps pods off', async () => {
    const others = [`${CONTROL_PLANE}:NoExecute`, 'soft:PreferNoSchedule'];
    await stack.addControlPlaneNode('cp', { taints: ['node-role.kubernetes.io/master=true:NoSchedule', ...others] });
    await stack.addNode('clean');
    expect(await stack.run('untaint')).toMatchObject({
      counts: { configured: 1, unchanged: 1 },
      schedulableNodes: 1,
      remainingTaints: [{ taint: others[0], nodes: ['cp'], nodeCount: 1 }],
      warnings: [`${others[0]} still keeps pods off cp`],
    });
    expect(await stack.taintsOf('cp')).toEqual(others);
    expect(stack.proxy.writes()).toEqual(['PATCH /api/v1/nodes/cp']);
  });

  it('removes a key under every effect, on the chosen nodes only', async () => {
    const taints = ['a=1:NoSchedule', 'a:NoExecute', 'b:NoSchedule'];
    await stack.addNode('in', { taints, labels: { pool: 'gpu' } });
    await stack.addNode('out', { taints });
    await stack.run('untaint', { taints: ['a-'], nodeSelector: 'pool in (gpu)' });
    expect([await stack.taintsOf('in'), await stack.taintsOf('out')]).toEqual([['b:NoSchedule'], taints]);
  });

  it('keeps taints that a racing writer adds', async () => {
    await stack.addControlPlaneNode('cp');
    let added = 0;
    async function addTaint() {
      const { spec } = await stack.node('cp');
      await stack.kube.patch(
        Nodes,
        { name: 'cp' },
        { spec: { taints: [...spec.taints, { key: `racer-${added++}`, effect: 'NoSchedule' }] } },
      );
    }
    stack.proxy.inject(writeTo('/nodes/cp'), before(addTaint), 2);
    expect((await stack.run('untaint')).counts.configured).toBe(1);
    expect(await stack.taintsOf('cp')).toEqual(['racer-0:NoSchedule', 'racer-1:NoSchedule']);
  });

  it("does not claim someone else's removal, and takes a vanished node as done", async () => {
    await Promise.all(['beaten', 'vanishing'].map((name) => stack.addControlPlaneNode(name)));
    stack.proxy.inject(
      writeTo('/nodes/beaten'),
      before(() => stack.kube.patch(Nodes, { name: 'beaten' }, { spec: { taints: null } })),
      1,
    );
    stack.proxy.inject(
      writeTo('/nodes/vanishing'),
      before(async () => stack.kube.delete(Nodes, await stack.node('vanishing'))),
      1,
    );
    expect((await stack.run('untaint')).counts).toMatchObject({ configured: 0, unchanged: 1, skipped: 1 });
  });

  it("takes an ingress's 404 for no vanished node", async () => {
    await stack.addControlPlaneNode('cp');
    stack.proxy.inject(writeTo('/nodes/cp'), answer(404, 'default backend - 404'), 1);
    expect((await stack.run('untaint')).counts).toMatchObject({ configured: 1, skipped: 0 });
  });

  it('waits for a first node, and names those that it never saw', async () => {
    const run = await stack.begin('untaint', { nodes: ['cp', 'typo'] });
    await blocked(run, 'NodeJoin', 'cp, typo');
    await stack.addControlPlaneNode('cp');
    expect((await failureOf(run)).reason).toBe('WorkLeft');
    expect(await run.status()).toMatchObject({
      counts: { configured: 1, skipped: 1 },
      warnings: expect.arrayContaining([expect.stringContaining('typo')]),
    });
  });

  it('warns of a taint that a controller will put back', async () => {
    await stack.addNode('a');
    const { warnings } = await stack.run('untaint', { taints: ['node.kubernetes.io/unschedulable'] });
    expect(warnings).toEqual([expect.stringContaining('will add the taint again')]);
  });

  it('keeps exact counts and a capped list over many nodes and a failed attempt', async () => {
    const taints = [{ key: CONTROL_PLANE, effect: 'NoSchedule' }];
    await Promise.all(
      Array.from({ length: 80 }, (_, index) =>
        stack.kubelet.addNode({ name: `n${index}`, taints, machine: { gpus: 0 } }),
      ),
    );
    stack.proxy.inject(writeTo('/nodes/n5?'), answer(503), 1);
    const result = await stack.run('untaint');
    expect([result.counts.configured, result.counts.unchanged, result.changes.length, result.truncated]).toEqual([
      80,
      0,
      50,
      true,
    ]);
  });

  it('names the verb and resource that it may not use', async () => {
    await stack.addControlPlaneNode('cp');
    const run = await stack.begin('untaint', {
      cluster: { kubeconfig: stack.kubeconfigOf('verifyGpu') },
      timeout: '2s',
    });
    expect(await failureOf(run)).toMatchObject({
      type: 'AccessDenied',
      message: expect.stringContaining('cannot patch resource "nodes"'),
    });
    expect((await run.status()).counts.configured).toBe(0);
  });
});

describe('taint, label and cordon', () => {
  it('add, overwrite and remove, and refuse before any write', async () => {
    await stack.addNode('a', { taints: ['old:NoSchedule'] });
    await stack.addNode('b', { taints: ['team=web:NoSchedule'] });
    const input = {
      nodes: ['a', 'b'],
      taints: ['team=ml:NoSchedule', { key: 'slow', effect: 'PreferNoSchedule' }, 'old-'],
    };
    expect(await stack.failureOf('taint', input)).toMatchObject({
      type: 'Conflict',
      message: expect.stringContaining('b already has team=web'),
    });
    expect(await stack.failureOf('taint', { ...input, nodes: ['a', 'typo'] })).toMatchObject({
      type: 'NotFound',
      message: expect.stringContaining('typo'),
    });
    expect(await stack.failureOf('cordon', { nodeSelector: 'pool=none' })).toMatchObject({ type: 'NotFound' });
    expect(stack.proxy.writes()).toEqual([]);

    await stack.run('taint', { ...input, overwrite: true });
    for (const name of input.nodes)
      expect(await stack.taintsOf(name)).toEqual(['team=ml:NoSchedule', 'slow:PreferNoSchedule']);
    expect((await stack.run('taint', input)).counts).toMatchObject({ configured: 0, unchanged: 2 });
  });

  it('set and remove labels and cordons', async () => {
    await stack.addNode('a', { labels: { spare: 'yes', pool: 'cpu' } });
    const { changes } = await stack.run('label', { nodes: ['a'], set: { pool: 'gpu' }, remove: ['spare', 'absent'] });
    expect(changes[0].detail).toBe('set pool=gpu, remove spare');
    expect((await stack.node('a')).metadata.labels).not.toHaveProperty('spare');
    await stack.run('cordon', { nodeSelector: { pool: 'gpu' } });
    expect((await stack.node('a')).spec.unschedulable).toBe(true);
    await stack.run('uncordon', { nodes: ['a'] });
    expect((await stack.node('a')).spec.unschedulable).toBeUndefined();
  });
});

async function deadNode(name, add = (name) => stack.addNode(name)) {
  await add(name);
  await stack.kubelet.setUp(name, false);
}

describe('clearNode', () => {
  it('refuses a live node, force-deletes stuck pods on a dead one, and reports finalizers', async () => {
    await stack.addNode('a');
    expect(await stack.failureOf('clearNode', { node: 'a' })).toMatchObject({ type: 'Unsafe', reason: 'NodeAlive' });
    await stack.kubelet.setUp('a', false);
    const tolerations = [{ operator: 'Exists' }];
    await stack.addPod('running', 'a', { tolerations });
    for (const [name, gracePeriodSeconds, finalizers] of [
      ['stuck', 1],
      ['graceful', 3600],
      ['held', 1, ['example.com/hold']],
    ]) {
      await stack.kube.delete(Pods, await stack.addPod(name, 'a', { tolerations, metadata: { finalizers } }), {
        gracePeriodSeconds,
      });
    }
    const result = await stack.run('clearNode', { node: 'a', stuckFor: '1s' });
    expect(result).toMatchObject({
      counts: { deleted: 1, skipped: 2 },
      finalizers: [{ pod: 'default/held', finalizers: ['example.com/hold'] }],
    });
    expect([await podsOn(stack, 'a'), (await stack.taintsOf('a')).join()]).toEqual([
      ['graceful', 'held', 'running'],
      expect.not.stringContaining('out-of-service'),
    ]);
    stack.proxy.reset();
    await stack.run('clearNode', { node: 'a', stuckFor: '1s' });
    expect(stack.proxy.writes()).toEqual([]);

    await stack.run('clearNode', { node: 'a', poweredOff: true });
    expect(await stack.taintsOf('a')).toContain('node.kubernetes.io/out-of-service=nodeshutdown:NoExecute');
    expect(await podsOn(stack, 'a')).not.toContain('graceful');
    await stack.kube.patch(Pods, { namespace: 'default', name: 'held' }, { metadata: { finalizers: null } });
  });

  it('takes a node that renews its Lease for alive', async () => {
    await deadNode('a');
    const spec = { leaseDurationSeconds: 40, renewTime: new Date().toISOString().replace('Z', '000Z') };
    const lease = await stack.kube.create(Leases, { metadata: { name: 'a', namespace: 'kube-node-lease' }, spec });
    expect((await stack.failureOf('clearNode', { node: 'a' })).message).toContain('renewed its Lease');
    await stack.kube.delete(Leases, lease);
  });
});

describe('purgeNode', () => {
  const controlPlane = (name, options) => stack.addControlPlaneNode(name, options);
  async function rancherServer(name, product = 'rke2', labels = {}) {
    await controlPlane(name, { labels: { 'node-role.kubernetes.io/etcd': 'true', ...labels } });
    const annotations = { [`etcd.${product}.cattle.io/node-name`]: `${name}-0a1b2c3d` };
    await stack.kube.patch(Nodes, { name }, { metadata: { annotations } });
  }
  const refusal = async (input) => {
    const { type, reason } = await stack.failureOf('purgeNode', input);
    return `${type} ${reason}`;
  };

  it('refuses before any write', async () => {
    await deadNode('cp1', controlPlane);
    await stack.addNode('alive');
    await stack.addPod('bare', 'alive');
    await deadNode('storage');
    await addDaemon(stack, 'osd', '0', { namespace: 'default', host: 'storage', replicas: 0 });
    await deadNode('dead');
    expect(await refusal({ node: 'alive' })).toBe('Unsafe NodeAlive');
    expect(await refusal({ node: 'alive', drain: {} })).toBe('Unsafe PodsForbidDrain');
    expect(await refusal({ node: 'cp1' })).toBe('Unsafe LastControlPlaneNode');
    await controlPlane('cp2');
    expect(await refusal({ node: 'cp1' })).toBe('Unsafe BelowMinimum');
    expect(await refusal({ node: 'dead', minReadyWorkers: 2 })).toBe('Unsafe BelowMinimum');
    expect(await refusal({ node: 'storage' })).toBe('Unsafe NodeHoldsOsds');
    expect(await refusal({ node: 'typo' })).toBe('NotFound NodeNotFound');
    expect(stack.proxy.writes()).toEqual([]);
  });

  it('drains a live worker first when told to, and a rerun writes nothing', async () => {
    await stack.addNode('a');
    await stack.apply(foreignPlugin());
    await stack.addPod('bare', 'a');
    const result = await stack.run('purgeNode', { node: 'a', drain: { allowUnmanaged: true } });
    expect(result.changes.map(({ action, kind }) => `${action} ${kind}`)).toEqual([
      'configured Node',
      'deleted Pod',
      'skipped Step',
      'deleted Node',
    ]);
    stack.proxy.reset();
    expect([(await stack.run('purgeNode', { node: 'a' })).summary, stack.proxy.writes()]).toEqual([
      'a has already been purged',
      [],
    ]);
  });

  it('reports external etcd as skipped, and edits an old kubeadm-config', async () => {
    await Promise.all(['cp1', 'cp2'].map((name) => controlPlane(name)));
    await deadNode('cp3', controlPlane);
    const ClusterStatus =
      'apiEndpoints:\n  cp1:\n    advertiseAddress: 10.0.0.1\n  cp3:\n    advertiseAddress: 10.0.0.3\nkind: ClusterStatus\n';
    const metadata = { name: 'kubeadm-config', namespace: 'kube-system' };
    const config = await stack.kube.create(ConfigMaps, {
      metadata,
      data: { ClusterConfiguration: 'etcd: {external: {}}', ClusterStatus },
    });
    const { changes } = await stack.run('purgeNode', { node: 'cp3' });
    expect(changes[0]).toMatchObject({
      action: 'skipped',
      name: 'removeEtcdMember',
      detail: expect.stringContaining('external'),
    });
    expect((await stack.kube.find(ConfigMaps, metadata)).data.ClusterStatus).toBe(
      ClusterStatus.replace(/ {2}cp3:.*\n.*\n/, ''),
    );
    expect(await stack.node('cp3')).toBeUndefined();

    // Stacked etcd whose pods cannot be seen is not external.
    await stack.kube.patch(ConfigMaps, metadata, { data: { ClusterConfiguration: 'etcd: {local: {}}' } });
    await deadNode('cp4', controlPlane);
    expect(await refusal({ node: 'cp4' })).toBe('Unsafe EtcdQuorum');
    await stack.kube.delete(ConfigMaps, config);
  });

  it("judges RKE2's members by their own condition", async () => {
    async function setMember(name, status, reason, minutesAgo = 0) {
      const lastHeartbeatTime = new Date(Date.now() - minutesAgo * 60_000).toISOString();
      const others = (await stack.node(name)).status.conditions.filter(({ type }) => type === 'Ready');
      const conditions = [...others, { type: 'EtcdIsVoter', status, reason, lastHeartbeatTime }];
      await stack.kube.patch(Nodes, { name }, { status: { conditions } }, { subresource: 'status' });
    }
    const verdictOn = (node, more) =>
      stack.run('purgeNode', { node, dryRun: true, minReadyControlPlaneNodes: 1, ...more }).then(
        () => 'allowed',
        ({ reason }) => reason,
      );
    await Promise.all(['a', 'b', 'c'].map((name) => rancherServer(name)));
    await setMember('b', 'False', 'Unhealthy');
    expect(await verdictOn('c', { drain: {} }), 'b is Ready, and no healthy member').toBe('EtcdQuorum');
    await setMember('b', 'False', 'Unhealthy', 60);
    expect(await verdictOn('c', { drain: {} }), 'that is stale').toBe('allowed');

    for (const name of ['a', 'c']) await stack.kubelet.setUp(name, false);
    await setMember('a', 'True', 'MemberNotLearner');
    expect(await verdictOn('c'), 'a is not Ready, and a healthy member').toBe('allowed');
    await setMember('c', 'True', 'MemberNotLearner');
    expect(await verdictOn('a'), 'only the kubelet of a is gone').toBe('NodeAlive');
  });

  it('says what stays on Talos, K3s and Rancher', async () => {
    const attentionOf = async (node) => (await stack.run('purgeNode', { node, drain: {}, dryRun: true })).attention;
    await Promise.all(['t1', 't2', 't3'].map((name) => controlPlane(name)));
    await stack.kube.patch(
      Nodes,
      { name: 't3' },
      { status: { nodeInfo: { osImage: 'Talos (v1.11.0)' } } },
      { subresource: 'status' },
    );
    expect(await attentionOf('t3')).toEqual([expect.stringContaining('talosctl etcd remove-member')]);
    await Promise.all(['a', 'b', 'c'].map((name) => rancherServer(name, 'k3s', { 'rke.cattle.io/machine': 'id' })));
    expect(await attentionOf('c')).toEqual([
      expect.stringContaining('disable --now k3s'),
      expect.stringContaining('the Machine of c'),
    ]);
  });

  it("judges Ceph's monitors by their Deployments where there is no toolbox", async () => {
    await Promise.all([deadNode('a'), deadNode('b'), stack.addNode('c')]);
    const addMonitor = (id) => addDaemon(stack, 'mon', id, { namespace: 'default', host: id });
    await addMonitor('a');
    expect(await refusal({ node: 'a', acceptDataLoss: true })).toBe('Unsafe MonitorQuorum');
    await Promise.all(['b', 'c'].map(addMonitor));
    const message = async () => (await stack.failureOf('purgeNode', { node: 'a' })).message;
    await expect
      .poll(message)
      .toContain('1 of 3 monitors would be in quorum, which is not a majority. Bring back the monitor b first');
    expect(stack.proxy.writes()).toEqual([]);
  });

  it("waits for RKE2's acknowledgement, and two purges never overlap", async () => {
    const annotate = (name, annotations) => stack.kube.patch(Nodes, { name }, { metadata: { annotations } });
    const key = (name) => `etcd.rke2.cattle.io/${name}`;
    await Promise.all(['s1', 's2'].map((name) => rancherServer(name)));
    await deadNode('s3', (name) => rancherServer(name));
    await deadNode('worker');
    expect(await refusal({ node: 's2', drain: {}, minReadyControlPlaneNodes: 1 })).toBe('Unsafe EtcdQuorum');

    const first = await stack.begin('purgeNode', { node: 's3' });
    await blocked(first, 'Etcd');
    expect((await stack.node('s3')).metadata.annotations[key('remove')]).toBe('true');
    expect(
      (await stack.failureOf('purgeNode', { node: 's2', drain: {}, minReadyControlPlaneNodes: 1 })).message,
    ).toContain('s3 from etcd was requested');
    await deadNode('returning');
    const third = await stack.begin('purgeNode', { node: 'returning', drain: {} });
    await blocked(third, 'ClusterLock');
    await stack.kubelet.setUp('returning', true);
    const second = await stack.begin('purgeNode', { node: 'worker' });
    await blocked(second, 'ClusterLock', first.id);
    await annotate('s3', { [key('removed-node-name')]: 's3-0a1b2c3d', [key('node-name')]: null });
    expect((await first.result()).etcdMember).toBe('s3-0a1b2c3d');
    await second.result();
    expect((await failureOf(third)).message).toContain('has come back');
    expect([await stack.node('s3'), await stack.node('worker')]).toEqual([undefined, undefined]);
  });
});
