// The second decision of a pass, once the objects are written: what moves next, and how the config stands. Pure.
import type { Failure } from '../../../contracts/failures.js';
import { type Finding, formatFinding } from '../../../contracts/findings.js';
import { formatRequirements } from '../../../contracts/selectors.js';
import { few, plural } from '../../../contracts/text.js';
import type { WaitReason } from '../../../contracts/wait-reasons.js';
import {
  ConfigMaps,
  type DaemonSet,
  DaemonSets,
  type Event,
  isNodeReady,
  type KubeObject,
  nameOf,
  type Node,
  type Pod,
  uidOf,
} from '../../../kube/objects.js';
import { keyOfPart, Modules, type NodeModules, type Part, reasonOf } from '../../cluster/gpus/stack/components.js';
import { isOutdated, servesOldDriver } from '../../cluster/gpus/stack/driver-modules.js';
import type { StackStatus } from '../../cluster/gpus/stack/record.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { Held } from '../../runtime/held.js';
import { preferInService } from '../plugin/awaited-nodes.js';
import { decideGpus, type GpuDecision, type GpuGoal, type GpuSnapshot, type GpuWaitState } from '../plugin/decide.js';
import type { StackAction } from './actions.js';
import { planPruning, type PruningState } from './pruning-plan.js';
import { checkDaemonSet, checkModule, type ComponentBlocker, type PodEvidence } from './readiness.js';
import { planToolkit, type ToolkitPlan } from './toolkit-plan.js';

/** A wanted object, with the live one. */
export type PlacedPart = Part & { live: KubeObject };

export interface StackSnapshot {
  placed: PlacedPart[];
  /** The config's objects that the watches show, wanted or not. */
  existing: Part[];
  nodes: readonly Node[];
  pods: readonly Pod[];
  events: readonly Event[];
  nodeModules: readonly NodeModules[];
  /** By UID: tells the current pods of each DaemonSet that the watch and its controller have both seen. */
  revisions: ReadonlyMap<string, (pod: Pod) => boolean>;
  /** The facts for the same decision as deployDevicePlugin's. */
  plugin: { goal: GpuGoal; snapshot: GpuSnapshot; state: GpuWaitState } | undefined;
  freshSince: number;
  logOf: PodEvidence['logOf'];
  dryRun: boolean;
  now: number;
}

export interface StackState extends PruningState {
  /** Since when a component has had a fault that waiting cannot fix. */
  fault: Held;
}

export interface PassStatus extends StackStatus {
  waitReason: WaitReason;
  /** The reason of the component that holds the config up, also before that is an error. */
  blame?: string;
  findings?: Finding[] | undefined;
  /** The refusal of a write. */
  refusal?: Failure;
  /** The nodes that need the driver's upgrade, once nothing else is left to do. */
  outdatedNodes?: string[];
}

export interface StackDecision {
  /** Whether something is to be deleted, for which the record must first be read again. */
  prunes: boolean;
  actions: StackAction[];
  /** For the plugin, once the layers below it are ready. */
  plugin?: GpuDecision | undefined;
  readLog?: Pod | undefined;
  /** Whether some nodes were left out, since they await the driver's upgrade. */
  isPartial: boolean;
  state: StackState;
  status: PassStatus;
}

interface LayerPlan {
  blocker?: ComponentBlocker | undefined;
  toolkit?: ToolkitPlan;
  plugin?: GpuDecision;
}

function surplusOf({ placed, existing }: StackSnapshot) {
  const wanted = new Set(placed.map(keyOfPart));
  const kept = new Set(placed.map(({ component }) => component));
  // The old settings of a plugin in mid-upgrade go when that is over.
  const isOldSetting = ({ kind, component }: Part) => kind === ConfigMaps && kept.has(component);
  return { kept, parts: existing.filter((part) => !wanted.has(keyOfPart(part)) && !isOldSetting(part)) };
}

function planPlugin(
  spec: StackSpec,
  { goal, snapshot, state }: NonNullable<StackSnapshot['plugin']>,
  nodes: readonly Node[],
): LayerPlan {
  const within = (node: Node) => !isOutdated(spec, node);
  const plugin = decideGpus(
    { ...goal, minNodes: undefined, awaited: new Set(nodes.map(nameOf)), within },
    snapshot,
    state,
  );
  const { verdict } = plugin;
  if ('done' in verdict) return { plugin };
  const { waitReason, waitingFor, findings, failure } = verdict;
  const causes = findings?.slice(0, 3).map(formatFinding) ?? [];
  return {
    plugin,
    blocker: { waitReason, waitingFor: [waitingFor, ...causes].join('. '), findings, isFinal: failure !== undefined },
  };
}

function planLayer(
  spec: StackSpec,
  part: PlacedPart,
  snapshot: StackSnapshot,
  ready: Node[],
  state: StackState,
): LayerPlan {
  if (part.kind === Modules) return { blocker: checkModule(spec, preferInService(ready), snapshot.nodeModules) };
  const daemonSet = part.live as DaemonSet;
  const isCurrent = snapshot.revisions.get(uidOf(daemonSet));
  const unseen = {
    waitReason: 'Controller',
    waitingFor: `the DaemonSet controller to see ${nameOf(daemonSet)}`,
  } as const;
  function check(nodes: readonly Node[]) {
    // The toolkit restarts containerd, so no drain may begin before it has settled everywhere.
    const isJudged = (node: Node) =>
      !isOutdated(spec, node) || (part.component === 'toolkit' && servesOldDriver(spec, node));
    const judged = nodes.filter(isJudged);
    const current = spec.driver?.previous ? judged : preferInService(judged);
    return isCurrent ? checkDaemonSet(daemonSet, current, { ...snapshot, isCurrent }) : unseen;
  }

  if (part.component === 'toolkit' && (isCurrent || snapshot.dryRun)) {
    const isWanted = (node: Node) => selects(spec, node);
    const toolkit = planToolkit({ ...snapshot, stack: spec.name, daemonSet, isWanted, check }, state.toolkitWell);
    return { toolkit, blocker: toolkit.blocker };
  }
  if (part.component === 'device-plugin' && snapshot.plugin && ready.length > 0)
    return planPlugin(spec, snapshot.plugin, preferInService(ready));
  return { blocker: check(ready) };
}

/** For a config whose every layer is ready. */
function finalStatus(spec: StackSpec, nodes: Node[], ready: Node[], pruning: ComponentBlocker | undefined): PassStatus {
  if (nodes.filter(isNodeReady).length < spec.minNodes) {
    const [only, ...others] = spec.selectors;
    const choice = only && others.length === 0 ? formatRequirements(only) : 'a GPU label';
    return {
      state: 'Progressing',
      waitReason: 'NodeReady',
      message: `${plural(spec.minNodes, 'Ready node')} with ${choice} (${ready.length} so far)`,
    };
  }
  if (pruning) return { state: 'Progressing', waitReason: pruning.waitReason, message: pruning.waitingFor };
  const away = nodes.filter((node) => !isNodeReady(node)).map(nameOf);
  const note = away.length > 0 ? `; not Ready: ${few(away)}` : '';
  return {
    state: 'Ready',
    waitReason: 'Change',
    message: `The GPU stack runs on ${plural(ready.length, 'node')}${note}`,
  };
}

/** Takes the layers from the bottom, and stops at the first that is not ready. A fault is an error after `confirmMs`. */
export function decideStack(
  spec: StackSpec,
  snapshot: StackSnapshot,
  before: StackState,
  confirmMs: number,
): StackDecision {
  const nodes = snapshot.nodes.filter((node) => selects(spec, node));
  // The old driver may be what is broken, so no layer waits for the nodes that still have it.
  const outdatedNodes = nodes.filter((node) => isNodeReady(node) && isOutdated(spec, node)).map(nameOf);
  const ready = nodes.filter((node) => isNodeReady(node) && !isOutdated(spec, node));
  const isPartial = outdatedNodes.length > 0;
  const surplus = surplusOf(snapshot);
  const pruning = planPruning({ ...snapshot, ...surplus, stack: spec.name, namespace: spec.namespace }, before);
  const prunes = surplus.parts.length > 0;
  const actions = [...pruning.actions];
  let state: StackState = { ...pruning.state, fault: new Held() };
  let plugin: GpuDecision | undefined;

  for (const part of snapshot.placed.filter(({ kind }) => kind === DaemonSets || kind === Modules)) {
    const layer = planLayer(spec, part, snapshot, ready, state);
    plugin ??= layer.plugin;
    if (layer.toolkit) {
      actions.push(...layer.toolkit.actions);
      state = { ...state, toolkitWell: layer.toolkit.well };
    }
    if (!layer.blocker || snapshot.dryRun) continue;

    const { waitReason, waitingFor, findings, isFinal, readLog } = layer.blocker;
    const reason = reasonOf(part);
    const fault = before.fault.observe(isFinal ? [reason] : [], snapshot.now);
    const stopped = `Stopped waiting for ${waitingFor}. More waiting will not help`;
    const status: PassStatus = fault.hasHeld(reason, confirmMs)
      ? { state: 'Errored', reason, waitReason, message: stopped, findings }
      : { state: 'Progressing', blame: reason, waitReason, message: waitingFor, findings };
    return { prunes, actions, plugin, readLog, isPartial, state: { ...state, fault }, status };
  }
  const decided = (status: PassStatus) => ({ prunes, actions, plugin, isPartial, state, status });
  if (isPartial && (snapshot.dryRun || !pruning.blocker)) {
    const message = `deployGpuStack to bring the driver ${spec.driver?.version} to ${few(outdatedNodes)}, node by node`;
    return decided({ state: 'Progressing', waitReason: 'Driver', message, outdatedNodes });
  }
  if (snapshot.dryRun)
    return decided({ state: 'Progressing', waitReason: 'Change', message: 'A dry run does not wait' });
  return decided(finalStatus(spec, nodes, ready, pruning.blocker));
}
