// RKE2 and K3s renew their certificates when their service starts. Containers outlive that, so no node is drained.
import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { nodeLeasePermissions } from '../../contracts/maintenance.js';
import type { Change } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { isFinished, nameOf, type Node } from '../../kube/objects.js';
import { requireNoServerInManualWork } from '../cluster/control-plane/manual-work.js';
import { whyControlPlaneNeeds } from '../cluster/control-plane/stopping.js';
import { expiryOf, isDue, isSignedBy } from '../cluster/control-plane/x509.js';
import { awaitSignOfLife } from '../cluster/nodes/liveness.js';
import { hasRole, isControlPlane, isServer } from '../cluster/nodes/roles.js';
import type { Attempt } from '../ops/activity.js';
import { type HandOver, handOver, handOverState } from '../ops/hand-over.js';
import { checkHostTask } from '../ops/host-task.js';
import { readUnderLock } from '../ops/lock.js';
import { forEachHost, nodeMark } from '../ops/node-by-node.js';
import { requirePermissions } from '../ops/permissions.js';
import { defineState } from '../runtime/saved-state.js';
import { type Waiting, waitUntil } from '../runtime/wait.js';
import {
  dataDirOf,
  findRancherCluster,
  leavesOf,
  type NodeCertificates,
  type Product,
  RANCHER_CAS,
  type RancherCluster,
  readAllNodes,
  readNodeCertificates,
  reportUnread,
  SELF_MADE,
} from './rancher-pki.js';
import { awaitStaticPods, readStaticPods } from './static-pods.js';
import { callForAttention, leaveUnrenewed, type RotateInput, ROTATION_WORK, warnOfDue } from './target.js';

/** A start renews a certificate with less than this left. Releases since May 2025 take 120 days. */
const RENEWED_BY_A_START = '90d';
const RECHECK_MS = 2000;

const restart = z.object({
  /** `rotate` first has the program discard the certificates, which a start would otherwise keep. */
  mode: z.enum(['restart', 'rotate']),
  /** The latest expiry of the certificates that must be renewed. */
  until: z.string(),
  /** The UID of each of RKE2's static pods before the restart, by name. */
  pods: z.record(z.string(), z.string()).optional(),
});
type Restart = z.infer<typeof restart>;

/** By node mark: the restarts that are left. */
export const RESTARTS_DUE_STATE = defineState(
  'restartsDue',
  z.object({ left: z.record(z.string(), restart).optional() }),
);

/** Rancher's order: etcd alone, etcd with the control plane, the control plane alone, and then the worker nodes. */
export function rankOf(node: Node): number {
  if (hasRole(node, 'etcd')) return isControlPlane(node) ? 1 : 0;
  return isControlPlane(node) ? 2 : 3;
}

const isSelfMade = (certificates: NodeCertificates, file: string) =>
  !isSignedBy(certificates.get(file), certificates.get('server/tls/server-ca'));

const selfMadeIn = (certificates: NodeCertificates) => SELF_MADE.filter((file) => isSelfMade(certificates, file));

function leavesIn(certificates: NodeCertificates, product: Product) {
  const files = [...leavesOf(product), ...SELF_MADE.filter((file) => !isSelfMade(certificates, file))];
  return files.flatMap((file) => (certificates.has(file) ? { file, leaf: certificates.get(file) } : []));
}

export function planRestart(
  certificates: NodeCertificates,
  product: Product,
  { renewBefore, renewNow }: Pick<RotateInput, 'renewBefore' | 'renewNow'>,
): Restart | undefined {
  const due = leavesIn(certificates, product).filter(({ leaf }) => renewNow || isDue(leaf, renewBefore));
  if (due.length === 0) return undefined;
  // An agent's certificates are new at every start. A server keeps one that it cannot parse.
  const isKept = due.some(({ file, leaf }) => file.startsWith('server/') && !(leaf && isDue(leaf, RENEWED_BY_A_START)));
  const expiries = due.flatMap(({ leaf }) => (leaf ? expiryOf(leaf) : [])).sort();
  return { mode: isKept ? 'rotate' : 'restart', until: expiries.at(-1) ?? '' };
}

function unitOf(node: Node, product: Product): string {
  if (!isServer(node)) return `${product}-agent`;
  return product === 'rke2' ? 'rke2-server' : 'k3s';
}

function warnOfTheRest(
  attempt: Attempt,
  node: Node,
  certificates: NodeCertificates,
  files: string[],
  renewBefore: string,
) {
  for (const file of files) {
    const certificate = certificates.get(file);
    if (certificate && isDue(certificate, renewBefore))
      warnOfDue(
        attempt,
        `${file}.crt on ${nameOf(node)} expires at ${expiryOf(certificate)}, and a restart does not renew it`,
      );
  }
}

/** While the service restarts, its kubelet is away, and the files cannot be read. */
function awaitRenewal(attempt: Attempt, node: Node, product: Product, { until }: Restart, input: RotateInput) {
  const advice = `See "journalctl -u ${unitOf(node, product)}" on the node`;
  return waitUntil(attempt, {}, async () => {
    const waiting = (why: string): Waiting => ({
      waitReason: 'Certificates',
      waitingFor: `new certificates on ${nameOf(node)} (${why})`,
      advice,
      recheckMs: RECHECK_MS,
    });
    try {
      const certificates = await readNodeCertificates(attempt, node, product, input);
      const old = leavesIn(certificates, product).filter(
        ({ leaf }) => !leaf || expiryOf(leaf) <= until || isDue(leaf, input.renewBefore),
      );
      return old.length > 0 ? waiting(`still old: ${few(old.map(({ file }) => file))}`) : { done: certificates };
    } catch (error) {
      if (!(error instanceof Failure) || attempt.signal.aborted) throw error;
      return waiting(error.message);
    }
  });
}

async function restartNode(attempt: Attempt, node: Node, product: Product, plan: Restart, input: RotateInput) {
  const name = nameOf(node);
  const unit = unitOf(node, product);
  async function requireQuorum(): Promise<void> {
    const need = await whyControlPlaneNeeds(attempt.kube, node);
    // A certificate that runs out would stop the cluster for longer than a restart does.
    if (need?.isFinal) attempt.report.warn(`The API is down while ${unit} restarts, because etcd has only two members`);
    else if (need)
      throw new Failure('Unsafe', 'NodeNeeded', `Cannot stop ${unit} on ${name} safely: ${need.why}`, {
        retry: 'untilDeadline',
      });
  }
  const task: HandOver = {
    name: 'restart-service',
    node: name,
    mounts: [],
    entersHost: true,
    script: new URL('restart-service.sh', import.meta.url),
    args: [unit, product, dataDirOf(node, product), plan.mode],
    precondition: requireQuorum,
    hasRun: () => false,
    awaited: (_node, pod) =>
      pod && !isFinished(pod) ? { waitReason: 'HostTask', waitingFor: `${unit} to restart on ${name}` } : undefined,
  };
  plan.pods ??= await readStaticPods(attempt, node);
  const detail = `${plan.mode === 'rotate' ? 'rotate the certificates, and ' : ''}restart ${unit}`;
  const change: Change = { action: 'configured', kind: 'Certificates', name, detail };
  await attempt.writer.perform(change, (client) => handOver(attempt, client, task, input.hostTask), {
    inDryRun: { check: () => checkHostTask(attempt, task, input.hostTask) },
  });
  if (attempt.dryRun) return task;
  const certificates = await awaitRenewal(attempt, node, product, plan, input);
  warnOfTheRest(attempt, node, certificates, selfMadeIn(certificates), input.renewBefore);
  await awaitSignOfLife(attempt, name);
  await awaitStaticPods(attempt, name, plan.pods);
  if (isControlPlane(node))
    attempt.report.warn(`Copies of /etc/rancher/${product}/${product}.yaml keep their old expiry date`);
  return task;
}

/** It reads the nodes too, since one that was away may be back after the wait for the lock. */
async function survey(attempt: Attempt, first: RancherCluster, input: RotateInput) {
  const cluster = (await findRancherCluster(attempt)) ?? first;
  const { found, missed } = await readAllNodes(attempt, cluster, input);
  const plans = [...found].flatMap(([node, certificates]): [string, Restart][] => {
    const plan = planRestart(certificates, cluster.product, input);
    warnOfTheRest(
      attempt,
      node,
      certificates,
      [...RANCHER_CAS, ...(plan ? [] : selfMadeIn(certificates))],
      input.renewBefore,
    );
    if (!plan) attempt.report.unchanged({ kind: 'Certificates', name: nameOf(node) });
    return plan ? [[nodeMark(node), plan]] : [];
  });
  return { nodes: cluster.nodes, missed, left: found.size > 0 ? Object.fromEntries(plans) : undefined };
}

/** False if no node's certificates could be read. */
export async function renewByRestart(attempt: Attempt, cluster: RancherCluster, input: RotateInput): Promise<boolean> {
  await requirePermissions(attempt, nodeLeasePermissions);
  const state = attempt.state.get(RESTARTS_DUE_STATE, {});
  const read = async () =>
    state.left ? { nodes: cluster.nodes, missed: [], left: state.left } : survey(attempt, cluster, input);
  const hasWork = ({ left = {} }) => Object.keys(left).length > 0;
  const { nodes, missed, left } = await readUnderLock(attempt, ROTATION_WORK, read, hasWork);
  const unread = reportUnread(attempt, missed);
  if (!left) return false;
  for (const sentence of unread) callForAttention(attempt, sentence);
  state.left = left;
  const due = nodes.filter((node) => nodeMark(node) in left);
  if (due.some(isServer)) await requireNoServerInManualWork(attempt, 'restart the servers');
  const { dead } = await forEachHost(attempt, due, {
    kind: 'Certificates',
    rankOf,
    isDone: () => false,
    async run(node) {
      const task = await restartNode(attempt, node, cluster.product, left[nodeMark(node)] as Restart, input);
      delete left[nodeMark(node)];
      attempt.state.forget(handOverState(task));
    },
  });
  if (dead.length > 0) leaveUnrenewed(attempt, `the certificates on ${few(dead)}, whose kubelet does not report`);
  return true;
}
