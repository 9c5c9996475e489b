import { Failure } from '../../contracts/failures.js';
import { isRecord } from '../../contracts/text.js';
import { parseDocument } from '../../credentials/documents.js';

const MAIN = 'config.yaml';

/** RKE2's rules: the main file, then the drop-ins by name. The last value wins, and a key that ends in + appends. */
export function mergeRke2Config(files: ReadonlyMap<string, Uint8Array>, node: string): Record<string, unknown> {
  const dropIns = [...files.keys()].filter((name) => name !== MAIN && /\.ya?ml$/i.test(name)).sort();
  const merged = new Map<string, unknown>();
  for (const name of [MAIN, ...dropIns]) {
    const what = `${name} on ${node}`;
    const settings = parseDocument(files.get(name) ?? new Uint8Array(), what, { likeKubectl: true }) ?? {};
    if (!isRecord(settings)) throw new Failure('InvalidInput', 'BadFile', `${what} does not hold a map of settings`);
    for (const [given, value] of Object.entries(settings)) {
      const key = given.replace(/\+$/, '');
      merged.set(key, key !== given && merged.has(key) ? [merged.get(key), value].flat() : value);
    }
  }
  return Object.fromEntries(merged);
}

/** A list becomes a repeated flag, and of those the last counts. */
export function textSetting(config: Record<string, unknown>, key: string): string | undefined {
  const value: unknown = [config[key]].flat().at(-1);
  return typeof value === 'string' || typeof value === 'number' ? String(value).trim() || undefined : undefined;
}
