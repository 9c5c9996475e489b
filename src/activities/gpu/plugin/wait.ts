import { z } from 'zod';
import { Failure } from '../../../contracts/failures.js';
import { canonical, few } from '../../../contracts/text.js';
import {
  type DaemonSet,
  DaemonSets,
  Events,
  fullName,
  nameOf,
  type Node,
  Nodes,
  type Pod,
  Pods,
  RuntimeClasses,
} from '../../../kube/objects.js';
import { CensusTaker, SLICES_QUERY } from '../../cluster/gpus/census.js';
import { OPERATOR_QUERIES, OperatorPods } from '../../cluster/gpus/diagnose/operator.js';
import { PluginLogs } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { type DraIndex, NO_DRA } from '../../cluster/gpus/dra.js';
import { findConcerns } from '../../cluster/gpus/gpu-nodes.js';
import { sharingOf, unknownSharing } from '../../cluster/gpus/sharing.js';
import type { Vendor } from '../../cluster/gpus/vendors/index.js';
import { podQuery, podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { isObserved, Revisions } from '../../cluster/workloads/revisions.js';
import type { Attempt } from '../../ops/activity.js';
import { NodeTurns } from '../../ops/node-by-node.js';
import { Held } from '../../runtime/held.js';
import { defineState } from '../../runtime/saved-state.js';
import { type Seen, waitUntil } from '../../runtime/wait.js';
import {
  decideGpus,
  type GpuDecision,
  type GpuGoal,
  type GpuNode,
  type GpuSnapshot,
  type GpuWaitState,
} from './decide.js';
import { driverPodsQuery } from './dra-nodes.js';
import { RESTARTS_STATE } from './idle-restarts.js';
import { readInFlight, readUpgrade, type UpgradeRecord, withRecord } from './upgrade-record.js';

export const IN_FLIGHT_STATE = defineState('inFlight', z.record(z.string(), z.literal(true)));

function queriesFor(plugin: DaemonSet) {
  return {
    nodes: { kind: Nodes },
    daemonSets: { kind: DaemonSets },
    pods: podQuery(plugin),
    events: { kind: Events, namespace: plugin.metadata.namespace },
    runtimeClasses: { kind: RuntimeClasses },
  };
}

type Watched = Seen<ReturnType<typeof queriesFor>>;

/** Fails if the GPUs that come could be another run's doing. Another tool may change its own plugin. */
export function requireUnchanged(plugin: DaemonSet, live: DaemonSet | undefined, isOurs: boolean): DaemonSet {
  const isSame = live?.metadata.uid === plugin.metadata.uid;
  if (live && isSame && (!isOurs || canonical(podSpecOf(live)) === canonical(podSpecOf(plugin)))) return live;
  const what = isSame ? 'changed' : 'deleted';
  const message = `Someone else ${what} ${fullName(plugin.metadata)} during the wait. Find out who, then run again`;
  throw new Failure('Conflict', 'PluginChanged', message);
}

/** Observes and acts for `decideGpus`. For our own plugin, that also drives the upgrade. */
export class GpuWait {
  /** Only `act` changes it. */
  state: GpuWaitState;
  private readonly logs: PluginLogs;
  private readonly revisions: Revisions;
  private readonly turns: NodeTurns;

  constructor(
    private readonly attempt: Attempt,
    private readonly plugin: DaemonSet,
    private readonly isOurs: boolean,
  ) {
    this.logs = new PluginLogs(attempt);
    this.revisions = new Revisions(attempt.kube);
    this.turns = new NodeTurns(attempt, 'the plugin');
    const recorded = ((isOurs && readInFlight(plugin)) || []).map((mark) => [mark, true] as const);
    this.state = {
      record: isOurs ? readUpgrade(plugin) : undefined,
      inFlight: { ...Object.fromEntries(recorded), ...attempt.state.get(IN_FLIGHT_STATE, {}) },
      restarts: attempt.state.get(RESTARTS_STATE, {}),
      deleted: new Set(),
      running: new Held(),
      oldCounts: new Map(),
      causes: new Map(),
      idle: new Held(),
      fault: new Held(),
    };
  }

  goal(vendor: Vendor, wanted: Pick<GpuGoal, 'minNodes' | 'newNodes' | 'gpusPerNode' | 'within'>): GpuGoal {
    const { isOurs, plugin, attempt } = this;
    const sharing = isOurs ? { ...sharingOf(plugin.spec.template), vendor } : unknownSharing(vendor);
    return { ...wanted, isOurs, sharing, timeoutMs: attempt.deadline.timeoutMs };
  }

  async observe(watched: Watched, draOn: DraIndex = NO_DRA, driverPods: Pod[] = []): Promise<GpuSnapshot> {
    const live = watched.daemonSets.find(({ metadata }) => metadata.uid === this.plugin.metadata.uid);
    const plugin = requireUnchanged(this.plugin, live, this.isOurs);
    const needsRevision = this.isOurs && isObserved(plugin);
    return {
      ...watched,
      plugin,
      draOn,
      driverPods,
      isCurrent: needsRevision ? await this.revisions.isCurrentOf(plugin, watched.pods) : () => true,
      logOf: (pod) => this.logs.get(pod),
      now: this.attempt.kube.now(),
      freshSince: this.attempt.startedAtInCluster,
    };
  }

  async act({ plugin }: GpuSnapshot, decision: GpuDecision, wake: () => void): Promise<void> {
    const { writer, report, state: saved } = this.attempt;
    const { record, inFlight, restarts } = decision.state;
    const takesDown = Object.keys(inFlight).some((mark) => !(mark in this.state.inFlight));
    if (record && (record !== this.state.record || takesDown))
      await this.saveRecord(plugin, record, Object.keys(inFlight));
    // These hold even if a deletion fails, since it may have taken effect.
    this.state = { ...this.state, record, inFlight, restarts };
    saved.set(IN_FLIGHT_STATE, inFlight);
    saved.set(RESTARTS_STATE, restarts);
    this.turns.update(decision.window);

    await writer.delete(Pods, decision.replace, { detail: 'replaced by the new revision' });
    const idlePods = decision.restart.map(({ pod }) => pod);
    await writer.delete(Pods, idlePods, { detail: 'restarted, because it found no GPU when it started' });
    if (idlePods.length > 0) {
      const names = few(decision.restart.map(({ node }) => nameOf(node)));
      report.warn(`Restarted the plugin on ${names}. The plugin found no GPU, and may have started before the driver`);
    }
    if (decision.warning) this.attempt.gaps.unchecked(decision.warning);
    this.logs.refresh(decision.readLogs, wake);
    this.state = decision.state;
  }

  /** It goes to the DaemonSet before any pod is deleted, so that a later attempt, shift or run knows of it too. */
  private async saveRecord(seen: DaemonSet, record: UpgradeRecord, inFlight: string[]): Promise<void> {
    const { kube, writer } = this.attempt;
    await writer.retryConflicts(async (isRetry) => {
      const live = isRetry ? requireUnchanged(seen, await kube.find(DaemonSets, seen.metadata), true) : seen;
      const { annotations } = withRecord(live, record, inFlight).metadata;
      await writer.bookkeep('record', (client) =>
        client.patch(DaemonSets, live.metadata, { metadata: { annotations } }),
      );
    });
  }
}

export interface Wanted extends Pick<GpuGoal, 'minNodes' | 'newNodes' | 'gpusPerNode'> {
  vendor: Vendor;
  within: (node: Node) => boolean;
  /** The vendor's DRA drivers, if the cluster uses DRA. */
  drivers: DaemonSet[] | undefined;
  /** The user gave no timeout. */
  followsDriver: boolean;
}

/** The GPU Operator's driver may take twenty minutes to load. The step's own time begins when none is loading. */
export function followDriver(
  { deadline }: Attempt,
  operator: OperatorPods,
  nodes: Node[],
  wanted: Pick<Wanted, 'followsDriver' | 'within'>,
) {
  if (!wanted.followsDriver || !nodes.some((node) => wanted.within(node) && operator.isLoadingOn(node))) return {};
  deadline.renew();
  return { recheckMs: deadline.timeoutMs / 4 };
}

export interface GpuOutcome {
  /** The nodes that have their GPUs. */
  gpuNodes: GpuNode[];
  /** What is wrong with any GPU node. */
  concerns: string[];
}

/** Waits until enough nodes have allocatable GPUs from this plugin. */
export function waitForGpus(
  attempt: Attempt,
  { plugin, isOurs, vendor, drivers, ...wanted }: Wanted & { plugin: DaemonSet; isOurs: boolean },
): Promise<GpuOutcome> {
  const wait = new GpuWait(attempt, plugin, isOurs);
  const taker = new CensusTaker(attempt);
  const goal = wait.goal(vendor, wanted);
  const queries = {
    ...queriesFor(plugin),
    resourceSlices: drivers && SLICES_QUERY,
    driverPods: driverPodsQuery(drivers),
    ofPolicy: isOurs ? undefined : OPERATOR_QUERIES.ofPolicy,
    ofDrivers: isOurs ? undefined : OPERATOR_QUERIES.ofDrivers,
  };
  return waitUntil(attempt, queries, async (watched, wake) => {
    const census = await taker.take(watched);
    const snapshot = await wait.observe(watched, census.draOn, watched.driverPods);
    const operator = new OperatorPods([...watched.ofPolicy, ...watched.ofDrivers], snapshot.now);
    const decision = decideGpus(goal, { ...snapshot, operator: isOurs ? undefined : operator }, wait.state);
    await wait.act(snapshot, decision, wake);
    const { verdict } = decision;
    if (!('done' in verdict)) return { ...followDriver(attempt, operator, watched.nodes, wanted), ...verdict };
    const concerns = findConcerns(watched.nodes.filter(wanted.within), census, { ...goal, plugin });
    return { done: { gpuNodes: verdict.done, concerns } };
  });
}
