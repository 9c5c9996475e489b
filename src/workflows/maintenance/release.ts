// How a maintenance lets go of the nodes that it has cordoned before their turn.
import { CancellationScope, ContinueAsNew } from '@temporalio/workflow';
import type { HostTaskOptions } from '../../contracts/disruption.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { emptyReport } from '../../contracts/report.js';
import { describeLeftovers, REMOVE_TASK_PODS } from '../engine/leftovers.js';
import { type OptionsOf, Run } from '../engine/run.js';
import { GIVE_UP } from './steps.js';
import { addReport, type Tally } from './tally.js';

const RELEASE_WAITING = { activity: GIVE_UP.activity, title: 'Release the nodes that waited' };

/** Releases a node that the parent holds, or all of them. If that fails, the run says so and goes on. */
export async function giveUp(run: Run, tally: Tally, options: OptionsOf<'slipwayGiveUpNode'>): Promise<void> {
  const spec = options.node ? { ...GIVE_UP, target: options.node } : RELEASE_WAITING;
  try {
    addReport(
      tally,
      await CancellationScope.nonCancellable(() => run.inBackground({ ...spec, kind: 'cleanUp' }, options)),
    );
  } catch (error) {
    const warning = describeLeftovers(spec, options, tally.report, toRunFailure(error).message);
    addReport(tally, { ...emptyReport(), warnings: [warning] });
  }
}

/** However a maintenance ends, it leaves no node waiting and no probe. After a reset, only the cluster knows of them. */
export async function releasingWaitingNodes<T>(run: Run, work: () => Promise<T>, probes?: HostTaskOptions): Promise<T> {
  let isContinuing = false;
  try {
    return await work();
  } catch (error) {
    isContinuing = error instanceof ContinueAsNew;
    throw error;
  } finally {
    if (run.owesCleanUp && !isContinuing && !run.options.dryRun) {
      await run.cleanUp(RELEASE_WAITING, { isLast: true });
      if (probes) await run.cleanUp(REMOVE_TASK_PODS, { namespace: probes.namespace });
    }
  }
}
