// A technician may reinstall a node. Its Node is then new, has no record, and is open for work.
import type { Node } from '../../kube/objects.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { amendRecord, claimNode, stepInput, type StepInput } from '../cluster/nodes/maintenance-step.js';
import { stateOf } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';

/** An uncordon leaves the record, so a node that a person has accepted stays open. */
export async function reclaimIfNew(attempt: Attempt, node: Node, input: StepInput): Promise<void> {
  const { maintenance } = stateOf(node);
  const claimed = maintenance ? node : await claimNode(attempt, node, input, 'active', input.promised ?? 0);
  const record = claimed && stateOf(claimed).maintenance;
  if (claimed && record?.run === attempt.run.mark && !record.hasBegun)
    await amendRecord(attempt, claimed, { hasBegun: true, awaitsPerson: !input.isCritical });
}

/** Runs beside the wait for a person, until it is cancelled. */
export const guardNode = defineActivity(
  stepInput.transform((given) => ({ ...given, timeout: '365d' })),
  (attempt, input) =>
    waitUntil(
      attempt,
      { nodes: nodeQuery({ nodes: [input.node] }) },
      async ({ nodes: [node] }): Promise<Verdict<{ summary: string }>> => {
        if (node) await reclaimIfNew(attempt, node, input);
        return { waitReason: 'Person', waitingFor: `the manual work on ${input.node}` };
      },
    ),
);
