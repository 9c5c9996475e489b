import { Failure } from '../../../contracts/failures.js';
import { type Rook, STORAGE_DEFAULTS } from '../../../contracts/storage.js';
import { canonical } from '../../../contracts/text.js';
import { defineKind, Deployments, fullName, type Kind, type KubeObject } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { readUnderLock } from '../../ops/lock.js';
import { subjectOf } from '../../runtime/change-log.js';

// Only the fields that Slipway reads. Patches copy whole lists as they came, so the rest is kept.
export interface PoolSpec {
  name?: string;
  failureDomain?: string;
  deviceClass?: string;
  replicated?: { size?: number; replicasPerFailureDomain?: number; requireSafeReplicaSize?: boolean };
  erasureCoded?: { dataChunks?: number; codingChunks?: number };
  parameters?: { min_size?: string };
}

export interface CephCluster extends KubeObject {
  spec: {
    external?: { enable?: boolean };
    mon?: { count?: number };
    mgr?: { count?: number };
    storage?: { useAllNodes?: boolean; scheduleAlways?: boolean; nodes?: { name: string }[] | null };
    priorityClassNames?: Record<string, string | undefined> | null;
  };
}

export interface PoolOwner extends KubeObject {
  spec: PoolSpec & {
    metadataPool?: PoolSpec;
    dataPool?: PoolSpec;
    dataPools?: PoolSpec[];
    metadataServer?: { priorityClassName?: string };
  };
}

/** What the cluster lock says that a run is doing. */
export const STORAGE_WORK = 'a storage change';

const GROUP = 'ceph.rook.io/v1';
export const CephClusters = defineKind<CephCluster>(GROUP, 'CephCluster');
export const CephBlockPools = defineKind<PoolOwner>(GROUP, 'CephBlockPool');
export const CephFilesystems = defineKind<PoolOwner>(GROUP, 'CephFilesystem');
export const CephObjectStores = defineKind<PoolOwner>(GROUP, 'CephObjectStore');

export const clusterAddress = ({ namespace, cephCluster }: Rook) => ({ namespace, name: cephCluster });

export function isAtLeast(version: string, major: number, minor: number): boolean {
  const [hasMajor = 0, hasMinor = 0] = version.replace(/^v/, '').split('.').map(Number);
  return hasMajor > major || (hasMajor === major && hasMinor >= minor);
}

/** Rook's version. The operator may be in another namespace than its cluster. It throws if that is too old. */
export async function requireRook(kube: KubeReader, { namespace, version: given }: Rook): Promise<string> {
  const operators = given
    ? []
    : await kube.list({ kind: Deployments, fieldSelector: 'metadata.name=rook-ceph-operator' });
  const operator = operators.find(({ metadata }) => metadata.namespace === namespace) ?? operators[0];
  const tag = /:v?(\d+\.\d+(\.\d+)?)[^/]*$/.exec(
    operator?.spec.template.spec?.containers[0]?.image?.split('@')[0] ?? '',
  )?.[1];
  const version = given ?? tag ?? STORAGE_DEFAULTS.rookVersion;
  if (isAtLeast(version, 1, 4)) return version;
  throw new Failure(
    'Unsupported',
    'RookTooOld',
    `Rook ${version} is older than 1.4, the oldest that Slipway supports. Upgrade it`,
  );
}

export async function requireCephCluster(kube: KubeReader, rook: Rook): Promise<CephCluster> {
  const cluster = await kube.findOptional(CephClusters, clusterAddress(rook));
  const what = `The CephCluster ${fullName(clusterAddress(rook))}`;
  if (!cluster)
    throw new Failure(
      'NotFound',
      'CephClusterMissing',
      `${what} does not exist. Set rook.namespace and rook.cephCluster`,
    );
  if (!cluster.spec.external?.enable) return cluster;
  throw new Failure('Unsupported', 'ExternalCeph', `${what} is external, so Rook does not manage its daemons`);
}

/** A patch of `spec`, why there is none although one was asked for, or nothing if all is as wanted. */
export type SpecEdit = { spec: object; detail: string } | { skipped: string } | undefined;

const isPatch = (edit: SpecEdit) => edit !== undefined && 'spec' in edit;

/** Plans on a fresh read, takes the lock only for a real change, and patches the version that it planned on. */
export function editSpec<T extends KubeObject>(
  attempt: Attempt,
  kind: Kind<T>,
  live: () => Promise<T>,
  plan: (live: T) => SpecEdit,
): Promise<SpecEdit> {
  return attempt.writer.retryConflicts(async () => {
    const survey = async () => {
      const object = await live();
      return { object, edit: plan(object) };
    };
    const { object, edit } = await readUnderLock(attempt, STORAGE_WORK, survey, (found) => isPatch(found.edit));
    if (isPatch(edit)) {
      const patched = await attempt.writer.patch(kind, object, { spec: edit.spec }, edit.detail);
      if (canonical((patched as { spec?: object }).spec) === canonical((object as { spec?: object }).spec))
        throw new Failure(
          'Unsupported',
          'FieldDropped',
          `The API server dropped the change "${edit.detail}" of ${kind.kind} ${fullName(object.metadata)}. Rook's CRDs may be older than Rook`,
        );
    } else if (edit) attempt.report.skipped(subjectOf(kind, object), edit.skipped);
    else attempt.report.unchanged(subjectOf(kind, object));
    return edit;
  });
}

export function editCephCluster(
  attempt: Attempt,
  rook: Rook,
  plan: (live: CephCluster) => SpecEdit,
): Promise<SpecEdit> {
  return editSpec(attempt, CephClusters, () => requireCephCluster(attempt.kube, rook), plan);
}
