import { z } from 'zod';
import { acceptFindings, speed } from './acceptance.js';
import { apiFindings, apiOptions } from './api.js';
import { orFalse } from './cluster.js';
import { stackFindings, stackOptions } from './gpu-stack.js';
import { devicePluginFindings, devicePluginOptions, oneVersion, verification, verifyOptions } from './gpu.js';
import { installFindings, installOptions, knownPool } from './karpenter.js';
import { explicitTaintsForGpuReady, untaintFindings, untaintOptions } from './nodes.js';
import { oneNodeChoice } from './selectors.js';

export const bringUpOptions = {
  api: z.strictObject(apiOptions).optional().describe('Options of the step waitForApi'),
  devicePlugin: orFalse(z.strictObject(devicePluginOptions).check(oneVersion)).describe('Deploy the device plugin'),
  gpuStack: z
    .strictObject(stackOptions)
    .optional()
    .describe('Deploy the whole GPU stack instead of only the device plugin'),
  verify: orFalse(z.strictObject({ ...verifyOptions, speed }).check(oneNodeChoice)).describe(
    'Run a test pod on each GPU node',
  ),
  untaint: orFalse(z.strictObject(untaintOptions).check(oneNodeChoice, explicitTaintsForGpuReady)).describe(
    'Remove taints, even if the cluster has worker nodes',
  ),
  karpenter: z.strictObject(installOptions).check(knownPool).optional().describe('Install Karpenter as the last step'),
};

export const oneGpuSection = z.refine<{ devicePlugin?: unknown; gpuStack?: unknown }>(
  ({ devicePlugin, gpuStack }) => !devicePlugin || !gpuStack,
  { path: ['gpuStack'], error: 'cannot be combined with devicePlugin. Give only one of them' },
);

export const bringUpFindings = z.object({
  api: apiFindings,
  devicePlugin: devicePluginFindings.optional(),
  gpuStack: stackFindings.optional(),
  verify: verification.optional(),
  speed: acceptFindings.optional(),
  untaint: untaintFindings.optional(),
  karpenter: installFindings.optional(),
});
