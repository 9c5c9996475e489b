// What cluster-status says of the other tools that take nodes.
import { Failure } from '../../contracts/failures.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { isCordoned, nameOf, type Node } from '../../kube/objects.js';
import { NodeClaims, NodePools } from '../cluster/karpenter/kinds.js';
import { describeExpiring, describeUnsafePool } from '../cluster/karpenter/pool-safety.js';
import { findKeptOff, hasMarks } from '../cluster/nodes/keep-off.js';
import { describeEndlessWait, findNeighbourWork } from '../cluster/nodes/neighbours.js';
import { NO_SIGNS, readSigns } from '../cluster/nodes/signs.js';
import { stateOf } from '../cluster/nodes/state.js';
import type { Attempt } from '../ops/activity.js';
import { isOurs } from '../ops/ownership.js';

/** A role from before these reads still gets the rest of the status. */
async function unlessForbidden<T>({ gaps }: Attempt, reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (!(error instanceof Failure) || error.reason !== 'Forbidden') throw error;
    gaps.unchecked(`Cannot see the work of other tools: ${error.message}`);
    return undefined;
  }
}

async function findUnsafePools({ kube }: Attempt): Promise<string[]> {
  const pools = await kube.list({ kind: NodePools, optional: true, keep: isOurs });
  const claims = pools.length > 0 ? await kube.list({ kind: NodeClaims, optional: true }) : [];
  return pools.flatMap((pool) => [describeUnsafePool(pool) ?? [], describeExpiring(pool, claims) ?? []].flat());
}

function describeMarks(nodes: readonly Node[]): string[] {
  const unclaimed = nodes.filter((node) => hasMarks(node) && !stateOf(node).claim);
  const held = unclaimed.filter((node) => stateOf(node).driverHold).map(nameOf);
  const left = unclaimed.filter((node) => !isCordoned(node) && !stateOf(node).driverHold).map(nameOf);
  const closed = unclaimed.filter((node) => isCordoned(node) && findKeptOff(node).length > 0).map(nameOf);
  return [
    closed.length > 0 &&
      `Nodes that wait for a person: ${few(closed)}. Their marks keep autoscalers off, so they still cost money. After the fix, run "slipway return-nodes"`,
    held.length > 0 &&
      `The GPU Operator's upgrade is held on ${few(held)}, until the action gpuOperatorDriver takes those nodes`,
    left.length > 0 &&
      `Slipway's marks still keep other tools off ${few(left)}, which someone has uncordoned. "slipway uncordon" or the next maintenance removes them`,
  ].filter((sentence) => sentence !== false);
}

export async function surveyNeighbours(attempt: Attempt, listing: Promise<Node[]>) {
  const [nodes, signs = NO_SIGNS, pools = []] = await Promise.all([
    listing,
    unlessForbidden(attempt, readSigns(attempt.kube)),
    unlessForbidden(attempt, findUnsafePools(attempt)),
  ]);
  const work = nodes.flatMap((node) => {
    const found = findNeighbourWork(node, signs);
    return found ? { ...found, node: nameOf(node) } : [];
  });
  const endless = work.filter(({ advice }) => advice).slice(0, 5);
  return {
    otherTools: work.slice(0, MOST_LISTED).map(({ node, tool, what }) => ({ node, tool, work: what })),
    attention: [...pools, ...endless.map(describeEndlessWait), ...describeMarks(nodes)],
  };
}
