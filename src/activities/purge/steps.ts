import { z } from 'zod';
import { toYaml } from '../../common/yaml.js';
import { Failure } from '../../contracts/failures.js';
import type { Change } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { ConfigMaps, fullName, isFinished, nameOf, Nodes } from '../../kube/objects.js';
import { checkStorage, osdDeploymentsOn } from '../cluster/ceph/osd-survey.js';
import type { Etcd } from '../cluster/control-plane/etcd.js';
import { KUBEADM_CONFIG, statusEntry } from '../cluster/control-plane/kubeadm-config.js';
import { rancherEtcd } from '../cluster/control-plane/rancher.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { DO_NOT_DISRUPT } from '../cluster/workloads/rule.js';
import { requireDrained, surveyDrain } from '../cluster/workloads/survey-drain.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { checkHostTask, type HostTask, runHostTask } from '../ops/host-task.js';
import { waitForEffect } from '../runtime/wait.js';
import { assess, type Assessment, lockAndAssess, type PurgeInput, purgeInput } from './assess.js';
import { unsafe } from './guards.js';
import { leftoversOf } from './leftovers.js';
import { rememberPurge, wasPurged } from './purged-nodes.js';

function snapshotTask(attempt: Attempt, etcd: Etcd, { node, snapshotDir }: PurgeInput) {
  const path = `${snapshotDir}/before-purging-${node.slice(0, 100)}-${attempt.run.mark}.db`;
  const task: HostTask<{ bytes: number; sha256: string }> = {
    name: 'etcd-snapshot',
    node: etcd.node,
    first: { image: etcd.image, command: etcd.command(['snapshot', 'save', path]) },
    script: new URL('snapshot.sh', import.meta.url),
    args: [path],
    mounts: [{ path: etcd.pkiDir }, { path: snapshotDir, writable: true }],
    result: z.object({ bytes: z.number(), sha256: z.string() }),
  };
  return { task, path };
}

/** Checks all that can be checked, and writes nothing. */
export const checkPurge = defineActivity(purgeInput, async (attempt, options) => {
  const { node, hostname, twin, isAlive, addresses, hasConfigEntry, etcd } = await assess(attempt, options);
  const storage = await checkStorage(attempt, hostname, options);
  if (twin && storage.hasStorage) throw twin;
  const hasWork = node !== undefined || hasConfigEntry || etcd.kind !== 'none' || storage.hasStorage;
  if (!hasWork && !(await wasPurged(attempt.kube, options.node))) {
    throw new Failure(
      'NotFound',
      'NodeNotFound',
      `The cluster has no node, etcd member or kubeadm entry named ${options.node}`,
    );
  }
  if (isAlive && options.drain) await surveyDrain(attempt, [options.node], options.drain);
  if (etcd.kind === 'kubeadm')
    await checkHostTask(attempt, snapshotTask(attempt, etcd.etcd, options).task, options.hostTask);
  if (isAlive)
    attempt.report.warn(
      `Shut down or reset ${options.node}. Otherwise its kubelet registers the node again at its next restart`,
    );
  const attention = node ? leftoversOf(node, isAlive) : [];
  for (const leftover of attention) attempt.report.warn(leftover);
  return {
    attention,
    summary: hasWork ? `${options.node} is safe to purge` : `${options.node} has already been purged`,
    identity: {
      uid: node?.metadata.uid,
      addresses,
      memberId: etcd.kind === 'none' ? undefined : etcd.member.id,
      wasAlive: isAlive,
      hostname,
      osds: storage.osds,
    },
    etcd: etcd.kind === 'none' ? etcd : { kind: etcd.kind, why: '' },
    hasWork,
    isAlive,
    hasConfigEntry,
    hasStorage: storage.hasStorage,
  };
});

/** Before a drain: the run that held the lock may have used up what the first check counted on. */
export const recheckPurge = defineActivity(purgeInput, async (attempt, options) => {
  await lockAndAssess(attempt, options);
  return { summary: `${options.node} is still safe to purge` };
});

export const snapshotEtcd = defineActivity(purgeInput, async (attempt, options) => {
  const { etcd } = await lockAndAssess(attempt, options);
  if (etcd.kind !== 'kubeadm')
    return { summary: "The node's etcd member is already gone", skipped: true, snapshot: undefined };
  const { task, path } = snapshotTask(attempt, etcd.etcd, options);
  const change: Change = { action: 'created', kind: 'EtcdSnapshot', name: `${task.node}:${path}` };
  const result = await attempt.writer.perform(
    change,
    (client) => runHostTask(attempt, client, task, options.hostTask),
    {
      inDryRun: { detail: 'would run etcdctl snapshot save' },
    },
  );
  if (!result) return { summary: `A snapshot would be saved to ${change.name}`, snapshot: undefined };
  return { summary: `Saved a snapshot to ${change.name}`, snapshot: { node: task.node, path, ...result } };
});

/** RKE2 and K3s remove the member themselves when its node is annotated, and acknowledge that in another annotation. */
async function askRancher(attempt: Attempt, name: string): Promise<void> {
  const query = nodeQuery({ nodes: [name] });
  await editNodes(attempt, await attempt.kube.list(query), (node) => {
    const { removeKey = '', isAsked = true } = rancherEtcd(node) ?? {};
    const patch = { metadata: { annotations: { [removeKey]: 'true' } } };
    return isAsked
      ? undefined
      : { patch, detail: `set ${removeKey}`, diff: [`+ metadata.annotations.${removeKey}: "true"`] };
  });
  await waitForEffect(attempt, { nodes: query }, ({ nodes: [node] }) => {
    if (!node)
      throw new Failure(
        'Conflict',
        'NodeDeleted',
        `Someone deleted ${name} before its member's removal was acknowledged. Check with etcdctl`,
      );
    const { isRemoved, product } = rancherEtcd(node) ?? {};
    const advice = `Read the log of the ${product} servers. The request stays on the node`;
    return isRemoved
      ? { done: undefined }
      : { waitReason: 'Etcd', waitingFor: `${product} to acknowledge the removal of ${nameOf(node)}'s member`, advice };
  });
}

/** Before a step that cannot be undone. A node that lives must still be drained. */
async function assessDrained(attempt: Attempt, options: PurgeInput): Promise<Assessment> {
  const found = await lockAndAssess(attempt, options);
  if (found.node && found.isAlive && options.drain && !attempt.dryRun)
    await requireDrained(attempt, options.node, options.drain);
  return found;
}

export const removeEtcdMember = defineActivity(purgeInput, async (attempt, options) => {
  const { etcd, node } = await assessDrained(attempt, options);
  const id = options.identity?.memberId ?? '';
  const member = { kind: 'EtcdMember', name: id };
  const change: Change = { action: 'deleted', ...member };
  await rememberPurge(attempt, options.node);
  if (etcd.kind === 'none' && !node && !etcd.isSeen) {
    attempt.gaps.unchecked(
      `Someone deleted ${options.node} during the purge, so Slipway cannot confirm that its member ${id} is gone. Check with etcdctl`,
    );
    return { summary: etcd.why, skipped: true };
  }
  if (etcd.kind === 'none') attempt.report.unchanged(member);
  else if (etcd.kind === 'rancher') {
    const ask = () => askRancher(attempt, options.node);
    await attempt.writer.perform(change, ask, { inDryRun: { check: ask } });
  } else {
    attempt.progress.publish({
      waitReason: 'Etcd',
      waitingFor: `etcd to remove the member ${id}. A cancel waits for this removal`,
    });
    await attempt.writer.perform(change, (client) => etcd.etcd.remove(client, id), {
      mustFinish: true,
      inDryRun: { detail: `would run etcdctl member remove ${id} on ${etcd.etcd.node}` },
    });
  }
  return { summary: `The member ${id} ${attempt.dryRun ? 'would be' : 'is'} gone` };
});

export const editKubeadmConfig = defineActivity(purgeInput, (attempt, options) =>
  attempt.writer.retryConflicts(async () => {
    const { config } = await lockAndAssess(attempt, options);
    const entry = statusEntry(config, options.node);
    await rememberPurge(attempt, options.node);
    const data = { ClusterStatus: toYaml(entry?.rest) };
    if (config && entry)
      await attempt.writer.patch(ConfigMaps, config, { data }, `remove ${options.node} from ClusterStatus`);
    else attempt.report.unchanged({ kind: ConfigMaps.kind, ...KUBEADM_CONFIG });
    return { summary: `kubeadm-config ${attempt.dryRun ? 'would no longer list' : 'no longer lists'} ${options.node}` };
  }),
);

/** Last, since the Node holds the addresses by which a new run would find the rest. */
export const deleteNode = defineActivity(purgeInput, async (attempt, options) => {
  const { node, etcd } = await assessDrained(attempt, options);
  if (etcd.kind !== 'none' && !attempt.dryRun)
    throw unsafe('MemberRemains', `etcd still has the member ${etcd.member.id} of ${options.node}`);
  const osds = attempt.dryRun ? [] : await osdDeploymentsOn(attempt.kube, options.identity?.hostname ?? options.node);
  if (osds.length > 0)
    throw unsafe(
      'NodeHoldsOsds',
      `Rook has put ${few(osds.map(nameOf))} on ${options.node} since the purge began. Purge the node again`,
    );
  await rememberPurge(attempt, options.node);
  await attempt.writer.delete(Nodes, node ? [node] : []);
  await waitForEffect(attempt, { nodes: nodeQuery({ nodes: [options.node] }) }, async ({ nodes: [left] }) => {
    if (left?.metadata.uid !== node?.metadata.uid && left)
      attempt.report.warn(`${options.node} has registered again. Shut it down, and purge it again`);
    if (!left || left.metadata.uid !== node?.metadata.uid) return { done: undefined };
    // Karpenter keeps its finalizer while a pod has this annotation, even on a dead node.
    const pods = await attempt.kube.list(podsOn([options.node]));
    const holders = pods.flatMap((pod) =>
      pod.metadata.annotations?.[DO_NOT_DISRUPT] && !isFinished(pod) ? fullName(pod.metadata) : [],
    );
    const cause = holders.length > 0 ? `. The annotation ${DO_NOT_DISRUPT} is on ${few(holders)}` : '';
    return {
      waitReason: 'Deletion',
      waitingFor: `the finalizers of ${options.node}: ${left.metadata.finalizers?.join(', ')}${cause}`,
      advice: cause ? 'Delete those pods with --force' : 'Check the controllers that own those finalizers',
    };
  });
  return { summary: `${options.node} ${attempt.dryRun ? 'would be' : 'is'} purged` };
});
