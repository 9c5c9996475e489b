import { execFileSync } from 'node:child_process';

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
