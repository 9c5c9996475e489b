// A year of real faults in simulated time, beside a person and an oracle. Then its worst hour, end to end.
import { table } from '../src/cli/output.js';
import { playNight } from '../test/support/fault-night/live.js';
import { HALF_A_DAY, oracle, person, slipway } from '../test/support/fault-night/replay.js';
import { readTrace, worstHour } from '../test/support/fault-night/trace.js';
import { startWebhook } from '../test/support/webhook.js';

/** The trace does not list its healthy servers. */
const NODES = 400;
/** The worst hour takes a minute. */
const MS_FOR_A_MINUTE = 1000;

function replay(faults, report) {
  const ways = {
    'A person, twice a day': person(faults),
    Slipway: slipway(faults, NODES),
    'An oracle': oracle(faults),
    'Slipway, if people read its messages twice a day': slipway(faults, NODES, { readsEvery: HALF_A_DAY }),
    'Slipway, if nobody overrides the brake': slipway(faults, NODES, { overridesBrake: false }),
  };
  const columns = ['lostGpuHours', 'handedOver', 'messages', 'stoppedHours'];
  const rows = Object.entries(ways).map(([name, figures]) => [name, ...columns.map((one) => figures[one]?.toFixed(0))]);
  console.error(table(['WAY', 'LOST GPU-HOURS', 'HAND-OVERS', 'MESSAGES', 'HOURS WITH REPAIRS STOPPED'], rows));

  const [most, ours, least] = Object.values(ways).map(({ lostGpuHours }) => lostGpuHours);
  const { reopened, evicted } = ways.Slipway;
  report(
    `${faults.length} faults: what is left of the distance from the person to the oracle`,
    [(100 * (ours - least)) / (most - least)],
    10,
    { unit: '%' },
  );
  report('Faulty nodes reopened, and jobs evicted', [reopened + evicted], 0, { unit: '' });
}

async function playWorstHour(stack, faults, report) {
  const hook = await startWebhook();
  stack.worker = await stack.startWorker({ SLIPWAY_NOTIFY_URL: hook.url });
  const hour = worstHour(faults).map((fault, index, [first]) => ({
    ...fault,
    atMs: (fault.at - first.at) * MS_FOR_A_MINUTE,
    jobMs: index % 4 === 3 ? 60 * MS_FOR_A_MINUTE : 0,
  }));
  const moves = [10, 25, 40, 55].map((minute) => ({ atMs: minute * MS_FOR_A_MINUTE, move: 'kill' }));
  const { reopened, evicted, repeated, needs, messages } = await playNight(stack, hook, {
    nodes: NODES,
    faults: hour,
    moves,
  }).finally(hook.stop);
  const work = `The worst hour, with ${hour.length} faults and ${moves.length} worker kills`;
  report(
    `${work}: faulty nodes reopened, jobs evicted and needs told twice`,
    [reopened.length + evicted.length + repeated.length],
    0,
    { unit: '' },
  );
  report(`The same: messages for ${needs} needs`, [messages], needs, { unit: '' });
}

export async function faultTrace(stack, report) {
  const file = process.env.SLIPWAY_BENCH_FAULTS;
  if (!file) return console.error('No trace of faults is replayed, because SLIPWAY_BENCH_FAULTS names no file');
  const faults = readTrace(file);
  replay(faults, report);
  await playWorstHour(stack, faults, report);
}
