import {
  CancellationScope,
  CancelledFailure,
  condition,
  defineSignal,
  getExternalWorkflowHandle,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import { NODE_NEWS_SIGNAL, type NodeNews } from '../../contracts/maintenance.js';
import type { Progress } from '../../contracts/progress.js';
import { canonical } from '../../contracts/text.js';
import type { Run } from '../engine/run.js';
import { TURN_SIGNAL } from './protocol.js';

const AWAIT_TURN = { activity: 'awaitTurn', title: 'Wait for its turn' };
/** Asking again finds a parent that was reset or terminated. The pauses grow, so the history stays small. */
const FIRST_PAUSE_MS = 15_000;

/** A node's side of its talk with the whole run. A node that is retried alone has no parent, and needs no turn. */
export class ParentLink {
  readonly id = workflowInfo().parent?.workflowId;
  private news: NodeNews;
  private sending = Promise.resolve(true);
  private hasTurn = false;
  private wantsTurn = false;

  constructor(
    private readonly run: Run,
    node: string,
  ) {
    this.news = { node, wantsTurn: false };
    const description = 'Internal: the parent run lets this node start';
    setHandler(defineSignal(TURN_SIGNAL), () => void (this.hasTurn = true), { description });
    run.onPublish = (progress) => this.tell(progress);
  }

  async awaitTurn(): Promise<void> {
    if (!this.id) return;
    this.wantsTurn = true;
    await this.run.wait(AWAIT_TURN, { waitReason: 'Turn', waitingFor: `its turn in ${this.id}` }, async () => {
      try {
        for (let waitedMs = 0; await this.sending; void this.send()) {
          const pauseMs = Math.max(FIRST_PAUSE_MS, waitedMs / 10);
          if (await condition(() => this.hasTurn, pauseMs)) return;
          waitedMs += pauseMs;
        }
        throw new CancelledFailure('The parent run has ended');
      } finally {
        this.wantsTurn = false;
      }
    });
  }

  /** Only what waits is told, so a node that meets nothing costs its parent no signal. */
  private tell({ steps, state }: Progress): void {
    if (state !== 'running' && state !== 'paused') return;
    const waiting = steps.find((one) => one.state === 'paused' || (one.state === 'running' && one.waitingFor));
    const isPaused = waiting?.state === 'paused';
    const step = waiting && {
      id: waiting.id,
      title: waiting.title,
      waitingFor: isPaused ? waiting.outcome : waiting.waitingFor,
      waitReason: isPaused ? 'Person' : waiting.waitReason,
      isPaused,
    };
    const news = { node: this.news.node, wantsTurn: this.wantsTurn, step };
    if (canonical(news) === canonical(this.news)) return;
    this.news = news;
    void this.send();
  }

  /** One after the other, so that the last news arrives last. False if the parent has ended. */
  private send(): Promise<boolean> {
    const { id, news } = this;
    if (!id) return this.sending;
    const signal = () => getExternalWorkflowHandle(id).signal(NODE_NEWS_SIGNAL, news);
    this.sending = this.sending.then(() =>
      CancellationScope.nonCancellable(signal).then(
        () => true,
        () => false,
      ),
    );
    return this.sending;
  }
}
