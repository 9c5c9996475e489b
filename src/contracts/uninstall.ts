import { z } from 'zod';
import { timeout } from './cluster.js';
import { type Permission, WATCH } from './permissions.js';

export const uninstallOptions = { timeout: timeout('5m') };

export const uninstallFindings = z.object({
  left: z
    .array(z.object({ what: z.string(), why: z.string(), command: z.string() }))
    .describe(
      'What it has left on purpose, each with the command that removes it. Add the flags that choose the cluster',
    ),
});

export const uninstallPermissions: Permission[] = [
  { resource: 'nodes', verbs: ['get', 'list', 'patch'] },
  { resource: 'pods', verbs: [...WATCH, 'delete'] },
  { resource: 'configmaps', verbs: ['get', 'list', 'delete'] },
  { resource: 'apps:daemonsets', verbs: ['list', 'patch'] },
  { resource: 'karpenter.sh:nodepools', verbs: ['list'] },
  { resource: 'coordination.k8s.io:leases', verbs: ['get', 'delete'], namespace: 'kube-system' },
];
