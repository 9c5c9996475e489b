import { digest } from '../../../common/digest.js';
import { toYaml } from '../../../common/yaml.js';
import type { TimeSlicing } from '../../../contracts/gpu.js';
import type { ConfigMap, Node, PodSpec } from '../../../kube/objects.js';
import { OURS } from '../../ops/ownership.js';
import { countOf, GKE_SHARES, gpusOf, labelledNumber } from './inventory.js';
import { pluginContainer, vendorOfPlugin } from './plugins.js';
import { NVIDIA, type Vendor } from './vendors/index.js';
import { GPU, isMigResource, SHARED_GPU } from './vendors/nvidia.js';

/** On the pod template: the settings behind its config file. */
export const TIME_SLICING_ANNOTATION = 'slipway.dev/time-slicing';
/** On a ConfigMap: the DaemonSet that it is for. */
export const CONFIG_LABEL = 'slipway.dev/config-of';

export interface PodTemplate {
  metadata?: { annotations?: Record<string, string> };
  spec?: PodSpec;
}

/** How a plugin advertises a node's GPUs. */
export interface Sharing {
  vendor: Vendor;
  replicas: number;
  mig: string;
  /** The name of whole or sliced GPUs. Unknown when a config file that is not ours decides. */
  resource: string | undefined;
}

export const unknownSharing = (vendor: Vendor): Sharing => ({ vendor, replicas: 1, mig: 'none', resource: undefined });

function envOf({ spec }: PodTemplate, variable: string): string | undefined {
  return pluginContainer(spec)?.env?.find(({ name }) => name === variable)?.value;
}

export function timeSlicingOf(template: PodTemplate): TimeSlicing | undefined {
  const stored = template.metadata?.annotations?.[TIME_SLICING_ANNOTATION];
  return stored ? (JSON.parse(stored) as TimeSlicing) : undefined;
}

export function sharingOf(template: PodTemplate): Sharing {
  const vendor = vendorOfPlugin(template.spec) ?? NVIDIA;
  const slicing = timeSlicingOf(template);
  const mig = envOf(template, 'MIG_STRATEGY') ?? 'none';
  if (slicing) return { vendor, replicas: slicing.replicas, mig, resource: slicing.renameByDefault ? SHARED_GPU : GPU };
  return { vendor, replicas: 1, mig, resource: envOf(template, 'CONFIG_FILE') ? undefined : vendor.resource };
}

/** How many GPUs a plugin has been told to serve, where its owner hides the others. */
export function visibleGpus(template: PodTemplate): number {
  const devices = envOf(template, 'NVIDIA_VISIBLE_DEVICES') ?? 'all';
  return /^(\d|GPU-)/.test(devices) ? devices.split(',').length : Infinity;
}

/** Whether a pod that runs under `before` may find no GPU of its kind, or too few shares, under `after`. */
export function takesGpusAway(before: Sharing, after: Sharing): boolean {
  return (
    after.resource !== before.resource ||
    after.replicas < before.replicas ||
    (after.mig !== before.mig && before.mig !== 'none')
  );
}

/** Whether these settings lead to a resource of this name. */
export function implies({ vendor, resource, mig }: Sharing, name: string): boolean {
  if (!resource) return vendor.isResource(name);
  return name === resource || (mig === 'mixed' && isMigResource(name));
}

export function describeResource({ vendor, resource = `${vendor.name}.com/*`, mig }: Sharing): string {
  return mig === 'mixed' ? `${resource} or nvidia.com/mig-*` : resource;
}

/** Where another tool's config decides, only the node's labels tell shares from GPUs. */
function replicasOn(node: Node, { resource, replicas }: Sharing): number {
  if (node.metadata.labels?.[GKE_SHARES]) return labelledNumber(node, 'replicas') || replicas;
  const count = labelledNumber(node, 'count');
  const shares = Math.max(
    ...[GPU, SHARED_GPU].map((name) => countOf(node.status?.capacity, (other) => other === name)),
  );
  if (resource || replicas > 1 || count === 0 || shares <= count) return replicas;
  return Math.max(labelledNumber(node, 'replicas'), Math.ceil(shares / count));
}

/** What a node advertises under these settings: `shares` as the scheduler counts, `devices` before time-slicing. */
export function tally(node: Node, sharing: Sharing, isCurrent: (name: string) => boolean = () => true) {
  const counts = (name: string) => implies(sharing, name) && isCurrent(name);
  const mig = gpusOf(node, (name) => counts(name) && isMigResource(name));
  const sliced = gpusOf(node, counts) - mig;
  return { shares: mig + sliced, sliced, devices: mig + Math.floor(sliced / replicasOn(node, sharing)) };
}

/** Named by its content, so that a pod of the old revision that restarts during an upgrade keeps its own settings. */
export function configMapFor(slicing: TimeSlicing, daemonSet: { name: string; namespace?: string }): ConfigMap {
  const { replicas, renameByDefault = false, failRequestsGreaterThanOne = false } = slicing;
  const timeSlicing = { renameByDefault, failRequestsGreaterThanOne, resources: [{ name: GPU, replicas }] };
  const data = { 'config.yaml': toYaml({ version: 'v1', sharing: { timeSlicing } }) };
  const labels = { ...OURS, [CONFIG_LABEL]: daemonSet.name };
  return { metadata: { name: `${daemonSet.name}-${digest(data, 8)}`, namespace: daemonSet.namespace, labels }, data };
}
