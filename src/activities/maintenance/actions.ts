import { z } from 'zod';
import { Failure, WITHDRAWN } from '../../contracts/failures.js';
import type { NodeAction, UserTask } from '../../contracts/maintenance.js';
import type { Change } from '../../contracts/report.js';
import { isNodeReady, isReporting, type Node, Nodes, type Pod } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { lacksDriver, requireDriverImage } from '../cluster/gpus/stack/driver-need.js';
import { jobsOn, keepLock, requireReadyForAction } from '../cluster/nodes/action-guards.js';
import { findMismatch } from '../cluster/nodes/expectations.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { allotSeconds, commandTimedOut, hostCommandTask, runOnHost } from '../cluster/nodes/host-command.js';
import {
  amendRecord,
  isDoneBy,
  mayGiveTurnBack,
  mustWaitFor,
  ownRecordOf,
  requireNode,
  stepInput,
  type StepInput,
} from '../cluster/nodes/maintenance-step.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { handOver } from '../ops/hand-over.js';
import type { HostAccess, HostCommand } from '../ops/host-pod.js';
import { probeHost, runHostTask } from '../ops/host-task.js';
import { release } from '../ops/lock.js';
import { whereToRead } from '../ops/task-pods.js';
import type { Blocker } from '../runtime/progress.js';
import { protocolOf } from './controllers/ask.js';

type Task = HostAccess & HostCommand;

const scriptOf = (name: string) => new URL(`${name}.sh`, import.meta.url);
const bootIdOf = ({ status }: Node) => status?.nodeInfo?.bootID ?? '';

function describeAction({ run, driver, manual, gpuOperatorDriver, mig }: NodeAction): string {
  if (run) return `run the command${run.reboot ? ', and reboot' : ''}`;
  if (driver) return `load the driver of ${driver.stack}`;
  if (gpuOperatorDriver) return 'have the GPU Operator upgrade the driver';
  if (mig) return `set the MIG layout ${mig.config}`;
  return manual ? 'manual work' : 'reboot';
}

export function changeOf(name: string, action: NodeAction): Change {
  return { action: 'configured', kind: 'Host', name, detail: describeAction(action) };
}

export function rebootTask(node: string, bootId: string): Task {
  return {
    name: 'reboot',
    node,
    mounts: [],
    isDrained: true,
    entersHost: true,
    script: scriptOf('reboot'),
    args: [bootId],
  };
}

export function userTask(node: string, task: UserTask): Task {
  if (task.onHost) return hostCommandTask(node, task);
  const { image, command: args, privileged: isPrivileged = false, imagePullSecrets: pullSecrets } = task;
  return {
    name: 'run',
    node,
    mounts: [],
    isDrained: true,
    forUser: { image, isPrivileged, pullSecrets },
    script: undefined,
    args,
  };
}

async function requiresReboot(attempt: Attempt, { node, hostTask }: StepInput): Promise<boolean> {
  const result = z.object({ required: z.boolean().nullable() });
  const task = { name: 'check-reboot', node, mounts: [], script: scriptOf('check-reboot'), args: [], result };
  const { required } = await probeHost(attempt, { ...task, entersHost: true }, hostTask);
  if (required !== null) return required;
  const message = `Cannot tell whether ${node} requires a reboot: the node has none of dpkg, zypper and needs-restarting. Leave onlyIfRequired out`;
  throw new Failure('Unsupported', 'NoSentinel', message);
}

async function needsAction(attempt: Attempt, node: Node, input: StepInput): Promise<boolean> {
  const { expect, action } = input;
  const mismatch = expect && findMismatch(node, expect);
  const protocol = protocolOf(action);
  // Only that action's own end proves what another controller has done.
  if (protocol && whyUnproved(node)) return true;
  if (expect && !mismatch) return false;
  const { driver, reboot } = action;
  const isDue = driver
    ? await lacksDriver(attempt, driver.stack, node)
    : (protocol?.isNeeded(node) ?? (!(reboot && reboot.onlyIfRequired) || (await requiresReboot(attempt, input))));
  if (isDue && driver) await requireDriverImage(attempt, driver.stack, node, input.hostTask);
  if (isDue || !mismatch) return isDue;
  const why = driver ? "has the stack's driver already" : (protocol?.whyNotNeeded ?? 'does not require a reboot');
  throw new Failure(
    'Unhealthy',
    'NotAsExpected',
    `${mismatch.detail}. The node ${why}, so the action would not change that`,
  );
}

/** A node that an earlier run left unproved needs its proof, even if the action has had its effect. */
export const checkNeed = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, series } = input;
  const node = await attempt.kube.find(Nodes, { name });
  // The next step says what becomes of such a node.
  const isOutOfReach = !node || !isReporting(node) || isDoneBy(node, series);
  if (isOutOfReach || (await needsAction(attempt, node, input)))
    return { need: 'action' as const, summary: `${name} needs the action` };
  if (whyUnproved(node)) return { need: 'proof' as const, summary: `${name} only needs to be verified` };
  return { need: 'none' as const, summary: `${name} does not need the action` };
});

/** Performs a task. One that is withdrawn has changed nothing, and the Node's record then says so. */
async function perform(
  attempt: Attempt,
  change: Change,
  task: (client: KubeWriter) => Promise<unknown>,
): Promise<void> {
  try {
    await attempt.writer.perform(change, task);
  } catch (error) {
    if (!(error instanceof Failure) || error.reason !== WITHDRAWN) throw error;
    attempt.writer.retract(change, 'withdrawn before it started');
    await amendRecord(attempt, await requireNode(attempt, change.name), {
      hasBegun: undefined,
      bootId: undefined,
      taskRunId: undefined,
    });
    throw error;
  }
}

async function runInPod(attempt: Attempt, client: KubeWriter, input: StepInput, given: UserTask): Promise<void> {
  const task = {
    ...userTask(input.node, given),
    limitSeconds: allotSeconds(attempt),
    timedOut: (pod: Pod) => commandTimedOut(attempt, input.node, whereToRead(pod)),
    result: z.unknown().transform(() => ({})),
    outlastsKubelet: true as const,
    mayWithdraw: true,
    precondition: () => requireReadyForAction(attempt, input),
  };
  await runHostTask(attempt, client, task, input.hostTask);
}

export const runTask = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, action } = input;
  const { run: task } = action;
  await keepLock(attempt, input);
  const node = await requireNode(attempt, name);
  const summary = `The command has run on ${name}`;
  const { hasRunTask, taskRunId } = ownRecordOf(attempt, node);
  if (!task || hasRunTask) return { summary };
  const runId = attempt.context.info.workflowExecution?.runId;
  await amendRecord(attempt, node, { hasBegun: true, taskRunId: runId });
  const wasReset = taskRunId !== undefined && taskRunId !== runId;
  // Only the node can tell how a command has ended, and only of one that its systemd ran.
  if (wasReset && (!task.onHost || attempt.hasFormerDefaults)) {
    const message = `The run was reset during the command on ${name}, so the command may have run. Check the node. A retry runs the command`;
    throw new Failure('Conflict', 'TaskInterrupted', message);
  }

  await perform(attempt, { ...changeOf(name, action), detail: 'run the command' }, (client) =>
    task.onHost
      ? runOnHost(attempt, client, input, { ...task, node, mayWithdraw: !wasReset })
      : runInPod(attempt, client, input, task),
  );
  await amendRecord(attempt, node, { hasRunTask: true });
  return { summary };
});

export const reboot = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, hostTask } = input;
  await keepLock(attempt, input);
  const first = await requireNode(attempt, name);
  // On the Node, and before the task, so that not even a reset of the run reboots it twice.
  const { bootId = bootIdOf(first), hasRunTask } = ownRecordOf(attempt, first);
  if (!bootId)
    throw new Failure('Unsupported', 'NoBootId', `${name} reports no boot id, so Slipway could not confirm a reboot`);
  await amendRecord(attempt, first, { hasBegun: true, bootId });

  const hasRun = (node: Node) => bootIdOf(node) !== bootId;
  // A kubelet reports its boot id and its conditions in one write, so Ready is then the new boot's.
  function awaited(node: Node): Blocker | undefined {
    const advice = "Check the machine's console";
    if (!hasRun(node)) return { waitReason: 'Boot', waitingFor: `${name} to boot`, advice };
    return isNodeReady(node) ? undefined : { waitReason: 'NodeReady', waitingFor: `${name} to be Ready`, advice };
  }
  const task = {
    ...rebootTask(name, bootId),
    precondition: () => requireReadyForAction(attempt, input),
    // After a command, the reboot is the rest of an action that has begun.
    mayWithdraw: !hasRunTask,
    hasRun,
    awaited,
  };
  await perform(attempt, changeOf(name, { reboot: {} }), (client) => handOver(attempt, client, task, hostTask));
  return { summary: `${name} has a new boot id, and is Ready` };
});

/** Each action checks again. This step is where a wait for that happens, since a cancel can still end it. */
export const checkNode = defineActivity(stepInput, async (attempt, input) => {
  const jobs = mayGiveTurnBack(input) ? await jobsOn(attempt, input) : [];
  // A reset may have come in the middle of the action.
  const isLate = jobs.length > 0 && !ownRecordOf(attempt, await requireNode(attempt, input.node)).hasBegun;
  const ending = isLate ? mustWaitFor(describeJobs(jobs)) : undefined;
  if (!ending) await requireReadyForAction(attempt, input);
  await attempt.ancestry.requireWanted();
  return { ending, summary: ending?.detail ?? `${input.node} is cordoned and empty` };
});

/** A wait for a person never holds the lock. The node's claim keeps other critical nodes from their turns. */
export const handOverNode = defineActivity(stepInput, async (attempt, input) => {
  await amendRecord(attempt, await requireNode(attempt, input.node), {
    hasBegun: true,
    awaitsPerson: !input.isCritical,
  });
  await requireReadyForAction(attempt, input);
  if (input.isCritical) await release(attempt);
  return { summary: `${input.node} is ready for the manual work` };
});
