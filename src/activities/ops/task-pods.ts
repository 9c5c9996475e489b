import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { digest } from '../../common/digest.js';
import { timeout } from '../../contracts/cluster.js';
import { hasStatus } from '../../contracts/failures.js';
import { dnsLabel } from '../../contracts/names.js';
import { few, plural } from '../../contracts/text.js';
import {
  fullNameOf,
  isFinished,
  isReporting,
  Namespaces,
  Nodes,
  type Pod,
  Pods,
  type PodSpec,
  statusesOf,
} from '../../kube/objects.js';
import type { Query } from '../../kube/reader.js';
import { defineState } from '../runtime/saved-state.js';
import { waitUntil } from '../runtime/wait.js';
import { type Attempt, defineActivity, inputOf } from './activity.js';
import { OURS } from './ownership.js';
import { TASK_LABEL } from './writer.js';

/** Marks the pods of one workflow id, so that a later run of it finds what a terminated one left. */
const WORKFLOW_LABEL = 'slipway.dev/workflow';
const MUST_FINISH_LABEL = 'slipway.dev/must-finish';
const LOST_NODE_POLL_MS = 5000;

/** On a pod that runs a user's command. If it fails, it stays until the next run of its id, since only it has the output. */
export const KEEPS_LOG = { 'slipway.dev/keeps-log': 'true' };

export const TASK_NAMESPACE_STATE = defineState('taskNamespace', z.object({ name: z.string().optional() }));

function marks(attempt: Attempt) {
  return { [WORKFLOW_LABEL]: digest(attempt.run.workflowId), [TASK_LABEL]: attempt.stepMark };
}

export function taskPodSelector(...workflowIds: string[]): string {
  return `${WORKFLOW_LABEL} in (${workflowIds.map((id) => digest(id)).join(',')})`;
}

/** kURL clusters keep such pods in a namespace of their own. */
export async function taskNamespace(attempt: Attempt, given: string | undefined): Promise<string> {
  const known = attempt.state.get(TASK_NAMESPACE_STATE, {});
  return given ?? (known.name ??= (await attempt.kube.find(Namespaces, { name: 'kurl' })) ? 'kurl' : 'kube-system');
}

/** A retry adopts the pod that an earlier attempt created. */
export async function unlessExists(creation: Promise<unknown>): Promise<void> {
  try {
    await creation;
  } catch (error) {
    if (!hasStatus(error, 409)) throw error;
  }
}

/** The short-lived pods of this step. Their names come from the run, so a retry adopts them. */
export class TaskPods {
  readonly query;

  constructor(
    private readonly attempt: Attempt,
    readonly namespace: string,
  ) {
    this.query = { kind: Pods, namespace, labelSelector: `${TASK_LABEL}=${marks(attempt)[TASK_LABEL]}` };
  }

  nameFor(task: string, ...identity: unknown[]): string {
    return `slipway-${task}-${digest([marks(this.attempt), identity])}`;
  }

  manifest(name: string, spec: PodSpec, { mustFinish = false, keepsLog = false } = {}): Pod {
    const metadata = {
      name,
      namespace: this.namespace,
      labels: {
        ...OURS,
        ...marks(this.attempt),
        ...(mustFinish && { [MUST_FINISH_LABEL]: 'true' }),
        ...(keepsLog && KEEPS_LOG),
      },
    };
    const limits = {
      restartPolicy: 'Never',
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      terminationGracePeriodSeconds: 1,
      // The kubelet ends the pod even if no worker ever comes back.
      activeDeadlineSeconds: Math.ceil(this.attempt.deadline.timeoutMs / 1000) + 30,
    };
    return { metadata, spec: { ...limits, ...spec } };
  }

  /** Starts a pod that leaves its host alone. */
  async start(name: string, spec: PodSpec, { keepsLog = false } = {}): Promise<void> {
    await unlessExists(
      this.attempt.writer.bookkeep('task pod', (client) =>
        client.create(Pods, this.manifest(name, spec, { keepsLog })),
      ),
    );
  }

  async remove(pods: readonly Pod[]): Promise<void> {
    await removePods(this.attempt, pods);
  }

  /** Removes what earlier runs of this workflow id left: a terminate or a reset runs no clean-up. `node` narrows that. */
  async removeLeftovers(node?: string): Promise<void> {
    const labelSelector = `${taskPodSelector(this.attempt.run.workflowId)},${TASK_LABEL},${TASK_LABEL}!=${marks(this.attempt)[TASK_LABEL]}`;
    const keep = ({ metadata }: Pod) => Date.parse(metadata.creationTimestamp ?? '') < this.attempt.startedAtInCluster;
    const query = { ...this.query, labelSelector, fieldSelector: node && `spec.nodeName=${node}`, keep };
    const pods = await this.attempt.kube.list(query);
    // One on a dead node would never go, so only a task at work is waited for.
    await (pods.some(isMidTask) ? clearPods(this.attempt, query) : this.remove(pods));
  }
}

export function isKeptForLog({ metadata, status }: Pod): boolean {
  const hasFailed = status?.containerStatuses?.some(({ state }) => state?.terminated?.exitCode);
  return (
    Boolean(hasFailed) && status?.phase === 'Failed' && Object.keys(KEEPS_LOG).every((key) => metadata.labels?.[key])
  );
}

/** In place of a user's output, which may hold secrets. */
export const whereToRead = ({ metadata }: Pod, container?: string) =>
  `To read its output, run "kubectl logs -n ${metadata.namespace} ${metadata.name}${container ? ` -c ${container}` : ''}"`;

/** Removes the tasks of a closed run that have not begun. Their kubelet would start them whenever their image arrives. */
export async function withdrawTasks(attempt: Attempt, workflowId: string, node: string): Promise<void> {
  const query = { kind: Pods, labelSelector: taskPodSelector(workflowId), fieldSelector: `spec.nodeName=${node}` };
  await removePods(attempt, await attempt.kube.list({ ...query, keep: ({ status }) => status?.phase === 'Pending' }));
}

function removePods(attempt: Attempt, pods: readonly Pod[]): Promise<void> {
  const present = pods.filter((pod) => !pod.metadata.deletionTimestamp);
  return inParallel(present, (pod) => attempt.writer.deleteTaskPod(pod));
}

/** A task that changes a host is left to finish once any of its containers has started. */
export function isMidTask(pod: Pod): boolean {
  const statuses = statusesOf(pod);
  const hasBegun =
    statuses.some(({ state }) => state?.running) || statuses.some(({ state }) => state?.terminated?.exitCode === 0);
  const isStuck = statuses.some(({ state }) => /Image/.test(state?.waiting?.reason ?? ''));
  return pod.metadata.labels?.[MUST_FINISH_LABEL] !== undefined && hasBegun && !isStuck && !isFinished(pod);
}

async function areOnLostNodes({ kube }: Attempt, pods: readonly Pod[]): Promise<boolean> {
  for (const name of new Set(pods.map(({ spec }) => spec?.nodeName))) {
    const node = name && (await kube.find(Nodes, { name }));
    if (!name || (node && isReporting(node))) return false;
  }
  return true;
}

export function clearPods(attempt: Attempt, query: Query<Pod>): Promise<undefined> {
  return waitUntil(attempt, { pods: query }, async ({ pods }) => {
    if (pods.length === 0) return { done: undefined };
    const working = pods.filter(isMidTask);
    await removePods(
      attempt,
      pods.filter((pod) => !working.includes(pod)),
    );
    const names = (list: Pod[]) => few(list.map(fullNameOf));
    if (working.length > 0)
      return { waitReason: 'HostTask', waitingFor: `the host task ${names(working)}, which has begun, to finish` };
    // They go when their kubelet is back, and a lost node must not wait that long for a person.
    if (await areOnLostNodes(attempt, pods)) {
      attempt.report.warn(`Deleted task pods stay until their nodes are back: ${names(pods)}`);
      return { done: undefined };
    }
    return {
      pollMs: LOST_NODE_POLL_MS,
      waitReason: 'Deletion',
      waitingFor: `${plural(pods.length, 'task pod')} to be deleted: ${names(pods)}`,
      advice: 'Delete the pods with kubectl',
    };
  });
}

/** Clean-up after a step that failed or was cancelled, perhaps while no attempt of it ran. */
export const removeTaskPods = defineActivity(
  inputOf({ namespace: dnsLabel.optional(), timeout: timeout('20s') }),
  async (attempt, input) => {
    const namespace = await taskNamespace(attempt, input.namespace);
    await clearPods(attempt, {
      kind: Pods,
      namespace,
      labelSelector: `${taskPodSelector(attempt.run.workflowId)},${TASK_LABEL}`,
      keep: (pod) => !isKeptForLog(pod),
    });
    return { summary: 'No task pod is left' };
  },
);
