// From a node in service to one that is empty, claimed and counted against maxUnavailable.
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { type NodeEnding, nodeRunOptions } from '../../contracts/maintenance.js';
import { few, plural } from '../../contracts/text.js';
import { isCordoned, isReporting, nameOf, type Node, Nodes, type Pod } from '../../kube/objects.js';
import { readCephDaemons, whyBudgetsRefuse } from '../cluster/ceph/stopping.js';
import { CensusTaker, slicesOn } from '../cluster/gpus/census.js';
import { findStop, readFaults, unlessRefused } from '../cluster/gpus/health/fault-log.js';
import { inspectNode } from '../cluster/gpus/health/inspect.js';
import { mayNotStop, whyNeeded } from '../cluster/nodes/action-guards.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { MAINTENANCE, NodeClaims } from '../cluster/nodes/claims.js';
import { Deleters } from '../cluster/nodes/deletion.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { holdKuredLock } from '../cluster/nodes/kured-lock.js';
import { claimNode, drainRulesOf, mustWaitFor, stepOptions, wasTakenBack } from '../cluster/nodes/maintenance-step.js';
import { findOwner } from '../cluster/nodes/neighbours.js';
import { isServer } from '../cluster/nodes/roles.js';
import { SIGN_QUERIES, type Signs, toSigns } from '../cluster/nodes/signs.js';
import { isHeldBy, maintenanceOf, type NodeState, stateOf } from '../cluster/nodes/state.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { release, tryAcquire } from '../ops/lock.js';
import { temporalOf } from '../ops/other-runs.js';
import { defineState } from '../runtime/saved-state.js';
import { runMark } from '../runtime/temporal-attempt.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { endingOf, findOtherWork, GONE, UNCORDONED, waitForReplicas } from './standing.js';

export const CLAIM_POLL_MS = 1000;
const GUARD_POLL_MS = 5000;
const CORDONED = { kind: Nodes, fieldSelector: 'spec.unschedulable=true' };

/** Since when etcd or Ceph has needed the node, on Temporal's clock. */
export const NEEDED_STATE = defineState('needed', z.object({ since: z.number().optional() }));

export const queriesFor = (name: string) => ({
  nodes: nodeQuery({ nodes: [name] }),
  pods: podsOn([name]),
  ...SIGN_QUERIES,
});

/** How many GPUs a node must have after its action. It may lack some already. */
export async function gpusOn(attempt: Attempt, node: Node, pods?: Pod[]): Promise<number> {
  const resourceSlices = await attempt.kube.list(slicesOn([nameOf(node)]));
  const census = await new CensusTaker(attempt).take({ resourceSlices });
  const { usable, promised = 0 } = inspectNode(node, pods ?? [], census);
  // Only the plugin's pod tells shares from GPUs, and hidden GPUs from lost ones.
  return pods || promised === usable
    ? promised
    : gpusOn(attempt, node, await attempt.kube.list(podsOn([nameOf(node)])));
}

const takeInput = z.strictObject({
  ...stepOptions,
  maxUnavailable: nodeRunOptions.maxUnavailable,
  parentId: z.string().optional(),
  parentRunId: nodeRunOptions.parentRunId,
  /** It comes straight from the queue, where the parent saw no replica of a service on it. */
  wasIdle: z.boolean().optional(),
});
type TakeInput = z.infer<typeof takeInput>;
type Taken = {
  ending?: NodeEnding;
  isCritical?: boolean;
  hasPods?: boolean;
  promised?: number | undefined;
  owner?: string | undefined;
};

/** Says so if the other nodes that runs have in drain, action or proof leave no room for this one. */
async function describeCrowd(attempt: Attempt, cordoned: Node[], { node: name, repair }: TakeInput, limit: number) {
  const isActive = ({ claim, maintenance }: NodeState) =>
    claim !== undefined &&
    !(claim.reason === MAINTENANCE && maintenance?.state === 'waiting') &&
    // A faulty node is out of service already, and a technician may take days.
    !(repair && maintenance?.awaitsPerson);
  const claimed = cordoned.filter((node) => nameOf(node) !== name && isActive(stateOf(node)));
  const held = claimed.length < limit ? [] : await new NodeClaims(attempt).findAllHeld(claimed);
  if (held.length < limit) return undefined;
  return `its turn: other runs have ${few(held.map(nameOf))} out of service, and the limit is ${plural(limit, 'node')} at a time`;
}

/** Ceph recovers from the last node by itself, so a refusal is waited out for the time that an action may take. */
async function describeNeed(
  attempt: Attempt,
  node: Node,
  hasBegun: boolean,
  guardTimeout: string,
): Promise<string | undefined> {
  // A drain that has begun has used the budget up itself.
  const need = (await whyNeeded(attempt, node)) ?? (hasBegun ? undefined : await whyBudgetsRefuse(attempt.kube, node));
  const state = attempt.state.get(NEEDED_STATE, {});
  state.since = need && (state.since ?? attempt.clock.now());
  if (need && (need.isFinal || attempt.clock.now() - (state.since ?? 0) > toMs(guardTimeout)))
    throw mayNotStop(nameOf(node), need);
  return need && `a safe moment to stop ${nameOf(node)}: ${need.why}`;
}

async function tryToTake(
  attempt: Attempt,
  input: TakeInput & { guardTimeout: string },
  seen: { node: Node; pods: Pod[]; cordoned: Node[]; signs: Signs },
): Promise<Verdict<Taken>> {
  const { node: name, action, wasIdle } = input;
  const { node } = seen;
  const keepsPods = input.repair?.keepsPods ?? false;
  const rules = drainRulesOf(attempt, input);
  async function describeRunning(pods: Pod[]): Promise<string | undefined> {
    if (keepsPods) return undefined;
    const workloads = await new WorkloadReader(attempt, input).withReplicas(pods);
    const [jobs, replicas] = [workloads.jobsOn(name), wasIdle ? workloads.replicasOn(name) : []];
    if (jobs.length > 0) return describeJobs(jobs);
    return replicas.length > 0 ? waitForReplicas(replicas).waitingFor : undefined;
  }
  const busyWith = (what: string) => ({ done: { ending: mustWaitFor(what) } });

  const owner = findOwner(node);
  const own = isHeldBy(node, attempt.run.mark) ? maintenanceOf(node) : undefined;
  // A daemon of Ceph may have moved here since the survey.
  const runsCeph = async () => (await readCephDaemons(attempt.kube))(node).length > 0;
  const isCritical = !keepsPods && (input.isCritical || isServer(node) || (await runsCeph()));
  // The run was reset in the middle of its action.
  if (own?.hasBegun) return { done: { isCritical, promised: own.gpus, owner } };

  const other = (await findOtherWork(attempt, [node], seen.signs)).get(name);
  if (other?.ending) return { done: { ending: other.ending } };
  // That tool relies on this run's cordon.
  if (other && own) return { ...other, pollMs: seen.signs.pollMs };
  const obstacle = other?.waitingFor ?? (await describeRunning(seen.pods));
  if (obstacle) return busyWith(obstacle);
  const lost = !action.manual && !isReporting(node) && whyUnproved(node);
  // It still counts as failed, or each retry would take one more node down.
  if (lost) throw new Failure('Unhealthy', 'NodeDown', `${name} has not come back from its last maintenance: ${lost}`);
  if (!action.manual && !isReporting(node) && input.repair)
    throw new Failure('Unhealthy', 'NodeDown', `${name} went down before its repair: its kubelet does not report`);
  if (!action.manual && !isReporting(node))
    return { done: { ending: { outcome: 'skipped', detail: 'its kubelet does not report' } } };
  const faults = input.obeysBrake ? await unlessRefused(attempt, () => readFaults(attempt)) : undefined;
  const stop = faults && findStop(faults, attempt.kube.now());
  if (stop && !stop.nodes.includes(name)) {
    // It still gets its cordon.
    if (!own) await claimNode(attempt, node, input, 'waiting', 0);
    return { done: { ending: { outcome: 'skipped', detail: stop.why } } };
  }
  const kured = await holdKuredLock(attempt, seen.signs.kured, input.parentId ?? attempt.run.rootId);
  if (kured) return { ...kured, pollMs: GUARD_POLL_MS };
  const limit = isCritical ? 1 : input.maxUnavailable;
  const needsLock = !keepsPods && ((await surveyDrain(attempt, [name], rules)).length > 0 || isCritical);

  const crowd = await describeCrowd(attempt, seen.cordoned, input, limit);
  const need =
    !crowd && isCritical ? await describeNeed(attempt, node, own?.state === 'active', input.guardTimeout) : undefined;
  if (crowd ?? need) {
    // After a crash, two runs could otherwise each count the other for ever.
    if (own?.state === 'active') await claimNode(attempt, node, input, 'waiting', 0);
    // The run that makes room may need the lock.
    if (needsLock) await release(attempt);
    return { waitReason: crowd ? 'Turn' : 'SafeToStop', waitingFor: crowd ?? need ?? '', pollMs: GUARD_POLL_MS };
  }
  const holder = needsLock && (await tryAcquire(attempt, MAINTENANCE));
  if (holder) return { waitReason: 'ClusterLock', waitingFor: `the cluster lock: ${holder}`, pollMs: CLAIM_POLL_MS };

  // No write can count other nodes. So each run claims first and counts afterwards: of two, at least one sees the other.
  const gpus = await gpusOn(attempt, node, seen.pods);
  const claimed = await claimNode(attempt, node, input, 'active', gpus);
  if (!claimed || !isHeldBy(claimed, attempt.run.mark))
    return { waitReason: 'Confirmation', waitingFor: `the cordon of ${name}`, recheckMs: 0 };
  const [cordoned, pods] = await Promise.all([attempt.kube.list(CORDONED), attempt.kube.list(podsOn([name]))]);
  const rival = await describeCrowd(attempt, cordoned, input, limit);
  if (rival) {
    await claimNode(attempt, claimed, input, 'waiting', gpus);
    await sleep(Math.random() * CLAIM_POLL_MS, undefined, { signal: attempt.signal });
    return { waitReason: 'Turn', waitingFor: rival, recheckMs: 0 };
  }
  const late = await describeRunning(pods);
  return late
    ? busyWith(late)
    : { done: { isCritical, hasPods: !keepsPods && pods.length > 0, promised: maintenanceOf(claimed)?.gpus, owner } };
}

/** The claim and the cordon of a node that has waited become this run's. A terminated run of the parent's id may have set them. */
async function takeOverFromParent(attempt: Attempt, input: TakeInput): Promise<void> {
  const node = input.parentId && (await attempt.kube.find(Nodes, { name: input.node }));
  const claim = node && isCordoned(node) && stateOf(node).claim;
  if (claim && claim.workflowId === input.parentId && claim.temporal === (await temporalOf(attempt)))
    await claimNode(attempt, node, input, 'waiting', 0, new NodeClaims(attempt, claim.run));
}

export const takeNode = defineActivity(
  takeInput.transform((given) => ({
    ...given,
    guardTimeout: given.timeout,
    timeout: `${toMs(given.jobs.timeout) + toMs(given.timeout)}ms`,
  })),
  async (attempt, input) => {
    await takeOverFromParent(attempt, input);
    const deleters = new Deleters(attempt);
    deleters.note(input.node, input.owner);
    const own = queriesFor(input.node);
    const queries = { ...own, nodes: deleters.watching(own.nodes), cordoned: CORDONED };
    const taken = await waitUntil(
      attempt,
      queries,
      ({ nodes: [node], ...seen }): Verdict<Taken> | Promise<Verdict<Taken>> => {
        const ending = node ? endingOf(node, input.series, attempt.run.mark) : GONE;
        if (!node || ending) return { done: { ending } };
        const isTakenBack = input.parentRunId && wasTakenBack(node, runMark(input.parentRunId));
        return isTakenBack
          ? { done: { ending: UNCORDONED } }
          : tryToTake(attempt, input, { ...seen, node, signs: toSigns(seen, attempt.kube.now()) });
      },
    );
    if (!taken.isCritical && !taken.hasPods) await release(attempt);
    const ending = await deleters.explain(input.node, taken.ending);
    return { ...taken, ending, summary: ending?.detail ?? `${input.node} is cordoned` };
  },
);
