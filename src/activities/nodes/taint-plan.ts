import { MOST_LISTED } from '../../contracts/report.js';
import { formatTaint, matchesTaint, type TaintPattern } from '../../contracts/taints.js';
import { groupBy } from '../../contracts/text.js';
import { nameOf, type Node } from '../../kube/objects.js';
import { keepsPodsOff } from '../../kube/scheduling.js';
import type { NodeEdit } from './edit.js';

/** A taint that is already gone needs no write. The list is atomic, so the patch holds all that stays. */
export function planUntaint(node: Node, patterns: readonly TaintPattern[]): NodeEdit | undefined {
  const taints = node.spec?.taints ?? [];
  const removed = taints.filter((taint) => patterns.some((pattern) => matchesTaint(pattern, taint)));
  if (removed.length === 0) return undefined;
  return {
    patch: { spec: { taints: taints.filter((taint) => !removed.includes(taint)) } },
    detail: `remove ${removed.map(formatTaint).join(', ')}`,
    diff: removed.map((taint) => `- spec.taints[]: ${formatTaint(taint)}`),
  };
}

/** The taints that still keep pods off these nodes. */
export function surveyTaints(nodes: readonly Node[]) {
  const blocking = nodes.flatMap((node) =>
    (node.spec?.taints ?? []).filter(keepsPodsOff).map((taint) => ({ taint: formatTaint(taint), node: nameOf(node) })),
  );
  const remainingTaints = [...groupBy(blocking, ({ taint }) => taint)]
    .sort(([a], [b]) => a.localeCompare(b))
    .slice(0, MOST_LISTED)
    .map(([taint, found]) => ({
      taint,
      nodes: found
        .map(({ node }) => node)
        .sort()
        .slice(0, 10),
      nodeCount: found.length,
    }));
  const schedulableNodes = nodes.length - new Set(blocking.map(({ node }) => node)).size;
  return { matchedNodes: nodes.length, schedulableNodes, remainingTaints };
}
