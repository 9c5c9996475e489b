// Only repeated slow results name a node. Pure.
import { MOST_ROUNDS, type Spread, type VerdictRow } from '../../contracts/acceptance.js';
import { few, groupBy } from '../../contracts/text.js';
import type { RoundResult } from '../cluster/nodes/state.js';
import {
  hadPartner,
  hasSucceeded,
  type Member,
  own,
  resultsFor,
  scoreOf,
  type Scores,
  type Test,
  valueIn,
} from './scores.js';

const BINS = 20;
const MOST_OUTLIERS = 5;

/** With `lacksPeers`, nothing was wrong with the node, and nothing was there to compare it with. */
export type Verdict = VerdictRow & { lacksPeers?: boolean };

const rounded = (value: number) => Number(value.toPrecision(4));
const amount = (value: number, { unit }: Test) => `${rounded(value)} ${unit}`.trim();
const lastError = ({ results }: Member) => results.findLast(({ error }) => error)?.error;

/** The node's best figure in a test, beside its peers' figure. */
function evidenceOf(member: Member, test: Test) {
  const value = scoreOf(member, test);
  const best = resultsFor(member, test).find((result) => valueIn(result, test) === value);
  const { device } = own(best?.figures, test.name) ?? {};
  const { name, unit, reference } = test;
  return { test: name, device, value: rounded(value), reference: rounded(reference), unit };
}

function describeShortfall(member: Member, test: Test): string {
  const { value, device } = evidenceOf(member, test);
  if (value === 0) return `${test.name} gave no figure${lastError(member) ? `: ${lastError(member)}` : ''}`;
  const floor = test.limit > test.peerLimit ? `, and the floor is ${amount(test.limit, test)}` : '';
  return `${test.name}${device ? ` on ${device}` : ''} is ${amount(value, test)}. Its peers have ${amount(test.reference, test)}${floor}`;
}

function isToBlame(scores: Scores, member: Member, test: Test): boolean {
  const results = resultsFor(member, test);
  if (!test.isOfPair) {
    const figures = results.filter((result) => valueIn(result, test) > 0).length;
    return figures >= 2 || (figures === 0 && results.length >= MOST_ROUNDS && test.reference > 0);
  }
  function counts(result: RoundResult): boolean {
    const partner = scores.partnerOf(result);
    const limit = scores.isAcross(member, result) ? test.acrossLimit : test.limit;
    return partner !== undefined && scoreOf(partner, test) >= test.peerLimit && valueIn(result, test) < limit;
  }
  return results.filter(counts).length >= 2;
}

/** If the test has succeeded nowhere, the fault is more likely the test's. */
function alwaysFails(scores: Scores, member: Member): boolean {
  const ran = member.results.filter(({ isVoid }) => !isVoid);
  const isKnownToWork = scores.members.some(hasSucceeded) || scores.limits.stored !== undefined;
  const fair = ran.filter((result) => result.partner === undefined || hasSucceeded(scores.partnerOf(result) ?? member));
  return isKnownToWork && !hasSucceeded(member) && ran.length >= MOST_ROUNDS && fair.length >= 2;
}

/** The tests that neither peers, a floor nor a stored reference can judge. */
export function findUnjudged({ tests, isSmall, limits }: Scores): Test[] {
  return tests.filter(({ name }) => isSmall && !own(limits.floors, name) && !own(limits.stored, name));
}

function judgeCleared(scores: Scores, member: Member): Verdict {
  const { name } = member;
  const uplink = scores.slowUplinks.get(scores.rackOf(member));
  if (uplink) {
    const { test, value, reference } = uplink;
    const detail = `the uplink of the rack ${member.rack} is slow: ${test.name} is ${amount(value, test)}. Other racks have ${amount(reference, test)}`;
    const figures = { value: rounded(value), reference: rounded(reference), unit: test.unit };
    return { name, verdict: 'slow', test: test.name, ...figures, detail };
  }
  const unmet = Object.keys(scores.limits.floors ?? {}).filter((one) => !scores.tests.some(({ name }) => name === one));
  if (unmet.length > 0)
    return { name, verdict: 'unproven', detail: `no node gave a figure for ${few(unmet)}, which has a floor` };
  const [{ failedTest }, unjudged] = [member, findUnjudged(scores)];
  if (failedTest?.isOfPair && !hadPartner(member))
    return { name, verdict: 'unproven', detail: `it was rejected in ${failedTest.name}, which needs an idle partner` };
  if (unjudged.length === scores.tests.length || unjudged.some((test) => test.name === failedTest?.name))
    return {
      name,
      verdict: 'unproven',
      lacksPeers: true,
      detail: 'it has too few peers, no floor and no stored reference',
    };
  const shareIn = (test: Test) => scoreOf(member, test) / test.reference;
  return {
    name,
    verdict: 'passed',
    ...evidenceOf(
      member,
      scores.tests.reduce((a, b) => (shareIn(b) < shareIn(a) ? b : a)),
    ),
  };
}

export function judge(scores: Scores, member: Member): Verdict {
  if (scores.isCleared(member)) return judgeCleared(scores, member);
  const { name } = member;
  const short = scores.tests.filter((test) => scoreOf(member, test) < test.limit);
  const blamed = short.find((test) => isToBlame(scores, member, test));
  if (blamed) {
    const verdict = scoreOf(member, blamed) > 0 ? 'slow' : 'failed';
    return { name, verdict, ...evidenceOf(member, blamed), detail: describeShortfall(member, blamed) };
  }
  if (alwaysFails(scores, member)) return { name, verdict: 'failed', detail: lastError(member) };
  const doubt = short.find((test) => scoreOf(member, test) > 0);
  if (!doubt) return { name, verdict: 'unproven', detail: lastError(member) ?? 'the test gave too few figures' };
  const detail = `${describeShortfall(member, doubt)}, but the cause may be elsewhere`;
  return { name, verdict: 'unproven', ...evidenceOf(member, doubt), detail };
}

/** What a node that is rejected must pass later. A test that fails as a whole may have failed in the pair. */
export function failedTestOf(scores: Scores, member: Member, { test }: Verdict): Member['failedTest'] {
  const { name = 'the test', isOfPair = hadPartner(member) } = scores.tests.find((one) => one.name === test) ?? {};
  return { name, isOfPair };
}

/** A node that has passed, although it was slow once through no partner's fault. */
export function hasDipped(scores: Scores, member: Member): boolean {
  const isAlone = (result: RoundResult, test: Test) =>
    !test.isOfPair || (scores.isCleared(scores.partnerOf(result) ?? member) && !scores.isAcross(member, result));
  return scores.tests.some((test) =>
    resultsFor(member, test).some(
      (result) => valueIn(result, test) > 0 && valueIn(result, test) < test.limit && isAlone(result, test),
    ),
  );
}

export function findSlowRacks(scores: Scores): { rack: string; detail: string }[] {
  return [...groupBy(scores.hasRacks ? scores.members : [], scores.rackOf)].flatMap(([rack, members]) => {
    const verdicts = members.map((member) => judge(scores, member));
    if (scores.slowUplinks.has(rack))
      return { rack, detail: verdicts.find(({ detail }) => detail?.startsWith('the uplink'))?.detail ?? '' };
    const isSlow = members.length > 1 && verdicts.every(({ verdict }) => verdict === 'slow');
    return isSlow ? { rack, detail: `every node of the rack ${rack} is slow` } : [];
  });
}

export function spreadOf({ members }: Scores, test: Test): Omit<Spread, 'group'> {
  const scores = members
    .map((member) => ({ node: member.name, value: scoreOf(member, test) }))
    .filter(({ value }) => value > 0)
    .sort((a, b) => a.value - b.value);
  const min = Math.min(scores[0]?.value ?? 0, test.limit);
  const max = Math.max(scores.at(-1)?.value ?? 0, test.limit);
  const binOf = (value: number) => Math.min(BINS - 1, Math.floor(((value - min) / (max - min || 1)) * BINS));
  const byBin = groupBy(scores, ({ value }) => String(binOf(value)));
  return {
    test: test.name,
    unit: test.unit,
    reference: rounded(test.reference),
    limit: rounded(test.limit),
    min: rounded(min),
    max: rounded(max),
    bins: Array.from({ length: BINS }, (_, bin) => byBin.get(String(bin))?.length ?? 0),
    outliers: scores
      .filter(({ value }) => value < test.limit)
      .slice(0, MOST_OUTLIERS)
      .map(({ node, value }) => ({ node, value: rounded(value) })),
  };
}
