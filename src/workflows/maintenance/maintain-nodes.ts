import { workflowInfo } from '@temporalio/workflow';
import type { ParsedInput } from '../../contracts/catalogue.js';
import { resolveFinishBy } from '../../contracts/outcome.js';
import { pick } from '../../contracts/text.js';
import { defineEntry } from '../engine/define.js';
import { describeDeferred } from '../engine/origin.js';
import { Run, toApplicationFailure } from '../engine/run.js';
import { isParentOfV2, maintainNodesV2 } from '../released/index.js';
import { describeDelay } from './deadline.js';
import { endingDriverHold, holdDriverUpgrade } from './driver-hold.js';
import { LOCK_KURED } from './kured.js';
import { Maintenance } from './maintenance.js';
import { releasingWaitingNodes } from './release.js';
import { closeSeries, workOf } from './series.js';
import { addRow, emptyTally, summarise, type Tally, toFailure } from './tally.js';

const SURVEY = { activity: 'slipwaySurveyNodes', title: 'Find the nodes and their jobs' } as const;

async function maintain(run: Run, input: ParsedInput<'maintainNodes'>, carried: unknown) {
  const { action, jobs } = input;
  let tally = carried as Tally | undefined;
  if (!tally) {
    const finishAt = input.finishBy ? resolveFinishBy(input.finishBy, workflowInfo().startTime.getTime()) : undefined;
    const surveyed = {
      ...pick(input, [
        'nodes',
        'nodeSelector',
        'skipMissing',
        'expect',
        'maxUnavailable',
        'drain',
        'hostTask',
        'series',
      ]),
      action,
      jobs,
      finishAt,
      work: workOf(input),
      dcgmLevel: input.verify ? input.verify.dcgmLevel : undefined,
    };
    const { queue, gone, finished, limits, evicts, hasTestedNode, hasKured, plan, summary } = await run.step(
      SURVEY,
      surveyed,
    );
    if (plan) return { summary, nodes: [...finished, ...plan] };
    const names = queue.map(({ name }) => name);
    const spared = finished.map(({ name }) => name);
    if (action.gpuOperatorDriver && names.length > 0) await holdDriverUpgrade(run, names, spared, jobs.timeout);
    if (hasKured && queue.length > 0) await run.step(LOCK_KURED, { timeout: jobs.timeout });
    const maxWaiting = run.hasFormerDefaults ? (jobs.maxWaiting ?? limits.maxUnavailable) : limits.maxWaiting;
    tally = {
      ...emptyTally(queue, { ...limits, maxWaiting }),
      evicts,
      finishAt,
      hasKured: hasKured && queue.length > 0,
    };
    tally.rows = gone.map((name) => ({ name, outcome: 'gone' }));
    for (const { name, ...ending } of finished) addRow(tally, name, ending);
    tally.awaitsCanary = !hasTestedNode && !action.manual && !run.hasFormerDefaults;
    tally.report.warnings = run.report().warnings;
  }
  await new Maintenance(run, input, tally).toEnd(() =>
    run.continueAsNew({ ...input, cluster: run.options.cluster }, tally),
  );
  const failure = toFailure(tally, input.maxFailures);
  if (failure) throw toApplicationFailure(failure);
  run.onSuccess = () => closeSeries(run);
  return {
    summary: summarise(tally.rows) + describeDeferred(run.origin, 'node'),
    nodes: tally.rows,
    attention: [...describeDelay(tally), ...tally.attention],
  };
}

/** maintenance.ts waits for the jobs and gives out the turns, and maintain-node.ts has each node's own steps. */
export const maintainNodes = defineEntry('maintainNodes', (run, input, carried) => {
  if (isParentOfV2(run, carried)) return maintainNodesV2(run, input, carried);
  const { cluster, dryRun, pauseOnFailure, action, hostTask } = input;
  run.options = { cluster, dryRun, pauseOnFailure };
  const probes = action.driver || (action.reboot && action.reboot.onlyIfRequired) ? hostTask : undefined;
  const work = () => releasingWaitingNodes(run, () => maintain(run, input, carried), probes);
  return action.gpuOperatorDriver && !dryRun ? endingDriverHold(run, work) : work();
});
