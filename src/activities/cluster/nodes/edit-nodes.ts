import { inParallel } from '../../../common/async.js';
import { Failure } from '../../../contracts/failures.js';
import type { Change } from '../../../contracts/report.js';
import { few } from '../../../contracts/text.js';
import { byName, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import { slim } from '../../../kube/reader.js';
import { isAbsent } from '../../../kube/responses.js';
import type { KubeWriter } from '../../../kube/writer.js';
import type { Attempt } from '../../ops/activity.js';
import { subjectOf } from '../../runtime/change-log.js';
import { nodeQuery } from './choose-nodes.js';
import type { MetadataPatch } from './keep-off.js';

const MOST_SINGLE_READS = 100;

export interface NodeEdit {
  patch: { metadata?: object; spec?: object };
  detail: string;
  diff: string[];
}

/** Says what a node needs, or nothing if it is as wanted. */
export type NodePlan = (node: Node) => NodeEdit | undefined;

export function changesNothing({ metadata }: Node, patch: MetadataPatch): boolean {
  return (['labels', 'annotations'] as const).every((field) =>
    Object.entries(patch[field]).every(([key, value]) => (metadata[field]?.[key] ?? null) === value),
  );
}

function changeOf(node: Node, { detail, diff }: NodeEdit): Change {
  return { action: 'configured', ...subjectOf(Nodes, node), detail, diff };
}

/** The node afterwards, unless it is gone, and the change if it still needed one. */
async function editNode(
  { kube, writer }: Attempt,
  client: KubeWriter,
  listed: Node,
  plan: NodePlan,
): Promise<{ node?: Node; change?: Change }> {
  try {
    return await writer.retryConflicts(async (isRetry) => {
      const node = isRetry ? await kube.find(Nodes, listed.metadata) : listed;
      const edit = node && plan(node);
      if (!node || !edit) return { node };
      const { metadata, spec } = await client.patch(Nodes, node.metadata, edit.patch);
      // Keeping every response whole would double the memory that thousands of nodes take.
      return { node: slim({ ...node, metadata, spec }), change: changeOf(node, edit) };
    });
  } catch (error) {
    if (isAbsent(error)) return {};
    throw error;
  }
}

/**
 * Edits nodes by patches guarded by their version, planning again after a conflict, so that no other writer's change
 * is lost. All plans are made before the first write. Returns the nodes that still exist, as they are now.
 */
export async function editNodes(attempt: Attempt, nodes: readonly Node[], plan: NodePlan): Promise<Node[]> {
  const { report, writer } = attempt;
  const planned = nodes.map((listed) => ({ listed, edit: plan(listed) }));
  const unchanged = planned.flatMap(({ listed, edit }) => (edit ? [] : listed));
  const due = planned.flatMap(({ listed, edit }) => (edit ? { listed, edit } : []));
  for (const node of unchanged) report.unchanged(subjectOf(Nodes, node));

  const edited: Node[] = [];
  const overtaken: Node[] = [];
  await writer.sendEach(due, {
    changeOf: ({ listed, edit }) => changeOf(listed, edit),
    async send(client, { listed }) {
      const { node, change } = await editNode(attempt, client, listed, plan);
      if (node) (change ? edited : overtaken).push(node);
      else report.skipped(subjectOf(Nodes, listed), 'the node is gone');
      return change;
    },
  });
  // Another writer made the same edit first.
  for (const node of overtaken) report.unchanged(subjectOf(Nodes, node));
  return [...unchanged, ...overtaken, ...edited];
}

/** Changes Slipway's own records on nodes, in the same guarded way. `null` removes one. */
export async function recordOnNodes(
  attempt: Attempt,
  nodes: readonly Node[],
  patchFor: (node: Node) => MetadataPatch,
): Promise<Node[]> {
  function plan(node: Node): NodeEdit | undefined {
    const metadata = patchFor(node);
    return changesNothing(node, metadata) ? undefined : { patch: { metadata }, detail: 'record', diff: [] };
  }
  const results = new Map<Node, Node | undefined>(nodes.map((node) => [node, node]));
  await attempt.writer.bookkeep('record', (client) =>
    inParallel(nodes, async (listed) => results.set(listed, (await editNode(attempt, client, listed, plan)).node)),
  );
  return [...results.values()].flatMap((node) => node ?? []);
}

/** The nodes that still exist, as they are now. Most have the version that the caller knows, which is cheap to see. */
async function readAgain({ kube }: Attempt, known: Node[]): Promise<Node[]> {
  const query = nodeQuery({ nodes: known.map(nameOf) });
  const listed = await kube.list({ ...query, onlyMetadata: true });
  const versions = new Map(listed.map(({ metadata }) => [metadata.name, metadata.resourceVersion]));
  const changed = known.filter(({ metadata }) => metadata.resourceVersion !== versions.get(metadata.name));
  if (changed.length > MOST_SINGLE_READS) return kube.list(query);
  const nodes = new Map<string, Node | undefined>(byName(known).map((node) => [nameOf(node), node]));
  await inParallel(changed, async (node) => nodes.set(nameOf(node), await kube.find(Nodes, node.metadata)));
  return [...nodes.values()].flatMap((node) => node ?? []);
}

/** Reads edited nodes again, since the first may have been changed back before the last was written. */
export async function confirmEdits(attempt: Attempt, edited: Node[], holds: (node: Node) => boolean): Promise<Node[]> {
  if (attempt.dryRun || edited.length < 2 || attempt.report.settle().counts.configured === 0) return edited;
  const nodes = await readAgain(attempt, edited);
  const reverted = nodes.filter((node) => !holds(node)).map(nameOf);
  if (reverted.length === 0) return nodes;
  const message = `Someone reverted the change to ${few(reverted)} during this run. Find out who, then run again`;
  throw new Failure('Conflict', 'Reverted', message);
}
