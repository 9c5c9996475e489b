import { z } from 'zod';
import { certificate, checkCertsOptions } from './certs.js';
import { timeout } from './cluster.js';
import { stackStatusPermissions } from './gpu-stack.js';
import { healthPermissions, inUsePermissions } from './gpu.js';
import { neighbourPermissions, type Permission } from './permissions.js';

export const statusOptions = { renewBefore: checkCertsOptions.renewBefore, timeout: timeout('1m') };

export const statusFindings = z.object({
  version: z.string().describe('The Kubernetes version'),
  nodeCounts: z
    .object({ total: z.int(), ready: z.int(), cordoned: z.int() })
    .describe('How many nodes there are, and how many of them are Ready and cordoned'),
  cordons: z
    .array(z.object({ node: z.string(), by: z.string(), why: z.string().optional() }))
    .describe('The cordoned nodes, each with the workflow id or the program that cordoned it'),
  otherTools: z
    .array(z.object({ node: z.string(), tool: z.string(), work: z.string() }))
    .optional()
    .describe('The nodes that another tool has taken, such as kured or an autoscaler'),
  gpus: z
    .object({ total: z.int(), used: z.int(), free: z.int(), faulty: z.int() })
    .describe(
      'GPU counts as the scheduler sees them. Each share of a shared GPU counts as one. free includes cordoned nodes',
    ),
  providers: z
    .array(z.object({ name: z.string(), managedBy: z.string(), nodes: z.int() }))
    .describe('The device plugins and DRA drivers that serve the GPUs'),
  stacks: z.array(z.object({ name: z.string(), ready: z.boolean(), message: z.string() })).describe('The GPU stacks'),
  certificates: z.array(certificate).describe('The certificates that the API shows'),
  lock: z
    .object({ holder: z.string(), work: z.string() })
    .optional()
    .describe('The run that holds the cluster lock, if one does'),
  claims: z
    .array(z.object({ node: z.string(), workflowId: z.string(), reason: z.string(), since: z.string() }))
    .describe('The nodes that open runs have taken out of service'),
});

export const statusPermissions: Permission[] = [
  ...healthPermissions,
  ...inUsePermissions,
  ...stackStatusPermissions,
  ...neighbourPermissions.map((one) => ({ ...one, verbs: ['list'] })),
  ...['nodepools', 'nodeclaims'].map((plural) => ({ resource: `karpenter.sh:${plural}`, verbs: ['list'] })),
  { resource: 'nodes', verbs: ['get'] },
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
  { resource: 'coordination.k8s.io:leases', verbs: ['get'], namespace: 'kube-system' },
];
