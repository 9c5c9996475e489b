import { z } from 'zod';
import { target, timeout } from '../../contracts/cluster.js';
import { hasStatus } from '../../contracts/failures.js';
import { dnsLabel } from '../../contracts/names.js';
import { few, plural } from '../../contracts/text.js';
import { digest } from '../../credentials/documents.js';
import { fullName, OURS, type Pod, Pods, type PodSpec } from '../../kube/objects.js';
import { defineActivity } from './define.js';
import type { Step } from './step.js';
import { waitUntil } from './wait.js';
import { inParallel } from './writes.js';

/** Marks the pods of one workflow id, so that a later run of it finds what a terminated one left. */
const WORKFLOW_LABEL = 'slipway.dev/workflow';
const STEP_LABEL = 'slipway.dev/step';

export function workflowMark(workflowId: string | undefined): string {
  return digest(workflowId ?? '');
}

function marks({ context: { info } }: Step) {
  const { workflowExecution: run, activityId } = info;
  return { [WORKFLOW_LABEL]: workflowMark(run?.workflowId), [STEP_LABEL]: digest([run?.runId, activityId]) };
}

export function taskPodSelector(mark: string): string {
  return `${WORKFLOW_LABEL}=${mark}`;
}

/** The short-lived pods of this step. Their names come from the run, so a retry adopts them. */
export class TaskPods {
  readonly query;

  constructor(
    private readonly step: Step,
    private readonly namespace: string,
  ) {
    this.query = { kind: Pods, namespace, labelSelector: `${STEP_LABEL}=${marks(step)[STEP_LABEL]}` };
  }

  nameFor(task: string, ...identity: unknown[]): string {
    return `slipway-${task}-${digest([marks(this.step), identity])}`;
  }

  async start(name: string, spec: PodSpec, { dryRun = false } = {}): Promise<void> {
    const metadata = { name, namespace: this.namespace, labels: { ...OURS, ...marks(this.step) } };
    const limits = {
      restartPolicy: 'Never',
      automountServiceAccountToken: false,
      enableServiceLinks: false,
      terminationGracePeriodSeconds: 1,
      // The kubelet ends the pod even if no worker ever comes back.
      activeDeadlineSeconds: Math.ceil(this.step.timeoutMs / 1000) + 30,
    };
    try {
      await this.step.kube.create(Pods, { metadata, spec: { ...limits, ...spec } }, { dryRun });
    } catch (error) {
      if (!hasStatus(error, 409)) throw error;
    }
  }

  async remove(pods: readonly Pod[]): Promise<void> {
    await removePods(this.step, pods);
  }

  /** Removes what earlier runs of this workflow id left: a terminate or a reset runs no clean-up. */
  async removeLeftovers(): Promise<void> {
    const own = marks(this.step);
    const labelSelector = `${taskPodSelector(own[WORKFLOW_LABEL])},${STEP_LABEL}!=${own[STEP_LABEL]}`;
    const pods = await this.step.kube.list({ ...this.query, labelSelector });
    await this.remove(
      pods.filter(({ metadata }) => Date.parse(metadata.creationTimestamp ?? '') < this.step.startedAt),
    );
  }
}

function removePods(step: Step, pods: readonly Pod[]): Promise<void> {
  const present = pods.filter((pod) => !pod.metadata.deletionTimestamp);
  return inParallel(present, (pod) => step.kube.delete(Pods, pod));
}

/** Clean-up after a step that failed or was cancelled, perhaps while no attempt of it ran. */
export const removeTaskPods = defineActivity(
  z.strictObject({ ...target, namespace: dnsLabel, timeout: timeout('20s') }),
  (step, { namespace }) => {
    const labelSelector = taskPodSelector(marks(step)[WORKFLOW_LABEL]);
    return waitUntil(step, { pods: { kind: Pods, namespace, labelSelector } }, async ({ pods }) => {
      if (pods.length === 0) return { done: { summary: 'No task pod is left' } };
      await removePods(step, pods);
      const names = few(pods.map(({ metadata }) => fullName(metadata)));
      return { waitingFor: `${plural(pods.length, 'task pod')} to go: ${names}`, advice: 'Delete them by hand' };
    });
  },
);
