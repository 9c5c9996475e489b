import { readFile } from 'node:fs/promises';
import type { z } from 'zod';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { Failure } from '../../contracts/failures.js';
import { clip } from '../../contracts/text.js';
import { parseJson } from '../../kube/answers.js';
import {
  type Container,
  Events,
  fullName,
  isFinished,
  isNodeReady,
  Nodes,
  type Pod,
  type PodSpec,
} from '../../kube/objects.js';
import { judgePending } from '../gpu/verify-pod.js';
import type { Step } from './step.js';
import { TaskPods } from './task-pods.js';
import { waitUntil } from './wait.js';

export interface HostTask<Result> {
  /** Part of the pod's name. */
  name: string;
  node: string;
  /** A shell script. It writes its result, as JSON, to /dev/termination-log. */
  script: URL;
  /** Values reach the script only as these arguments. */
  args: string[];
  /** Host directories, mounted where they are on the host. */
  mounts: { path: string; writable?: true }[];
  hostNetwork?: true;
  /** A program of the node's own, to run before the script. */
  first?: { image: string; command: string[] };
  result: z.ZodType<Result>;
}

/** The kubelet would expand $(NAME) and halve $$. */
const literal = (words: readonly string[]) => words.map((word) => word.replaceAll('$', '$$$$'));

async function podSpecOf(
  { node, script, name, args, mounts, hostNetwork, first }: HostTask<unknown>,
  image: string,
): Promise<PodSpec> {
  const container = (own: { name: string; image: string; command: string[] }): Container => ({
    ...own,
    command: literal(own.command),
    imagePullPolicy: 'IfNotPresent',
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: mounts.map(({ path, writable }, index) => ({
      name: `host-${index}`,
      mountPath: path,
      readOnly: !writable,
    })),
    securityContext: {
      runAsUser: 0,
      allowPrivilegeEscalation: false,
      readOnlyRootFilesystem: true,
      capabilities: { drop: ['ALL'] },
    },
  });
  return {
    nodeName: node,
    hostNetwork,
    tolerations: [{ operator: 'Exists' }],
    initContainers: first && [container({ name: 'first', ...first })],
    containers: [
      container({ name: 'task', image, command: ['sh', '-c', await readFile(script, 'utf8'), name, ...args] }),
    ],
    volumes: mounts.map(({ path, writable }, index) => ({
      name: `host-${index}`,
      hostPath: { path, type: writable ? 'DirectoryOrCreate' : 'Directory' },
    })),
  };
}

async function start(
  step: Step,
  task: HostTask<unknown>,
  { namespace, image }: HostTaskOptions,
  dryRun: boolean,
): Promise<void> {
  const pods = new TaskPods(step, namespace);
  try {
    await pods.start(pods.nameFor(task.name, task.node), await podSpecOf(task, image), { dryRun, mustFinish: true });
  } catch (error) {
    if (!(error instanceof Failure) || !error.message.includes('violates PodSecurity')) throw error;
    const message = `Pod Security forbids host tasks in the namespace ${namespace}. Label it pod-security.kubernetes.io/enforce=privileged, or set hostTask.namespace`;
    throw new Failure('AccessDenied', 'PodSecurityDenied', message);
  }
}

/** Asks the server whether it would admit the task, and starts nothing. */
export function checkHostTask(step: Step, task: HostTask<unknown>, options: HostTaskOptions): Promise<void> {
  return start(step, task, options, true);
}

function resultOf<Result>(pod: Pod, task: HostTask<Result>, failed: (why: string) => Failure): Result {
  const statuses = [...(pod.status?.initContainerStatuses ?? []), ...(pod.status?.containerStatuses ?? [])];
  const endings = statuses.flatMap(({ state }) => state?.terminated ?? []);
  const crash = endings.find(({ exitCode }) => exitCode !== 0);
  if (crash)
    throw failed(`exit code ${crash.exitCode}. Its log ends: ${clip(crash.message?.slice(-900) ?? 'nothing', 900)}`);
  if (pod.status?.phase !== 'Succeeded') throw failed(pod.status?.message ?? 'the kubelet ended it');
  const result = task.result.safeParse(parseJson(endings.at(-1)?.message ?? ''));
  if (!result.success) throw failed('it left no result');
  return result.data;
}

/**
 * Runs a script on a node, once, however often the step is retried: a retry adopts the pod, and the result is stored
 * before the pod goes. After a failure or a cancel, the workflow's clean-up lets the pod finish and removes it.
 */
export async function runHostTask<Result>(
  step: Step,
  task: HostTask<Result>,
  options: HostTaskOptions,
): Promise<Result> {
  const pods = new TaskPods(step, options.namespace);
  const name = pods.nameFor(task.name, task.node);
  const state = step.remember<{ wasSeen?: boolean; result?: Result }>(name, {});
  const failed = (why: string) =>
    new Failure('Unhealthy', 'HostTaskFailed', `The task ${task.name} failed on ${task.node}: ${why}`);
  await step.owesCleanUp();
  await pods.removeLeftovers();
  if (!state.wasSeen) await start(step, task, options, false);

  const queries = {
    pods: { ...pods.query, fieldSelector: `metadata.name=${name}` },
    events: { kind: Events, namespace: options.namespace, fieldSelector: `involvedObject.name=${name}` },
    nodes: { kind: Nodes, fieldSelector: `metadata.name=${task.node}` },
  };
  return waitUntil(step, queries, async ({ pods: [pod], events, nodes: [node] }) => {
    if (!pod) {
      if (state.result === undefined) throw failed('someone deleted its pod');
      return { done: state.result };
    }
    state.wasSeen = true;
    if (isFinished(pod)) {
      state.result = resultOf(pod, task, failed);
      await step.checkpoint();
      await pods.remove([pod]);
      return { waitingFor: `the pod ${fullName(pod.metadata)} to go` };
    }
    const own = events.filter(({ involvedObject }) => involvedObject.uid === pod.metadata.uid);
    const { detail, isHopeless } = judgePending(pod, own);
    if (isHopeless) throw failed(detail);
    return {
      waitingFor: `the task ${task.name} on ${task.node} (${node && isNodeReady(node) ? detail : 'the node is not Ready'})`,
    };
  });
}
