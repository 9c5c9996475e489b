// Whether the control plane can do without a node for a while. The node's etcd member stays a member.
import { few, plural } from '../../../contracts/text.js';
import { isNodeReady, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import { isControlPlane, isServer } from '../nodes/roles.js';
import { Etcd, etcdPodsQuery, findMember, type Member } from './etcd.js';
import { rancherEtcd, rancherMembers } from './rancher.js';

export interface Need {
  why: string;
  /** Only a further member would change it. */
  isFinal?: boolean;
}

/** A single member has no quorum to keep: the cluster has chosen to be down while that node is. */
export function whyEtcdNeeds(members: readonly Member[], stopping: Member | undefined): Need | undefined {
  const voters = members.filter(({ isLearner }) => !isLearner);
  if (!stopping || !voters.includes(stopping) || voters.length === 1) return undefined;
  const others = voters.filter((member) => member !== stopping);
  const down = others.filter(({ isHealthy }) => !isHealthy).map(({ name, id }) => name || id);
  const healthy = others.length - down.length;
  if (healthy > voters.length / 2) return undefined;
  const why = `without ${stopping.name}, etcd would have ${healthy} healthy of ${plural(voters.length, 'voting member')}, and no quorum`;
  return down.length > 0 ? { why: `${why}. Bring back ${few(down)}` } : { why: `${why}. Add a member`, isFinal: true };
}

export async function whyControlPlaneNeeds(kube: KubeReader, node: Node): Promise<Need | undefined> {
  if (!isServer(node)) return undefined;
  const name = nameOf(node);
  const servers = await kube.list({ kind: Nodes, keep: isServer });
  const others = servers.filter((other) => nameOf(other) !== name);
  const down = others.filter((other) => !isNodeReady(other)).map(nameOf);
  const apiServers = others.filter(isControlPlane);
  if (isControlPlane(node) && apiServers.length > 0 && !apiServers.some(isNodeReady))
    return { why: `no other control-plane node is Ready. Bring back ${few(down)}` };

  if (servers.some(rancherEtcd)) {
    // A member's condition can be five minutes old.
    const members = rancherMembers(servers, kube.now()).map((member) => ({
      ...member,
      isHealthy: member.isHealthy && !down.includes(member.name),
    }));
    const own = members.find((member) => member.name === name);
    return whyEtcdNeeds(members, own);
  }
  const pods = await kube.list(etcdPodsQuery);
  if (others.length === 0) return undefined;
  const pod = pods.find(({ spec }) => others.some((other) => nameOf(other) === spec?.nodeName && isNodeReady(other)));
  // Where etcd cannot be asked, every other server must be there.
  if (!pod) return down.length > 0 ? { why: `another server is not Ready. Bring back ${few(down)}` } : undefined;
  const members = await new Etcd(pod).survey(kube);
  const addresses = (node.status?.addresses ?? []).map(({ address }) => address);
  return whyEtcdNeeds(members, findMember(members, name, addresses, others));
}
