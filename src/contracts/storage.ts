import { z } from 'zod';
import { timeout } from './cluster.js';
import { execPermissions, lockPermissions } from './disruption.js';
import { dnsLabel, objectName } from './names.js';
import { type Permission, WATCH } from './permissions.js';
import { nodeChoice } from './selectors.js';

export const STORAGE_DEFAULTS = {
  rookVersion: '1.4.3',
  priorityClass: 'node-critical',
  blockPools: ['replicapool'],
  filesystems: ['rook-shared-fs'],
  objectStores: ['replicated'],
};

export const rook = z
  .strictObject({
    namespace: dnsLabel.default('rook-ceph').describe("Namespace of Rook's cluster"),
    cephCluster: objectName.default('rook-ceph').describe('Name of the CephCluster'),
    version: z
      .string()
      .regex(/^v?\d+\.\d+(\.\d+)?$/, 'must be a version, such as 1.14.2')
      .optional()
      .describe(`Rook's version. Default: the operator's image tag, else ${STORAGE_DEFAULTS.rookVersion}`),
  })
  .prefault({})
  .describe('Where Rook is installed');

export type Rook = z.infer<typeof rook>;

const level = z.int().min(1).max(10);
const names = (what: string, [standard]: string[]) =>
  z
    .array(objectName)
    .max(100)
    .optional()
    .describe(`Names of ${what}. Default, if no pool of any kind is named: ${standard}`);

export const storageStep = { rook, timeout: timeout('5m', 'How long each step may take') };

const pools = {
  blockPools: names('CephBlockPools', STORAGE_DEFAULTS.blockPools),
  filesystems: names('CephFilesystems', STORAGE_DEFAULTS.filesystems),
  objectStores: names('CephObjectStores', STORAGE_DEFAULTS.objectStores),
};

export type PoolNames = z.infer<z.ZodObject<typeof pools>>;

/** Naming one kind of pool must not change the default pool of another kind. */
export function choosePools({ blockPools, filesystems, objectStores }: PoolNames): Record<keyof PoolNames, string[]> {
  if (!(blockPools ?? filesystems ?? objectStores)) return STORAGE_DEFAULTS;
  return { blockPools: blockPools ?? [], filesystems: filesystems ?? [], objectStores: objectStores ?? [] };
}

const allowLowering = z
  .boolean()
  .optional()
  .describe('Also lower the size of a pool that is above the replication level');

export const managerPoolOptions = {
  level: level.describe('How many copies of the data to keep'),
  allowLowering,
  ...storageStep,
};
export const setReplicationOptions = { ...managerPoolOptions, ...pools };

export const storageNodeOptions = {
  ...nodeChoice,
  replaceUseAllNodes: z
    .boolean()
    .optional()
    .describe('Turn useAllNodes off, and list every host that has an OSD instead'),
  ...storageStep,
};

export const priorityOptions = {
  priorityClass: z
    .union([objectName, z.literal(false)])
    .optional()
    .describe(
      `PriorityClass of Rook's daemons, or false for none. Default: ${STORAGE_DEFAULTS.priorityClass}, if it exists`,
    ),
  filesystems: pools.filesystems,
  rook,
  timeout: timeout('30m', 'How long each kind of daemon may take to restart'),
};

export const reconcileStorageOptions = {
  minReplication: level
    .default(1)
    .describe('The lowest replication level. The run fails if the live OSDs cannot hold it'),
  maxReplication: level.default(3).describe('The highest replication level'),
  allowLowering,
  ...pools,
  priorityClass: priorityOptions.priorityClass,
  restartTimeout: priorityOptions.timeout,
  ...storageNodeOptions,
};

export const replicationRange = z.refine<{ minReplication: number; maxReplication: number }>(
  ({ minReplication, maxReplication }) => minReplication <= maxReplication,
  { path: ['minReplication'], error: 'must not be above maxReplication' },
);

export const storageFindings = z.object({
  osdHosts: z.int(),
  level: z.int().describe('The replication level for that number of hosts'),
});

export const filesystemOptions = {
  name: objectName.default('rook-shared-fs').describe('Name of the filesystem'),
  rook,
  timeout: timeout('10m', 'How long to wait for the filesystem'),
};

export const filesystemFindings = z.object({ activeRanks: z.int() });

const versionPermissions: Permission[] = [{ resource: 'apps:deployments', verbs: ['list'] }];

export const toolboxPermissions: Permission[] = [
  ...versionPermissions,
  ...execPermissions,
  { resource: 'pods', verbs: WATCH, namespace: 'own' },
];

export const cephPermissions: Permission[] = [
  ...toolboxPermissions,
  { resource: 'ceph.rook.io:cephclusters', verbs: ['list', 'patch'] },
];

export const replicationPermissions: Permission[] = [
  { resource: 'nodes', verbs: ['list'] },
  ...versionPermissions,
  ...lockPermissions,
  ...['cephblockpools', 'cephfilesystems', 'cephobjectstores'].map((kind) => ({
    resource: `ceph.rook.io:${kind}`,
    verbs: ['list', 'patch'],
    namespace: 'own' as const,
  })),
];

export const storagePermissions: Permission[] = [
  ...cephPermissions,
  ...replicationPermissions,
  { resource: 'apps:deployments', verbs: WATCH, namespace: 'own' },
  { resource: 'scheduling.k8s.io:priorityclasses', verbs: ['get'] },
];
