// What a drain evicts next, and when it gives up. Pure: empty-nodes.ts observes and acts.
import { Failure } from '../../../contracts/failures.js';
import { canonical, few, groupBy, plural } from '../../../contracts/text.js';
import type { WaitReason } from '../../../contracts/wait-reasons.js';
import {
  type Budget,
  byName,
  fullNameOf,
  isCordoned,
  isFinished,
  isNodeReady,
  nameOf,
  type Node,
  type Pod,
  uidOf,
} from '../../../kube/objects.js';
import { nodeMark, planWindow, type Stage } from '../../ops/node-by-node.js';
import { TASK_LABEL } from '../../ops/writer.js';
import type { Verdict } from '../../runtime/wait.js';
import { isHeldBy } from '../nodes/state.js';
import {
  budgetsOf,
  classifier,
  describeBudget,
  type DrainFacts,
  type DrainRules,
  type Fate,
  objectionTo,
} from './drain-plan.js';
import { describeToleration, isLatecomer, type NewestPods, placeOf } from './latecomers.js';
import { type Attachment, lingeringVolumes } from './volumes.js';

/** A budget that opens is acted on at once. This is for refusals that no watch lifts. */
const RETRY_MS = 3000;
/** For a quiet wait whose budgets have not changed since they refused. */
const QUIET_RETRY_MS = 60 * 60_000;
const STAYS = 'The nodes stay cordoned';

export interface DrainSnapshot extends DrainFacts {
  nodes: readonly Node[];
  pods: readonly Pod[];
  budgets: readonly Budget[];
  attachments: readonly Attachment[];
  /** The volume of each PersistentVolumeClaim that a pod which stays may use, by the claim's full name. */
  claimVolumes: ReadonlyMap<string, string>;
  isQuiet?: boolean;
}

export interface Refusal {
  /** The server's words, unless it was a budget that refused. */
  said: string | undefined;
  /** Only a person can fix it. */
  isFinal: boolean;
  at: number;
  /** Of the pod's budgets at the time. */
  budgetVersions: string;
}

/** By UID, since a StatefulSet reuses names. */
export interface EvictionState {
  accepted: ReadonlySet<string>;
  refused: ReadonlyMap<string, Refusal>;
}

/** Nodes are known by their marks. */
export interface DrainState extends EvictionState {
  /** The run's mark. */
  run: string;
  finished: ReadonlySet<string>;
  /** Nodes that were uncordoned or deleted before they were finished. */
  stopped: ReadonlySet<string>;
  newest: NewestPods;
  /** The places from which a latecomer was evicted. */
  refilled: ReadonlySet<string>;
}

export interface DrainDecision {
  /** The nodes whose turn it is. */
  window: Node[];
  /** The nodes that have just become empty, and those that someone has just uncordoned. */
  finished: Node[];
  stopped: Node[];
  evict: Pod[];
  verdict: Verdict<undefined>;
}

/** What must still leave a node. */
interface Load {
  node: Node;
  pods: Pod[];
  volumes: string[];
}

export const versionsOf = (budgets: Budget[]) => canonical(budgets.map(({ metadata }) => metadata.resourceVersion));

export function describeRefusal(pod: Pod, { said }: Refusal, budgets: readonly Budget[]): string {
  const [budget] = budgetsOf(pod, budgets);
  return said ?? (budget ? describeBudget(budget) : 'a disruption budget blocks the eviction');
}

function refusalOf(pod: Pod, { refused }: EvictionState): Refusal | undefined {
  return pod.metadata.deletionTimestamp ? undefined : refused.get(uidOf(pod));
}

function isDue(pod: Pod, { budgets, now, isQuiet }: DrainSnapshot, state: EvictionState): boolean {
  if (pod.metadata.deletionTimestamp || state.accepted.has(uidOf(pod))) return false;
  const last = refusalOf(pod, state);
  if (!last) return true;
  const own = budgetsOf(pod, budgets);
  const hasChanged = versionsOf(own) !== last.budgetVersions;
  const isOpen = own.every(({ status }) => status?.disruptionsAllowed);
  const isWatched = last.said === undefined && !hasChanged && !isOpen;
  return (hasChanged && isOpen) || now - last.at >= (isQuiet && isWatched ? QUIET_RETRY_MS : RETRY_MS);
}

/** The pods of a node, grouped by what keeps them there. */
function describePods({ node, pods }: Load, { budgets, workloads }: DrainSnapshot, state: EvictionState): string {
  const stopping = isNodeReady(node) ? 'stopping' : 'the node is not Ready, so the pods cannot stop: see clearNode';
  function reasonOf(pod: Pod): string {
    const refusal = refusalOf(pod, state);
    if (refusal) return describeRefusal(pod, refusal, budgets);
    const { deletionTimestamp, finalizers, labels } = pod.metadata;
    if (labels?.[TASK_LABEL]) return "another run's task, which ends by itself";
    if (!deletionTimestamp && workloads?.judge(pod).fate === 'wait') return 'a job, which is never evicted';
    return deletionTimestamp && finalizers ? `held by ${few(finalizers)}` : stopping;
  }
  const reasons = [...groupBy(pods, reasonOf)]
    .sort(([a], [b]) => Number(a === stopping) - Number(b === stopping) || a.localeCompare(b))
    .slice(0, 3)
    .map(([why, same]) => `${few(same.map(fullNameOf))} (${why})`);
  return reasons.join('; ');
}

function waitReasonOf(pods: readonly Pod[], state: EvictionState): WaitReason {
  if (pods.length === 0) return 'VolumeDetach';
  const refusals = pods.flatMap((pod) => refusalOf(pod, state) ?? []);
  return refusals.some(({ said }) => said === undefined) ? 'DisruptionBudget' : 'Eviction';
}

/** Why a pod that came after the cordon is left on its node. */
function whyItStays(pod: Pod, state: DrainState): string | undefined {
  const wasTried = state.accepted.has(uidOf(pod)) || state.refused.has(uidOf(pod));
  if (wasTried || pod.metadata.deletionTimestamp || !isLatecomer(pod, state.newest)) return undefined;
  const isPinned = state.refilled.has(placeOf(pod) ?? '');
  return describeToleration(pod) ?? (isPinned ? 'its controller puts it on this node by name' : undefined);
}

export function decideDrain(
  settings: DrainRules & { maxParallel: number },
  snapshot: DrainSnapshot,
  state: DrainState,
): DrainDecision {
  const classify = classifier(settings, snapshot);
  const fateOf = (pod: Pod): Fate => (whyItStays(pod, state) ? 'leave' : classify(pod));
  const podsByNode = groupBy(snapshot.pods, ({ spec }) => spec?.nodeName ?? '');
  const isOver = (node: Node) => state.finished.has(nodeMark(node)) || state.stopped.has(nodeMark(node));
  const open = byName(snapshot.nodes).filter((node) => !isOver(node));
  const stopped = open.filter((node) => !isHeldBy(node, state.run));
  const loads = open
    .filter((node) => isHeldBy(node, state.run))
    .map((node): Load => {
      const all = podsByNode.get(nameOf(node)) ?? [];
      const pods = all.filter((pod) => fateOf(pod) !== 'leave');
      const awaitsVolumes = pods.length === 0 && settings.waitForVolumes;
      return { node, pods, volumes: awaitsVolumes ? lingeringVolumes(node, all, snapshot) : [] };
    });
  const stageOf = ({ pods, volumes }: Load): Stage => (pods.length + volumes.length > 0 ? 'waiting' : 'done');
  const { starting: turn } = planWindow(loads, stageOf, settings.maxParallel);
  const finished = loads.filter((load) => stageOf(load) === 'done').map(({ node }) => node);
  if (turn.length === 0) return { window: [], finished, stopped, evict: [], verdict: { done: undefined } };

  const pods = turn.flatMap((load) => load.pods);
  const going = pods.filter((pod) => fateOf(pod) === 'evict');
  const describe = (load: Load, verb: string) =>
    `${plural(load.pods.length, 'pod')} ${verb} ${nameOf(load.node)}: ${describePods(load, snapshot, state)}`;
  const waits = turn.map((load) =>
    load.pods.length > 0 ? describe(load, 'to leave') : `${few(load.volumes)} to detach from ${nameOf(load.node)}`,
  );
  const waitingFor = few(waits, 2);
  // Pods that arrived late, or that only a person can free, end the drain once all others have gone.
  const isStuck = pods.some((pod) => fateOf(pod) !== 'await') && going.every((pod) => refusalOf(pod, state)?.isFinal);
  function refused(): Failure {
    const stuck = turn.flatMap((load) => (load.pods.length > 0 ? describe(load, 'from') : []));
    return new Failure(
      'Conflict',
      'EvictionRefused',
      `Cannot evict ${few(stuck, 2)}. Retrying will not help. ${STAYS}`,
    );
  }
  return {
    window: turn.map(({ node }) => node),
    finished,
    stopped,
    evict: going.filter((pod) => isDue(pod, snapshot, state)),
    verdict: {
      waitReason: waitReasonOf(pods, state),
      waitingFor,
      failure: isStuck ? (objectionTo(pods, fateOf) ?? refused()) : undefined,
      advice: `Fix what blocks those pods, or raise timeout. ${STAYS}`,
      pollMs: RETRY_MS,
    },
  };
}

export interface DrainOutcome {
  /** The pods that came after the cordon and stay, each with the reason. */
  staying: { pod: Pod; why: string }[];
  /** The finished nodes that someone has put back in service. They no longer count as drained. */
  reopened: Node[];
  failure: Failure | undefined;
}

/** Judges a drain that has nothing more to do. What a success reports must be true now, since its caller may reboot the nodes. */
export function concludeDrain(
  settings: DrainRules,
  { nodes, pods, ...facts }: Pick<DrainSnapshot, 'nodes' | 'pods'> & DrainFacts,
  state: DrainState,
  /** The nodes that were deleted before they were finished. */
  gone: readonly string[],
): DrainOutcome {
  const classify = classifier(settings, facts);
  const cordoned = new Set(nodes.filter(isCordoned).map(nameOf));
  const present = pods.filter(
    (pod) => cordoned.has(pod.spec?.nodeName ?? '') && !isFinished(pod) && !['leave', 'await'].includes(classify(pod)),
  );
  const staying = present.flatMap((pod) => {
    const why = whyItStays(pod, state);
    return why ? { pod, why } : [];
  });
  const reopened = nodes.filter((node) => !isCordoned(node));
  const lost = cordoned.size === 0 ? nodes : nodes.filter((node) => state.stopped.has(nodeMark(node)));
  const arrived = present.filter((pod) => !whyItStays(pod, state)).map(fullNameOf);

  let failure: Failure | undefined;
  if (lost.length > 0) {
    const message = `Someone uncordoned ${few(lost.map(nameOf))} during the drain. Slipway evicted nothing there after the uncordon. Find out who, then run again`;
    failure = new Failure('Conflict', 'Uncordoned', message);
  } else if (gone.length > 0) {
    const message = `The Node is gone: someone deleted ${few(gone)} during the drain. Its pods may still run, so check the machine`;
    failure = new Failure('NotFound', 'NodeGone', message);
  } else if (arrived.length > 0) {
    const message = `${few(arrived)} arrived on a node that was already drained. Run again to evict the new pods too`;
    failure = new Failure('Conflict', 'PodsArrived', message);
  }
  return { staying, reopened, failure };
}
