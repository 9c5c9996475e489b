import { workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import { resolveShare } from '../../contracts/maintenance.js';
import { defineEntry } from '../engine/define.js';
import { Run, toApplicationFailure } from '../engine/run.js';
import { isParentOfV2, maintainNodesV2 } from '../released/index.js';
import { Maintenance } from './maintenance.js';
import { releasingWaitingNodes } from './release.js';
import { emptyTally, summarise, type Tally, toFailure } from './tally.js';

const SURVEY = { activity: 'slipwaySurveyNodes', title: 'Find the nodes and their jobs' } as const;

async function maintain(run: Run, input: ParsedInput<'maintainNodes'>, carried: unknown) {
  const { nodes, nodeSelector, skipMissing, action, jobs, drain, hostTask } = input;
  let tally = carried as Tally;
  if (!workflowInfo().continuedFromExecutionRunId) {
    const surveyed = { nodes, nodeSelector, skipMissing, action, jobs, drain, hostTask };
    const { queue, gone, plan, summary } = await run.step(SURVEY, surveyed);
    if (plan) return { summary, nodes: plan };
    const maxUnavailable = resolveShare(input.maxUnavailable, queue.length);
    tally = emptyTally(queue, { maxUnavailable, maxWaiting: jobs.maxWaiting ?? maxUnavailable });
    tally.rows = gone.map((name) => ({ name, outcome: 'gone' }));
    tally.report.warnings = run.report().warnings;
  }
  await new Maintenance(run, input, tally).toEnd(() =>
    run.continueAsNew({ ...input, cluster: run.options.cluster }, tally),
  );
  const failure = toFailure(tally, input.maxFailures);
  if (failure) throw toApplicationFailure(failure);
  return { summary: summarise(tally.rows), nodes: tally.rows, attention: tally.attention };
}

/** maintenance.ts waits for the jobs and gives out the turns, and maintain-node.ts has each node's own steps. */
export const maintainNodes = defineEntry('maintainNodes', (run, input, carried) => {
  if (isParentOfV2(run, carried)) return maintainNodesV2(run, input, carried);
  const { cluster, dryRun, pauseOnFailure, action, hostTask } = input;
  run.options = { cluster, dryRun, pauseOnFailure };
  const probes = action.reboot && action.reboot.onlyIfRequired ? hostTask : undefined;
  return releasingWaitingNodes(run, () => maintain(run, input, carried), probes);
});
