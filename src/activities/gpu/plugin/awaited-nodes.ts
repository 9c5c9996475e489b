// Which nodes a wait for GPUs needs when the input does not say how many. Pure.
import { isCordoned, isNodeReady, nameOf, type Node } from '../../../kube/objects.js';
import { isForVirtualMachines } from '../../cluster/gpus/inventory.js';

export interface NodeGoal {
  /** Without it, every GPU node that is in service. */
  minNodes?: number | undefined;
  /** Narrows that to these nodes. */
  newNodes?: string[] | undefined;
}

const isInService = (node: Node) =>
  isNodeReady(node) && !isCordoned(node) && !node.metadata.deletionTimestamp && !isForVirtualMachines(node);

/** `done` has the names of the nodes that serve their GPUs. `missing` is empty if `minNodes` is given. */
export function resolveNodeGoal({ minNodes, newNodes }: NodeGoal, gpuNodes: readonly Node[], done: readonly string[]) {
  if (minNodes !== undefined) return { minNodes, missing: new Set<Node>() };
  const isDone = new Set(done);
  const isAwaited = (node: Node) => isInService(node) && (newNodes?.includes(nameOf(node)) ?? true);
  const missing = new Set(gpuNodes.filter((node) => isAwaited(node) && !isDone.has(nameOf(node))));
  return { minNodes: Math.max(1, done.length + missing.size), missing };
}
