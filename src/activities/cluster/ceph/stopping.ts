// Whether Ceph can do without a node for a while.
import { Failure } from '../../../contracts/failures.js';
import { rook } from '../../../contracts/storage.js';
import { groupBy } from '../../../contracts/text.js';
import { Budgets, Deployments, isPodReady, type KubeObject, nameOf, type Node, Pods } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { Need } from '../control-plane/stopping.js';
import { budgetsOf, describeBudget } from '../workloads/drain-plan.js';
import { Ceph, lastWords } from './ceph.js';
import { guardMonitors } from './monitors.js';
import { osdIdOf, osdNames, pinnedHost, readRookHostnames, STATEFUL_DAEMONS } from './osd-survey.js';

/** Tells the OSDs and monitors of each node: those pinned to it, which a drain stops, and those that run there now. */
export async function readCephDaemons(kube: KubeReader): Promise<(node: Node) => KubeObject[]> {
  const deployments = await kube.list({ kind: Deployments, labelSelector: STATEFUL_DAEMONS });
  if (deployments.length === 0) return () => [];
  const [pods, hostnameOf] = await Promise.all([
    kube.list({ kind: Pods, labelSelector: STATEFUL_DAEMONS }),
    readRookHostnames(kube),
  ]);
  return (node) => [
    ...deployments.filter((one) => pinnedHost(one) === hostnameOf(node)),
    ...pods.filter(({ spec }) => spec?.nodeName === nameOf(node)),
  ];
}

export async function whyCephNeeds(kube: KubeReader, node: Node): Promise<string | undefined> {
  const daemons = (await readCephDaemons(kube))(node);
  if (daemons.length === 0) return undefined;
  const standard = rook.parse({});
  try {
    await guardMonitors(kube, standard, { node: nameOf(node), hostname: (await readRookHostnames(kube))(node) });
  } catch (error) {
    if (error instanceof Failure && error.type === 'Unsafe') return error.message;
    throw error;
  }
  const osds = daemons.filter((daemon) => !Number.isNaN(osdIdOf(daemon)));
  for (const [namespace, own] of groupBy(osds, ({ metadata }) => metadata.namespace ?? '')) {
    const ids = [...new Set(own.map(osdIdOf))];
    const ceph = await Ceph.open(kube, { ...standard, namespace });
    const response = await ceph.ask('osd', 'ok-to-stop', ...ids.map(String));
    if (response.exitCode !== 0) return `Ceph says that ${osdNames(ids)} cannot stop safely: ${lastWords(response)}`;
  }
  return undefined;
}

/** Rook's budgets stay closed until the backfill after another node's absence is over, although ok-to-stop agrees. */
export async function whyBudgetsRefuse(kube: KubeReader, node: Node): Promise<Need | undefined> {
  const query = { kind: Pods, labelSelector: STATEFUL_DAEMONS, fieldSelector: `spec.nodeName=${nameOf(node)}` };
  const osds = (await kube.list(query)).filter((pod) => isPodReady(pod) && !Number.isNaN(osdIdOf(pod)));
  const budgets = osds.length > 0 ? await kube.list({ kind: Budgets }) : [];
  const closed = osds.flatMap((pod) => budgetsOf(pod, budgets)).find(({ status }) => !status?.disruptionsAllowed);
  return closed && { why: describeBudget(closed) };
}
