// What other tools say of a node outside its Node object.
import { groupBy } from '../../../contracts/text.js';
import { type BatchJob, BatchJobs, type DaemonSet, type Lease, Leases, nameOf } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { Seen } from '../../runtime/wait.js';
import { holdersOf, KURED_QUERY } from './kured.js';

const UPGRADED_NODE = 'upgrade.cattle.io/node';
const LEASE_PREFIX = 'node-';

/** For a wait. */
export const SIGN_QUERIES = {
  kured: KURED_QUERY,
  upgradeJobs: { kind: BatchJobs, labelSelector: UPGRADED_NODE },
  medik8sLeases: { kind: Leases, namespace: 'medik8s-leases' },
};

/** The maps are by node name. */
export interface Signs {
  kured: DaemonSet[];
  /** The names in kured's lock. */
  kuredHolders: ReadonlySet<string>;
  upgradeJobs: ReadonlyMap<string, BatchJob[]>;
  leaseHolders: ReadonlyMap<string, string>;
  /** A Lease or a lock can run out with no change in the cluster, so a wait for one must poll. */
  pollMs: number | undefined;
}

const EXPIRY_POLL_MS = 5000;

/** Medik8s' own rule, which the other holders follow. It takes a Lease that was renewed in the future for free, and we do not. */
function isHeld({ spec }: Lease, now: number): boolean {
  const { holderIdentity, renewTime = '', leaseDurationSeconds = 0 } = spec ?? {};
  return Boolean(holderIdentity) && now < Date.parse(renewTime) + leaseDurationSeconds * 1000;
}

export function toSigns({ kured, upgradeJobs, medik8sLeases }: Seen<typeof SIGN_QUERIES>, now: number): Signs {
  const held = medik8sLeases.filter((lease) => nameOf(lease).startsWith(LEASE_PREFIX) && isHeld(lease, now));
  const kuredHolders = new Set(kured.flatMap((daemonSet) => holdersOf(daemonSet, now)));
  return {
    kured,
    kuredHolders,
    upgradeJobs: groupBy(upgradeJobs, ({ metadata }) => metadata.labels?.[UPGRADED_NODE] ?? ''),
    leaseHolders: new Map(held.map((one) => [nameOf(one).slice(LEASE_PREFIX.length), one.spec?.holderIdentity ?? ''])),
    pollMs: held.length + kuredHolders.size > 0 ? EXPIRY_POLL_MS : undefined,
  };
}

export const NO_SIGNS = toSigns({ kured: [], upgradeJobs: [], medik8sLeases: [] }, 0);

export async function readSigns(kube: KubeReader): Promise<Signs> {
  const [kured, upgradeJobs, medik8sLeases] = await Promise.all([
    kube.list(SIGN_QUERIES.kured),
    kube.list(SIGN_QUERIES.upgradeJobs),
    kube.list(SIGN_QUERIES.medik8sLeases),
  ]);
  return toSigns({ kured, upgradeJobs, medik8sLeases }, kube.now());
}
