import { z } from 'zod';
import { evictArrivals } from '../cluster/nodes/action-guards.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { nodeGone } from '../cluster/nodes/deletion.js';
import { drainRulesOf, requireHeld, stepOptions } from '../cluster/nodes/maintenance-step.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { holdsGpu } from '../cluster/workloads/rule.js';
import { findArrivals } from '../cluster/workloads/survey-drain.js';
import { defineActivity } from '../ops/activity.js';
import { release } from '../ops/lock.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { waitForJobs } from './standing.js';

/** For an eviction that a budget has refused. */
const RETRY_MS = 3000;

/** After an uncordon, the jobs that have landed finish, and other pods with a GPU leave. The next step needs the node. */
export const clearLatePods = defineActivity(
  z
    .strictObject({ ...stepOptions, onlyLooks: z.boolean().optional() })
    .transform((given) => ({ ...given, timeout: given.onlyLooks ? given.timeout : given.jobs.timeout })),
  async (attempt, input) => {
    const { node: name, onlyLooks } = input;
    const [reader, rules] = [new WorkloadReader(attempt, input), drainRulesOf(attempt, input)];
    if (!onlyLooks) await release(attempt);
    const queries = { nodes: nodeQuery({ nodes: [name] }), pods: podsOn([name]) };
    const isOccupied = await waitUntil(attempt, queries, async ({ nodes: [seen], pods }): Promise<Verdict<boolean>> => {
      if (!seen) throw nodeGone(name);
      const node = await requireHeld(attempt, seen);
      const workloads = await reader.withReplicas(pods);
      const jobs = workloads.jobsOn(name);
      const { arrived, fateOf } = await findArrivals(attempt, name, rules);
      const holders = arrived.filter(holdsGpu);
      const isEmpty = jobs.length + holders.length === 0;
      if (isEmpty || onlyLooks) return { done: !isEmpty };
      if (jobs.length > 0) return { ...waitForJobs(jobs), recheckMs: workloads.changesInMs, pollMs: reader.pollMs };
      const waitingFor = (await evictArrivals(attempt, node, { arrived: holders, fateOf }, rules)) ?? '';
      return { waitReason: 'Eviction', waitingFor, pollMs: RETRY_MS };
    });
    return { summary: isOccupied ? `Pods have landed on ${name}` : `No job is running on ${name}`, isOccupied };
  },
);
