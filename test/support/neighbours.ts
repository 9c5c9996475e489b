// Stand-ins for the other tools that take nodes. Each does what its program was seen to do in test/peers.
import { setTimeout as sleep } from 'node:timers/promises';
import { onTestFinished } from 'vitest';
import { BatchJobs, DaemonSets, isFinished, Nodes, Pods } from '../../src/kube/objects.js';
import { until } from './processes.js';

export const DO_NOT_DISRUPT = 'karpenter.sh/do-not-disrupt';
export const NO_SCALE_DOWN = 'cluster-autoscaler.kubernetes.io/scale-down-disabled';
export const SKIP = 'nvidia.com/gpu-driver-upgrade.skip';
export const NO_REMEDIATION = 'remediation.medik8s.io/exclude-from-remediation';
export const NO_NVSENTINEL = 'k8saas.nvidia.com/ManagedByNVSentinel';
export const UPGRADE_STATE = 'nvidia.com/gpu-driver-upgrade-state';
export const WORK_MARKS = [DO_NOT_DISRUPT, NO_SCALE_DOWN, SKIP, NO_REMEDIATION];
export const OF_KARPENTER = { 'karpenter.sh/nodepool': 'default' };

export const marksIn = ({ metadata: { labels, annotations } }) =>
  [...WORK_MARKS, NO_NVSENTINEL].filter((key) => key in { ...labels, ...annotations });
export const marksOf = async (stack, name) => marksIn(await stack.node(name));
export const setMetadata = (stack, name, metadata) => stack.kube.patch(Nodes, { name }, { metadata });

/** Runs a controller until the test ends. Like a real one, it meets a conflict by trying again. */
export function play(reconcile) {
  let isOn = true;
  const running = (async () => {
    for (; isOn; await sleep(100)) await reconcile().catch((error) => error.code || Promise.reject(error));
  })();
  const stop = () => ((isOn = false), running);
  onTestFinished(stop);
  return { stop };
}

const workOn = (stack, name) =>
  stack.kube.list({
    kind: Pods,
    fieldSelector: `spec.nodeName=${name}`,
    keep: (pod) => !isFinished(pod) && pod.metadata.ownerReferences?.[0].kind !== 'DaemonSet',
  });

async function drain(stack, name) {
  for (const pod of await workOn(stack, name)) await stack.kube.delete(Pods, pod);
}

export const KURED = { namespace: 'kube-system', name: 'kured' };
export const KURED_LOCK = 'weave.works/kured-node-lock';

/** Its DaemonSet, with no pod. */
export function installKured(stack, args = []) {
  const labels = { name: 'kured' };
  const spec = {
    nodeSelector: { none: 'none' },
    containers: [{ name: 'kured', image: 'kubereboot/kured:1.23.0', args }],
  };
  const template = { metadata: { labels }, spec };
  return stack.kube.create(DaemonSets, { metadata: KURED, spec: { selector: { matchLabels: labels }, template } });
}

export const kuredLock = async (stack) => (await stack.kube.find(DaemonSets, KURED)).metadata.annotations[KURED_LOCK];

export const entryFor = (nodeID, now = Date.now()) => ({
  nodeID,
  metadata: { unschedulable: false },
  created: new Date(now).toISOString(),
  TTL: 0,
});

export const setKuredLock = (stack, value) =>
  stack.kube.patch(DaemonSets, KURED, { metadata: { annotations: { [KURED_LOCK]: value && JSON.stringify(value) } } });

/** Acquire, of kured 51220cc: the lock after a node's kured has taken it. Nothing if that kured must wait. */
export function acquireAsKured(text, name, concurrency, now = Date.now()) {
  const value = text === undefined ? undefined : JSON.parse(text);
  const holds = ({ created, TTL = 0 }) => !(TTL > 0 && now - Date.parse(created) >= TTL / 1e6);
  if (concurrency === 1) return value && holds(value) && value.nodeID !== name ? undefined : entryFor(name, now);
  const locks = value?.locks ?? [];
  const kept = locks.length < concurrency ? locks : locks.filter(holds);
  const hasRoom = locks.length < concurrency || kept.length < locks.length;
  return hasRoom ? { maxOwners: concurrency, locks: [...kept, entryFor(name, now)] } : undefined;
}

/** Reboots each node in `due` as soon as it gets the lock. It waits for no job, and annotates a node that is only waiting. */
export function playKured(stack, concurrency = 1) {
  const kured = { due: new Set(), rebooted: [], refusals: 0 };
  play(async () => {
    for (const name of kured.due) {
      await setMetadata(stack, name, { annotations: { 'weave.works/kured-reboot-in-progress': 'now' } });
      const { metadata } = await stack.kube.find(DaemonSets, KURED);
      const lock = acquireAsKured(metadata.annotations[KURED_LOCK], name, concurrency);
      if (!lock) return kured.refusals++;
      await stack.kube.patch(DaemonSets, metadata, {
        metadata: { annotations: { [KURED_LOCK]: JSON.stringify(lock) } },
      });
      await drain(stack, name);
      await setKuredLock(stack, null);
      kured.due.delete(name);
      kured.rebooted.push(name);
    }
  });
  return kured;
}

/** The termination of Karpenter 226646810: a taint, a deletion under its finalizer, and a drain. */
export async function deleteAsKarpenter(stack, name) {
  const node = await stack.node(name);
  const taints = [...(node.spec.taints ?? []), { key: 'karpenter.sh/disrupted', effect: 'NoSchedule' }];
  await stack.kube.patch(Nodes, { name }, { metadata: { finalizers: ['karpenter.sh/termination'] }, spec: { taints } });
  await stack.kube.delete(Nodes, node);
  await drain(stack, name);
  await setMetadata(stack, name, { finalizers: null });
}

/** Its consolidation, with consolidateAfter: 0s. Only the cordoned nodes, since a test needs the others. */
export function playConsolidation(stack) {
  return play(async () => {
    for (const { metadata, spec } of await stack.kube.list({ kind: Nodes, labelSelector: 'karpenter.sh/nodepool' }))
      if (spec.unschedulable && metadata.annotations?.[DO_NOT_DISRUPT] !== 'true')
        await deleteAsKarpenter(stack, metadata.name);
  });
}

/** The GPU Operator a22dbf6: a cordon starts a pending upgrade, which evicts the node's pods and uncordons it. */
export function playDriverUpgrade(stack) {
  return play(async () => {
    const labelSelector = `${UPGRADE_STATE}=upgrade-required,${SKIP}!=true`;
    for (const { metadata, spec } of await stack.kube.list({ kind: Nodes, labelSelector })) {
      if (!spec.unschedulable) continue;
      await drain(stack, metadata.name);
      const patch = { metadata: { labels: { [UPGRADE_STATE]: 'upgrade-done' } }, spec: { unschedulable: null } };
      await stack.kube.patch(Nodes, { name: metadata.name }, patch);
    }
  });
}

/** A Job of system-upgrade-controller d357e23 that has ended. It lifts the node's cordon again when that Job expires. */
export async function addEndedUpgradeJob(stack, node) {
  const spec = {
    nodeName: node,
    restartPolicy: 'Never',
    containers: [{ name: 'up', image: 'up', command: ['sleep', '0'] }],
  };
  const metadata = { namespace: 'default', name: `apply-on-${node}`, labels: { 'upgrade.cattle.io/node': node } };
  const job = await stack.kube.create(BatchJobs, { metadata, spec: { template: { spec } } });
  await until(async () => (await stack.kube.find(BatchJobs, metadata)).status.completionTime, 'the upgrade');
  return { expire: async () => (await stack.setCordon(node, false), stack.kube.delete(BatchJobs, job)) };
}
