import { oneNodeChoice } from '../../contracts/selectors.js';
import { storageNodeOptions } from '../../contracts/storage.js';
import { few, plural } from '../../contracts/text.js';
import { Deployments, hostnameOf, isLinux, isNodeReady, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { Ceph, type TreeNode } from '../cluster/ceph/ceph.js';
import { placesIn } from '../cluster/ceph/osd-safety.js';
import { OSD_SELECTOR, pinnedHost } from '../cluster/ceph/osd-survey.js';
import {
  type CephCluster,
  editCephCluster,
  requireCephCluster,
  requireRook,
  type SpecEdit,
  STORAGE_WORK,
} from '../cluster/ceph/rook.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { yieldToPurge } from '../ops/lock.js';
import { subjectOf } from '../runtime/change-log.js';

const isUsable = (node: Node) =>
  isLinux(node) &&
  isNodeReady(node) &&
  !node.spec?.unschedulable &&
  !node.spec?.taints?.some(({ key }) => key === 'node.kubernetes.io/network-unavailable');

/** Hosts whose OSDs are down count too: their data is still theirs. */
export function countOsdHosts(tree: readonly TreeNode[]): number {
  return tree.filter(({ type, children }) => type === 'host' && children.some((id) => id >= 0)).length;
}

/** `osdHosts` is given only to replace `useAllNodes`. */
export function planStorageNodes(
  { spec: { storage } }: CephCluster,
  hostnames: string[],
  osdHosts?: string[],
): SpecEdit {
  if (storage?.useAllNodes && !osdHosts) return { skipped: 'useAllNodes is on, so Rook uses every node already' };
  const listed = storage?.nodes ?? [];
  const wanted = [...new Set([...hostnames, ...(storage?.useAllNodes ? (osdHosts ?? []) : [])])].sort();
  const added = wanted.filter((name) => !listed.some((entry) => entry.name === name));
  if (added.length === 0 && !storage?.useAllNodes) return undefined;
  const nodes = [...listed, ...added.map((name) => ({ name }))];
  if (!storage?.useAllNodes) return { spec: { storage: { nodes } }, detail: `use ${few(added)} for storage` };
  return {
    spec: { storage: { nodes, useAllNodes: false } },
    detail: `list ${plural(nodes.length, 'node')} in place of useAllNodes`,
  };
}

export const useNodesForStorage = defineActivity(
  inputOf(storageNodeOptions).check(oneNodeChoice),
  async (attempt, { rook, replaceUseAllNodes, ...choice }) => {
    const { kube } = attempt;
    await yieldToPurge(attempt, STORAGE_WORK);
    const [nodes] = await Promise.all([
      chooseNodes(kube, choice),
      requireRook(kube, rook).then(() => requireCephCluster(kube, rook)),
    ]);
    const tree = await (await Ceph.open(kube, rook)).tree();
    const osdHosts = countOsdHosts(tree);
    const osds = replaceUseAllNodes
      ? await kube.list({ kind: Deployments, namespace: rook.namespace, labelSelector: OSD_SELECTOR })
      : undefined;

    for (const node of choice.nodes ? nodes.filter((one) => !isUsable(one)) : []) {
      attempt.report.skipped(subjectOf(Nodes, node), 'it is not Ready, or cordoned');
      attempt.gaps.undone(`${nameOf(node)} is not Ready, or cordoned, so it was not added to the storage`);
    }
    // Rook matches an entry by the hostname or by the Node's name.
    const hostnamesFor = ({ spec }: CephCluster) =>
      nodes
        .filter(isUsable)
        .map((node) =>
          spec.storage?.nodes?.some(({ name }) => name === nameOf(node)) ? nameOf(node) : hostnameOf(node),
        );
    await editCephCluster(attempt, rook, (live) =>
      planStorageNodes(
        live,
        hostnamesFor(live),
        osds?.flatMap((osd) => pinnedHost(osd) ?? []),
      ),
    );
    return {
      osdHosts,
      liveHosts: placesIn(tree)['host/'] ?? 0,
      places: placesIn(tree),
      summary: `${plural(osdHosts, 'host')} with OSDs`,
    };
  },
);
