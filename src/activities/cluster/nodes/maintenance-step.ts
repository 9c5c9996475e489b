// How the steps of a node's run read and write its record on the Node.
import { z } from 'zod';
import { target, timeout } from '../../../contracts/cluster.js';
import { Failure } from '../../../contracts/failures.js';
import { evictedJobs, isHandsOn, type NodeEnding, nodeRunOptions, repairNeed } from '../../../contracts/maintenance.js';
import { isCordoned, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { withdrawTasks } from '../../ops/task-pods.js';
import type { DrainRules } from '../workloads/drain-plan.js';
import { WorkloadReader } from '../workloads/read-workloads.js';
import type { WorkloadRules } from '../workloads/workloads.js';
import { MAINTENANCE, NodeClaims, toCordon } from './claims.js';
import { nodeGone } from './deletion.js';
import { editNodes } from './edit-nodes.js';
import { whyUnproved } from './gate.js';
import { describeFinished, replaceRecord, visitOf } from './series.js';
import { isHeldBy, maintenanceOf, type MaintenanceRecord, stateOf, unfinishedRecordOf, writeState } from './state.js';

const { maxUnavailable, hasTurn, parentRunId, afterWait, verify, ...ofEveryStep } = nodeRunOptions;

export const stepOptions = {
  ...target,
  ...ofEveryStep,
  evicts: evictedJobs.optional(),
  /** Only a run of format version 2 gives this. Such a run also keeps its turn, whatever it must wait for. */
  evictsJobs: z.boolean().optional(),
  repair: repairNeed.optional(),
  /** How many GPUs the node must have again. A Node that is registered anew has lost that record. */
  promised: z.number().optional(),
  /** The tool whose machine the node is, as it was when the node was taken. */
  owner: z.string().optional(),
  timeout: timeout('30m'),
};
export const stepInput = z.strictObject(stepOptions);
export type StepInput = z.infer<typeof stepInput>;

export function drainRulesOf(attempt: Attempt, input: WorkloadRules & Pick<StepInput, 'drain'>): DrainRules {
  return { ...input.drain, reader: new WorkloadReader(attempt, input) };
}

export const mayGiveTurnBack = ({ evictsJobs }: StepInput) => evictsJobs === undefined;

/** The ending of a node's run that gives its turn back. */
export const mustWaitFor = (what: string): NodeEnding => ({ outcome: 'pending', detail: `it must wait for ${what}` });

export const isDoneBy = (node: Node, series: string) => describeFinished(node, series) !== undefined;

/** Whether the node's own run of this maintenance, from before a reset or a terminate, has begun its turn. */
export function isInOwnTurn({ run }: Attempt, node: Node): boolean {
  const { claim, maintenance, isCordoned } = stateOf(node);
  return isCordoned && maintenance?.state === 'active' && claim?.workflowId === `${run.workflowId}/${nameOf(node)}`;
}

/** For a record. */
export const timeIn = ({ kube }: Attempt) => new Date(kube.now()).toISOString();

/** Cordons and claims the node, with the record in the same write. Returns the node, unless it is gone. */
export async function claimNode(
  attempt: Attempt,
  node: Node,
  { series, work, repair, evicts, action }: StepInput,
  state: 'waiting' | 'active',
  gpus: number,
  claims = new NodeClaims(attempt),
): Promise<Node | undefined> {
  const { workflowId, mark: run } = attempt.run;
  function recordOf(live: Node) {
    const earlier = unfinishedRecordOf(live);
    // A retry does not repeat an action that has had its effect.
    const { bootId, hasRunTask, evicted } = visitOf(live, series) ?? {};
    const inherited = {
      bootId,
      hasRunTask,
      evicted,
      driverOf: earlier?.driverOf,
      testFailedIn: earlier?.testFailedIn,
      reason: whyUnproved(live),
    };
    const kept = earlier?.run === run ? earlier : inherited;
    const maintenance = {
      ...kept,
      workflowId,
      series,
      work,
      at: (earlier?.run === run && earlier.at) || timeIn(attempt),
      state,
      run,
      // A maintenance that takes a repair's cordon over must not forget the fault.
      isRepair: repair ? true : earlier?.isRepair,
      isHandsOn: (isHandsOn(action) && !repair?.keepsPods) || undefined,
      ...(evicts && { evicted: { ...evicts, ...kept.evicted } }),
      gpus: Math.max(gpus, earlier?.gpus ?? 0, repair?.gpus ?? 0),
    };
    return replaceRecord(live, maintenance);
  }
  await attempt.requestCleanUp();
  const predecessor = unfinishedRecordOf(node)?.run;
  // So that the claim of a closed run is taken over.
  const isHeld = await claims.findHeld([node]);
  const last = maintenanceOf(node);
  // A terminated run may have left a task that would start beside whatever comes next.
  if (!isHeld && last?.hasBegun && last.run !== run) await withdrawTasks(attempt, last.workflowId, nameOf(node));
  const [claimed] = await claims.take([node], MAINTENANCE, { recordOf, predecessor });
  return claimed;
}

export async function requireNode({ kube }: Attempt, name: string): Promise<Node> {
  const node = await kube.find(Nodes, { name });
  if (!node) throw nodeGone(name);
  return node;
}

/** Cordons a node again that still has this run's claim. Only "slipway uncordon" removes the claim too. */
export async function takeBack(attempt: Attempt, node: Node): Promise<Node> {
  const isLifted = (live: Node) => !isCordoned(live) && stateOf(live).claim?.run === attempt.run.mark;
  if (!isLifted(node)) return node;
  const [taken = node] = await editNodes(attempt, [node], (live) =>
    isLifted(live)
      ? toCordon(live, { maintenance: { ...ownRecordOf(attempt, live), wasUncordoned: true } })
      : undefined,
  );
  if (isHeldBy(taken, attempt.run.mark)) attempt.report.warn(describeTakeBack(nameOf(node)));
  return taken;
}

export const describeTakeBack = (name: string) =>
  `Someone uncordoned ${name} during its maintenance, so Slipway cordoned it again. To get the node back, cancel its run, or run "slipway uncordon ${name}"`;

/** For the steps between the drain and the gate. */
export async function requireHeld(attempt: Attempt, seen: Node): Promise<Node> {
  const node = await takeBack(attempt, seen);
  if (!isHeldBy(node, attempt.run.mark)) throw uncordoned(nameOf(node));
  return node;
}

export const uncordoned = (name: string) =>
  new Failure(
    'Conflict',
    'Uncordoned',
    `Someone uncordoned ${name} during its maintenance. Find out who, then run again`,
  );

/** This run's record on a node, which outlasts an uncordon. */
export function ownRecordOf({ run }: Attempt, node: Node): MaintenanceRecord {
  const record = maintenanceOf(node);
  if (record?.run === run.mark) return record;
  throw uncordoned(node.metadata.name);
}

export async function amendRecord(attempt: Attempt, node: Node, change: Partial<MaintenanceRecord>): Promise<void> {
  await writeState(attempt, [node], (live) => ({ maintenance: { ...ownRecordOf(attempt, live), ...change } }));
}

/** Whether a run took the node, and someone has uncordoned it since. */
export function wasTakenBack(node: Node, run: string | undefined): boolean {
  const record = maintenanceOf(node);
  const hasFailed = record?.state === 'failed' && isCordoned(node);
  return run !== undefined && record?.run === run && !isHeldBy(node, run) && !hasFailed;
}
