// Within one series, no node gets its action twice. The Nodes hold the proof, since a history can be reset or deleted. Pure.
import { toMs } from '../../../contracts/duration.js';
import type { Node } from '../../../kube/objects.js';
import {
  currentRepairRecord,
  type MaintenanceRecord,
  type StateChange,
  stateOf,
  unfinishedRecordOf,
  type Visit,
} from './state.js';

/** A repeated command continues a series for this long after the series has last finished a node. */
const CONTINUES_MS = toMs('3d');
/** A retry is safe across this many other maintenances of a node. */
const MOST_VISITS = 30;

function toVisit(record: MaintenanceRecord | undefined): Visit[] {
  if (!record) return [];
  const { series, work, at, bootId, hasRunTask, hasActed, evicted, success, state } = record;
  const isDone = state === 'done' || undefined;
  return (isDone ?? hasActed ?? bootId ?? hasRunTask ?? evicted)
    ? [{ series, work, at, bootId, hasRunTask, hasActed, evicted, success, isDone }]
    : [];
}

/** The oldest first, and one for each series. */
export function visitsOf(node: Node): Visit[] {
  const { earlier, maintenance } = stateOf(node);
  const current = toVisit(maintenance);
  return [...(earlier?.visits ?? []).filter(({ series }) => series !== current[0]?.series), ...current];
}

export const visitOf = (node: Node, series: string) => visitsOf(node).find((visit) => visit.series === series);

/** Replaces a node's record, and keeps the proof that the old one held. */
export function replaceRecord(node: Node, maintenance: MaintenanceRecord | null): StateChange {
  const [old] = toVisit(stateOf(node).maintenance);
  const isKept = !old || old.series === maintenance?.series;
  return isKept ? { maintenance } : { maintenance, earlier: { visits: visitsOf(node).slice(-MOST_VISITS) } };
}

/** Says when the series has finished the node, if it has. Whoever uncordons a node after its action has accepted it. */
export function describeFinished(node: Node, series: string): string | undefined {
  const { isDone, hasActed, at } = visitOf(node, series) ?? {};
  if (isDone) return `by an earlier run${at ? `, at ${at}` : ''}`;
  const isAccepted = hasActed && !unfinishedRecordOf(node) && !currentRepairRecord(node).handedOver;
  return isAccepted ? `an earlier run acted on it at ${at}, and someone has returned it to service` : undefined;
}

/** The latest series of this work, unless it has succeeded or has rested too long. */
export function findUnfinishedSeries(
  nodes: readonly Node[],
  work: string,
  now: number,
  isInRollOut: boolean,
): string | undefined {
  const visits = nodes.flatMap(visitsOf).filter((visit) => visit.work === work);
  const timeOf = ({ at = '' }: Visit) => Date.parse(at);
  const latestOf = (some: Visit[]) => some.toSorted((a, b) => timeOf(b) - timeOf(a))[0];
  const latest = latestOf(visits)?.series;
  const own = visits.filter(({ series }) => series === latest);
  if (own.some(({ success }) => success === 'whole' || (success && !isInRollOut))) return undefined;
  const last = latestOf(own.filter(({ isDone }) => isDone)) ?? latestOf(own);
  return last && now - timeOf(last) < CONTINUES_MS ? last.series : undefined;
}

/** Notes on a node that this work has succeeded, so that the next start of it is new work. */
export function noteSuccess(node: Node, work: string, success: NonNullable<Visit['success']>): StateChange {
  const { maintenance, earlier } = stateOf(node);
  const lacks = (visit: Pick<Visit, 'work' | 'success'>) =>
    visit.work === work && visit.success !== 'whole' && visit.success !== success;
  return {
    ...(maintenance && lacks(maintenance) && { maintenance: { ...maintenance, success } }),
    ...(earlier?.visits.some(lacks) && {
      earlier: { visits: earlier.visits.map((visit) => (lacks(visit) ? { ...visit, success } : visit)) },
    }),
  };
}
