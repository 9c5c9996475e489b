import { z } from 'zod';
import { target } from '../../contracts/cluster.js';
import { chosenNodes, labelOptions, oneLabelChange, requiredNodeChoice, taintOptions } from '../../contracts/nodes.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { splitTaints } from '../../contracts/taints.js';
import { plural } from '../../contracts/text.js';
import { isCordoned, type Node } from '../../kube/objects.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { confirmEdits, editNodes, type NodePlan } from '../cluster/nodes/edit-nodes.js';
import { planLabels } from '../cluster/nodes/label-plan.js';
import { hasTaintChanges, planTaints, warnOfReturningTaints } from '../cluster/nodes/taint-plan.js';
import { type Attempt, defineActivity } from '../ops/activity.js';

const input = <Options extends z.ZodRawShape>(options: Options) => z.strictObject({ ...target, ...options });

async function edit(
  attempt: Attempt,
  chosen: readonly Node[],
  plan: NodePlan,
  done: string,
  holds = (node: Node) => !plan(node),
) {
  const nodes = await confirmEdits(attempt, await editNodes(attempt, chosen, plan), holds);
  return {
    matchedNodes: nodes.length,
    summary: `${plural(nodes.length, 'node')} ${attempt.dryRun ? 'would be' : nodes.length === 1 ? 'is' : 'are'} ${done}`,
  };
}

export const taint = defineActivity(
  input(taintOptions).check(oneNodeChoice, requiredNodeChoice),
  async (attempt, options) => {
    const changes = { ...splitTaints(options.taints), overwrite: options.overwrite };
    warnOfReturningTaints(attempt, changes.remove);
    const nodes = await chooseNodes(attempt.kube, options);
    return edit(
      attempt,
      nodes,
      (node) => planTaints(node, changes),
      'tainted as asked',
      (node) => hasTaintChanges(node, changes),
    );
  },
);

const choice = input(chosenNodes).check(oneNodeChoice, requiredNodeChoice);

export const cordon = defineActivity(choice, async (attempt, options) => {
  const claims = new NodeClaims(attempt);
  const nodes = await chooseNodes(attempt.kube, options);
  // Only so that the claims of closed runs go.
  await claims.findHeld(nodes);
  return edit(attempt, nodes, (node) => claims.planCordon(node), 'cordoned', isCordoned);
});

export const uncordon = defineActivity(choice, async (attempt, options) => {
  const claims = new NodeClaims(attempt);
  const nodes = await claims.awaitFree(await chooseNodes(attempt.kube, options));
  return edit(
    attempt,
    nodes,
    (node) => claims.planUncordon(node),
    'uncordoned',
    (node) => !isCordoned(node),
  );
});

export const label = defineActivity(
  input(labelOptions).check(oneNodeChoice, requiredNodeChoice, oneLabelChange),
  async (attempt, options) => {
    const wanted = { ...options.set, ...Object.fromEntries((options.remove ?? []).map((key) => [key, null])) };
    const nodes = await chooseNodes(attempt.kube, options);
    return edit(attempt, nodes, (node) => planLabels(node, wanted), 'labelled as asked');
  },
);
