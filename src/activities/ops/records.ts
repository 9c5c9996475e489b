// What Slipway keeps in clusters. A record has a version, and a release refuses one that it cannot read whole.
import { z } from 'zod';
import { parseJson, parseJsonValue } from '../../common/json.js';
import { Failure } from '../../contracts/failures.js';
import { canonical, isRecord } from '../../contracts/text.js';
import { type Address, type ConfigMap, ConfigMaps, fullName, type KubeObject } from '../../kube/objects.js';
import type { Attempt } from './activity.js';
import { OURS } from './ownership.js';

const VERSION = 1;

/** The ConfigMaps in which Slipway remembers its own work. Nothing else needs them, so `uninstall` deletes them. */
export const RECORD_NAMES = {
  faults: 'slipway-faults',
  purgedNodes: 'slipway-purged-nodes',
  partition: 'slipway-partition',
  stackClaims: 'slipway-gpu-stacks',
  certsStamp: 'rotate-certs',
};

type Fields<Shape extends z.ZodRawShape> = z.output<z.ZodObject<Shape>>;

/** A field that is stored as JSON text. */
export function jsonText<T>(schema: z.ZodType<T>) {
  return z.codec(
    z.string(),
    z.custom<T>((value) => schema.safeParse(value).success),
    {
      decode: (text) => parseJsonValue(text) as T,
      encode: (value) => canonical(value),
    },
  );
}

function decode<Shape extends z.ZodRawShape>(schema: z.ZodObject<Shape>, stored: unknown): Fields<Shape> | undefined {
  const isKnown = isRecord(stored) && (stored.version === VERSION || stored.version === String(VERSION));
  return isKnown ? schema.safeParse(stored).data : undefined;
}

export function unreadableRecord(what: string): Failure {
  const message = `${what} is not a record that this release can read. Upgrade Slipway, or restore the record`;
  return new Failure('Unsupported', 'UnknownRecord', message);
}

/** A record in one annotation, so that it changes in the same write as its object. */
export class AnnotationRecord<Shape extends z.ZodRawShape> {
  private readonly schema: z.ZodObject<Shape>;

  constructor(
    readonly key: string,
    shape: Shape,
  ) {
    this.schema = z.object(shape);
  }

  /** Nothing if the object has no such record. */
  read(object: KubeObject | undefined): Fields<Shape> | undefined {
    if (object?.metadata.annotations?.[this.key] === undefined) return undefined;
    const fields = this.tryRead(object);
    if (fields) return fields;
    throw unreadableRecord(`The annotation ${this.key} of ${fullName(object.metadata)}`);
  }

  /** For a reader that has a safe course without the record. */
  tryRead({ metadata }: KubeObject): Fields<Shape> | undefined {
    const text = metadata.annotations?.[this.key];
    return text === undefined ? undefined : decode(this.schema, parseJson(text));
  }

  toAnnotations(fields: Fields<Shape>): Record<string, string> {
    return { [this.key]: canonical({ version: VERSION, ...fields }) };
  }

  /** `null` removes the record. */
  toPatch(fields: Fields<Shape> | null): Record<string, string | null> {
    return fields ? this.toAnnotations(fields) : { [this.key]: null };
  }
}

/** A record in a ConfigMap, with a key for each field. */
export class ConfigMapRecord<Shape extends Record<string, z.ZodType<unknown, string | undefined>>> {
  constructor(private readonly shape: Shape) {}

  read(object: ConfigMap): Fields<Shape> {
    const fields = decode(z.object(this.shape), object.data);
    if (fields) return fields;
    throw unreadableRecord(`The ConfigMap ${fullName(object.metadata)}`);
  }

  toData(fields: Fields<Shape>): Record<string, string> {
    return { version: String(VERSION), ...(z.encode(z.object(this.shape), fields) as Record<string, string>) };
  }

  /** Changes the record by a guarded write, so that no other run's change is lost. `verb` is the one that is granted. */
  update(
    { kube, writer }: Attempt,
    address: Address,
    verb: 'patch' | 'update',
    change: (fields: Fields<Shape> | undefined) => Fields<Shape>,
  ): Promise<void> {
    return writer.retryConflicts(async () => {
      const live = await kube.find(ConfigMaps, address);
      const before = live && this.read(live);
      const after = change(before);
      if (canonical(after) === canonical(before)) return;
      const data = this.toData(after);
      await writer.bookkeep('record', (client) => {
        if (!live) return client.create(ConfigMaps, { metadata: { ...address, labels: OURS }, data });
        if (verb === 'patch') return client.patch(ConfigMaps, live.metadata, { data });
        return client.replace(ConfigMaps, { metadata: live.metadata, data });
      });
    });
  }
}
