import {
  WorkflowExecutionAlreadyStartedError,
  type WorkflowExecutionDescription,
  type WorkflowExecutionInfo,
  type WorkflowOptions,
} from '@temporalio/client';
import type { Payload } from '@temporalio/common';
import { decodeFirst } from '../common/payloads.js';
import { isWorkflowName } from '../contracts/catalogue.js';
import { FORMAT_VERSION, type Inherited, LAST_UNSTATED_VERSION } from '../contracts/defaults.js';
import { Failure } from '../contracts/failures.js';
import { type LeftOut, type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';
import { WORKFLOW_MEMO, WORKFLOW_TASK_TIMEOUT } from '../contracts/progress.js';
import { BRIEF_MEMO, type RunBrief } from '../contracts/run-brief.js';
import { fingerprintOf, prepare, type Prepared } from './identity.js';
import { describeDifferences } from './input-differences.js';
import type { Temporal } from './temporal.js';

const FINGERPRINT_MEMO = 'slipwayInput';
/** The format version whose defaults are in the fingerprint. */
const VERSION_MEMO = 'slipwayInputVersion';

export interface Launch {
  id: string;
  workflow: string;
  taskQueue: string;
  input: unknown;
  fingerprint: string;
  storedFingerprints?: Prepared['storedFingerprints'];
  summary?: string | undefined;
  clusterName?: string | undefined;
  pins?: Pins | undefined;
  leftOut?: LeftOut | undefined;
  versioningOverride?: WorkflowOptions['versioningOverride'];
}

export type Launched = Launch & {
  runId: string;
  firstRunId: string;
  fingerprintVersion: number;
  payloads: Payload[];
  parent: WorkflowExecutionInfo['parentExecution'];
};

/** How a run was started, whether by Slipway, by Temporal's CLI or from its UI. */
export async function launchOf(temporal: Temporal, id: string, runId?: string): Promise<Launched> {
  const { namespace } = temporal.settings;
  return temporal.call(async ({ workflow, workflowService }) => {
    const run = await workflow.getHandle(id, runId).describe();
    const execution = { workflowId: id, runId: run.runId };
    const { history } = await workflowService.getWorkflowExecutionHistory({ namespace, execution, maximumPageSize: 1 });
    const started = history?.events?.[0]?.workflowExecutionStartedEventAttributes;
    const context = { type: 'workflow', namespace, workflowId: id } as const;
    const input = await decodeFirst<unknown>(temporal.client, started?.input?.payloads, context);
    const inherited = await decodeFirst<Inherited>(temporal.client, started?.input?.payloads?.slice(2), context);
    const fingerprint = (run.memo?.[FINGERPRINT_MEMO] as string | undefined) ?? fingerprintOf(run.type, input);
    const summary = await run.staticSummary();
    const clusterName = (run.memo?.[BRIEF_MEMO] as Partial<RunBrief> | undefined)?.cluster;
    const ids = { id, runId: run.runId, firstRunId: started?.firstExecutionRunId ?? run.runId };
    const fingerprintVersion = (run.memo?.[VERSION_MEMO] as number | undefined) ?? LAST_UNSTATED_VERSION;
    const { type, taskQueue } = run;
    return {
      ...ids,
      workflow: type,
      taskQueue,
      input,
      fingerprint,
      fingerprintVersion,
      payloads: started?.input?.payloads ?? [],
      summary,
      clusterName,
      pins: pinsIn(run.memo),
      leftOut: inherited?.leftOut,
      parent: run.parentExecution,
    };
  });
}

async function isSameLaunch(running: Launched, { fingerprint, storedFingerprints }: Launch): Promise<boolean> {
  if ([fingerprint, ...(storedFingerprints?.(running.fingerprintVersion) ?? [])].includes(running.fingerprint))
    return true;
  if (!isWorkflowName(running.workflow)) return false;
  // Its fingerprint may have the paths, or lack the kubeconfig that has been written since.
  const again = await prepare(running.workflow, running.input).catch(() => undefined);
  return again?.fingerprint === fingerprint;
}

/** Starts a run, or joins the one in flight if it does the same thing. */
export async function startOrJoin(temporal: Temporal, launch: Launch): Promise<{ runId: string; joined: boolean }> {
  const { id, workflow, taskQueue, input, fingerprint, summary, clusterName, pins = {}, leftOut } = launch;
  try {
    const handle = await temporal.call((client) =>
      client.workflow.start(workflow, {
        workflowId: id,
        taskQueue,
        args: leftOut ? [input, undefined, { leftOut } satisfies Inherited] : [input],
        memo: {
          [FINGERPRINT_MEMO]: fingerprint,
          [VERSION_MEMO]: FORMAT_VERSION,
          [BRIEF_MEMO]: { cluster: clusterName },
          [PINS_MEMO]: pins,
          [WORKFLOW_MEMO]: workflow,
        },
        versioningOverride: launch.versioningOverride,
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
  if (await isSameLaunch(running, launch)) return { runId: running.runId, joined: true };
  const message =
    `The run ${id} is already running with another input. The difference: ${describeDifferences(running, launch)}. ` +
    `Wait for the run ("slipway watch ${id}"), cancel it, or choose another id`;
  throw new Failure('Conflict', 'InputDiffers', message);
}

/** By default, the latest run of this id. Nothing if Temporal has none. */
export async function findRun(
  temporal: Temporal,
  id: string,
  runId?: string,
): Promise<WorkflowExecutionDescription | undefined> {
  try {
    return await temporal.call((client) => client.workflow.getHandle(id, runId).describe());
  } catch (error) {
    if (error instanceof Failure && error.reason === 'RunNotFound') return undefined;
    throw error;
  }
}

/** Whether a run or a schedule under a stored id may be this cluster's. Such an id does not tell contexts apart. */
export function isOfCluster(memo: Record<string, unknown> | undefined, name: string | undefined): boolean {
  const { cluster } = (memo?.[BRIEF_MEMO] ?? {}) as Partial<RunBrief>;
  return (cluster ?? name) === name;
}
