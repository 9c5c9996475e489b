// npm run bench [-- GROUP…]: each figure beside its target and, where there is one, a peer on the same servers.
import { cpus, totalmem } from 'node:os';
import { table } from '../src/cli/output.js';
import { BRIDGE } from '../test/support/real-node/real-node.js';
import { Stack } from '../test/support/stack.js';
import { bringUp, traffic } from './bring-up.js';
import { diagnosis } from './diagnosis.js';
import { largest, rollOut, waiting } from './fleet.js';
import { reaction, recovery, startUp } from './latency.js';
import { median } from './measure.js';
import { drain, repair } from './nodes.js';
import { soak } from './soak.js';
import { untaint } from './untaint.js';
import { upkeep } from './upkeep.js';

const GROUPS = {
  startUp,
  reaction,
  recovery,
  diagnosis,
  repair,
  drain,
  untaint,
  bringUp,
  traffic,
  upkeep,
  rollOut,
  waiting,
  largest,
  soak,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS);
const unknown = chosen.filter((name) => !(name in GROUPS));
if (unknown.length > 0) throw new Error(`No group ${unknown}. They are ${Object.keys(GROUPS).join(', ')}`);

const rows = [];
function report(work, samples, target, { unit = 's', peers = {} } = {}) {
  const format = (value) => `${value.toFixed(value >= 100 || !unit ? 0 : 2)} ${unit}`.trim();
  const worst = Math.max(...samples);
  const verdict = target === undefined ? ['', ''] : [format(target), worst <= target ? 'met' : 'MISSED'];
  const beside = Object.entries(peers).map(([name, theirs]) => `${format(median(theirs))} (${name})`);
  rows.push([work, samples.length, format(median(samples)), format(worst), ...verdict, beside.join('; ')]);
  console.error(rows.at(-1).join('  '));
}

for (const name of chosen) {
  const stack = new Stack();
  try {
    await GROUPS[name](await stack.start({ paced: true, host: BRIDGE }), report);
  } finally {
    await stack.stop();
  }
}
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`,
);
console.log(table(['WORK', 'RUNS', 'MEDIAN', 'WORST', 'TARGET', '', 'PEER (MEDIAN)'], rows));
process.exit(rows.some((row) => row.includes('MISSED')) ? 1 : 0);
