// Changes the driver of nodes through KMM's labels. driver-modules.ts says how those work.
import { Failure } from '../../../contracts/failures.js';
import { NODE_WORKFLOW } from '../../../contracts/maintenance.js';
import { few } from '../../../contracts/text.js';
import { nameOf, type Node, type Pod, Pods } from '../../../kube/objects.js';
import { componentOf, objectQueries, STACK_LABEL, type StackAddress } from '../../cluster/gpus/stack/components.js';
import {
  findUnversioned,
  hasUpgradeTaint,
  isOnPrevious,
  labelsOf,
  LEAVING,
  type Module,
  PREVIOUS_LABEL,
  runsOnNode,
} from '../../cluster/gpus/stack/driver-modules.js';
import { requireUpgradable } from '../../cluster/gpus/stack/driver-need.js';
import { requireRecord } from '../../cluster/gpus/stack/record.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { keepLock, requireReadyForAction } from '../../cluster/nodes/action-guards.js';
import { nodeQuery } from '../../cluster/nodes/choose-nodes.js';
import { amendRecord, requireNode, stepInput } from '../../cluster/nodes/maintenance-step.js';
import { type Attempt, defineActivity } from '../../ops/activity.js';
import { waitUntil } from '../../runtime/wait.js';
import { setLabels, setUpgradeTaint } from './actions.js';

export async function listModules({ kube }: Attempt, stack: StackAddress): Promise<Module[]> {
  return (await kube.list(objectQueries(stack).modules)) as Module[];
}

/** A new driver goes node by node or not at all. `canCaller` says whether the caller can run that maintenance. */
export function requireNodeByNode(spec: StackSpec, canCaller = false): void {
  requireUpgradable(spec);
  if (canCaller) return;
  const message = `Cannot upgrade the driver node by node. Run the workflow deployGpuStack, on a Temporal worker that also has maintainNodes and ${NODE_WORKFLOW}`;
  throw new Failure('Unsupported', 'NoMaintenanceWorkflow', message);
}

/** Labels the old Module's nodes before it begins to select by that label, or KMM would unload them all. */
export async function keepOnPrevious(
  attempt: Attempt,
  spec: StackSpec,
  modules: Module[],
  nodes: Node[],
): Promise<void> {
  const old = spec.driver?.previous && findUnversioned(modules);
  if (!old || PREVIOUS_LABEL in old.spec.selector) return;
  const own = nodes.filter((node) => runsOnNode(old, node) && selects(spec, node));
  await setLabels(attempt, own, () => ({ [PREVIOUS_LABEL]: spec.name }));
}

/** The node's next labels. The old Module's driver must be unloaded before the new Module may load its own. */
function nextLabels(spec: StackSpec, node: Node): Record<string, string | null> {
  const { module, version = '' } = spec.driver ?? {};
  const { wanted } = labelsOf(spec, module);
  const { labels = {} } = node.metadata;
  if (module !== 'kmod' || !isOnPrevious(spec, node)) return { [wanted]: version };
  const isUnloaded = labels[PREVIOUS_LABEL] === LEAVING && !(labelsOf(spec).ready in labels);
  return isUnloaded ? { [PREVIOUS_LABEL]: null, [wanted]: version } : { [PREVIOUS_LABEL]: LEAVING };
}

export type DriverMove =
  { do: 'taint' | 'label' | 'finish' } | { do: 'stop'; pods: Pod[] } | { do: 'wait'; waitingFor: string };

/** `pods` are the stack's own on that node. */
export function planDriverMove(spec: StackSpec, node: Node, pods: readonly Pod[]): DriverMove {
  const { module, version } = spec.driver ?? {};
  const { labels = {} } = node.metadata;
  const isLabelled = Object.entries(nextLabels(spec, node)).every(([key, value]) => (labels[key] ?? null) === value);
  const isLeaving = module === 'kmod' && isOnPrevious(spec, node);
  const { accepted, ready } = labelsOf(spec, module);
  if (isLabelled && !isLeaving && labels[accepted] === version && ready in labels) return { do: 'finish' };
  if (!hasUpgradeTaint(node)) return { do: 'taint' };
  // The toolkit holds no device open, and its restart would restart containerd.
  const holders = pods.filter((pod) => componentOf(pod) !== 'toolkit');
  const running = holders.filter(({ metadata }) => !metadata.deletionTimestamp);
  if (running.length > 0) return { do: 'stop', pods: running };
  if (holders.length > 0) return { do: 'wait', waitingFor: `${few(holders.map(nameOf))} to stop` };
  if (!isLabelled) return { do: 'label' };
  return { do: 'wait', waitingFor: `KMM to ${isLeaving ? 'unload the old driver' : `load the driver ${version}`}` };
}

/** Gives one drained node the driver of the stack's record, and returns its version. */
async function changeDriver(attempt: Attempt, stack: string, name: string, precondition: () => Promise<void>) {
  const { namespace } = (await requireRecord(attempt.kube, stack)).spec;
  const queries = {
    nodes: nodeQuery({ nodes: [name] }),
    pods: { kind: Pods, namespace, labelSelector: `${STACK_LABEL}=${stack}`, fieldSelector: `spec.nodeName=${name}` },
  };
  return waitUntil(attempt, queries, async ({ nodes: [node], pods }) => {
    if (!node) throw new Failure('NotFound', 'NodeGone', `The Node is gone: someone deleted ${name}`);
    const { spec } = await requireRecord(attempt.kube, stack);
    requireUpgradable(spec);
    const move = planDriverMove(spec, node, pods);
    if (move.do === 'finish') {
      await setUpgradeTaint(attempt, [node], false);
      return { done: spec.driver?.version };
    }
    const advice =
      "Read the logs of KMM's worker pods. The old driver cannot be unloaded while any pod uses the GPUs, including a DaemonSet's pod";
    if (move.do === 'wait') return { waitReason: 'Driver', waitingFor: `${move.waitingFor} on ${name}`, advice };

    await precondition();
    if (move.do === 'taint') await setUpgradeTaint(attempt, [node], true);
    if (move.do === 'stop') await attempt.writer.delete(Pods, move.pods, { detail: 'it keeps the old driver in use' });
    // An uncordon since the check above makes this write fail.
    if (move.do === 'label')
      await setLabels(attempt, [node], (live) => (live.spec?.unschedulable ? nextLabels(spec, live) : {}));
    return { waitReason: 'Driver', waitingFor: `the driver to change on ${name}`, advice };
  });
}

export const loadDriver = defineActivity(stepInput, async (attempt, input) => {
  const { node, action } = input;
  await keepLock(attempt, input);
  const driverOf = action.driver?.stack ?? '';
  await amendRecord(attempt, await requireNode(attempt, node), { hasBegun: true, driverOf });
  const version = await changeDriver(attempt, driverOf, node, () => requireReadyForAction(attempt, input));
  return { summary: `KMM has loaded the driver ${version} on ${node}` };
});
