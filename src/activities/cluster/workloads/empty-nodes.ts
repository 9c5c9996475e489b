import { z } from 'zod';
import { few } from '../../../contracts/text.js';
import { Budgets, DaemonSets, fullName, isCordoned, nameOf, type Pod, Pods, uidOf } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { nodeMark, NodeTurns } from '../../ops/node-by-node.js';
import { subjectOf } from '../../runtime/change-log.js';
import { defineState } from '../../runtime/saved-state.js';
import { type Seen, type Verdict, waitUntil } from '../../runtime/wait.js';
import { nodeQuery } from '../nodes/choose-nodes.js';
import { NodeClaims } from '../nodes/claims.js';
import { concludeDrain, decideDrain, type DrainDecision, type DrainSnapshot, type DrainState } from './drain-decide.js';
import { classifier, type DrainRules, podsOn } from './drain-plan.js';
import { Evictions } from './evictions.js';
import { describeJobs } from './jobs.js';
import { findNewest, isLatecomer, newestPods, placeOf } from './latecomers.js';
import { Attachments, readClaimVolumes } from './volumes.js';

/** Nodes are known by their marks. */
export const DRAIN_STATE = defineState(
  'drain',
  z.object({
    /** Fixed before the first cordon, so that a change of labels adds and drops no node. */
    chosen: z.array(z.string()).optional(),
    isCordoned: z.boolean().optional(),
    finished: z.array(z.string()),
    stopped: z.array(z.string()),
    newest: newestPods.optional(),
  }),
);

export type SavedDrain = z.infer<typeof DRAIN_STATE.schema>;
type Settings = DrainRules & { maxParallel: number };

function queriesFor(names: string[], { waitForVolumes }: Settings) {
  return {
    nodes: nodeQuery({ nodes: names }),
    pods: podsOn(names),
    budgets: { kind: Budgets },
    daemonSets: { kind: DaemonSets },
    attachments: { kind: Attachments, fieldSelector: waitForVolumes ? undefined : 'metadata.name=-' },
  };
}

/** Observes and acts for `decideDrain`, on nodes that the run has claimed. */
export class NodeEmptier {
  private readonly evictions: Evictions;
  private readonly turns: NodeTurns;
  private readonly claimVolumes = new Map<string, string>();
  private readonly refilled = new Set<string>();

  constructor(
    private readonly attempt: Attempt,
    private readonly names: string[],
    private readonly settings: Settings,
    private readonly saved: SavedDrain,
  ) {
    this.evictions = new Evictions(attempt, settings);
    this.turns = new NodeTurns(attempt, 'the drain');
  }

  /** Evicts until each node is empty, uncordoned or gone, a few nodes at a time. It stops at what `findObstacle` returns. */
  run(findObstacle?: (snapshot: DrainSnapshot) => string | undefined): Promise<string | undefined> {
    const { attempt, names, settings } = this;
    return waitUntil(attempt, queriesFor(names, settings), async (watched): Promise<Verdict<string | undefined>> => {
      const snapshot = await this.observe(watched);
      const obstacle = findObstacle?.(snapshot);
      if (obstacle) return { done: obstacle };
      const decision = decideDrain(settings, snapshot, this.state());
      await this.act(snapshot, decision);
      // What the server said of the evictions is part of the verdict.
      return decision.evict.length > 0 ? decideDrain(settings, snapshot, this.state()).verdict : decision.verdict;
    });
  }

  /** A watch can lag, so the last word is the server's. Returns the nodes that are cordoned and drained now. */
  async conclude() {
    const { attempt, names, settings, saved } = this;
    const { kube, report } = attempt;
    const [nodes, pods, daemonSets] = await Promise.all([
      kube.list(nodeQuery({ nodes: names })),
      kube.list(podsOn(names)),
      kube.list({ kind: DaemonSets }),
    ]);
    const state = this.state();
    const existing = new Set(nodes.map(nodeMark));
    const namesByMark = new Map(names.map((name) => [nodeMark({ metadata: { name } }), name]));
    const gone = (saved.chosen ?? []).filter((mark) => !existing.has(mark) && !state.finished.has(mark));
    const goneNames = gone.map((mark) => namesByMark.get(mark) ?? 'a chosen node');
    const workloads = await settings.reader?.withReplicas(pods);
    const snapshot = { nodes, pods, daemonSets, workloads, now: kube.now() };
    const { staying, reopened, failure } = concludeDrain(settings, snapshot, state, goneNames);
    for (const { pod, why } of staying) {
      report.skipped(subjectOf(Pods, pod), why);
      report.warn(
        `${fullName(pod.metadata)} arrived on ${pod.spec?.nodeName} after the cordon, and stays there: ${why}`,
      );
    }
    if (reopened.length > 0) {
      // Without the marks, a retry by signal can cordon them anew.
      await attempt.checkpoint();
      await new NodeClaims(attempt).release(reopened);
    }
    if (failure) throw failure;
    if (reopened.length > 0)
      report.warn(`No longer drained: someone uncordoned ${few(reopened.map(nameOf))} afterwards`);
    return nodes.filter(isCordoned);
  }

  private state(): DrainState {
    const { saved, evictions, refilled } = this;
    return {
      accepted: evictions.accepted,
      refused: evictions.refused,
      run: this.attempt.run.mark,
      finished: new Set(saved.finished),
      stopped: new Set(saved.stopped),
      newest: saved.newest ?? findNewest([]),
      refilled,
    };
  }

  private async observe(watched: Seen<ReturnType<typeof queriesFor>>): Promise<DrainSnapshot> {
    const { attempt, settings, claimVolumes } = this;
    const workloads = await settings.reader?.withReplicas(watched.pods);
    const facts = { daemonSets: watched.daemonSets, workloads, now: attempt.kube.now() };
    this.saved.newest ??= findNewest(watched.pods);
    if (settings.waitForVolumes) {
      const fateOf = classifier(settings, facts);
      const staying = watched.pods.filter((pod) => fateOf(pod) === 'leave' || this.isLatecomer(pod));
      await readClaimVolumes(attempt.kube, staying, claimVolumes);
    }
    return { ...watched, ...facts, claimVolumes, isQuiet: attempt.pace.isQuiet };
  }

  private async act(snapshot: DrainSnapshot, { window, finished, stopped, evict }: DrainDecision): Promise<void> {
    const { attempt, saved, evictions } = this;
    const { report } = attempt;
    saved.finished.push(...finished.map(nodeMark));
    saved.stopped.push(...stopped.map(nodeMark));
    if (stopped.length > 0) report.warn(`Someone uncordoned ${few(stopped.map(nameOf))}, so the drain stopped there`);
    const present = new Set(snapshot.nodes.map(nameOf));
    const gone = this.names.filter((name) => !present.has(name));
    if (gone.length > 0) report.warn(`The Node is gone: someone deleted ${few(gone)}`);
    this.turns.update(window);

    await evictions.evict(evict, snapshot.budgets);
    for (const pod of evict) {
      const place = placeOf(pod);
      if (place && this.isLatecomer(pod) && evictions.accepted.has(uidOf(pod))) this.refilled.add(place);
    }
  }

  private isLatecomer(pod: Pod): boolean {
    return this.saved.newest !== undefined && isLatecomer(pod, this.saved.newest);
  }
}

/** Drains one node that the run has claimed, and keeps the claim. With `stopsAtJobs`, it returns the jobs that it meets. */
export async function emptyClaimedNode(
  attempt: Attempt,
  name: string,
  rules: DrainRules,
  stopsAtJobs = false,
): Promise<string | undefined> {
  const saved = attempt.state.get(DRAIN_STATE, {
    chosen: [nodeMark({ metadata: { name } })],
    finished: [],
    stopped: [],
  });
  const emptier = new NodeEmptier(attempt, [name], { ...rules, maxParallel: 1 }, saved);
  function findJobs({ workloads }: DrainSnapshot): string | undefined {
    const jobs = stopsAtJobs ? (workloads?.jobsOn(name) ?? []) : [];
    return jobs.length > 0 ? describeJobs(jobs) : undefined;
  }
  const jobs = await emptier.run(findJobs);
  if (!jobs) await emptier.conclude();
  return jobs;
}
