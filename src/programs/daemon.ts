import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { basename } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Failure } from '../contracts/failures.js';
import { clip } from '../contracts/text.js';
import { spawnTethered } from './tethered.js';

const START_TIMEOUT_MS = 90_000;

/** Its server starts later. Until this process ends, the UDP port of the same number keeps other callers off. */
async function reserve(port: number): Promise<boolean> {
  const socket = createSocket('udp4').unref().bind(port, '127.0.0.1');
  try {
    await once(socket, 'listening');
    return true;
  } catch {
    socket.close();
    return false;
  }
}

/** A free loopback port from below the range that the kernel gives to outgoing connections, which could take it. */
export async function freePort(): Promise<number> {
  for (;;) {
    // Browsers and fetch refuse port 10080.
    const port = randomInt(10_081, 32_000);
    if (!(await reserve(port))) continue;
    const server = createServer().listen(port, '127.0.0.1');
    const isFree = await once(server, 'listening').then(
      () => true,
      () => false,
    );
    if (!isFree) continue;
    await once(server.close(), 'close');
    return port;
  }
}

/** A server that never outlives this process, however this process ends. */
export class Daemon {
  readonly exited: Promise<void>;
  private hasExited = false;
  private readonly release: () => void;

  constructor(
    private readonly program: string,
    args: readonly string[],
    private readonly logFile: string,
    env: NodeJS.ProcessEnv = process.env,
  ) {
    const log = openSync(logFile, 'a');
    const { child, kill } = spawnTethered(program, args, ['ignore', log, log], env);
    closeSync(log);
    this.release = kill;
    this.exited = once(child, 'exit').then(() => {
      this.hasExited = true;
    });
  }

  /** Polls `isUp`, and fails with the end of the log if the server dies first. */
  async until(isUp: () => Promise<unknown>): Promise<this> {
    const deadline = Date.now() + START_TIMEOUT_MS;
    while (!(await isUp().catch(() => false))) {
      if (this.hasExited || Date.now() > deadline) {
        await this.stop();
        const tail = clip(readFileSync(this.logFile, 'utf8').slice(-600), 600);
        throw new Failure(
          'Unhealthy',
          'ProgramFailed',
          `${basename(this.program)} did not start. Its log ends: ${tail}`,
        );
      }
      await sleep(40);
    }
    return this;
  }

  async stop(): Promise<void> {
    this.release();
    await this.exited;
  }
}
