// How many GPUs a node's record promises.
import { digest } from '../../../common/digest.js';
import type { Node } from '../../../kube/objects.js';
import { currentRepairRecord } from '../nodes/state.js';
import { advertisedResources, isGpuResource } from './inventory.js';

/** Changes when someone partitions or shares the GPUs anew, which changes their number without a fault. */
export function layoutOf(node: Node): string {
  const { labels = {} } = node.metadata;
  const settings = ['mig.config', 'mig.strategy', 'gpu.replicas', 'device-plugin.config'];
  const keys = [...settings.map((name) => `nvidia.com/${name}`), 'amd.com/compute-memory-partition'];
  return digest([advertisedResources(node), keys.map((key) => labels[key])], 8);
}

export function recordedGpus(node: Node): number {
  const { gpus = 0, layout } = currentRepairRecord(node);
  // A node that has lost every GPU shows no layout.
  const hasLostAll =
    advertisedResources(node).length === 0 && Object.keys(node.status?.capacity ?? {}).some(isGpuResource);
  return gpus > 0 && (hasLostAll || layout === layoutOf(node)) ? gpus : 0;
}
