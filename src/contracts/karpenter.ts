import { z } from 'zod';
import { cluster, orFalse, secretReference, timeout } from './cluster.js';
import { changedDefault } from './defaults.js';
import { hostTaskOptions } from './disruption.js';
import { duration } from './duration.js';
import { image } from './gpu.js';
import { dnsLabel, labelKey, labelValue, objectName, PRINTABLE } from './names.js';
import { type Permission, WATCH } from './permissions.js';
import { effect, parseTaint } from './taints.js';
import { isRecord } from './text.js';

export const RELEASE = { name: 'karpenter', namespace: 'smart-scaler' };
export const SECRET_VALUES = ['server', 'token', 'rootPass', 'linodeToken'] as const;
export const PAUSE_IMAGE = 'registry.k8s.io/pause:3.10';

const url = (schemes: string, example: string) =>
  z
    .string()
    .max(2000)
    .regex(new RegExp(`^(${schemes})://[^\\s@/]+(/\\S*)?$`), `must be a URL without a password, such as ${example}`);

const PATH_OR_URL = 'must be a path, or a URL without a password';

const chart = z.union([
  z
    .string()
    .max(4096)
    .regex(new RegExp(`^[^\\s-]${PRINTABLE}*$`), PATH_OR_URL)
    .refine((text) => !/^\w+:\/\/[^/]*@/.test(text), PATH_OR_URL),
  z.strictObject({
    repository: url('https?|oci', 'https://charts.example.com'),
    name: objectName,
    version: z
      .string()
      .regex(/^v?\d[\w.+-]{0,100}$/, 'must be a version, such as 1.2.3')
      .optional(),
  }),
]);

export type Chart = z.infer<typeof chart>;

const values = z.record(z.string(), z.unknown()).superRefine(({ rancherLinode }, context) => {
  const given = isRecord(rancherLinode) ? rancherLinode.cluster : rancherLinode;
  for (const key of SECRET_VALUES.filter((one) => isRecord(given) && given[one]))
    context.addIssue({
      code: 'custom',
      path: ['rancherLinode', 'cluster', key],
      message: 'is a secret. Give it as a reference, in its own field',
    });
  if (given !== undefined && !isRecord(given))
    context.addIssue({ code: 'custom', path: ['rancherLinode'], message: 'must be a map of maps' });
});

const join = z
  .strictObject({
    server: url('https', 'https://rke2.example.com:9345')
      .optional()
      .describe('Address at which new nodes join. Default: detected'),
    token: secretReference.optional().describe('The token with which new nodes join. Default: detected'),
    rancher: z
      .strictObject({
        cluster: cluster.describe('The cluster in which Rancher runs'),
        name: objectName.describe("This cluster's name in Rancher"),
        namespace: dnsLabel.default('fleet-default').describe("This cluster's namespace in Rancher"),
      })
      .optional()
      .describe("Read the join details from Rancher's Secrets"),
    allowServerToken: z
      .boolean()
      .optional()
      .describe(
        "Use the server token if no agent token is found. Each new machine then has an administrator's permissions",
      ),
    node: objectName.optional().describe('The node whose RKE2 config to read. Default: a Ready worker node'),
  })
  .refine(({ rancher, node }) => !(rancher && node), { path: ['node'], error: 'give node or rancher, not both' })
  .prefault({})
  .describe('How new nodes join the cluster');

export type Join = z.infer<typeof join>;

/** A field that is left out keeps its live value. A run of 0.2.0 has a default instead. */
function formerly<Field extends z.ZodType>(standard: z.core.util.NoUndefined<z.output<Field>>, field: Field) {
  return changedDefault(field.optional(), { until: 2, former: field.default(standard) });
}

const nodeClass = z.strictObject({
  name: formerly('default', objectName).describe(
    'Name of the LinodeNodeClass. Default: the class that the pools have, or "default"',
  ),
  imageName: z
    .string()
    .regex(/^\S+\/\S+$/, 'must be a Linode image, such as linode/ubuntu22.04')
    .describe('Linode image of the machines'),
  rke2Version: z
    .string()
    .regex(/^v\d+\.\d+\.\d+\+rke2r\d+$/, 'must be an RKE2 version, such as v1.30.7+rke2r1')
    .optional()
    .describe("RKE2 version of new machines. Default: the cluster's version"),
  privateIP: formerly(true, z.boolean()).describe('Give each machine a private IP address. On a new install: true'),
  scriptUrl: url('https', 'https://get.rke2.io').optional().describe("URL of RKE2's install script"),
  subnetID: z.int().min(1).optional().describe('Id of a VPC subnet'),
  firewallID: z.int().min(1).optional().describe('Id of a Linode Cloud Firewall'),
});

const poolKey = labelKey.refine(
  (key) =>
    key !== 'kubernetes.io/hostname' && (!/(^|\.)karpenter\.sh\//.test(key) || key === 'karpenter.sh/capacity-type'),
  'is a label that Karpenter reserves',
);

const requirement = z
  .strictObject({
    key: poolKey,
    operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist', 'Gt', 'Lt', 'Gte', 'Lte']).default('In'),
    values: z.array(labelValue).optional(),
    minValues: z.int().min(1).max(50).optional(),
  })
  .superRefine(({ operator, values = [], minValues = 1 }, context) => {
    const refuse = (message: string) => context.addIssue({ code: 'custom', path: ['values'], message });
    if (operator === 'In' && values.length < minValues) refuse(`must have at least ${minValues}`);
    if (/^[GL]t/.test(operator) && !/^\d+$/.test(values.join(' '))) refuse('must be one whole number');
  });

const poolDuration = z
  .string()
  .regex(/^((\d+[smh])+|Never)$/, 'must be whole hours, minutes or seconds, such as 720h, or Never');
const quantity = z.union([
  z.int().min(0),
  z.string().regex(/^\d+(\.\d+)?([KMGTPE]i|[mkMGTPE])?$/, 'must be a quantity, such as "64" or "512Gi"'),
]);

function isTaintToAdd(text: string): boolean {
  try {
    const taint = parseTaint(text);
    return !taint.remove && taint.effect !== undefined;
  } catch {
    return false;
  }
}

const poolTaint = z.union([
  z.string().refine(isTaintToAdd, 'must be key=value:Effect or key:Effect'),
  z.strictObject({ key: labelKey, value: labelValue.optional(), effect }),
]);

const nodePool = z.strictObject({
  name: dnsLabel.default('default'),
  limits: z
    .record(labelKey, quantity)
    .refine((limits) => Object.keys(limits).length > 0, 'must not be empty, because a pool creates paid machines'),
  requirements: formerly([], z.array(requirement).max(90)),
  expireAfter: formerly('720h', poolDuration),
  disruption: z
    .strictObject({
      consolidationPolicy: formerly(
        'WhenEmptyOrUnderutilized',
        z.enum(['WhenEmpty', 'WhenEmptyOrUnderutilized', 'Balanced']),
      ),
      consolidateAfter: formerly('2m', poolDuration),
      budgets: z
        .array(
          z.strictObject({
            nodes: z.string().regex(/^((100|\d{1,2})%|\d+)$/, 'must be a count or a percentage, in quotes'),
            schedule: z.string().optional(),
            duration: z.string().optional(),
            reasons: z.array(z.string()).optional(),
          }),
        )
        .max(50)
        .optional(),
    })
    .prefault({}),
  labels: z.record(poolKey, labelValue).optional(),
  taints: z.array(poolTaint).max(50).optional(),
  startupTaints: z.array(poolTaint).max(50).optional(),
  weight: z.int().min(1).max(100).optional(),
});

export const upgraderOptions = {
  strategy: z
    .enum(['nodePool', 'instanceType'])
    .default('nodePool')
    .describe(
      'How to exclude Karpenter nodes. nodePool: skip nodes with a NodePool label. instanceType: select only nodes whose instance type is rke2',
    ),
  settle: duration.default('3s').describe('How long to watch whether Rancher reverts the change'),
  timeout: timeout('2m'),
};

export const verifyPoolOptions = {
  nodePool: dnsLabel.optional().describe('The pool to test. Default: the first pool'),
  image: image.default(PAUSE_IMAGE).describe('Image of the test pod'),
  timeout: timeout('15m', 'How long the new machine may take to run the pod'),
};

export const installOptions = {
  chart: chart.describe(
    'The Helm chart: a directory, an archive, an oci:// or https:// reference, or { repository, name, version }',
  ),
  linodeToken: secretReference.describe('Where to find the Linode API token'),
  rootPassword: secretReference.describe("Where to find the machines' root password"),
  regions: z.array(dnsLabel).min(1, 'must not be empty').max(50).describe('Linode regions, such as de-fra-2'),
  nodeClass: nodeClass.describe('The LinodeNodeClass, which says how machines are set up'),
  nodePools: z
    .array(nodePool)
    .min(1, 'must not be empty')
    .max(50)
    .refine((pools) => new Set(pools.map(({ name }) => name)).size === pools.length, 'must all have different names')
    .describe(
      'The NodePools, each with its limits. Give them in a file. A field that you leave out keeps its live value',
    ),
  join,
  values: values.nullish().describe('Other values for the chart. They replace the live ones. Default: the live ones'),
  takeOver: z
    .boolean()
    .optional()
    .describe('Upgrade a release that Slipway does not manage. Its old values are dropped'),
  allowInUse: z.boolean().optional().describe('Make a change that replaces machines even if jobs run on them'),
  upgrader: orFalse(z.strictObject(upgraderOptions)).describe(
    "Keep Rancher's upgrader off Karpenter's nodes, as excludeUpgrader does",
  ),
  verify: orFalse(z.strictObject(verifyPoolOptions)).describe(
    'Test Karpenter with a pod that needs a new node. This creates a paid machine',
  ),
  hostTask: hostTaskOptions,
  timeout: timeout('5m', 'How long each step may take'),
};

export type InstallOptions = z.infer<z.ZodObject<typeof installOptions>>;

export const knownPool = z.refine<Pick<InstallOptions, 'verify' | 'nodePools'>>(
  ({ verify, nodePools }) => !verify || !verify.nodePool || nodePools.some(({ name }) => name === verify.nodePool),
  { path: ['verify', 'nodePool'], error: 'must be one of nodePools' },
);

export const installFindings = z.object({
  revision: z.int().describe('The revision of the Helm release'),
  verifiedNode: z.string().optional().describe('The node that Karpenter created for the test pod'),
});

export const removeOptions = {
  allowInUse: z.boolean().optional().describe('Remove Karpenter even if its nodes run workloads'),
  timeout: timeout('15m', 'How long each step may take'),
};

export const upgraderPermissions: Permission[] = [
  { resource: 'nodes', verbs: ['list'] },
  { resource: 'upgrade.cattle.io:plans', verbs: [...WATCH, 'patch'] },
];

/** A chart may make any object, roles among them. */
export const helmPermissions: Permission[] = [{ resource: '*:*', verbs: ['*'] }];
