import { Failure } from '../../../contracts/failures.js';
import type { Rook } from '../../../contracts/storage.js';
import { few } from '../../../contracts/text.js';
import {
  type Deployment,
  Deployments,
  fullName,
  fullNameOf,
  hostnameOf,
  isNodeReady,
  type KubeObject,
  nameOf,
  type Node,
  Nodes,
} from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { Ceph, lacksToolbox, type TreeNode } from './ceph.js';
import { type Layout, readLayout, whyNeverSafe } from './osd-safety.js';
import { CephClusters, clusterAddress, requireRook } from './rook.js';

export const OSD_SELECTOR = 'app=rook-ceph-osd';

export const STATEFUL_DAEMONS = 'app in (rook-ceph-osd,rook-ceph-mon)';

const HOSTNAME = 'kubernetes.io/hostname';
const PVC_LABEL = 'ceph.rook.io/pvc';

/** Rook pins a daemon by one label, which ROOK_CUSTOM_HOSTNAME_LABEL may rename. */
function pinOf({ spec }: Deployment): [label: string, host: string] | undefined {
  const terms = Object.entries(spec.template.spec?.nodeSelector ?? {});
  return terms.length === 1 ? terms[0] : terms.find(([label]) => label === HOSTNAME);
}

/** An OSD on a portable volume has none: it moves to another node with its data. */
export const pinnedHost = (daemon: Deployment) => pinOf(daemon)?.[1];

/** Tells the name by which Rook knows each node. */
export async function readRookHostnames(kube: KubeReader): Promise<(node: Node) => string> {
  const daemons = await kube.list({ kind: Deployments, labelSelector: STATEFUL_DAEMONS });
  const [label = HOSTNAME] = daemons.map(pinOf).find(Boolean) ?? [];
  return (node) => node.metadata.labels?.[label] ?? hostnameOf(node);
}

export const osdIdOf = ({ metadata }: KubeObject) => Number(metadata.labels?.['ceph-osd-id'] ?? NaN);
export const osdNames = (ids: readonly number[]) =>
  few(
    ids.map((id) => `osd.${id}`),
    5,
  );

export const crushName = (hostname: string) => hostname.replaceAll('.', '-');

export function crushHostOf(tree: readonly TreeNode[], hostname: string): TreeNode | undefined {
  return tree.find(({ type, name }) => type === 'host' && name === crushName(hostname));
}

export function osdDeploymentsOn(kube: KubeReader, hostname: string): Promise<Deployment[]> {
  return kube.list({ kind: Deployments, labelSelector: OSD_SELECTOR, keep: (osd) => pinnedHost(osd) === hostname });
}

export function neverSafe(hostname: string, ids: readonly number[], why: string): Failure {
  const message = `${osdNames(ids)} on ${hostname} can never become safe to destroy: ${why}, or set acceptDataLoss`;
  return new Failure('Unsafe', 'OsdsNeverSafe', message);
}

/** Ceph's tree has the say, and Rook's Deployments must agree with it. */
export function findOsds({ tree, osds }: Layout, hostname: string, deployments: readonly Deployment[]) {
  const own = crushHostOf(tree, hostname)?.children ?? [];
  const elsewhere = deployments.filter(
    (one) => !own.includes(osdIdOf(one)) && tree.some(({ children }) => children.includes(osdIdOf(one))),
  );
  if (elsewhere.length > 0) {
    const message = `Rook runs ${osdNames(elsewhere.map(osdIdOf))} on ${hostname}, but "ceph osd tree" shows it under another host. Remove the OSD yourself`;
    throw new Failure('Unsafe', 'OsdsDisagree', message);
  }
  const ids = new Set([...own, ...deployments.map(osdIdOf)]);
  return osds
    .filter(({ osd }) => ids.has(osd))
    .map(({ osd, uuid, in: isIn }) => ({ id: osd, uuid, wasIn: Boolean(isIn) }));
}

/** What Rook and Ceph have of a host. It throws if that cannot be removed safely. */
export async function checkStorage(
  attempt: Attempt,
  hostname: string,
  options: { node: string; rook: Rook; acceptDataLoss?: boolean | undefined },
) {
  const { kube } = attempt;
  const { rook } = options;
  const [cluster, deployments] = await Promise.all([
    kube.findOptional(CephClusters, clusterAddress(rook)),
    osdDeploymentsOn(kube, hostname),
  ]);
  const strangers = deployments.filter(({ metadata }) => !cluster || metadata.namespace !== rook.namespace);
  if (strangers.length > 0) {
    const message = `${hostname} holds OSDs (${few(strangers.map(fullNameOf))}) that do not belong to the CephCluster ${fullName(clusterAddress(rook))}. Set rook.namespace and rook.cephCluster`;
    throw new Failure('Unsafe', 'NodeHoldsOsds', message);
  }
  if (!cluster || cluster.spec.external?.enable) return { hasStorage: false, osds: [] };

  await requireRook(kube, rook);
  for (const osd of deployments) {
    const claim = osd.metadata.labels?.[PVC_LABEL];
    if (claim)
      attempt.report.warn(
        `${nameOf(osd)} is on the PersistentVolumeClaim ${claim}. After the purge, delete that claim and its prepare Job, and lower its device set's count. Otherwise Rook keeps trying to start the OSD`,
      );
  }
  const isListed = cluster.spec.storage?.nodes?.some(({ name }) => name === hostname || name === options.node) ?? false;
  const ceph = await Ceph.open(kube, rook).catch((error: unknown) => {
    if (isListed || deployments.length > 0 || !lacksToolbox(error)) throw error;
    attempt.gaps.unchecked(
      `Rook has nothing on ${hostname}. Ceph itself was not checked, because no toolbox pod is Ready`,
    );
  });
  if (!ceph) return { hasStorage: false, osds: [] };

  const layout = await readLayout(ceph);
  const osds = findOsds(layout, hostname, deployments);
  const ids = osds.map(({ id }) => id);
  const why = whyNeverSafe(layout, ids);
  if (why && !options.acceptDataLoss) throw neverSafe(hostname, ids, why);
  return { hasStorage: isListed || deployments.length > 0 || crushHostOf(layout.tree, hostname) !== undefined, osds };
}

/** The OSDs that can take data now, and their hosts, as Rook's Deployments show them. Nothing if Rook runs no OSD here. */
export async function countLiveOsds(
  kube: KubeReader,
  { namespace }: Rook,
): Promise<{ hosts: number; osds: number } | undefined> {
  const deployments = await kube.list({ kind: Deployments, namespace, labelSelector: OSD_SELECTOR });
  if (deployments.length === 0) return undefined;
  const ready = await kube.list({ kind: Nodes, keep: isNodeReady });
  const hosts = deployments.flatMap((osd) => {
    const [label, host] = pinOf(osd) ?? [];
    // Ceph takes a portable volume for a host of its own.
    if (!label || !host) return osd.status?.readyReplicas ? [nameOf(osd)] : [];
    return ready.some((node) => (node.metadata.labels?.[label] ?? nameOf(node)) === host) ? [host] : [];
  });
  return { hosts: new Set(hosts).size, osds: hosts.length };
}
