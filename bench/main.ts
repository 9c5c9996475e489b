// npm run bench [-- GROUP…]: each figure beside its target and, where there is one, a peer's.
import { cpus, totalmem } from 'node:os';
import { table } from '../src/cli/output.js';
import { BRIDGE } from '../test/support/real-node/real-node.js';
import { Stack } from '../test/support/stack.js';
import { acceptance } from './acceptance.js';
import { bringUp, traffic } from './bring-up.js';
import { bigReads } from './big-reads.js';
import { commands } from './commands.js';
import { cost } from './cost.js';
import { diagnosis } from './diagnosis.js';
import { faultTrace } from './fault-trace.js';
import { largest, rollOut } from './fleet.js';
import { gpuRepair } from './gpu-repair.js';
import { jobDay } from './job-day.js';
import { reaction, recovery, startUp } from './latency.js';
import { largestMaintenance, maintenance } from './maintenance.js';
import { drain, repair } from './nodes.js';
import { ownWorker } from './own-worker.js';
import { quiet, waiting } from './quiet.js';
import { HEADINGS, isMiss, toRow } from './rows.js';
import { soak } from './soak.js';
import { nodeEdits } from './node-edits.js';
import { upkeep } from './upkeep.js';

const GROUPS = {
  startUp,
  reaction,
  recovery,
  diagnosis,
  repair,
  drain,
  nodeEdits,
  bigReads,
  commands,
  bringUp,
  traffic,
  upkeep,
  rollOut,
  quiet,
  waiting,
  ownWorker,
  largest,
  soak,
  maintenance,
  jobDay,
  largestMaintenance,
  gpuRepair,
  faultTrace,
  acceptance,
  cost,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS);
const unknown = chosen.filter((name) => !(name in GROUPS));
if (unknown.length > 0) throw new Error(`No group ${unknown}. They are ${Object.keys(GROUPS).join(', ')}`);

const rows = [];

function report(work, samples, target, more) {
  rows.push(toRow({ work, samples, target, ...more }));
  console.error(rows.at(-1).join('  '));
}

for (const name of chosen) {
  const stack = new Stack();
  try {
    await stack.start({ paced: true, host: BRIDGE });
    await GROUPS[name](stack, report);
  } finally {
    await stack.stop();
  }
}
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`,
);
console.log(table(HEADINGS, rows));
process.exit(rows.some(isMiss) ? 1 : 0);
