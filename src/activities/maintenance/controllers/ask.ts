// Observes and acts for a protocol.
import { Failure } from '../../../contracts/failures.js';
import type { NodeAction } from '../../../contracts/maintenance.js';
import { fullName, type Node, Nodes, type Pod, Pods, uidOf } from '../../../kube/objects.js';
import { keepLock, requireReadyForAction } from '../../cluster/nodes/action-guards.js';
import { nodeQuery } from '../../cluster/nodes/choose-nodes.js';
import { recordOnNodes } from '../../cluster/nodes/edit-nodes.js';
import { ownRecordOf, requireHeld, requireNode, stepInput } from '../../cluster/nodes/maintenance-step.js';
import { toPatch, writeState } from '../../cluster/nodes/state.js';
import { podsOn } from '../../cluster/workloads/drain-plan.js';
import { Attempt, defineActivity } from '../../ops/activity.js';
import { pickEvidence } from '../../ops/evidence.js';
import { type Verdict, waitUntil } from '../../runtime/wait.js';
import { GPU_OPERATOR_DRIVER } from './gpu-operator.js';
import { migLayout } from './mig.js';
import type { Move, Protocol } from './protocol.js';

const LOG_LINES = 30;

export function protocolOf({ gpuOperatorDriver, mig }: NodeAction): Protocol | undefined {
  if (mig) return migLayout(mig.config);
  return gpuOperatorDriver ? GPU_OPERATOR_DRIVER : undefined;
}

/** The plan was made for this very version of the node, so after a conflict the next look plans again. */
async function ask(attempt: Attempt, node: Node, move: Extract<Move, { do: 'ask' }>): Promise<void> {
  const request = { step: attempt.stepMark, oldPod: move.oldPod && uidOf(move.oldPod) };
  const maintenance = { ...ownRecordOf(attempt, node), ...move.record, hasBegun: true, request };
  const { labels, annotations } = toPatch(node, { ...move.state, maintenance });
  const metadata = {
    labels: { ...labels, ...move.marks.labels },
    annotations: { ...annotations, ...move.marks.annotations },
  };
  await attempt.writer.patch(Nodes, node, { metadata }, move.detail);
}

/** The controller's own line only gives an exit status. The program that it ran has printed the cause before. */
async function withCause({ kube }: Attempt, { type, reason, message }: Failure, pod: Pod): Promise<Failure> {
  const log = await kube.log(pod.metadata, { tailLines: LOG_LINES });
  const cause = pickEvidence(log) ?? `Read the log of ${fullName(pod.metadata)}`;
  return new Failure(type, reason, `${message}: ${cause}`);
}

export const askController = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, action } = input;
  const { kube, writer } = attempt;
  const protocol = protocolOf(action) as Protocol;
  await keepLock(attempt, input);
  const queries = { nodes: nodeQuery({ nodes: [name] }), pods: podsOn([name]) };
  return waitUntil(attempt, queries, async ({ pods }): Promise<Verdict<{ summary: string }>> => {
    // The watch may still show the answer from before this step's own write.
    const node = await requireHeld(attempt, await requireNode(attempt, name));
    const { request } = ownRecordOf(attempt, node);
    const move = protocol.plan({
      node,
      pods,
      request: request?.step === attempt.stepMark ? request : undefined,
      now: kube.now(),
    });
    if (move.do === 'fail') throw move.logOf ? await withCause(attempt, move.failure, move.logOf) : move.failure;
    if (move.do === 'finish') {
      await writeState(attempt, [node], () => move.state ?? {});
      return { done: { summary: move.summary } };
    }
    if (move.do === 'wait') {
      const { nudge: labels } = move;
      if (labels) await recordOnNodes(attempt, [node], () => ({ labels, annotations: {} }));
      return move.wait;
    }
    if (move.do === 'restart') await writer.delete(Pods, [move.pod], { detail: 'restarted, so that it tries again' });
    else {
      await requireReadyForAction(attempt, input);
      await ask(attempt, node, move);
    }
    return { waitReason: 'Controller', waitingFor: `an answer for ${name}`, recheckMs: 100 };
  });
});
