// Left to itself, the GPU Operator's upgrade evicts jobs. So each node keeps the skip label until its own turn is over.
import { z } from 'zod';
import { timeout } from '../../../contracts/cluster.js';
import { objectName } from '../../../contracts/names.js';
import { few, plural } from '../../../contracts/text.js';
import { nameOf, type Node, Nodes } from '../../../kube/objects.js';
import { nodeQuery } from '../../cluster/nodes/choose-nodes.js';
import { changesNothing, editNodes } from '../../cluster/nodes/edit-nodes.js';
import { whyUnproved } from '../../cluster/nodes/gate.js';
import { diffMarks, MARKED } from '../../cluster/nodes/keep-off.js';
import { stateOf, toPatch, writeState } from '../../cluster/nodes/state.js';
import { type Attempt, defineActivity, inputOf } from '../../ops/activity.js';
import { Held } from '../../runtime/held.js';
import { TIMINGS } from '../../runtime/timings.js';
import { type Verdict, waitUntil } from '../../runtime/wait.js';
import { hasPendingUpgrade, isServed } from './gpu-operator.js';

const CHANGE_VERSION =
  'a new driver.version in the ClusterPolicy or the NVIDIADriver. Slipway now holds its nodes, so it is safe to change it';

const hasWork = (node: Node) => hasPendingUpgrade(node) || whyUnproved(node) !== undefined;

function hold(attempt: Attempt, nodes: Node[]): Promise<Node[]> {
  const driverHold = { workflowId: attempt.run.workflowId };
  return editNodes(attempt, nodes, (node) => {
    // Its own turn has begun, before a reset.
    if (stateOf(node).driverHold?.isLifted && stateOf(node).claim) return undefined;
    const metadata = toPatch(node, { driverHold });
    const detail = "hold the GPU Operator's upgrade";
    return changesNothing(node, metadata)
      ? undefined
      : { patch: { metadata }, detail, diff: diffMarks(node, metadata) };
  });
}

/** A change of the version reaches all of the Operator's nodes. One whose upgrade has begun must finish it. */
async function holdTheOthers(attempt: Attempt): Promise<Node[]> {
  const keep = (node: Node) => isServed(node) && !hasPendingUpgrade(node) && !stateOf(node).driverHold;
  return hold(attempt, await attempt.kube.list({ kind: Nodes, keep }));
}

export const holdDriverUpgrade = defineActivity(
  inputOf({ nodes: z.array(objectName), timeout: timeout('5m') }),
  async (attempt, input) => {
    await attempt.requestCleanUp();
    const nodes = await hold(attempt, await attempt.kube.list(nodeQuery(input)));
    const ask = nodes.some(hasWork) ? undefined : `The run waits for ${CHANGE_VERSION}`;
    if (ask) await holdTheOthers(attempt);
    return { summary: `The GPU Operator leaves ${plural(nodes.length, 'node')} alone`, ask };
  },
);

/** The Operator labels its nodes one after another, and a node without that label would count as done. */
export const awaitDriverVersion = defineActivity(
  inputOf({ nodes: z.array(objectName), timeout: timeout('24h') }),
  (attempt, input) => {
    let held = new Held();
    return waitUntil(attempt, { nodes: nodeQuery(input) }, ({ nodes }): Verdict<{ summary: string }> => {
      const count = nodes.filter(hasWork).length;
      held = held.observe([String(count)]);
      const recheckMs = held.remainingMs(String(count), TIMINGS.kubeletTurnMs);
      if (count === nodes.length || (count > 0 && recheckMs === 0))
        return { done: { summary: `An upgrade is pending on ${plural(count, 'node')}` } };
      if (count > 0)
        return { waitReason: 'Controller', waitingFor: 'the GPU Operator to see all its nodes', recheckMs };
      return { waitReason: 'Person', waitingFor: CHANGE_VERSION, advice: 'Change the version, then retry' };
    });
  },
);

/** A node that is done has lost its hold already. After a success, so do the nodes that needed nothing. */
export const endDriverHold = defineActivity(
  inputOf({ hasSucceeded: z.boolean(), hasFailed: z.boolean().optional(), timeout: timeout('5m') }),
  async (attempt, { hasSucceeded, hasFailed }) => {
    const keep = (node: Node) => stateOf(node).driverHold?.workflowId === attempt.run.workflowId;
    const held = await attempt.kube.list({ kind: Nodes, labelSelector: MARKED, keep });
    // The next move may be a rollback.
    if (hasFailed && held.length > 0) held.push(...(await holdTheOthers(attempt)));
    const ends = (node: Node) => hasSucceeded && !hasPendingUpgrade(node);
    const left = (await writeState(attempt, held, (node) => (ends(node) ? { driverHold: null } : {}))).filter(keep);
    if (left.length > 0)
      attempt.report.warn(
        `These nodes keep the label ${MARKED}, so that the GPU Operator evicts no job there: ${few(left.map(nameOf), 20)}. Run this action on them again. To leave them to the Operator, remove that label`,
      );
    return { summary: `${plural(left.length, 'node')} still held` };
  },
);
