// Gives each node its verdict, and acts on it.
import { z } from 'zod';
import { acceptOptions, isRejected, verdictRow, VERDICTS } from '../../contracts/acceptance.js';
import { formatTime } from '../../contracts/duration.js';
import { MOST_NEEDS } from '../../contracts/notices.js';
import { repairSettings, resolveMaxFaulty } from '../../contracts/repair.js';
import { toPattern } from '../../contracts/taints.js';
import { clip, few, plural } from '../../contracts/text.js';
import { isCordoned, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { type Census, takeCensus } from '../cluster/gpus/census.js';
import { inspectNode } from '../cluster/gpus/health/inspect.js';
import { rdmaResourcesOf } from '../cluster/gpus/health/nics.js';
import { describeRefusal, returnToService, whyNotInService, whyUnverified } from '../cluster/nodes/gate.js';
import { NO_SIGNS } from '../cluster/nodes/signs.js';
import { type AcceptanceRecord, rejectionOf, stateOf } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { nodeMark } from '../ops/node-by-node.js';
import { type Group, groupsOf, keyOf, recordIn, testInput } from './groups.js';
import { letGo } from './let-go.js';
import { hadPartner } from './scores.js';
import { failedTestOf, findSlowRacks, findUnjudged, hasDipped, judge, spreadOf, type Verdict } from './verdicts.js';

/** Later rows have only their verdict, so that a result stays small at 5,000 nodes. */
const MOST_DETAILS = 200;

const input = testInput.extend({
  /** How many nodes were taken, without the borrowed ones. */
  count: z.int(),
  reopens: z.boolean().optional(),
  untested: z.array(verdictRow.extend({ lacksPeers: z.boolean().optional() })),
  taints: acceptOptions.taints,
  /** For a scheduled pass. */
  brake: z.strictObject({ maxFaulty: repairSettings.maxFaulty }).optional(),
});

type Input = z.infer<typeof input>;

const describe = ({ name, verdict, detail }: Verdict) =>
  `${name} ${verdict === 'failed' ? 'has' : 'is'} ${verdict}: ${detail}`;
const namesOf = (rows: readonly { name: string }[]) =>
  few(
    rows.map(({ name }) => name),
    10,
  );

function isFaulty(node: Node): boolean {
  const state = stateOf(node);
  return isCordoned(node) && Boolean(rejectionOf(node) ?? state.repair?.handedOver ?? whyUnverified(state));
}

/** So many slow nodes probably share a cause, which no cordon cures. */
function whyBraked(nodes: readonly Node[], gpuNodes: number, rejected: Verdict[], { brake }: Input) {
  const faulty = new Set([...nodes.filter(isFaulty).map(nameOf), ...rejected.map(({ name }) => name)]).size;
  const most = resolveMaxFaulty(brake?.maxFaulty, gpuNodes);
  if (!brake || rejected.length === 0 || faulty <= most) return undefined;
  return `${faulty} nodes are faulty or slow, and maxFaulty is ${most}. So these stay in service: ${namesOf(rejected)}`;
}

/** A node that was rejected may have got another fault since. */
function unlessRefused(row: Verdict, node: Node | undefined, census: Census): Verdict {
  if (row.verdict !== 'passed' || !node || !rejectionOf(node)) return row;
  const obstacle = whyNotInService(stateOf(node), node, inspectNode(node, [], census), 'verified', NO_SIGNS);
  return obstacle
    ? { name: row.name, verdict: 'unproven', detail: `it is fast again. ${describeRefusal(obstacle)}` }
    : row;
}

async function warnOfCordons({ kube, report }: Attempt, hasPassed: (node: Node) => boolean): Promise<void> {
  const names = (await kube.list({ kind: Nodes, keep: (node) => isCordoned(node) && hasPassed(node) })).map(nameOf);
  if (names.length > 0)
    report.warn(`Passed, but someone else set or needs the cordon of ${few(names)}. "slipway return-nodes" lifts it`);
}

function warnOfGaps({ gaps, report }: Attempt, nodes: readonly Node[], groups: Group[], id: string): string[] {
  for (const { name, scores } of groups) {
    const unjudged = findUnjudged(scores);
    if (unjudged.length > 0 && unjudged.length < scores.tests.length)
      gaps.unchecked(`With too few peers (${name}), nothing shows whether these are slow: ${namesOf(unjudged)}`);
    if (scores.tests.length > 0 && !scores.members.some(hadPartner))
      gaps.unchecked(`${namesOf(scores.members)} had no partner, so no network was tested`);
    const dipped = scores.members.filter((member) => scores.isCleared(member) && hasDipped(scores, member));
    if (dipped.length > 0) report.warn(`Slow in one round, and fast in another: ${namesOf(dipped)}`);
  }
  const fellBack = nodes.filter(
    (node) => rdmaResourcesOf(node).length > 0 && recordIn(node, id)?.results.some(({ usesTcp }) => usesTcp),
  );
  if (fellBack.length === 0) return [];
  return [
    `The test used TCP on ${few(fellBack.map(nameOf))}, so their RDMA NICs were not tested. Check the image's RDMA libraries, and test.pod`,
  ];
}

function summarise(rows: readonly Verdict[]): string {
  const others = VERDICTS.flatMap((verdict) => {
    const { length } = rows.filter((row) => row.verdict === verdict);
    return verdict !== 'passed' && length > 0 ? `${length} ${verdict}` : [];
  });
  const passed = rows.filter(({ verdict }) => verdict === 'passed').length;
  return [`${passed} of ${plural(rows.length, 'node')} passed the test of speed`, ...others].join(', ');
}

export const concludeAcceptance = defineActivity(input, async (attempt, options) => {
  const { id, taints } = options;
  const [nodes, census] = await Promise.all([attempt.kube.list({ kind: Nodes }), takeCensus(attempt)]);
  const groups = groupsOf(nodes, options);
  const byName = new Map(nodes.map((node) => [nameOf(node), node]));
  const all = groups.flatMap(({ scores }) =>
    scores.members.map((member) => unlessRefused(judge(scores, member), byName.get(member.name), census)),
  );
  const borrowed = new Set(nodes.filter((node) => recordIn(node, id)?.isBorrowed).map(nameOf));
  const rows = [...all.filter(({ name }) => !borrowed.has(name)), ...options.untested].sort(
    (a, b) => VERDICTS.indexOf(a.verdict) - VERDICTS.indexOf(b.verdict) || a.name.localeCompare(b.name),
  );
  const rejected = rows.filter(isRejected);
  const braked = whyBraked(nodes, nodes.filter(census.vendorOf).length, rejected, options);
  const verdicts = new Map(all.map((row) => [row.name, row]));

  const hasPassed = (node: Node) => verdicts.get(nameOf(node))?.verdict === 'passed' && !borrowed.has(nameOf(node));
  if (taints) {
    const gpusOf = (node: Node) => ({ usable: census.gpusOf(node) });
    const request = { grounds: 'gpusReady', taints: { remove: taints.map(toPattern) }, gpusOf } as const;
    const { refused } = await returnToService(attempt, nodes.filter(hasPassed), request);
    if (refused.size > 0)
      attempt.gaps.undone(`No longer Ready with their GPUs, so the taints stay: ${few(refused.keys())}`);
  }
  const at = formatTime(attempt.kube.now());
  function toRecord(record: AcceptanceRecord, node: Node): AcceptanceRecord {
    const row = verdicts.get(nameOf(node));
    const scores = groups.find(({ name }) => name === record.group)?.scores;
    if (!row || !scores) return record;
    if (isRejected(row) && !record.isBorrowed && !braked) {
      const failedTest = failedTestOf(scores, { ...record, name: row.name }, row);
      return { ...record, at, rejection: clip(describe(row), 600), failedTest };
    }
    // The next scheduled pass takes a borrowed node that seems slow first.
    if (row.verdict !== 'passed') return { ...record, at: record.isBorrowed ? undefined : at };
    const figures = Object.fromEntries(scores.tests.map(({ name, reference }) => [name, reference]));
    const accepted = scores.isSmall ? record.accepted : { key: keyOf(record.group, options), at, figures };
    return { ...record, at, accepted, rejection: undefined, failedTest: undefined };
  }
  await letGo(attempt, [...verdicts.keys()], toRecord);
  if (options.reopens) await warnOfCordons(attempt, hasPassed);
  const deleted = options.count + options.untested.length - rows.length;

  const slowPeers = all.filter((row) => borrowed.has(row.name) && isRejected(row));
  const slowRacks = groups.flatMap(({ scores }) => findSlowRacks(scores));
  function isExcused({ name, verdict, lacksPeers }: Verdict): boolean {
    const node = byName.get(name);
    if (!node || rejectionOf(node)) return false;
    // A node that waits at the gate needs its test.
    return verdict === 'busy' ? Boolean(options.reopens) || !isCordoned(node) : Boolean(lacksPeers);
  }
  const notPassed = rows.filter(({ verdict }) => verdict !== 'passed');
  const causes = (some: Verdict[]) => some.slice(0, 3).map(describe);
  const needs = (braked ? [] : rejected).slice(0, MOST_NEEDS).map((row) => ({
    node: row.name,
    cause: 'NodesRejected',
    message: `${describe(row)}. It stays cordoned. After the fix, run "slipway accept-nodes ${row.name}"`,
  }));
  return {
    summary: summarise(rows),
    attention: [
      ...warnOfGaps(attempt, nodes, groups, id),
      ...causes(slowPeers).map((cause) => `${cause}. It was only borrowed, so run "slipway accept-nodes" on it`),
      ...(braked ? [braked] : []),
    ],
    needs: options.brake ? needs : undefined,
    rounds: Math.max(
      0,
      ...groups.flatMap(({ scores }) => scores.members.map(({ results }) => results.at(-1)?.round ?? 0)),
    ),
    nodes: rows.map(({ name, verdict, lacksPeers, ...evidence }: Verdict, index) => ({
      name,
      verdict,
      ...(index < MOST_DETAILS && evidence),
    })),
    tests: groups.flatMap(({ name, scores }) =>
      scores.tests.map((test) => ({ group: name, ...spreadOf(scores, test) })),
    ),
    slowRacks,
    /** What the gate refuses, and what it lets through with a word. */
    refusals: [
      ...(deleted > 0 ? [`Someone has deleted ${plural(deleted, 'node')} during the test`] : []),
      ...slowRacks.slice(0, 3).map(({ detail }) => detail),
      ...causes(notPassed.filter((row) => !isExcused(row))),
    ],
    refusedMarks: notPassed.filter((row) => !isExcused(row)).map(({ name }) => nodeMark({ metadata: { name } })),
    doubts: causes(notPassed.filter(isExcused)),
  };
});
