import { type DaemonSet, fullName, nameOf, type Node, type Pod } from '../../../kube/objects.js';
import { sharingOf } from '../../cluster/gpus/sharing.js';
import { planWindow, type Stage } from '../../ops/node-by-node.js';
import { addToRecord, UPGRADE_ANNOTATION, type UpgradeRecord } from './upgrade-record.js';

/** One node of a plugin's DaemonSet, as an upgrade sees it. */
export interface UpgradeNode {
  node: Node;
  isReady: boolean;
  /** A pod of an older revision, unless it is on its way out. */
  oldPod: Pod | undefined;
  /** Whether the node advertises GPUs, whichever pod serves them. */
  hasGpus: boolean;
  /** Whether it must have GPUs again before the upgrade is done. */
  isOwed: boolean;
  /** Whether the current revision serves all that is owed. */
  isServed: boolean;
}

export interface UpgradePlan<T> {
  /** Old pods to delete now. */
  replace: Pod[];
  /** Nodes that are owed GPUs and have none of their own now. */
  down: T[];
  /** Nodes whose turn has not come. */
  queued: T[];
}

function stageOf({ isOwed, isReady, hasGpus, oldPod, isServed }: UpgradeNode): Stage {
  if (isOwed && isReady && hasGpus && oldPod) return 'waiting';
  return isOwed && !isServed ? 'active' : 'done';
}

/** An old pod that serves no GPUs goes at once. The others go only while fewer than the limit are down. */
export function planUpgrade<T extends UpgradeNode>(nodes: readonly T[], maxUnavailable: number): UpgradePlan<T> {
  const sorted = nodes.toSorted((a, b) => (nameOf(a.node) < nameOf(b.node) ? -1 : 1));
  const { active, starting, queued } = planWindow(sorted, stageOf, maxUnavailable);
  const useless = sorted.filter(({ isReady, hasGpus }) => isReady && !hasGpus);
  return {
    replace: [...useless, ...starting].flatMap(({ oldPod }) => oldPod ?? []),
    down: [...active, ...starting],
    queued,
  };
}

/** Kubernetes allows a percentage here, which an adopted DaemonSet may have. */
export function maxUnavailableOf({ spec }: DaemonSet, nodeCount: number): number {
  const limit = spec.updateStrategy?.rollingUpdate?.maxUnavailable ?? 1;
  return Math.max(1, typeof limit === 'string' ? Math.floor((Number.parseInt(limit) * nodeCount) / 100) : limit);
}

/** A node whose old pod found its GPUs only after the record was written is owed them too. Nothing if there is none. */
export function withLatecomers(record: UpgradeRecord, nodes: readonly UpgradeNode[]): UpgradeRecord | undefined {
  const late = nodes.filter(({ oldPod, hasGpus, isReady, isOwed }) => oldPod && hasGpus && isReady && !isOwed);
  if (late.length === 0) return undefined;
  const oldPods = new Map(late.map(({ node, oldPod }) => [node, oldPod]));
  return addToRecord(record, [...oldPods.keys()], (node) => ({
    ...sharingOf(oldPods.get(node) ?? {}),
    resource: undefined,
  }));
}

export function stoppedAdvice({ metadata }: DaemonSet): string {
  return (
    'The upgrade stopped, and the other nodes keep their old pods. Run again to continue, or run with the old settings to roll back. ' +
    `If those GPUs are gone permanently, first remove the annotation ${UPGRADE_ANNOTATION} from ${fullName(metadata)}`
  );
}
