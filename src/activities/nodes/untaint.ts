import { z } from 'zod';
import { explicitTaintsForGpuReady, untaintOptions } from '../../contracts/nodes.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { CONTROL_PLANE_TAINTS, type TaintPattern, toPattern } from '../../contracts/taints.js';
import { few, plural } from '../../contracts/text.js';
import { nameOf, type Node, Nodes, Pods } from '../../kube/objects.js';
import { CensusTaker, SLICES_QUERY } from '../cluster/gpus/census.js';
import { promisedShares } from '../cluster/gpus/health/counts.js';
import { isPluginPod } from '../cluster/gpus/health/inspect.js';
import { findRecordNamed } from '../cluster/gpus/stack/record.js';
import { Stragglers } from '../cluster/gpus/stragglers.js';
import { describeChoice, missingNodes, nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { confirmEdits } from '../cluster/nodes/edit-nodes.js';
import { returnToService } from '../cluster/nodes/gate.js';
import { isWorker } from '../cluster/nodes/roles.js';
import { hasTaint, hasTaintChanges, surveyTaints, warnOfReturningTaints } from '../cluster/nodes/taint-plan.js';
import { podsByNode } from '../cluster/workloads/daemon-sets.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { nodeMark } from '../ops/node-by-node.js';
import { subjectOf } from '../runtime/change-log.js';
import { waitUntil } from '../runtime/wait.js';

const input = inputOf({
  ...untaintOptions,
  /** For `bringUp`'s default, which must not open the control plane of a cluster that has workers. */
  onlyWithoutWorkers: z.boolean().optional(),
  /** For a scheduled pass, whose nodes may have left since it saw them. */
  skipMissing: z.boolean().optional(),
  /** From `bringUp`'s deploy. A node with fewer GPUs keeps its taint. */
  gpusPerNode: z.int().optional(),
  /** The GPU stack whose record has that count, if the input omits it. */
  gpuStack: z.string().optional(),
  /** From `verifyGpu`: only these nodes count as passed. */
  verifiedNodes: z.array(z.string()).optional(),
}).check(oneNodeChoice, explicitTaintsForGpuReady);

type Input = z.infer<typeof input>;

/** Untaints each node as its GPUs appear. Once some have passed, the rest get a short while and then keep the taint. */
async function untaintGpuReady(attempt: Attempt, choice: Input, remove: TaintPattern[]): Promise<Node[]> {
  const verified = choice.verifiedNodes && new Set(choice.verifiedNodes);
  const taker = new CensusTaker(attempt);
  const edited = new Map<string, Node>();
  const stragglers = new Stragglers(attempt.deadline);

  const stack = choice.gpuStack ? await findRecordNamed(attempt.kube, choice.gpuStack) : undefined;
  const { gpusPerNode = stack?.spec.devicePlugin?.gpusPerNode ?? 1 } = choice;
  // A plugin's pod says how many shares make one GPU.
  const plugins = gpusPerNode > 1 ? { kind: Pods, keep: isPluginPod } : undefined;
  const queries = { nodes: nodeQuery(choice), resourceSlices: SLICES_QUERY, plugins };

  return waitUntil(attempt, queries, async ({ nodes, ...seen }) => {
    const pods = podsByNode(seen.plugins);
    const census = await taker.take(seen);
    const { pollMs } = census;
    const gpusOf = (node: Node) => ({
      usable: census.gpusOf(node),
      promised: plugins && promisedShares(node, pods.get(nameOf(node)), census, gpusPerNode),
      lacksTest: verified && !verified.has(nodeMark(node)),
    });
    const fresh = nodes.filter((node) => !edited.has(nameOf(node)));
    const { passed, refused } = await returnToService(attempt, fresh, {
      grounds: 'gpusReady',
      taints: { remove },
      gpusOf,
    });
    for (const node of passed) edited.set(nameOf(node), node);
    const held = nodes.filter((node) => !edited.has(nameOf(node)) && hasTaint(node, remove));
    // The verified nodes cannot grow in number.
    if (!attempt.dryRun && !verified) {
      const waitingFor = `GPUs on ${held.length > 0 ? few(held.map(nameOf)) : describeChoice(choice)}`;
      if (edited.size === 0)
        return {
          waitReason: 'Gpus',
          waitingFor,
          pollMs,
          advice: '"slipway diagnose-gpu" says why the GPUs are missing',
        };
      const blocker = stragglers.check(edited.size, held);
      if (blocker) return blocker;
    }
    for (const node of held) {
      const lacksTest = refused.get(nameOf(node))?.code === 'GpuTest';
      const detail = lacksTest
        ? 'it has not passed verifyGpu'
        : `it has ${census.gpusOf(node) > 0 ? 'too few' : 'no'} allocatable GPUs`;
      attempt.report.skipped(subjectOf(Nodes, node), detail);
    }
    const unopened = held.filter(census.vendorOf).map(nameOf);
    if (unopened.length > 0)
      attempt.gaps.unchecked(`The GPUs of ${few(unopened)} were not seen to work, so the taint stays`);
    return { done: nodes.map((node) => edited.get(nameOf(node)) ?? node) };
  });
}

function conclude(attempt: Attempt, choice: Input, nodes: Node[], patterns: TaintPattern[]) {
  const missing = missingNodes(choice, nodes);
  for (const name of missing) attempt.report.skipped({ kind: 'Node', name }, 'no such node');
  if (missing.length > 0)
    attempt.gaps[choice.skipMissing ? 'unchecked' : 'undone'](`The cluster has no node named ${few(missing)}`);

  warnOfReturningTaints(attempt, patterns);
  const survey = surveyTaints(nodes);
  for (const { taint, nodes: names, nodeCount } of survey.remainingTaints.slice(0, 5)) {
    attempt.report.warn(
      `${taint} still keeps pods off ${nodeCount > names.length ? `${nodeCount} nodes` : few(names)}`,
    );
  }
  const verb = attempt.dryRun ? 'would be' : survey.schedulableNodes === 1 ? 'is' : 'are';
  return { ...survey, summary: `${survey.schedulableNodes} of ${plural(nodes.length, 'node')} ${verb} schedulable` };
}

export const untaint = defineActivity(input, async (attempt, choice) => {
  const patterns = (choice.taints ?? CONTROL_PLANE_TAINTS).map(toPattern);
  if (choice.onlyGpuReady) return conclude(attempt, choice, await untaintGpuReady(attempt, choice, patterns), patterns);

  const nodes = await waitUntil(attempt, { nodes: nodeQuery(choice) }, ({ nodes }) =>
    nodes.length > 0
      ? { done: nodes }
      : {
          waitReason: 'NodeJoin',
          waitingFor: `${describeChoice(choice)} to join`,
          advice: "Check nodes or nodeSelector, and the nodes' kubelets",
        },
  );
  const workers = choice.onlyWithoutWorkers ? nodes.filter(isWorker) : [];
  if (workers.length > 0) {
    const summary =
      `The cluster has worker nodes (${few(workers.map(nameOf))}), so its control-plane nodes keep their taints. ` +
      'To remove the taints, give --untaint, or "untaint": {} in the input';
    return { ...surveyTaints(nodes), summary, skipped: true };
  }
  const changes = { remove: patterns };
  const { passed } = await returnToService(attempt, nodes, { grounds: 'override', taints: changes });
  const confirmed = await confirmEdits(attempt, passed, (node) => hasTaintChanges(node, changes));
  return conclude(attempt, choice, confirmed, patterns);
});
