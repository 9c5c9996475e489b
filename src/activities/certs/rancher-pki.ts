// The certificates that RKE2 and K3s keep on every node.
import type { X509Certificate } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { parseJsonValue } from '../../common/json.js';
import { Failure } from '../../contracts/failures.js';
import { hostPath } from '../../contracts/names.js';
import { clip, few, groupBy } from '../../contracts/text.js';
import { byName, isLinux, isReporting, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { rancherProduct } from '../cluster/nodes/roles.js';
import type { Attempt } from '../ops/activity.js';
import { withHostShell } from '../ops/host-shell.js';
import { waitUntil } from '../runtime/wait.js';
import { parseHostPki } from './host-pki.js';
import type { CheckInput } from './target.js';

export type Product = NonNullable<ReturnType<typeof rancherProduct>>;

/** By file, without ".crt". One that exists but cannot be read is there without a value. */
export type NodeCertificates = Map<string, X509Certificate | undefined>;

const PARALLEL_READS = 20;
const MOST_TRIES = 3;

const onServers = (names: string[]) => names.map((name) => `server/tls/${name}`);

/** What a start of the service renews. Other files in those folders may be left over from an older release. */
export function leavesOf(product: Product): string[] {
  const clients = ['admin', 'auth-proxy', 'controller', 'kube-apiserver', 'scheduler', 'supervisor'];
  return [
    ...onServers([...clients, `${product}-cloud-controller`].map((name) => `client-${name}`)),
    ...onServers(['serving-kube-apiserver', 'etcd/client', 'etcd/server-client', 'etcd/peer-server-client']),
    ...['client-kubelet', 'serving-kubelet', 'client-kube-proxy', `client-${product}-controller`].map(
      (name) => `agent/${name}`,
    ),
  ];
}

/** The service issues these since May 2025. Before that each component made its own, which no restart renews. */
export const SELF_MADE = onServers(['kube-controller-manager', 'kube-scheduler'].map((name) => `${name}/${name}`));
export const RANCHER_CAS = onServers(['server-ca', 'client-ca', 'request-header-ca', 'etcd/server-ca', 'etcd/peer-ca']);

/** The service writes its arguments, with those of its config file, into an annotation. */
export function dataDirOf({ metadata }: Node, product: Product): string {
  const words = z.array(z.string()).safeParse(parseJsonValue(metadata.annotations?.[`${product}.io/node-args`] ?? ''));
  const flag = words.data?.findLastIndex((word) => word === '--data-dir' || word === '-d') ?? -1;
  const given = flag < 0 ? undefined : words.data?.[flag + 1]?.replace(/\/+$/, '');
  return hostPath.safeParse(given).data ?? `/var/lib/rancher/${product}`;
}

export async function readNodeCertificates(
  attempt: Attempt,
  node: Node,
  product: Product,
  { hostTask }: CheckInput,
): Promise<NodeCertificates> {
  const path = dataDirOf(node, product);
  // One node whose pod cannot start must not use up the time of all.
  const startsWithinMs = attempt.deadline.timeoutMs / 4;
  const access = { name: 'read-certs', node: nameOf(node), mounts: [{ path }], startsWithinMs };
  const script = new URL('read-rancher-pki.sh', import.meta.url);
  const files = [...leavesOf(product), ...SELF_MADE, ...RANCHER_CAS];
  const { certificates } = parseHostPki(
    await withHostShell(attempt, access, hostTask, (shell) => shell(script, path, ...files)),
  );
  if (certificates.size > 0) return certificates;
  throw new Failure('NotFound', 'NoRancherPki', `The node has no ${product} certificate in ${path}`);
}

export interface RancherCluster {
  product: Product;
  nodes: Node[];
}

export interface Missed {
  name: string;
  why: string;
}

/** Nothing on another distribution. */
export async function findRancherCluster(attempt: Attempt): Promise<RancherCluster | undefined> {
  const nodes = byName(await attempt.kube.list({ kind: Nodes }));
  const product = rancherProduct(nodes);
  return product && { product, nodes };
}

/** Reads every node that can be read. */
export async function readAllNodes(attempt: Attempt, { product, nodes }: RancherCluster, input: CheckInput) {
  const found = new Map<Node, NodeCertificates>();
  const missed: Missed[] = [];
  async function read(node: Node, tries: number): Promise<unknown> {
    try {
      attempt.deadline.renew();
      return found.set(node, await readNodeCertificates(attempt, node, product, input));
    } catch (error) {
      if (!(error instanceof Failure) || attempt.signal.aborted) throw error;
      if (error.retry === 'never' || tries >= MOST_TRIES)
        return missed.push({ name: nameOf(node), why: error.message });
      await sleep(500 * tries, undefined, { signal: attempt.signal });
      // An outage of the API is not the node's fault, and must not use up its tries.
      await waitUntil(attempt, {}, async () => ({
        done: await attempt.kube.list(nodeQuery({ nodes: [nameOf(node)] })),
      }));
      return read(node, tries + 1);
    }
  }
  const readable = nodes.filter((node) => isLinux(node) && isReporting(node));
  for (const node of nodes.filter((one) => !readable.includes(one)))
    missed.push({ name: nameOf(node), why: isLinux(node) ? 'its kubelet does not report' : 'not Linux' });
  await inParallel(readable, (node) => read(node, 1), PARALLEL_READS);
  return { found, missed };
}

/** Returns a sentence for each cause. */
export function reportUnread(attempt: Attempt, missed: readonly Missed[]): string[] {
  for (const { name, why } of missed) attempt.report.skipped({ kind: 'Certificates', name }, why);
  const unread = [...groupBy(missed, ({ why }) => why.slice(0, 20)).values()].map((same) =>
    clip(`The certificates on ${few(same.map(({ name }) => name))} were not read: ${same[0]?.why}`, 500),
  );
  for (const sentence of unread) attempt.gaps.unchecked(sentence);
  return unread;
}
