// What a closed run is started with again. It keeps its cluster and its series, and forgets none of its work.
import type { Input } from '../contracts/catalogue.js';
import type { Cluster } from '../contracts/cluster.js';
import { Failure } from '../contracts/failures.js';
import { type FleetProgress, membersOf } from '../contracts/fleet.js';
import { isUndone, NODE_WORKFLOW, type NodeRow, type NodesProgress } from '../contracts/maintenance.js';
import type { Progress } from '../contracts/progress.js';
import type { NodeChoice } from '../contracts/selectors.js';
import { plural } from '../contracts/text.js';
import { fingerprintOf } from './identity.js';
import { type Launch, type Launched, launchOf } from './starting.js';
import { findStoredContext } from './stored-context.js';
import { Temporal } from './temporal.js';

export const stillRunning = (id: string) =>
  new Failure('Conflict', 'StillRunning', `The run ${id} is still running, so there is nothing to retry`);

export const nothingLeft = (id: string) =>
  new Failure(
    'Conflict',
    'NothingFailed',
    `${id} has succeeded, so nothing is left to retry. To do the work again, start a new run`,
  );

function withInput(launch: Launch, input: object, summary = launch.summary): Launch {
  return { ...launch, input, fingerprint: fingerprintOf(launch.workflow, input), summary };
}

function inSameSeries({ firstRunId, pins = {}, ...rest }: Launched): Launch {
  const series = pins.lineage ?? firstRunId;
  const launch = { ...rest, pins: { ...pins, lineage: series, isRerun: true } };
  const given = launch.input as { workflow?: string; input?: object; series?: string };
  if (launch.workflow === 'maintainNodes')
    return withInput(launch, { ...given, series: pins.series ?? given.series ?? series });
  // Each child of a later release knows its own series.
  const isOfMaintenances = launch.workflow === 'rollOut' && given.workflow === 'maintainNodes' && !pins.lineage;
  return isOfMaintenances ? withInput(launch, { ...given, input: { series, ...given.input } }) : launch;
}

/** What the retry takes now, and what a later one must still take. */
function divide<T>({ id, leftOut }: Launch, failed: T[], undone: T[], onlyFailed: boolean) {
  const all = [...undone, ...((leftOut?.deferred ?? []) as T[])];
  const taken = onlyFailed ? failed : all;
  if (taken.length === 0)
    throw onlyFailed
      ? new Failure('Conflict', 'NothingFailed', `Nothing has failed in ${id}. Leave --only-failed out`)
      : nothingLeft(id);
  const isTaken = new Set(taken);
  return { taken, deferred: all.filter((one) => !isTaken.has(one)) };
}

/** A roll-out that was terminated does not say how far it has come. */
const UNKNOWN_PLACES = { failed: [], cancelled: [], notStartedFrom: 0 };

function narrowedToClusters(launch: Launch, places: FleetProgress['places'], onlyFailed: boolean): Launch {
  const { failed, cancelled, notStartedFrom } = places ?? UNKNOWN_PLACES;
  const { clusterApi, ...rest } = launch.input as Input<'rollOut'>;
  if (clusterApi && !places) return launch;
  // A retry takes no cluster that has joined since.
  const clusters = membersOf({ ...rest, clusterApi }, places?.found);
  const [hasFailed, hasEnded] = [new Set<number>(failed), new Set([...failed, ...cancelled])];
  const isLeft = (_: unknown, place: number) => hasEnded.has(place) || place >= notStartedFrom;
  const { taken, deferred } = divide(
    launch,
    clusters.filter((_, place) => hasFailed.has(place)),
    clusters.filter(isLeft),
    onlyFailed,
  );
  const done = [...(launch.leftOut?.done ?? []), ...clusters.filter((one, place) => !isLeft(one, place))];
  return {
    ...withInput(launch, { ...rest, clusters: taken }, `Retry on ${plural(taken.length, 'cluster')}`),
    leftOut: { deferred, done },
  };
}

function narrowedToNodes(launch: Launch, nodes: NodesProgress | undefined, onlyFailed: boolean): Launch {
  const { nodeSelector, ...rest } = launch.input as NodeChoice;
  if (!nodes && !launch.leftOut) return launch;
  const namesOf = (isWanted: (row: NodeRow) => boolean) => nodes?.rows.filter(isWanted).map(({ name }) => name);
  const failed = namesOf(({ outcome }) => outcome === 'failed') ?? [];
  const { taken, deferred } = divide(launch, failed, namesOf(isUndone) ?? rest.nodes ?? [], onlyFailed);
  const input = {
    ...rest,
    nodes: taken,
    skipMissing: true,
    ...(nodes?.maxUnavailable && { maxUnavailable: nodes.maxUnavailable }),
  };
  return { ...withInput(launch, input, `Retry on ${plural(taken.length, 'node')}`), leftOut: { deferred, done: [] } };
}

interface OneNode {
  node: string;
  maxUnavailable: number | undefined;
}

/** A maintenance's or a repair's launch for one of its nodes alone, which need not wait for a window. */
export function narrowedToNode(parent: Launched, id: string, { node, maxUnavailable }: OneNode): Launch {
  const launch = inSameSeries(parent);
  const { nodeSelector, window, ...rest } = launch.input as NodeChoice & { window?: unknown };
  const input = {
    ...rest,
    nodes: [node],
    ...(maxUnavailable && { maxUnavailable }),
    ...(parent.workflow === 'maintainNodes' && { skipMissing: true }),
  };
  return {
    ...withInput(launch, input, `Retry on ${node}`),
    id,
    pins: { ...launch.pins, partOf: 'maintenance' },
    leftOut: undefined,
  };
}

export async function launchOfRetry(
  temporal: Temporal,
  launch: Launched,
  { state, fleet, nodes }: Progress,
  onlyFailed: boolean,
): Promise<Launch> {
  const { id, workflow, input, parent, leftOut } = launch;
  if (state === 'completed' && !leftOut?.deferred.length) throw nothingLeft(id);
  // Only a parent waits for jobs, so a node gets one of its own.
  if (workflow === NODE_WORKFLOW && parent?.workflowId)
    return narrowedToNode(await launchOf(temporal, parent.workflowId, parent.runId ?? undefined), id, input as OneNode);
  const { cluster } = input as { cluster?: Cluster };
  const lacksContext = cluster && !cluster.context && !launch.pins?.lineage;
  const again = inSameSeries(
    lacksContext ? { ...launch, pins: { context: await findStoredContext(temporal, launch) } } : launch,
  );
  if (workflow === 'rollOut') return narrowedToClusters(again, fleet?.places, onlyFailed);
  return workflow === 'maintainNodes' ? narrowedToNodes(again, nodes, onlyFailed) : again;
}
