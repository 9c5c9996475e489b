// The embedded server's database, which holds a user's runs.
import { existsSync } from 'node:fs';
import { appendFile, rm, statfs, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf, messageOf } from '../contracts/failures.js';

export const DATABASE = 'temporal.db';
/** A start needs about a megabyte. */
const LEAST_FREE_BYTES = 4 * 2 ** 20;

/**
 * Makes the database unless it is there. One whose making failed has no run and lacks some tables, so it is made again.
 * `makeTables` need not sync: the server would do that after each of a hundred statements, which takes most of a minute
 * on a busy disk.
 */
export async function ensureDatabase(dir: string, makeTables: () => Promise<void>): Promise<void> {
  const file = join(dir, DATABASE);
  const unfinished = `${file}.unfinished`;
  const parts = ['', '-wal', '-shm', '-journal'].map((end) => file + end);
  if (existsSync(file) && !existsSync(unfinished)) return;
  await writeFile(unfinished, '', { flush: true });
  for (const part of parts) await rm(part, { force: true });
  await makeTables();
  for (const part of parts.filter(existsSync)) await appendFile(part, '', { flush: true });
  await rm(unfinished);
}

/** On a full disk the server's log is cut short, so the log alone cannot tell. */
export async function explainFailure(dir: string, error: unknown): Promise<string> {
  const { bavail, bsize } = await statfs(dir);
  if (codeOf(error) === 'ENOSPC' || bavail * bsize < LEAST_FREE_BYTES)
    return 'its disk is full. Free some space, or set SLIPWAY_STATE_DIR, and run the command again';
  const message = messageOf(error);
  if (!/not a database|malformed|no such table|SQL logic error/i.test(message)) return message;
  return `its database ${join(dir, DATABASE)} is damaged. Restore it, or move it away to start without your earlier runs. ${message}`;
}
