import { z } from 'zod';
import { nodeRunOptions } from '../../contracts/maintenance.js';
import { plural } from '../../contracts/text.js';
import { nameOf, Nodes } from '../../kube/objects.js';
import { MAINTENANCE } from '../cluster/nodes/claims.js';
import {
  drainRulesOf,
  mayGiveTurnBack,
  mustWaitFor,
  type StepInput,
  stepOptions,
} from '../cluster/nodes/maintenance-step.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { classifier, objectionTo } from '../cluster/workloads/drain-plan.js';
import { emptyClaimedNode } from '../cluster/workloads/empty-nodes.js';
import { Evictions } from '../cluster/workloads/evictions.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { readUnderLock, release } from '../ops/lock.js';
import { runMark } from '../runtime/temporal-attempt.js';

/** A job is interrupted once, so its pods leave all its nodes now. What a budget refuses is left to each node's own drain. */
async function evictFromOtherNodes(attempt: Attempt, input: StepInput, parent: string): Promise<void> {
  const { kube, run } = attempt;
  const held = await kube.list({ kind: Nodes, keep: (node) => isHeldBy(node, parent) || isHeldBy(node, run.mark) });
  const names = held.map(nameOf);
  if (!names.includes(input.node) || names.length === 1) return;
  const workloads = await new WorkloadReader(attempt, input).ofNodes(names);
  if (workloads.jobsOn(input.node).length > 0) return;
  const pods = names.flatMap((name) => workloads.podsOn(name)).filter((pod) => workloads.isDoomed(pod));
  const fateOf = classifier(input.drain, { daemonSets: [], workloads, now: kube.now() });
  const objection = objectionTo(pods, fateOf);
  if (objection) throw objection;
  const going = pods.filter((pod) => fateOf(pod) === 'evict' && !pod.metadata.deletionTimestamp);
  await new Evictions(attempt, input.drain, parent).evict(going, []);
}

export const emptyNode = defineActivity(
  z
    .strictObject({ ...stepOptions, parentRunId: nodeRunOptions.parentRunId })
    .transform((given) => ({ ...given, timeout: given.drain.timeout })),
  async (attempt, input) => {
    const { node, isCritical, evicts, parentRunId } = input;
    const rules = drainRulesOf(attempt, input);
    const survey = () => surveyDrain(attempt, [node], rules);
    await readUnderLock(attempt, MAINTENANCE, survey, (pods) => Boolean(isCritical) || pods.length > 0);
    if (evicts && parentRunId) await evictFromOtherNodes(attempt, input, runMark(parentRunId));
    const jobs = await emptyClaimedNode(attempt, node, rules, mayGiveTurnBack(input));
    if (!isCritical) await release(attempt);
    const summary = `Evicted ${plural(attempt.report.settle().counts.deleted, 'pod')} from ${node}`;
    return { summary, ending: jobs ? mustWaitFor(jobs) : undefined };
  },
);
