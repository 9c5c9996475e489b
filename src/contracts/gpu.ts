import { z } from 'zod';
import { timeout } from './cluster.js';
import { changedDefault } from './defaults.js';
import { duration } from './duration.js';
import { finding } from './findings.js';
import { commandWords, dnsLabel, objectName } from './names.js';
import { APPLY, type Permission, WATCH, workloadPermissions } from './permissions.js';
import { nodeChoice, nodeSelector } from './selectors.js';
import { tolerations } from './taints.js';
import { xidActions } from './xids.js';

export const PLUGIN_NAMESPACE = 'kube-system';

/** Each vendor's device plugin, and the image that tests its GPUs. */
export const VENDOR_IMAGES = {
  nvidia: {
    repository: 'nvcr.io/nvidia/k8s-device-plugin',
    version: 'v0.20.0',
    test: 'nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0',
  },
  amd: {
    repository: 'docker.io/rocm/k8s-device-plugin',
    version: '1.31.0.10',
    test: 'docker.io/rocm/rocm-terminal:6.4',
  },
};

export const vendorName = z.enum(['nvidia', 'amd']);
export type VendorName = z.infer<typeof vendorName>;

const vendor = vendorName
  .optional()
  .describe('GPU vendor. Default: amd if all known GPU nodes have AMD GPUs, else nvidia');
const { nvidia, amd } = VENDOR_IMAGES;

export const image = z
  .string()
  .max(512, { abort: true })
  .regex(
    /^([\w.-]+(:\d+)?\/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]{0,127})?(@sha256:[a-f0-9]{64})?$/,
    'must be an image reference, such as registry.example.com/nvidia/k8s-device-plugin',
  );

/** Splits an image reference into its repository and its `:tag`, `@digest` or both. */
export function splitImage(reference: string): { repository: string; pin: string } {
  const pin = /(:[^:/@]+)?(@.+)?$/.exec(reference)?.[0] ?? '';
  return { repository: reference.slice(0, reference.length - pin.length), pin };
}

const runtimeClassName = z.union([objectName, z.literal(false)]);

const timeSlicing = z.strictObject({
  replicas: z.int().min(2, 'must be 2 or more').max(1000).describe('How many pods share each GPU'),
  renameByDefault: z.boolean().optional().describe('Advertise the shares as nvidia.com/gpu.shared'),
  failRequestsGreaterThanOne: z.boolean().optional().describe('Refuse pods that request more than one share'),
});

export type TimeSlicing = z.infer<typeof timeSlicing>;

/** These are stored in the DaemonSet: an omitted one keeps its live value, and `null` resets it. */
export const pluginSettings = {
  version: z
    .string()
    .regex(
      /^(v\d+\.\d+\.\d+[\w.-]{0,64}|\d+(\.\d+){3})$/,
      `must be a release tag that starts with "v", such as v0.20.0, or AMD's, such as 1.31.0.10`,
    )
    .nullish()
    .describe(
      `Plugin version. Default: the installed version, or ${nvidia.version} (AMD: ${amd.version}) on a new install`,
    ),
  image: image
    .nullish()
    .describe(`Plugin image, with or without a tag. On a new install: ${nvidia.repository}, or ${amd.repository}`),
  imagePullSecrets: z.array(objectName).max(20).nullish().describe('Names of image pull Secrets'),
  nodeSelector: nodeSelector.nullish().describe('Label selector of the GPU nodes. On a new install: every node'),
  tolerations: tolerations.nullish().describe('More taints to tolerate, as taints or toleration objects'),
  runtimeClassName: runtimeClassName
    .nullish()
    .describe('RuntimeClass of the pods, or false for none. On a new install: nvidia, or none for AMD'),
  failOnInitError: z
    .boolean()
    .nullish()
    .describe('Make the plugin crash if there is no driver. On a new install: false'),
  maxUnavailable: z
    .int()
    .min(1)
    .max(5000)
    .nullish()
    .describe('How many GPU nodes to upgrade at a time. On a new install: 1'),
  timeSlicing: timeSlicing.nullish().describe('Share each GPU by time-slicing. On a new install: off'),
  migStrategy: z
    .enum(['none', 'single', 'mixed'])
    .nullish()
    .describe('How to advertise MIG devices. On a new install: none'),
};

export type PluginSettings = z.infer<z.ZodObject<typeof pluginSettings>>;

export const allowInUse = z.boolean().optional().describe('Continue even if pods use the GPUs');

export const GPU_WAIT = '2m';

export const devicePluginOptions = {
  vendor,
  ...pluginSettings,
  namespace: dnsLabel.nullish().describe(`Namespace of the DaemonSet. On a new install: ${PLUGIN_NAMESPACE}`),
  minNodes: changedDefault(z.int().min(1).optional(), { until: 2, former: z.int().min(1).default(1) }).describe(
    'How many nodes must have GPUs. Default: every Ready GPU node that is in service',
  ),
  gpusPerNode: z.int().min(1).default(1).describe('How many GPUs each of those nodes must have, before sharing'),
  allowInUse: allowInUse.describe('Make a change that takes GPUs from nodes even if pods use them'),
  timeout: changedDefault(duration.optional(), { until: 2, former: timeout(GPU_WAIT) }).describe(
    `How long to wait for GPUs. In an upgrade, the time is per node. Default: ${GPU_WAIT}, from when the GPU Operator's driver has loaded`,
  ),
};

export const oneVersion = z.refine<Pick<PluginSettings, 'image' | 'version'>>(
  ({ image, version }) => !image || !version || ['', `:${version}`].includes(splitImage(image).pin),
  {
    path: ['version'],
    error: 'cannot be combined with an image that has another tag or a digest. Give only one of them',
  },
);

export const devicePluginFindings = z.object({
  vendor: vendorName.optional(),
  daemonSet: z.string().optional().describe('namespace/name of the plugin or DRA driver that serves the GPUs'),
  managedBy: z.string().describe('slipway, or the tool that owns the plugin'),
  image: z.string().optional(),
  gpus: z.int().describe('Allocatable GPUs, or GPU shares, on the nodes that are done'),
  gpuNodeCount: z.int(),
  gpuNodes: z.array(z.object({ name: z.string(), gpus: z.int() })).describe('The first 50 nodes that are done'),
});

export const removeDevicePluginOptions = {
  vendor,
  namespace: dnsLabel.optional().describe('Namespace of the DaemonSet. Default: wherever Slipway installed it'),
  allowInUse,
  timeout: timeout('2m'),
};

export const diagnoseOptions = {
  ...nodeChoice,
  gpusPerNode: z.int().min(1).optional().describe('How many GPUs each node must have, before sharing'),
  xidActions,
  timeout: timeout('1m'),
};

export const diagnosis = z.object({
  healthy: z.boolean().describe('Whether GPUs work on every node that should serve them'),
  findings: z.array(finding),
  nodeCount: z.int(),
  nodes: z
    .array(z.object({ name: z.string(), gpus: z.int(), plugin: z.string().optional(), code: z.string().optional() }))
    .describe('The first 50 nodes. Nodes with a finding come first'),
});

export const verifyOptions = {
  ...nodeChoice,
  image: image.optional().describe(`Image of the test pod. Default: ${nvidia.test}, or ${amd.test} for AMD`),
  command: commandWords.optional().describe("Command of the test pod. Default: the image's own command"),
  imagePullSecrets: z.array(objectName).max(20).optional().describe('Names of image pull Secrets'),
  namespace: dnsLabel.default('kube-system').describe('Namespace of the test pods'),
  runtimeClassName: runtimeClassName
    .optional()
    .describe("RuntimeClass of the test pod, or false for none. Default: the plugin's"),
  tolerations: tolerations.optional().describe('More taints to tolerate'),
  allGpus: changedDefault(z.boolean().default(true), { until: 2, former: z.boolean().optional() }).describe(
    'Test every free GPU, not only one GPU per node',
  ),
  dcgmLevel: z
    .int()
    .min(1)
    .max(4)
    .optional()
    .describe("First run DCGM's diagnostics at this level (1 to 4) on every free GPU"),
  dcgmImage: image.optional().describe("Image for DCGM's diagnostics. Default: the GPU stack's DCGM image"),
  maxParallel: z.int().min(1).max(500).default(20).describe('How many nodes to test at a time'),
  timeout: timeout('5m', 'How long each node may take'),
};

export const dcgmResult = z.object({
  gpu: z.int().optional().describe("The GPU's index among the GPUs that the pod had"),
  test: z.string(),
  status: z.string().describe('Pass, Fail, Warn or Skip'),
  message: z.string().optional(),
});

export type DcgmResult = z.infer<typeof dcgmResult>;

export const verification = z.object({
  passed: z.int(),
  busy: z.int().describe('Nodes that could not be tested because all their GPUs are in use'),
  failed: z.int(),
  nodes: z
    .array(
      z.object({
        name: z.string(),
        outcome: z.enum(['passed', 'busy', 'failed']),
        detail: z.string(),
        dcgm: z.array(dcgmResult).optional().describe("DCGM's results, for the first five nodes of each outcome"),
      }),
    )
    .describe('The first 50 nodes. Nodes that did not pass come first'),
});

export const draPermissions: Permission[] = [
  { resource: 'resource.k8s.io:resourceslices', verbs: WATCH },
  { resource: 'resource.k8s.io:deviceclasses', verbs: ['list'] },
  { resource: 'resource.k8s.io:devicetaintrules', verbs: ['list'] },
];

export const inUsePermissions: Permission[] = [{ resource: 'resource.k8s.io:resourceclaims', verbs: ['list'] }];

export const diagnosePermissions: Permission[] = [
  { resource: 'nodes', verbs: ['list'] },
  { resource: 'apps:daemonsets', verbs: ['list'] },
  { resource: 'pods', verbs: ['list'] },
  { resource: 'pods/log', verbs: ['get'] },
  { resource: 'events', verbs: ['list'] },
  { resource: 'node.k8s.io:runtimeclasses', verbs: ['list'] },
  ...draPermissions,
];

/** For dcgm-exporter's metrics, which only add evidence. */
export const healthPermissions: Permission[] = [...diagnosePermissions, { resource: 'pods/proxy', verbs: ['get'] }];

export const devicePluginPermissions: Permission[] = [
  ...inUsePermissions,
  ...workloadPermissions,
  ...diagnosePermissions,
  ...['nodes', 'apps:daemonsets', 'pods', 'events', 'node.k8s.io:runtimeclasses'].map((resource) => ({
    resource,
    verbs: WATCH,
  })),
  { resource: 'namespaces', verbs: ['get', 'create'] },
  ...['nvidia.com:clusterpolicies', 'nvidia.com:gpuclusters', 'amd.com:deviceconfigs'].map((resource) => ({
    resource,
    verbs: ['list'],
  })),
  { resource: 'node.k8s.io:runtimeclasses', verbs: ['get', 'create'] },
  { resource: 'apps:daemonsets', verbs: [...APPLY, 'update'], namespace: 'own' },
  { resource: 'apps:controllerrevisions', verbs: ['list'], namespace: 'own' },
  { resource: 'configmaps', verbs: [...APPLY, 'list', 'delete'], namespace: 'own' },
  { resource: 'pods', verbs: ['delete'], namespace: 'own' },
];

export const removeDevicePluginPermissions: Permission[] = [
  ...inUsePermissions,
  ...workloadPermissions,
  { resource: 'nodes', verbs: WATCH },
  { resource: 'pods', verbs: WATCH },
  { resource: 'apps:daemonsets', verbs: ['list'] },
  { resource: 'node.k8s.io:runtimeclasses', verbs: ['list', 'delete', 'create'] },
  { resource: 'apps:daemonsets', verbs: ['delete'], namespace: 'own' },
  { resource: 'configmaps', verbs: ['list', 'delete', 'create'], namespace: 'own' },
];

export const verifyPermissions: Permission[] = [
  ...draPermissions,
  ...inUsePermissions,
  { resource: 'resource.k8s.io:resourceclaims', verbs: WATCH, namespace: 'own' },
  { resource: 'resource.k8s.io:resourceclaimtemplates', verbs: [...WATCH, 'create'], namespace: 'own' },
  { resource: 'nodes', verbs: WATCH },
  { resource: 'apps:daemonsets', verbs: ['list'] },
  { resource: 'pods', verbs: ['list'] },
  { resource: 'pods', verbs: ['get', 'watch', 'create', 'delete'], namespace: 'own' },
  { resource: 'pods/log', verbs: ['get'], namespace: 'own' },
  { resource: 'events', verbs: WATCH, namespace: 'own' },
];
