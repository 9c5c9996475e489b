import {
  CancellationScope,
  CancelledFailure,
  condition,
  defineSignal,
  isCancellation,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import { isRejected, type SpeedSettings } from '../../contracts/acceptance.js';
import { nodeRun } from '../../contracts/catalogue.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { Failure, WITHDRAWN } from '../../contracts/failures.js';
import { NODE_DONE_SIGNAL, NODE_WORKFLOW, type NodeEnding, PERSON_STEP } from '../../contracts/maintenance.js';
import { JUDGE, proveSpeed } from '../acceptance.js';
import { removingHostPods } from '../engine/clean-up.js';
import { defineRun } from '../engine/define.js';
import { REMOVE_TASK_PODS } from '../engine/leftovers.js';
import { Run, toApplicationFailure } from '../engine/run.js';
import { verify, VERIFY } from '../gpu.js';
import { isNodeOfV2, maintainNodeV2 } from '../released/index.js';
import { NodeGuard } from './node-guard.js';
import { ParentLink } from './parent-link.js';
import { checkNeed, GIVE_UP, type NodeInput, type StepOptions, TAKE, toStepOptions } from './steps.js';

const DRAIN = { activity: 'slipwayEmptyNode', title: 'Drain' } as const;
const CHECK = { activity: 'slipwayCheckNode', title: 'Check that the node is cordoned and empty' } as const;
const CONFIRM_FAULT = { activity: 'slipwayConfirmFault', title: 'Confirm the fault' } as const;
const RESTART_PLUGIN = { activity: 'slipwayRestartPlugin', title: 'Restart the plugin' } as const;
const RUN_TASK = { activity: 'slipwayRunTask', title: 'Run the command' } as const;
const REBOOT = { activity: 'slipwayReboot', title: 'Reboot' } as const;
const LOAD_DRIVER = { activity: 'slipwayLoadDriver', title: 'Load the new driver' } as const;
const UPGRADE_DRIVER = { activity: 'slipwayAskController', title: 'Have the GPU Operator upgrade the driver' } as const;
const CHANGE_LAYOUT = { activity: 'slipwayAskController', title: 'Have the MIG manager change the layout' } as const;
const HAND_OVER = { activity: 'slipwayHandOverNode', title: 'Hand the node to a person' } as const;
const AWAIT_PERSON = { activity: PERSON_STEP, title: 'Wait for the manual work' };
const PROVE = { activity: 'slipwayProveNode', title: 'Wait for the node and its GPUs' } as const;
const CLEAR_LATE_PODS = { activity: 'slipwayClearLatePods', title: 'Wait for the pods that have landed' } as const;
const CHECK_OUTCOME = { activity: 'slipwayCheckOutcome', title: 'Compare the node with what is expected' } as const;
const REOPEN = { activity: 'slipwayReopenNode', title: 'Reopen' } as const;

/** One node's turn: drain it, act, and bring it through the gate or leave it to a person. */
class NodeMaintenance {
  readonly attention: string[] = [];
  private readonly parent: ParentLink;
  private readonly options: StepOptions;
  private readonly guard: NodeGuard;
  /** How far it has come decides whether an early end reopens the node. */
  private stage: 'untouched' | 'draining' | 'changed' | 'acted' = 'untouched';
  private isManualWorkDone = false;

  constructor(
    private readonly run: Run,
    private readonly input: NodeInput,
  ) {
    this.options = toStepOptions(input);
    this.parent = new ParentLink(run, input.node);
    this.guard = new NodeGuard(run, this.parent);
    // Other nodes drain side by side under the whole run's lock. A critical node shares it with none.
    run.lockHolder = input.isCritical ? undefined : this.parent.id;
    const onDone = (given?: { isForwarded?: boolean }) => {
      this.isManualWorkDone = true;
      if (given?.isForwarded) this.parent.noteCleared(PERSON_STEP);
    };
    const description = 'The manual work on this node is done';
    setHandler(defineSignal<Parameters<typeof onDone>>(NODE_DONE_SIGNAL), onDone, { description });
  }

  async toEnd(): Promise<NodeEnding> {
    const { run, options, input } = this;
    try {
      const removeProbe = input.faultRules ? undefined : removingHostPods(run, options);
      const { need, repair } =
        input.afterWait ?? (await checkNeed(input, (spec, own) => run.step(spec, own, removeProbe)));
      if (need === 'none') return { outcome: 'notNeeded' };
      Object.assign(options, { repair, evicts: input.afterWait?.evicts, owner: input.afterWait?.owner });
      const early = await this.empty();
      if (early) {
        this.guard.stop();
        await this.letGo(early);
        return early;
      }
      // A step may end well although a cancel has come, and the action must then not begin.
      if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('Cancelled');
      return await run.finishing(async () => {
        // It counts the attempt, so no cancel may come between it and the action.
        const fault = options.repair && (await run.step(CONFIRM_FAULT, options));
        this.stage = 'changed';
        if (fault?.pod) await run.step(RESTART_PLUGIN, { ...options, pod: fault.pod });
        else if (need === 'action' && fault?.acts !== false) await this.act();
        this.stage = 'acted';
        await this.prove();
        const { detail } = await run.step(REOPEN, options);
        return { outcome: fault?.acts === false ? 'notNeeded' : 'done', detail };
      });
    } catch (error) {
      this.guard.stop();
      const removal = await this.giveUp(error);
      if (!removal || isCancellation(error) || toRunFailure(error).message.includes(removal)) throw error;
      throw toApplicationFailure({ type: 'NotFound', reason: 'NodeGone', message: removal });
    } finally {
      this.guard.stop();
    }
  }

  /** Returns an ending if the node cannot be taken, or must wait after all. */
  private async empty(): Promise<NodeEnding | undefined> {
    const { run, options } = this;
    const { maxUnavailable, parentRunId, afterWait } = this.input;
    // A faulty node that cannot be drained must not take work again.
    if (options.repair && afterWait) this.stage = 'draining';
    const wasIdle = !afterWait && this.parent.id !== undefined;
    const ofParent = { parentId: this.parent.id, parentRunId };
    const taken = await run.step(TAKE, { ...options, maxUnavailable, ...ofParent, wasIdle });
    if (taken.ending) return taken.ending;
    Object.assign(options, { isCritical: taken.isCritical, promised: taken.promised, owner: taken.owner });
    this.stage = 'draining';
    const drained = taken.hasPods ? await run.step(DRAIN, { ...options, parentRunId }) : undefined;
    if (drained?.ending) return drained.ending;
    this.guard.start(options);
    return options.repair?.keepsPods ? undefined : (await run.step(CHECK, options)).ending;
  }

  /** A node that came cordoned goes back to its wait with the cordon. */
  private async letGo({ outcome }: NodeEnding): Promise<void> {
    const { node, afterWait, parentRunId: runId } = this.input;
    const workflowId = this.parent.id;
    const handBackTo = outcome === 'pending' && afterWait && workflowId && runId ? { workflowId, runId } : undefined;
    if (this.run.owesCleanUp) await this.run.cleanUp(GIVE_UP, { node, handBackTo });
  }

  private async act(): Promise<void> {
    const { run, options } = this;
    const { reboot, run: task, manual, driver, gpuOperatorDriver, mig } = options.action;
    const { namespace } = options.hostTask;
    if (task) await run.step(RUN_TASK, options, removingHostPods(run, options));
    if (task?.reboot && this.guard.takeBacks > 0) await this.clearLatePods();
    if (reboot || task?.reboot) await run.step(REBOOT, options, () => run.cleanUp(REMOVE_TASK_PODS, { namespace }));
    if (driver) await run.step(LOAD_DRIVER, options, removingHostPods(run, options));
    if (gpuOperatorDriver) await run.step(UPGRADE_DRIVER, options);
    if (mig) await run.step(CHANGE_LAYOUT, options);
    if (manual) {
      await run.step(HAND_OVER, options);
      // One that came before the node was empty says nothing of the work.
      this.isManualWorkDone = false;
      const command = `slipway node-done ${this.parent.id ?? workflowInfo().workflowId} ${options.node}`;
      const waitingFor = `the signal nodeDone: "${command}"`;
      // The next step says why the wait has ended early.
      const isOver = () => this.isManualWorkDone || this.guard.isOverruled || run.isInterrupted;
      await run.wait(AWAIT_PERSON, { waitReason: 'Person', waitingFor }, () => condition(isOver));
    }
  }

  private async prove(): Promise<void> {
    const { run, options, input } = this;
    for (;;) {
      const { takeBacks } = this.guard;
      const { gpus, taints, wasUncordoned } = await run.step(PROVE, options);
      if (options.expect) await run.step(CHECK_OUTCOME, options);
      if (gpus === 0 || !input.verify) return;
      if (wasUncordoned) await this.clearLatePods();
      const test = { ...input.verify, nodes: [options.node], tolerateTaints: taints, tellsCause: true };
      const { passed, nodes } = await verify(run, test);
      if (passed > 0) return input.verify.speed ? this.proveSpeed(input.verify.speed) : undefined;
      // A job may have taken the GPUs since.
      if (this.guard.takeBacks > takeBacks) continue;
      const message = `The GPU test did not run on ${options.node}: ${nodes[0]?.detail}`;
      await run.failUnlessRetried(VERIFY, { type: 'Unhealthy', reason: 'GpuTestNotRun', message });
    }
  }

  private async proveSpeed(settings: SpeedSettings): Promise<void> {
    for (;;) {
      const { result, failure, attention } = await proveSpeed(this.run, settings, { nodes: [this.options.node] });
      if (!failure) return void this.attention.push(...attention);
      // A test that says nothing of the node is no reason for a stronger repair.
      await this.run.failUnlessRetried(
        JUDGE,
        result.nodes.some(isRejected) ? failure : { ...failure, reason: 'GpuTestNotRun' },
      );
    }
  }

  /** A job may take a day, so a cancel ends this wait. Without a job, a cancel still lets the node finish. */
  private async clearLatePods(): Promise<void> {
    const { run, options } = this;
    if (options.repair?.keepsPods) return;
    const { isOccupied } = await run.step(CLEAR_LATE_PODS, { ...options, onlyLooks: true });
    if (isOccupied) await run.finishing(() => run.step(CLEAR_LATE_PODS, options), false);
  }

  /**
   * A node that was changed and not proved stays cordoned. So does one whose drain failed, as after `drain`.
   * Says so if the Node has been deleted.
   */
  private async giveUp(error: unknown): Promise<string | undefined> {
    const { node, owner } = this.options;
    const isCancelled = isCancellation(error);
    // A faulty node is no better for a repair that was withdrawn.
    const isWithdrawn = error instanceof CancelledFailure && error.message === WITHDRAWN && !this.options.repair;
    const hasActed = this.stage === 'acted';
    const staysCordoned =
      hasActed || (this.stage === 'changed' && !isWithdrawn) || (this.stage === 'draining' && !isCancelled);
    const { type, message, reason: code } = toRunFailure(error);
    const reason = isCancelled ? 'The run was cancelled before the node was verified' : message;
    const options = {
      node,
      owner,
      reason: staysCordoned ? reason : undefined,
      hasFailedTest: code === 'GpuTestFailed',
      hasActed,
      isNotCured: ['GpuTestFailed', 'FaultRemains', 'NodesRejected'].includes(code) || type === 'TimedOut',
    };
    return this.run.owesCleanUp ? (await this.run.cleanUp(GIVE_UP, options))?.removal : undefined;
  }
}

export const slipwayMaintainNode = defineRun(NODE_WORKFLOW, nodeRun, async (run, input) => {
  if (isNodeOfV2(run, input)) return maintainNodeV2(run, input);
  const { cluster, pauseOnFailure, node: name } = input;
  run.options = { cluster, pauseOnFailure };
  const maintenance = new NodeMaintenance(run, input);
  const { outcome, detail } = await maintenance.toEnd();
  const summary = `${name} ${outcome}${detail ? `: ${detail}` : ''}`;
  if (outcome === 'pending' && !workflowInfo().parent)
    throw new Failure(
      'Conflict',
      'NodeBusy',
      `Cannot maintain ${name} now: ${detail}. "slipway maintain-nodes" waits for that`,
    );
  return {
    summary,
    row: { name, outcome, detail },
    attention: outcome === 'skipped' ? [summary] : maintenance.attention,
  };
});
