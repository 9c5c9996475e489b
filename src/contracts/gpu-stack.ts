import { z } from 'zod';
import { timeout } from './cluster.js';
import { condition } from './conditions.js';
import { changedDefault } from './defaults.js';
import { hostTaskOptions, lockPermissions } from './disruption.js';
import { duration } from './duration.js';
import { stackImages } from './gpu-images.js';
import { allowInUse, devicePluginPermissions, image, inUsePermissions, oneVersion, pluginSettings } from './gpu.js';
import { driverUpgradePermissions, nodeSettings, paceSettings } from './maintenance.js';
import { commandWords, dnsLabel, hostPath } from './names.js';
import { APPLY, type Permission, WATCH, workloadPermissions } from './permissions.js';
import { nodeSelector } from './selectors.js';
import { tolerations } from './taints.js';

/** A Service's name must start with a letter, and the component's name follows. */
const name = z
  .string()
  .regex(
    /^[a-z]([-a-z0-9]{0,28}[a-z0-9])?$/,
    'must be up to 30 lower-case letters, digits and "-", starting with a letter',
  )
  .describe('Name of the GPU stack, unique in the cluster');

const containerdFile = hostPath.refine(
  (path) => !path.endsWith('.tmpl'),
  'must not be a .tmpl file, because K3s and RKE2 may then fail to start. Give the config.toml in the same directory',
);

const ownImage = { image: image.nullish().describe('Image of this component. It overrides the one under images') };

const component = <Shape extends z.ZodRawShape>(shape: Shape) => z.strictObject({ ...ownImage, ...shape });
const orFalse = <Section extends z.ZodType>(section: Section, what: string) =>
  z
    .union([section, z.literal(false)])
    .nullish()
    .describe(what);

export const DISTRIBUTIONS = ['kubeadm', 'k3s', 'rke2'] as const;

const driver = component({
  version: z
    .string()
    .regex(/^\d[\w.-]{0,40}$/, 'must be a driver version, such as "580.65.06"')
    .nullish()
    .describe('Driver version. Kernel Module Management (KMM) loads it from IMAGE:VERSION-KERNEL'),
  hostCommand: commandWords
    .nullish()
    .describe(
      "Installs the driver's libraries and firmware on a host, with DRIVER_VERSION set. A new version needs it",
    ),
  kernelRegexp: z
    .string()
    .min(1)
    .max(200)
    .nullish()
    .describe('Regular expression for the kernels that have a driver image. On a new install: all kernels'),
});

const toolkit = component({
  distribution: z
    .enum(DISTRIBUTIONS)
    .nullish()
    .describe('The distribution whose containerd paths to use. On a new install: detected from the nodes'),
  containerdConfig: containerdFile.nullish().describe("containerd's config file on the host"),
  containerdDropIn: containerdFile.nullish().describe('The drop-in file that the toolkit writes'),
  containerdSocket: hostPath.nullish().describe("containerd's socket on the host"),
  settle: duration
    .nullish()
    .describe('How long a node must stay healthy before the next node starts. On a new install: 20s'),
});

const { version, failOnInitError, maxUnavailable, timeSlicing, migStrategy } = pluginSettings;
const devicePlugin = component({
  version: version.describe("Plugin version. It replaces the image's tag"),
  failOnInitError: failOnInitError.describe('Make the plugin crash if there is no driver. On a new install: true'),
  maxUnavailable: maxUnavailable.describe('How many GPU nodes to upgrade at a time. On a new install: 1'),
  timeSlicing: timeSlicing.describe('Share each GPU by time-slicing'),
  migStrategy: migStrategy.describe('How to advertise MIG devices'),
  gpusPerNode: z.int().min(1).nullish().describe('How many GPUs each node must have. On a new install: 1'),
}).check(oneVersion);

/** An omitted setting keeps the value in the stack's record, and `null` resets it. */
export const stackOptions = {
  name,
  namespace: dnsLabel
    .optional()
    .describe('Namespace of the stack. Default: the current one, or kube-system on a new install'),
  nodeSelector: nodeSelector
    .nullish()
    .describe('Label selector of the nodes. On a new install: the nodes with a known GPU label'),
  tolerations: tolerations.nullish().describe('More taints to tolerate'),
  minNodes: z.int().min(1).nullish().describe('How many Ready nodes must match. On a new install: 1'),
  driver: orFalse(driver, 'Include the driver. Without an image, Slipway checks the preinstalled driver'),
  toolkit: orFalse(toolkit, 'Deploy the container toolkit'),
  devicePlugin: orFalse(devicePlugin, 'Deploy the device plugin'),
  dcgm: orFalse(component({}), "Deploy DCGM's host engine"),
  dcgmExporter: orFalse(
    component({
      kubeletRoot: hostPath.nullish().describe("The kubelet's root directory. On a new install: /var/lib/kubelet"),
    }),
    'Deploy the DCGM exporter',
  ),
  driverExporter: orFalse(
    component({
      port: z.int().min(1).max(65_535).nullish().describe("The exporter's metrics port. On a new install: 8000"),
    }),
    'Deploy the driver exporter. It needs an image',
  ),
  driverUpgrade: z
    .strictObject({
      ...paceSettings,
      ...nodeSettings,
      hostTask: changedDefault(hostTaskOptions.unwrap().optional().describe('The pods that work on hosts'), {
        until: 2,
        former: z.never().optional(),
      }),
    })
    .optional()
    .describe('How a new driver version is rolled out, node by node'),
  images: stackImages.nullish().describe("The components' images"),
  allowInUse: allowInUse.describe('Make a change that takes GPUs from nodes even if pods use them'),
  timeout: timeout('10m', 'How long to wait. For the toolkit and for a plugin upgrade, the time is per node'),
};

export type StackOptions = z.infer<z.ZodObject<typeof stackOptions>>;

export const stackStatusOptions = { name, timeout: timeout('1m') };
export const reconcileStackOptions = {
  name,
  shift: timeout('1h', 'How often the run continues as new. Values below 5s count as 5s'),
};
export const removeStackOptions = {
  name,
  allowInUse,
  timeout: timeout('5m', 'How long each component or node may take'),
};

export const stackFindings = z.object({
  name: z.string(),
  namespace: z.string().optional(),
  ready: z.boolean(),
  conditions: z.array(condition).describe("The conditions Ready and Errored, from the stack's record"),
});

const OBJECTS = [
  'apps:daemonsets',
  'services',
  'serviceaccounts',
  'configmaps',
  'rbac.authorization.k8s.io:roles',
  'rbac.authorization.k8s.io:rolebindings',
  'kmm.sigs.x-k8s.io:modules',
  'monitoring.coreos.com:servicemonitors',
];
const onObjects = (verbs: string[]) => OBJECTS.map((resource): Permission => ({ resource, verbs, namespace: 'own' }));

/** The ConfigMap of claims says where each record is, so no workflow needs to list ConfigMaps everywhere. */
export const stackStatusPermissions: Permission[] = [
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
  { resource: 'configmaps', verbs: ['get'], namespace: 'own' },
];

const onClusterRoles = (verbs: string[]) =>
  ['clusterroles', 'clusterrolebindings'].map((name): Permission => ({
    resource: `rbac.authorization.k8s.io:${name}`,
    verbs,
  }));

const stackWriterPermissions: Permission[] = [
  ...stackStatusPermissions,
  ...lockPermissions,
  ...inUsePermissions,
  ...workloadPermissions,
  { resource: 'configmaps', verbs: ['update'], namespace: 'kube-system' },
  { resource: 'nodes', verbs: [...WATCH, 'get', 'patch'] },
  { resource: 'pods', verbs: WATCH },
  { resource: 'apps:daemonsets', verbs: WATCH },
  ...onObjects([...WATCH, 'delete']),
  ...onClusterRoles(['get', 'delete']),
];

/** What a change of a stack uses only after its first write. */
export const lateStackPermissions: Permission[] = [...lockPermissions, ...onClusterRoles(['get', 'delete'])];
export const nodeAccessPermissions: Permission[] = onClusterRoles(APPLY);

export const stackPermissions: Permission[] = [
  ...devicePluginPermissions,
  ...stackWriterPermissions,
  ...onObjects([...APPLY, 'update']),
  ...onClusterRoles([...APPLY, 'update']),
  { resource: 'configmaps', verbs: [...WATCH, 'create'], namespace: 'kube-system' },
  { resource: 'events', verbs: ['create'], namespace: 'own' },
  { resource: 'kmm.sigs.x-k8s.io:nodemodulesconfigs', verbs: WATCH },
];

export const deployStackPermissions: Permission[] = [...stackPermissions, ...driverUpgradePermissions];

export const removeStackPermissions: Permission[] = [
  ...stackWriterPermissions,
  { resource: 'configmaps', verbs: ['patch'], namespace: 'own' },
  { resource: 'node.k8s.io:runtimeclasses', verbs: ['list', 'delete', 'create'] },
];
