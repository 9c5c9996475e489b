import { z } from 'zod';
import { toMs } from '../../contracts/duration.js';
import { canonical } from '../../contracts/text.js';
import { ConfigMaps, isReporting, nameOf, type Node } from '../../kube/objects.js';
import { areManyDown, deadRules } from '../cluster/nodes/dead-nodes.js';
import { Attempt } from '../ops/activity.js';
import { ConfigMapRecord, jsonText, RECORD_NAMES } from '../ops/records.js';

const PARTITION = { namespace: 'kube-system', name: RECORD_NAMES.partition };

const MOST_REMEMBERED = 200;

/** Some of the nodes that were unreachable together, and when a pass first saw that some had returned. */
export const partitionRecord = new ConfigMapRecord({ nodes: jsonText(z.array(z.string())), healedAt: z.string() });

/** A partition heals node by node. So no node is purged until the last ones have had `deadAfter` to follow the others. */
export async function whyPurgesWait(
  attempt: Attempt,
  nodes: Node[],
  { deadAfter, maxUnreachable }: z.infer<typeof deadRules>,
) {
  const { kube } = attempt;
  const object = await kube.find(ConfigMaps, PARTITION);
  const isOpen = areManyDown(nodes, maxUnreachable);
  const stored = object ? partitionRecord.read(object) : { nodes: [], healedAt: '' };
  const hasReturned = (node: Node) => isReporting(node) && stored.nodes.includes(nameOf(node));
  const silent = isOpen ? nodes.filter((node) => !isReporting(node)).map(nameOf) : [];
  const healedAt = nodes.some(hasReturned) ? new Date(kube.now()).toISOString() : stored.healedAt;
  const record = { nodes: silent.slice(0, MOST_REMEMBERED), healedAt };
  if (canonical(record) !== canonical(stored)) await partitionRecord.update(attempt, PARTITION, 'patch', () => record);
  if (isOpen) return 'many nodes are unreachable';
  const mustWait = kube.now() - Date.parse(healedAt) < toMs(deadAfter);
  return mustWait
    ? `many nodes were unreachable until ${healedAt}, and the last ones get ${deadAfter} to return`
    : undefined;
}
