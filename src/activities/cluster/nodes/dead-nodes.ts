// Which nodes a schedule may take for dead. Pure.
import { z } from 'zod';
import { toMs } from '../../../contracts/duration.js';
import { few, plural } from '../../../contracts/text.js';
import { deadNodeRules } from '../../../contracts/upkeep.js';
import { isCordoned, isReporting, nameOf, type Node } from '../../../kube/objects.js';
import { currentRepairRecord } from './state.js';

export const deadRules = z.strictObject(deadNodeRules);

/** By the earlier of the two taints: the one with NoExecute comes late when many nodes fail. */
function unreachableSince(node: Node): number {
  const taints = (node.spec?.taints ?? []).filter(
    ({ key, timeAdded }) => key === 'node.kubernetes.io/unreachable' && timeAdded,
  );
  return Math.min(...taints.map(({ timeAdded = '' }) => Date.parse(timeAdded)));
}

/** Many at once is more likely a fault of the network than of the nodes. */
export function areManyDown(nodes: readonly Node[], maxUnreachable: number): boolean {
  const { length } = nodes.filter((node) => !isReporting(node));
  return length > maxUnreachable || (length > 1 && length > nodes.length / 3);
}

/** Longest dead first. */
export function findDeadNodes(
  nodes: readonly Node[],
  { deadAfter, maxUnreachable }: z.infer<typeof deadRules>,
  now: number,
): { deadNodes: string[]; massFailure: string | undefined } {
  const silent = nodes.filter((node) => !isReporting(node));
  const dead = silent.filter((node) => now - unreachableSince(node) >= toMs(deadAfter));
  if (dead.length === 0 || !areManyDown(nodes, maxUnreachable))
    return {
      deadNodes: dead.sort((a, b) => unreachableSince(a) - unreachableSince(b)).map(nameOf),
      massFailure: undefined,
    };
  const massFailure = `${silent.length} of ${plural(nodes.length, 'node')} are unreachable (${few(silent.map(nameOf))}), so no node was cleared or purged. Check the network, or run purgeNode on each node`;
  return { deadNodes: [], massFailure };
}

/** Whoever cordons a node has plans for it, and may well switch it off. */
export function whyWithPerson(node: Node): string | undefined {
  if (currentRepairRecord(node).handedOver) return 'a repair has handed it to a person';
  return isCordoned(node) ? 'it is cordoned, so someone may be working on it' : undefined;
}

export function whyNotPurged(
  node: Node,
  nodes: readonly Node[],
  rules: z.infer<typeof deadRules>,
  now: number,
): string | undefined {
  const { deadNodes, massFailure } = findDeadNodes(nodes, rules, now);
  if (massFailure) return 'too many nodes are unreachable now';
  return deadNodes.includes(nameOf(node)) ? whyWithPerson(node) : `it has not been unreachable for ${rules.deadAfter}`;
}
