// The verdicts beside two other rules, on the same simulated figures. Then the time of a round, and a history's size.
import pMap from 'p-map';
import { scoreOf } from '../src/activities/acceptance/scores.js';
import { table } from '../src/cli/output.js';
import { FLEETS, ratesOf, runsOf, TESTS } from '../test/support/acceptance.js';
import { GPU_LABEL } from '../test/support/stack.js';
import { median, repeat } from './measure.js';

/** The tests use the seeds from 1. */
const FIRST_SEED = 1_000_001;

const scoreIn = (node, name) => scoreOf(node, { name, isOfPair: name === 'fabric' });

/** 1 is a healthy device's figure. Each rule gets a node's best figure from all of Slipway's rounds. */
const underFloor = (floor) => () => (node) => TESTS.some((test) => scoreIn(node, test) < floor);

function takesTwiceTheMedian(nodes) {
  const medians = TESTS.map((test) => median(nodes.map((node) => scoreIn(node, test))));
  return (node) => TESTS.some((test, index) => scoreIn(node, test) < medians[index] / 2);
}

const RULES = {
  Slipway: undefined,
  'A floor of 68%': underFloor(250 / 370),
  'A floor of 92%': underFloor(0.92),
  'A floor of 95%': underFloor(0.95),
  'Twice the median time': takesTwiceTheMedian,
};

function compareRules(report) {
  const rows = FLEETS.flatMap((model) => {
    const runs = runsOf({ ...model, runs: model.runs * 5 }, FIRST_SEED);
    const { bad, healthy } = ratesOf(runs);
    report(`${model.size} nodes: slow nodes that were not named`, [100 * (1 - bad)], 1, { unit: '%' });
    report(`${model.size} nodes: healthy nodes that were named`, [100 * healthy], 0.1, { unit: '%' });
    return Object.entries(RULES).map(([name, rule]) => {
      const rates = ratesOf(runs, rule);
      return [model.size, runs.length, name, (100 * rates.bad).toFixed(1), (100 * rates.healthy).toFixed(3)];
    });
  });
  console.error(table(['NODES', 'RUNS', 'RULE', 'SLOW NAMED %', 'HEALTHY NAMED %'], rows));
}

async function growTo(stack, count) {
  const names = Array.from({ length: count }, (_, index) => `gpu-${index}`).slice(stack.machines.length);
  stack.machines.push(...names);
  await pMap(names, (name) => stack.kubelet.addNode({ name, labels: GPU_LABEL, machine: { gpus: 8 } }), {
    concurrency: 16,
  });
  await stack.run('deployDevicePlugin', { minNodes: count, timeout: '10m' });
}

/** The simulated pods end at once, so this is the time of Slipway, the scheduler and the simulated kubelet. */
async function timeRound(stack) {
  const run = await stack.begin('acceptNodes');
  await run.result();
  const { startedAt, endedAt } = (await run.status()).steps.find(({ id }) => id === 'runRound');
  return { run, seconds: (Date.parse(endedAt) - Date.parse(startedAt)) / 1000 };
}

export async function acceptance(stack, report) {
  compareRules(report);
  await stack.startWorker();
  await growTo(stack, 100);
  report('A round of 100 nodes', await repeat(5, async () => (await timeRound(stack)).seconds), 5);

  await growTo(stack, 1000);
  const { run, seconds } = await timeRound(stack);
  const { historyLength, historySize } = await stack.client.workflow.getHandle(run.id).describe();
  report('A round of 1,000 nodes', [seconds]);
  report('Events in its history', [historyLength], 10_000, { unit: '' });
  report('The size of that history', [historySize / 1e6], 10, { unit: 'MB' });
}
