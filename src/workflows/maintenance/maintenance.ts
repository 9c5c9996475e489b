import {
  CancellationScope,
  CancelledFailure,
  defineQuery,
  getExternalWorkflowHandle,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import { reportOf, type RunEnding } from '../../contracts/fleet.js';
import {
  CANCEL_NODE_SIGNAL,
  NODE_DONE_SIGNAL,
  NODE_NEWS_SIGNAL,
  NODE_QUERY,
  NODE_WORKFLOW,
  type NodeNews,
  type NodeProgress,
  PERSON_STEP,
  RETRY_NODE_SIGNAL,
} from '../../contracts/maintenance.js';
import { stepIdOf } from '../../contracts/progress.js';
import { emptyReport, MOST_ATTENTION } from '../../contracts/report.js';
import { clip, pick } from '../../contracts/text.js';
import { ChildSet, type Supervisor } from '../engine/child-set.js';
import { childId, type ChildLaunch, ChildRun, MOST_STARTS_AT_ONCE, shortHash } from '../engine/child.js';
import { Run } from '../engine/run.js';
import { Deadline } from './deadline.js';
import { noteTurn } from './forecast.js';
import { keepKuredLock } from './kured.js';
import { NodeWatch } from './node-watch.js';
import { planMoves, type QueuedNode, type WaitingNode } from './plan.js';
import { progressOfNode, type Setting, toProgress, toQueueStep, toSteps } from './progress.js';
import { giveUp } from './release.js';
import { type NodeInput, SETTINGS, TAKE } from './steps.js';
import {
  type Active,
  addReport,
  addRow,
  allRows,
  type Tally,
  toNodeEnding,
  unlessLost,
  type Waiting,
} from './tally.js';
import { WaitingNodes } from './waiting-nodes.js';
import { WindowClock } from './window.js';

export type MaintenanceInput = Omit<ParsedInput<'maintainNodes'>, 'cluster' | 'maxUnavailable'> &
  Pick<NodeInput, 'faultRules' | 'obeysBrake' | 'sparesCritical'>;

const LONGEST_NAME = 75;
/** A node takes a turn for each replica of a service. More than this means that its cordon does not keep jobs off. */
const MOST_TURNS_TAKEN = 100;

function runIdOf(name: string): string {
  return childId(name.length > LONGEST_NAME ? `${name.slice(0, LONGEST_NAME)}-${shortHash(name)}` : name);
}

/** It has its turn, and another run or a guard has kept it from beginning. */
const isHeldUp = ({ step }: Active) => step?.id === stepIdOf(TAKE.activity);

class NodeChild extends ChildRun {
  constructor(
    readonly node: Active,
    launch: ChildLaunch,
  ) {
    super(node.runId, launch, node.hasStarted);
  }
}

/** Takes nodes from the queue, through their wait for jobs, to their turn. Only then does a node get a run of its own. */
export class Maintenance implements Supervisor {
  private readonly children: ChildSet<NodeChild>;
  private readonly waiting: WaitingNodes;
  private readonly watch: NodeWatch;
  private readonly window: WindowClock;
  private readonly deadline: Deadline;
  private readonly series: string;
  /** Signals and clean-ups on their way. */
  private errands = 0;
  private stopRenewal = () => {};

  constructor(
    private readonly run: Run,
    private readonly input: MaintenanceInput,
    private readonly tally: Tally,
    /** For a node that has failed while others continue. By default, people are told. */
    private readonly onFailure?: (node: string) => Promise<void>,
  ) {
    this.series = run.origin.pins.series ?? input.series ?? run.origin.lineage;
    this.children = new ChildSet(run, tally, 'nodes');
    this.window = new WindowClock(input.window);
    this.waiting = new WaitingNodes(run, tally, (node) => this.inputOf(node));
    this.deadline = new Deadline(run, tally, this.window, input.timeout);
    const { jobs, drain, expect } = input;
    const rules = { series: this.series, jobs, drain, expect, isRepair: this.setting.isRepair };
    this.watch = new NodeWatch(run, tally, this.waiting, this.deadline, rules);
    run.onPublish = () => this.isOver || this.deadline.check();
    run.children = () => {
      const awaits = tally.isPaused && !this.isOver ? 'resume' : undefined;
      const steps = [...toSteps(tally, this.setting), ...(this.isStopped ? [] : toQueueStep(tally, this.setting))];
      const forecast = this.isOver ? {} : this.deadline.progress;
      return { nodes: { ...toProgress(tally), ...forecast, awaits }, steps, report: tally.report };
    };
  }

  get isOver(): boolean {
    const { queue, waiting, active } = this.tally;
    return this.isStopped || queue.length + waiting.length + active.length === 0;
  }

  get isBusy(): boolean {
    return this.errands + this.waiting.stepsUnderWay > 0 || (this.isStopped && this.tally.waiting.length > 0);
  }

  /** `handOn` continues as new, with the tally. */
  async toEnd(handOn: () => Promise<never>): Promise<void> {
    const { tally, run, children } = this;
    const end = await children.supervise(this);
    this.watch.stop();
    this.stopRenewal();
    if (end === 'historyFull') {
      for (const { node, hasStarted } of children.running) node.hasStarted = hasStarted;
      await handOn();
    }
    run.children = () => ({ nodes: { ...toProgress(tally), rows: allRows(tally) }, report: tally.report });
    if (children.isCancelled) throw new CancelledFailure('Cancelled');
  }

  resume(): void {
    const { run, tally } = this;
    // The last history's own steps are not in this one's record.
    run.owesCleanUp ||= tally.waiting.length > 0;
    for (const node of tally.active) this.follow(node);
    this.waiting.resume();
    this.listen();
    this.stopRenewal = keepKuredLock(run, tally, () => this.noteChange());
    // They end with the run.
    void this.window.follow(() => run.publish());
    void this.deadline.follow();
  }

  nextMove(): (() => void) | undefined {
    const { tally, children, waiting, watch } = this;
    const toRecall = [...children.running].filter(({ node }) => node.isRecalled === undefined && this.mustRecall(node));
    if (toRecall.length > 0) return () => toRecall.forEach((child) => this.recall(child));
    if (this.isStopped) return tally.waiting.length > 0 ? () => this.runErrand(() => this.recallWaiting()) : undefined;
    if (children.isHistoryFull) return undefined;

    const { isRepair, opensAt } = this.setting;
    // A healthy node does not sit idle until the next window.
    const unused = opensAt && !isRepair ? waiting.ready : [];
    if (unused.length > 0) return () => unused.forEach((node) => waiting.requeue(node));
    const room = this.window.isOpen ? children.room : 0;
    // Every faulty node should take no more work, so there is nothing to choose.
    const sets = isRepair && tally.maxWaiting > 0 ? tally.queue.map(({ name }) => [name]) : watch.ahead;
    const active = tally.active.filter(
      ({ step, isCritical }) => !(isRepair && step?.id === PERSON_STEP && !isCritical),
    );
    const { turns, ahead } = room > 0 ? planMoves({ ...tally, active }, tally, sets) : { turns: [], ahead: [] };
    if (turns.length > 0) return () => turns.slice(0, room).forEach((node) => this.start(node));
    if (ahead.length > 0) return () => this.admit(ahead);
    const toCordon = waiting.toCordon.slice(0, Math.max(0, MOST_STARTS_AT_ONCE - waiting.stepsUnderWay));
    if (toCordon.length > 0) return () => toCordon.forEach((node) => waiting.cordon(node));
    // Each further cordon would start the watch of the whole cluster again.
    if (waiting.toCordon.length > 0) return undefined;
    const times = { mayStart: this.window.isOpen && !tally.isPaused, isWindowClosed: opensAt !== undefined };
    return watch.isDue(times) ? () => void watch.look(times).then(() => this.noteChange()) : undefined;
  }

  private listen(): void {
    const { tally, children } = this;
    const onNode = (
      signal: string,
      description: string,
      act: (active?: NodeChild, waiting?: Waiting, name?: string) => void,
    ) =>
      children.on<{ node?: string }>(signal, `With {"node": NAME}: ${description}`, (given) => {
        const name = given?.node;
        act(
          this.childOf(name),
          tally.waiting.find((node) => node.name === name),
          name,
        );
      });
    onNode(NODE_DONE_SIGNAL, 'the manual work on that node is done', (child) => {
      if (child?.node.step?.id !== PERSON_STEP) return;
      // Not even a run that has stopped recalls it now, since the work is done and only its test is left.
      Object.assign(child.node, { step: undefined, isRecalled: false });
      this.runErrand(() => getExternalWorkflowHandle(child.runId).signal(NODE_DONE_SIGNAL, { isForwarded: true }));
    });
    onNode(CANCEL_NODE_SIGNAL, 'leaves that node out', (child, waiting, name) => {
      if (child) this.runErrand(() => child.cancel());
      else if (waiting) this.waiting.cancel(waiting);
      else if (name && tally.queue.some((node) => node.name === name)) {
        tally.queue = tally.queue.filter((node) => node.name !== name);
        addRow(tally, name, { outcome: 'cancelled' });
      }
    });
    onNode(
      RETRY_NODE_SIGNAL,
      'tries the failed wait of that node again',
      (_, waiting) => waiting && this.waiting.retry(waiting),
    );
    children.on<NodeNews>(NODE_NEWS_SIGNAL, "Internal: a node's run says what holds it up", (news) => {
      children.hasAdvanced = true;
      // It is from before a reset or a terminate, and would wait for ever.
      if (news?.wantsTurn) return this.runErrand(() => getExternalWorkflowHandle(runIdOf(news.node)).cancel());
      if (news?.warnings) return this.tellTakeBack(news);
      const child = this.childOf(news?.node);
      if (child) child.node.step = news?.step;
    });
    const describe = (name: string) => progressOfNode(tally, this.setting, name);
    setHandler(defineQuery<NodeProgress, [string]>(NODE_QUERY), describe, { description: 'Where one node stands' });
  }

  private childOf(name: string | undefined): NodeChild | undefined {
    return [...this.children.running].find(({ node }) => node.name === name);
  }

  private noteChange(): void {
    this.children.hasAdvanced = true;
    this.run.publish();
  }

  /** A signal fails only if its run has just ended. */
  private runErrand(errand: () => Promise<unknown>): void {
    this.errands++;
    void CancellationScope.nonCancellable(errand)
      .catch(() => {})
      .finally(() => this.errands--);
  }

  private recall(child: NodeChild): void {
    child.node.isRecalled = isHeldUp(child.node);
    if (!this.children.isCancelled) this.runErrand(() => child.cancel());
  }

  private async recallWaiting(): Promise<void> {
    this.watch.stop();
    await this.waiting.recall();
    // At once, since the nodes that have begun may take long to finish.
    await giveUp(this.run, this.tally, {});
  }

  private admit(nodes: QueuedNode[]): void {
    for (const node of nodes) this.waiting.admit(node);
    // A node that comes back into the queue is chosen anew.
    this.watch.ahead = this.watch.ahead.filter((set) => !nodes.some(({ name }) => set.includes(name)));
  }

  private start(next: Waiting | QueuedNode): void {
    const { tally } = this;
    const { name, isCritical } = next;
    const node = {
      name,
      isCritical,
      waited: 'until' in next ? next : undefined,
      runId: runIdOf(name),
      startedAt: new Date().toISOString(),
      hasStarted: false,
    };
    tally.queue = tally.queue.filter((other) => other !== next);
    tally.waiting = tally.waiting.filter((other) => other !== next);
    tally.active.push(node);
    this.follow(node);
  }

  private follow(node: Active): void {
    const { found, evicts, owner } = node.waited ?? {};
    const input = { ...this.inputOf(node), afterWait: found && { ...found, evicts, owner } };
    const child = new NodeChild(node, {
      workflow: NODE_WORKFLOW,
      input,
      summary: node.name,
      parent: this.run,
    });
    this.children.add(child, (ending) => this.count(node, ending));
  }

  private count(node: Active, ending: RunEnding | undefined): void {
    const { tally, run } = this;
    const { name, isCritical, waited } = node;
    const { outcome: told, detail } = unlessLost(toNodeEnding(ending), waited);
    const outcome = told === 'pending' && (waited?.turnsTaken ?? 0) >= MOST_TURNS_TAKEN ? 'skipped' : told;
    tally.active = tally.active.filter((other) => other !== node);
    if (ending) addReport(tally, reportOf(ending));
    if (outcome === 'done') {
      tally.awaitsCanary = false;
      noteTurn(tally, Date.now() - Date.parse(node.startedAt));
    }
    if (ending && 'concern' in ending && ending.concern && tally.attention.length < MOST_ATTENTION)
      tally.attention.push(ending.concern);
    const isRecalled = outcome === 'cancelled' && node.isRecalled;
    if (outcome === 'pending' && waited) return this.waiting.readmit(waited);
    if (outcome === 'pending' || isRecalled) tally.queue.push({ name, isCritical, isBusy: outcome === 'pending' });
    else addRow(tally, name, { outcome, detail });
    // Its run may have ended before it took the cordon over.
    const reason = ending && 'failure' in ending ? ending.failure.reason : undefined;
    const terminated = reason === 'Terminated' ? node.runId : undefined;
    const isHeld = terminated ?? (waited && outcome !== 'done' && !isRecalled);
    const endsLater = tally.active.length > 0 || !this.isOver;
    const isEarlyFailure = outcome === 'failed' && endsLater && !this.children.isCancelled;
    this.runErrand(async () => {
      if (isHeld) await giveUp(run, tally, { node: name, terminated });
      if (isEarlyFailure)
        await (this.onFailure ? this.onFailure(name) : this.tellFailure(name, reason === 'NodeGone', detail));
    });
  }

  private tellFailure(node: string, isGone: boolean, detail = ''): void {
    const advice = isGone ? '' : `. After the fix, run "slipway return-nodes ${node}"`;
    const message = `${node} has failed: ${clip(detail, 600)}${advice}`;
    this.run.notices.hear([{ node, cause: 'NodeFailed', message, since: new Date().toISOString() }]);
    this.run.publish();
  }

  /** A technician must hear that the node is no longer empty. */
  private tellTakeBack({ node, warnings = [], lateJobs }: NodeNews): void {
    addReport(this.tally, { ...emptyReport(), warnings });
    const message = `Someone uncordoned ${node} during its maintenance, and it now runs ${lateJobs}. It is cordoned again`;
    if (lateJobs) this.run.notices.post({ event: 'needs-attention', node, reason: 'JobsArrived', message });
  }

  private inputOf({ name: node, isCritical }: WaitingNode): NodeInput {
    return {
      ...pick(this.input, [...SETTINGS, 'verify', 'pauseOnFailure']),
      cluster: this.run.options.cluster,
      node,
      series: this.series,
      work: this.run.origin.pins.work || undefined,
      maxUnavailable: this.tally.maxUnavailable,
      isCritical,
      parentRunId: this.run.origin.runId,
    };
  }

  private get setting(): Setting {
    return {
      workflowId: workflowInfo().workflowId,
      isRepair: this.input.faultRules !== undefined,
      opensAt: this.window.opensAt,
    };
  }

  private get isStopped(): boolean {
    const { failures, obstacle } = this.tally;
    return this.children.isCancelled || failures > this.input.maxFailures || obstacle !== undefined;
  }

  /** A cancelled node's run finishes an action that it has begun. Only a cancel of the whole run ends a person's turn. */
  private mustRecall(node: Active): boolean {
    if (this.isStopped) return node.step?.id !== PERSON_STEP;
    return (this.tally.isPaused || this.window.opensAt !== undefined) && isHeldUp(node);
  }
}
