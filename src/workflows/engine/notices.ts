import { proxySinks, type Sinks, workflowInfo } from '@temporalio/workflow';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { NODE_WORKFLOW } from '../../contracts/maintenance.js';
import { OWN_LOCK_MEMO, OWN_NOTICES_MEMO, type Progress } from '../../contracts/progress.js';
import { type RunBrief, stepsAwaitingPerson } from '../../contracts/run-brief.js';
import { type Notice, NOTICE_SINK, type NoticeEvent } from '../../contracts/service.js';
import { clip } from '../../contracts/text.js';
import { storedBrief } from './listing.js';

/** A sink is no part of the history, and a run does not wait for it. */
interface NoticeSinks extends Sinks {
  [NOTICE_SINK]: { notify(notice: Notice): void };
}

export function post(notice: Notice): void {
  // A replay worker has no sinks, and would log an error for each notice.
  if (!workflowInfo().unsafe.isReplayingHistoryEvents) proxySinks<NoticeSinks>()[NOTICE_SINK].notify(notice);
}

/** Counts, durations and times differ from pass to pass, where the fault does not. */
const gistOf = (text = '') =>
  clip(text, 500)
    .replace(/(?<![\w.:/-])\d[\w.:-]*/g, '#')
    .slice(0, 300);

/** Temporal tells each run of a schedule how the one before it ended. */
function repeatsLastPass({ state, detail }: RunBrief, { steps }: Progress): boolean {
  const { lastFailure, lastResult } = workflowInfo();
  const failure = lastFailure && toRunFailure(lastFailure);
  if (state === 'failed') return failure !== undefined && gistOf(failure.message) === gistOf(detail);
  if (state === 'paused') return steps.some((step) => step.state === 'paused' && step.id === failure?.step);
  const { attention } = (lastResult ?? {}) as { attention?: unknown };
  return !failure && Array.isArray(attention) && gistOf(attention.join('. ')) === gistOf(detail);
}

function eventOf({ state, reason }: Partial<RunBrief>): NoticeEvent | undefined {
  if (state === 'paused') return reason === 'nodeDone' || reason === 'approve' ? 'waiting-for-person' : 'paused';
  return state === 'failed' || state === 'needs-attention' ? state : undefined;
}

/** A parent reports how its children end. Only a maintenance also knows when its nodes' runs wait for a person. */
function parentTells(event: NoticeEvent): boolean {
  const { memo, workflowType } = workflowInfo();
  if (!memo?.[OWN_LOCK_MEMO] || memo[OWN_NOTICES_MEMO]) return false;
  return workflowType === NODE_WORKFLOW || event === 'failed' || event === 'needs-attention';
}

/** Decides when a run tells people of itself: once each time that something newly needs them. */
export class Notices {
  /** What needs a person now, and has been told. */
  private told = new Set<string>();

  constructor() {
    // A history that continues as new does not say it all again.
    const last = storedBrief();
    if (last?.state) this.told.add(`${last.state} ${last.reason}`);
  }

  consider(brief: RunBrief, progress: Progress, dryRun: boolean): void {
    const { cluster, state, reason, detail = '' } = brief;
    const event = eventOf(brief);
    const nodes = state === 'paused' ? stepsAwaitingPerson(progress).filter(({ target }) => target) : [];
    const notices = new Map<string, Pick<Notice, 'event' | 'reason' | 'message'>>();
    for (const { target, isPaused, waitingFor } of nodes) {
      const cause = isPaused
        ? ({ event: 'paused', reason: 'retry' } as const)
        : ({ event: 'waiting-for-person', reason: 'nodeDone' } as const);
      notices.set(`${target} ${cause.reason}`, { ...cause, message: `${target}: ${waitingFor}` });
    }
    if (event && (nodes.length === 0 || reason === 'resume'))
      notices.set(`${state} ${reason}`, { event, reason, message: detail });

    for (const [key, notice] of notices) {
      if (this.told.has(key) || parentTells(notice.event) || repeatsLastPass(brief, progress)) continue;
      post({ ...notice, cluster, dryRun });
    }
    // A reconciler begins each history with no conditions.
    if (notices.size > 0 || progress.workflow !== 'reconcileGpuStack' || progress.conditions)
      this.told = new Set(notices.keys());
  }
}
