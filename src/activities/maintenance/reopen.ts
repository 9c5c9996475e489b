import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { timeout } from '../../contracts/cluster.js';
import { nodeRunOptions } from '../../contracts/maintenance.js';
import { clip, few, plural } from '../../contracts/text.js';
import { isCordoned, isNodeReady, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { STATUS_ONLY } from '../cluster/gpus/census.js';
import { countsOf } from '../cluster/gpus/health/counts.js';
import { amendFaults } from '../cluster/gpus/health/fault-log.js';
import { inspectNode } from '../cluster/gpus/health/inspect.js';
import { layoutOf } from '../cluster/gpus/recorded-gpus.js';
import { keepLock } from '../cluster/nodes/action-guards.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { Deleters, describeDeletion, isGone, nodeGone } from '../cluster/nodes/deletion.js';
import { type ReturnRequest, returnToService } from '../cluster/nodes/gate.js';
import { releaseKuredLock } from '../cluster/nodes/kured-lock.js';
import { describeKeptMarks } from '../cluster/nodes/leftover-marks.js';
import { awaitSignOfLife } from '../cluster/nodes/liveness.js';
import {
  isDoneBy,
  ownRecordOf,
  requireHeld,
  requireNode,
  stepInput,
  type StepInput,
  stepOptions,
  takeBack,
  timeIn,
} from '../cluster/nodes/maintenance-step.js';
import { findEvictor, findOwner } from '../cluster/nodes/neighbours.js';
import { replaceRecord } from '../cluster/nodes/series.js';
import {
  currentRepairRecord,
  maintenanceOf,
  type MaintenanceRecord,
  rejectionOf,
  STATE_KEYS,
  type StateChange,
  stateOf,
  writeState,
} from '../cluster/nodes/state.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { release } from '../ops/lock.js';
import { withdrawTasks } from '../ops/task-pods.js';
import { runMark } from '../runtime/temporal-attempt.js';
import { TIMINGS } from '../runtime/timings.js';
import { awaitGate, gateQueries } from './await-gate.js';
import { reclaimIfNew } from './guard.js';

export const proveNode = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, action } = input;
  if (action.manual) {
    const seen = await attempt.kube.find(Nodes, { name });
    // First, since a node that a person has taken back may be down for long.
    if (seen && maintenanceOf(seen)) await requireHeld(attempt, seen);
    await awaitSignOfLife(attempt, name);
    await reclaimIfNew(attempt, await requireNode(attempt, name), input);
  } else await keepLock(attempt, input);
  const first = await requireHeld(attempt, await requireNode(attempt, name));
  const { gpus: recorded = 0 } = ownRecordOf(attempt, first);
  // A plugin offers all its devices first, and the kubelet reports the unhealthy ones up to a turn later.
  const isBack = recorded === 0 && isNodeReady(first) && !inspectNode(first, [], STATUS_ONLY).promised;
  const { node, gpusOf } = isBack
    ? { node: first }
    : await awaitGate(attempt, name, recorded && TIMINGS.kubeletTurnMs, input.faultRules);
  const gpus = gpusOf?.(node).usable ?? 0;
  const taints = [...new Set(node.spec?.taints?.map(({ key }) => key))].map((key) => ({ key }));
  const summary = `${name} is Ready${gpus > 0 ? `, with its ${plural(gpus, 'GPU')}` : ''}`;
  const { wasUncordoned } = ownRecordOf(attempt, node);
  return { summary, gpus, wasUncordoned, taints: taints.length > 0 ? taints : undefined };
});

/** The repairs that a node has had since a time. */
const actionsOn = (node: Node) => (since: string) =>
  (stateOf(node).repair?.attempts ?? []).flatMap(({ action, at }) => (at >= since ? action : []));

/** Asks the gate to lift the run's own cordon. If it agrees, the run's marks go, and its record becomes `maintenance`. */
async function letGo(attempt: Attempt, node: Node, request: ReturnRequest, maintenance: MaintenanceRecord | null) {
  const recordOf = (live: Node) =>
    maintenanceOf(live)?.run === attempt.run.mark
      ? { ...request.recordOf?.(live), ...replaceRecord(live, maintenance) }
      : {};
  const { passed, refused } = await returnToService(attempt, [node], { ...request, recordOf });
  await new NodeClaims(attempt).release(passed, { recordOf });
  const rejection = rejectionOf(node);
  const why = rejection ? `: ${rejection}` : ', because someone else set or needs the cordon';
  return {
    obstacle: refused.get(nameOf(node)),
    staysCordoned: passed.some(isCordoned) ? `stays cordoned${why}` : undefined,
  };
}

async function reopen(
  attempt: Attempt,
  { node: name, series, work, faultRules, action }: StepInput,
): Promise<{ staysCordoned: string | undefined }> {
  const pods = action.mig ? await attempt.kube.list(gateQueries([name]).pods) : [];
  function recordOf(node: Node): StateChange {
    if (action.gpuOperatorDriver) return { driverHold: null };
    if (!action.mig) return {};
    const { wantedGpus: gpus } = countsOf(node, pods[0], STATUS_ONLY, undefined, 0);
    return { repair: { ...currentRepairRecord(node), gpus, layout: layoutOf(node) } };
  }
  for (let gpusOf = (node: Node) => inspectNode(node, [], STATUS_ONLY, faultRules); ;) {
    const seen = await requireNode(attempt, name);
    if (isGone(seen)) throw nodeGone(name);
    const node = isDoneBy(seen, series) ? seen : await requireHeld(attempt, seen);
    const { evicted } = isDoneBy(node, series) ? {} : ownRecordOf(attempt, node);
    const done = {
      workflowId: attempt.run.workflowId,
      series,
      work,
      at: timeIn(attempt),
      evicted,
      state: 'done',
    } as const;
    // The test pod may have made a GPU fail. Where the Node alone does not satisfy the gate, the wait reads the rest.
    const outcome = await letGo(attempt, node, { grounds: 'verified', gpusOf, recordOf }, done);
    // An earlier attempt has reopened it.
    if (!outcome.obstacle || isDoneBy(node, series)) return outcome;
    ({ gpusOf } = await awaitGate(attempt, name, 0, faultRules));
  }
}

export const reopenNode = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, isCritical } = input;
  const { staysCordoned } = await reopen(attempt, input);
  if (input.repair) {
    const actions = actionsOn(await requireNode(attempt, name));
    await amendFaults(attempt, [name], ({ since }, until) => ({
      until,
      actions: actions(since),
      outcome: actions(since).length > 0 ? 'repaired' : 'recovered',
    }));
  }
  if (isCritical) await release(attempt);
  const detail = staysCordoned && `it ${staysCordoned}`;
  return { summary: `${name} is done${detail ? `; ${detail}` : ', and is schedulable'}`, detail };
});

const giveUpInput = inputOf({
  /** Without it, every node that the run has claimed. */
  node: nodeRunOptions.node.optional(),
  /** With it, the node stays cordoned. */
  reason: z.string().optional(),
  hasFailedTest: z.boolean().optional(),
  hasActed: z.boolean().optional(),
  /** Its fault has outlasted the action, or the node has not come back. */
  isNotCured: z.boolean().optional(),
  /** The id of the node's own run, if that was terminated. */
  terminated: z.string().optional(),
  owner: stepOptions.owner,
  /** The run ends, so its share of kured's lock goes after its last cordon. */
  isLast: z.boolean().optional(),
  /** The parent, if the node goes back to it with its cordon. */
  handBackTo: z.strictObject({ workflowId: z.string(), runId: z.string() }).optional(),
  timeout: timeout('1m'),
});

type Released = { summary: string; removal?: string };
type GiveUpInput = z.infer<typeof giveUpInput>;

/** Says so if the node is gone or about to go, since that is then the cause of whatever has failed. */
async function findRemoval(attempt: Attempt, name: string, node: Node | undefined, owner: string | undefined) {
  if (node && !isGone(node)) {
    const tool = findEvictor(node);
    return tool && `The Node is about to go: ${tool} is removing ${name}`;
  }
  const deleters = new Deleters(attempt);
  deleters.note(name, (node && findOwner(node)) ?? owner);
  return describeDeletion(name, await deleters.find(name));
}

async function giveUp(attempt: Attempt, name: string, input: GiveUpInput): Promise<Released> {
  const node = await attempt.kube.find(Nodes, { name });
  const removal = input.reason && (await findRemoval(attempt, name, node, input.owner));
  if (!removal) return releaseNode(attempt, name, node, input);
  const blameless = { ...input, reason: removal, hasFailedTest: false, isNotCured: false };
  return { ...(await releaseNode(attempt, name, isGone(node) ? undefined : node, blameless)), removal };
}

async function releaseNode(
  attempt: Attempt,
  name: string,
  seen: Node | undefined,
  { reason: given, hasFailedTest, hasActed, isNotCured }: GiveUpInput,
) {
  const before = seen && maintenanceOf(seen);
  if (!seen || before?.run !== attempt.run.mark) return { summary: `This run has no claim on ${name}` };
  const node = (before.hasBegun ?? hasActed) ? await takeBack(attempt, seen) : seen;
  const record = maintenanceOf(node) ?? before;

  let reason = isCordoned(node) ? given : undefined;
  if (!reason) {
    // Someone has uncordoned it, so only the marks are left to remove.
    const grounds = isCordoned(node) ? 'unchanged' : 'cancelled';
    const { obstacle, staysCordoned } = await letGo(attempt, node, { grounds }, null);
    if (!obstacle) return { summary: `${name} ${staysCordoned ?? 'is schedulable'}` };
    reason =
      obstacle.code === 'Unverified' ? obstacle.detail : `The run ended while the node waited for ${obstacle.detail}`;
  }
  const newFailure = hasFailedTest ? node.status?.nodeInfo?.bootID : undefined;
  const testFailedIn = given ? newFailure : record.testFailedIn;
  // Before the record, which a retry would find changed.
  if (record.isRepair && record.hasBegun && record.state === 'active')
    await amendFaults(attempt, [name], ({ since }, notCuredAt) => ({
      actions: actionsOn(node)(since),
      ...(isNotCured && { notCuredAt, outcome: 'notCured' }),
    }));
  const maintenance = { ...record, state: 'failed', hasActed, testFailedIn, reason: clip(reason, 1000) } as const;
  await new NodeClaims(attempt).release([node], { recordOf: () => ({ maintenance }), forSuccessor: true });
  const sentences = [
    `${name} stays cordoned. Its annotation ${STATE_KEYS.maintenance} says why`,
    describeKeptMarks(node),
  ];
  attempt.report.warn(sentences.filter(Boolean).join('. '));
  return { summary: `${name} stays cordoned` };
}

/** In one write, so that the node is never without a run that will lift its cordon. */
async function handBack(attempt: Attempt, name: string, { workflowId, runId }: { workflowId: string; runId: string }) {
  const [own, run] = [attempt.run.mark, runMark(runId)];
  const nodes = await attempt.kube.list(nodeQuery({ nodes: [name] }));
  await writeState(attempt, nodes, (node) => {
    const { claim, cordonedBy, maintenance } = stateOf(node);
    if (claim?.run !== own || !maintenance) return {};
    return {
      claim: { ...claim, workflowId, run },
      maintenance: { ...maintenance, workflowId, run, state: 'waiting' },
      ...(cordonedBy === own && { cordonedBy: run }),
    };
  });
  return { summary: `${name} waits again` };
}

/** Clean-up after a node's maintenance that ends early. */
export const giveUpNode = defineActivity(giveUpInput, async (attempt, input): Promise<Released> => {
  await release(attempt);
  if (input.node && input.terminated) await withdrawTasks(attempt, input.terminated, input.node);
  if (input.node && input.handBackTo) return handBack(attempt, input.node, input.handBackTo);
  if (input.node) return giveUp(attempt, input.node, input);
  const claimed = await attempt.kube.list({
    kind: Nodes,
    keep: (node) => stateOf(node).claim?.run === attempt.run.mark,
  });
  await inParallel(claimed, (node) => giveUp(attempt, nameOf(node), input));
  if (input.isLast) await releaseKuredLock(attempt);
  return { summary: claimed.length > 0 ? `Released ${few(claimed.map(nameOf))}` : 'This run has no claim on any node' };
});
