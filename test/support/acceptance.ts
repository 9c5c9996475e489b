// A seeded model of a fleet's speed. Its figures are assumed, not measured.
import { needsRound, planRound } from '../../src/activities/acceptance/pairing.js';
import { Scores } from '../../src/activities/acceptance/scores.js';
import { findSlowRacks, judge } from '../../src/activities/acceptance/verdicts.js';

export const TESTS = ['compute', 'memory', 'fabric'];
const DEVICES = 8;

export function randomOf(seed) {
  let state = Math.imul(seed, 2654435761) >>> 0 || 1;
  const uniform = () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
  const normal = (sigma) => 1 + sigma * Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
  return { uniform, normal };
}

/** Each device has a lasting spread of 2%. The first `bad` nodes have one part that is 20% slow. */
function makeFleet({ size, bad = 0, badTest, rackSize = 16 }, random) {
  const racks = Math.ceil(size / rackSize);
  return Array.from({ length: size }, (_, index) => {
    const slowTest = index < bad ? (badTest ?? TESTS[Math.floor(random.uniform() * TESTS.length)]) : undefined;
    const partsOf = (test) =>
      Array.from(
        { length: DEVICES },
        (_, device) => random.normal(0.02) * (test === slowTest && device === 0 ? 0.8 : 1),
      );
    const parts = Object.fromEntries(TESTS.map((test) => [test, partsOf(test)]));
    return { name: `n${index}`, rack: `r${index % racks}`, isBad: index < bad, parts, results: [] };
  });
}

/** A result has 1% of noise, 2% of results dip by 30%, and 1% of pods hang. */
function runTeam(team, round, random, { slowRack, isQuiet }) {
  const noise = () => random.normal(0.01) * (!isQuiet && random.uniform() < 0.02 ? 0.7 : 1);
  const figureOf = (test, nodes, factor = 1) => ({
    value: Math.min(...nodes.flatMap(({ parts }) => parts[test])) * noise() * factor,
    unit: '',
    isOfPair: test === 'fabric',
  });
  const hangs = team.map(() => !isQuiet && random.uniform() < 0.01);
  const crossesSlowUplink = team.filter(({ rack }) => rack === slowRack).length === 1;
  const fabric = team.length === 2 &&
    !hangs.includes(true) && { fabric: figureOf('fabric', team, crossesSlowUplink ? 0.8 : 1) };
  for (const [index, node] of team.entries()) {
    const alone = !hangs[index] && { compute: figureOf('compute', [node]), memory: figureOf('memory', [node]) };
    const error = hangs.includes(true) ? 'it hangs' : undefined;
    node.results.push({ round, partner: team[1 - index]?.name, figures: { ...alone, ...fabric }, error });
  }
}

/** Runs the product's own pairing and verdicts. */
export function simulate(model, seed) {
  const random = randomOf(seed);
  const fleet = makeFleet(model, random);
  let [scores, rounds] = [new Scores(fleet, {}), 0];
  for (; needsRound(scores, rounds + 1); scores = new Scores(fleet, {})) {
    rounds++;
    for (const team of planRound(scores, rounds, String(seed))) runTeam(team, rounds, random, model);
  }
  const nodes = fleet.map((node) => ({ ...node, ...judge(scores, node) }));
  return { rounds, nodes, slowRacks: findSlowRacks(scores).map(({ rack }) => rack) };
}

export const isNamed = ({ verdict }) => verdict === 'slow' || verdict === 'failed';

/** The shares of the bad and of the healthy nodes that a rule names. It gets a run's nodes, and returns its judge. */
export function ratesOf(runs, rule = () => isNamed) {
  const all = runs.flatMap(({ nodes }) => {
    const names = rule(nodes);
    return nodes.map((node) => ({ isBad: node.isBad, isNamed: names(node) }));
  });
  const share = (nodes) => nodes.filter((node) => node.isNamed).length / nodes.length;
  return { bad: share(all.filter(({ isBad }) => isBad)), healthy: share(all.filter(({ isBad }) => !isBad)) };
}

export const FLEETS = [
  { size: 8, bad: 1, runs: 2000 },
  { size: 64, bad: 3, runs: 300 },
  { size: 1000, bad: 50, runs: 15 },
];

export const runsOf = (model, firstSeed = 1) =>
  Array.from({ length: model.runs }, (_, index) => simulate(model, firstSeed + index));
