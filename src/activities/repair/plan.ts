// What to do about each node's GPUs. Pure.
import { toMs } from '../../contracts/duration.js';
import type { Need } from '../../contracts/notices.js';
import { type RepairRow, resolveMaxFaulty } from '../../contracts/repair.js';
import { clip, few, groupBy, plural } from '../../contracts/text.js';
import type { GpuAction } from '../../contracts/xids.js';
import { isCordoned, isReporting, nameOf, type Node, uidOf } from '../../kube/objects.js';
import type { Fault, findStop } from '../cluster/gpus/health/fault-log.js';
import { describeFault } from '../cluster/gpus/health/faults.js';
import type { NodeHealth } from '../cluster/gpus/health/survey.js';
import { layoutOf } from '../cluster/gpus/recorded-gpus.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { describeKeptMarks } from '../cluster/nodes/leftover-marks.js';
import { describeEndlessWait, findNeighbourWork } from '../cluster/nodes/neighbours.js';
import { describeNoShell, lacksShell } from '../cluster/nodes/roles.js';
import { NO_SIGNS, type Signs } from '../cluster/nodes/signs.js';
import { currentRepairRecord, findUnreadable, type RepairRecord, unfinishedRecordOf } from '../cluster/nodes/state.js';

const WEEK_MS = toMs('7d');
const DAY_MS = toMs('1d');

export interface Remedy {
  /** `proof` is for a node that an earlier repair left cordoned, and that shows no fault now. */
  action: GpuAction | 'proof';
  evidence: string;
}

/** Why an earlier repair has left the node cordoned. */
export const whyRepairFailed = (node: Node) => (unfinishedRecordOf(node)?.isRepair ? whyUnproved(node) : undefined);

export function needOf({ node, diagnosis }: NodeHealth): Remedy | undefined {
  const failure = whyRepairFailed(node);
  const action = diagnosis?.fault?.action ?? 'none';
  const evidence = diagnosis?.fault && describeFault(diagnosis);
  if (!failure) return evidence ? { action, evidence } : undefined;

  if (!isReporting(node)) return { action: 'person', evidence: failure };
  // A fault that outlasts a repair needs more than a restart of the plugin.
  const hasOutlasted = action === 'restartPlugin' && currentRepairRecord(node).attempts.length > 0;
  if (evidence && action !== 'none')
    return { action: hasOutlasted ? 'reboot' : action, evidence: `${evidence}. ${failure}` };
  const hasFailedTest = unfinishedRecordOf(node)?.testFailedIn === node.status?.nodeInfo?.bootID;
  if (hasFailedTest) return { action: 'reboot', evidence: failure };
  return evidence ? { action: 'person', evidence: `${evidence}. ${failure}` } : { action: 'proof', evidence: failure };
}

export function recentAttempts({ attempts }: RepairRecord, now: number): RepairRecord['attempts'] {
  return attempts.filter(({ at }) => now - Date.parse(at) < WEEK_MS);
}

export interface PlanRules {
  maxAttempts: number;
  /** The user has named the nodes, and so means one that is cordoned too. */
  areNamed: boolean;
  /** The nodes that other open runs hold. */
  held: ReadonlySet<Node>;
  /** Whether a node's reboot is a person's decision, since it runs the control plane or Ceph. */
  isSpared?: (node: Node) => boolean;
  /** Whether the run's way to reboot needs the host's own programs. */
  needsShell?: boolean | undefined;
  signs?: Signs;
  /** By node: the fault that the log has open. */
  logged?: ReadonlyMap<string, Fault>;
  /** The brake on repairs that do not cure. */
  stop?: ReturnType<typeof findStop>;
  now: number;
}

export interface NodePlan {
  health: NodeHealth;
  need: Remedy;
  /** `pending` is to be repaired, and `handOver` goes to a person now. */
  move: 'pending' | 'handOver' | 'handedOver' | 'leftAlone' | 'reported';
  why?: string;
  /** For a node that stays as it is until a person acts: why, as a stable code. */
  cause?: string | undefined;
  /** Whether the brake counts it. */
  isFaulty: boolean;
}

export function planRepair(
  health: NodeHealth,
  { maxAttempts, areNamed, held, isSpared, needsShell, signs = NO_SIGNS, logged, stop, now }: PlanRules,
): NodePlan | undefined {
  const { node } = health;
  const record = currentRepairRecord(node);
  if (record.handedOver) {
    // Otherwise a slow storm would cordon a whole pool, a few nodes at each pass.
    const isFaulty = now - Date.parse(record.handedOverAt ?? '') < DAY_MS;
    return { health, need: { action: 'person', evidence: record.handedOver }, move: 'handedOver', isFaulty };
  }
  const unreadable = findUnreadable(node);
  if (unreadable) {
    const evidence = health.diagnosis?.fault ? describeFault(health.diagnosis) : 'it shows no fault';
    const why = `this release cannot read its annotation ${unreadable}. Upgrade Slipway, or remove the annotation`;
    return {
      health,
      need: { action: 'none', evidence },
      move: 'leftAlone',
      why,
      cause: 'UnknownRecord',
      isFaulty: false,
    };
  }
  const before = logged?.get(nameOf(node));
  if (before?.outcome === 'handedOver' && before.uid !== uidOf(node) && !held.has(node)) {
    const why = 'it has been registered anew since, and has not passed the gate';
    return { health, need: { action: 'person', evidence: before.evidence }, move: 'handOver', why, isFaulty: false };
  }
  const need = needOf(health);
  const isUnderRepair = held.has(node) && Boolean(unfinishedRecordOf(node)?.isRepair);
  if (held.has(node) && (need || isUnderRepair)) {
    const known = need ?? { action: 'none', evidence: 'its repair has begun' };
    const why = `${unfinishedRecordOf(node)?.workflowId ?? 'another run'} is working on the node`;
    return { health, need: known, move: 'leftAlone', why, isFaulty: isUnderRepair };
  }
  if (!need) return undefined;
  const plan = (move: NodePlan['move'], why?: string, isFaulty = true): NodePlan => ({
    health,
    need,
    move,
    why,
    isFaulty,
  });
  if (need.action === 'none')
    return { ...plan('reported', health.diagnosis?.code, false), cause: health.diagnosis?.code };

  const other = findNeighbourWork(node, signs);
  if (other)
    return {
      ...plan('leftAlone', other.advice ? describeEndlessWait(other) : `it waits for ${other.waitingFor}`),
      cause: 'OtherTool',
    };
  if (isCordoned(node) && !areNamed && !unfinishedRecordOf(node)?.isRepair)
    return {
      ...plan('leftAlone', 'someone has cordoned the node. To repair it, name it in nodes', false),
      cause: 'Cordoned',
    };
  if (need.action === 'person') return plan('handOver');
  // A node that is still open goes on, to get its cordon.
  if (stop && !areNamed && !stop.nodes.includes(nameOf(node)) && whyRepairFailed(node))
    return { ...plan('leftAlone', stop.why), cause: 'RepairsStopped' };
  if (need.action === 'proof') return plan('pending');
  if (need.action === 'reboot' && isSpared?.(node))
    return plan('handOver', 'it runs the control plane or Ceph, and allowCriticalNodes is not set');
  if (need.action === 'reboot' && needsShell && lacksShell(node))
    return plan(
      'handOver',
      `${describeNoShell(nameOf(node))}. Reboot it with "talosctl reboot" or the system's own API`,
    );
  const attempts = recentAttempts(record, now).length;
  return attempts < maxAttempts ? plan('pending') : plan('handOver', `after ${plural(attempts, 'repair')} in a week`);
}

export function describeStorm(
  plans: readonly NodePlan[],
  gpuNodes: number,
  maxFaulty?: number | string,
): string | undefined {
  const faulty = plans.filter(({ isFaulty }) => isFaulty);
  const limit = resolveMaxFaulty(maxFaulty, gpuNodes);
  if (faulty.length <= limit) return undefined;
  const names = few(faulty.map(({ health }) => nameOf(health.node)));
  return `${faulty.length} of ${plural(gpuNodes, 'GPU node')} are faulty at once, or went to a person in the last day (${names}), and maxFaulty is ${limit}. The cause is probably not the hardware, so no node was changed. Evidence from one node: ${faulty[0]?.need.evidence}. "slipway diagnose-gpu" says more`;
}

export const describePlan = ({ need, why }: NodePlan) => clip([need.evidence, why].filter(Boolean).join('; '), 600);

export function toRow(plan: NodePlan): RepairRow {
  const { health, need, move } = plan;
  const isForPerson = move === 'handOver' || move === 'handedOver';
  const action = need.action === 'proof' ? 'none' : need.action;
  return {
    name: nameOf(health.node),
    outcome: isForPerson ? 'handedOver' : move,
    action: isForPerson ? 'person' : action,
    detail: describePlan(plan),
  };
}

/** What a person must hear of a node. `node` is the Node as it is after a hand-over. */
export function toNeeds(plan: NodePlan, node = plan.health.node, hasKured = false): Need[] {
  const name = nameOf(node);
  const { handedOver, handedOverAt } = currentRepairRecord(node);
  if (handedOver) {
    const sentences = [
      `${name} stays cordoned for a person: ${handedOver}`,
      describeKeptMarks(node),
      hasKured && 'kured may reboot it, so take its lock before you work on the node',
      `After the fix, run "slipway return-nodes ${name}"`,
    ];
    return [{ node: name, cause: 'HandedOver', message: sentences.filter(Boolean).join('. '), since: handedOverAt }];
  }
  const next =
    plan.move === 'reported' ? '"slipway diagnose-gpu" says more' : `"slipway repair-gpu ${name}" tries again`;
  const message = `${name} was not repaired: ${describePlan(plan)}. ${next}`;
  return plan.cause ? [{ node: name, cause: plan.cause, message }] : [];
}

/** A GPU that fails the driver's probe at boot is missing from the node's label too. Only its peers show that. */
export function describeShortfalls(health: readonly NodeHealth[]): string[] {
  const counted = health.filter(({ sureCount, diagnosis }) => sureCount && !diagnosis);
  const typeOf = ({ node }: NodeHealth) => node.metadata.labels?.['node.kubernetes.io/instance-type'];
  // Some distributions give every node their own name as its type.
  const ofCloud = counted.filter((one) => !['k3s', 'rke2', undefined].includes(typeOf(one)));
  return [...groupBy(ofCloud, (one) => `${typeOf(one)} ${layoutOf(one.node)}`).values()].flatMap((peers) => {
    const most = Math.max(...peers.map(({ sureCount = 0 }) => sureCount));
    const short = peers.filter(({ sureCount = 0 }) => sureCount < most);
    return short.map((one) => `${nameOf(one.node)} (${one.sureCount} of ${most}, as ${typeOf(one)})`);
  });
}
