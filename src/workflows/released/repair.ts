import { workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import { type NodeRow, resolveShare } from '../../contracts/maintenance.js';
import type { RepairRow } from '../../contracts/repair.js';
import { MOST_LISTED, type Report } from '../../contracts/report.js';
import { clip, few, plural } from '../../contracts/text.js';
import { type OptionsOf, type Run, toApplicationFailure } from '../engine/run.js';
import { Maintenance } from './maintenance.js';
import { allRows, emptyTally, type Tally } from './tally.js';

const FIND = { activity: 'slipwayFindGpuFaults', title: 'Find the failed GPUs' } as const;

type Input = ParsedInput<'repairGpu'>;
type Settings = Exclude<ParsedInput<'maintainCluster'>['gpuRepair'], false | undefined>;

/** All that a repair hands on when it continues as new. A node whose repair fails goes into the next round. */
interface Rounds {
  round: number;
  gpuNodes: number;
  rows: Record<string, RepairRow>;
  tally?: Tally | undefined;
}

const OUTCOMES: Record<NodeRow['outcome'], RepairRow['outcome']> = {
  done: 'repaired',
  notNeeded: 'recovered',
  gone: 'leftAlone',
  skipped: 'leftAlone',
  cancelled: 'leftAlone',
  failed: 'failed',
  pending: 'pending',
};

function find(run: Run, settings: Settings, more: Partial<OptionsOf<'slipwayFindGpuFaults'>> = {}) {
  const { nodes, nodeSelector, gpusPerNode, xidActions, faultFor, maxFaulty, maxAttempts } = settings;
  return run.step(FIND, { nodes, nodeSelector, gpusPerNode, xidActions, faultFor, maxFaulty, maxAttempts, ...more });
}

function attentionOf(rows: readonly RepairRow[]): string[] {
  const words = {
    handedOver: 'stays cordoned for a person',
    leftAlone: 'was not changed',
    reported: 'was not repaired',
  };
  return Object.entries(words).flatMap(([outcome, what]) =>
    rows.filter((row) => row.outcome === outcome).map(({ name, detail }) => `${name} ${what}: ${detail}`),
  );
}

async function repairQueue(run: Run, input: Input, state: Rounds, tally: Tally): Promise<void> {
  const { reboot = {}, gpusPerNode, xidActions } = input;
  const settings = {
    ...input,
    action: reboot.run || reboot.manual ? reboot : { reboot: {} },
    faultRules: { gpusPerNode, xidActions },
    // One node's failure says nothing of the next, and the brake has counted them all.
    maxFailures: Infinity,
    series: `${workflowInfo().firstExecutionRunId}-${state.round}`,
  };
  const handOn = () => run.continueAsNew({ ...input, cluster: run.options.cluster }, { ...state, tally });
  await new Maintenance(run, settings, tally).toEnd(handOn);
  for (const { name, outcome, detail } of allRows(tally)) {
    const row = state.rows[name] as RepairRow;
    const words = [row.detail, detail ?? (outcome === 'cancelled' && 'its run was cancelled')];
    state.rows[name] = { ...row, outcome: OUTCOMES[outcome], detail: clip(words.filter(Boolean).join('; '), 600) };
  }
}

export async function repairGpuV2(run: Run, input: Input, carried: unknown) {
  const { cluster, dryRun, pauseOnFailure, maxAttempts } = input;
  run.options = { cluster, dryRun, pauseOnFailure };
  const state: Rounds = workflowInfo().continuedFromExecutionRunId
    ? (carried as Rounds)
    : { round: 1, gpuNodes: 0, rows: {} };
  const named = (wanted: RepairRow['outcome']) =>
    Object.values(state.rows).flatMap(({ name, outcome }) => (outcome === wanted ? name : []));

  for (let report: Report | undefined; ; state.round++) {
    if (!state.tally) {
      const failed = state.round > 1 ? named('failed') : undefined;
      if (failed?.length === 0) break;
      const { queue, rows, gpuNodes } = await find(run, input, { failed, isLastRound: state.round > maxAttempts });
      state.gpuNodes = gpuNodes;
      for (const row of rows) if (failed?.includes(row.name) ?? true) state.rows[row.name] = row;
      if (dryRun || queue.length === 0) break;
      const maxUnavailable = resolveShare(input.maxUnavailable, gpuNodes);
      state.tally = emptyTally(queue, { maxUnavailable, maxWaiting: input.jobs.maxWaiting ?? queue.length });
      state.tally.report = report ?? state.tally.report;
    }
    await repairQueue(run, input, state, state.tally);
    ({ report } = state.tally);
    state.tally = undefined;
  }

  const rows = Object.values(state.rows);
  const undone = dryRun ? [] : rows.filter(({ outcome }) => outcome === 'failed' || outcome === 'pending');
  if (undone[0]) {
    const message = `Cannot repair ${few(undone.map(({ name }) => name))}. ${undone[0].detail}`;
    throw toApplicationFailure({ type: 'Unhealthy', reason: 'NodesFailed', message });
  }
  const repaired = named('repaired').length;
  const gpuNodes = plural(state.gpuNodes, 'GPU node');
  const done = dryRun ? `would repair ${named('pending').length}` : `repaired ${repaired}`;
  return {
    summary:
      rows.length === 0 ? `No fault on ${gpuNodes}` : `Found a fault on ${rows.length} of ${gpuNodes}, and ${done}`,
    gpuNodes: state.gpuNodes,
    repaired,
    nodes: rows.slice(0, MOST_LISTED),
    attention: attentionOf(rows),
  };
}
