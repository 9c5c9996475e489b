import {
  ActivityCancellationType,
  CancellationScope,
  CancelledFailure,
  condition,
  defineSignal,
  getExternalWorkflowHandle,
  isCancellation,
  proxyActivities,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { z } from 'zod';
import type { Activities } from '../../activities/index.js';
import type { nodeRun, ParsedInput } from '../../contracts/catalogue.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import {
  NODE_DONE_SIGNAL,
  NODE_NEWS_SIGNAL,
  NODE_WORKFLOW,
  type NodeNews,
  PERSON_STEP,
} from '../../contracts/maintenance.js';
import { stepIdOf, type StepProgress } from '../../contracts/progress.js';
import { few, plural } from '../../contracts/text.js';
import { ACTIVITY_OPTIONS } from '../engine/activity-options.js';
import { childId, ChildRun, MOST_STARTS_AT_ONCE, shortHash } from '../engine/child.js';
import type { Run } from '../engine/run.js';
import { WindowClock } from '../maintenance/window.js';
import { TAKE } from './maintain-node.js';
import { TURN_SIGNAL } from './protocol.js';
import { type Moves, needsIdleNodes, planMoves, type QueuedNode } from './schedule.js';
import { allRows, countEnding, type NodeInFlight, type Tally, toProgress, toSteps } from './tally.js';

type Input = Omit<ParsedInput<'maintainNodes'>, 'cluster' | 'maxUnavailable'> &
  Pick<z.input<typeof nodeRun.input>, 'faultRules'>;

const LONGEST_NAME = 75;

const { slipwayAwaitIdleNodes } = proxyActivities<Activities>({
  ...ACTIVITY_OPTIONS,
  // It only reads.
  cancellationType: ActivityCancellationType.TRY_CANCEL,
  summary: 'Watch for busy nodes that become idle',
});

/** Starts a run for each node, and gives out the turns. */
export class Maintenance {
  private readonly children = new Map<NodeInFlight, ChildRun>();
  private readonly cancelled = new Set<NodeInFlight>();
  private readonly window: WindowClock;
  private idleWatch: CancellationScope | undefined;
  private isCancelled = false;
  private hasAdvanced = false;
  /** Signals on their way, which the end of this history would drop. */
  private signalling = 0;

  constructor(
    private readonly run: Run,
    private readonly input: Input,
    private readonly tally: Tally,
  ) {
    this.window = new WindowClock(input.window);
    run.children = () => {
      const awaits = tally.isPaused && !this.isOver ? 'resume' : undefined;
      const steps = [...toSteps(tally), ...this.queueStep()];
      return { nodes: { ...toProgress(tally), awaits }, steps, report: tally.report };
    };
  }

  /** `handOn` continues as new, with the tally. */
  async toEnd(handOn: () => Promise<never>): Promise<void> {
    const { tally, run } = this;
    this.isCancelled = CancellationScope.current().consideredCancelled;
    CancellationScope.current().cancelRequested.catch(() => (this.isCancelled = true));
    await CancellationScope.nonCancellable(async () => {
      for (const node of tally.inFlight) this.follow(node);
      this.listen();
      // It ends with the run.
      void this.window.follow(() => run.publish());
      while (!this.hasEnded && !this.mustContinue) {
        this.advance();
        run.publish();
        await condition(() => this.hasEnded || this.mustContinue || this.canAdvance);
      }
    });
    if (!this.hasEnded) {
      for (const [node, { hasStarted }] of this.children) node.hasStarted = hasStarted;
      await handOn();
    }
    run.children = () => ({ nodes: { ...toProgress(tally), rows: allRows(tally) }, report: tally.report });
    if (this.isCancelled) throw new CancelledFailure('Cancelled');
  }

  private listen(): void {
    const on = <Argument>(name: string, description: string, act: (argument: Argument | undefined) => void) => {
      const handle = (argument: Argument | undefined) => {
        act(argument);
        this.hasAdvanced = true;
        this.run.publish();
      };
      setHandler(defineSignal<[Argument | undefined]>(name), handle, { description });
    };
    on('pause', 'Starts no more nodes. Nodes that have started continue', () => (this.tally.isPaused = true));
    on('resume', 'Ends a pause', () => (this.tally.isPaused = false));
    on<{ node?: string }>(NODE_DONE_SIGNAL, 'With {"node": NAME}: the manual work on that node is done', (given) => {
      const node = this.find(given?.node);
      if (node?.step?.id === PERSON_STEP) this.signal(node, NODE_DONE_SIGNAL);
    });
    on<NodeNews>(NODE_NEWS_SIGNAL, "Internal: a node's run reports its progress", (news) => {
      const node = this.find(news?.node);
      if (!node || !news) return;
      node.step = news.step;
      if (news.wantsTurn && node.stage === 'waiting') node.stage = 'ready';
      // It is from before a reset, and has missed its turn.
      else if (news.wantsTurn && node.stage === 'active') this.signal(node, TURN_SIGNAL);
    });
  }

  private find(name: string | undefined): NodeInFlight | undefined {
    return this.tally.inFlight.find((node) => node.name === name);
  }

  /** It fails only if that run has just ended. */
  private signal({ runId }: NodeInFlight, name: string): void {
    this.signalling++;
    void CancellationScope.nonCancellable(() => getExternalWorkflowHandle(runId).signal(name))
      .catch(() => {})
      .finally(() => this.signalling--);
  }

  private advance(): void {
    const { turns, idle, busy } = this.moves;
    for (const node of this.toCancel) {
      this.cancelled.add(node);
      node.isRecalled = node.stage !== 'active' || this.isHeldUp(node);
      void this.children.get(node)?.cancel();
    }
    for (const node of turns) {
      node.stage = 'active';
      this.signal(node, TURN_SIGNAL);
    }
    for (const node of [...idle, ...busy].slice(0, MOST_STARTS_AT_ONCE)) this.start(node);
    if (this.mustWatch) void this.watchBusyNodes();
  }

  private start(queued: QueuedNode): void {
    const { name, isBusy, isCritical, isOverdue } = queued;
    const runId = childId(name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}-${shortHash(name)}` : name);
    const stage = isBusy ? 'waiting' : 'active';
    const node: NodeInFlight = {
      name,
      isCritical,
      isOverdue,
      stage,
      runId,
      startedAt: new Date().toISOString(),
      hasStarted: false,
    };
    this.tally.queue.splice(this.tally.queue.indexOf(queued), 1);
    this.tally.inFlight.push(node);
    this.follow(node);
  }

  private follow(node: NodeInFlight): void {
    const { action, jobs, drain, verify, hostTask, timeout, pauseOnFailure, faultRules } = this.input;
    const { maxUnavailable } = this.tally;
    const input: z.input<typeof nodeRun.input> = {
      cluster: this.run.options.cluster,
      pauseOnFailure,
      node: node.name,
      series: this.input.series ?? workflowInfo().firstExecutionRunId,
      action,
      jobs: node.isOverdue ? { ...jobs, timeout: '1ms' } : jobs,
      drain,
      verify,
      hostTask,
      timeout,
      maxUnavailable,
      isCritical: node.isCritical,
      hasTurn: node.stage === 'active',
      faultRules,
    };
    const launch = { workflow: NODE_WORKFLOW, input, summary: node.name, parent: this.run };
    const child = new ChildRun(node.runId, launch, node.hasStarted);
    this.children.set(node, child);
    void child.run().then((ending) => {
      const queued = this.tally.queue.length;
      countEnding(this.tally, node, ending);
      this.children.delete(node);
      this.hasAdvanced = true;
      // The watch does not know a node that has come back into the queue.
      if (this.tally.queue.length > queued) this.idleWatch?.cancel();
      this.run.publish();
    });
  }

  private async watchBusyNodes(): Promise<void> {
    const { tally } = this;
    const nodes = tally.queue.flatMap(({ name, isBusy }) => (isBusy ? name : []));
    const input = { cluster: this.run.options.cluster, nodes, jobs: this.input.jobs };
    this.idleWatch = new CancellationScope();
    try {
      const idle = new Set((await this.idleWatch.run(() => slipwayAwaitIdleNodes(input))).idleNodes);
      for (const node of tally.queue) {
        if (idle.has(node.name)) node.isBusy = node.isOverdue = false;
        else if (idle.size === 0 && tally.maxWaiting === 0) node.isOverdue = node.isBusy;
      }
    } catch (error) {
      if (!isCancellation(error)) tally.obstacle = toRunFailure(error).message;
    }
    this.idleWatch = undefined;
    this.hasAdvanced = true;
  }

  private get isStopped(): boolean {
    return this.isCancelled || this.tally.failures > this.input.maxFailures || this.tally.obstacle !== undefined;
  }

  /** Whether no further node will begin. */
  private get isOver(): boolean {
    return this.isStopped || (this.tally.queue.length === 0 && this.tally.inFlight.length === 0);
  }

  private get hasEnded(): boolean {
    return this.isOver && this.tally.inFlight.length === 0;
  }

  private get isOpen(): boolean {
    return !this.isStopped && !this.tally.isPaused && this.window.isOpen;
  }

  private get starting(): number {
    return [...this.children.values()].filter(({ isStarting }) => isStarting).length;
  }

  private get isHistoryFull(): boolean {
    return workflowInfo().continueAsNewSuggested && this.hasAdvanced && !this.isStopped;
  }

  private get mustContinue(): boolean {
    return this.isHistoryFull && this.starting + this.signalling === 0 && !this.hasEnded;
  }

  private get moves(): Moves<NodeInFlight> {
    const { queue, inFlight } = this.tally;
    const mayMove = this.isOpen && !this.isHistoryFull && this.starting < MOST_STARTS_AT_ONCE;
    return mayMove ? planMoves(queue, inFlight, this.tally) : { turns: [], idle: [], busy: [] };
  }

  /** It has its turn, and another run or a guard has kept it from beginning. */
  private isHeldUp({ step }: NodeInFlight): boolean {
    return step?.id === stepIdOf(TAKE.activity);
  }

  /** A cancelled node's run finishes an action that it has begun. Only a cancel of the whole run ends a person's turn. */
  private get toCancel(): NodeInFlight[] {
    const isClosed = this.tally.isPaused || this.window.opensAt !== undefined;
    return this.tally.inFlight.filter((node) => {
      if (this.cancelled.has(node)) return false;
      if (this.isStopped) return this.isCancelled || node.step?.id !== PERSON_STEP;
      return isClosed && this.isHeldUp(node);
    });
  }

  private get mustWatch(): boolean {
    return !this.idleWatch && this.isOpen && !this.isHistoryFull && needsIdleNodes(this.tally.queue);
  }

  private get canAdvance(): boolean {
    const { turns, idle, busy } = this.moves;
    return turns.length + idle.length + busy.length + this.toCancel.length > 0 || this.mustWatch;
  }

  private queueStep(): StepProgress[] {
    const { queue } = this.tally;
    const { opensAt } = this.window;
    const busy = queue.flatMap(({ name, isBusy }) => (isBusy ? name : []));
    const waitingFor = opensAt ? `the window, which opens at ${opensAt}` : busy[0] && `the jobs on ${few(busy)}`;
    if (this.isStopped || !waitingFor) return [];
    const title = `${plural(queue.length, 'node')} in the queue`;
    return [{ id: 'queue', title, state: 'running', waitReason: opensAt ? 'Window' : 'Jobs', waitingFor }];
  }
}
