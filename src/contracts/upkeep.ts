import { z } from 'zod';
import { ENOUGH_PEERS, speedSettings } from './acceptance.js';
import { apiPermissions } from './api.js';
import { bringUpOptions, oneGpuSection } from './bring-up.js';
import { checkInterval, rotateCertsOptions, rotateCertsPermissions } from './certs.js';
import { orFalse, timeout } from './cluster.js';
import { clearOptions, clearPermissions } from './drain.js';
import { duration } from './duration.js';
import { balancerOptions, balancerPermissions } from './endpoint.js';
import { deployStackPermissions } from './gpu-stack.js';
import { verifyOptions, verifyPermissions } from './gpu.js';
import { upgraderOptions, upgraderPermissions } from './karpenter.js';
import { dnsLabel, objectName } from './names.js';
import { APPLY, type Permission } from './permissions.js';
import { purgePermissions, purgeSettings } from './purge.js';
import { repairPermissions, repairSettings } from './repair.js';
import { nodeChoice, nodeSelector, oneNodeChoice } from './selectors.js';
import { reconcileStorageOptions, replicationRange, storagePermissions } from './storage.js';
import { taintPatterns } from './taints.js';
import { isRecord } from './text.js';
import { timeWindow } from './window.js';

export const DUTIES = [
  'deadNodes',
  'storage',
  'certs',
  'internalLoadBalancer',
  'monitoring',
  'gpu',
  'gpuRepair',
  'acceptance',
  'upgrader',
] as const;
export type Duty = (typeof DUTIES)[number];

/** Between two runs of a schedule. */
export const DEFAULT_INTERVAL = '5m';

/** The maintenance tasks that an input enables. */
export const dutiesOf = (input: unknown) => DUTIES.filter((duty) => isRecord(input) && input[duty]);

export const deadNodeRules = {
  deadAfter: duration.default('1h').describe('A node counts as dead when it has been unreachable for this long'),
  maxUnreachable: z
    .int()
    .min(1)
    .default(3)
    .describe('Change nothing if more nodes than this, or over a third of all nodes, are unreachable'),
};

export const gpuNodeRules = {
  nodeSelector: nodeSelector.default('nvidia.com/gpu.present=true').describe('Label selector of the GPU nodes'),
  taints: taintPatterns.optional().describe('Taints to remove from a new node when its GPUs work'),
};

export const monitoringOptions = {
  namespace: dnsLabel.default('monitoring').describe('Namespace of Prometheus and Alertmanager'),
  prometheus: objectName.default('k8s').describe('Name of the Prometheus'),
  alertmanager: objectName.default('prometheus-alertmanager').describe('Name of the Alertmanager'),
  timeout: timeout('1m'),
};

// On a schedule, these would restart everything at every pass.
const { renewNow, ...certOptions } = rotateCertsOptions;
const { rewrite, ...balancerSettings } = balancerOptions;
const { nodes, nodeSelector: verifySelector, ...verifySettings } = verifyOptions;

export const upkeepOptions = {
  deadNodes: orFalse(
    z.strictObject({
      ...deadNodeRules,
      clear: z.boolean().default(true).describe("Force-delete a dead node's stuck pods"),
      stuckFor: clearOptions.stuckFor,
      purge: orFalse(z.strictObject(purgeSettings)).describe('Also purge dead nodes'),
      maxPurges: z.int().min(1).default(1).describe('How many nodes to purge in one run'),
    }),
  ).describe('Clear the stuck pods of dead nodes'),
  storage: orFalse(z.strictObject(reconcileStorageOptions).check(oneNodeChoice, replicationRange)).describe(
    'Add nodes to Rook and raise replication, as reconcileStorage does',
  ),
  certs: orFalse(z.strictObject({ checkInterval, ...certOptions })).describe(
    'Renew the certificates that expire soon, as rotateCerts does',
  ),
  internalLoadBalancer: orFalse(z.strictObject(balancerSettings)).describe(
    'Keep HAProxy on every node, as reconcileInternalLoadBalancer does',
  ),
  monitoring: orFalse(z.strictObject(monitoringOptions)).describe(
    'Scale Prometheus and Alertmanager with the number of nodes',
  ),
  gpu: orFalse(
    z
      .strictObject({
        ...gpuNodeRules,
        devicePlugin: bringUpOptions.devicePlugin,
        gpuStack: bringUpOptions.gpuStack,
        verify: orFalse(z.strictObject(verifySettings)).describe('Run a test pod on each new node'),
        timeout: timeout('5m', 'How long to wait for the new nodes'),
      })
      .check(oneGpuSection),
  ).describe('Make new GPU nodes ready for GPU work'),
  gpuRepair: orFalse(z.strictObject(repairSettings).check(oneNodeChoice)).describe(
    'Start repairGpu when a GPU has failed',
  ),
  acceptance: orFalse(
    z.strictObject({
      nodeSelector: nodeChoice.nodeSelector,
      count: z.int().min(1).max(500).optional().describe(`How many idle nodes to test. Default: ${ENOUGH_PEERS}`),
      maxFaulty: repairSettings.maxFaulty,
      ...speedSettings,
    }),
  ).describe('Test the speed of a few idle nodes, as acceptNodes does'),
  upgrader: orFalse(z.strictObject(upgraderOptions)).describe(
    "Keep Rancher's upgrader off Karpenter's nodes, as excludeUpgrader does",
  ),
  window: timeWindow.optional(),
  timeout: timeout('2m', 'How long the first check of the cluster may take'),
};

export const oneDuty = z.refine<Partial<Record<Duty, unknown>>>((given) => dutiesOf(given).length > 0, {
  error: `must enable at least one maintenance task: ${DUTIES.join(', ')}`,
});

export const upkeepFindings = z.object({
  duties: z
    .array(z.object({ duty: z.enum(DUTIES), state: z.enum(['done', 'deferred']), summary: z.string() }))
    .describe('Each enabled maintenance task. A task outside the window is deferred'),
});

export const upkeepPermissions: Permission[] = [
  ...apiPermissions,
  ...clearPermissions,
  ...purgePermissions,
  ...storagePermissions,
  ...rotateCertsPermissions,
  ...balancerPermissions,
  ...deployStackPermissions,
  ...verifyPermissions,
  ...upgraderPermissions,
  ...repairPermissions,
  { resource: 'configmaps', verbs: APPLY, namespace: 'own' },
  ...['prometheuses', 'alertmanagers'].map((kind) => ({
    resource: `monitoring.coreos.com:${kind}`,
    verbs: ['list', 'patch'],
  })),
];
