import {
  CancellationScope,
  CancelledFailure,
  condition,
  defineSignal,
  isCancellation,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { z } from 'zod';
import { nodeRun } from '../../contracts/catalogue.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { NODE_DONE_SIGNAL, type NodeRow, PERSON_STEP } from '../../contracts/maintenance.js';
import { removingHostPods } from '../engine/clean-up.js';
import { RELEASE_LOCK, REMOVE_TASK_PODS } from '../engine/leftovers.js';
import type { OptionsOf, Run } from '../engine/run.js';
import { VERIFY, verify } from '../gpu.js';
import { ParentLink } from './parent-link.js';

const CHECK_NEED = { activity: 'slipwayCheckNeed', title: 'Check whether the node needs the action' } as const;
const CHECK_FAULT = { activity: 'slipwayCheckFault', title: 'Check which repair the GPUs need' } as const;
const AWAIT_JOBS = { activity: 'slipwayAwaitJobs', title: 'Cordon, and let the jobs finish' } as const;
export const TAKE = { activity: 'slipwayTakeNode', title: 'Take the node out of service' } as const;
const DRAIN = { activity: 'slipwayEmptyNode', title: 'Drain' } as const;
const CHECK = { activity: 'slipwayCheckNode', title: 'Check that the node is cordoned and empty' } as const;
const CONFIRM_FAULT = { activity: 'slipwayConfirmFault', title: 'Confirm the fault' } as const;
const RESTART_PLUGIN = { activity: 'slipwayRestartPlugin', title: 'Restart the plugin' } as const;
const RUN_TASK = { activity: 'slipwayRunTask', title: 'Run the command' } as const;
const REBOOT = { activity: 'slipwayReboot', title: 'Reboot' } as const;
const LOAD_DRIVER = { activity: 'slipwayLoadDriver', title: 'Load the new driver' } as const;
const HAND_OVER = { activity: 'slipwayHandOverNode', title: 'Hand the node to a person' } as const;
const AWAIT_PERSON = { activity: PERSON_STEP, title: 'Wait for the manual work' };
const PROVE = { activity: 'slipwayProveNode', title: 'Wait for the node and its GPUs' } as const;
const REOPEN = { activity: 'slipwayReopenNode', title: 'Reopen' } as const;
const GIVE_UP = { activity: 'slipwayGiveUpNode', title: 'Release the node' } as const;

type Input = z.output<typeof nodeRun.input>;
type Ending = Omit<NodeRow, 'name'>;

/** One node: cordon, let the jobs finish, drain, act, prove the GPUs, and reopen it or leave it to a person. */
class NodeMaintenance {
  private readonly parent: ParentLink;
  /** What every step gets. */
  private readonly options: OptionsOf<'slipwayReboot'> & Pick<Input, 'action' | 'hostTask' | 'timeout'>;
  /** How far it has come decides whether an early end reopens the node. */
  private stage: 'untouched' | 'draining' | 'changed' = 'untouched';
  private isManualWorkDone = false;

  constructor(
    private readonly run: Run,
    private readonly input: Input,
  ) {
    const { node, series, action, jobs, drain, hostTask, timeout, isCritical, faultRules } = input;
    this.options = { node, series, action, jobs, drain, hostTask, timeout, isCritical, faultRules, evictsJobs: false };
    this.parent = new ParentLink(run, node);
    // Other nodes drain side by side under the whole run's lock. A critical node shares it with none.
    run.lockHolder = isCritical ? undefined : this.parent.id;
    const description = 'The manual work on this node is done';
    setHandler(defineSignal(NODE_DONE_SIGNAL), () => void (this.isManualWorkDone = true), { description });
  }

  async toEnd(): Promise<Ending> {
    const { run, options } = this;
    try {
      const need = await this.checkNeed();
      if (need === 'none') return { outcome: 'notNeeded' };
      const early = await this.empty();
      if (early) {
        if (run.owesCleanUp) await run.cleanUp(GIVE_UP, { node: options.node });
        return early;
      }
      // A step may end well although a cancel has come, and the action must then not begin.
      if (CancellationScope.current().consideredCancelled) throw new CancelledFailure('Cancelled');
      return await run.finishing(async () => {
        // It counts the attempt, so no cancel may come between it and the action.
        const fault = options.repair && (await run.step(CONFIRM_FAULT, options, this.releaseLock));
        this.stage = 'changed';
        if (fault?.pod) await run.step(RESTART_PLUGIN, { ...options, pod: fault.pod }, this.releaseLock);
        else if (need === 'action' && fault?.acts !== false) await this.act();
        await this.prove();
        const { detail } = await run.step(REOPEN, options, this.releaseLock);
        return { outcome: fault?.acts === false ? 'notNeeded' : 'done', detail };
      });
    } catch (error) {
      await this.giveUp(error);
      throw error;
    }
  }

  private async checkNeed() {
    if (this.input.faultRules) {
      const { action, gpus, canTest } = await this.run.step(CHECK_FAULT, this.options);
      // Where pods hold every GPU, the node is emptied for its test.
      this.options.repair = { gpus, keepsPods: action !== 'reboot' && (canTest || !this.input.verify) };
      return action === 'none' ? 'none' : 'action';
    }
    const { reboot, driver } = this.input.action;
    if (!driver && !(reboot && reboot.onlyIfRequired)) return 'action';
    return (await this.run.step(CHECK_NEED, this.options, removingHostPods(this.run, this.options))).need;
  }

  /** Returns an ending if the node cannot be taken. */
  private async empty(): Promise<Ending | undefined> {
    const { run, options, parent } = this;
    const { hasTurn, maxUnavailable, jobs } = this.input;
    const waitsForJobs = !hasTurn || !parent.id;
    if (waitsForJobs) {
      const { ending, overdue } = await run.step(AWAIT_JOBS, options);
      if (ending) return ending;
      if (overdue && jobs.onTimeout === 'skip') return { outcome: 'skipped', detail: overdue };
      if (overdue && jobs.onTimeout === 'fail') {
        this.stage = 'draining';
        await run.failUnlessRetried(AWAIT_JOBS, { type: 'TimedOut', reason: 'JobsStillRun', message: overdue });
        return this.empty();
      }
      options.evictsJobs = overdue !== undefined;
      // A faulty node that cannot be drained must not take work again.
      if (options.repair) this.stage = 'draining';
      await parent.awaitTurn();
    }

    const taken = await run.step(TAKE, { ...options, maxUnavailable }, this.releaseLock);
    // A cordon has not kept it idle, so queueing it again might never end.
    if (taken.ending?.outcome === 'pending' && waitsForJobs) return { ...taken.ending, outcome: 'skipped' };
    if (taken.ending) return taken.ending;
    options.isCritical = taken.isCritical;
    this.stage = 'draining';
    if (taken.hasPods) await run.step(DRAIN, options, this.releaseLock);
    if (!options.repair?.keepsPods) await run.step(CHECK, options, this.releaseLock);
    return undefined;
  }

  private async act(): Promise<void> {
    const { run, options } = this;
    const { reboot, run: task, manual, driver } = options.action;
    const { namespace } = options.hostTask;
    if (task) await run.step(RUN_TASK, options, () => removingHostPods(run, options)().then(this.releaseLock));
    if (reboot || task?.reboot)
      await run.step(REBOOT, options, () => run.cleanUp(REMOVE_TASK_PODS, { namespace }).then(this.releaseLock));
    if (driver) await run.step(LOAD_DRIVER, options, this.releaseLock);
    if (manual) {
      await run.step(HAND_OVER, options, this.releaseLock);
      // One that came before the node was empty says nothing of the work.
      this.isManualWorkDone = false;
      const command = `slipway node-done ${this.parent.id ?? workflowInfo().workflowId} ${options.node}`;
      const waitingFor = `the signal nodeDone: "${command}"`;
      await run.wait(AWAIT_PERSON, { waitReason: 'Person', waitingFor }, () => condition(() => this.isManualWorkDone));
    }
  }

  private async prove(): Promise<void> {
    const { run, options, input } = this;
    for (;;) {
      const { gpus, taints } = await run.step(PROVE, options, this.releaseLock);
      if (gpus === 0 || !input.verify) return;
      const test = { ...input.verify, nodes: [options.node], tolerateTaints: taints, tellsCause: true };
      const { passed, nodes } = await verify(run, test);
      if (passed > 0) return;
      const message = `The GPU test did not run on ${options.node}: ${nodes[0]?.detail}`;
      await run.failUnlessRetried(VERIFY, { type: 'Unhealthy', reason: 'GpuTestNotRun', message });
    }
  }

  /** A node that was changed and not proved stays cordoned. So does one whose drain failed, as after `drain`. */
  private async giveUp(error: unknown): Promise<void> {
    const { node } = this.options;
    const isCancelled = isCancellation(error);
    const staysCordoned = this.stage === 'changed' || (this.stage === 'draining' && !isCancelled);
    const { message, reason: code } = toRunFailure(error);
    const reason = isCancelled ? 'The run was cancelled before the node was verified' : message;
    const options = { node, reason: staysCordoned ? reason : undefined, hasFailedTest: code === 'GpuTestFailed' };
    if (this.run.owesCleanUp) await this.run.cleanUp(GIVE_UP, options);
  }

  /** A failed step may wait for a person, and no such wait holds the lock. */
  private readonly releaseLock = async () => {
    if (this.input.pauseOnFailure && this.run.owesCleanUp) await this.run.cleanUp(RELEASE_LOCK, {});
  };
}

export async function maintainNodeV2(run: Run, input: Input) {
  const { cluster, pauseOnFailure, node: name } = input;
  run.options = { cluster, pauseOnFailure };
  const { outcome, detail } = await new NodeMaintenance(run, input).toEnd();
  const summary = `${name} ${outcome}${detail ? `: ${detail}` : ''}`;
  return { summary, row: { name, outcome, detail }, attention: outcome === 'skipped' ? [summary] : [] };
}
