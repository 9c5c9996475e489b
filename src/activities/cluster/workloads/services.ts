// The replicas of a GPU service go one group at a time. Pure.
import { groupBy } from '../../../contracts/text.js';
import { controllerOf, isPodReady, nameOf, type Pod } from '../../../kube/objects.js';
import type { OwnerKind, Owners } from './owners.js';
import { LEADER_WORKER_SET, RAY_CLUSTER } from './systems.js';

/** A group is the pods that make one replica. An eviction of one restarts them all. */
export interface Replica {
  service: string;
  group: string;
}

/** Nothing for a pod that no controller replaces. */
export function replicaOf(pod: Pod): Replica | undefined {
  const { namespace, name, labels = {} } = pod.metadata;
  const group = labels[`${LEADER_WORKER_SET}/group-key`] ?? labels['ray.io/worker-group-replica-name'] ?? name;
  const of = (kind: string, name: string) => ({ service: `${kind} ${namespace}/${name}`, group });
  const [set, cluster, owner] = [labels[`${LEADER_WORKER_SET}/name`], labels[RAY_CLUSTER], controllerOf(pod)];
  if (set) return of('LeaderWorkerSet', set);
  if (cluster) return of('RayCluster', cluster);
  // A Deployment has one ReplicaSet for each version.
  const version = `-${labels['pod-template-hash']}`;
  if (owner?.name.endsWith(version)) return of('Deployment', owner.name.slice(0, -version.length));
  return owner && of(owner.kind, owner.name);
}

/** The kind that says how many replicas a pod's service should have. */
export function kindsToCount(pod: Pod): OwnerKind[] {
  const kind = controllerOf(pod)?.kind;
  return kind === 'ReplicaSet' ? ['replicaSets'] : kind === 'StatefulSet' ? ['statefulSets'] : [];
}

/** For a moment after an eviction, a group may have no pod at all. */
function countWanted(pods: readonly Pod[], { replicaSets = [], statefulSets = [] }: Owners): number | undefined {
  // The StatefulSet of a LeaderWorkerSet's leaders has its name.
  const names = new Set(
    pods.map((pod) => pod.metadata.labels?.[`${LEADER_WORKER_SET}/name`] ?? controllerOf(pod)?.name),
  );
  const [first] = pods;
  const sets = (first && controllerOf(first)?.kind === 'ReplicaSet' ? replicaSets : statefulSets).filter(
    (set) => names.has(nameOf(set)) && set.metadata.namespace === first?.metadata.namespace,
  );
  return sets.length > 0 ? sets.reduce((sum, { spec }) => sum + (spec?.replicas ?? 1), 0) : undefined;
}

function isGroupReady(pods: readonly Pod[]): boolean {
  const size = Number(pods[0]?.metadata.annotations?.[`${LEADER_WORKER_SET}/size`] ?? 1);
  return pods.every(isPodReady) && !(pods.length < size);
}

export interface Service {
  pods: readonly Pod[];
  /** Its groups that serve. */
  ready: ReadonlySet<string>;
  wanted: number;
}

export function toService(pods: readonly Pod[], owners: Owners): Service {
  const groups = groupBy(pods, (pod) => replicaOf(pod)?.group ?? '');
  const ready = new Set([...groups].flatMap(([group, own]) => (isGroupReady(own) ? group : [])));
  return { pods, ready, wanted: countWanted(pods, owners) ?? groups.size };
}

/** The groups that are leaving, or about to. A service has one at a time. */
export class LeavingGroups {
  private readonly byService = new Map<string, Set<string>>();

  /** Adds a node's replicas, unless another group of one of their services is leaving. */
  tryAdd(replicas: readonly Replica[]): boolean {
    if (replicas.some(({ service, group }) => this.byService.get(service)?.has(group) === false)) return false;
    this.add(replicas);
    return true;
  }

  add(replicas: readonly Replica[]): void {
    for (const { service, group } of replicas)
      this.byService.set(service, (this.byService.get(service) ?? new Set<string>()).add(group));
  }

  has({ service, group }: Replica): boolean {
    return this.byService.get(service)?.has(group) ?? false;
  }
}
