import { few } from '../../../contracts/text.js';
import { type DaemonSet, isCordoned, isNodeReady, nameOf, type Node } from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import { podSpecOf } from '../workloads/daemon-sets.js';
import type { Census } from './census.js';
import {
  advertisedResources,
  countOf,
  hasGpuLabel,
  isForVirtualMachines,
  isGpuNode,
  labelledNumber,
} from './inventory.js';
import { picksGpuNodes, vendorOfPlugin } from './plugins.js';
import { recordedGpus } from './recorded-gpus.js';
import { type PodTemplate, type Sharing, tally, unknownSharing, visibleGpus } from './sharing.js';
import { VENDORS } from './vendors/index.js';

const MOST_NAMED = 20;

/** The nodes that should have GPUs, by a plugin's selector or by their labels. Empty when nothing tells. */
export function knownGpuNodes(nodes: readonly Node[], plugin: DaemonSet | undefined): Node[] {
  const selected = plugin ? nodes.filter((node) => selectsNode(podSpecOf(plugin), node)) : nodes;
  if (plugin && picksGpuNodes(plugin)) return selected.filter((node) => !isForVirtualMachines(node));
  const own = plugin && vendorOfPlugin(podSpecOf(plugin));
  const vendors = own ? [own] : VENDORS;
  if (!selected.some((node) => hasGpuLabel(node, vendors))) return [];
  return selected.filter((node) => vendors.some((vendor) => isGpuNode(node, vendor)));
}

/** How many GPUs a node should have. `plugin` is the pod of its plugin, or that pod's template. */
export function expectedGpus(node: Node, gpusPerNode = 1, plugin: PodTemplate = {}): number {
  const known = Math.max(labelledNumber(node, 'count'), recordedGpus(node));
  return Math.max(gpusPerNode, Math.min(known, visibleGpus(plugin)));
}

/** Says which GPU nodes cannot take all the work that they should. A step may succeed without them. */
export function findConcerns(
  nodes: readonly Node[],
  census: Census,
  { plugin, sharing, gpusPerNode }: { plugin?: DaemonSet | undefined; sharing: Sharing; gpusPerNode: number },
): string[] {
  const gpuNodes = [...new Set([...knownGpuNodes(nodes, plugin), ...nodes.filter(census.vendorOf)])];
  const ready = gpuNodes.filter(isNodeReady);
  // Another vendor's driver may run on every node.
  const draOn = (node: Node) => (census.draOn(node)?.vendor === census.vendorOf(node) ? census.draOn(node) : undefined);
  // A name that the plugin no longer serves keeps its capacity for some minutes.
  const capacityOf = (node: Node) =>
    draOn(node)?.listed ?? countOf(node.status?.capacity, (name) => advertisedResources(node).includes(name));
  const unhealthy = new Set(ready.filter((node) => census.gpusOf(node) < capacityOf(node)));
  const short = ready.flatMap((node) => {
    const vendor = census.vendorOf(node) ?? sharing.vendor;
    const isOwn = vendor === sharing.vendor;
    const found = draOn(node)?.usable ?? tally(node, isOwn ? sharing : unknownSharing(vendor)).devices;
    const expected = expectedGpus(node, isOwn ? gpusPerNode : 1, isOwn ? plugin?.spec.template : undefined);
    const hint = isOwn ? '' : `, for vendor: ${vendor.name}`;
    return found < expected && !unhealthy.has(node) ? `${nameOf(node)} (${found} of ${expected}${hint})` : [];
  });
  const concerns = {
    'Fewer GPUs than expected': short,
    'Unhealthy GPUs': [...unhealthy].map(
      (node) => `${nameOf(node)} (${census.gpusOf(node)} of ${capacityOf(node)} allocatable)`,
    ),
    'GPU nodes that are not Ready': gpuNodes.filter((node) => !isNodeReady(node)).map(nameOf),
    'Cordoned GPU nodes': gpuNodes.filter(isCordoned).map(nameOf),
  };
  return Object.entries(concerns).flatMap(([what, names]) =>
    names.length > 0 ? `${what}: ${few(names, MOST_NAMED)}` : [],
  );
}
