import { z } from 'zod';
import { toMs } from '../../contracts/duration.js';
import { repointOptions, timeToRollBack } from '../../contracts/endpoint.js';
import { Failure } from '../../contracts/failures.js';
import { requiredNodeChoice } from '../../contracts/nodes.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { few, plural } from '../../contracts/text.js';
import { internalAddresses, isLinux, Leases, nameOf, type Node, Nodes, uidOf } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { chooseNodes, nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { isControlPlane } from '../cluster/nodes/roles.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { forgetHostTask, type HostTask, probeHost, runHostTask } from '../ops/host-task.js';
import { readUnderLock } from '../ops/lock.js';
import { forEachHost } from '../ops/node-by-node.js';
import { waitUntil } from '../runtime/wait.js';
import { repointConfigMaps } from './config-maps.js';
import { refuseRancher } from './kubeadm-only.js';

const input = inputOf(repointOptions).check(oneNodeChoice, requiredNodeChoice, timeToRollBack);
type Input = z.infer<typeof input>;

const result = z.object({
  outcome: z.enum(['unchanged', 'differs', 'changed', 'unreachable', 'rolledBack', 'unsupported']),
  files: z.string(),
  keptLocal: z.boolean(),
  detail: z.string(),
});

type Result = z.infer<typeof result>;

const KIND = 'Kubeconfig';

function taskFor(attempt: Attempt, node: Node, mode: 'probe' | 'apply', options: Input): HostTask<Result> {
  const { server, backupDir, rollbackAfter, includeLocalKubelets } = options;
  const own = isControlPlane(node) && !includeLocalKubelets ? internalAddresses(node) : [];
  const backup = `${backupDir}/kubeconfigs-${new Date(attempt.startedAt).toISOString().replace(/:|\.\d+/g, '')}`;
  const writable = ['/etc/kubernetes', backupDir].map((path) => ({ path, writable: true as const }));
  return {
    name: `${mode}-server`,
    node: nameOf(node),
    entersHost: true,
    result,
    script: new URL('repoint-kubelet.sh', import.meta.url),
    args: [mode, nameOf(node), server, String(Math.ceil(toMs(rollbackAfter) / 1000)), backup, own.join(' ')],
    ...(mode === 'apply' ? { mounts: writable, outlastsKubelet: true } : { mounts: [{ path: '/etc/kubernetes' }] }),
  };
}

function requireSuccess(node: string, found: Result, { server, rollbackAfter }: Input): Result {
  if (found.outcome === 'unsupported')
    throw new Failure('Unsupported', 'NotKubeadm', `Cannot change the API address on ${node}: ${found.detail}`);
  if (found.outcome === 'unreachable') {
    const message = `${node} cannot use ${server}, so the node was not changed: ${found.detail.trim()}. Check the address, and that the API server's certificate includes it`;
    throw new Failure('Unreachable', 'ProbeFailed', message);
  }
  if (found.outcome === 'rolledBack') {
    const message = `The kubelet of ${node} did not renew its Lease through ${server} within ${rollbackAfter}, so it is back on ${found.detail}. Read the kubelet's log`;
    throw new Failure('Unhealthy', 'RolledBack', message);
  }
  return found;
}

async function apply(attempt: Attempt, client: KubeWriter, node: Node, options: Input): Promise<void> {
  const name = nameOf(node);
  const applied = await runHostTask(attempt, client, taskFor(attempt, node, 'apply', options), options.hostTask);
  const { detail: renewedAtRestart } = requireSuccess(name, applied, options);
  const leases = { kind: Leases, namespace: 'kube-node-lease', fieldSelector: `metadata.name=${name}` };
  await waitUntil(attempt, { leases }, ({ leases: [lease] }) =>
    lease && lease.spec?.renewTime !== renewedAtRestart
      ? { done: undefined }
      : { waitReason: 'NodeReady', waitingFor: `a fresh Lease of ${name}` },
  );
}

async function repoint(attempt: Attempt, listed: Node, options: Input): Promise<void> {
  const { kube, writer, report } = attempt;
  const name = nameOf(listed);
  const probed = await probeHost(attempt, taskFor(attempt, listed, 'probe', options), options.hostTask);
  const { outcome, files, keptLocal } = requireSuccess(name, probed, options);
  if (keptLocal)
    report.warn(
      `The kubelet of ${name} keeps using its own node's API server. Set includeLocalKubelets to change that`,
    );

  if (outcome === 'unchanged') report.unchanged({ kind: KIND, name });
  else {
    // The task that changes the node probes the address again itself.
    const [node = listed] = await readUnderLock(attempt, 'a change of the API address', () =>
      chooseNodes(kube, { nodes: [name] }),
    );
    const detail = `point ${files.replaceAll(' ', ', ')} at ${options.server}`;
    await writer.perform({ action: 'configured', kind: KIND, name, detail }, (client) =>
      apply(attempt, client, node, options),
    );
  }
  for (const mode of ['probe', 'apply'] as const) forgetHostTask(attempt, taskFor(attempt, listed, mode, options));
}

/** The ConfigMaps are the whole cluster's, so the address must have been probed from every node. */
async function requireEveryNode({ kube }: Attempt, chosen: Node[]): Promise<void> {
  const names = new Set(chosen.map(nameOf));
  const others = await kube.list({ kind: Nodes, keep: (node) => isLinux(node) && !names.has(nameOf(node)) });
  if (others.length > 0)
    throw new Failure(
      'Unsafe',
      'NodesLeftOut',
      `updateConfigMaps affects every node. Choose ${few(others.map(nameOf))} too`,
    );
}

async function findLateNodes({ kube }: Attempt, options: Input, chosen: Node[]): Promise<string[]> {
  const known = new Set(chosen.map(uidOf));
  const now = await kube.list(nodeQuery(options.updateConfigMaps ? {} : options));
  return now.filter((node) => isLinux(node) && !known.has(uidOf(node))).map(nameOf);
}

export const setKubeconfigServer = defineActivity(input, async (attempt, given) => {
  const options = { ...given, server: given.server.replace(/\/$/, '') };
  const nodes = await chooseNodes(attempt.kube, options);
  refuseRancher(nodes);
  if (options.updateConfigMaps) await requireEveryNode(attempt, nodes);
  const skipped = await forEachHost(attempt, nodes, {
    kind: KIND,
    run: (node) => repoint(attempt, node, options),
    skipsDyingNodes: true,
  });
  const late = await findLateNodes(attempt, options, nodes);
  if (late.length > 0)
    attempt.gaps.undone(`${few(late)} joined during the run, and may use the old address. Run this again`);
  const left = [...skipped.dead, ...skipped.notLinux];
  if (left.length + skipped.gone.length === nodes.length)
    throw new Failure('Unhealthy', 'NodeDown', `None of the chosen nodes can run a task: ${few(nodes.map(nameOf))}`);
  if (left.length > 0)
    attempt.gaps[skipped.dead.length > 0 ? 'undone' : 'unchecked'](
      `${few(left)} may still use the old address. Keep the old address working until this workflow has run there`,
    );
  return {
    staleConfigMaps: await repointConfigMaps(
      attempt,
      options.server,
      Boolean(options.updateConfigMaps) && skipped.dead.length + late.length === 0,
    ),
    deadNodes: skipped.dead.slice(0, MOST_LISTED),
    summary: `${plural(nodes.length - left.length - skipped.gone.length, 'node')} ${attempt.dryRun ? 'would be' : 'now'} set for ${options.server}`,
  };
});
