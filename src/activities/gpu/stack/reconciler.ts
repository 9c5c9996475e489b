import { Failure, hasStatus } from '../../../contracts/failures.js';
import { canonical } from '../../../contracts/text.js';
import { absentKindRecheckMs } from '../../../kube/informer.js';
import {
  type DaemonSet,
  DaemonSets,
  Events,
  type KubeObject,
  type Node,
  Nodes,
  type Pod,
  Pods,
  RuntimeClasses,
  uidOf,
} from '../../../kube/objects.js';
import { PluginLogs } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { claimNodes, claimsQuery, parseClaims } from '../../cluster/gpus/stack/claims.js';
import {
  keyOfPart,
  livePartsOf,
  NodeModulesConfigs,
  objectQueries,
  type Part,
  reasonOf,
  RUNTIME_CLASS,
  STACK_LABEL,
  type StackAddress,
} from '../../cluster/gpus/stack/components.js';
import { asksFor, CONFLICT, findRecord } from '../../cluster/gpus/stack/record.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { NVIDIA } from '../../cluster/gpus/vendors/index.js';
import { podsOf } from '../../cluster/workloads/daemon-sets.js';
import { isObserved, Revisions } from '../../cluster/workloads/revisions.js';
import type { Attempt } from '../../ops/activity.js';
import { createIfAbsent } from '../../ops/converge.js';
import { OURS } from '../../ops/ownership.js';
import { Held } from '../../runtime/held.js';
import type { Seen } from '../../runtime/wait.js';
import { readUpgrade } from '../plugin/upgrade-record.js';
import { finishUpgrade } from '../plugin/upgrade.js';
import { GpuWait } from '../plugin/wait.js';
import { movesToolkit, StackActor } from './actions.js';
import {
  decideStack,
  type PassStatus,
  type PlacedPart,
  type StackDecision,
  type StackSnapshot,
  type StackState,
} from './decide.js';
import { decidePlacement, fingerprintOf, type PlacementDecision } from './placement.js';
import { NOTHING_PRUNED } from './pruning-plan.js';
import { restartsOf } from './toolkit-plan.js';
import { writePart } from './write-part.js';

export function stackQueries(stack: StackAddress) {
  const { name, namespace } = stack;
  return {
    ...objectQueries(stack),
    nodes: { kind: Nodes },
    pods: { kind: Pods, namespace, labelSelector: `${STACK_LABEL}=${name}` },
    events: { kind: Events, namespace },
    runtimeClasses: { kind: RuntimeClasses },
    claims: claimsQuery,
    nodeModules: { kind: NodeModulesConfigs, optional: true },
  };
}

type Watched = Seen<ReturnType<typeof stackQueries>>;

/** A write that the server will not take. Other errors are the connection's, and are retried. */
function isRefusal(error: unknown): error is Failure {
  return (
    error instanceof Failure &&
    error.retry !== 'untilDeadline' &&
    error.reason !== 'Forbidden' &&
    !hasStatus(error, 401)
  );
}

/**
 * One pass makes a cluster equal to a spec as far as it can without waiting. Deploying and keeping both repeat it.
 * It observes and acts; `decidePlacement` and `decideStack` decide.
 */
export class Reconciler {
  private state: StackState = { ...NOTHING_PRUNED, fault: new Held() };
  private readonly actor: StackActor;
  private readonly logs: PluginLogs;
  private readonly fingerprints = new Map<string, string>();
  private readonly revisions = new Map<string, Revisions>();
  private plugin: { key: string; wait: GpuWait } | undefined;
  private monitors = { exist: false, checkedAt: 0 };

  constructor(
    private readonly attempt: Attempt,
    private readonly stack: StackAddress,
    /** How long a fault must last to be an error. Only a caller that gives up on one needs to be sure. */
    private readonly confirmMs: number,
    checkUnused = () => Promise.resolve(),
  ) {
    this.actor = new StackActor(attempt, stack.name, checkUnused);
    this.logs = new PluginLogs(attempt);
  }

  async pass(spec: StackSpec, watched: Watched, wake: () => void): Promise<PassStatus> {
    const facts = { ...watched, claims: parseClaims(watched.claims[0]), hasMonitors: await this.haveMonitors() };
    const placement = await this.place(spec, decidePlacement(spec, facts, this.fingerprints), watched.nodes);
    if ('stopped' in placement) {
      await this.releaseLock();
      return placement.stopped;
    }

    const snapshot = await this.observe(spec, placement.placed, watched);
    const decision = decideStack(spec, snapshot, this.state, this.confirmMs);
    await this.act(spec, snapshot, decision, wake);

    const toolkit = snapshot.placed.find(({ component, kind }) => component === 'toolkit' && kind === DaemonSets);
    const restarts = restartsOf(spec.name, toolkit?.live as DaemonSet | undefined, watched.nodes);
    const isProgressing = decision.status.state === 'Progressing' && !decision.status.outdatedNodes;
    if (!movesToolkit(decision.actions)) await this.actor.lock.keepDuring(isProgressing ? restarts : undefined);
    return decision.status;
  }

  /** For a caller that stops in the middle of a restart. */
  releaseLock(): Promise<void> {
    return this.actor.lock.release();
  }

  /** Writes what is missing or has drifted, and stops at a conflict or at the first object that is refused. */
  private async place(
    spec: StackSpec,
    decision: PlacementDecision,
    nodes: Node[],
  ): Promise<{ placed: PlacedPart[] } | { stopped: PassStatus }> {
    const { attempt } = this;
    const conflicting = (message: string) => ({
      stopped: { state: 'Errored', reason: CONFLICT, waitReason: 'Change', message } as const,
    });
    if ('conflict' in decision) return conflicting(decision.conflict);
    if (decision.mustClaim) {
      await this.requireRecorded(spec);
      const overlap = await claimNodes(attempt, spec, nodes);
      if (overlap) return conflicting(overlap);
    }
    if (decision.mustCreateClass) {
      await this.requireRecorded(spec);
      await createIfAbsent(attempt, RuntimeClasses, {
        metadata: { name: RUNTIME_CLASS, labels: OURS },
        handler: RUNTIME_CLASS,
      });
    }

    const ownNodes = nodes.filter((node) => selects(spec, node));
    const placed: PlacedPart[] = [];
    for (const { part, preparation, seen, isCurrent } of decision.parts) {
      if (!isCurrent) await this.requireRecorded(spec);
      if (preparation) await this.actor.act([preparation]);
      try {
        placed.push({ ...part, live: seen && isCurrent ? seen : await this.write(part, seen, ownNodes) });
      } catch (error) {
        if (!isRefusal(error)) throw error;
        return {
          stopped: {
            state: 'Errored',
            reason: reasonOf(part),
            waitReason: 'Change',
            message: error.message,
            refusal: error,
          },
        };
      }
    }
    return { placed };
  }

  /** Returns the watch's own copy if nothing had to change. */
  private async write(part: Part, seen: KubeObject | undefined, nodes: Node[]): Promise<KubeObject> {
    const written = await writePart(this.attempt, part, nodes, this.actor.lock);
    const fingerprint = fingerprintOf(part, written);
    this.fingerprints.set(keyOfPart(part), fingerprint);
    return seen && fingerprintOf(part, seen) === fingerprint ? seen : written;
  }

  private async observe(spec: StackSpec, placed: PlacedPart[], watched: Watched): Promise<StackSnapshot> {
    const { dryRun, startedAtInCluster: freshSince, kube } = this.attempt;
    const revisions = new Map<string, (pod: Pod) => boolean>();
    let plugin: StackSnapshot['plugin'];
    for (const { live, component } of dryRun ? [] : placed) {
      const daemonSet = watched.daemonSets.find((one) => one === live);
      if (!daemonSet || !isObserved(daemonSet)) continue;
      const uid = uidOf(daemonSet);
      const pods = podsOf(daemonSet, watched.pods);
      if (component === 'device-plugin') {
        plugin = await this.observePlugin(spec, daemonSet, { ...watched, pods });
        revisions.set(uid, plugin.snapshot.isCurrent);
      } else {
        const known = this.revisions.get(uid) ?? new Revisions(kube);
        this.revisions.set(uid, known);
        revisions.set(uid, await known.isCurrentOf(daemonSet, pods));
      }
    }
    const existing = livePartsOf(spec, watched);
    return {
      ...watched,
      placed,
      existing,
      revisions,
      plugin,
      freshSince,
      logOf: (pod) => this.logs.get(pod),
      dryRun,
      now: kube.now(),
    };
  }

  private async observePlugin({ devicePlugin }: StackSpec, daemonSet: DaemonSet, watched: Watched) {
    const key = canonical([daemonSet.metadata.uid, daemonSet.metadata.generation, devicePlugin]);
    if (this.plugin?.key !== key) this.plugin = { key, wait: new GpuWait(this.attempt, daemonSet, true) };
    const { wait } = this.plugin;
    const goal = wait.goal(NVIDIA, { minNodes: 1, gpusPerNode: devicePlugin?.gpusPerNode ?? 1 });
    return { goal, snapshot: await wait.observe(watched), state: wait.state };
  }

  private async act(
    spec: StackSpec,
    { plugin }: StackSnapshot,
    decision: StackDecision,
    wake: () => void,
  ): Promise<void> {
    if (decision.prunes) await this.requireRecorded(spec);
    await this.actor.act(decision.actions);
    this.state = decision.state;
    if (decision.readLog) this.logs.refresh([decision.readLog], wake);
    if (!plugin || !decision.plugin) return;
    await this.plugin?.wait.act(plugin.snapshot, decision.plugin, wake);
    const daemonSet = plugin.snapshot.plugin;
    const isDone = 'done' in decision.plugin.verdict && !decision.isPartial;
    if (isDone && readUpgrade(daemonSet)) await finishUpgrade(this.attempt, daemonSet);
  }

  /** A watch can lag behind a deploy or a removal, so a write first checks that the record still asks for it. */
  private async requireRecorded(spec: StackSpec): Promise<void> {
    const { dryRun, kube } = this.attempt;
    if (dryRun || asksFor(await findRecord(kube, this.stack), spec)) return;
    throw new Failure('Conflict', 'RecordChanged', `The record of ${spec.name} is changing`, {
      retry: 'untilDeadline',
    });
  }

  private async haveMonitors(): Promise<boolean> {
    if (!this.monitors.exist && Date.now() - this.monitors.checkedAt > absentKindRecheckMs(this.attempt.pace)) {
      const exist = await this.attempt.kube.serves(objectQueries(this.stack).serviceMonitors);
      this.monitors = { exist, checkedAt: Date.now() };
    }
    return this.monitors.exist;
  }
}
