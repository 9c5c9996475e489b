import { chosenNodes, labelOptions, oneLabelChange, requiredNodeChoice, taintOptions } from '../../contracts/nodes.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { splitTaints } from '../../contracts/taints.js';
import { plural } from '../../contracts/text.js';
import { isCordoned, type Node } from '../../kube/objects.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { confirmEdits, editNodes } from '../cluster/nodes/edit-nodes.js';
import { returnToService } from '../cluster/nodes/gate.js';
import { planLabels } from '../cluster/nodes/label-plan.js';
import { hasTaintChanges, warnOfReturningTaints } from '../cluster/nodes/taint-plan.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';

async function conclude(attempt: Attempt, edited: Node[], done: string, holds: (node: Node) => boolean) {
  const nodes = await confirmEdits(attempt, edited, holds);
  return {
    matchedNodes: nodes.length,
    summary: `${plural(nodes.length, 'node')} ${attempt.dryRun ? 'would be' : nodes.length === 1 ? 'is' : 'are'} ${done}`,
  };
}

export const taint = defineActivity(
  inputOf(taintOptions).check(oneNodeChoice, requiredNodeChoice),
  async (attempt, options) => {
    const changes = { ...splitTaints(options.taints), overwrite: options.overwrite };
    warnOfReturningTaints(attempt, changes.remove);
    const nodes = await chooseNodes(attempt.kube, options);
    const { passed } = await returnToService(attempt, nodes, { grounds: 'override', taints: changes });
    return conclude(attempt, passed, 'tainted as asked', (node) => hasTaintChanges(node, changes));
  },
);

const choice = inputOf(chosenNodes).check(oneNodeChoice, requiredNodeChoice);

export const cordon = defineActivity(choice, async (attempt, options) => {
  const claims = new NodeClaims(attempt);
  const nodes = await chooseNodes(attempt.kube, options);
  // Only so that the claims of closed runs go.
  await claims.findHeld(nodes);
  const edited = await editNodes(attempt, nodes, (node) => claims.planCordon(node));
  return conclude(attempt, edited, 'cordoned', isCordoned);
});

export const uncordon = defineActivity(choice, async (attempt, options) => {
  const claims = new NodeClaims(attempt);
  const chosen = await chooseNodes(attempt.kube, options);
  // A selector may match a node in mid-reboot by chance, so it waits.
  if (options.nodes) claims.overrule(chosen);
  const nodes = await claims.awaitFree(chosen);
  const { passed } = await returnToService(attempt, nodes, { grounds: 'override', claims });
  return conclude(attempt, passed, 'uncordoned', (node) => !isCordoned(node));
});

export const label = defineActivity(
  inputOf(labelOptions).check(oneNodeChoice, requiredNodeChoice, oneLabelChange),
  async (attempt, options) => {
    const wanted = { ...options.set, ...Object.fromEntries((options.remove ?? []).map((key) => [key, null])) };
    const nodes = await chooseNodes(attempt.kube, options);
    const plan = (node: Node) => planLabels(node, wanted);
    return conclude(attempt, await editNodes(attempt, nodes, plan), 'labelled as asked', (node) => !plan(node));
  },
);
