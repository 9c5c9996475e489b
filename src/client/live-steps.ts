// A query has what a step last signalled. Its heartbeats are fresher, and Temporal serves them without a worker.
import type { Client, WorkflowExecutionDescription } from '@temporalio/client';
import { lastHeartbeatOf } from '../common/payloads.js';
import { PERSON_STEP } from '../contracts/maintenance.js';
import { type Progress, stepIdOf, type StepProgress } from '../contracts/progress.js';

/** Each costs a request at every look. */
const MOST_NODES = 10;

async function heartbeatsOf(client: Client, { workflowId, raw }: WorkflowExecutionDescription) {
  return Promise.all(
    (raw.pendingActivities ?? []).map(async (activity) => {
      const { waitingFor, waitReason, findings, isThrottled, mustFinish } =
        (await lastHeartbeatOf(client, workflowId, activity)) ?? {};
      return {
        id: stepIdOf(activity.activityType?.name ?? ''),
        wait: { waitingFor, waitReason, findings },
        isThrottled,
        mustFinish,
      };
    }),
  );
}

/** A node's run tells its parent only of waits that hold it up, and only once of each. */
async function withNodeWait(client: Client, step: StepProgress, runId: string): Promise<StepProgress> {
  // It may not have started yet.
  const run = await client.workflow
    .getHandle(runId)
    .describe()
    .catch(() => undefined);
  // Beside its step, a guard waits for a change.
  const heartbeats = run ? await heartbeatsOf(client, run) : [];
  const live = heartbeats.find(({ wait }) => wait.waitingFor && wait.waitReason !== 'Change');
  const mustFinish = heartbeats.some((one) => one.mustFinish);
  return { ...step, ...(live && { id: live.id, ...live.wait }), ...(mustFinish && { mustFinish }) };
}

export async function withHeartbeats(
  client: Client,
  progress: Progress,
  run: WorkflowExecutionDescription,
): Promise<Progress> {
  const steps = progress.steps.map((step) => ({ ...step }));
  for (const { id, wait, isThrottled, mustFinish } of await heartbeatsOf(client, run)) {
    if (progress.steps.length === 0) steps.push({ id, title: id, state: 'running' });
    const [step, twin] = steps.filter((other) => other.id === id && other.state === 'running' && !other.runId);
    if (step && !twin && (isThrottled || !step.waitingFor)) Object.assign(step, wait);
    if (step && mustFinish) step.mustFinish = true;
  }
  const ofNodes = steps
    .filter(({ runId, id, isPaused }) => runId && id !== PERSON_STEP && !isPaused)
    .slice(0, MOST_NODES);
  const live = steps.map(async (step) =>
    step.runId && ofNodes.includes(step) ? withNodeWait(client, step, step.runId) : step,
  );
  return { ...progress, steps: await Promise.all(live) };
}
