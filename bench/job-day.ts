// A day of jobs on 200 nodes, in simulated time, beside two scripts.
import { table } from '../src/cli/output.js';
import { Cluster } from '../test/support/job-day/cluster.js';
import { cordonAndWait, drainInOrder } from '../test/support/job-day/scripts.js';
import { slipway } from '../test/support/job-day/slipway.js';

const NODES = 200;
/** The planner was written with the seeds below 100. */
const SEEDS = [101, 102, 103, 104, 105];
/** `maxUnavailable`, and a deadline in hours that no maintenance meets without evictions. */
const SETTINGS = [
  [4, 20],
  [20, 8],
];
const HEADINGS = ['WAY', 'HOURS', 'IDLE GPU-HOURS', 'LOST GPU-HOURS', 'JOBS INTERRUPTED', 'MOST FOR ONE JOB'];

const meanOf = (days, figure) => days.reduce((sum, day) => sum + day[figure], 0) / days.length;

function play(maxUnavailable, finishBy) {
  const waiting = (times) => (cluster) =>
    slipway(cluster, { maxUnavailable, jobs: { maxWaiting: times * maxUnavailable } });
  const ways = {
    'cordon and wait': (cluster) => cordonAndWait(cluster, maxUnavailable),
    'drain in order': (cluster) => drainInOrder(cluster, maxUnavailable),
    Slipway: (cluster) => slipway(cluster, { maxUnavailable }),
    'Slipway, by a deadline': (cluster) => slipway(cluster, { maxUnavailable, finishBy, jobs: { onTimeout: 'evict' } }),
    ...Object.fromEntries([1, 3, 4].map((times) => [`Slipway, maxWaiting ${times}×`, waiting(times)])),
  };
  return Object.fromEntries(
    Object.entries(ways).map(([name, way]) => [name, SEEDS.map((seed) => way(new Cluster(seed, NODES)))]),
  );
}

export function jobDay(_stack, report) {
  for (const [maxUnavailable, dueHours] of SETTINGS) {
    const days = play(maxUnavailable, `${dueHours}h`);
    if (
      Object.values(days)
        .flat()
        .some(({ undone }) => undone)
    )
      throw new Error('A node was left undone');
    const rows = Object.entries(days).map(([name, own]) => [
      name,
      ...['hours', 'idleGpuHours', 'lostGpuHours', 'interruptedJobs'].map((figure) => meanOf(own, figure).toFixed(1)),
      Math.max(...own.map(({ mostInterruptions }) => mostInterruptions)),
    ]);
    console.error(
      `\nThe mean of ${SEEDS.length} days, with maxUnavailable ${maxUnavailable}\n${table(HEADINGS, rows)}`,
    );

    const compare = (what, ours, script, figure, target) => {
      const work = `${maxUnavailable} of ${NODES} nodes at a time: ${what}, over "${script}"`;
      report(work, [meanOf(days[ours], figure) / meanOf(days[script], figure)], target, { unit: '×' });
      const ratios = days[ours].map((day, index) => day[figure] / days[script][index][figure]);
      report('The same, day by day', ratios, undefined, { unit: '×' });
    };
    compare('time', 'Slipway', 'cordon and wait', 'hours', 0.5);
    compare('idle GPU-hours', 'Slipway', 'cordon and wait', 'idleGpuHours', 1);
    compare('lost work', 'Slipway, by a deadline', 'drain in order', 'lostGpuHours', 0.5);
    const hours = days['Slipway, by a deadline'].map((day) => day.hours);
    report(`${maxUnavailable} of ${NODES} nodes at a time: time, with finishBy`, hours, dueHours, { unit: 'h' });
  }
}
