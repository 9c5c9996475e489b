// The marks that keep other tools off a node. They follow from its state, and change in the same write. Pure.
import { z } from 'zod';
import type { Node } from '../../../kube/objects.js';
import { AnnotationRecord } from '../../ops/records.js';
import { diffEntry } from './label-plan.js';
import { type Mark, NEIGHBOURS, type Scope, UPGRADE } from './neighbours.js';

const MARKS = NEIGHBOURS.flatMap(({ mark }) => mark ?? []);

/** `added` has the key of each mark that Slipway has set, with the value that it replaced. */
export const KEEP_OFF = new AnnotationRecord('slipway.dev/keep-off', {
  added: z.record(z.string(), z.string().nullable()),
});

/** Every node with marks has this label. */
export const MARKED = `${UPGRADE}.skip`;

export type MetadataPatch = Record<Mark['field'], Record<string, string | null>>;

export const hasMarks = (node: Node) => KEEP_OFF.tryRead(node) !== undefined;

/** The tools that Slipway's marks keep off, beyond what every cordon does. */
export function findKeptOff(node: Node): string[] {
  const { added = {} } = KEEP_OFF.tryRead(node) ?? {};
  return NEIGHBOURS.flatMap(({ name, mark }) => (mark && mark.scope !== 'cordon' && mark.key in added ? name : []));
}

interface Wanted {
  sets: Scope[];
  /** Slipway's own marks of any other scope go. */
  keeps: Scope[];
  /** These are off for now, even a user's own, which returns later. */
  lifts: Scope[];
  isUncordon: boolean;
}

export function planMarks(node: Node, { sets, keeps, lifts, isUncordon }: Wanted): MetadataPatch {
  const patch: MetadataPatch = { labels: {}, annotations: {} };
  const added = new Map(Object.entries(KEEP_OFF.tryRead(node)?.added ?? {}));
  for (const { field, key, value, scope, cordonNote } of MARKS) {
    const live = node.metadata[field]?.[key] ?? null;
    const goes = added.has(key) && ![...sets, ...keeps, ...lifts].includes(scope);
    if (lifts.includes(scope) ? live === value : sets.includes(scope) && live !== value) {
      patch[field][key] = lifts.includes(scope) ? null : value;
      if (!added.has(key)) added.set(key, live);
    }
    // Another value is someone else's by now.
    if (goes && live === value) patch[field][key] = added.get(key) ?? null;
    if (goes) added.delete(key);
    if (cordonNote && (goes || isUncordon) && node.metadata.annotations?.[cordonNote])
      patch.annotations[cordonNote] = null;
  }
  if (added.size > 0 || hasMarks(node))
    Object.assign(patch.annotations, KEEP_OFF.toPatch(added.size > 0 ? { added: Object.fromEntries(added) } : null));
  return patch;
}

/** The lines of a dry run's diff for the marks in a patch. */
export function diffMarks(node: Node, patch: MetadataPatch): string[] {
  return MARKS.flatMap(({ field, key }) => (key in patch[field] ? diffEntry(node, field, key, patch[field][key]) : []));
}
