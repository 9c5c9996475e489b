// What a wait for GPUs does next, and when it gives up. Pure: wait.ts observes and acts.
import { few } from '../../../contracts/text.js';
import {
  type DaemonSet,
  fullName,
  isNodeReady,
  isPodRunning,
  nameOf,
  type Node,
  type Pod,
  uidOf,
} from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import type { Diagnosis } from '../../cluster/gpus/diagnose/causes.js';
import { diagnose, type Evidence, type NodeDiagnosis } from '../../cluster/gpus/diagnose/diagnose.js';
import { helpersOf } from '../../cluster/gpus/diagnose/helpers.js';
import { OperatorPods, pausedLabelsOf } from '../../cluster/gpus/diagnose/operator.js';
import { pluginStatus, registeredResources } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { isIdle } from '../../cluster/gpus/diagnose/signs.js';
import { knownGpuNodes } from '../../cluster/gpus/gpu-nodes.js';
import { gpusOf, isForVirtualMachines, isGpuNode } from '../../cluster/gpus/inventory.js';
import { otherPciLabel } from '../../cluster/gpus/plugins.js';
import type { Sharing } from '../../cluster/gpus/sharing.js';
import { podsByNode, podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { isObserved } from '../../cluster/workloads/revisions.js';
import { nodeMark } from '../../ops/node-by-node.js';
import type { Held } from '../../runtime/held.js';
import { TIMINGS } from '../../runtime/timings.js';
import type { Verdict } from '../../runtime/wait.js';
import { type NodeGoal, resolveNodeGoal } from './awaited-nodes.js';
import { surveyDraNodes } from './dra-nodes.js';
import { hasRestartsLeft, type IdlePod, planRestarts, type Restarts } from './idle-restarts.js';
import { devicesOwed, type OldCounts, servedGpus, trackOldCounts } from './served-gpus.js';
import { maxUnavailableOf, planUpgrade, type UpgradeNode, withLatecomers } from './upgrade-plan.js';
import type { UpgradeRecord } from './upgrade-record.js';
import { explainWait } from './verdict.js';

/** Where no label tells GPU nodes from CPU nodes, idle pods are restarted only in a cluster this small. */
const MOST_BLIND_RESTARTS = 10;

export interface GpuGoal extends NodeGoal {
  /** Whether Slipway may replace the plugin's pods. */
  isOurs: boolean;
  sharing: Sharing;
  gpusPerNode: number;
  timeoutMs: number;
  /** The nodes that the caller asked for, whether the plugin or a DRA driver serves them. */
  within?: ((node: Node) => boolean) | undefined;
}

export interface GpuSnapshot extends Omit<Evidence, 'wanted'> {
  plugin: DaemonSet;
  /** `pods` has only the plugin's. */
  driverPods: readonly Pod[];
  operator?: OperatorPods | undefined;
  /** Whether a pod is of the plugin's current revision. */
  isCurrent: (pod: Pod) => boolean;
}

export interface GpuWaitState {
  /** Without it there is no upgrade. */
  record: UpgradeRecord | undefined;
  /** Nodes whose GPUs the upgrade took down. One that then stops being Ready still stops the upgrade. */
  inFlight: Record<string, true>;
  restarts: Restarts;
  /** Pods that were deleted, which the watch may not show yet. */
  deleted: ReadonlySet<string>;
  /** Since when each container has run, and since when its log has shown its registration. */
  running: Held;
  oldCounts: OldCounts;
  /** By node: the fault of its last container, which the next may be about to meet again. */
  causes: ReadonlyMap<string, Diagnosis>;
  idle: Held;
  fault: Held;
}

export interface GpuNode {
  name: string;
  gpus: number;
}

export interface GpuDecision {
  /** The state once the actions are taken. A changed `record` goes to the DaemonSet first. */
  state: GpuWaitState;
  /** The nodes that the upgrade has taken down. */
  window: Node[];
  replace: Pod[];
  restart: IdlePod[];
  readLogs: Pod[];
  warning?: string | undefined;
  verdict: Verdict<GpuNode[]>;
}

interface PluginNode extends UpgradeNode {
  /** Its pod of the current revision. */
  pod: Pod | undefined;
  shares: number;
  devices: number;
}

/** Each run of a container counts by itself. */
const runOf = (pod: Pod) => `${uidOf(pod)}/${pluginStatus(pod)?.restartCount}`;

const registrationOf = (pod: Pod) => `${runOf(pod)} registered`;
const hasRegistered = (log: string | null | undefined) => Boolean(registeredResources(log ?? '')?.length);

/** Notes what tells the new pods' counts from the old ones'. */
function observePods({ nodes, pods, isCurrent, logOf, now }: GpuSnapshot, state: GpuWaitState): GpuWaitState {
  const started = pods.filter(isPodRunning);
  const registered = started.filter((pod) => hasRegistered(logOf(pod)));
  const old = podsByNode(pods.filter((pod) => !isCurrent(pod) && !pod.metadata.deletionTimestamp));
  return {
    ...state,
    running: state.running.observe([...started.map(runOf), ...registered.map(registrationOf)], now),
    oldCounts: trackOldCounts(
      state.oldCounts,
      state.record ? nodes.map((node) => ({ node, hasOldPod: old.has(nameOf(node)) })) : [],
    ),
  };
}

function surveyNodes({ sharing, within }: GpuGoal, snapshot: GpuSnapshot, state: GpuWaitState): PluginNode[] {
  const { plugin, isCurrent, logOf } = snapshot;
  const pods = podsByNode(snapshot.pods);
  const nodes = snapshot.nodes.filter(
    (node) =>
      selectsNode(podSpecOf(plugin), node) &&
      (within?.(node) ?? true) &&
      snapshot.draOn(node)?.vendor !== sharing.vendor,
  );
  return nodes.map((node) => {
    const found = pods.get(nameOf(node));
    const pod = found && isCurrent(found) ? found : undefined;
    const isLeaving = found && (found.metadata.deletionTimestamp !== undefined || state.deleted.has(uidOf(found)));
    const before = state.record?.[nodeMark(node)];
    // By our own observation, since the node's clock may differ.
    const isSettled = pod !== undefined && state.running.hasHeld(runOf(pod), TIMINGS.pluginSettleMs);
    const hasHadTurn = pod !== undefined && state.running.hasHeld(registrationOf(pod), TIMINGS.kubeletTurnMs);
    const hasReported = state.oldCounts.get(nameOf(node)) === null;
    const { shares, devices } = servedGpus({
      node,
      pod,
      log: pod && logOf(pod),
      isSettled,
      hasHadTurn,
      hasReported,
      sharing,
      before,
    });
    const isReady = isNodeReady(node);
    return {
      node,
      pod,
      shares,
      devices,
      isReady,
      oldPod: pod || isLeaving ? undefined : found,
      hasGpus: gpusOf(node, sharing.vendor.isResource) > 0,
      isOwed: before !== undefined && (isReady || nodeMark(node) in state.inFlight),
      isServed: devices >= devicesOwed(before, sharing),
    };
  });
}

/** The GPU nodes that another tool's plugin does not select, and that nothing else serves. */
function findPassedOver({ sharing: { vendor }, within }: GpuGoal, { plugin, nodes, draOn }: GpuSnapshot): Node[] {
  const isUnserved = (node: Node) =>
    !selectsNode(podSpecOf(plugin), node) && !draOn(node) && gpusOf(node, vendor.isResource) === 0;
  return nodes.filter((node) => isGpuNode(node, vendor) && (within?.(node) ?? true) && isUnserved(node));
}

/** Takes the upgrade, if there is one, as far as it may go now. */
function advanceUpgrade(goal: GpuGoal, snapshot: GpuSnapshot, before: GpuWaitState) {
  const surveyed = surveyNodes(goal, snapshot, before);
  if (!before.record) return { state: before, nodes: surveyed, window: [], replace: [], down: [], queued: [] };

  const record = withLatecomers(before.record, surveyed);
  const nodes = record ? surveyNodes(goal, snapshot, { ...before, record }) : surveyed;
  const plan = planUpgrade(nodes, maxUnavailableOf(snapshot.plugin, nodes.filter(({ isOwed }) => isOwed).length));
  const inFlight = { ...before.inFlight };
  for (const { node, isServed } of nodes) if (isServed) delete inFlight[nodeMark(node)];
  for (const { node, oldPod } of plan.down) if (oldPod) inFlight[nodeMark(node)] = true;
  const deleted = new Set([...before.deleted, ...plan.replace.map(uidOf)]);
  const window = plan.down.map(({ node }) => node).filter((node) => nodeMark(node) in inFlight);
  return { ...plan, state: { ...before, record: record ?? before.record, inFlight, deleted }, nodes, window };
}

/** Faults after which the container or its pod starts again. */
const RECURRING: readonly string[] = [
  'PluginIdle',
  'NvmlInitFailed',
  'NvmlUnavailable',
  'DriverNotLoaded',
  'DriverVersionMismatch',
  'BadMigLayout',
  'InotifyLimit',
  'ToolkitFailed',
  'PluginCrashing',
];

/** A plugin that has just started again shows no fault yet. If time runs out now, the last one is still the cause. */
function withLastCause(seen: NodeDiagnosis, last: Diagnosis | undefined): NodeDiagnosis {
  const isUnclear = seen.diagnosis?.code === 'PluginStarting' || seen.diagnosis?.code === 'Unknown';
  return last && isUnclear ? { ...seen, diagnosis: { ...last, waitingHelps: true } } : seen;
}

/** Diagnoses the blocking nodes, and chooses which of our idle pods to restart. */
function examine(
  goal: GpuGoal,
  snapshot: GpuSnapshot,
  state: GpuWaitState,
  blocking: Pick<PluginNode, 'node' | 'pod'>[],
  areGpuNodes: boolean,
) {
  const { sharing, gpusPerNode } = goal;
  const devices = (node: Node) => Math.max(gpusPerNode, devicesOwed(state.record?.[nodeMark(node)], sharing));
  const found = diagnose({
    ...snapshot,
    nodes: blocking.map(({ node }) => node),
    pods: blocking.flatMap(({ pod }) => pod ?? []),
    wanted: { plugin: snapshot.plugin, sharing, devices },
  }).map((one) => ({ ...one, diagnosis: snapshot.operator?.diagnose(one.node, one.diagnosis) ?? one.diagnosis }));
  const mayRestart = goal.isOurs && (areGpuNodes || blocking.length <= MOST_BLIND_RESTARTS);
  const idlePods = blocking.flatMap(({ node, pod }) =>
    mayRestart && pod && isPodRunning(pod) && isIdle(snapshot.logOf(pod)) ? { node, pod } : [],
  );

  const isComing = helpersOf(snapshot);
  const idleByNode = new Map(idlePods.map((one) => [one.node, one]));
  const causes = new Map<string, Diagnosis>();
  const diagnoses = found.map((seen, index): NodeDiagnosis => {
    const pod = blocking[index]?.pod;
    const one = withLastCause(
      seen,
      pod && hasRegistered(snapshot.logOf(pod)) ? undefined : state.causes.get(nameOf(seen.node)),
    );
    if (one.diagnosis && RECURRING.includes(one.diagnosis.code)) causes.set(nameOf(one.node), one.diagnosis);
    const idle = idleByNode.get(one.node);
    if (!idle || !one.diagnosis) return one;
    const waitingHelps =
      hasRestartsLeft(state.restarts, idle) || isComing(one.node, 'driver') || isComing(one.node, 'toolkit');
    return { ...one, diagnosis: { ...one.diagnosis, waitingHelps } };
  });
  // A restart is wasted while the driver's own pod is not Ready.
  const isInstalling = helpersOf({ daemonSets: snapshot.daemonSets, now: Infinity });
  const restartable = idlePods.filter(({ node }) => !isInstalling(node, 'driver'));
  return { diagnoses, causes, ...planRestarts(restartable, state, goal.timeoutMs, snapshot.now) };
}

export function decideGpus(goal: GpuGoal, snapshot: GpuSnapshot, before: GpuWaitState): GpuDecision {
  const { plugin, now } = snapshot;
  if (!isObserved(plugin)) {
    const waitingFor = `the DaemonSet controller to see ${fullName(plugin.metadata)}`;
    const window = snapshot.nodes.filter((node) => nodeMark(node) in before.inFlight);
    const verdict = {
      waitReason: 'Controller',
      waitingFor,
      advice: 'Check that kube-controller-manager runs',
    } as const;
    return { state: before, window, replace: [], restart: [], readLogs: [], verdict };
  }

  const { state, nodes, window, replace, down, queued } = advanceUpgrade(goal, snapshot, observePods(snapshot, before));
  const done = new Set(nodes.filter(({ isServed, devices }) => isServed && devices >= goal.gpusPerNode));
  const dra = surveyDraNodes(goal, { ...snapshot, pods: [...snapshot.pods, ...snapshot.driverPods] });
  const selected = nodes.map(({ node }) => node);
  const known = new Set(knownGpuNodes(selected, plugin));
  const passedOver = goal.isOurs || selected.length === 0 ? [] : findPassedOver(goal, snapshot);
  const gpuNodes = selected.filter((node) => known.has(node) || isGpuNode(node, goal.sharing.vendor));
  const { minNodes, missing } = resolveNodeGoal(
    goal,
    goal.awaited ? snapshot.nodes : [...gpuNodes, ...passedOver, ...dra.knownNodes],
    [...[...done].map(({ node }) => nameOf(node)), ...dra.done.map(({ name }) => name)],
  );
  if (down.length === 0 && done.size + dra.done.length >= minNodes) {
    const unchecked = nodes.filter(({ isReady, oldPod }) => oldPod && !isReady).map(({ node }) => nameOf(node));
    const warning =
      unchecked.length > 0
        ? `The new plugin was not checked on nodes that are not Ready: ${few(unchecked)}`
        : undefined;
    const verdict = {
      done: [...[...done].map(({ node, shares }) => ({ name: nameOf(node), gpus: shares })), ...dra.done],
    };
    return { state, window, replace, restart: [], readLogs: [], warning, verdict };
  }

  const isKnown = (node: Node) => (known.size === 0 ? !isForVirtualMachines(node) : known.has(node));
  const isExpected = (node: Node) => (missing.size > 0 ? missing.has(node) : isKnown(node));
  const lacking = nodes.filter((one) => !done.has(one) && isExpected(one.node));
  const isMislabelled = (node: Node) => otherPciLabel(plugin, node) !== undefined || pausedLabelsOf(node).length > 0;
  // No further node would be labelled otherwise than these.
  const mislabelled =
    selected.length > 0
      ? passedOver.filter((node) => missing.has(node))
      : snapshot.nodes.filter((node) => isMislabelled(node) && (goal.isOurs || (goal.within?.(node) ?? true)));
  const blocking = down.length > 0 ? down : [...lacking, ...mislabelled.map((node) => ({ node, pod: undefined }))];
  const { diagnoses, causes, due, restarts, idle } = examine(
    goal,
    snapshot,
    state,
    blocking,
    down.length > 0 || known.size > 0,
  );

  const tally = {
    done: done.size + dra.done.length,
    known: known.size + mislabelled.length + dra.knownNodes.length,
    down: down.map(({ node }) => nameOf(node)),
    queued: queued.length,
    diagnoses:
      down.length > 0
        ? diagnoses
        : [...diagnoses, ...dra.lacking.filter(({ node }) => missing.size === 0 || missing.has(node))],
    missing: [...missing].map(nameOf),
  };
  const { fault, blocker } = explainWait({ ...goal, minNodes, plugin }, tally, state.fault, now);
  return {
    state: { ...state, restarts, idle, causes, fault },
    window,
    replace,
    restart: due,
    readLogs: [...blocking.flatMap(({ pod }) => pod ?? []), ...dra.readLogs],
    verdict: blocker,
  };
}
