// npm run bench [-- GROUP…]: each figure beside its target, the release's figure and, where there is one, a peer's.
import { cpus, totalmem } from 'node:os';
import { table } from '../src/cli/output.js';
import { ROOT } from '../test/support/processes.js';
import { BRIDGE } from '../test/support/real-node/real-node.js';
import { buildRelease } from '../test/support/release.js';
import { Stack } from '../test/support/stack.js';
import { acceptance } from './acceptance.js';
import { bringUp, traffic } from './bring-up.js';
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
import { untaint } from './untaint.js';
import { upkeep } from './upkeep.js';

/** The release has no such workflow. */
const AFTER_RELEASE = { maintenance, jobDay, largestMaintenance, gpuRepair, faultTrace, acceptance, cost };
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
  quiet,
  waiting,
  ownWorker,
  largest,
  soak,
  ...AFTER_RELEASE,
};
const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(GROUPS);
const unknown = chosen.filter((name) => !(name in GROUPS));
if (unknown.length > 0) throw new Error(`No group ${unknown}. They are ${Object.keys(GROUPS).join(', ')}`);

const release = process.env.SLIPWAY_BENCH_RELEASE === 'no' ? undefined : await buildRelease('0.1.0');
const rows = [];

async function measure(name, build) {
  const figures = [];
  const stack = Object.assign(new Stack(), build);
  try {
    await stack.start({ paced: true, host: BRIDGE });
    await GROUPS[name](stack, (work, samples, target, more) => figures.push({ work, samples, target, ...more }));
  } finally {
    await stack.stop();
  }
  return figures;
}

for (const name of chosen) {
  const before =
    name in AFTER_RELEASE || !release
      ? []
      : await measure(name, { root: release.dir, main: release.main, isRelease: true });
  const now = await measure(name, { root: ROOT });
  for (const [index, figure] of now.entries()) {
    rows.push(toRow(figure, before[index]));
    console.error(rows.at(-1).join('  '));
  }
}
console.log(
  `\n${cpus().length} × ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}`,
);
console.log(table(HEADINGS, rows));
process.exit(rows.some(isMiss) ? 1 : 0);
