import type { WorkflowExecutionInfo } from '@temporalio/client';
import { z } from 'zod';
import { hasSearchAttributes } from '../common/search-attributes.js';
import { WORKFLOW_NAMES } from '../contracts/catalogue.js';
import { duration, toMs } from '../contracts/duration.js';
import { isNoticeId } from '../contracts/notices.js';
import { type Progress, PROGRESS_MEMO } from '../contracts/progress.js';
import { emptyReport } from '../contracts/report.js';
import {
  BRIEF_MEMO,
  briefOf,
  LISTED_STATES,
  type ListedState,
  OPEN_STATES,
  type RunBrief,
} from '../contracts/run-brief.js';
import { SEARCH_ATTRIBUTES } from '../contracts/service.js';
import { validate } from '../contracts/validate.js';
import type { Temporal } from './temporal.js';

const PAGE_SIZE = 200;

type ListedRun = Omit<WorkflowExecutionInfo, 'raw'>;

export interface ListOptions {
  limit?: number | undefined;
  /** Only runs in flight. */
  open?: boolean | undefined;
  /** A cluster's name, as the list shows it. */
  cluster?: string | undefined;
  state?: ListedState | undefined;
  /** Only runs that are open, or have ended within this duration, such as "24h". */
  since?: string | undefined;
}

export interface RunSummary extends RunBrief {
  id: string;
  workflow: string;
  /** Temporal's word for it, in lower case. */
  status: string;
  startedAt: string;
  endedAt?: string | undefined;
}

const listOptions = z.object({
  cluster: z.string().min(1, 'must not be empty').optional(),
  state: z.enum(LISTED_STATES).optional(),
  since: duration.optional(),
});

/** A run that Temporal ended has left the brief of an open run. */
function briefOfRun({ memo = {}, status }: ListedRun): RunBrief {
  const progress = memo[PROGRESS_MEMO] as Progress | undefined;
  const stored = memo[BRIEF_MEMO] as Partial<RunBrief> | undefined;
  const brief: RunBrief = {
    state: 'working',
    counts: emptyReport().counts,
    ...(progress && briefOf(progress)),
    ...stored,
  };
  if (progress || status.name === 'RUNNING') return brief;
  const reasons: Record<string, string> = { TERMINATED: 'Terminated', TIMED_OUT: 'TemporalTimeout' };
  const state = status.name === 'CANCELLED' ? 'cancelled' : 'failed';
  return { ...brief, state, reason: reasons[status.name], detail: undefined };
}

export function toSummary(run: ListedRun): RunSummary {
  const times = { startedAt: run.startTime.toISOString(), endedAt: run.closeTime?.toISOString() };
  return {
    id: run.workflowId,
    workflow: run.type,
    status: run.status.name.toLowerCase(),
    ...times,
    ...briefOfRun(run),
  };
}

/** It only narrows the search: a run that has just begun, or is of the first release, has no attributes. */
function byAttribute(name: string, value: string | undefined) {
  return value && `(${name} = ${JSON.stringify(value)} OR ${name} IS NULL)`;
}

export function listRuns(temporal: Temporal, { limit = 20, open, ...filter }: ListOptions): Promise<RunSummary[]> {
  const { cluster, state, since } = validate(listOptions, filter);
  const isOpenState = OPEN_STATES.some((one) => one === state);
  return temporal.call(async (client) => {
    const hasAttributes = Boolean(cluster ?? state) && (await hasSearchAttributes(client));
    const terms = [
      `WorkflowType IN (${WORKFLOW_NAMES.map((name) => `"${name}"`).join(', ')})`,
      open || isOpenState ? 'ExecutionStatus = "Running"' : 'ExecutionStatus != "ContinuedAsNew"',
      state === 'failed' && 'ExecutionStatus != "Completed"',
      since && `(ExecutionStatus = "Running" OR CloseTime > "${new Date(Date.now() - toMs(since)).toISOString()}")`,
      hasAttributes && byAttribute(SEARCH_ATTRIBUTES.cluster, cluster),
      hasAttributes && state === 'needs-attention' && byAttribute(SEARCH_ATTRIBUTES.state, state),
    ];
    const pageSize = (cluster ?? state) ? PAGE_SIZE : Math.min(limit, PAGE_SIZE);
    const runs: RunSummary[] = [];
    for await (const listed of client.workflow.list({ query: terms.filter(Boolean).join(' AND '), pageSize })) {
      // On a user's own worker, a delivery may have the workflow type of its sender.
      if (isNoticeId(listed.workflowId)) continue;
      const run = toSummary(listed);
      if (run.cluster === (cluster ?? run.cluster) && run.state === (state ?? run.state)) runs.push(run);
      if (runs.length >= limit) break;
    }
    return runs;
  }, 30_000);
}
