// Chooses the nodes of a test, and keeps jobs off them until their verdicts.
import { z } from 'zod';
import { ENOUGH_PEERS, type VerdictRow } from '../../contracts/acceptance.js';
import { Failure } from '../../contracts/failures.js';
import { nodeChoice } from '../../contracts/selectors.js';
import { few, groupBy, plural } from '../../contracts/text.js';
import { fullNameOf, isCordoned, isNodeReady, nameOf, type Node, Nodes, Pods } from '../../kube/objects.js';
import { findHolders } from '../cluster/gpus/holders.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { findNeighbourWork } from '../cluster/nodes/neighbours.js';
import { readSigns } from '../cluster/nodes/signs.js';
import { type AcceptanceRecord, rejectionOf, stateOf } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { TASK_LABEL } from '../ops/writer.js';
import { ACCEPTANCE, firstLabel, groupOf, RACK_LABELS, recordIn, testInput } from './groups.js';
import { letGo } from './let-go.js';
import { TestPods } from './test-pod.js';
import type { Verdict } from './verdicts.js';

const input = testInput.extend({
  ...nodeChoice,
  /** Adds idle nodes to a group that is too small. A node that was rejected always gets them. */
  borrows: z.boolean().optional(),
  /** Only so many idle nodes of one group, with the oldest verdicts. */
  sample: z.int().optional(),
  /** A node that an earlier test has cordoned returns if it passes. */
  reopens: z.boolean().optional(),
});

type Input = z.infer<typeof input>;

/** The GPU pods on each node. */
async function findJobs(attempt: Attempt): Promise<Map<string, string>> {
  const keep = ({ metadata }: { metadata: { labels?: object } }) => !(TASK_LABEL in (metadata.labels ?? {}));
  const holders = await findHolders(attempt, { keep });
  const byNode = groupBy(holders.pods, ({ spec }) => spec?.nodeName ?? '');
  return new Map([...byNode].map(([node, pods]) => [node, few(pods.map(fullNameOf))]));
}

const inUse = (name: string, jobs: string): VerdictRow => ({
  name,
  verdict: 'busy',
  detail: `its GPUs are in use, by ${jobs}`,
});

/** Returns what says why a node cannot be tested now. */
async function readObstacles(attempt: Attempt, nodes: readonly Node[], pods: TestPods, claims: NodeClaims) {
  const [jobs, signs, held] = await Promise.all([
    findJobs(attempt),
    readSigns(attempt.kube),
    claims.findAllHeld(nodes),
  ]);
  const ofOthers = new Set(held.map(nameOf));
  return (node: Node): Verdict | undefined => {
    const name = nameOf(node);
    const [job, other, mismatch] = [jobs.get(name), findNeighbourWork(node, signs), pods.whyNotFor(node)];
    if (job) return inUse(name, job);
    if (ofOthers.has(name)) return { name, verdict: 'busy', detail: claims.describeHolder(node) };
    if (other && !other.isOver) return { name, verdict: 'busy', detail: `it waits for ${other.waitingFor}` };
    if (!isNodeReady(node)) return { name, verdict: 'unproven', detail: 'it is not Ready' };
    if (pods.census.gpusOf(node) === 0) return { name, verdict: 'unproven', detail: 'it has no allocatable GPU' };
    return mismatch ? { name, verdict: 'unproven', detail: mismatch, lacksPeers: true } : undefined;
  };
}

/** The nodes to test. Those that an earlier attempt has taken come first, so that it takes no more. */
function choose(fit: Node[], chosen: Set<string>, options: Input, groupIn: (node: Node) => string) {
  const isTaken = (node: Node) => recordIn(node, options.id) !== undefined;
  const ageOf = (node: Node) => (isTaken(node) ? '' : `+${stateOf(node).acceptance?.at ?? ''}`);
  const spare = fit
    .filter((node) => isTaken(node) || !isCordoned(node))
    .sort((a, b) => Number(ageOf(a) > ageOf(b)) - Number(ageOf(a) < ageOf(b)));
  const isChosen = (node: Node) => chosen.has(nameOf(node));
  const [oldest] = spare.filter(isChosen);
  const subjects = options.sample
    ? spare.filter((node) => isChosen(node) && oldest && groupIn(node) === groupIn(oldest)).slice(0, options.sample)
    : fit.filter(isChosen);
  const borrowed = [...groupBy(subjects, groupIn)].flatMap(([group, members]) => {
    const missing = options.borrows || members.some(rejectionOf) ? Math.max(0, ENOUGH_PEERS - members.length) : 0;
    return spare.filter((node) => !isChosen(node) && groupIn(node) === group).slice(0, missing);
  });
  return { subjects, borrowed };
}

/** The run whose cordon this one may take over: a test that was terminated, or one that has rejected the node. */
function predecessorOf(node: Node, { reopens }: Input): string {
  const { acceptance, maintenance } = stateOf(node);
  const isOfMaintenance = maintenance !== undefined && maintenance.state !== 'done';
  return acceptance && !isOfMaintenance && (reopens ?? !acceptance.rejection) ? acceptance.run : '';
}

/** The nodes that the test of a terminated run has left cordoned. */
async function findAbandoned(nodes: readonly Node[], claims: NodeClaims, { id }: Input): Promise<Node[]> {
  const ofOthers = nodes.filter((node) => {
    const { isCordoned, claim, acceptance } = stateOf(node);
    return isCordoned && claim?.reason === ACCEPTANCE && acceptance?.isTesting && acceptance.id !== id;
  });
  const held = new Set(await claims.findAllHeld(ofOthers));
  return ofOthers.filter((node) => !held.has(node));
}

export const takeNodesToTest = defineActivity(input, async (attempt, options) => {
  const { kube, writer } = attempt;
  const { id, rackLabel } = options;
  const [named, all, pods] = await Promise.all([
    chooseNodes(kube, options),
    kube.list({ kind: Nodes }),
    TestPods.of(attempt, options),
  ]);
  const hasGpus = (node: Node) => pods.census.vendorOf(node) !== undefined;
  const chosen = new Set((options.nodes ? named : named.filter(hasGpus)).map(nameOf));
  if (chosen.size === 0 && !options.sample)
    throw new Failure('Unhealthy', 'NoGpus', 'No chosen node has GPUs. "slipway diagnose-gpu" says why');
  if (rackLabel && !named.some((node) => firstLabel(node, [rackLabel])))
    throw new Failure('InvalidInput', 'BadField', `rackLabel: no chosen node has the label ${rackLabel}`);

  const claims = new NodeClaims(attempt);
  const obstacleOn = await readObstacles(attempt, all, pods, claims);
  const groupIn = (node: Node) => groupOf(node, pods.census);
  const fit = all.filter((node) => !obstacleOn(node));
  const { subjects, borrowed } = choose(fit, chosen, options, groupIn);
  const isWanted = (node: Node) => chosen.has(nameOf(node)) && !options.sample;
  const untested = all.filter(isWanted).flatMap((node) => obstacleOn(node) ?? []);
  const [first] = subjects;
  // The server checks test.pod, the namespace and its Pod Security before any node is cordoned.
  if (first) await writer.preview.create(Pods, pods.manifest(pods.tasks.nameFor('speed'), first, { size: 1 }));
  const what = `${plural(subjects.length, 'node')}${borrowed.length > 0 ? `, beside ${few(borrowed.map(nameOf), 4)}` : ''}`;

  await attempt.requestCleanUp();
  await pods.tasks.removeLeftovers();
  const peers = new Set(borrowed.map(nameOf));
  function recordOf(node: Node): { acceptance: AcceptanceRecord } {
    const { at, accepted, failedTest } = stateOf(node).acceptance ?? {};
    const rack = firstLabel(node, rackLabel ? [rackLabel] : RACK_LABELS);
    const test = { id, run: attempt.run.mark, isTesting: true, isBorrowed: peers.has(nameOf(node)) || undefined };
    const kept = { at, accepted, ...(rejectionOf(node) && { rejection: rejectionOf(node), failedTest }) };
    return { acceptance: { ...test, ...kept, group: groupIn(node), rack, results: [] } };
  }
  const wanted = new Set([...subjects, ...borrowed]);
  const toTake = new Set([...wanted, ...(await findAbandoned(all, claims, options))]);
  const taken: Node[] = [];
  for (const [predecessor, nodes] of groupBy([...toTake], (node) => predecessorOf(node, options)))
    taken.push(...(await claims.take(nodes, ACCEPTANCE, { recordOf, predecessor, isVisit: true })));
  if (attempt.dryRun) return { summary: `A real run would test ${what}`, count: 0, untested };

  // A job may have landed just before a cordon.
  const jobs = await findJobs(attempt);
  const withRecord = (nodes: Node[]) => nodes.filter((node) => recordIn(node, id)).map(nameOf);
  const idle = new Set([...wanted].map(nameOf).filter((name) => !jobs.has(name)));
  const tested = new Set(withRecord(taken).filter((name) => idle.has(name)));
  const dropped = new Set(withRecord([...taken, ...all]).filter((name) => !tested.has(name)));
  await letGo(attempt, [...dropped], (record) => ({ ...record, id: '' }));
  for (const name of subjects.filter(isWanted).map(nameOf)) {
    const job = jobs.get(name);
    if (job) untested.push(inUse(name, job));
    else if (!tested.has(name))
      untested.push({ name, verdict: 'unproven', detail: 'someone has uncordoned or deleted it' });
  }
  return { summary: `Testing ${what}`, count: subjects.filter((node) => tested.has(nameOf(node))).length, untested };
});
