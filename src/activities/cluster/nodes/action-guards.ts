import { Failure } from '../../../contracts/failures.js';
import { few } from '../../../contracts/text.js';
import { fullNameOf, isCordoned, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { readUnderLock } from '../../ops/lock.js';
import { whyCephNeeds } from '../ceph/stopping.js';
import { type Need, whyControlPlaneNeeds } from '../control-plane/stopping.js';
import { type DrainRules, objectionTo } from '../workloads/drain-plan.js';
import { Evictions } from '../workloads/evictions.js';
import { describeJobs, type Job } from '../workloads/jobs.js';
import { WorkloadReader } from '../workloads/read-workloads.js';
import { findArrivals, podsArrived } from '../workloads/survey-drain.js';
import { MAINTENANCE } from './claims.js';
import { drainRulesOf, requireHeld, requireNode, type StepInput } from './maintenance-step.js';
import { describeEndlessWait, findNeighbourWork } from './neighbours.js';
import { readSigns } from './signs.js';
import { stateOf } from './state.js';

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

/** What has landed during an uncordon is no one's decision, so it is drained like the rest. Says what is still there. */
export async function evictArrivals(
  attempt: Attempt,
  node: Node,
  { arrived, fateOf }: Awaited<ReturnType<typeof findArrivals>>,
  rules: DrainRules,
): Promise<string | undefined> {
  if (arrived.length === 0) return undefined;
  const objection = stateOf(node).maintenance?.wasUncordoned
    ? objectionTo(arrived, fateOf)
    : podsArrived(nameOf(node), arrived);
  if (objection) throw objection;
  await new Evictions(attempt, rules).evict(
    arrived.filter(({ metadata }) => !metadata.deletionTimestamp),
    [],
  );
  return `${few(arrived.map(fullNameOf))} to leave`;
}

/** The last look before an action that ends whatever runs on the node. */
export async function requireReadyForAction(attempt: Attempt, input: StepInput): Promise<void> {
  const { node: name, isCritical } = input;
  const need = isCritical && (await whyNeeded(attempt, await requireNode(attempt, name)));
  if (need) throw mayNotStop(name, need, 'untilDeadline');

  const rules = drainRulesOf(attempt, input);
  const [arrivals, running, signs] = await Promise.all([
    findArrivals(attempt, name, rules),
    jobsOn(attempt, input),
    readSigns(attempt.kube),
  ]);
  const seen = await requireNode(attempt, name);
  const node = await requireHeld(attempt, seen);
  const leaving = await evictArrivals(attempt, node, arrivals, rules);
  const other = findNeighbourWork(node, signs);
  if (other?.advice) throw new Failure('Conflict', 'NodeBusy', describeEndlessWait(other));
  const obstacles = [
    running.length > 0 && describeJobs(running),
    leaving,
    !other?.isOver && !other?.isAsked && other?.waitingFor,
    // The pods were read before this cordon.
    !isCordoned(seen) && `a new look at the pods of ${name}`,
  ];
  const obstacle = obstacles.find(Boolean);
  if (obstacle)
    throw new Failure('Conflict', 'NodeBusy', `The action on ${name} must wait for ${obstacle}`, {
      retry: 'untilDeadline',
    });
}
