import { FORMAT_VERSION } from '../../contracts/defaults.js';
import type { RunEnding } from '../../contracts/fleet.js';
import {
  describeUndone,
  type EvictedJobs,
  isUndone,
  type Limits,
  type NodeEnding,
  type NodeNeed,
  type NodeNews,
  type NodeRow,
} from '../../contracts/maintenance.js';
import type { RunFailure } from '../../contracts/progress.js';
import { emptyReport, mergeReports, type Report } from '../../contracts/report.js';
import { clip, few, plural } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import type { ResultOf } from '../engine/run.js';
import type { QueuedNode, WaitingNode } from './plan.js';

/** Later rows have no detail, so that a result stays small at 5,000 nodes. */
const MOST_DETAILS = 100;

export interface Waiting extends WaitingNode {
  startedAt: string;
  /** When its jobs have had their time. */
  until: number;
  /** What it needs, once that has been checked. */
  found?: NodeNeed | undefined;
  /** A node with neither this nor `isReady` nor `pause` is yet to be cordoned. */
  wait?: Wait | undefined;
  /** The keys of the jobs that it has had while it waited, and those that its turn evicts. */
  jobs?: string[] | undefined;
  evicts?: EvictedJobs | undefined;
  /** Whether the run has had it cordoned. */
  wasHeld?: boolean | undefined;
  owner?: string | undefined;
  /** How often it has given its turn back. */
  turnsTaken?: number;
  /** It has failed, and waits for a retry. */
  pause?: { failure: RunFailure; until: number } | undefined;
}

/** A node whose turn has come, and that has a run of its own. */
export interface Active extends Pick<QueuedNode, 'name' | 'isCritical'> {
  runId: string;
  startedAt: string;
  hasStarted: boolean;
  /** Its wait, if it had one. It goes on with that if it gives its turn back. */
  waited?: Waiting | undefined;
  step?: NodeNews['step'];
  /** Once the parent has cancelled its run: whether it had not begun, and so goes back into the queue. */
  isRecalled?: boolean;
}

export type JobsForecast = ResultOf<'slipwayWatchNodes'>['forecast'];

/** All that a maintenance hands on when it continues as new. Each node is in one of its first four lists. */
export interface Tally extends Limits {
  queue: QueuedNode[];
  waiting: Waiting[];
  active: Active[];
  rows: NodeRow[];
  version: number;
  failures: number;
  /** Until a node is back and tested, only one node has its turn. */
  awaitsCanary?: boolean;
  hasKured?: boolean;
  /** Why the run itself cannot go on. */
  obstacle?: string;
  /** With `maxWaiting: 0`: when the busy nodes of the queue have had their time, unless one becomes idle first. */
  queueUntil?: number | undefined;
  /** The jobs that have been chosen for eviction, and the keys of those that have had their warning. */
  evicts: EvictedJobs;
  warned: string[];
  /** How long the last turns took. */
  turnsMs: number[];
  startedAt: number;
  /** `finishBy`, as an instant. */
  finishAt?: number | undefined;
  /** What the last watch has said of the jobs. */
  forecast?: JobsForecast | undefined;
  /** When people were last told, by reason. */
  toldAt: Record<string, number>;
  attention: string[];
  report: Report;
  isPaused: boolean;
}

export function emptyTally(queue: QueuedNode[], limits: Limits): Tally {
  return {
    ...limits,
    queue,
    waiting: [],
    active: [],
    rows: [],
    version: FORMAT_VERSION,
    failures: 0,
    evicts: {},
    warned: [],
    turnsMs: [],
    startedAt: Date.now(),
    toldAt: {},
    attention: [],
    report: emptyReport(),
    isPaused: false,
  };
}

export function toNodeEnding(ending: RunEnding | undefined): NodeEnding {
  if (ending && 'row' in ending && ending.row) return ending.row;
  const failure = ending && 'failure' in ending ? ending.failure : undefined;
  return failure && failure.reason !== 'Cancelled'
    ? { outcome: 'failed', detail: failure.message }
    : { outcome: 'cancelled' };
}

/** A node that was deleted under the run's cordon may have taken jobs with it, so the run must not succeed. */
export function unlessLost(ending: NodeEnding, waited: Waiting | undefined): NodeEnding {
  if (ending.outcome !== 'gone' || !waited?.wasHeld) return ending;
  return { outcome: 'skipped', detail: `${ending.detail} while it waited for its turn` };
}

export function addRow(tally: Tally, name: string, { outcome, detail }: NodeEnding): void {
  const hasRoom = tally.rows.filter((row) => row.detail).length < MOST_DETAILS;
  tally.rows.push({ name, outcome, detail: hasRoom && detail ? clip(detail, 600) : undefined });
  if (outcome === 'failed') tally.failures++;
}

export function addReport(tally: Tally, { counts, changes, truncated, warnings }: Report): void {
  tally.report = mergeReports([tally.report, { counts, changes, truncated, warnings }]);
}

export function allRows({ rows, queue }: Tally): NodeRow[] {
  return [...rows, ...queue.map(({ name }): NodeRow => ({ name, outcome: 'pending' }))];
}

export function summarise(rows: readonly NodeRow[]): string {
  const count = (outcome: NodeRow['outcome']) => rows.filter((row) => row.outcome === outcome).length;
  const others = [
    count('notNeeded') > 0 && `${count('notNeeded')} did not need the action`,
    count('gone') > 0 && `${count('gone')} no longer existed`,
  ];
  return [`Maintained ${count('done')} of ${plural(rows.length, 'node')}`, ...others].filter(Boolean).join('; ');
}

/** Also within the budget of failures: a pipeline must not take a cluster with a node left undone for done. */
export function toFailure(tally: Tally, maxFailures: number): RunFailure | undefined {
  const rows = allRows(tally);
  const undone = rows.filter(isUndone);
  if (undone.length === 0) return undefined;
  const { failures, obstacle, queue } = tally;
  const causes = describeUndone({ rows }, 3);
  const why = obstacle ?? `maxFailures is ${maxFailures}`;
  const rest = queue.length > 0 ? [`Not started: ${few(queue.map(({ name }) => name))} (${why})`] : [];
  const parts = [
    summarise(rows),
    ...causes,
    ...rest,
    `A retry runs only the ${plural(undone.length, 'unfinished node')}`,
  ];
  return { type: 'Unhealthy', reason: failures > 0 ? 'NodesFailed' : 'NodesLeft', message: parts.join('. ') };
}
