import type { RunEnding } from '../../contracts/fleet.js';
import {
  describeUndone,
  isUndone,
  type NodeNews,
  type NodeRow,
  type NodesProgress,
  PERSON_STEP,
} from '../../contracts/maintenance.js';
import type { RunFailure, StepProgress } from '../../contracts/progress.js';
import { emptyReport, mergeReports, MOST_ATTENTION, MOST_LISTED, type Report } from '../../contracts/report.js';
import { clip, few, plural } from '../../contracts/text.js';
import type { Limits, QueuedNode, StartedNode } from './schedule.js';

/** Later rows have no detail, so that a result stays small at 5,000 nodes. Each node's own run has it. */
const MOST_DETAILS = 100;

export interface NodeInFlight extends StartedNode {
  runId: string;
  startedAt: string;
  hasStarted: boolean;
  step?: NodeNews['step'];
  /** Its run was cancelled before it began, and the node goes back into the queue. */
  isRecalled?: boolean;
}

/** All that a maintenance hands on when it continues as new. */
export interface Tally extends Limits {
  queue: QueuedNode[];
  inFlight: NodeInFlight[];
  rows: NodeRow[];
  failures: number;
  /** Why the run itself cannot go on. */
  obstacle?: string;
  attention: string[];
  report: Report;
  isPaused: boolean;
}

export function emptyTally(queue: QueuedNode[], limits: Limits): Tally {
  return {
    ...limits,
    queue,
    inFlight: [],
    rows: [],
    failures: 0,
    attention: [],
    report: emptyReport(),
    isPaused: false,
  };
}

function rowOf(name: string, ending: RunEnding | undefined): NodeRow {
  if (ending && 'row' in ending && ending.row) return ending.row;
  const failure = ending && 'failure' in ending ? ending.failure : undefined;
  if (failure && failure.reason !== 'Cancelled') return { name, outcome: 'failed', detail: failure.message };
  return { name, outcome: 'cancelled' };
}

export function countEnding(tally: Tally, node: NodeInFlight, ending: RunEnding | undefined): void {
  const { name, isCritical, isRecalled } = node;
  const { outcome, detail } = rowOf(name, ending);
  tally.inFlight = tally.inFlight.filter((other) => other !== node);
  if (ending && 'report' in ending) tally.report = mergeReports([tally.report, ending.report]);
  if (outcome === 'pending' || (outcome === 'cancelled' && isRecalled && node.step?.id !== PERSON_STEP)) {
    tally.queue.push({ name, isCritical, isBusy: outcome === 'pending' });
    return;
  }
  const hasRoom = tally.rows.filter((row) => row.detail).length < MOST_DETAILS;
  tally.rows.push({ name, outcome, detail: hasRoom && detail ? clip(detail, 600) : undefined });
  if (outcome === 'failed') tally.failures++;
  if (ending && 'concern' in ending && ending.concern && tally.attention.length < MOST_ATTENTION)
    tally.attention.push(ending.concern);
}

export function allRows({ rows, queue }: Tally): NodeRow[] {
  return [...rows, ...queue.map(({ name }): NodeRow => ({ name, outcome: 'pending' }))];
}

export function toProgress({ rows, queue, inFlight }: Tally): NodesProgress {
  const undone = rows.filter(isUndone);
  return {
    total: rows.length + inFlight.length + queue.length,
    succeeded: rows.length - undone.length,
    failed: undone.length,
    running: inFlight.length,
    left: queue.length,
    rows: undone.slice(0, MOST_LISTED),
  };
}

/** Every node that waits for a person is listed, since `nodeDone` is checked against this. */
export function toSteps({ inFlight }: Tally): StepProgress[] {
  const listed = inFlight.filter(({ step }, index) => index < MOST_LISTED || step?.id === PERSON_STEP);
  return listed.map(({ name, runId, startedAt, step }) => ({
    id: step?.id ?? 'maintainNode',
    target: name,
    title: step?.title ?? "Start the node's maintenance",
    state: 'running',
    startedAt,
    isPaused: step?.isPaused || undefined,
    waitingFor: step?.isPaused ? `"slipway retry ${runId}": ${step.waitingFor}` : step?.waitingFor,
    waitReason: step?.waitReason,
  }));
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
