import { isNodeReady, isPodRunning, nameOf, type Node, type Pod } from '../../../kube/objects.js';
import { type PluginLog, registeredResources } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { findDeviceFault } from '../../cluster/gpus/diagnose/signs.js';
import { advertisedResources, countOf, gpusOf } from '../../cluster/gpus/inventory.js';
import { implies, type Sharing, tally } from '../../cluster/gpus/sharing.js';
import type { Before } from './upgrade-record.js';

export interface NodeFacts {
  node: Node;
  /** The node's pod of the current revision. */
  pod: Pod | undefined;
  log: PluginLog;
  /** Whether the pod has run for `TIMINGS.pluginSettleMs`. */
  isSettled: boolean;
  /** Whether the kubelet has had its turn to report since the pod logged its registration. */
  hasHadTurn: boolean;
  /** Whether the node's count has changed since its old pod left. */
  hasReported: boolean;
  sharing: Sharing;
  /** Set if the node had GPUs before this pod, whose count could then be mistaken for this pod's. */
  before: Before | undefined;
}

const NOTHING = { shares: 0, devices: 0 };

/** The devices that a node must have again. A new MIG strategy implies no particular number. */
export function devicesOwed(before: Before | undefined, { mig }: Sharing): number {
  return before?.[3] === mig ? Math.max(1, before[0]) : 1;
}

/** The GPUs of a node that are the current pod's doing. */
export function servedGpus({ node, pod, log, isSettled, hasHadTurn, hasReported, sharing, before }: NodeFacts) {
  if (!pod || !isPodRunning(pod) || !isNodeReady(node)) return NOTHING;
  if (!before) return tally(node, sharing);

  const registered = log === undefined ? [] : log === null ? undefined : registeredResources(log);
  // The plugin registers first, and checks its devices afterwards. The old pod's count stands until the kubelet reports.
  const hasFault = findDeviceFault(log) !== undefined;
  if (registered ? !hasHadTurn && (hasFault || !hasReported) : !isSettled) return NOTHING;
  const allocatable = gpusOf(node, sharing.vendor.isResource);
  if (hasFault && allocatable === countOf(node.status?.capacity, sharing.vendor.isResource)) return NOTHING;

  // It registers its resources one by one, and the kubelet reports them later still.
  if (registered?.some((name) => implies(sharing, name) && gpusOf(node, (other) => other === name) === 0))
    return NOTHING;

  const count = tally(node, sharing, (name) => registered?.includes(name) ?? true);
  const [, oldShares, oldReplicas, oldMig] = before;
  // The plugin registers some seconds before the kubelet reports the count that new settings imply.
  const isOldCount = allocatable === oldShares && count.sliced > 0;
  if (isOldCount && (oldMig === sharing.mig ? oldReplicas !== sharing.replicas : !isSettled && !hasReported))
    return NOTHING;
  return count;
}

/** By node: the count that may still be its old pod's, or `null` once the kubelet has reported another. */
export type OldCounts = ReadonlyMap<string, string | null>;

export function trackOldCounts(before: OldCounts, nodes: readonly { node: Node; hasOldPod: boolean }[]): OldCounts {
  return new Map(
    nodes.map(({ node, hasOldPod }) => {
      const count = advertisedResources(node)
        .map((name) => `${name}=${node.status?.allocatable?.[name]}`)
        .join();
      const old = before.get(nameOf(node));
      return [nameOf(node), hasOldPod || old === undefined || old === count ? count : null];
    }),
  );
}
