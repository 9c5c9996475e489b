import { defaultPayloadConverter, WorkflowExecutionAlreadyStartedError } from '@temporalio/client';
import { Failure } from '../contracts/failures.js';
import { WORKFLOW_TASK_TIMEOUT } from '../contracts/progress.js';
import { fingerprintOf } from './identity.js';
import type { Temporal } from './temporal.js';

const FINGERPRINT_MEMO = 'slipwayInput';

export interface Launch {
  id: string;
  workflow: string;
  taskQueue: string;
  input: unknown;
  fingerprint: string;
  summary?: string | undefined;
}

/** How a run was started, whether by Slipway, by Temporal's CLI or from its UI. */
export async function launchOf(temporal: Temporal, id: string, runId?: string): Promise<Launch & { runId: string }> {
  const { namespace } = temporal.settings;
  return temporal.call(async ({ workflow, workflowService }) => {
    const run = await workflow.getHandle(id, runId).describe();
    const execution = { workflowId: id, runId: run.runId };
    const { history } = await workflowService.getWorkflowExecutionHistory({ namespace, execution, maximumPageSize: 1 });
    const payload = history?.events?.[0]?.workflowExecutionStartedEventAttributes?.input?.payloads?.[0];
    const input: unknown = payload && defaultPayloadConverter.fromPayload(payload);
    const fingerprint = (run.memo?.[FINGERPRINT_MEMO] as string | undefined) ?? fingerprintOf(run.type, input);
    const summary = await run.staticSummary();
    return { id, runId: run.runId, workflow: run.type, taskQueue: run.taskQueue, input, fingerprint, summary };
  });
}

/** Starts a run, or joins the one in flight if it does the same thing. */
export async function startOrJoin(temporal: Temporal, launch: Launch): Promise<{ runId: string; joined: boolean }> {
  const { id, workflow, taskQueue, input, fingerprint, summary } = launch;
  try {
    const handle = await temporal.call((client) =>
      client.workflow.start(workflow, {
        workflowId: id,
        taskQueue,
        args: [input],
        memo: { [FINGERPRINT_MEMO]: fingerprint },
        staticSummary: summary,
        workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT,
      }),
    );
    return { runId: handle.firstExecutionRunId, joined: false };
  } catch (error) {
    if (!(error instanceof WorkflowExecutionAlreadyStartedError)) throw error;
  }

  // Temporal's own way to join would ignore a different input.
  const running = await launchOf(temporal, id);
  if (running.fingerprint === fingerprint) return { runId: running.runId, joined: true };
  const message = `The run ${id} is in flight with another input. Let it end ("slipway watch ${id}"), cancel it, or choose another id`;
  throw new Failure('Conflict', 'InputDiffers', message);
}
