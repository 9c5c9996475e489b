import { Failure } from '../../../contracts/failures.js';
import { formatSelector, type NodeChoice } from '../../../contracts/selectors.js';
import { few } from '../../../contracts/text.js';
import { nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { KubeReader, Query } from '../../../kube/reader.js';

export function nodeQuery({ nodes, nodeSelector }: NodeChoice): Query<Node> {
  const names = nodes && new Set(nodes);
  return {
    kind: Nodes,
    labelSelector: nodeSelector && formatSelector(nodeSelector),
    fieldSelector: names?.size === 1 ? `metadata.name=${nodes?.[0]}` : undefined,
    keep: (node) => names?.has(nameOf(node)) ?? true,
  };
}

export function describeChoice({ nodes, nodeSelector }: NodeChoice): string {
  if (nodes) return `a node named ${few(nodes)}`;
  return nodeSelector ? `a node that matches ${formatSelector(nodeSelector)}` : 'a node';
}

export function missingNodes(choice: NodeChoice, found: readonly Node[]): string[] {
  const names = new Set(found.map(nameOf));
  return [...new Set(choice.nodes)].filter((name) => !names.has(name));
}

/** The chosen nodes. An unknown name fails, and so does a choice that matches nothing. */
export async function chooseNodes(
  kube: KubeReader,
  choice: NodeChoice,
  listing = kube.list(nodeQuery(choice)),
): Promise<Node[]> {
  const nodes = await listing;
  const missing = missingNodes(choice, nodes);
  if (nodes.length > 0 && missing.length === 0) return nodes;
  const lacking = describeChoice(missing.length > 0 ? { nodes: missing } : choice).replace(/^a /, 'no ');
  throw new Failure(
    'NotFound',
    'NodeNotFound',
    `The cluster has ${lacking}. "kubectl get nodes --show-labels" lists them`,
  );
}
