import { z } from 'zod';
import { hostTaskOptions } from './disruption.js';
import { duration } from './duration.js';
import { faultLogPermissions } from './fault-report.js';
import { healthPermissions } from './gpu.js';
import {
  ACTIONS,
  faultRules,
  maintenancePermissions,
  nodeSettings,
  numberOrPercentage,
  paceSettings,
  resolveShare,
} from './maintenance.js';
import type { Permission } from './permissions.js';
import { nodeChoice } from './selectors.js';
import { GPU_ACTIONS } from './xids.js';

const reboot = z
  .strictObject({ run: ACTIONS.run, manual: ACTIONS.manual })
  .refine(({ run, manual }) => !(run && manual), 'give run or manual, not both')
  .optional()
  .describe('What to do instead of a reboot');

/** What the search for faults needs. */
export const faultSearchOptions = {
  ...nodeChoice,
  ...faultRules,
  faultFor: duration.default('2m').describe('How long a fault must last before it is repaired'),
  maxFaulty: numberOrPercentage
    .optional()
    .describe('If more nodes are faulty, change none. Default: 20% of the GPU nodes, and at least 2'),
  allowCriticalNodes: z
    .boolean()
    .optional()
    .describe('Also reboot a faulty node of the control plane or of Ceph. Such a node goes alone'),
  maxAttempts: z
    .int()
    .min(1)
    .max(20)
    .default(2)
    .describe('How many repairs a node gets within a week. After that, it is left to a person'),
};

export const repairSettings = {
  ...faultSearchOptions,
  maxUnavailable: paceSettings.maxUnavailable,
  reboot,
  ...nodeSettings,
  hostTask: hostTaskOptions,
};

export const repairOptions = { ...repairSettings, window: paceSettings.window };

export function resolveMaxFaulty(given: number | string | undefined, gpuNodes: number): number {
  return given === undefined ? Math.max(2, resolveShare('20%', gpuNodes)) : resolveShare(given, gpuNodes);
}

const repairRow = z.object({
  name: z.string(),
  outcome: z.enum(['repaired', 'recovered', 'handedOver', 'leftAlone', 'reported', 'failed', 'pending']),
  action: z.enum(GPU_ACTIONS),
  detail: z.string().describe('The evidence, and why the node was not repaired'),
});

export type RepairRow = z.infer<typeof repairRow>;

export const repairFindings = z.object({
  gpuNodes: z.int().describe('How many GPU nodes were checked'),
  repaired: z.int(),
  nodes: z.array(repairRow).describe('The first 50 nodes with a fault'),
});

export const repairPermissions: Permission[] = [
  ...maintenancePermissions,
  ...healthPermissions,
  ...faultLogPermissions,
];
