import type { Node } from '../../../kube/objects.js';
import type { NodeEdit } from './edit-nodes.js';

/** Sets labels, and removes those given as `null`. */
export function planLabels({ metadata }: Node, wanted: Record<string, string | null>): NodeEdit | undefined {
  const live = new Map(Object.entries(metadata.labels ?? {}));
  const changed = Object.entries(wanted).filter(([key, value]) => (live.get(key) ?? null) !== value);
  if (changed.length === 0) return undefined;
  const line = (sign: string, key: string, value: string | null | undefined) =>
    typeof value === 'string' ? [`${sign} metadata.labels.${key}: "${value}"`] : [];
  return {
    patch: { metadata: { labels: Object.fromEntries(changed) } },
    detail: changed.map(([key, value]) => (value === null ? `remove ${key}` : `set ${key}=${value}`)).join(', '),
    diff: changed.flatMap(([key, value]) => [...line('-', key, live.get(key)), ...line('+', key, value)]),
  };
}
