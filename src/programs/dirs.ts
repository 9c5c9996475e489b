import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

function userDir(setting: string, xdgVariable: string, fallback: string): string {
  const { env } = process;
  return resolve(env[setting] || join(env[xdgVariable] || join(homedir(), fallback), 'slipway'));
}

/** Programs that were fetched. Safe to delete. */
export const cacheDir = () => userDir('SLIPWAY_CACHE_DIR', 'XDG_CACHE_HOME', '.cache');

/** The embedded Temporal server's runs. */
export const stateDir = () => userDir('SLIPWAY_STATE_DIR', 'XDG_STATE_HOME', '.local/state');
