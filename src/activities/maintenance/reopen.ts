import { z } from 'zod';
import { target, timeout } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { nodeRunOptions } from '../../contracts/maintenance.js';
import { clip, plural } from '../../contracts/text.js';
import { isCordoned, isNodeReady, type Node, Nodes } from '../../kube/objects.js';
import { CensusTaker, SLICES_QUERY } from '../cluster/gpus/census.js';
import { KUBELET_TURN_MS } from '../cluster/gpus/inventory.js';
import { keepLock } from '../cluster/nodes/action-guards.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { awaitSignOfLife } from '../cluster/nodes/liveness.js';
import { maintenanceRecord, whyUnproved } from '../cluster/nodes/maintenance-record.js';
import { isDoneBy, ownRecordOf, requireNode, stepInput } from '../cluster/nodes/maintenance-step.js';
import { describeOtherTool } from '../cluster/nodes/other-tools.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { release } from '../ops/lock.js';
import { Held } from '../runtime/held.js';
import { waitUntil } from '../runtime/wait.js';

const STAYS = 'The node stays cordoned';

/** Waits until the node is Ready with its GPUs, and has had them for `holdMs`. */
function awaitGpus(attempt: Attempt, name: string, wanted: number, holdMs: number): Promise<Node> {
  const taker = new CensusTaker(attempt);
  let whole = new Held();
  const queries = { nodes: nodeQuery({ nodes: [name] }), resourceSlices: wanted > 0 ? SLICES_QUERY : undefined };
  return waitUntil(attempt, queries, async ({ nodes: [node], ...seen }) => {
    if (!node) throw new Failure('NotFound', 'NodeGone', `The Node is gone: someone deleted ${name}`);
    const { gpusOf, pollMs } = await taker.take(seen);
    const other = describeOtherTool(node);
    const isWhole = !other && isNodeReady(node) && gpusOf(node) >= wanted;
    whole = whole.observe(isWhole ? [name] : []);
    if (whole.hasHeld(name, holdMs)) return { done: node };
    if (isWhole)
      return {
        waitReason: 'Confirmation',
        waitingFor: `the kubelet to confirm the GPUs of ${name}`,
        recheckMs: whole.remainingMs(name, holdMs),
      };
    if (other) return { waitReason: 'OtherTool', waitingFor: other, advice: STAYS };
    if (!isNodeReady(node))
      return { waitReason: 'NodeReady', waitingFor: `${name} to be Ready`, advice: `Check its kubelet. ${STAYS}` };
    const waitingFor = `${name} to have ${plural(wanted, 'GPU')} again (it has ${gpusOf(node)})`;
    return { waitReason: 'Gpus', waitingFor, pollMs, advice: `"slipway diagnose-gpu" says why. ${STAYS}` };
  });
}

export const proveNode = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, action } = input;
  if (action.manual) await awaitSignOfLife(attempt, name);
  else await keepLock(attempt, input);
  const first = await requireNode(attempt, name);
  const { gpus = 0 } = ownRecordOf(attempt, first);
  // A plugin offers all its devices first, and the kubelet reports the unhealthy ones up to a turn later.
  const node = gpus === 0 && isNodeReady(first) ? first : await awaitGpus(attempt, name, gpus, gpus && KUBELET_TURN_MS);
  const taints = [...new Set(node.spec?.taints?.map(({ key }) => key))].map((key) => ({ key }));
  const summary = `${name} is Ready${gpus > 0 ? `, with its ${plural(gpus, 'GPU')}` : ''}`;
  return { summary, gpus, taints: taints.length > 0 ? taints : undefined };
});

/** Lifts the run's own cordon, and takes its marks off. Returns whether the node is still cordoned. */
async function letGo(attempt: Attempt, node: Node, record: Record<string, string | null>): Promise<boolean> {
  const claims = new NodeClaims(attempt);
  const recordOf = (live: Node) => (maintenanceRecord.read(live)?.run === attempt.run.mark ? record : {});
  const edited = await editNodes(attempt, [node], (live) => claims.planLift(live, { recordOf }));
  await claims.release(edited, { recordOf });
  return edited.some(isCordoned);
}

export const reopenNode = defineActivity(stepInput, async (attempt, { node: name, series, isCritical }) => {
  let node = await requireNode(attempt, name);
  const { gpus = 0 } = isDoneBy(node, series) ? {} : ownRecordOf(attempt, node);
  if (gpus > 0 || !isNodeReady(node) || describeOtherTool(node)) {
    // The test pod may have made a GPU fail.
    await awaitGpus(attempt, name, gpus, 0);
    node = await requireNode(attempt, name);
  }
  const done = maintenanceRecord.toAnnotations({ workflowId: attempt.run.workflowId, series, state: 'done' });
  const staysCordoned = await letGo(attempt, node, done);
  if (isCritical) await release(attempt);
  const detail = staysCordoned ? 'it stays cordoned, because someone else set or needs the cordon' : undefined;
  return { summary: `${name} is done${detail ? `; ${detail}` : ', and is schedulable'}`, detail };
});

const giveUpInput = z.strictObject({
  ...target,
  node: nodeRunOptions.node,
  /** With it, the node stays cordoned. */
  reason: z.string().optional(),
  hasFailedTest: z.boolean().optional(),
  timeout: timeout('1m'),
});

/** Clean-up after a node's run that ends early. */
export const giveUpNode = defineActivity(giveUpInput, async (attempt, { node: name, reason: given, hasFailedTest }) => {
  await release(attempt);
  const node = await attempt.kube.find(Nodes, { name });
  const record = node && maintenanceRecord.read(node);
  if (!node || record?.run !== attempt.run.mark) return { summary: `This run has no claim on ${name}` };

  const other = describeOtherTool(node);
  const reason = given ?? whyUnproved(node) ?? (other && `The run ended while the node waited for ${other}`);
  if (!reason || !isCordoned(node)) {
    const staysCordoned = await letGo(attempt, node, { [maintenanceRecord.key]: null });
    return {
      summary: `${name} ${staysCordoned ? 'stays cordoned, because someone else set or needs the cordon' : 'is schedulable'}`,
    };
  }
  const newFailure = hasFailedTest ? node.status?.nodeInfo?.bootID : undefined;
  const testFailedIn = given ? newFailure : record.testFailedIn;
  const failed = maintenanceRecord.toAnnotations({
    ...record,
    state: 'failed',
    testFailedIn,
    reason: clip(reason, 1000),
  });
  await new NodeClaims(attempt).release([node], { recordOf: () => failed, forSuccessor: true });
  attempt.report.warn(`${name} stays cordoned. Its annotation ${maintenanceRecord.key} says why`);
  return { summary: `${name} stays cordoned` };
});
