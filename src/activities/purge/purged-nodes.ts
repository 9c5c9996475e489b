import { z } from 'zod';
import { ConfigMaps } from '../../kube/objects.js';
import type { KubeReader } from '../../kube/reader.js';
import type { Attempt } from '../ops/activity.js';
import { ConfigMapRecord, RECORD_NAMES } from '../ops/records.js';

/** The names last purged. Without them, a pipeline's rerun could not be told from a misspelt name. */
const PURGED = { namespace: 'kube-system', name: RECORD_NAMES.purgedNodes };
const MOST_REMEMBERED = 100;

const lines = z.codec(z.string(), z.array(z.string()), {
  decode: (text) => text.split('\n'),
  encode: (names) => names.join('\n'),
});
export const purgedRecord = new ConfigMapRecord({ nodes: lines });

export function rememberPurge(attempt: Attempt, name: string): Promise<void> {
  return purgedRecord.update(attempt, PURGED, 'patch', (record) => {
    const { nodes = [] } = record ?? {};
    return { nodes: nodes.includes(name) ? nodes : [...nodes, name].slice(-MOST_REMEMBERED) };
  });
}

export async function wasPurged(kube: KubeReader, name: string): Promise<boolean> {
  const object = await kube.find(ConfigMaps, PURGED);
  return object !== undefined && purgedRecord.read(object).nodes.includes(name);
}
