import { few } from '../../../contracts/text.js';
import { isCordoned, type Node, Nodes } from '../../../kube/objects.js';
import { Attempt } from '../../ops/activity.js';
import { isOpen } from '../../ops/other-runs.js';
import { changesNothing, editNodes } from './edit-nodes.js';
import { diffMarks, findKeptOff, hasMarks, MARKED } from './keep-off.js';
import { stateOf, toPatch } from './state.js';

/** Removes Slipway's marks from the nodes that a person has uncordoned. */
export async function removeLeftoverMarks(attempt: Attempt): Promise<void> {
  const keep = (node: Node) => !isCordoned(node) && hasMarks(node);
  const nodes = await attempt.kube.list({ kind: Nodes, labelSelector: MARKED, keep });
  // An open run is about to take its node back, or to let it go.
  const ended = new Set<string | undefined>([undefined]);
  for (const id of new Set(nodes.flatMap((node) => stateOf(node).claim?.workflowId ?? [])))
    if (!(await isOpen(attempt, id))) ended.add(id);
  const isLeft = (node: Node) => keep(node) && ended.has(stateOf(node).claim?.workflowId);
  await editNodes(attempt, nodes.filter(isLeft), (node) => {
    const metadata = toPatch(node, { claim: null, cordonedBy: null });
    const detail = 'remove the marks of an earlier run';
    return isLeft(node) && !changesNothing(node, metadata)
      ? { patch: { metadata }, detail, diff: diffMarks(node, metadata) }
      : undefined;
  });
}

/** For a node that stays cordoned. */
export function describeKeptMarks(node: Node): string | undefined {
  const tools = findKeptOff(node);
  if (tools.length === 0) return undefined;
  return `Its marks still keep ${few(tools, tools.length)} off, so nothing replaces the node, and it still costs money`;
}
