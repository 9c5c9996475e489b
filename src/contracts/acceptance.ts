import { z } from 'zod';
import { orFalse } from './cluster.js';
import { duration } from './duration.js';
import { image, verifyPermissions } from './gpu.js';
import { commandWords, dnsLabel, labelKey } from './names.js';
import { nodeEditPermissions } from './nodes.js';
import { neighbourPermissions, type Permission } from './permissions.js';
import { nodeChoice } from './selectors.js';
import { taintPatterns } from './taints.js';

export const TEST_DEFAULTS = { image: 'nvcr.io/nvidia/pytorch:25.06-py3', timeout: '10m', namespace: 'kube-system' };
export const MOST_ROUNDS = 3;
/** A group of this size can tell a slow node from its partners. */
export const ENOUGH_PEERS = 5;

const lists = z.array(z.looseObject({})).optional();

/** The API server checks the rest. */
export const podFragment = z.looseObject({
  metadata: z.strictObject({ annotations: z.record(z.string(), z.string()) }).optional(),
  containers: z
    .array(z.looseObject({ env: lists, volumeMounts: lists }))
    .max(1)
    .optional(),
  volumes: lists,
  nodeName: z.never('is set by Slipway').optional(),
});

const test = z.strictObject({
  image: image.optional().describe(`Image of the test pod. Default: ${TEST_DEFAULTS.image}`),
  command: commandWords
    .optional()
    .describe("Command of the test pod. Default: Slipway's test in an image named pytorch, else the image's command"),
  timeout: duration.optional().describe(`How long the pods of a pair may run. Default: ${TEST_DEFAULTS.timeout}`),
  namespace: dnsLabel.optional().describe(`Namespace of the test pods. Default: ${TEST_DEFAULTS.namespace}`),
  pod: z
    .record(z.string(), z.unknown())
    .superRefine((given, context) => {
      for (const { path, message } of podFragment.safeParse(given).error?.issues ?? [])
        context.addIssue({ code: 'custom', path, message });
    })
    .optional()
    .describe('Part of a pod spec to add, such as resources, volumes and imagePullSecrets'),
});

export const speedSettings = {
  test: test.optional().describe('The test that each node runs'),
  floors: z
    .record(z.string(), z.coerce.number<number | string>().positive())
    .optional()
    .describe('The lowest figure that passes, by the name of a test'),
  rackLabel: labelKey.optional().describe("The label that names a node's rack. Default: NVIDIA's, GKE's or EKS's"),
};

export type SpeedSettings = z.infer<z.ZodObject<typeof speedSettings>>;

/** For the section `verify` of a workflow that has the gate. */
export const speed = orFalse(z.strictObject(speedSettings)).describe("Also compare the node's speed with its peers");

export const acceptOptions = {
  ...nodeChoice,
  ...speedSettings,
  taints: taintPatterns.optional().describe('Start-up taints to remove from each node that passes'),
};

export const VERDICTS = ['slow', 'failed', 'unproven', 'busy', 'passed'] as const;

export const verdictRow = z.object({
  name: z.string(),
  verdict: z.enum(VERDICTS),
  test: z.string().optional(),
  device: z.string().optional(),
  value: z.number().optional(),
  reference: z.number().optional(),
  unit: z.string().optional(),
  detail: z.string().optional(),
});

export type VerdictRow = z.infer<typeof verdictRow>;

export const isRejected = ({ verdict }: VerdictRow) => verdict === 'slow' || verdict === 'failed';

const spread = z.object({
  group: z.string().describe('The GPU model and count that these nodes share'),
  test: z.string(),
  unit: z.string(),
  reference: z.number().describe("The upper quartile of the nodes' best figures"),
  limit: z.number().describe('The lowest figure that passes'),
  min: z.number(),
  max: z.number(),
  bins: z.array(z.int()).describe('How many nodes have their best figure in each equal step from min to max'),
  outliers: z.array(z.object({ node: z.string(), value: z.number() })).describe('The slowest nodes under the limit'),
});

export type Spread = z.infer<typeof spread>;

export const acceptFindings = z.object({
  rounds: z.int(),
  nodes: z.array(verdictRow).describe('A verdict for each node. Nodes that did not pass come first'),
  tests: z.array(spread).describe("Each test's figures, for each group of nodes"),
  slowRacks: z.array(z.object({ rack: z.string(), detail: z.string() })),
});

export type Acceptance = z.infer<typeof acceptFindings>;

export const acceptPermissions: Permission[] = [...nodeEditPermissions, ...verifyPermissions, ...neighbourPermissions];
