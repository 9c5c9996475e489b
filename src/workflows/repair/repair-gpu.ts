import { startChild, workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import { FORMAT_VERSION } from '../../contracts/defaults.js';
import { isAlreadyStarted } from '../../contracts/failures.js';
import { needsShell, resolveShare } from '../../contracts/maintenance.js';
import { OWN_NOTICES_MEMO } from '../../contracts/progress.js';
import { few, pick } from '../../contracts/text.js';
import { childId, childOptions } from '../engine/child.js';
import { defineEntry } from '../engine/define.js';
import { type OptionsOf, Run } from '../engine/run.js';
import { Maintenance } from '../maintenance/maintenance.js';
import { releasingWaitingNodes } from '../maintenance/release.js';
import { addReport, allRows, emptyTally, type Tally } from '../maintenance/tally.js';
import { isParentOfV2, repairGpuV2 } from '../released/index.js';
import { attentionOf, concludeRepair, planRound, type Rounds, withEndings } from './plan.js';

const FIND = { activity: 'slipwayFindGpuFaults', title: 'Find the failed GPUs' } as const;

type Input = ParsedInput<'repairGpu'>;
type Settings = Exclude<ParsedInput<'maintainCluster'>['gpuRepair'], false | undefined>;

const actionOf = ({ reboot = {} }: Settings) => (reboot.run || reboot.manual ? reboot : { reboot: {} });

function toSearch(settings: Settings): OptionsOf<'slipwayFindGpuFaults'> {
  return {
    ...pick(settings, ['nodes', 'nodeSelector', 'gpusPerNode', 'xidActions', 'faultFor', 'maxFaulty', 'maxAttempts']),
    allowCriticalNodes: settings.allowCriticalNodes,
    needsShell: needsShell(actionOf(settings)),
  };
}

/** The next round may be a day away, while another node waits for its job. A node that needs a person goes at once. */
async function handOverIfDue(run: Run, input: Input, tally: Tally, node: string): Promise<void> {
  const options = { ...toSearch(input), failed: [node] };
  addReport(tally, await run.inBackground({ ...FIND, target: node }, options));
  run.publish();
}

async function repairQueue(run: Run, input: Input, state: Rounds, tally: Tally): Promise<void> {
  const { gpusPerNode, xidActions } = input;
  const settings = {
    ...input,
    action: actionOf(input),
    faultRules: { gpusPerNode, xidActions },
    sparesCritical: !input.allowCriticalNodes && !run.hasFormerDefaults,
    obeysBrake: input.nodes === undefined,
    // One node's failure says nothing of the next, and the brake has counted them all.
    maxFailures: Infinity,
    series: `${run.origin.runId}-${state.round}`,
  };
  const handOn = () => run.continueAsNew({ ...input, cluster: run.options.cluster }, { ...state, tally });
  await new Maintenance(run, settings, tally, (node) => handOverIfDue(run, input, tally, node)).toEnd(handOn);
  state.rows = withEndings(state, allRows(tally));
  if (input.verify && input.verify.speed) state.unproved = [...(state.unproved ?? []), ...tally.attention];
}

async function repair(run: Run, input: Input, state: Rounds) {
  for (let last: Tally | undefined; ; state.round++) {
    if (!state.tally) {
      const round = planRound(state, input.maxAttempts);
      if (!round) break;
      const { queue, rows, gpuNodes, hasKured } = await run.step(FIND, { ...toSearch(input), ...round });
      state.gpuNodes = gpuNodes;
      for (const row of rows) if (round.failed?.includes(row.name) ?? true) state.rows[row.name] = row;
      if (input.dryRun || queue.length === 0) break;
      const maxUnavailable = resolveShare(input.maxUnavailable, gpuNodes);
      state.tally = emptyTally(queue, { maxUnavailable, maxWaiting: input.jobs.maxWaiting ?? queue.length });
      state.tally.hasKured = hasKured;
      // The last round's handlers have heard the signals that came during the search.
      if (last) Object.assign(state.tally, { report: last.report, isPaused: last.isPaused });
    }
    await repairQueue(run, input, state, state.tally);
    last = state.tally;
    state.tally = undefined;
  }
  const result = concludeRepair(state, input.dryRun);
  if (!input.dryRun) run.notices.explain(result.attention);
  return result;
}

export const repairGpu = defineEntry('repairGpu', (run, input, carried) => {
  if (isParentOfV2(run, carried)) return repairGpuV2(run, input, carried);
  const { cluster, dryRun, pauseOnFailure } = input;
  run.options = { cluster, dryRun, pauseOnFailure };
  const state: Rounds = (carried as Rounds | undefined) ?? { version: FORMAT_VERSION, round: 1, gpuNodes: 0, rows: {} };
  return releasingWaitingNodes(run, () => repair(run, input, state));
});

/** Upkeep's duty. A repair can wait a day for a job, so it is a run of its own. Its claims keep a later one off its nodes. */
export async function startRepair(run: Run, settings: Settings, window: Input['window']) {
  const { queue, rows, summary } = await run.step(FIND, { ...toSearch(settings), onlyLooks: true });
  const attention = attentionOf(rows);
  if (run.options.dryRun) return { summary, attention };
  run.notices.explain(attention);
  if (queue.length === 0) return { summary, attention };
  // A reset changes runId.
  const { runId, originalExecutionRunId } = workflowInfo();
  const workflowId = childId(`gpu-repair-${(run.version > 2 ? originalExecutionRunId : runId).slice(-8)}`);
  const names = few(queue.map(({ name }) => name));
  const input = { ...settings, cluster: run.options.cluster, window };
  const options = childOptions(
    workflowId,
    { workflow: 'repairGpu', input, summary: `Repair ${names}`, parent: run, notices: run.notices.known },
    { isDetached: true },
  );
  const memo = { ...options.memo, [OWN_NOTICES_MEMO]: true };
  await startChild('repairGpu', { ...options, memo, cancellationType: 'ABANDON' }).catch((error: unknown) => {
    if (!isAlreadyStarted(error)) throw error;
  });
  const started = `Started ${workflowId} for ${names}`;
  run.notices.explain([started]);
  return { summary: `${summary}. ${started}`, attention: [started, ...attention] };
}
