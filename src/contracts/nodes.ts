import { z } from 'zod';
import { timeout } from './cluster.js';
import { type Right, WATCH } from './rights.js';
import { nodeChoice } from './selectors.js';
import { taintPatterns } from './taints.js';

export const untaintOptions = {
  taints: taintPatterns
    .optional()
    .describe('Taints to remove, as key or key:Effect; by default the control-plane and master NoSchedule taints'),
  ...nodeChoice,
  onlyGpuReady: z.boolean().optional().describe('Untaint only nodes whose GPUs work; needs taints'),
  timeout: timeout('2m'),
};

export const explicitTaintsForGpuReady = z.refine<{ onlyGpuReady?: boolean | undefined; taints?: unknown }>(
  ({ onlyGpuReady, taints }) => !onlyGpuReady || taints !== undefined,
  { path: ['taints'], error: 'is required with onlyGpuReady: name the start-up taint' },
);

export const untaintFindings = z.object({
  matchedNodes: z.int(),
  schedulableNodes: z.int().describe('Matched nodes that no taint keeps pods off'),
  remainingTaints: z
    .array(z.object({ taint: z.string(), nodes: z.array(z.string()), nodeCount: z.int() }))
    .describe('Taints that still keep pods off'),
});

export const nodeEditRights: Right[] = [{ resource: 'nodes', verbs: [...WATCH, 'get', 'patch'] }];
