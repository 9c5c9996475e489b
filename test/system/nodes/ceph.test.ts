import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { CephBlockPools, CephClusters, CephFilesystems } from '../../../src/activities/cluster/ceph/rook.js';
import { Budgets, Deployments, nameOf, Nodes } from '../../../src/kube/objects.js';
import { asOwnWorkflow } from '../../support/own-worker.js';
import { until } from '../../support/processes.js';
import { before, isWrite, swallowAnswer, writeTo } from '../../support/proxy.js';
import { RealCeph } from '../../support/real-node/real-ceph.js';
import { BRIDGE } from '../../support/real-node/real-node.js';
import { addDaemon, putRook, replicated, ROOK, specOf } from '../../support/rook.js';
import { blocked, failureOf, Stack } from '../../support/stack.js';

// The tests build on each other: each leaves the cluster that the next one needs.
const stack = new Stack();
const ceph = new RealCeph();
const osds = ceph.hostOsds;
let worker;

const cluster = () => specOf(stack, CephClusters, ROOK);
const deployments = async () =>
  (await stack.kube.list({ kind: Deployments, labelSelector: 'app=rook-ceph-osd' })).map(nameOf);

beforeAll(async () => {
  await ceph.startCluster(await stack.start({ host: BRIDGE }));
  worker = await stack.startWorker();
});
afterEach(() => stack.proxy.reset());
afterAll(async () => {
  await ceph.stop();
  await stack.stop();
});

describe('reconcileStorage', () => {
  const input = { nodeSelector: 'storage=yes', maxReplication: 2 };
  const managerPool = async () =>
    (await ceph.ceph('osd dump')).pools.find(({ pool_name }) => pool_name === 'device_health_metrics');

  it('says how to start the toolbox, and changes nothing without it', async () => {
    const { reason, message } = await stack.failureOf('reconcileStorage', input);
    expect([reason, message, stack.proxy.writes()]).toEqual([
      'NoToolbox',
      expect.stringContaining('toolbox.enabled=true'),
      [],
    ]);
    await ceph.startToolbox();
  });

  it('follows the hosts with OSDs, and then writes nothing', async () => {
    await until(managerPool, 'the manager pool');
    const planned = await stack.run('reconcileStorage', { ...input, dryRun: true });
    expect(stack.proxy.writes()).toEqual([]);
    const { osdHosts, level, counts } = await stack.run('reconcileStorage', input);
    expect([osdHosts, level, counts.configured, planned.counts.configured]).toEqual([3, 2, 7, 7]);
    expect(await cluster()).toMatchObject({
      mon: { count: 3, allowMultiplePerNode: true },
      mgr: { count: 2 },
      storage: {
        nodes: [{ name: 'a.example', devices: [{ name: 'sdb' }] }, { name: 'b.example' }, { name: 'c.example' }],
      },
    });
    expect([(await specOf(stack, CephBlockPools, 'replicapool')).replicated.size, (await managerPool()).size]).toEqual([
      2, 2,
    ]);
    stack.proxy.reset();
    await stack.run('reconcileStorage', { ...input, maxReplication: 1 });
    expect(stack.proxy.writes()).toEqual([]);
  });

  it("keeps a user's min_size, which Ceph resets with the size", async () => {
    await ceph.ceph('osd pool set device_health_metrics size 3');
    await ceph.ceph('osd pool set device_health_metrics min_size 2');
    await stack.run('reconcileStorage', { ...input, allowLowering: true });
    expect(await managerPool()).toMatchObject({ size: 2, min_size: 1 });
    await ceph.ceph('osd pool set device_health_metrics size 4');
    await ceph.ceph('osd pool set device_health_metrics min_size 1');
    await stack.run('reconcileStorage', { ...input, maxReplication: 3, allowLowering: true });
    expect(await managerPool()).toMatchObject({ size: 3, min_size: 1 });
    await ceph.ceph('osd pool set device_health_metrics size 2');
  });

  it('grows no pool beyond the places that its rule reaches', async () => {
    await putRook(stack, CephBlockPools, 'zonal', replicated(1, { failureDomain: 'zone' }));
    await ceph.ceph('osd crush rule create-replicated one-root default root');
    await ceph.ceph('osd pool set device_health_metrics crush_rule one-root');
    const { level, counts } = await stack.run('reconcileStorage', {
      ...input,
      maxReplication: 3,
      blockPools: ['zonal'],
    });
    await ceph.ceph('osd pool set device_health_metrics crush_rule replicated_rule');
    expect([level, counts.configured]).toEqual([3, 0]);
  });

  it('finds the manager pool under its newer name', async () => {
    await ceph.ceph('osd pool rename device_health_metrics .mgr');
    const { changes } = await stack.run('reconcileStorage', {
      ...input,
      minReplication: 3,
      maxReplication: 3,
      blockPools: [],
    });
    await ceph.ceph('osd pool rename .mgr device_health_metrics');
    const { size } = await managerPool();
    await ceph.ceph('osd pool set device_health_metrics size 2');
    expect([changes.filter(({ action }) => action === 'configured').map(({ name }) => name), size]).toEqual([
      ['.mgr'],
      3,
    ]);
  });

  it('sets the priority class of one kind of daemon at a time', async () => {
    const prioritized = { ...input, priorityClass: 'system-node-critical' };
    expect((await stack.failureOf('reconcileStorage', { ...input, priorityClass: 'absent' })).reason).toBe(
      'PriorityClassMissing',
    );
    await addDaemon(stack, 'mgr', 'a', { host: 'a.example' });
    await until(async () =>
      (await stack.kube.list({ kind: Deployments })).every(
        ({ spec, status }) => spec.replicas === (status.availableReplicas ?? 0),
      ),
    );
    const run = await stack.begin('reconcileStorage', prioritized);
    await blocked(run, 'Controller', 'rook-ceph-mgr-a');
    expect((await cluster()).priorityClassNames).toEqual({ mgr: 'system-node-critical' });

    // The test plays the operator.
    const pod = { priorityClassName: 'system-node-critical' };
    await addDaemon(stack, 'mgr', 'a', { host: 'a.example', ...pod });
    await blocked(run, 'Controller', 'rook-ceph-osd-0');
    expect((await specOf(stack, CephFilesystems, 'rook-shared-fs')).metadataServer.priorityClassName).toBeUndefined();
    for (const [name, ids] of Object.entries(osds))
      for (const id of ids) await addDaemon(stack, 'osd', String(id), { host: `${name}.example`, ...pod });
    await run.result();
    expect((await specOf(stack, CephFilesystems, 'rook-shared-fs')).metadataServer).toMatchObject({
      activeCount: 1,
      ...pod,
    });
  });
});

it("gives a caller's own workflow the number of OSD hosts, and the daemons' priority class", () =>
  asOwnWorkflow(stack, 'reconcileStorage', async (call) => {
    expect(await call('useNodesForStorage', { nodeSelector: 'storage=yes' })).toMatchObject({ osdHosts: 3 });
    const { summary } = await call('prioritizeRook', { priorityClass: 'system-node-critical' });
    expect([summary, stack.proxy.writes()]).toEqual(["Rook's daemons have a priority class", []]);
  }));

it('waits for a filesystem until its one daemon is active', async () => {
  for (const pool of ['meta', 'files']) await ceph.addPool(pool, 2);
  await ceph.ceph('fs new rook-shared-fs meta files');
  const run = await stack.begin('waitForCephFilesystem');
  await blocked(run, 'Ceph', 'rank 0');
  await asOwnWorkflow(stack, 'waitForCephFilesystem', async (call) => {
    expect(await call('cephFilesystemOk')).toMatchObject({ healthy: false, activeRanks: 0 });
    ceph.startDaemon('mds', 'a');
    expect((await run.result()).activeRanks).toBe(1);
    expect(await call('cephFilesystemOk')).toMatchObject({ healthy: true, activeRanks: 1 });
  });
  expect((await stack.failureOf('waitForCephFilesystem', { name: 'rook-shared', timeout: '4s' })).message).toContain(
    'only: rook-shared-fs',
  );
});

it('reboots the host of an OSD only when Ceph says that it may stop', async () => {
  const { min_size: before } = await ceph.ceph('osd pool get data min_size');
  await ceph.ceph('osd pool set data min_size 2');
  await ceph.untilClean();
  const run = await stack.begin('maintainNodes', { nodes: ['node-b'], action: { reboot: {} } });
  await blocked(run, 'SafeToStop', `osd.${osds.b[0]} `);
  expect([await stack.isCordoned('node-b'), await stack.lock()]).toEqual([false, undefined]);
  // Rook closes a budget for each other host until a backfill is over, although ok-to-stop agrees.
  const selector = { matchLabels: { 'ceph-osd-id': String(osds.b[0]) } };
  const metadata = { namespace: ROOK, name: 'rook-ceph-osd-host-node-b' };
  const budget = await stack.kube.create(Budgets, { metadata, spec: { maxUnavailable: 0, selector } });
  await ceph.ceph(`osd pool set data min_size ${before}`);
  await blocked(run, 'SafeToStop', metadata.name);
  expect(await stack.isCordoned('node-b')).toBe(false);
  await stack.kube.delete(Budgets, budget);
  expect((await run.result()).nodes).toEqual([{ name: 'node-b', outcome: 'done' }]);
});

describe('purgeNode', () => {
  const NO_RECOVERY = ['norecover', 'nobackfill'];

  async function stalledPurge(input) {
    for (const flag of NO_RECOVERY) await ceph.ceph(`osd set ${flag}`);
    const run = await stack.begin('purgeNode', input);
    await blocked(run, 'Ceph', 'safe to destroy');
    return run;
  }

  async function resumeRecovery() {
    for (const flag of NO_RECOVERY) await ceph.ceph(`osd unset ${flag}`);
    await ceph.untilClean();
  }

  it("holds up storage changes, and marks a live node's OSDs in again after a cancel", async () => {
    await ceph.untilClean();
    const run = await stalledPurge({ node: 'node-c', drain: {} });
    expect((await ceph.osds())[osds.c[0]].in).toBe(0);
    const other = await stack.begin('reconcileStorage', { nodeSelector: 'storage=yes', maxReplication: 2 });
    await blocked(other, 'ClusterLock');
    for (const one of [other, run]) {
      await one.cancel();
      await failureOf(one);
    }
    expect(Object.values(await ceph.osds()).map((osd) => osd.in)).toEqual([1, 1, 1, 1]);
    await resumeRecovery();
  });

  it('stops, and marks the OSDs in again, when a dead node comes back', async () => {
    await stack.kubelet.setUp('node-c', false);
    const run = await stalledPurge({ node: 'node-c' });
    await stack.kubelet.setUp('node-c', true);
    expect((await failureOf(run)).reason).toBe('NodeAlive');
    expect(Object.values(await ceph.osds()).map((osd) => osd.in)).toEqual([1, 1, 1, 1]);
    await resumeRecovery();
  });

  it('removes every OSD of a dead node, with the worker killed after each write, and loses no object', async () => {
    await ceph.loseHost('c');
    const writes = [
      'command=out',
      'cephclusters',
      '/deployments/',
      'command=purge',
      'command=rm',
      'DELETE /api/v1/nodes',
    ];
    const stops = writes.map((part) =>
      stack.proxy.inject((seen) => isWrite(seen) && `${seen.method} ${seen.url}`.includes(part), swallowAnswer, 1),
    );
    const run = await stack.begin('purgeNode', { node: 'node-c' });
    for (const stop of stops) {
      await expect.poll(() => stop.finished, { timeout: 90_000 }).toBe(1);
      await worker.kill();
      worker = await stack.startWorker();
    }
    expect(await run.result()).toMatchObject({ osds: osds.c, counts: { deleted: 6, configured: 1 } });
    expect([
      Object.keys(await ceph.osds()),
      await ceph.hosts(),
      await deployments(),
      await stack.node('node-c'),
    ]).toEqual([['0', '1'], ['a-example', 'b-example'], ['rook-ceph-osd-0', 'rook-ceph-osd-1'], undefined]);
    expect([(await cluster()).storage.nodes.map(({ name }) => name), await ceph.intactObjects('data')]).toEqual([
      ['a.example', 'b.example'],
      24,
    ]);
  });

  it("refuses a live node's storage under its hostname", async () => {
    const { message } = await stack.failureOf('purgeNode', { node: 'a.example', acceptDataLoss: true });
    expect([message, stack.proxy.writes()]).toEqual([expect.stringContaining('belongs to the Node node-a'), []]);
  });

  it('refuses when too few hosts would remain', async () => {
    const { type, message } = await stack.failureOf('purgeNode', { node: 'node-b', drain: {} });
    expect([type, message, stack.proxy.writes()]).toEqual([
      'Unsafe',
      expect.stringContaining('data needs 2 hosts and would have 1'),
      [],
    ]);
  });

  it('destroys nothing of a single-copy pool, unless the loss is accepted', async () => {
    await ceph.addHost('d', 1);
    await ceph.addPool('single', 1, 8);
    await ceph.untilClean();
    await ceph.loseHost('d');
    const { reason, message } = await stack.failureOf('purgeNode', { node: 'node-d' });
    expect([reason, message]).toEqual(['OsdsNeverSafe', expect.stringContaining('the only copy of data in single')]);
    expect([stack.proxy.writes(), (await ceph.osds())[osds.d[0]].in]).toEqual([[], 1]);

    const { warnings } = await stack.run('purgeNode', { node: 'node-d', acceptDataLoss: true });
    expect([warnings, await ceph.hosts()]).toEqual([
      [expect.stringContaining('acceptDataLoss')],
      ['a-example', 'b-example'],
    ]);
    expect([await stack.lock(), (await stack.kube.list({ kind: Nodes })).length]).toEqual([undefined, 3]);
  });

  it('cordons a live node before Rook loses its OSD, and lifts the cordon after a cancel', async () => {
    await ceph.ceph('osd pool rm single single --yes-i-really-really-mean-it');
    await ceph.addHost('e', 1);
    await ceph.untilClean();
    let wasCordoned;
    const note = async () => (wasCordoned = await stack.isCordoned('node-e'));
    stack.proxy.inject(writeTo('/deployments/'), before(note), 1);
    const run = await stack.begin('purgeNode', { node: 'node-e', drain: {} });
    await blocked(run, 'Deletion', 'osd');
    await run.cancel();
    await failureOf(run);
    expect([wasCordoned, await stack.isCordoned('node-e')]).toEqual([true, false]);
  });

  it("refuses a monitor's host unless the other monitors in quorum are a majority", async () => {
    const verdict = (more) =>
      stack.run('purgeNode', { node: 'mon-a', drain: {}, ...more }).then(
        ({ summary }) => summary,
        ({ message }) => message,
      );
    async function addHost(id) {
      await stack.addNode(`mon-${id}`);
      await addDaemon(stack, 'mon', id, { host: `mon-${id}` });
    }
    await addHost('a');
    expect([await verdict(), stack.proxy.writes()]).toEqual([
      expect.stringContaining('0 of 1 monitor would be in quorum'),
      [],
    ]);

    for (const id of ['b', 'c']) await Promise.all([addHost(id), ceph.addMonitor(id)]);
    expect(await verdict({ dryRun: true })).toBe('mon-a would be purged');
    // Its idle pod still says that it is available.
    await ceph.daemons.get('mon.c').stop();
    await until(async () => !(await ceph.quorum()).includes('c'), 'mon.c to leave', 90_000, 300);
    expect([await verdict(), stack.proxy.writes()]).toEqual([
      expect.stringContaining('Bring back the monitor c first'),
      [],
    ]);
  });
});
