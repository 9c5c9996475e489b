import { CancellationScope, uuid4 } from '@temporalio/workflow';
import { catalogue, type ParsedInput } from '../../contracts/catalogue.js';
import { toRunFailure } from '../../contracts/failure-chain.js';
import { clusterLabel, clusterOf, type Member, membersOf } from '../../contracts/fleet.js';
import { emptyReport, mergeReports } from '../../contracts/report.js';
import { callStep } from '../engine/call-step.js';
import { needsNewHistory } from '../engine/child-set.js';
import { MOST_STARTS_AT_ONCE } from '../engine/child.js';
import { Run } from '../engine/run.js';
import { toSummary } from '../engine/step-record.js';
import { CLOSE_SERIES, workOf } from '../maintenance/series.js';
import { childIdOf } from './child.js';
import type { Tally } from './tally.js';

/** A roll-out's maintenances stay unfinished work until every cluster has succeeded, so that a repeat skips their nodes. */
export async function closeSeriesEverywhere(run: Run, input: ParsedInput<'rollOut'>, tally: Tally): Promise<void> {
  const { leftOut } = run.origin;
  if (input.workflow !== 'maintainNodes' || input.dryRun || leftOut?.deferred.length) return;
  const clusters = [...membersOf(input, tally.found), ...((leftOut?.done ?? []) as Member[])];

  async function close(member: Member): Promise<void> {
    const cluster = clusterOf(member);
    const work = workOf(catalogue.maintainNodes.input.parse({ ...(member.input ?? input.input), cluster }));
    if (!work) return;
    const label = clusterLabel(cluster);
    const earlier = { workflowId: childIdOf(cluster), isLatest: true };
    const link = { token: uuid4(), defaults: run.defaults, checksCluster: true, tellsOnlyErrors: true, earlier };
    const summary = toSummary(`${label}: ${CLOSE_SERIES.title}`);
    await callStep(CLOSE_SERIES.activity, { cluster, work, success: 'whole' }, link, { summary }).catch(
      (error: unknown) => {
        const warning = `${label}: the success is not recorded, so a repeat within three days skips its nodes. ${toRunFailure(error).message}`;
        tally.report = mergeReports([tally.report, { ...emptyReport(), warnings: [warning] }]);
      },
    );
  }

  for (tally.closed ??= 0; tally.closed < clusters.length;) {
    const batch = clusters.slice(tally.closed, (tally.closed += MOST_STARTS_AT_ONCE));
    await CancellationScope.nonCancellable(() => Promise.all(batch.map(close)));
    if (needsNewHistory(run) && tally.closed < clusters.length) await run.continueAsNew(input, tally);
  }
}
