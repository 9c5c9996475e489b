// How many GPUs a node has, and should have. Pure.
import type { Node, Pod } from '../../../../kube/objects.js';
import { TIMINGS } from '../../../runtime/timings.js';
import type { Census } from '../census.js';
import { expectedGpus } from '../gpu-nodes.js';
import { advertisedResources, countOf, gpusOf, isForVirtualMachines, labelledNumber } from '../inventory.js';
import { recordedGpus } from '../recorded-gpus.js';
import { sharingOf, tally } from '../sharing.js';
import { NVIDIA } from '../vendors/index.js';

/** A new pod's settings may not be those of the node's count. Another tool's config or MIG shows only in labels. */
function isCountSure(node: Node, pod: Pod | undefined, now: number): boolean {
  if (!pod || now - Date.parse(pod.metadata.creationTimestamp ?? '') < TIMINGS.kubeletTurnMs) return false;
  const { resource, mig } = sharingOf(pod);
  const servesWholeGpus = gpusOf(node) > 0 && resource !== undefined && mig === 'none';
  return servesWholeGpus || labelledNumber(node, 'count') > 0;
}

export function countsOf(
  node: Node,
  pod: Pod | undefined,
  census: Census,
  gpusPerNode: number | undefined,
  now: number,
) {
  const shares = census.gpusOf(node);
  const dra = gpusOf(node) > 0 ? undefined : census.draOn(node);
  const sharing = { ...sharingOf(pod ?? {}), vendor: census.vendorOf(node) ?? NVIDIA, resource: undefined };
  const names = advertisedResources(node);
  // A name that the plugin no longer serves keeps its capacity for some minutes.
  const capacity = Object.entries(node.status?.capacity ?? {}).filter(
    ([name]) => names.length === 0 || names.includes(name),
  );
  const whole = tally({ ...node, status: { ...node.status, allocatable: Object.fromEntries(capacity) } }, sharing);
  const expected = expectedGpus(node, gpusPerNode, pod);
  const devices = dra ? shares : tally(node, sharing).devices;
  const sureCount = isCountSure(node, pod, now) ? devices : undefined;
  const wantedGpus = Math.max(dra?.listed ?? whole.devices, expected);
  if (dra) return { shares, sureCount, wantedGpus, wantedShares: wantedGpus };
  const sharesPerGpu = whole.devices > 0 ? Math.floor(whole.shares / whole.devices) : 1;
  return {
    shares,
    sureCount,
    wantedGpus,
    wantedShares: Math.max(whole.shares, expected * sharesPerGpu),
  };
}

/** The shares that a node's capacity, label or record promises. Zero for a node without GPUs. */
export function promisedShares(node: Node, pod: Pod | undefined, census: Census, gpusPerNode?: number): number {
  const { shares, wantedShares } = countsOf(node, pod, census, gpusPerNode, 0);
  const signs = [
    shares,
    countOf(node.status?.capacity),
    labelledNumber(node, 'count'),
    recordedGpus(node),
    gpusPerNode,
  ];
  // A person may have tainted a device to keep it for something else.
  const isReserved = census.draOn(node)?.taints.some((taint) => !taint.includes('gpu.nvidia.com/'));
  return signs.some(Boolean) && !isForVirtualMachines(node) && !isReserved ? Math.max(shares, wantedShares) : shares;
}
