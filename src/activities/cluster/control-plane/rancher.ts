import { isNodeReady, nameOf, type Node } from '../../../kube/objects.js';
import type { Member } from './etcd.js';

const ETCD_ROLE = 'node-role.kubernetes.io/etcd';
/** A server renews the condition every five minutes. */
const CONDITION_FRESH_MS = 15 * 60_000;

/** RKE2's and K3s's annotations for a node's embedded etcd member. */
export function rancherEtcd(node: Node) {
  const { labels = {}, annotations = {} } = node.metadata;
  const version = node.status?.nodeInfo?.kubeletVersion ?? '';
  const product = ['rke2', 'k3s'].find(
    (name) => version.includes(`+${name}`) || Object.keys(annotations).some((key) => key.startsWith(`etcd.${name}.`)),
  );
  if (!product || labels[ETCD_ROLE] === undefined) return undefined;
  const key = (name: string) => `etcd.${product}.cattle.io/${name}`;
  const memberName = annotations[key('node-name')];
  return {
    product,
    removeKey: key('remove'),
    memberName,
    isAsked: annotations[key('remove')] === 'true',
    // A node that has rejoined keeps the acknowledgement of its earlier member.
    isRemoved:
      annotations[key('removed-node-name')] !== undefined &&
      [undefined, annotations[key('removed-node-name')]].includes(memberName),
  };
}

/** RKE2 and K3s keep a member's health in a condition. Where that is absent or stale, the node's readiness must do. */
function healthOf(node: Node, now: number): Pick<Member, 'isHealthy' | 'isLearner'> {
  const {
    status,
    reason,
    lastHeartbeatTime = '',
  } = node.status?.conditions?.find(({ type }) => type === 'EtcdIsVoter') ?? {};
  if (!(now - Date.parse(lastHeartbeatTime) < CONDITION_FRESH_MS))
    return { isHealthy: isNodeReady(node), isLearner: false };
  return { isHealthy: status === 'True', isLearner: reason === 'MemberIsLearner' || reason === 'NotAMember' };
}

export function rancherMembers(nodes: readonly Node[], now: number): Member[] {
  return nodes.flatMap((node) => {
    const etcd = rancherEtcd(node);
    if (!etcd || etcd.isRemoved) return [];
    return { id: etcd.memberName ?? nameOf(node), name: nameOf(node), peerHosts: [], ...healthOf(node, now) };
  });
}
