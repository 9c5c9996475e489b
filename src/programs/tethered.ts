import { type ChildProcess, spawn } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const TETHER = fileURLToPath(new URL('tether.sh', import.meta.url));

type Stream = 'pipe' | 'ignore' | number;

/** Starts a program that never outlives this process, however this process ends. */
export function spawnTethered(
  program: string,
  args: readonly string[],
  stdio: [Stream, Stream, Stream, ...more: number[]],
  env: NodeJS.ProcessEnv,
): { child: ChildProcess; kill: () => void } {
  // In a process group of its own, so that Ctrl-C reaches us first and the program is still there for the clean-up.
  const child = spawn('/bin/sh', [TETHER, program, ...args], {
    stdio: [...stdio.slice(0, 3), 'pipe', 'ignore', ...stdio.slice(3)],
    detached: true,
    env,
  });
  return { child, kill: () => void child.stdio[3]?.destroy() };
}

/** The descriptor under which the program finds the first of `more`. */
export const FIRST_EXTRA_FD = 5;
