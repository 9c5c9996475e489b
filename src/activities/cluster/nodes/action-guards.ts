import { Failure } from '../../../contracts/failures.js';
import { nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { readUnderLock } from '../../ops/lock.js';
import { whyCephNeeds } from '../ceph/stopping.js';
import { type Need, whyControlPlaneNeeds } from '../control-plane/stopping.js';
import { describeJobs, type Job } from '../workloads/jobs.js';
import { WorkloadReader } from '../workloads/read-workloads.js';
import { requireDrained } from '../workloads/survey-drain.js';
import { drainRulesOf, MAINTENANCE, requireNode, type StepInput, uncordoned } from './maintenance-step.js';
import { describeOtherTool } from './neighbours.js';
import { isHeldBy } from './state.js';

/** Why the cluster cannot do without a critical node now. A cluster of one node is down while that node is. */
export async function whyNeeded({ kube }: Attempt, node: Node): Promise<Need | undefined> {
  const need = await whyControlPlaneNeeds(kube, node);
  const why = need ? undefined : await whyCephNeeds(kube, node);
  return need ?? (why && (await kube.list({ kind: Nodes })).length > 1 ? { why } : undefined);
}

export const mayNotStop = (name: string, { why }: Need, retry?: 'untilDeadline') =>
  new Failure('Unsafe', 'NodeNeeded', `Cannot stop ${name} safely: ${why}`, { retry });

/** Each step of a critical node holds the lock. It has had it since its turn began, unless it paused for a person. */
export async function keepLock(attempt: Attempt, { isCritical }: StepInput): Promise<void> {
  if (isCritical) await readUnderLock(attempt, MAINTENANCE, () => Promise.resolve());
}

export async function jobsOn(attempt: Attempt, input: StepInput): Promise<Job[]> {
  return (await new WorkloadReader(attempt, input).ofNodes([input.node])).jobsOn(input.node);
}

/** The last look before an action that ends whatever runs on the node. */
export async function requireReadyForAction(attempt: Attempt, input: StepInput): Promise<void> {
  const { node: name, isCritical } = input;
  const need = isCritical && (await whyNeeded(attempt, await requireNode(attempt, name)));
  if (need) throw mayNotStop(name, need, 'untilDeadline');

  await requireDrained(attempt, name, drainRulesOf(attempt, input));
  const running = await jobsOn(attempt, input);
  const node = await requireNode(attempt, name);
  if (!isHeldBy(node, attempt.run.mark)) throw uncordoned(nameOf(node));
  const obstacle = running.length > 0 ? describeJobs(running) : describeOtherTool(node);
  if (obstacle)
    throw new Failure('Conflict', 'NodeBusy', `The action on ${name} must wait for ${obstacle}`, {
      retry: 'untilDeadline',
    });
}
