import { z } from 'zod';
import { pluginSettings } from '../../../../contracts/gpu.js';
import { satisfies } from '../../../../contracts/selectors.js';
import type { Node } from '../../../../kube/objects.js';

const requirement = z.object({ key: z.string(), operator: z.string(), values: z.array(z.string()).optional() });
const { maxUnavailable, timeSlicing, migStrategy } = pluginSettings;
const text = z.string().optional();
const toleration = z.object({
  key: text,
  operator: text,
  value: text,
  effect: text,
  tolerationSeconds: z.number().optional(),
});
const containerdPaths = z.object({ config: z.string(), socket: z.string(), dropIn: z.string().optional() });
const component = z.object({ image: z.string() });

/** A config with nothing left to a default, so that every worker makes the same objects of it. Records store this. */
export const stackSpec = z.object({
  /** Of the pods. A record without it keeps the first release's until its next deploy, so a new worker restarts nothing. */
  revision: z.literal(2).optional(),
  name: z.string(),
  namespace: z.string(),
  /** A node must satisfy one of them. */
  selectors: z.array(z.array(requirement)),
  tolerations: z.array(toleration),
  minNodes: z.number(),
  pullSecrets: z.array(z.string()),
  /** The images have it already. It is for those that a later deploy adds. */
  mirror: z.string().optional(),
  /** The images of the checks that order the layers. Without `driver`, the driver is not checked. */
  validation: z.object({ driver: z.string().optional(), toolkit: z.string() }),
  driver: component
    .extend({
      version: z.string(),
      kernelRegexp: z.string(),
      hostCommand: z.array(z.string()).optional(),
      /** The end of the name of a Module with a `version`. Without it, the Module is the first release's, which has none. */
      module: z.enum(['driver', 'kmod']).optional(),
      /** The first release's Module, while some nodes have yet to leave it. */
      previous: z.array(z.object({ regexp: z.string().optional(), containerImage: z.string().optional() })).optional(),
    })
    .optional(),
  toolkit: component.extend({ settleSeconds: z.number(), ...containerdPaths.shape }).optional(),
  devicePlugin: component
    .extend({
      gpusPerNode: z.number(),
      failOnInitError: z.boolean(),
      maxUnavailable,
      timeSlicing,
      migStrategy,
      /** A plugin that was installed without it stays so, since a change would restart it. */
      checksXid109: z.boolean().optional(),
    })
    .optional(),
  dcgm: component.optional(),
  dcgmExporter: component.extend({ kubeletRoot: z.string() }).optional(),
  driverExporter: component.extend({ port: z.number() }).optional(),
});

export type StackSpec = z.infer<typeof stackSpec>;
export type ContainerdPaths = z.infer<typeof containerdPaths>;

export function selects({ selectors }: Pick<StackSpec, 'selectors'>, node: Node): boolean {
  return selectors.some((selector) => satisfies(node.metadata.labels, selector));
}
