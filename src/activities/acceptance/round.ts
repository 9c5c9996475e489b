// One round: a pod on every node, all at once. A result is on its Node before its pod goes, so nothing runs twice.
import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { TEST_DEFAULTS } from '../../contracts/acceptance.js';
import { formatMs, toMs } from '../../contracts/duration.js';
import { few, plural } from '../../contracts/text.js';
import {
  type Event,
  Events,
  isFinished,
  nameOf,
  type Node,
  Nodes,
  type Pod,
  Pods,
  ResourceClaimTemplates,
} from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { claimTemplateFor, targetOn } from '../cluster/gpus/test-target.js';
import { isHeldBy, type RoundResult, writeState } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { indexEvents } from '../ops/events.js';
import { pickEvidence, quote } from '../ops/evidence.js';
import { nodeMark } from '../ops/node-by-node.js';
import { describeProblem, explainPod } from '../ops/pod-problem.js';
import { clearPods, unlessExists } from '../ops/task-pods.js';
import { defineState } from '../runtime/saved-state.js';
import { TIMINGS } from '../runtime/timings.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { groupsOf, recordIn, testInput } from './groups.js';
import { needsRound, planRound } from './pairing.js';
import { parseResults, usesTcp, withPartner } from './results.js';
import { hasPartner, type Rank, TestPods } from './test-pod.js';

/** The default image has about 10 GB. */
const START_MS = toMs('20m');
const LOG_BYTES = 2 ** 22;
const LOG_TRIES = 3;

const runMsOf = ({ test }: z.infer<typeof testInput>) => toMs(test?.timeout ?? TEST_DEFAULTS.timeout);

const input = testInput
  .extend({ round: z.int() })
  .transform((given) => ({ ...given, timeout: `${2 * START_MS + runMsOf(given) + toMs(given.timeout)}ms` }));

type Input = z.infer<typeof input>;

/** `teams` has the nodes' marks. `since` is when each pod was first seen, and when a team's pods all ran. */
export const ROUND_STATE = defineState(
  'round',
  z.object({ teams: z.array(z.array(z.string())).optional(), since: z.record(z.string(), z.number()) }),
);

/** The kubelet also reports a container that never ran as terminated. */
function hasRun(pod: Pod | undefined): boolean {
  const { running, terminated } = pod?.status?.containerStatuses?.[0]?.state ?? {};
  return Boolean(
    running ?? (terminated && !['StartError', 'ContainerStatusUnknown'].includes(terminated.reason ?? '')),
  );
}

class Round {
  private readonly since: Record<string, number>;
  /** Pods and claim templates that this attempt has created. */
  private readonly created = new Set<string>();
  private readonly logTries = new Map<string, number>();
  private podsByName = new Map<string, Pod>();
  private eventsOf: (pod: Pod) => Event[] = () => [];

  constructor(
    private readonly attempt: Attempt,
    private readonly options: Input,
    private readonly pods: TestPods,
    private readonly teams: Set<Node[]>,
  ) {
    this.since = attempt.state.get(ROUND_STATE, { since: {} }).since;
  }

  async advance(pods: Pod[], events: Event[]): Promise<Verdict<undefined>> {
    this.podsByName = new Map(pods.map((pod) => [nameOf(pod), pod]));
    this.eventsOf = indexEvents(events);
    const waits: string[] = [];
    await inParallel([...this.teams], async (team) => {
      const wait = await this.follow(team);
      if (wait) waits.push(`${team.map(nameOf).join(' and ')} (${wait})`);
      else this.teams.delete(team);
    });
    if (this.teams.size === 0) return { done: undefined };
    return { waitReason: 'GpuTest', waitingFor: `round ${this.options.round} on ${few(waits)}`, recheckMs: 250 };
  }

  private podName(node: Node): string {
    return this.pods.tasks.nameFor('speed', nameOf(node));
  }

  private podOf(node: Node): Pod | undefined {
    return this.podsByName.get(this.podName(node));
  }

  private ageMs(key: string): number {
    const now = this.attempt.kube.now();
    return now - (this.since[key] ??= now);
  }

  /** Returns what the team waits for, or nothing once its results are recorded. */
  private async follow(team: Node[]): Promise<string | undefined> {
    const [first, second] = team as [Node, Node?];
    const start = await this.start(first, { size: team.length });
    if (start.wait) return start.wait;
    const leader = this.podOf(first);
    const master =
      start.error || (leader && isFinished(leader) && leader.status?.phase !== 'Succeeded')
        ? undefined
        : leader?.status?.podIP;
    // Without a leader, the second node can still test itself.
    const other = second && (await this.start(second, { size: master ? 2 : 1, master }));
    if (other?.wait) return other.wait;

    const errors = [start.error, other?.error];
    const running = team.filter((node, index) => !errors[index] && !isFinished(this.podOf(node) as Pod));
    const isAbandoned =
      other?.error !== undefined && running.length > 0 && this.ageMs(`a${nodeMark(first)}`) > TIMINGS.reportDelayMs;
    if (running.length > 0 && !isAbandoned && this.ageMs(`r${nodeMark(first)}`) < runMsOf(this.options))
      return 'it runs';
    return this.record(team, errors);
  }

  /** Neither `wait` nor `error` once the pod's container has run. */
  private async start(node: Node, rank: Rank): Promise<{ wait?: string; error?: string }> {
    const [name, pod] = [this.podName(node), this.podOf(node)];
    if (!pod) {
      if (nodeMark(node) in this.since) return { error: 'someone deleted its test pod' };
      await this.createOnce(name, (client) => client.create(Pods, this.pods.manifest(name, node, rank)));
      return this.ageMs(`c${nodeMark(node)}`) < START_MS
        ? { wait: 'its pod is being created' }
        : { error: 'its test pod is gone' };
    }
    const ageMs = this.ageMs(nodeMark(node));
    if (hasRun(pod)) return {};
    const { deviceClass, count } = targetOn(node, this.pods.census);
    if (deviceClass)
      await this.createOnce(`${name}/claim`, (client) =>
        client.create(ResourceClaimTemplates, claimTemplateFor(pod, deviceClass, count)),
      );
    const problem = explainPod(pod, this.eventsOf(pod));
    const { message } = pod.status?.containerStatuses?.[0]?.state?.terminated ?? pod.status ?? {};
    if (isFinished(pod)) return { error: quote(`its test pod did not start: ${message}`) };
    const isLate = ageMs > (problem?.cause === 'Unschedulable' ? TIMINGS.reportDelayMs : START_MS);
    const detail = describeProblem(problem);
    return problem?.isFinal || isLate ? { error: `its test pod did not start: ${detail}` } : { wait: detail };
  }

  private async createOnce(key: string, create: (client: KubeWriter) => Promise<unknown>): Promise<void> {
    if (!this.created.has(key)) await unlessExists(this.attempt.writer.bookkeep('task pod', create));
    this.created.add(key);
  }

  /** A user's output may hold secrets, so only the built-in test is quoted. */
  private errorOf(pod: Pod, log: string, unreadable: number): string | undefined {
    if (!isFinished(pod)) return `the test did not end within ${formatMs(runMsOf(this.options))}`;
    const { exitCode, reason } = pod.status?.containerStatuses?.[0]?.state?.terminated ?? {};
    if (pod.status?.phase === 'Succeeded')
      return unreadable > 0
        ? `the test printed ${plural(unreadable, 'slipway-result line')} that cannot be read`
        : undefined;
    return `the test ended with exit code ${exitCode} (${(this.pods.isBuiltIn && pickEvidence(log)) || reason})`;
  }

  private async read(node: Node, error: string | undefined): Promise<Omit<RoundResult, 'round'> | undefined> {
    const pod = this.podOf(node);
    if (error || !pod) return { figures: {}, error, isVoid: true };
    const log = await this.attempt.kube.log(pod.metadata, { limitBytes: LOG_BYTES });
    if (log === undefined) {
      const tries = (this.logTries.get(nameOf(pod)) ?? 0) + 1;
      this.logTries.set(nameOf(pod), tries);
      return tries < LOG_TRIES
        ? undefined
        : { figures: {}, error: "the API cannot read its test pod's log", isVoid: true };
    }
    const { figures, unreadable } = parseResults(log);
    return { figures, error: this.errorOf(pod, log, unreadable), usesTcp: usesTcp(log) || undefined };
  }

  private async record(team: Node[], errors: (string | undefined)[]): Promise<string | undefined> {
    const { id, round } = this.options;
    const read = await Promise.all(team.map((node, index) => this.read(node, errors[index])));
    const results = read.filter((result) => result !== undefined);
    if (results.length < team.length) return 'its log';
    const pods = team.flatMap((node) => this.podOf(node) ?? []);
    const haveMet = team.length === 2 && results.every(({ isVoid }) => !isVoid) && pods.every(hasPartner);
    await writeState(this.attempt, team, (node) => {
      const index = team.findIndex((one) => nameOf(one) === nameOf(node));
      const [record, own, partner] = [recordIn(node, id), results[index], haveMet ? team[1 - index] : undefined];
      if (!record || !own || record.results.some((result) => result.round === round)) return {};
      const figures = withPartner(own.figures, partner && results[1 - index]?.figures);
      const result = { ...own, round, figures, partner: partner && nameOf(partner) };
      return { acceptance: { ...record, results: [...record.results, result] } };
    });
    await this.pods.tasks.remove(pods);
    return undefined;
  }
}

/** The plan is saved, since a node that vanishes would change every pair. */
function teamsOf(attempt: Attempt, nodes: Node[], options: Input): Node[][] {
  const { id, round } = options;
  const saved = attempt.state.get(ROUND_STATE, { since: {} });
  const markOf = ({ name }: { name: string }) => nodeMark({ metadata: { name } });
  // Someone who has uncordoned a node wants it back.
  const held = nodes.filter((node) => isHeldBy(node, attempt.run.mark));
  const byMark = new Map(held.map((node) => [nodeMark(node), node]));
  saved.teams ??= groupsOf(nodes, options, round)
    .filter(({ scores }) => needsRound(scores, round))
    .flatMap(({ scores }) => planRound(scores, round, id).map((team) => team.map(markOf)));
  const lacksResult = (node: Node) => recordIn(node, id)?.results.every((result) => result.round !== round);
  return saved.teams
    .map((marks) => marks.flatMap((mark) => byMark.get(mark) ?? []))
    .filter((team) => team.some(lacksResult));
}

export const runRound = defineActivity(input, async (attempt, options) => {
  const { kube } = attempt;
  const [nodes, pods] = await Promise.all([kube.list({ kind: Nodes }), TestPods.of(attempt, options)]);
  const teams = teamsOf(attempt, nodes, options);
  await attempt.checkpoint();
  await pods.tasks.removeLeftovers();
  const round = new Round(attempt, options, pods, new Set(teams));
  const events = { kind: Events, namespace: pods.tasks.namespace, fieldSelector: 'involvedObject.kind=Pod' };
  await waitUntil(attempt, { pods: pods.tasks.query, events }, (seen) => round.advance(seen.pods, seen.events));
  await clearPods(attempt, pods.tasks.query);

  const groups = groupsOf(await kube.list({ kind: Nodes }), options);
  const members = groups.flatMap(({ scores }) => scores.members);
  const cleared = groups.flatMap(({ scores }) => scores.members.filter(scores.isCleared));
  return {
    summary: `${cleared.length} of ${plural(members.length, 'node')} keep up with their peers`,
    needsMore: groups.some(({ scores }) => needsRound(scores, options.round + 1)),
  };
});
