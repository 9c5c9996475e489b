import { describeCut, type FaultReport, mergeFaultReports } from '../../contracts/fault-report.js';
import {
  type ClusterRow,
  type FailureGroup,
  MOST_CLUSTER_ROWS,
  reportOf,
  type RunEnding,
} from '../../contracts/fleet.js';
import { emptyReport, mergeReports, MOST_ATTENTION, type Report } from '../../contracts/report.js';
import { clip } from '../../contracts/text.js';

const MOST_GROUPS = 20;
const MOST_NAMED = 5;

/** All that a roll-out hands on when it continues as new. Clusters are known by their place in its input. */
export interface Tally {
  /** The first that has not been taken up. */
  next: number;
  inFlight: { place: number; hasStarted: boolean }[];
  succeeded: number;
  needAttention: number;
  failed: number[];
  cancelled: number[];
  groups: FailureGroup[];
  /** The first release kept none. */
  rows?: ClusterRow[];
  report: Report;
  isPaused: boolean;
  isApproved: boolean;
  unchecked?: string[];
  faultReport?: FaultReport;
  /** The names of the clusters that Cluster API had at the start. */
  found?: string[];
  /** After its success: on how many clusters that is recorded. */
  closed?: number;
}

export function emptyTally(): Tally {
  return {
    next: 0,
    inFlight: [],
    succeeded: 0,
    needAttention: 0,
    failed: [],
    cancelled: [],
    groups: [],
    report: emptyReport(),
    isPaused: false,
    isApproved: false,
  };
}

/** When the rows are full, a cluster with a problem takes the place of one without. */
function addRow(tally: Tally, name: string, state: ClusterRow['state'], summary = ''): void {
  const rows = (tally.rows ??= []);
  const replaceable = state === 'completed' ? -1 : rows.findLastIndex((row) => row.state === 'completed');
  const place = rows.length < MOST_CLUSTER_ROWS ? rows.length : replaceable;
  if (place >= 0) rows[place] = { name, state, summary: clip(summary, 200) };
}

export function rowsOf({ rows = [] }: Tally): ClusterRow[] {
  return rows.toSorted((a, b) => Number(a.name > b.name) - Number(a.name < b.name));
}

export function addChanges(tally: Tally, label: string, report: Report): void {
  const changes = report.changes.map(({ diff, ...change }) => ({
    ...change,
    detail: clip(`on ${label}${change.detail ? `: ${change.detail}` : ''}`, 300),
  }));
  const warnings = report.warnings.map((warning) => `${label}: ${warning}`);
  tally.report = mergeReports([tally.report, { ...report, changes, warnings }]);
}

export function countEnding(
  tally: Tally,
  { place, label, runId }: { place: number; label: string; runId: string },
  ending: RunEnding,
): void {
  if ('report' in ending) {
    addRow(tally, label, ending.concern ? 'needs-attention' : 'completed', ending.summary);
    tally.succeeded++;
    if (ending.faultReport) tally.faultReport = mergeFaultReports(tally.faultReport, ending.faultReport, label);
    tally.report = mergeReports([tally.report, { ...emptyReport(), warnings: describeCut(tally.faultReport) }]);
    if (ending.concern) tally.needAttention++;
    addChanges(tally, label, { ...ending.report, ...(ending.concern && { warnings: [ending.concern] }) });
    const unchecked = (ending.unchecked ?? []).map((what) => `${label}: ${what}`);
    tally.unchecked = [...(tally.unchecked ?? []), ...unchecked].slice(0, MOST_ATTENTION);
    return;
  }
  addChanges(tally, label, reportOf(ending));
  const { type, reason, step, message } = ending.failure;
  const { groups } = tally;
  let group =
    groups.find((one) => one.type === type && one.reason === reason && one.step === step) ?? groups[MOST_GROUPS];
  if (!group) {
    const cause = groups.length < MOST_GROUPS ? { reason, step } : { reason: 'OtherCauses' };
    group = { type, ...cause, message: clip(message, 500), count: 0, clusters: [], runId };
    groups.push(group);
  }
  addRow(tally, label, 'failed', message);
  tally.failed.push(place);
  if (group.count < MOST_NAMED) group.clusters.push(label);
  group.count++;
}
