import { workflowInfo } from '@temporalio/workflow';
import { detailsOf } from '../../contracts/failure-chain.js';
import { NODE_WORKFLOW } from '../../contracts/maintenance.js';
import {
  MOST_NEEDS,
  type Need,
  type Notice,
  NOTICE_ID_PREFIX,
  type NoticeEvent,
  type NoticeMemory,
} from '../../contracts/notices.js';
import { OWN_LOCK_MEMO, OWN_NOTICES_MEMO, type Progress } from '../../contracts/progress.js';
import { MOST_ATTENTION } from '../../contracts/report.js';
import { type RunBrief, stepsAwaitingPerson } from '../../contracts/run-brief.js';
import { clip, few, groupBy } from '../../contracts/text.js';
import { shortHash } from './child.js';
import { storedBrief } from './listing.js';
import { Outbox } from './outbox.js';

/** With more new needs of one cause, they share a notice. */
const MOST_ALIKE = 5;

export type News = Pick<Notice, 'event' | 'node' | 'reason' | 'message'>;

export interface Sender extends Pick<Notice, 'cluster' | 'dryRun'> {
  clusterUid: string | undefined;
  /** False if the worker is known to have no webhook. */
  notifies: boolean;
}

/** Counts, durations and times differ from pass to pass, where the fault does not. "And 2 more" are further objects. */
const gistOf = (sentence: string) => sentence.replace(/(?<![\w.:/-])(?!\d+ more\b)\d[\w.:-]*/g, '#');
const keyOf = (...parts: unknown[]) => shortHash(JSON.stringify(parts));
/** A node that was fixed in between has a new need. */
const keyOfNeed = ({ node, cause, since }: Omit<Need, 'message'>) => keyOf(node, cause, node && since);

/** Temporal tells each run of a schedule how the runs before it ended. */
function toldByLastPass(): string[] {
  const { lastFailure, lastResult } = workflowInfo();
  const { notified } = (lastFailure ? detailsOf(lastFailure) : (lastResult ?? {})) as { notified?: unknown };
  return Array.isArray(notified) ? notified.map(String) : [];
}

/** A parent reports how its children end. Only a maintenance also knows when its nodes' runs wait for a person. */
function parentTells(event: NoticeEvent): boolean {
  const { memo, workflowType } = workflowInfo();
  if (!memo?.[OWN_LOCK_MEMO] || memo[OWN_NOTICES_MEMO]) return false;
  return workflowType === NODE_WORKFLOW || event === 'failed' || event === 'needs-attention';
}

/** What holds the run up, or has ended it, by key. */
function newsOf({ state, reason, detail = '' }: RunBrief, progress: Progress): Map<string, News> {
  const news = new Map<string, News>();
  const nodes = state === 'paused' ? stepsAwaitingPerson(progress).filter(({ target }) => target) : [];
  for (const { target: node, isPaused, waitingFor } of nodes) {
    const cause = isPaused
      ? ({ event: 'paused', reason: 'retry' } as const)
      : ({ event: 'waiting-for-person', reason: 'nodeDone' } as const);
    news.set(keyOf(node, cause.reason), { ...cause, node, message: `${node}: ${waitingFor}` });
  }
  const step = progress.steps.findLast((one) => one.state === state);
  // Only its message says which objects a failure is about.
  const subject = state === 'failed' && gistOf(detail);
  const add = (event: NoticeEvent) =>
    news.set(keyOf(state, reason, step?.id, step?.target, subject), { event, reason, message: detail });
  if (state === 'paused' && (nodes.length === 0 || reason === 'resume'))
    add(reason === 'nodeDone' || reason === 'approve' ? 'waiting-for-person' : 'paused');
  if (state === 'failed' || (state === 'needs-attention' && !progress.attention)) add(state);
  return news;
}

/** Decides when a run tells people of itself: once each time that something newly needs them. */
export class Notices {
  private readonly outbox: Outbox;
  private readonly needs = new Map<string, Need>();
  /** What the last pass of the schedule, the last history or the parent had told. */
  private readonly earlier: Set<string>;
  /** What has been told, by this run or an earlier pass, and is still so. */
  private readonly standing = new Set<string>();
  /** What holds the run up now. */
  private told: Set<string>;
  /** The sentences of the result's `attention` that need no notice of their own. */
  private readonly explained = new Set<string>();
  private isPartial = false;
  private posted = 0;
  /** A history of an earlier release says only what state it has left. */
  private readonly toldState: string | undefined;

  constructor(
    private readonly sender: () => Sender,
    isReleased: boolean,
    memory: NoticeMemory | undefined,
  ) {
    this.outbox = new Outbox(isReleased, memory?.unsent);
    this.told = new Set(memory?.told);
    for (const need of memory?.needs ?? []) this.needs.set(keyOfNeed(need), need);
    this.earlier = new Set([...toldByLastPass(), ...(memory?.known ?? [])]);
    this.toldState = memory ? undefined : `${storedBrief()?.state} ${storedBrief()?.reason}`;
  }

  get messages(): string[] {
    return [...this.needs.values()].slice(0, MOST_ATTENTION).map(({ message }) => message);
  }

  /** For a child that would find the same needs. */
  get known(): NoticeMemory {
    return { known: [...this.needs.keys()] };
  }

  get memory(): NoticeMemory {
    return {
      ...this.known,
      told: [...this.told],
      unsent: this.outbox.unsent,
      needs: [...this.needs.values()].slice(0, MOST_ATTENTION),
    };
  }

  /** Posts the needs that are new. */
  hear(needs: readonly Need[]): void {
    const fresh = needs.filter((need) => {
      const key = keyOfNeed(need);
      const isKnown = this.needs.has(key);
      this.needs.set(key, need);
      this.explained.add(need.message);
      // A roll-out reports the lesser needs of its clusters together.
      return !isKnown && this.note(key) && (need.since !== undefined || !parentTells('needs-attention'));
    });
    const postOne = ({ node, cause, message, since }: Need) =>
      this.post({ event: 'needs-attention', node, reason: cause, message }, since);
    for (const [reason, alike] of groupBy(fresh, ({ cause }) => cause)) {
      const undated = alike.filter(({ since }) => !since);
      const shared = undated.length > MOST_ALIKE ? undated : [];
      alike.filter((need) => !shared.includes(need)).forEach(postOne);
      const names = few(
        shared.map(({ node = '' }) => node),
        20,
      );
      const message = `${shared.length} nodes have the same problem: ${names}. ${shared[0]?.message}`;
      if (shared.length > 0) this.post({ event: 'needs-attention', reason, message });
    }
  }

  /** For sentences of the result's `attention` whose needs have been heard. */
  explain(sentences: readonly string[]): void {
    for (const sentence of sentences) this.explained.add(sentence);
  }

  /** For a pass that has not looked everywhere: what earlier passes told may still be so. */
  keepEarlier(): void {
    this.isPartial = true;
  }

  consider(brief: RunBrief, progress: Progress): void {
    const news = newsOf(brief, progress);
    const isExplained = brief.state === 'failed' && this.needs.has(keyOfNeed({ cause: brief.reason ?? '' }));
    const wasTold = `${brief.state} ${brief.reason}` === this.toldState && this.posted === 0;
    for (const [key, one] of news)
      if (!this.told.has(key) && this.note(key) && !isExplained && !wasTold && !parentTells(one.event)) this.post(one);
    // A reconciler begins each history with no conditions.
    if (news.size > 0 || progress.workflow !== 'reconcileGpuStack' || progress.conditions)
      this.told = new Set(news.keys());
    // A pass that fails early has not seen whether the other needs have ended.
    if (progress.state === 'failed') this.keepEarlier();
  }

  /** Posts what the result's `attention` newly says. */
  conclude({ reason }: RunBrief, attention: readonly string[]): void {
    const fresh = attention.filter((one) => !this.explained.has(one) && this.note(keyOf(gistOf(one))));
    if (fresh.length > 0 && !parentTells('needs-attention'))
      this.post({ event: 'needs-attention', reason, message: clip(fresh.join('. '), 1000) });
  }

  post(news: News, since?: string): void {
    const { notifies, clusterUid, ...sender } = this.sender();
    if (!notifies) return;
    const occasion = since ? [clusterUid ?? sender.cluster, since] : [workflowInfo().runId, this.posted];
    this.posted++;
    this.outbox.add({ id: NOTICE_ID_PREFIX + keyOf(news.node, news.reason, ...occasion), ...news, ...sender });
  }

  /** Waits until Temporal has every notice. Returns what a next pass need not tell again. */
  async flush(): Promise<string[]> {
    await this.outbox.flush();
    const kept = this.isPartial ? [...this.standing, ...this.earlier] : [...this.standing];
    const told = kept.filter((key) => this.earlier.has(key) || (this.sender().notifies && !this.outbox.hasLost));
    return [...new Set(told)].slice(0, 2 * MOST_NEEDS);
  }

  /** Whether it is news to those who have heard the last pass. */
  private note(key: string): boolean {
    this.standing.add(key);
    return !this.earlier.has(key);
  }
}
