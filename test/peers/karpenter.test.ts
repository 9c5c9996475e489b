import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { isTrue, NodeClaims, NodePools } from '../../src/activities/cluster/karpenter/kinds.js';
import { poolManifest } from '../../src/activities/karpenter/pool-plan.js';
import { nameOf, Nodes, Pods } from '../../src/kube/objects.js';
import { finishJob } from '../support/maintenance.js';
import { play } from '../support/neighbours.js';
import { describePeer } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';

const CLASS = { group: 'karpenter.kwok.sh', kind: 'KWOKNodeClass', name: 'default' };
const SLOW_MS = 180_000;

describePeer('karpenter', (peer, stack) => {
  /** Slipway's own pool, for the provider kwok in place of Linode's. */
  async function applyPool(input) {
    const live = await stack.kube.find(NodePools, { name: 'default' });
    const own = { name: 'default', limits: { cpu: 1000 }, disruption: { consolidateAfter: '5s' }, ...input };
    const pool = poolManifest(own, { regions: ['test-zone-a'], nodeClass: CLASS }, live);
    pool.spec.template.spec.nodeClassRef = CLASS;
    await stack.kube.apply(NodePools, pool);
  }

  /** The provider only creates a Node. */
  async function bootNewNodes() {
    for (const { metadata, status } of await stack.kube.list({ kind: Nodes })) {
      if (status.nodeInfo.bootID) continue;
      const conditions = [
        { type: 'Ready', status: 'True', lastHeartbeatTime: new Date(), lastTransitionTime: new Date() },
      ];
      const booted = { status: { conditions, nodeInfo: { bootID: 'first' } } };
      await stack.kube.patch(Nodes, { name: metadata.name }, booted, { subresource: 'status' });
      const machine = { gpus: 0, bootId: 'first' };
      stack.kubelet.hosts.set(metadata.name, { name: metadata.name, machine, isUp: true, devices: {}, leaseAt: 0 });
    }
  }

  /** A host port gives each job a node of its own. Returns that node. */
  async function addJob(name) {
    const container = { command: ['sleep', '3600'], ports: [{ containerPort: 80, hostPort: 80 }] };
    const { metadata } = await stack.addPod(name, undefined, { restartPolicy: 'Never', container });
    return until(async () => (await stack.kube.find(Pods, metadata)).spec.nodeName, name, SLOW_MS, 500);
  }

  const claims = () => stack.kube.list({ kind: NodeClaims });
  const running = async () =>
    (await stack.pods('default')).filter(({ status }) => status.phase === 'Running').map(nameOf);

  it('loses no job to a new pool and no node in maintenance, and names Karpenter for an expiry', async () => {
    await peer.installCrds('pkg/apis/crds', 'kwok/apis/crds');
    await stack.apply({ apiVersion: `${CLASS.group}/v1alpha1`, kind: CLASS.kind, metadata: { name: 'default' } });
    peer.start([], { DISABLE_LEADER_ELECTION: 'true', METRICS_PORT: '0', HEALTH_PROBE_PORT: '0' });
    play(bootNewNodes);
    await applyPool({});
    const [held, control, busy] = await Promise.all(['held', 'control', 'busy'].map(addJob));
    expect((await stack.node(held)).metadata.labels['karpenter.sh/capacity-type']).toBe('on-demand');

    await applyPool({ labels: { team: 'ml' } });
    await until(async () => (await claims()).every((claim) => isTrue(claim, 'Drifted')), 'the drift', SLOW_MS, 500);
    const run = await stack.begin('maintainNodes', { nodes: [held], action: { manual: {} } });
    await blocked(run, 'Jobs', 'default/held');
    await finishJob(stack, 'held');
    await blocked(run, 'Person');
    // An empty node under a plain cordon goes, although it became empty later.
    await stack.setCordon(control, true);
    await finishJob(stack, 'control');
    await until(async () => !(await stack.node(control)), 'the consolidation', SLOW_MS, 500);
    await sleep(30_000);
    const left = await stack.kube.list({ kind: Nodes, keep: ({ metadata }) => !metadata.deletionTimestamp });
    expect([left.map(nameOf).sort(), await running()]).toEqual([[held, busy].sort(), ['busy']]);

    // An expiry is this deletion. No worker sees it.
    await stack.worker.kill();
    await stack.kube.delete(
      NodeClaims,
      (await claims()).find(({ status }) => status.nodeName === held),
    );
    await until(async () => !(await stack.node(held)), 'the expiry', SLOW_MS, 500);
    await stack.startWorker();
    expect((await failureOf(run)).message).toContain(`Karpenter deleted ${held}`);
  });
});
