// Only the workflows in workflows/released/ schedule these activities.
import { z } from 'zod';
import { toMs } from '../../contracts/duration.js';
import { type JobRules, type NodeEnding, nodeSettings } from '../../contracts/maintenance.js';
import { objectName } from '../../contracts/names.js';
import { few } from '../../contracts/text.js';
import { isCordoned, nameOf } from '../../kube/objects.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { claimNode, drainRulesOf, stepInput } from '../cluster/nodes/maintenance-step.js';
import { SIGN_QUERIES, toSigns } from '../cluster/nodes/signs.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { endingOf, findOtherWork, GONE, HOLDER_POLL_MS, MARGIN_MS } from './standing.js';
import { CLAIM_POLL_MS, gpusOn, queriesFor } from './take.js';

/** The step's own time comes on top of the jobs'. */
function withJobsTime<Given extends { jobs: JobRules }>(given: Given) {
  return { ...given, timeout: `${toMs(given.jobs.timeout) + MARGIN_MS}ms` };
}

/** Returns as soon as some of the nodes are idle or gone, or with none when their jobs have had their time. */
export const awaitIdleNodes = defineActivity(
  inputOf({ nodes: z.array(objectName), jobs: nodeSettings.jobs }).transform(withJobsTime),
  (attempt, { nodes: names, jobs }) => {
    const reader = new WorkloadReader(attempt, { jobs, evictsJobs: false });
    return waitUntil(
      attempt,
      { nodes: nodeQuery({ nodes: names }), pods: reader.queryFor(names), ...SIGN_QUERIES },
      async ({ nodes, pods, ...seen }) => {
        const signs = toSigns(seen, attempt.kube.now());
        const [others, workloads] = await Promise.all([findOtherWork(attempt, nodes, signs), reader.of(pods)]);
        const busy = new Set(nodes.map(nameOf).filter((name) => others.has(name) || workloads.jobsOn(name).length > 0));
        const idleNodes = names.filter((name) => !busy.has(name));
        const leftMs = attempt.deadline.remainingMs - MARGIN_MS;
        if (idleNodes.length > 0 || leftMs <= 0) return { done: { summary: `Idle: ${few(idleNodes)}`, idleNodes } };
        const pollMs = nodes.some(isCordoned) ? HOLDER_POLL_MS : (reader.pollMs ?? signs.pollMs);
        return {
          waitReason: 'Jobs',
          waitingFor: `the jobs on ${few(busy)}`,
          recheckMs: Math.min(leftMs, workloads.changesInMs),
          pollMs,
        };
      },
    );
  },
);

export const awaitJobs = defineActivity(stepInput.transform(withJobsTime), async (attempt, input) => {
  const { node: name, jobs } = input;
  const reader = new WorkloadReader(attempt, input);
  type Outcome = { ending?: NodeEnding; overdue?: string };
  const outcome = await waitUntil(attempt, queriesFor(name), async (seen): Promise<Verdict<Outcome>> => {
    const [node] = seen.nodes;
    const ending = node ? endingOf(node, input.series, attempt.run.mark) : GONE;
    if (!node || ending) return { done: { ending } };
    const leftMs = attempt.deadline.remainingMs - MARGIN_MS;
    const after = (what: string) => `Gave up after ${jobs.timeout} of waiting for ${what}`;

    const other = (await findOtherWork(attempt, [node], toSigns(seen, attempt.kube.now()))).get(name);
    // Whoever has taken a faulty node is repairing it.
    if (other && input.repair && !isHeldBy(node, attempt.run.mark))
      return { done: { ending: { outcome: 'skipped', detail: `it would have to wait for ${other.waitingFor}` } } };
    if (other && leftMs <= 0) return { done: { ending: { outcome: 'skipped', detail: after(other.waitingFor) } } };
    if (other) return { ...other, pollMs: CLAIM_POLL_MS };
    if (!isHeldBy(node, attempt.run.mark)) {
      // A faulty node must take no new work, even if its pods then forbid the drain.
      if (!input.repair) await surveyDrain(attempt, [name], drainRulesOf(attempt, input));
      await claimNode(attempt, node, input, 'waiting', await gpusOn(attempt, node));
      return { waitReason: 'Confirmation', waitingFor: `the cordon of ${name}` };
    }
    const workloads = await reader.withReplicas(seen.pods);
    const running = input.repair?.keepsPods ? [] : workloads.jobsOn(name);
    if (running.length === 0) return { done: {} };
    const waitingFor = describeJobs(running);
    return leftMs > 0
      ? { waitReason: 'Jobs', waitingFor, recheckMs: Math.min(leftMs, workloads.changesInMs), pollMs: reader.pollMs }
      : { done: { overdue: after(waitingFor) } };
  });
  return { ...outcome, summary: outcome.ending?.detail ?? outcome.overdue ?? 'No job is running on the node' };
});
