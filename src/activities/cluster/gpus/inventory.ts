// Which GPUs a node has, as its labels and its kubelet show them. dra.ts adds those of DRA drivers.
import type { Requirement } from '../../../contracts/selectors.js';
import { isNodeReady, type Node } from '../../../kube/objects.js';
import { type Vendor, VENDORS } from './vendors/index.js';
import { GPU } from './vendors/nvidia.js';

/** The GPU Operator hands such a node's GPUs to virtual machines, so it has no device plugin. */
export function isForVirtualMachines({ metadata }: Node): boolean {
  return metadata.labels?.[`${GPU}.workload.config`]?.startsWith('vm-') ?? false;
}

const EKS_GPU_COUNT = 'eks.amazonaws.com/instance-gpu-count';
export const GKE_SHARES = 'cloud.google.com/gke-max-shared-clients-per-gpu';

/** What GPU Feature Discovery or a cloud says of the node: `count` GPUs, each with `replicas` shares. Zero if none says. */
export function labelledNumber({ metadata: { labels } }: Node, what: 'count' | 'replicas'): number {
  return Number(labels?.[`${GPU}.${what}`]) || Number(labels?.[what === 'count' ? EKS_GPU_COUNT : GKE_SHARES]) || 0;
}

/** In EKS Auto Mode, the plugin is part of the node's image, and has no pod. */
export const hasBuiltInPlugin = ({ metadata, status }: Node) =>
  metadata.labels?.[EKS_GPU_COUNT] !== undefined && countOf(status?.capacity) > 0;

export function labelSelectorsOf({ labels }: Vendor): Requirement[][] {
  return Object.entries(labels).map(([key, value]) => [
    value === true ? { key, operator: 'Exists' } : { key, operator: 'In', values: [value] },
  ]);
}

export function hasGpuLabel(node: Node, vendors: readonly Vendor[] = VENDORS): boolean {
  const { labels = {} } = node.metadata;
  if (isForVirtualMachines(node)) return false;
  const known = vendors.flatMap((vendor) => Object.entries(vendor.labels));
  return known.some(([key, value]) => (value === true ? key in labels : labels[key] === value));
}

export function isGpuResource(name: string): boolean {
  return VENDORS.some(({ isResource }) => isResource(name));
}

/** The API prints 1000 as "1k". */
function toCount(quantity: string): number {
  return (Number.parseFloat(quantity) || 0) * ({ k: 1e3, M: 1e6 }[quantity.slice(-1)] ?? 1);
}

export function countOf(resources: Record<string, string> | undefined, counts = isGpuResource): number {
  return Object.entries(resources ?? {}).reduce((sum, [name, amount]) => sum + (counts(name) ? toCount(amount) : 0), 0);
}

/** Allocatable, since capacity counts unhealthy devices too. */
export function gpusOf(node: Node, counts = isGpuResource): number {
  return countOf(node.status?.allocatable, counts);
}

/** Only those of a device plugin. */
export function hasAllocatableGpus(node: Node, { isResource }: Vendor): boolean {
  return isNodeReady(node) && gpusOf(node, isResource) > 0;
}

export function advertisedResources(node: Node): string[] {
  const names = Object.keys(node.status?.allocatable ?? {}).filter(isGpuResource);
  return names.filter((name) => gpusOf(node, (other) => other === name) > 0).sort();
}

/** The key stays in a node's status after its plugin has gone. */
export function everHadGpus(node: Node, { isResource }: Vendor): boolean {
  return Object.keys(node.status?.capacity ?? {}).some(isResource);
}

export function isGpuNode(node: Node, vendor: Vendor): boolean {
  return hasGpuLabel(node, [vendor]) || (everHadGpus(node, vendor) && !isForVirtualMachines(node));
}

export function vendorOfNode(node: Node): Vendor | undefined {
  return VENDORS.find((vendor) => isGpuNode(node, vendor));
}

/** Whether the node is known to have GPUs, and none of them is this vendor's. */
export function isOfOtherVendor(node: Node, vendor: Vendor): boolean {
  return !isGpuNode(node, vendor) && vendorOfNode(node) !== undefined;
}
