// Which nodes a wait for GPUs needs when the input does not say how many. Pure.
import { isCordoned, isNodeReady, nameOf, type Node } from '../../../kube/objects.js';
import { isForVirtualMachines } from '../../cluster/gpus/inventory.js';

export interface NodeGoal {
  /** Without it, every GPU node that is in service. */
  minNodes?: number | undefined;
  /** Narrows that to these nodes. */
  newNodes?: string[] | undefined;
  /** For a caller that knows the GPU nodes itself. */
  awaited?: ReadonlySet<string> | undefined;
}

const isInService = (node: Node) =>
  isNodeReady(node) && !isCordoned(node) && !node.metadata.deletionTimestamp && !isForVirtualMachines(node);

/** A node that is out of service holds no other back. If all are, they are what there is to wait for. */
export function preferInService(nodes: readonly Node[]): readonly Node[] {
  return nodes.some(isInService) ? nodes.filter(isInService) : nodes;
}

/** `done` has the names of the nodes that serve their GPUs. `missing` is empty if `minNodes` is given. */
export function resolveNodeGoal(
  { minNodes, newNodes, awaited }: NodeGoal,
  gpuNodes: readonly Node[],
  done: readonly string[],
) {
  if (minNodes !== undefined) return { minNodes, missing: new Set<Node>() };
  const isDone = new Set(done);
  const isAwaited = (node: Node) =>
    awaited?.has(nameOf(node)) ?? (isInService(node) && (newNodes?.includes(nameOf(node)) ?? true));
  const missing = new Set(gpuNodes.filter((node) => isAwaited(node) && !isDone.has(nameOf(node))));
  return { minNodes: Math.max(1, done.length + missing.size), missing };
}
