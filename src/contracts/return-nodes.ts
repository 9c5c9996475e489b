import { z } from 'zod';
import { timeout } from './cluster.js';
import { faultLogPermissions } from './fault-report.js';
import { verifyPermissions } from './gpu.js';
import { faultRules, nodeSettings } from './maintenance.js';
import { nodeEditPermissions } from './nodes.js';
import { neighbourPermissions, type Permission, WATCH } from './permissions.js';
import { nodeChoice } from './selectors.js';

export const returnOptions = {
  ...nodeChoice,
  ...faultRules,
  verify: nodeSettings.verify,
  timeout: timeout('2m', 'How long a node may take to be Ready, with all its GPUs and no fault'),
};

export const returnFindings = z.object({ returnedNodes: z.int() });

export const returnPermissions: Permission[] = [
  ...nodeEditPermissions,
  ...verifyPermissions,
  ...faultLogPermissions,
  ...neighbourPermissions,
  { resource: 'pods', verbs: WATCH },
];
