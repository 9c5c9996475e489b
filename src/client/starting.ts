import {
  WorkflowExecutionAlreadyStartedError,
  type WorkflowExecutionInfo,
  type WorkflowOptions,
} from '@temporalio/client';
import { decodeFirst } from '../common/payloads.js';
import { isWorkflowName } from '../contracts/catalogue.js';
import { FORMAT_VERSION, LAST_UNSTATED_VERSION } from '../contracts/defaults.js';
import { Failure } from '../contracts/failures.js';
import type { FleetProgress } from '../contracts/fleet.js';
import { isUndone, type NodeRow } from '../contracts/maintenance.js';
import { WORKFLOW_TASK_TIMEOUT } from '../contracts/progress.js';
import { BRIEF_MEMO, type RunBrief } from '../contracts/run-brief.js';
import type { NodeChoice } from '../contracts/selectors.js';
import { plural } from '../contracts/text.js';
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
  versioningOverride?: WorkflowOptions['versioningOverride'];
}

export type Launched = Launch & {
  runId: string;
  firstRunId: string;
  fingerprintVersion: number;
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
      summary,
      clusterName,
      parent: run.parentExecution,
    };
  });
}

/** @internal A roll-out's launch with only the clusters that are still to do. */
export function narrowed(
  launch: Launch,
  { failed, cancelled, notStartedFrom }: NonNullable<FleetProgress['places']>,
  onlyFailed: boolean,
): Launch {
  const { clusters, ...rest } = launch.input as { clusters: unknown[] };
  const places = new Set(onlyFailed ? failed : [...failed, ...cancelled]);
  const left = clusters.filter((_, place) => places.has(place) || (!onlyFailed && place >= notStartedFrom));
  const input = { ...rest, clusters: left };
  if (left.length === 0) throw new Failure('Conflict', 'NothingFailed', `Every cluster of ${launch.id} has succeeded`);
  return {
    ...launch,
    input,
    fingerprint: fingerprintOf(launch.workflow, input),
    summary: `Retry on ${plural(left.length, 'cluster')}`,
  };
}

/** @internal A maintenance's launch with only the nodes that are still to do. */
export function narrowedToNodes(launch: Launch, rows: readonly NodeRow[], onlyFailed: boolean): Launch {
  const left = rows.filter((row) => (onlyFailed ? row.outcome === 'failed' : isUndone(row)));
  if (left.length === 0) throw new Failure('Conflict', 'NothingFailed', `No node of ${launch.id} is left to retry`);
  const { nodeSelector, ...rest } = launch.input as NodeChoice;
  const input = { ...rest, nodes: left.map(({ name }) => name), skipMissing: true };
  const fingerprint = fingerprintOf(launch.workflow, input);
  return { ...launch, input, fingerprint, summary: `Retry on ${plural(left.length, 'node')}` };
}

/** @internal Makes a maintenance, or a roll-out of one, leave out the nodes that the earlier run has done. */
export function inSameSeries({ firstRunId: series, ...launch }: Launched): Launch {
  const given = launch.input as { workflow?: string; input?: object };
  const isRollOut = launch.workflow === 'rollOut' && given.workflow === 'maintainNodes';
  if (launch.workflow !== 'maintainNodes' && !isRollOut) return launch;
  const input = isRollOut ? { ...given, input: { series, ...given.input } } : { series, ...given };
  return { ...launch, input, fingerprint: fingerprintOf(launch.workflow, input) };
}

interface OneNode {
  node: string;
  maxUnavailable: number | undefined;
}

/** @internal A maintenance's or a repair's launch for one of its nodes alone, which need not wait for a window. */
export function narrowedToNode(parent: Launched, id: string, { node, maxUnavailable }: OneNode): Launch {
  const { nodeSelector, window, ...rest } = inSameSeries(parent).input as NodeChoice & { window?: unknown };
  const input = {
    ...rest,
    nodes: [node],
    ...(maxUnavailable && { maxUnavailable }),
    ...(parent.workflow === 'maintainNodes' && { skipMissing: true }),
  };
  return { ...parent, id, input, fingerprint: fingerprintOf(parent.workflow, input), summary: `Retry on ${node}` };
}

/** @internal How to run a node again. Only a parent waits for jobs, so the node gets one of its own. */
export async function launchOfNode(temporal: Temporal, { id, input, parent }: Launched): Promise<Launch | undefined> {
  const launch = parent?.workflowId
    ? await launchOf(temporal, parent.workflowId, parent.runId ?? undefined)
    : undefined;
  return launch && narrowedToNode(launch, id, input as OneNode);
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
  const { id, workflow, taskQueue, input, fingerprint, summary, clusterName, versioningOverride } = launch;
  try {
    const handle = await temporal.call((client) =>
      client.workflow.start(workflow, {
        workflowId: id,
        taskQueue,
        args: [input],
        memo: {
          [FINGERPRINT_MEMO]: fingerprint,
          [VERSION_MEMO]: FORMAT_VERSION,
          [BRIEF_MEMO]: { cluster: clusterName },
        },
        versioningOverride,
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
