// Runs the embedded Temporal server for as long as some command holds a connection to this process.
// A command that is killed drops its connection too, so nothing is left running.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFile, rename, rm, writeFile } from 'node:fs/promises';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { codeOf } from '../contracts/failures.js';
import { takeLock } from '../programs/lock.js';
import { ensureDatabase, explainFailure } from './database.js';
import { KEEPER_FILE, type KeeperNote } from './embedded.js';
import { startTemporal } from './temporal-server.js';

/** The command that started this keeper may have died before it could connect. */
const UNCLAIMED_MS = 5000;

/** The ports of the last start, so that the links that runs printed work again. */
async function startOnLastPorts(dir: string) {
  const file = join(dir, 'ports.json');
  const start = (ports?: [number, number]) => startTemporal({ dir, persistent: true, ports });
  const server = await readFile(file, 'utf8')
    .then(async (saved) => {
      const ports = JSON.parse(saved) as [number, number];
      for (const port of ports) {
        const probe = createServer().listen(port, '127.0.0.1');
        await once(probe, 'listening');
        await once(probe.close(), 'close');
      }
      return start(ports);
    })
    .catch(() => start());
  await writeFile(file, JSON.stringify([server.address, server.uiUrl].map((url) => Number(url.split(':').at(-1)))));
  return server;
}

async function keep(dir: string): Promise<void> {
  const unlock = await takeLock(join(dir, 'keeper.lock'), { stale: 4000 });
  await rm(join(dir, 'temporal.log'), { force: true });
  await ensureDatabase(dir, async () =>
    (await startTemporal({ dir, persistent: true, isUnsynced: true })).daemon.stop(),
  );
  const { daemon, address, uiUrl } = await startOnLastPorts(dir);
  const token = randomUUID();
  const note = join(dir, KEEPER_FILE);
  const holders = new Set<Socket>();

  async function stopIfUnheld(): Promise<void> {
    if (holders.size > 0 || !server.listening) return;
    server.close();
    await rm(note, { force: true });
    await daemon.stop();
    await unlock();
    process.exit(0);
  }

  // The last holder's connection stays half open until the server is gone, so that its command can wait for that.
  const server = createServer({ allowHalfOpen: true }, (socket) => {
    holders.add(socket);
    const leave = () => {
      if (holders.delete(socket)) void stopIfUnheld().then(() => socket.destroy());
    };
    socket.on('end', leave).on('error', leave).resume().write(token);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const content: KeeperNote = { port: (server.address() as AddressInfo).port, token, address, uiUrl };
  await writeFile(`${note}.new`, JSON.stringify(content));
  await rename(`${note}.new`, note);
  setTimeout(() => void stopIfUnheld(), UNCLAIMED_MS);

  await daemon.exited;
  if (server.listening) throw new Error('Temporal ended by itself');
}

const [, , stateDir = ''] = process.argv;
keep(stateDir).catch(async (error: unknown) => {
  if (codeOf(error) === 'ELOCKED') {
    setTimeout(() => process.exit(0), 300);
    return;
  }
  const message = `The embedded Temporal server in ${stateDir} failed: ${await explainFailure(stateDir, error)}\n`;
  // The command that started this keeper may no longer listen.
  process.stderr.on('error', () => process.exit(1)).write(message, () => process.exit(1));
});
