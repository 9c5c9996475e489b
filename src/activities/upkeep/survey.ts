import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { objectName } from '../../contracts/names.js';
import { MOST_NEEDS } from '../../contracts/notices.js';
import { parseSelector, satisfies } from '../../contracts/selectors.js';
import { toPattern } from '../../contracts/taints.js';
import { few, plural } from '../../contracts/text.js';
import { gpuNodeRules } from '../../contracts/upkeep.js';
import { windowFields } from '../../contracts/window.js';
import { isNodeReady, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { type Census, CensusTaker, SLICES_QUERY, takeCensus } from '../cluster/gpus/census.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { deadRules, findDeadNodes, whyWithPerson } from '../cluster/nodes/dead-nodes.js';
import { hasTaint } from '../cluster/nodes/taint-plan.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { windowClosesAt } from '../ops/window.js';
import { waitUntil } from '../runtime/wait.js';
import { whyPurgesWait } from './partition.js';

const gpuRules = z.strictObject(gpuNodeRules);

function whyNotReady(
  node: Node,
  { hasWorkingGpus }: Census,
  { taints = [] }: z.infer<typeof gpuRules>,
): string | undefined {
  if (!hasWorkingGpus(node)) return 'no GPUs';
  return hasTaint(node, taints.map(toPattern)) ? 'still tainted' : undefined;
}

export const surveyCluster = defineActivity(
  inputOf({
    deadNodes: deadRules.optional(),
    purges: z.boolean().optional(),
    gpu: gpuRules.optional(),
    window: windowFields.optional(),
    timeout: timeout('2m'),
  }),
  async (attempt, { deadNodes, purges, gpu, window }) => {
    const { kube, clock } = attempt;
    await attempt.ancestry.requireWanted();
    const [nodes, census] = await Promise.all([kube.list({ kind: Nodes }), gpu && takeCensus(attempt)]);
    const selector = gpu && parseSelector(gpu.nodeSelector);
    const waits = (node: Node) =>
      gpu &&
      census &&
      isNodeReady(node) &&
      !node.spec?.unschedulable &&
      satisfies(node.metadata.labels, selector ?? []) &&
      whyNotReady(node, census, gpu);
    const found = findDeadNodes(deadNodes ? nodes : [], deadNodes ?? deadRules.parse({}), kube.now());
    const hold = purges && deadNodes && (await whyPurgesWait(attempt, nodes, deadNodes));
    const spared = nodes.flatMap((node) => {
      const why = purges && found.deadNodes.includes(nameOf(node)) && (whyWithPerson(node) ?? hold);
      return why ? { name: nameOf(node), why } : [];
    });
    const needs = spared.map(({ name, why }) => ({
      node: name,
      cause: 'NotPurged',
      message: `${name} is unreachable, and was not purged: ${why}`,
    }));
    return {
      ...found,
      /** The dead nodes that must not be purged. A step of an earlier release returns none. */
      spared: spared.length > 0 ? spared : undefined,
      attention: needs.map(({ message }) => message),
      needs: needs.slice(0, MOST_NEEDS),
      newGpuNodes: nodes.filter(waits).map(nameOf),
      windowClosesAt: window && windowClosesAt(window, clock.now()),
      summary: `${nodes.filter(isNodeReady).length} of ${plural(nodes.length, 'node')} Ready`,
    };
  },
);

/** A bring-up is content with some GPU nodes, and a pass only with every new one. */
export const confirmGpuNodes = defineActivity(
  inputOf({ ...gpuNodeRules, nodes: z.array(objectName), timeout: timeout('5m') }),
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
