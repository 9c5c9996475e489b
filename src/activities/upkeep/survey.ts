import { z } from 'zod';
import { target, timeout } from '../../contracts/cluster.js';
import { toMs } from '../../contracts/duration.js';
import { objectName } from '../../contracts/names.js';
import { parseSelector, satisfies } from '../../contracts/selectors.js';
import { toPattern } from '../../contracts/taints.js';
import { few, plural } from '../../contracts/text.js';
import { deadNodeRules, gpuNodeRules } from '../../contracts/upkeep.js';
import { timeWindow } from '../../contracts/window.js';
import { isNodeReady, isReporting, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { type Census, CensusTaker, SLICES_QUERY, takeCensus } from '../cluster/gpus/census.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { hasTaint } from '../cluster/nodes/taint-plan.js';
import { defineActivity } from '../ops/activity.js';
import { windowClosesAt } from '../ops/window.js';
import { waitUntil } from '../runtime/wait.js';

const deadRules = z.strictObject(deadNodeRules);
const gpuRules = z.strictObject(gpuNodeRules);

/** By the earlier of the two taints: the one with NoExecute comes late when many nodes fail. */
function unreachableSince(node: Node): number {
  const taints = (node.spec?.taints ?? []).filter(
    ({ key, timeAdded }) => key === 'node.kubernetes.io/unreachable' && timeAdded,
  );
  return Math.min(...taints.map(({ timeAdded = '' }) => Date.parse(timeAdded)));
}

/** Longest dead first. Many at once is more likely a fault of the network than of the nodes. */
export function findDeadNodes(
  nodes: readonly Node[],
  { deadAfter, maxUnreachable }: z.infer<typeof deadRules>,
  now: number,
): { deadNodes: string[]; massFailure: string | undefined } {
  const silent = nodes.filter((node) => !isReporting(node));
  const dead = silent.filter((node) => now - unreachableSince(node) >= toMs(deadAfter));
  const isMany = silent.length > maxUnreachable || (silent.length > 1 && silent.length > nodes.length / 3);
  if (dead.length === 0 || !isMany)
    return {
      deadNodes: dead.sort((a, b) => unreachableSince(a) - unreachableSince(b)).map(nameOf),
      massFailure: undefined,
    };
  const massFailure = `${silent.length} of ${plural(nodes.length, 'node')} are unreachable (${few(silent.map(nameOf))}), so no node was cleared or purged. Check the network, or run purgeNode on each node`;
  return { deadNodes: [], massFailure };
}

function whyNotReady(
  node: Node,
  { hasWorkingGpus }: Census,
  { taints = [] }: z.infer<typeof gpuRules>,
): string | undefined {
  if (!hasWorkingGpus(node)) return 'no GPUs';
  return hasTaint(node, taints.map(toPattern)) ? 'still tainted' : undefined;
}

export const surveyCluster = defineActivity(
  z.strictObject({
    ...target,
    deadNodes: deadRules.optional(),
    gpu: gpuRules.optional(),
    window: timeWindow.optional(),
    timeout: timeout('2m'),
  }),
  async (attempt, { deadNodes, gpu, window }) => {
    const { kube, clock } = attempt;
    const [nodes, census] = await Promise.all([kube.list({ kind: Nodes }), gpu && takeCensus(attempt)]);
    const selector = gpu && parseSelector(gpu.nodeSelector);
    const waits = (node: Node) =>
      gpu &&
      census &&
      isNodeReady(node) &&
      !node.spec?.unschedulable &&
      satisfies(node.metadata.labels, selector ?? []) &&
      whyNotReady(node, census, gpu);
    return {
      ...findDeadNodes(deadNodes ? nodes : [], deadNodes ?? deadRules.parse({}), kube.now()),
      newGpuNodes: nodes.filter(waits).map(nameOf),
      windowClosesAt: window && windowClosesAt(window, clock.now()),
      summary: `${nodes.filter(isNodeReady).length} of ${plural(nodes.length, 'node')} Ready`,
    };
  },
);

/** A bring-up is content with some GPU nodes, and a pass only with every new one. */
export const confirmGpuNodes = defineActivity(
  z.strictObject({ ...target, ...gpuNodeRules, nodes: z.array(objectName), timeout: timeout('5m') }),
  async (attempt, { nodes: names, ...rules }) => {
    if (attempt.dryRun) return { summary: `${few(names)} would be made ready for GPU work` };
    const taker = new CensusTaker(attempt);
    const queries = { nodes: nodeQuery({ nodes: names }), resourceSlices: SLICES_QUERY };
    return waitUntil(attempt, queries, async ({ nodes, ...seen }) => {
      const census = await taker.take(seen);
      const lags = nodes
        .filter((node) => whyNotReady(node, census, rules))
        .map((node) => `${nameOf(node)} (${whyNotReady(node, census, rules)})`);
      if (lags.length > 0)
        return {
          waitReason: 'Gpus',
          waitingFor: few(lags),
          pollMs: census.pollMs,
          advice: '"slipway diagnose-gpu" says why',
        };
      return {
        done: {
          summary: `Ready for GPU work: ${few(nodes.map(nameOf)) || 'none, because the nodes have left the cluster'}`,
        },
      };
    });
  },
);
