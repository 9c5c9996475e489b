// Who holds GPUs: by a container's limits, or through a ResourceClaim.
import {
  type Container,
  isFinished,
  type Pod,
  Pods,
  type ResourceClaim,
  ResourceClaims,
  uidOf,
} from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { sharesGpu } from '../workloads/rule.js';
import { countOf, isGpuResource } from './inventory.js';
import { NVIDIA, type Vendor, VENDORS } from './vendors/index.js';

export interface Holders {
  pods: Pod[];
  gpus: number;
}

const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);

export function gpusInLimits({ spec }: Pod, counts = isGpuResource): number {
  const held = (containers: Container[] = []) => containers.map(({ resources }) => countOf(resources?.limits, counts));
  return Math.max(sum(held(spec?.containers)), ...held(spec?.initContainers));
}

/** Admin access takes no GPU from anyone. */
function gpusInClaim({ status }: ResourceClaim, vendors: readonly Vendor[]): number {
  return (status?.allocation?.devices?.results ?? []).filter(
    ({ driver, adminAccess }) => vendors.some(({ dra }) => dra.driver === driver) && !adminAccess,
  ).length;
}

const hasClaims = ({ spec, status }: Pod) =>
  Boolean(spec?.resourceClaims?.length ?? status?.extendedResourceClaimStatus);

/** The pods of this query that hold these vendors' GPUs. `counts` narrows the resources in their limits. */
export async function findHolders(
  { kube }: Attempt,
  { fieldSelector, keep = () => true }: Pick<Query<Pod>, 'fieldSelector' | 'keep'>,
  vendors: readonly Vendor[] = VENDORS,
  counts = (name: string) => vendors.some(({ isResource }) => isResource(name)),
): Promise<Holders> {
  const holdsDirectly = (pod: Pod) => gpusInLimits(pod, counts) > 0 || (vendors.includes(NVIDIA) && sharesGpu(pod));
  const mayHold = (pod: Pod) => !isFinished(pod) && (holdsDirectly(pod) || hasClaims(pod)) && keep(pod);
  const candidates = await kube.list({ kind: Pods, fieldSelector, keep: mayHold });
  const claimants = candidates.filter(hasClaims);
  const uids = new Set(claimants.map(uidOf));
  const usersOf = ({ status }: ResourceClaim) =>
    (status?.reservedFor ?? []).map(({ uid }) => uid).filter((uid) => uids.has(uid));

  let claims: ResourceClaim[] = [];
  if (claimants.length > 0) {
    const isHeld = (claim: ResourceClaim) => gpusInClaim(claim, vendors) > 0 && usersOf(claim).length > 0;
    claims = await kube.list({ kind: ResourceClaims, keep: isHeld, optional: true });
  }
  const byClaim = new Set(claims.flatMap(usersOf));
  // A limit can stand for a claim, so a pod counts one way only.
  const byLimit = candidates.filter((pod) => !byClaim.has(uidOf(pod))).map((pod) => gpusInLimits(pod, counts));
  return {
    pods: candidates.filter((pod) => byClaim.has(uidOf(pod)) || holdsDirectly(pod)),
    gpus: sum(claims.map((claim) => gpusInClaim(claim, vendors))) + sum(byLimit),
  };
}

/** How many GPUs all pods hold. It keeps only the pods with claims, since a large cluster's others would fill the memory. */
export async function countHeldGpus(attempt: Attempt): Promise<number> {
  let inLimits = 0;
  function keep(pod: Pod): boolean {
    if (!hasClaims(pod)) inLimits += gpusInLimits(pod);
    return hasClaims(pod);
  }
  const { gpus } = await findHolders(attempt, { keep });
  return gpus + inLimits;
}
