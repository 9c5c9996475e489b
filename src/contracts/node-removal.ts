import { z } from 'zod';
import { timeout } from './cluster.js';
import { hostTaskOptions, hostTaskRights, lockRights } from './disruption.js';
import { duration } from './duration.js';
import { hostPath, objectName } from './names.js';
import { nodeEditRights } from './nodes.js';
import { type Right, WATCH } from './rights.js';
import { nodeChoice, nodeSelector } from './selectors.js';
import { cephRights, rook } from './storage.js';

export const drainSettings = {
  ignoreDaemonSets: z
    .boolean()
    .default(true)
    .describe("Leave DaemonSets' pods running; if false, they forbid the drain"),
  deleteEmptyDirData: z.boolean().optional().describe('Evict pods with emptyDir volumes, whose data is then lost'),
  allowUnmanaged: z.boolean().optional().describe("Evict pods that no controller will replace (kubectl's --force)"),
  disableEviction: z.boolean().optional().describe('Delete pods directly, past their disruption budgets'),
  gracePeriodSeconds: z.int().min(0).optional().describe("In place of each pod's own"),
  podSelector: nodeSelector.optional().describe('Drain only the pods with these labels'),
  skipWaitForDeleteTimeout: duration.optional().describe('Ignore pods that should have been gone for this long'),
  waitForVolumes: z.boolean().optional().describe("Also wait until the evicted pods' volumes are detached"),
  timeout: timeout('10m', 'How long each node may take'),
};

export type DrainSettings = z.infer<z.ZodObject<typeof drainSettings>>;

export const drainOptions = {
  ...nodeChoice,
  ...drainSettings,
  maxParallel: z.int().min(1).max(100).default(1).describe('Nodes to drain at a time'),
};

export const drainFindings = z.object({ drainedNodes: z.int(), evictedPods: z.int() });

const node = objectName.describe('Name of the node');

export const clearOptions = {
  node,
  poweredOff: z.boolean().optional().describe('You know that the machine is off: also set the out-of-service taint'),
  stuckFor: duration.default('30s').describe('How long past its grace period a pod counts as stuck'),
  timeout: timeout('2m'),
};

export const clearFindings = z.object({
  finalizers: z
    .array(z.object({ pod: z.string(), finalizers: z.array(z.string()) }))
    .describe('Pods that these still hold'),
});

export const purgeSettings = {
  minReadyControlPlaneNodes: z.int().min(1).default(2).describe('How many must remain, to purge a control-plane node'),
  minReadyWorkers: z.int().min(0).default(0).describe('How many must remain'),
  snapshotDir: hostPath.default('/var/lib/slipway/snapshots').describe("Where a surviving node keeps etcd's snapshot"),
  rook,
  osdTimeout: timeout('2h', "How long Ceph may take to move the node's data"),
  hostTask: hostTaskOptions,
  timeout: timeout('5m', 'How long each step may take'),
};

export const purgeOptions = {
  node,
  ...purgeSettings,
  acceptDataLoss: z.boolean().optional().describe('Destroy OSDs that can never become safe to destroy'),
  drain: z
    .union([z.strictObject(drainSettings), z.literal(false)])
    .optional()
    .describe('Purge a node that is alive, after draining it'),
};

export const purgeFindings = z.object({
  osds: z.array(z.int()).optional().describe('The ids of its Ceph OSDs'),
  etcdMember: z.string().optional().describe("The member's id in hex, as etcdctl prints it; on RKE2 and K3s, its name"),
  snapshot: z.object({ node: z.string(), path: z.string(), bytes: z.number(), sha256: z.string() }).optional(),
});

const livenessRights: Right[] = [
  { resource: 'coordination.k8s.io:leases', verbs: ['get'], namespace: 'kube-node-lease' },
];

export const drainRights: Right[] = [
  ...nodeEditRights,
  ...lockRights,
  { resource: 'pods', verbs: [...WATCH, 'delete'] },
  { resource: 'pods/eviction', verbs: ['create'] },
  ...['apps:daemonsets', 'policy:poddisruptionbudgets', 'storage.k8s.io:volumeattachments'].map((resource) => ({
    resource,
    verbs: WATCH,
  })),
  { resource: 'persistentvolumeclaims', verbs: ['get'] },
];

export const clearRights: Right[] = [
  ...nodeEditRights,
  ...lockRights,
  ...livenessRights,
  { resource: 'pods', verbs: [...WATCH, 'delete'] },
];

export const purgeRights: Right[] = [
  ...drainRights,
  ...livenessRights,
  ...hostTaskRights,
  { resource: 'nodes', verbs: ['delete'] },
  ...cephRights,
  { resource: 'apps:deployments', verbs: ['delete'], namespace: 'own' },
  { resource: 'configmaps', verbs: ['get', 'create', 'patch'], namespace: 'kube-system' },
  { resource: 'pods/exec', verbs: ['get', 'create'], namespace: 'kube-system' },
];
