import { few } from '../../../contracts/text.js';
import { type DaemonSet, DaemonSets, isNodeReady, nameOf, type Node, type Pod, uidOf } from '../../../kube/objects.js';
import { nodeNameOf } from '../../../kube/scheduling.js';
import {
  type Component,
  componentOf,
  COMPONENTS,
  DRIVER_LABEL,
  type Part,
  STACK_LABEL,
  TOOLKIT_LABEL,
} from '../../cluster/gpus/stack/components.js';
import { hasUpgradeTaint, leavingLabels } from '../../cluster/gpus/stack/driver-modules.js';
import { planLabels } from '../../cluster/nodes/label-plan.js';
import { Held } from '../../runtime/held.js';
import type { StackAction } from './actions.js';
import type { ComponentBlocker } from './readiness.js';
import { planToolkit } from './toolkit-plan.js';

export interface Surplus {
  /** The config's name. */
  stack: string;
  namespace: string;
  parts: Part[];
  /** The components that stay. */
  kept: ReadonlySet<Component>;
  nodes: readonly Node[];
  pods: readonly Pod[];
  dryRun: boolean;
  now: number;
}

export interface PruningState {
  /** Objects that were deleted, which the watch may not show yet. */
  deleted: ReadonlySet<string>;
  /** Components whose removal has been checked for pods that use the GPUs. */
  checked: ReadonlySet<Component>;
  toolkitWell: Held;
}

export interface PruningPlan {
  actions: StackAction[];
  state: PruningState;
  /** Nothing when all is gone. */
  blocker?: ComponentBlocker | undefined;
}

export const NOTHING_PRUNED: PruningState = { deleted: new Set(), checked: new Set(), toolkitWell: new Held() };

const NODE_LABELS: Partial<Record<Component, string>> = { driver: DRIVER_LABEL, toolkit: TOOLKIT_LABEL };

/** For a component whose objects are gone. */
function planLeftovers(
  component: Component,
  { stack, namespace, nodes, pods }: Surplus,
  state: PruningState,
): PruningPlan {
  const label = NODE_LABELS[component];
  const ready = new Set(nodes.filter(isNodeReady).map(nameOf));
  const stopping = pods
    .filter((pod) => pod.metadata.labels?.[STACK_LABEL] === stack && componentOf(pod) === component)
    .map((pod) => nodeNameOf(pod) ?? '')
    .filter((name) => ready.has(name));
  const actions: StackAction[] = label ? [{ type: 'keepLabel', label, nodes, isWanted: () => false }] : [];
  const labelsFor = (node: Node) => leavingLabels({ name: stack, namespace }, node);
  const versioned = component === 'driver' ? nodes.filter((node) => planLabels(node, labelsFor(node))) : [];
  if (versioned.length > 0) {
    actions.push({ type: 'removeUpgradeTaint', nodes: versioned.filter(hasUpgradeTaint) });
    actions.push({ type: 'setLabels', nodes: versioned, labelsFor });
  }
  return {
    actions,
    state,
    blocker:
      stopping.length > 0
        ? { waitReason: 'Deletion', waitingFor: `the ${component} pods to stop on ${few(stopping)}` }
        : undefined,
  };
}

function planRemoval(component: Component, surplus: Surplus, before: PruningState): PruningPlan {
  const own = surplus.parts.filter((part) => part.component === component);
  const checked = new Set(before.checked);
  let state = { ...before, checked };
  if (!own[0]) {
    checked.delete(component);
    return surplus.kept.has(component) ? { actions: [], state } : planLeftovers(component, surplus, state);
  }

  const actions: StackAction[] = [];
  // A GPU pod may have started since the first check.
  if ((component === 'toolkit' || component === 'driver') && !checked.has(component)) {
    actions.push({ type: 'checkUnused' });
    checked.add(component);
  }
  const daemonSet = own.find(({ kind }) => kind === DaemonSets)?.object as DaemonSet | undefined;
  if (component === 'toolkit' && daemonSet) {
    const toolkit = planToolkit(
      { ...surplus, daemonSet, isWanted: () => false, check: () => undefined },
      state.toolkitWell,
    );
    actions.push(...toolkit.actions);
    state = { ...state, toolkitWell: toolkit.well };
    if (toolkit.blocker) return { actions, state, blocker: toolkit.blocker };
  }
  const due = own.filter(({ object }) => !state.deleted.has(uidOf(object)) && !object.metadata.deletionTimestamp);
  for (const part of due) actions.push({ type: 'deletePart', part });
  const deleted = new Set([...state.deleted, ...due.map(({ object }) => uidOf(object))]);
  // KMM keeps a Module until it has unloaded the driver.
  return {
    actions,
    state: { ...state, deleted },
    blocker: { waitReason: 'Deletion', waitingFor: `${own[0].kind.kind} ${nameOf(own[0].object)} to be deleted` },
  };
}

/** Removes a config's surplus objects, last component first, each only when the one above it has stopped. */
export function planPruning(surplus: Surplus, before: PruningState): PruningPlan {
  const actions: StackAction[] = [];
  let state = before;
  for (const component of (Object.keys(COMPONENTS) as Component[]).reverse()) {
    const plan = planRemoval(component, surplus, state);
    actions.push(...plan.actions);
    state = plan.state;
    if (plan.blocker && !surplus.dryRun) return { actions, state, blocker: plan.blocker };
  }
  return { actions, state };
}
