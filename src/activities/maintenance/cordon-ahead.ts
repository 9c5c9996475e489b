import { Nodes } from '../../kube/objects.js';
import { whyBudgetsRefuse } from '../cluster/ceph/stopping.js';
import { mayNotStop } from '../cluster/nodes/action-guards.js';
import { Deleters } from '../cluster/nodes/deletion.js';
import { holdKuredLock } from '../cluster/nodes/kured-lock.js';
import { claimNode, drainRulesOf, stepInput } from '../cluster/nodes/maintenance-step.js';
import { findOwner } from '../cluster/nodes/neighbours.js';
import { readSigns } from '../cluster/nodes/signs.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { defineActivity } from '../ops/activity.js';
import { findOtherWork, standingOf, UNCORDONED, waitForJobs, waitForReplicas } from './standing.js';
import { gpusOn } from './take.js';

/** The parent cordons a busy node before its turn. From then on, the parent's watch says where the node stands. */
export const cordonAhead = defineActivity(stepInput, async (attempt, input) => {
  const { node: name, series, expect, repair, isCritical } = input;
  const rules = { series, expect, isRepair: repair !== undefined, run: attempt.run.mark };
  const signs = await readSigns(attempt.kube);
  const deleters = new Deleters(attempt);
  async function look() {
    const node = await attempt.kube.find(Nodes, { name });
    const other = node && (await findOtherWork(attempt, [node], signs)).get(name);
    deleters.note(name, node && findOwner(node));
    const standing = standingOf(name, node, other, rules);
    return { standing, free: (standing.ending ?? standing.wait ?? standing.isHeld) ? undefined : node };
  }

  let { standing, free } = await look();
  if (free) {
    // A faulty node must take no new work, even if its pods then forbid the drain.
    if (!repair) await surveyDrain(attempt, [name], drainRulesOf(attempt, input));
    const need = isCritical && !repair && (await whyBudgetsRefuse(attempt.kube, free));
    if (need) throw mayNotStop(name, need, 'untilDeadline');
    // The parent has waited for this lock, except in a repair: a faulty node must close whatever kured does elsewhere.
    await holdKuredLock(attempt, signs.kured, attempt.run.workflowId);
    await claimNode(attempt, free, input, 'waiting', await gpusOn(attempt, free));
    ({ standing, free } = await look());
    if (free) standing = { name, ending: UNCORDONED };
    // The parent must know that the deletion came under its cordon.
    else if (standing.ending?.outcome === 'gone') standing.isHeld = true;
  }
  if (standing.isHeld && !standing.ending && !standing.wait && !repair?.keepsPods) {
    // Only now, since a job may land until the cordon.
    const workloads = await new WorkloadReader(attempt, input).ofNodes([name]);
    const [jobs, replicas] = [workloads.jobsOn(name), workloads.replicasOn(name)];
    if (jobs.length > 0) standing.wait = waitForJobs(jobs);
    else if (replicas.length > 0) standing.wait = waitForReplicas(replicas);
  }
  standing.owner = deleters.ownerOf(name);
  standing.ending = await deleters.explain(name, standing.ending);
  return { standing, summary: standing.ending?.detail ?? `${name} is ${standing.isHeld ? '' : 'not '}cordoned` };
});
