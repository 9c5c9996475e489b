import { z } from 'zod';
import { timeout } from './cluster.js';
import { changedDefault } from './defaults.js';
import { backupDir, hostTaskOptions, hostTaskPermissions, lockPermissions } from './disruption.js';
import { duration, toMs } from './duration.js';
import { image } from './gpu.js';
import { nodeEditPermissions } from './nodes.js';
import { type Permission, WATCH } from './permissions.js';
import { nodeChoice } from './selectors.js';

export const HAPROXY_IMAGE = 'docker.io/library/haproxy:2.8.15-alpine';

const port = z.int().min(1).max(65_535);

export const HAPROXY_PORT = 6444;

export const balancerOptions = {
  rewrite: z
    .boolean()
    .optional()
    .describe('Write the config and reload HAProxy on every node, even if nothing has changed'),
  takeOver: z.boolean().optional().describe('Replace an HAProxy config or static pod that Slipway does not manage'),
  image: changedDefault(image.optional(), { until: 2, former: image.default(HAPROXY_IMAGE) }).describe(
    `Image of HAProxy. Default: the live one, else ${HAPROXY_IMAGE}`,
  ),
  port: changedDefault(port.min(1024).optional(), { until: 2, former: port.min(1024).default(HAPROXY_PORT) }).describe(
    `HAProxy's port on each node's loopback address. Default: the live one, else ${HAPROXY_PORT}`,
  ),
  apiServerPort: port.default(6443).describe('Port of the API servers'),
  maxParallel: z.int().min(1).max(50).default(5).describe('How many nodes to change at a time, after the first node'),
  hostTask: hostTaskOptions,
  timeout: timeout('5m', 'How long each node may take'),
};

export const balancerFindings = z.object({
  server: z.string().describe('The address to give to setKubeconfigServer'),
  backends: z.array(z.string()),
  balancedNodes: z.int(),
  deadNodes: z.array(z.string()).describe('Nodes that were skipped because their kubelet does not report'),
});

export const repointOptions = {
  server: z
    .string()
    .max(300)
    .regex(
      /^https:\/\/([A-Za-z0-9][A-Za-z0-9.-]*|\[[\da-fA-F:]+\])(:([1-9]\d{0,3}|[1-5]\d{4}|6[0-4]\d{3}|65[0-4]\d\d|655[0-2]\d|6553[0-5]))?\/?$/,
      'must be an https URL without a path, such as https://10.0.0.5:6443',
    )
    .describe('The new address of the Kubernetes API'),
  ...nodeChoice,
  rollbackAfter: duration
    .default('1m')
    .describe('Roll back if a restarted kubelet does not renew its Lease within this time'),
  includeLocalKubelets: z.boolean().optional().describe("Also change a kubelet that uses its own node's API server"),
  updateConfigMaps: z
    .boolean()
    .optional()
    .describe('Also change the ConfigMaps kube-proxy, kubeadm-config and cluster-info'),
  backupDir,
  hostTask: hostTaskOptions,
  timeout: timeout('5m', 'How long each node may take'),
};

/** The kubelet ends a task at the step's deadline, which must not fall before the rollback. */
export const timeToRollBack = z.refine<{ timeout: string; rollbackAfter: string }>(
  (given) => toMs(given.timeout) >= toMs(given.rollbackAfter) + 30_000,
  { path: ['timeout'], error: 'must be at least 30s longer than rollbackAfter' },
);

export const repointFindings = z.object({
  staleConfigMaps: z.array(z.string()).describe('ConfigMaps that hold another address'),
  deadNodes: balancerFindings.shape.deadNodes,
});

export const balancerPermissions: Permission[] = [
  ...hostTaskPermissions,
  ...lockPermissions,
  ...nodeEditPermissions,
  { resource: 'pods', verbs: WATCH, namespace: 'kube-system' },
  { resource: 'pods/exec', verbs: ['get', 'create'], namespace: 'kube-system' },
];

export const repointPermissions: Permission[] = [
  ...hostTaskPermissions,
  ...lockPermissions,
  { resource: 'coordination.k8s.io:leases', verbs: WATCH, namespace: 'kube-node-lease' },
  { resource: 'configmaps', verbs: ['get', 'patch'], namespace: 'kube-system' },
  { resource: 'configmaps', verbs: ['get', 'patch'], namespace: 'kube-public' },
];
