import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { until } from '../test/support/processes.js';

export const secondsSince = (start) => (Date.now() - start) / 1000;

export async function timed(work) {
  const start = Date.now();
  await work();
  return secondsSince(start);
}

export async function repeat(times, measure) {
  const samples = [];
  for (let index = 0; index < times; index++) samples.push(await measure(index, times));
  return samples;
}

export const residentMb = (pid) =>
  Number(execFileSync('ps', ['-o', 'rss=', '-p', String(pid)], { encoding: 'utf8' })) / 1024;

export const median = (samples) => samples.toSorted((a, b) => a - b)[Math.floor(samples.length / 2)];

export const peakMb = (pid) => Number(/VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

const cpuSeconds = (pid) => {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ').slice(11, 13);
  return (Number(user) + Number(system)) / 100;
};

/** Times `work`, and prints where the processors' time went meanwhile. */
export async function profiled(title, work) {
  const family = execFileSync('ps', ['-o', 'pid=,comm=', '--ppid', childrenOf(process.pid)], { encoding: 'utf8' });
  const processes = [...family.matchAll(/(\d+) (temporal|etcd|kube\S+|node)/g), [0, process.pid, 'this bench']];
  const before = processes.map(([, pid]) => cpuSeconds(pid));
  const seconds = await timed(work);
  const used = processes.map(([, pid, name], index) => `${name} ${(cpuSeconds(pid) - before[index]).toFixed(1)}`);
  console.error(`${title}: ${seconds} s. Processor seconds: ${used.join(', ')}`);
  return seconds;
}

/** Servers are grandchildren, under the shell that ties them to this process. */
function childrenOf(pid) {
  return [pid, ...execFileSync('ps', ['-o', 'pid=', '--ppid', String(pid)], { encoding: 'utf8' }).match(/\d+/g)].join();
}

/** Waits until a run has continued as new `count` times. */
export async function fullHistories({ client }, run, workflow, count) {
  let histories;
  async function haveFilledUp() {
    histories = [];
    const query = `WorkflowType="${workflow}" AND ExecutionStatus!="Running"`;
    for await (const one of client.workflow.list({ query })) histories.push(one);
    if (histories.some(({ status }) => status.name !== 'CONTINUED_AS_NEW')) await run.result();
    return histories.length >= count;
  }
  await until(haveFilledUp, 'full histories', 1_800_000, 3000);
  return histories;
}
