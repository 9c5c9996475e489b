// For a task that may take its own pod down: a reboot, or a restart of the service that runs the kubelet.
import { z } from 'zod';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { Failure } from '../../contracts/failures.js';
import { isReporting, type Node, type Pod, Pods } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import type { Blocker } from '../runtime/progress.js';
import { defineState } from '../runtime/saved-state.js';
import { waitUntil } from '../runtime/wait.js';
import type { Attempt } from './activity.js';
import { quote } from './evidence.js';
import { hasStarted, type HostAccess, type HostCommand, HostPod } from './host-pod.js';
import {
  describeCrash,
  endingsOf,
  HIGHEST_OWN_EXIT_CODE,
  isRefusedPrecondition,
  PRECONDITION_MS,
} from './host-task.js';
import { describeProblem, explainPod } from './pod-problem.js';

/** EX_TEMPFAIL: the script has done nothing, and its termination message says what it must wait for. */
const NOT_YET = 75;
const TRY_AGAIN_MS = 5000;

export interface HandOver extends HostAccess, HostCommand {
  /** Throws if the task must not begin. It runs before the pod is created, and for as long as that is pending. */
  precondition: () => Promise<void>;
  /** For a step that no cancel stops: a cancel still takes the task back until it has started. */
  mayWithdraw?: boolean;
  /** Whether the node shows that the task has run, which its pod may never report. */
  hasRun: (node: Node) => boolean;
  /** What is still missing once the task has begun. Nothing when it is over. */
  awaited: (node: Node, pod: Pod | undefined) => Blocker | undefined;
}

export const handOverState = ({ name, node }: Pick<HostAccess, 'name' | 'node'>) =>
  defineState(
    `${name} handed to ${node}`,
    z.object({ hasBegun: z.boolean().optional(), isWithdrawn: z.boolean().optional() }),
  );

function whyRefused(pod: Pod): string | undefined {
  const crash = endingsOf(pod).find(({ exitCode }) => exitCode > 0 && exitCode <= HIGHEST_OWN_EXIT_CODE);
  if (crash) return describeCrash(crash);
  // The kubelet has not admitted it. One that it ends in a shutdown has another reason.
  const isRejected = !hasStarted(pod) && /^(OutOf|Evicted)/.test(pod.status?.reason ?? '');
  return isRejected ? pod.status?.message : undefined;
}

/** Hands work to a host, once, and waits for its effect. `client` is the one that `writer.perform` hands out. */
export async function handOver(
  attempt: Attempt,
  client: KubeWriter,
  task: HandOver,
  options: HostTaskOptions,
): Promise<void> {
  const host = await HostPod.of(attempt, task, options);
  const state = attempt.state.get(handOverState(task), {});
  await attempt.requestCleanUp();
  await host.pods.removeLeftovers();
  let deferral: { waitingFor: string; until: number } | undefined;

  await waitUntil(attempt, host.queries, async ({ pods: [pod], events, nodes: [node] }) => {
    if (!node) throw new Failure('NotFound', 'NodeGone', `The Node is gone: someone deleted ${task.node}`);
    const notYet = pod && !task.hasRun(node) && endingsOf(pod).find(({ exitCode }) => exitCode === NOT_YET);
    if (notYet) {
      state.hasBegun = false;
      await attempt.checkpoint();
      await host.discard(pod);
      deferral = {
        waitingFor: `${quote(notYet.message ?? '')}, on ${task.node}`,
        until: performance.now() + TRY_AGAIN_MS,
      };
    }
    const deferred =
      deferral &&
      ({ waitReason: 'Inhibitor', waitingFor: deferral.waitingFor, advice: 'Let that program finish' } as const);
    if (deferred && notYet) return deferred;
    const mayWithdraw =
      task.mayWithdraw &&
      !state.hasBegun &&
      !task.hasRun(node) &&
      (state.isWithdrawn === true || (pod?.status?.phase ?? 'Pending') === 'Pending');
    const withdrawal = mayWithdraw && (await host.withdrawIfUnwanted(pod, state));
    if (withdrawal) return withdrawal;
    const refusal = pod && !task.hasRun(node) && whyRefused(pod);
    if (refusal) throw host.failed(refusal);
    state.hasBegun ||= task.hasRun(node) || (pod !== undefined && pod.status?.phase !== 'Pending');
    if (state.hasBegun) return task.awaited(node, pod) ?? { done: undefined };
    const pauseMs = (deferral?.until ?? 0) - performance.now();
    if (deferred && pauseMs > 0) return { ...deferred, recheckMs: Math.min(pauseMs, PRECONDITION_MS) };
    if (!isReporting(node))
      return {
        waitReason: 'NodeReady',
        waitingFor: `the kubelet of ${task.node} to report`,
        advice: 'Check the machine',
        pollMs: PRECONDITION_MS,
      };

    await task.precondition().catch(async (error: unknown) => {
      // A pod that is still pulling its image would start all the same.
      if (pod && isRefusedPrecondition(error)) await host.discard(pod);
      throw error;
    });
    if (!pod) await host.start(await host.commandFor(task), (own) => client.create(Pods, own, { isHarmful: true }));
    const problem = pod && explainPod(pod, events);
    if (problem?.isFinal) throw host.failed(problem.detail);
    const detail = pod ? describeProblem(problem) : 'its pod is being created';
    return {
      waitReason: 'HostTask',
      waitingFor: `the task ${task.name} on ${task.node} (${detail})`,
      recheckMs: PRECONDITION_MS,
      ...deferred,
    };
  });
  // Without its pod, only the saved state keeps a retry from handing the work over again.
  await attempt.checkpoint();
  await host.discardAll();
}
