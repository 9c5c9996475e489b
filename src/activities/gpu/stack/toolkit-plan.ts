// The toolkit restarts containerd when it comes and when it goes. A DaemonSet would start on all nodes at once, so its
// pods follow a node label, which moves on one node at a time, and only while the others are well.
import { byName, type DaemonSet, isNodeReady, nameOf, type Node, type Pod } from '../../../kube/objects.js';
import { TOOLKIT_LABEL, UNSETTLED } from '../../cluster/gpus/stack/components.js';
import { podsByNode, podsOf } from '../../cluster/workloads/daemon-sets.js';
import { isObserved } from '../../cluster/workloads/revisions.js';
import { planWindow, type Stage } from '../../ops/node-by-node.js';
import { Held } from '../../runtime/held.js';
import type { StackAction } from './actions.js';
import type { ComponentBlocker } from './readiness.js';

export interface ToolkitFacts {
  /** The config's name. */
  stack: string;
  daemonSet: DaemonSet;
  nodes: readonly Node[];
  pods: readonly Pod[];
  /** Whether the node should have the toolkit. */
  isWanted: (node: Node) => boolean;
  /** Why these nodes' toolkit pods are not all Ready. */
  check: (nodes: readonly Node[]) => ComponentBlocker | undefined;
  /** Nothing will happen, so every node's turn is planned at once. */
  dryRun: boolean;
  now: number;
}

export interface ToolkitPlan {
  actions: StackAction[];
  /** Since when the node that was changed last has been well. */
  well: Held;
  /** Nothing when every Ready node is as wanted. */
  blocker?: ComponentBlocker | undefined;
}

const holderOf = ({ metadata }: Node) => metadata.labels?.[TOOLKIT_LABEL];

function whyUnwell(
  { stack, daemonSet, pods, isWanted, check }: ToolkitFacts,
  node: Node,
): ComponentBlocker | undefined {
  const name = nameOf(node);
  if (!isNodeReady(node)) {
    return {
      waitReason: 'NodeReady',
      waitingFor: `${name} to be Ready after containerd's restart (if the node is gone permanently, remove its annotation ${UNSETTLED})`,
    };
  }
  if (holderOf(node) === stack) return isWanted(node) ? check([node]) : undefined;
  return podsByNode(podsOf(daemonSet, pods)).has(name)
    ? { waitReason: 'Deletion', waitingFor: `the toolkit to leave ${name}` }
    : undefined;
}

/** Takes the mark off the node that was changed last, once that has been well for long enough. */
function planSettling(facts: ToolkitFacts, node: Node, before: Held): ToolkitPlan {
  const name = nameOf(node);
  const problem = whyUnwell(facts, node);
  const well = before.observe(problem ? [] : [name], facts.now);
  const blocker = problem ?? {
    waitReason: 'Confirmation',
    waitingFor: `${name} to stay healthy after containerd's restart`,
  };
  const actions: StackAction[] = [{ type: 'trackToolkit', window: [node] }];
  if (!well.hasHeld(name, (facts.daemonSet.spec.minReadySeconds ?? 0) * 1000)) return { actions, well, blocker };
  return { actions: [...actions, { type: 'markSettled', node }], well, blocker };
}

export function planToolkit(facts: ToolkitFacts, well: Held): ToolkitPlan {
  const { stack, isWanted, check } = facts;
  const nodes = byName(facts.nodes);
  const admitted = nodes.filter((node) => holderOf(node) === stack);
  const leaving = admitted.filter((node) => !isWanted(node));
  const coming = nodes.filter((node) => isWanted(node) && holderOf(node) !== stack && isNodeReady(node));
  if (facts.dryRun) return { actions: [{ type: 'moveToolkit', nodes: [...leaving, ...coming], isWanted }], well };

  const unsettled = nodes.filter(({ metadata }) => metadata.annotations?.[UNSETTLED] === stack);
  // Nodes that another config has yet to leave are not ours to take.
  const waiting = [...leaving, ...coming.filter((node) => holderOf(node) === undefined)];
  const stageOf = (node: Node): Stage => (unsettled.includes(node) ? 'active' : 'waiting');
  const { active, starting } = planWindow([...unsettled, ...waiting], stageOf, 1);
  if (active[0]) return planSettling(facts, active[0], well);

  const idle: ToolkitPlan = { actions: [{ type: 'trackToolkit', window: [] }], well: new Held() };
  // A broken toolkit must not keep itself from being removed.
  const blocker = leaving.length > 0 ? undefined : check(admitted.filter(isNodeReady));
  if (blocker) return { ...idle, blocker };
  const [next] = starting;
  if (!next)
    return {
      ...idle,
      blocker: coming[0] && {
        waitReason: 'Deletion',
        waitingFor: `another stack's toolkit to leave ${nameOf(coming[0])}`,
      },
    };
  return {
    actions: [
      { type: 'trackToolkit', window: [next] },
      { type: 'moveToolkit', nodes: [next], isWanted },
    ],
    well: new Held(),
    blocker: { waitReason: 'Pods', waitingFor: `the toolkit to ${isWanted(next) ? 'reach' : 'leave'} ${nameOf(next)}` },
  };
}

/** How far the toolkit's restarts of containerd have come. Nothing when none is under way. */
export function restartsOf(
  stack: string,
  daemonSet: DaemonSet | undefined,
  nodes: readonly Node[],
): string | undefined {
  const unsettled = nodes.find(({ metadata }) => metadata.annotations?.[UNSETTLED] === stack);
  if (unsettled) return nameOf(unsettled);
  if (!daemonSet) return undefined;
  const { desiredNumberScheduled = 0, updatedNumberScheduled = 0, numberUnavailable = 0 } = daemonSet.status ?? {};
  const isRolling = !isObserved(daemonSet) || updatedNumberScheduled < desiredNumberScheduled || numberUnavailable > 0;
  return isRolling ? `${updatedNumberScheduled} updated` : undefined;
}
