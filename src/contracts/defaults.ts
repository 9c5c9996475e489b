// A replay parses a run's input again, so a run must keep the defaults that it started with.
import { z } from 'zod';
import type { NoticeMemory } from './notices.js';
import type { Ancestor, LeftOut } from './pins.js';

/** The version of all that Slipway stores. 0.1.0 wrote version 1, and 0.2.0 version 2. */
export const FORMAT_VERSION = 3;
/** The runs of this version and earlier do not say whose defaults they have. */
export const LAST_UNSTATED_VERSION = 2;

/** A workflow's third argument: what it inherits from its parent, from its last history, or from the run that it retries. */
export interface Inherited {
  /** The format version whose defaults it has. */
  defaults?: number;
  /** What its first history had as `Origin.runId`. */
  runId?: string;
  ancestors?: Ancestor[] | undefined;
  leftOut?: LeftOut | undefined;
  notices?: NoticeMemory;
}

const formerFields = z.registry<{ until: number; field: unknown }>();

/**
 * For a field whose default has changed since a release. A run that started in the format version `until`, or earlier,
 * parses it with `former`. test/stored/defaults.test.ts fails for a changed default that lacks this.
 */
export function changedDefault<Field extends z.ZodType>(
  field: Field,
  { until, former }: { until: number; former: z.ZodType<z.output<Field> | undefined> },
): Field {
  // eslint-disable-next-line slipway/no-module-state -- It is filled only while the schemas load.
  formerFields.add(field, { until, field: former });
  return field;
}

/** Where zod's kinds of schema keep other schemas. */
const NESTING = ['shape', 'innerType', 'options', 'element', 'valueType', 'in', 'out'];

/** Returns `part` itself if nothing in it has changed, since a copy of a schema is slow to make. */
function restore(part: unknown, version: number): unknown {
  if (part instanceof z.ZodType) return withDefaultsOf(version, part);
  if (typeof part !== 'object' || part === null) return part;
  const before = Object.entries(part);
  const after = before.map(([key, inner]) => [key, restore(inner, version)] as const);
  if (after.every(([, inner], index) => inner === before[index]?.[1])) return part;
  return Array.isArray(part) ? after.map(([, inner]) => inner) : Object.fromEntries(after);
}

/** The schema with the defaults of an earlier format version. */
export function withDefaultsOf<Schema extends z.ZodType>(version: number, schema: Schema): Schema {
  if (version >= FORMAT_VERSION) return schema;
  const former = formerFields.get(schema);
  if (former && version <= former.until) return withDefaultsOf(version, former.field as Schema);
  const nested = Object.fromEntries(Object.entries(schema.def).filter(([key]) => NESTING.includes(key)));
  const restored = restore(nested, version) as object;
  return restored === nested ? schema : schema.clone({ ...schema.def, ...restored });
}
