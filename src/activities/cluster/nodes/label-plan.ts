import type { Node } from '../../../kube/objects.js';
import type { NodeEdit } from './edit-nodes.js';

export function diffEntry({ metadata }: Node, field: 'labels' | 'annotations', key: string, value?: string | null) {
  const line = (sign: string, text: unknown) =>
    typeof text === 'string' ? [`${sign} metadata.${field}.${key}: "${text}"`] : [];
  return [...line('-', metadata[field]?.[key]), ...line('+', value)];
}

/** Sets labels, and removes those given as `null`. */
export function planLabels(node: Node, wanted: Record<string, string | null>): NodeEdit | undefined {
  const live = new Map(Object.entries(node.metadata.labels ?? {}));
  const changed = Object.entries(wanted).filter(([key, value]) => (live.get(key) ?? null) !== value);
  if (changed.length === 0) return undefined;
  return {
    patch: { metadata: { labels: Object.fromEntries(changed) } },
    detail: changed.map(([key, value]) => (value === null ? `remove ${key}` : `set ${key}=${value}`)).join(', '),
    diff: changed.flatMap(([key, value]) => diffEntry(node, 'labels', key, value)),
  };
}
