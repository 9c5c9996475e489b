import { hasStatus } from '../../../contracts/failures.js';
import { RBAC_ADVICE } from '../../../contracts/permissions.js';
import { type Pod, Pods, uidOf } from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { podsOn } from './drain-plan.js';
import { nodeOf } from './jobs.js';
import { kindsToRead, type Owner, OWNER_KINDS, type OwnerKind, type Owners } from './owners.js';
import { type Circumstances, judge } from './rule.js';
import { kindsToCount } from './services.js';
import { circumstancesOf, type WorkloadRules, Workloads } from './workloads.js';

/** No watch follows the owners, since few clusters have their kinds. A wait reads them this often. */
const OWNER_POLL_MS = 3000;

/** Reads what the rule needs beyond the pods. */
export class WorkloadReader {
  /** For a wait: how soon to look again, if the last look needed owners. */
  pollMs: number | undefined;
  /** Before any time has passed or any owner has ended, the rule finds every pod that may matter. */
  private readonly atFirst: Circumstances;
  private readonly lists = new Map<OwnerKind, { at: number; items: Owner[] | undefined }>();

  constructor(
    private readonly attempt: Attempt,
    private readonly rules: WorkloadRules,
  ) {
    this.atFirst = circumstancesOf(rules, { rayJobs: [] }, 0);
  }

  /** The jobs of these nodes, with their pods that have no node yet, and all replicas. */
  queryFor(names: readonly string[]): Query<Pod> {
    const near = new Set([...names, '']);
    const keep = (pod: Pod) => {
      const { fate, isReplica = false } = judge(pod, this.atFirst);
      return isReplica || (fate === 'wait' && near.has(nodeOf(pod)));
    };
    return { kind: Pods, keep };
  }

  async ofNodes(names: readonly string[]): Promise<Workloads> {
    return this.withReplicas(await this.attempt.kube.list(podsOn(names)));
  }

  /** For the pods of some nodes. The other replicas of their services come from the server, since a watch can lag. */
  async withReplicas(pods: readonly Pod[]): Promise<Workloads> {
    const isReplica = (pod: Pod) => judge(pod, this.atFirst).isReplica ?? false;
    const known = new Set(pods.map(uidOf));
    const keep = (pod: Pod) => !known.has(uidOf(pod)) && isReplica(pod);
    const all = [...pods];
    for (const namespace of new Set(pods.filter(isReplica).map(({ metadata }) => metadata.namespace)))
      all.push(...(await this.attempt.kube.list({ kind: Pods, namespace, keep })));
    return this.of(all);
  }

  async of(pods: readonly Pod[]): Promise<Workloads> {
    const kinds = new Set(
      pods.flatMap((pod) => [...kindsToRead(pod), ...(judge(pod, this.atFirst).isReplica ? kindsToCount(pod) : [])]),
    );
    const owners: Owners = {};
    for (const kind of kinds) {
      const items = await this.list(kind);
      if (items) owners[kind] = items;
    }
    this.pollMs = kinds.size > 0 ? OWNER_POLL_MS : undefined;
    return new Workloads(pods, owners, this.rules, this.attempt.kube.now());
  }

  /** Nothing if it is not permitted. The rule then waits. */
  private async list(name: OwnerKind): Promise<Owner[] | undefined> {
    const { kube, report } = this.attempt;
    const last = this.lists.get(name);
    if (last && performance.now() - last.at < OWNER_POLL_MS) return last.items;
    const kind = OWNER_KINDS[name];
    const at = performance.now();
    // An old version of a Deployment has no replicas, and there may be thousands.
    const keep = ({ spec }: Owner) => spec?.replicas !== 0;
    const items = await kube.list({ kind, keep, optional: true }).catch((error: unknown) => {
      if (!hasStatus(error, 403)) throw error;
      report.warn(`Cannot list ${kind.plural}, so their pods are judged without them. ${RBAC_ADVICE}`);
      return undefined;
    });
    this.lists.set(name, { at, items });
    return items;
  }
}
