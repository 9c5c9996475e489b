import { CancellationScope, getExternalWorkflowHandle, sleep, workflowInfo } from '@temporalio/workflow';
import { NODE_NEWS_SIGNAL, type NodeNews } from '../../contracts/maintenance.js';
import type { Progress } from '../../contracts/progress.js';
import type { WaitReason } from '../../contracts/wait-reasons.js';
import { Run } from '../engine/run.js';

/** The waits that a node meets when all goes well. */
const ROUTINE: readonly WaitReason[] = [
  'Boot',
  'Confirmation',
  'Controller',
  'Deletion',
  'Driver',
  'Eviction',
  'Gpus',
  'GpuTest',
  'HostTask',
  'NodeReady',
];
/** Longer than a kubelet takes to confirm its GPUs. */
const ROUTINE_TIME = '15s';

type Step = NonNullable<NodeNews['step']>;

function blockedStepOf({ steps }: Progress): Step | undefined {
  const step = steps.find(({ state, waitingFor }) => state === 'paused' || (state === 'running' && waitingFor));
  if (!step) return undefined;
  const { id, title, waitingFor, waitReason, outcome, state } = step;
  if (state === 'paused') return { id, title, waitingFor: outcome, waitReason: 'Person', isPaused: true };
  return { id, title, waitingFor, waitReason };
}

const gistOf = (step: Step | undefined) => step && `${step.id} ${step.waitReason}`;

/**
 * Tells the parent what holds a node up. Each signal is a row in the parent's timeline, so a wait costs one at its start
 * and one at its end. A routine wait costs none unless it lasts.
 */
export class ParentLink {
  readonly id = workflowInfo().parent?.workflowId;
  private current: Step | undefined;
  private told: Step | undefined;
  private delay: CancellationScope | undefined;
  private sending = Promise.resolve();

  constructor(
    run: Run,
    private readonly node: string,
  ) {
    if (this.id) run.onPublish = (progress) => this.consider(progress);
  }

  /** The parent has ended this step's wait itself, and needs no signal for that. */
  noteCleared(stepId: string): void {
    if (this.told?.id === stepId) this.told = undefined;
  }

  private consider(progress: Progress): void {
    if (progress.state !== 'running' && progress.state !== 'paused') return;
    const [before, step] = [this.current, blockedStepOf(progress)];
    this.current = step;
    if (gistOf(step) === gistOf(before)) return;
    this.delay?.cancel();
    const isRoutine = ROUTINE.some((reason) => reason === step?.waitReason);
    this.tell(isRoutine ? undefined : step);
    if (!isRoutine) return;
    this.delay = new CancellationScope();
    this.delay
      .run(() => sleep(ROUTINE_TIME, { summary: 'Tell the parent run if this wait lasts' }))
      .then(
        () => this.tell(this.current),
        () => {},
      );
  }

  warn(warnings: string[], lateJobs: string | undefined): void {
    this.send({ warnings, lateJobs });
  }

  private tell(step: Step | undefined): void {
    if (gistOf(step) === gistOf(this.told)) return;
    this.told = step;
    this.send({ step });
  }

  /** One after the other, so that the last news arrives last. It fails only if the parent has ended. */
  private send(news: Omit<NodeNews, 'node'>): void {
    const { id, node } = this;
    if (!id) return;
    const signal = () => getExternalWorkflowHandle(id).signal(NODE_NEWS_SIGNAL, { node, ...news } satisfies NodeNews);
    this.sending = this.sending.then(() => CancellationScope.nonCancellable(signal).catch(() => {}));
  }
}
