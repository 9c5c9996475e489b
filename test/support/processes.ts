import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const MAIN = `${ROOT}dist/cli/main.js`;

const running = new Set();

export async function until(look, what = 'a condition', timeoutMs = 45_000, everyMs = 25) {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(everyMs)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`Gave up waiting for ${typeof what === 'function' ? what() : what}`);
}

export function launch(program, args, { env = {}, stdin = '', cwd = undefined } = {}) {
  const child = spawn(program, args, { env: { ...process.env, ...env }, cwd });
  const job = {
    child,
    pid: child.pid,
    stdout: '',
    stderr: '',
    done: once(child, 'close').then(([code]) => {
      running.delete(job);
      return { code, stdout: job.stdout, stderr: job.stderr };
    }),
    says: (text) =>
      until(
        () => (job.stderr + job.stdout).match(text),
        () => `${text} in:\n${job.stderr}${job.stdout}`,
      ),
    signal: (signal) => child.kill(signal),
    kill: (signal = 'SIGKILL') => (child.kill(signal), job.done),
  };
  for (const stream of ['stdout', 'stderr']) child[stream].on('data', (chunk) => (job[stream] += chunk));
  child.stdin.on('error', () => {}).end(stdin);
  running.add(job);
  return job;
}

export const slipway = (args, options = {}) => launch(process.execPath, [MAIN, ...args], options);

export const killLaunched = () => Promise.all([...running].map((job) => job.kill()));
