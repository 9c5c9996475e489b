// Changes the driver of nodes through KMM's labels. driver-modules.ts says how those work.
import { Failure, WITHDRAWN } from '../../../contracts/failures.js';
import { NODE_WORKFLOW } from '../../../contracts/maintenance.js';
import { few } from '../../../contracts/text.js';
import { isCordoned, nameOf, type Node, type Pod, Pods } from '../../../kube/objects.js';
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
import { requireDriverImage, requireUpgradable } from '../../cluster/gpus/stack/driver-need.js';
import { requireRecord } from '../../cluster/gpus/stack/record.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { keepLock, requireReadyForAction } from '../../cluster/nodes/action-guards.js';
import { nodeQuery } from '../../cluster/nodes/choose-nodes.js';
import { nodeGone } from '../../cluster/nodes/deletion.js';
import { runOnHost } from '../../cluster/nodes/host-command.js';
import {
  amendRecord,
  ownRecordOf,
  requireNode,
  stepInput,
  type StepInput,
} from '../../cluster/nodes/maintenance-step.js';
import { type Attempt, defineActivity } from '../../ops/activity.js';
import { type Verdict, waitUntil } from '../../runtime/wait.js';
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

/** The node's next labels. KMM must have unloaded the old driver before the host's command, or a second Module's load. */
function nextLabels(spec: StackSpec, node: Node, hasRunCommand: boolean): Record<string, string | null> | 'command' {
  const { module, version = '', hostCommand } = spec.driver ?? {};
  const { wanted, ready } = labelsOf(spec, module);
  const { labels = {} } = node.metadata;
  const isLeaving = module === 'kmod' && isOnPrevious(spec, node);
  if (isLeaving && (labels[PREVIOUS_LABEL] !== LEAVING || labelsOf(spec).ready in labels))
    return { [PREVIOUS_LABEL]: LEAVING };
  if (hostCommand && !hasRunCommand && labels[wanted] !== version)
    return wanted in labels || ready in labels ? { [wanted]: null } : 'command';
  return { ...(isLeaving && { [PREVIOUS_LABEL]: null }), [wanted]: version };
}

export type DriverMove =
  | { do: 'taint' | 'command' | 'finish' }
  | { do: 'label'; labels: Record<string, string | null> }
  | { do: 'stop'; pods: Pod[] }
  | { do: 'wait'; waitingFor: string };

/** `pods` are the stack's own on that node. */
export function planDriverMove(spec: StackSpec, node: Node, pods: readonly Pod[], hasRunCommand = false): DriverMove {
  const { module, version } = spec.driver ?? {};
  const { labels = {} } = node.metadata;
  const next = nextLabels(spec, node, hasRunCommand);
  const isLabelled =
    next !== 'command' && Object.entries(next).every(([key, value]) => (labels[key] ?? null) === value);
  const isLeaving =
    (module === 'kmod' && isOnPrevious(spec, node)) || labels[labelsOf(spec, module).wanted] !== version;
  const { accepted, ready } = labelsOf(spec, module);
  if (isLabelled && !isLeaving && labels[accepted] === version && ready in labels) return { do: 'finish' };
  if (!hasUpgradeTaint(node)) return { do: 'taint' };
  // The toolkit holds no device open, and its restart would restart containerd.
  const holders = pods.filter((pod) => componentOf(pod) !== 'toolkit');
  const running = holders.filter(({ metadata }) => !metadata.deletionTimestamp);
  if (running.length > 0) return { do: 'stop', pods: running };
  if (holders.length > 0) return { do: 'wait', waitingFor: `${few(holders.map(nameOf))} to stop` };
  if (next === 'command') return { do: 'command' };
  if (!isLabelled) return { do: 'label', labels: next };
  return { do: 'wait', waitingFor: `KMM to ${isLeaving ? 'unload the old driver' : `load the driver ${version}`}` };
}

/** KMM would never load the driver there, and no cancel ends the wait for that. */
function requireSelected(spec: StackSpec, node: Node): void {
  if (selects(spec, node)) return;
  const message = `${nameOf(node)} no longer matches the nodeSelector of ${spec.name}. Restore its labels, then run again`;
  throw new Failure('Conflict', 'Reverted', message);
}

/** Takes a drained node toward the driver of the stack's record. It stops where the host's command is due. */
function changeDriver(attempt: Attempt, input: StepInput, stack: StackSpec, hasRunCommand: boolean) {
  const { node: name } = input;
  const labelSelector = `${STACK_LABEL}=${stack.name}`;
  const queries = {
    nodes: nodeQuery({ nodes: [name] }),
    pods: { kind: Pods, namespace: stack.namespace, labelSelector, fieldSelector: `spec.nodeName=${name}` },
  };
  return waitUntil(
    attempt,
    queries,
    async ({ nodes: [node], pods }): Promise<Verdict<{ node: Node; isLoaded: boolean }>> => {
      if (!node) throw nodeGone(name);
      const { spec } = await requireRecord(attempt.kube, stack.name);
      requireUpgradable(spec);
      requireSelected(spec, node);
      // The image was checked, and the command may have run, for the version that the step began with.
      if (spec.driver?.version !== stack.driver?.version)
        throw new Failure(
          'Conflict',
          'RecordChanged',
          `Another run changed the driver version of ${stack.name} during the turn of ${name}`,
        );
      const move = planDriverMove(spec, node, pods, hasRunCommand);
      if (move.do === 'finish') await setUpgradeTaint(attempt, [node], false);
      if (move.do === 'finish' || move.do === 'command') return { done: { node, isLoaded: move.do === 'finish' } };
      const advice =
        "Read the logs of KMM's worker pods. The old driver cannot be unloaded while any pod uses the GPUs, including a DaemonSet's pod";
      if (move.do === 'wait') return { waitReason: 'Driver', waitingFor: `${move.waitingFor} on ${name}`, advice };

      await requireReadyForAction(attempt, input);
      if (move.do === 'taint') await setUpgradeTaint(attempt, [node], true);
      if (move.do === 'stop')
        await attempt.writer.delete(Pods, move.pods, { detail: 'it keeps the old driver in use' });
      // An uncordon since the check above makes this write fail.
      if (move.do === 'label') await setLabels(attempt, [node], (live) => (isCordoned(live) ? move.labels : {}));
      return { waitReason: 'Driver', waitingFor: `the driver to change on ${name}`, advice };
    },
  );
}

export const loadDriver = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, action } = input;
  await keepLock(attempt, input);
  const driverOf = action.driver?.stack ?? '';
  const { spec } = await requireRecord(attempt.kube, driverOf);
  const { version, hostCommand = [] } = spec.driver ?? {};
  const first = await requireNode(attempt, name);
  requireSelected(spec, first);
  // The record may have changed while the node waited for its jobs.
  if (!hasUpgradeTaint(first)) await requireDriverImage(attempt, driverOf, first, input.hostTask);
  // No cancel stops this step, and the pull may have taken minutes.
  if (!ownRecordOf(attempt, first).hasBegun && (await attempt.ancestry.isUnwanted()))
    throw new Failure('Conflict', WITHDRAWN, `The driver change on ${name} was withdrawn before it began`);
  await amendRecord(attempt, first, { hasBegun: true, driverOf });
  const { node, isLoaded } = await changeDriver(attempt, input, spec, false);
  if (!isLoaded) {
    const command = ['env', `DRIVER_VERSION=${version}`, ...hostCommand];
    const change = { action: 'configured', kind: 'Host', name, detail: 'run driver.hostCommand' } as const;
    await attempt.writer.perform(change, (client) =>
      runOnHost(attempt, client, input, { command, node, mayWithdraw: false }),
    );
    attempt.deadline.renew();
    await changeDriver(attempt, input, spec, true);
  }
  return { summary: `KMM has loaded the driver ${version} on ${name}` };
});
