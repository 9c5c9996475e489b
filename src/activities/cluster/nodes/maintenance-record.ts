// What a maintenance keeps on the Node: what a reset or a retry must know, and why a node that failed is cordoned.
import { z } from 'zod';
import { isCordoned, type Node } from '../../../kube/objects.js';
import { AnnotationRecord } from '../../ops/records.js';

const fields = {
  workflowId: z.string(),
  /** Names the whole maintenance, with its resets and retries. */
  series: z.string(),
  /** `active` is in drain, action or proof. */
  state: z.enum(['waiting', 'active', 'done', 'failed']),
  /** The mark of the node's run, until the node is done. */
  run: z.string().optional(),
  /** How many GPUs it must have again. */
  gpus: z.number().optional(),
  /** Whether that run's action has begun. */
  hasBegun: z.boolean().optional(),
  /** The boot that a reboot ends. */
  bootId: z.string().optional(),
  /** The id of the run that has started the user's command, and whether the command has succeeded. */
  taskRunId: z.string().optional(),
  hasRunTask: z.boolean().optional(),
  /** The GPU stack whose driver an action has begun to change. */
  driverOf: z.string().optional(),
  isRepair: z.boolean().optional(),
  /** The boot in which a GPU failed its test. */
  testFailedIn: z.string().optional(),
  /** Why it failed. It stays until the node has been proved. */
  reason: z.string().optional(),
};

export const maintenanceRecord = new AnnotationRecord('slipway.dev/maintenance', fields);
export type MaintenanceRecord = z.infer<z.ZodObject<typeof fields>>;

/** The record of a run that has left the node out of service. Whoever uncordons the node has accepted it as it is. */
export function unfinishedRecordOf(node: Node): MaintenanceRecord | undefined {
  const record = isCordoned(node) ? maintenanceRecord.read(node) : undefined;
  return record?.state === 'done' ? undefined : record;
}

/** Why the node must be proved before it reopens. */
export function whyUnproved(node: Node): string | undefined {
  const { hasBegun, reason, workflowId } = unfinishedRecordOf(node) ?? {};
  return reason ?? (hasBegun ? `${workflowId} ended before it had verified the node` : undefined);
}
