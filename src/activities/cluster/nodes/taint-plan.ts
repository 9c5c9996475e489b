import { Failure } from '../../../contracts/failures.js';
import { MOST_LISTED } from '../../../contracts/report.js';
import { formatTaint, matchesTaint, type TaintPattern } from '../../../contracts/taints.js';
import { few, groupBy } from '../../../contracts/text.js';
import { nameOf, type Node } from '../../../kube/objects.js';
import { isControlledTaint, keepsPodsOff } from '../../../kube/scheduling.js';
import type { Attempt } from '../../ops/activity.js';
import type { NodeEdit } from './edit-nodes.js';

export interface TaintChanges {
  add?: readonly TaintPattern[];
  remove?: readonly TaintPattern[];
  overwrite?: boolean | undefined;
}

/** A taint that is already as wanted needs no write. The list is atomic, so the patch holds all that stays. */
export function planTaints(node: Node, { add = [], remove = [], overwrite }: TaintChanges): NodeEdit | undefined {
  const taints = node.spec?.taints ?? [];
  const added = add.filter((wanted) => !taints.some((taint) => formatTaint(taint) === formatTaint(wanted)));
  const replaced = taints.filter((taint) => added.some((wanted) => matchesTaint(wanted, taint)));
  if (replaced[0] && !overwrite) {
    throw new Failure(
      'Conflict',
      'TaintExists',
      `${nameOf(node)} already has ${formatTaint(replaced[0])}. Set overwrite to change its value`,
    );
  }
  const removed = taints.filter(
    (taint) => replaced.includes(taint) || remove.some((pattern) => matchesTaint(pattern, taint)),
  );
  if (added.length + removed.length === 0) return undefined;
  const lines = [
    ...removed.map((taint) => ['-', 'remove', formatTaint(taint)]),
    ...added.map((taint) => ['+', 'add', formatTaint(taint)]),
  ];
  return {
    patch: { spec: { taints: [...taints.filter((taint) => !removed.includes(taint)), ...added] } },
    detail: lines.map(([, verb, taint]) => `${verb} ${taint}`).join(', '),
    diff: lines.map(([sign, , taint]) => `${sign} spec.taints[]: ${taint}`),
  };
}

/** Whether a node is as wanted, but for the taints that a controller manages. */
export function hasTaintChanges(node: Node, { add = [], remove = [] }: TaintChanges): boolean {
  const lasting = (patterns: readonly TaintPattern[]) => patterns.filter((one) => !isControlledTaint(one));
  return !planTaints(node, { add: lasting(add), remove: lasting(remove), overwrite: true });
}

export function warnOfReturningTaints({ report }: Attempt, removed: readonly TaintPattern[]): void {
  const returning = removed.filter(isControlledTaint).map(formatTaint);
  if (returning.length > 0)
    report.warn(`A controller manages ${few(returning)}, and will add the taint again while its cause lasts`);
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

export function hasTaint({ spec }: Node, patterns: readonly TaintPattern[]): boolean {
  return spec?.taints?.some((taint) => patterns.some((pattern) => matchesTaint(pattern, taint))) ?? false;
}
