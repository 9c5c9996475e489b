import { z } from 'zod';
import { parseJson } from '../../common/json.js';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { Failure } from '../../contracts/failures.js';
import { clip } from '../../contracts/text.js';
import { fullName, isFinished, isNodeReady, type Pod, Pods, statusesOf } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { defineState } from '../runtime/saved-state.js';
import { waitUntil } from '../runtime/wait.js';
import type { Attempt } from './activity.js';
import { pickEvidence } from './evidence.js';
import { hasStarted, type HostAccess, type HostCommand, HostPod } from './host-pod.js';
import { describeProblem, explainPod } from './pod-problem.js';
import { whereToRead } from './task-pods.js';

export interface HostTask<Result> extends HostAccess, HostCommand {
  /** Of the JSON that its script writes to /dev/termination-log. */
  result: z.ZodType<Result>;
  /** Throws if the task must not begin. It runs before the pod is created, and for as long as that is pending. */
  precondition?: () => Promise<void>;
  /** The task itself may silence the kubelet for a while. */
  outlastsKubelet?: true;
  /** For a step that no cancel stops: a cancel still takes the task back until it has started. */
  mayWithdraw?: boolean;
  /** The work is the host's. So a pod that is lost is replaced, and the new one watches on. */
  onlyWatches?: boolean;
  /** For a pod that has outlasted `limitSeconds`. */
  timedOut?: (pod: Pod) => Failure;
}

/** A higher code comes from a signal or from a lost container, which the task itself may cause. */
export const HIGHEST_OWN_EXIT_CODE = 128;

/** How often a pending task's precondition is checked, since no watch of the task covers it. */
export const PRECONDITION_MS = 2000;

export const isRefusedPrecondition = (error: unknown): error is Failure =>
  error instanceof Failure && (error.type === 'Unsafe' || error.type === 'Conflict');

export function hostTaskState<Result>({ name, node, result }: Pick<HostTask<Result>, 'name' | 'node' | 'result'>) {
  return defineState(
    `${name} on ${node}`,
    z.object({
      wasSeen: z.boolean().optional(),
      hasBegun: z.boolean().optional(),
      isWithdrawn: z.boolean().optional(),
      result: result.optional(),
    }),
  );
}

/** Asks the server whether it would admit the task, and starts nothing. */
export async function checkHostTask(
  attempt: Attempt,
  task: HostAccess & HostCommand,
  options: HostTaskOptions,
): Promise<void> {
  const host = await HostPod.of(attempt, task, options);
  await host.start(await host.commandFor(task), (pod) => attempt.writer.preview.create(Pods, pod));
}

export function endingsOf(pod: Pod) {
  return statusesOf(pod).flatMap(({ state }) => state?.terminated ?? []);
}

export function describeCrash({ exitCode, message: log = '' }: { exitCode: number; message?: string }): string {
  const [cause, end] = [pickEvidence(log), clip(log.slice(-900), 900) || 'nothing'];
  return `exit code ${exitCode}${cause && !end.endsWith(cause) ? `: ${cause}` : ''}. Its log ends: ${end}`;
}

/** Whether something has ended the pod from outside. One that its kubelet has not admitted would fare no better again. */
function isLost(pod: Pod, hasBegun: boolean): boolean {
  const isOwnFailure = endingsOf(pod).some(({ exitCode }) => exitCode > 0 && exitCode <= HIGHEST_OWN_EXIT_CODE);
  return hasBegun && pod.status?.phase === 'Failed' && !isOwnFailure;
}

function resultOf<Result>(pod: Pod, task: HostTask<Result>, host: HostPod): Result {
  if (task.timedOut && pod.status?.reason === 'DeadlineExceeded' && hasStarted(pod)) throw task.timedOut(pod);
  const endings = endingsOf(pod);
  const crash = endings.find(({ exitCode }) => exitCode !== 0);
  // The container runtime's own words hold none of the user's output.
  if (crash && task.forUser && crash.reason !== 'StartError')
    throw host.failed(`exit code ${crash.exitCode}. ${whereToRead(pod)}`);
  if (crash) throw host.failed(describeCrash(crash));
  if (pod.status?.phase !== 'Succeeded') throw host.failed(pod.status?.message ?? 'the kubelet ended it');
  const result = task.result.safeParse(parseJson(endings.at(-1)?.message ?? ''));
  if (!result.success) throw host.failed('it left no result');
  return result.data;
}

/**
 * Runs a script on a node, once, however often the step is retried: a retry adopts the pod, and the result is stored
 * before the pod goes. After a failure or a cancel, the workflow's clean-up lets the pod finish and removes it.
 */
async function runOnce<Result>(
  attempt: Attempt,
  task: HostTask<Result>,
  options: HostTaskOptions,
  { create, onlyLooks = false }: { create: (pod: Pod) => Promise<unknown>; onlyLooks?: boolean },
): Promise<Result> {
  const host = await HostPod.of(attempt, task, options);
  const state = attempt.state.get(hostTaskState(task), {});
  await attempt.requestCleanUp();
  // Other steps of the run may be probing other nodes.
  await host.pods.removeLeftovers(onlyLooks ? task.node : undefined);
  async function start(): Promise<void> {
    if (!state.hasBegun) await task.precondition?.();
    await host.start(await host.commandFor(task), create, { mustFinish: true });
  }
  if (!state.wasSeen && !(task.mayWithdraw && (await host.withdrawIfUnwanted(undefined, state)))) await start();

  return waitUntil(attempt, host.queries, async ({ pods: [pod], events, nodes: [node] }) => {
    const mayWithdraw =
      task.mayWithdraw && !state.hasBegun && (state.isWithdrawn === true || pod?.status?.phase === 'Pending');
    const withdrawal = mayWithdraw && (await host.withdrawIfUnwanted(pod, state));
    if (withdrawal) return withdrawal;
    if (!pod && state.result !== undefined) return { done: state.result };
    if (!pod && !task.onlyWatches) throw host.failed('someone deleted its pod');
    state.wasSeen = true;
    state.hasBegun ||= hasStarted(pod);
    if (!pod || (task.onlyWatches && isLost(pod, state.hasBegun))) {
      await attempt.checkpoint();
      await (pod ? host.discard(pod) : start());
      return { waitReason: 'HostTask', waitingFor: `a new pod for the task ${task.name} on ${task.node}` };
    }
    if (isFinished(pod)) {
      state.result = resultOf(pod, task, host);
      await attempt.checkpoint();
      await host.pods.remove([pod]);
      return { waitReason: 'Deletion', waitingFor: `the pod ${fullName(pod.metadata)} to be deleted` };
    }
    const isGuarded = task.precondition && !state.hasBegun && pod.status?.phase === 'Pending';
    if (isGuarded)
      await task.precondition?.().catch((error: unknown) => {
        // Waiting would let the pod start. The clean-up of the failed step removes it.
        throw isRefusedPrecondition(error) ? new Failure(error.type, error.reason, error.message) : error;
      });
    if (!task.outlastsKubelet) await host.requireLiveNode(pod, node);
    const problem = explainPod(pod, events);
    if (problem?.isFinal) throw host.failed(problem.detail);
    const detail = node && isNodeReady(node) ? describeProblem(problem) : 'the node is not Ready';
    const recheckMs = isGuarded ? PRECONDITION_MS : undefined;
    return { waitReason: 'HostTask', waitingFor: `the task ${task.name} on ${task.node} (${detail})`, recheckMs };
  });
}

/** Runs a task that changes its host. `client` is the one that `writer.perform` hands out for that change. */
export function runHostTask<Result>(
  attempt: Attempt,
  client: KubeWriter,
  task: HostTask<Result>,
  options: HostTaskOptions,
): Promise<Result> {
  return runOnce(attempt, task, options, {
    create: (pod) => client.create(Pods, pod, { isHarmful: Boolean(task.precondition) }),
  });
}

/** Runs a task that only looks at its host, in a dry run too. */
export function probeHost<Result>(attempt: Attempt, task: HostTask<Result>, options: HostTaskOptions): Promise<Result> {
  return runOnce(attempt, task, options, { create: (pod) => attempt.writer.createReadOnlyPod(pod), onlyLooks: true });
}

/** Drops a task's stored result, once something else shows that it ran. A heartbeat must stay small at 5,000 nodes. */
export function forgetHostTask({ state }: Attempt, task: HostTask<unknown>): void {
  state.forget(hostTaskState(task));
}
