import { z } from 'zod';
import { duration } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { purgeOptions } from '../../contracts/purge.js';
import { few } from '../../contracts/text.js';
import {
  type ConfigMap,
  ConfigMaps,
  isNodeReady,
  isPodReady,
  nameOf,
  type Node,
  Nodes,
  type Pod,
} from '../../kube/objects.js';
import type { KubeReader } from '../../kube/reader.js';
import { guardMonitors } from '../cluster/ceph/monitors.js';
import { crushName, readRookHostnames } from '../cluster/ceph/osd-survey.js';
import { Etcd, etcdPodsQuery, findMember, type Member } from '../cluster/control-plane/etcd.js';
import { hasStackedEtcd, KUBEADM_CONFIG, statusEntry } from '../cluster/control-plane/kubeadm-config.js';
import { requireNoServerInManualWork } from '../cluster/control-plane/manual-work.js';
import { rancherEtcd, rancherMembers } from '../cluster/control-plane/rancher.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { whyNotPurged } from '../cluster/nodes/dead-nodes.js';
import { findSignOfLife } from '../cluster/nodes/liveness.js';
import { isControlPlane, isServer } from '../cluster/nodes/roles.js';
import { type Attempt, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { guardMinimums, guardQuorum, unsafe } from './guards.js';
import { memberRemovalOn } from './leftovers.js';
import { guardOwnServer } from './own-server.js';

/** What the first step found, kept in the run's history for the later ones. */
const identity = z.object({
  uid: z.string().optional(),
  addresses: z.array(z.string()),
  memberId: z.string().optional(),
  wasAlive: z.boolean(),
  hostname: z.string(),
  osds: z.array(z.object({ id: z.int(), uuid: z.string(), wasIn: z.boolean() })),
});

export const purgeInput = inputOf({
  ...purgeOptions,
  identity: identity.optional(),
  /** For a run that purges only this node: a retry or a reset keeps to the same machine. */
  pinsNode: z.boolean().optional(),
  /** For a purge that nobody has asked for by name: the rules by which the node must still count as dead. */
  deadNodes: z.strictObject({ deadAfter: duration, maxUnreachable: z.int() }).optional(),
});
export type PurgeInput = z.infer<typeof purgeInput>;

type EtcdFinding =
  | { kind: 'none'; why: string; /** Whether etcd's own list shows it. */ isSeen?: true }
  | { kind: 'kubeadm'; member: Member; etcd: Etcd }
  | { kind: 'rancher'; member: Member; node: Node };

export interface Assessment {
  node: Node | undefined;
  isAlive: boolean;
  hostname: string;
  /** The failure for a purge that would touch storage, if another Node is that same host to Ceph. */
  twin: Failure | undefined;
  addresses: string[];
  config: ConfigMap | undefined;
  hasConfigEntry: boolean;
  etcd: EtcdFinding;
}

interface Cluster {
  name: string;
  node: Node | undefined;
  others: Node[];
  addresses: string[];
  etcdPods: Pod[];
  config: ConfigMap | undefined;
}

async function findEtcd(
  kube: KubeReader,
  { name, node, others, addresses, etcdPods, config }: Cluster,
): Promise<EtcdFinding> {
  const rancher = node && rancherEtcd(node);
  if (rancher) {
    const members = rancherMembers([node, ...others], kube.now());
    const member = members.find((one) => one.name === name);
    if (!member) return { kind: 'none', why: `${rancher.product} has removed its member` };
    if (!rancher.memberName)
      throw new Failure(
        'Unsupported',
        'MemberUnknown',
        `${name} lacks the annotation that ${rancher.product} needs to find its etcd member. Remove the member with etcdctl, then remove the node's etcd role label`,
      );
    const pending = others.filter((other) => rancherEtcd(other)?.isAsked && !rancherEtcd(other)?.isRemoved).map(nameOf);
    if (pending.length > 0)
      throw unsafe(
        'EtcdQuorum',
        `The removal of ${few(pending)} from etcd was requested, but is not acknowledged yet. Finish that purge first`,
      );
    guardQuorum(members, member);
    return { kind: 'rancher', member, node };
  }
  if (node && !isControlPlane(node) && !etcdPods.some(({ spec }) => spec?.nodeName === name))
    return { kind: 'none', why: 'A worker node has no etcd member' };
  if (others.some(rancherEtcd))
    return {
      kind: 'none',
      why: node ? 'The node has no etcd role' : 'RKE2 and K3s remove the member of a deleted Node themselves',
    };
  const command = etcdPods.length === 0 ? memberRemovalOn(node ? [node, ...others] : others) : undefined;
  if (command)
    return { kind: 'none', why: `Slipway cannot reach this distribution's etcd. To remove a member, run "${command}"` };
  if (etcdPods.length === 0 && !hasStackedEtcd(config))
    return {
      kind: 'none',
      why: 'etcd is external to this cluster. If the node has a member there, remove it yourself',
    };

  const survivors = new Set(others.filter(isNodeReady).map(nameOf));
  const pod = etcdPods.find((one) => survivors.has(one.spec?.nodeName ?? '') && isPodReady(one));
  if (!pod)
    throw unsafe(
      'EtcdQuorum',
      `No other node runs a Ready etcd pod, so Slipway cannot confirm that etcd works without ${name}`,
    );
  const etcd = new Etcd(pod);
  const members = await etcd.survey(kube);
  const member = findMember(members, name, addresses, others);
  if (!member) return { kind: 'none', why: 'etcd has no member for the node', isSeen: true };
  guardQuorum(members, member);
  return { kind: 'kubeadm', member, etcd };
}

/** Reads everything that a purge depends on, and throws if it is unsafe. Each irreversible step calls it again. */
export async function assess(attempt: Attempt, options: PurgeInput): Promise<Assessment> {
  const { kube } = attempt;
  const { pins } = attempt.pinning;
  const { node: name, identity: known } = options;
  const [nodes, etcdPods, config, hostnameOf] = await Promise.all([
    kube.list({ kind: Nodes }),
    kube.list(etcdPodsQuery),
    kube.find(ConfigMaps, KUBEADM_CONFIG),
    readRookHostnames(kube),
  ]);
  const node = nodes.find((one) => nameOf(one) === name);
  const others = nodes.filter((one) => one !== node);
  const uid = options.pinsNode ? (pins.nodeUid ??= node?.metadata.uid ?? '') : known && (known.uid ?? '');
  if (uid !== undefined && node && node.metadata.uid !== uid)
    throw unsafe('NodeReplaced', `A new node has joined as ${name} since the purge began`);

  const sign = node && (await findSignOfLife(kube, node));
  if (sign && !options.drain)
    throw unsafe(
      'NodeAlive',
      `${name} is alive (${sign}). To drain and then purge it, give --drain, or "drain": {} in the input`,
    );
  if (sign && known && !known.wasAlive)
    throw unsafe('NodeAlive', `${name} has come back (${sign}) since the purge began, and has not been drained`);

  if (sign && isControlPlane(node)) await guardOwnServer(node, kube.server, config);
  if (sign && isServer(node)) await requireNoServerInManualWork(attempt, `purge ${name}`);

  const spared = node && options.deadNodes && whyNotPurged(node, nodes, options.deadNodes, kube.now());
  if (spared) throw unsafe('NotDead', `${name} is no longer safe to purge: ${spared}`);

  const entry = statusEntry(config, name);
  const reported = (node?.status?.addresses ?? [])
    .filter(({ type }) => type.endsWith('IP'))
    .map(({ address }) => address);
  const addresses = [
    ...new Set([
      ...(known?.addresses ?? []),
      ...reported,
      ...(typeof entry?.address === 'string' ? [entry.address] : []),
    ]),
  ];
  if (node) guardMinimums(options, isControlPlane(node), others);
  const etcd = await findEtcd(kube, { name, node, others, addresses, etcdPods, config });
  if (!node && (entry ?? etcd.kind !== 'none')) guardMinimums(options, true, others);

  if (etcd.kind !== 'none' && etcd.member.isHealthy && !sign) {
    throw unsafe(
      'NodeAlive',
      `${name} is alive: its kubelet is gone, but its etcd member responds. Shut the machine down first`,
    );
  }
  if (known && etcd.kind !== 'none' && etcd.member.id !== known.memberId) {
    throw unsafe('NodeReplaced', `etcd has gained a new member for ${name} since the purge began`);
  }
  const hostname = known?.hostname ?? (node ? hostnameOf(node) : name);
  const sameHost = others.find((other) => crushName(hostnameOf(other)) === crushName(hostname));
  const twin =
    sameHost &&
    unsafe(
      'NodeHoldsOsds',
      `The storage of ${hostname} belongs to the Node ${nameOf(sameHost)}. To purge that storage, give that Node's name`,
    );
  if (twin && known?.osds.length) throw twin;
  await guardMonitors(kube, options.rook, { node: name, hostname });
  return { node, hostname, twin, isAlive: Boolean(sign), addresses, config, hasConfigEntry: entry !== undefined, etcd };
}

export async function lockAndAssess(attempt: Attempt, options: PurgeInput): Promise<Assessment> {
  // A node that another run has taken out of service may only look dead.
  await new NodeClaims(attempt).awaitFree(await attempt.kube.list(nodeQuery({ nodes: [options.node] })));
  return readUnderLock(attempt, 'purge', () => assess(attempt, options));
}
