// How a test pod asks for a node's GPUs.
import type { Node, Pod, ResourceClaimTemplate } from '../../../kube/objects.js';
import { requireNodes } from '../../../kube/scheduling.js';
import type { Census } from './census.js';
import { advertisedResources, gpusOf } from './inventory.js';
import { NVIDIA, type Vendor, VENDORS } from './vendors/index.js';
import { isMigResource } from './vendors/nvidia.js';

export const CLAIM = 'gpu';
export const numbered = (name: string, index: number) => (index === 0 ? name : `${name}-${index + 1}`);

/** What a node's test pod asks for: one of a resource, or one device of a DeviceClass. */
export interface TestTarget {
  vendor: Vendor;
  resource?: string | undefined;
  deviceClass?: string | undefined;
  /** How many of them the node has. */
  count: number;
  /** Its plugin gives a container one share at most. */
  takesOneShare?: boolean;
}

export function targetOn(node: Node, census: Census): TestTarget {
  const [resource] = advertisedResources(node);
  const dra = resource ? undefined : census.draOn(node);
  if (dra) return { vendor: dra.vendor, deviceClass: dra.deviceClass, count: dra.usable };
  const vendor = VENDORS.find(({ isResource }) => isResource(resource ?? '')) ?? NVIDIA;
  return { vendor, resource: resource ?? vendor.resource, count: gpusOf(node, (name) => name === resource) };
}

/** With `count` devices for each container. The pod owns it, so whatever removes the pod removes the template too. */
export function claimTemplateFor({ metadata, spec }: Pod, deviceClassName: string, count = 1): ResourceClaimTemplate {
  const { name, namespace, labels, uid = '' } = metadata;
  const requests = (spec?.containers ?? []).map((_, index) => ({
    name: numbered(CLAIM, index),
    exactly: { deviceClassName, allocationMode: 'ExactCount', count },
  }));
  return {
    metadata: { name, namespace, labels, ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name, uid }] },
    spec: { metadata: { labels }, spec: { devices: { requests } } },
  };
}

/** With the strategy "single", only the product's label shows it. */
export const usesMig = (node: Node) =>
  advertisedResources(node).some(isMigResource) ||
  Boolean(node.metadata.labels?.['nvidia.com/gpu.product']?.includes('-MIG-'));

/** Pinned by affinity: with nodeName the kubelet would fail the pod where the scheduler says that the GPUs are busy. */
export const pinnedTo = ({ metadata }: Node) =>
  requireNodes({ matchFields: [{ key: 'metadata.name', operator: 'In', values: [metadata.name] }] });
