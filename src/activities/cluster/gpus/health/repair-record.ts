// What repairGpu keeps on a Node, so that it outlasts Temporal's retention.
import { z } from 'zod';
import { digest } from '../../../../common/digest.js';
import type { Node } from '../../../../kube/objects.js';
import { AnnotationRecord } from '../../../ops/records.js';
import { advertisedResources } from '../inventory.js';

const fields = {
  /** The most GPUs, before sharing, that the node has had under this layout. */
  gpus: z.number().optional(),
  layout: z.string().optional(),
  /** Each with the series of its maintenance, and its time on the API server's clock. */
  attempts: z.array(z.object({ series: z.string(), at: z.string(), action: z.string() })),
  /** The evidence, while the node waits for a person. */
  handedOver: z.string().optional(),
};

export const repairRecord = new AnnotationRecord('slipway.dev/gpu-repair', fields);
export type RepairRecord = z.infer<z.ZodObject<typeof fields>>;

/** Changes when someone partitions or shares the GPUs anew, which changes their number without a fault. */
export function layoutOf(node: Node): string {
  const { labels = {} } = node.metadata;
  const settings = ['mig.config', 'mig.strategy', 'gpu.replicas', 'device-plugin.config'];
  const keys = [...settings.map((name) => `nvidia.com/${name}`), 'amd.com/compute-memory-partition'];
  return digest([advertisedResources(node), keys.map((key) => labels[key])], 8);
}

/** Whoever uncordons a node that was handed over has accepted it as it is. */
export function currentRepairRecord(node: Node): RepairRecord {
  const record = repairRecord.tryRead(node);
  return !record || (record.handedOver && !node.spec?.unschedulable) ? { attempts: [] } : record;
}

export function recordedGpus(node: Node): number {
  const { gpus = 0, layout } = currentRepairRecord(node);
  return gpus > 0 && layout === layoutOf(node) ? gpus : 0;
}
