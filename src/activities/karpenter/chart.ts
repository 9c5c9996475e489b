import { createHash, type Hash } from 'node:crypto';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { codeOf, Failure } from '../../contracts/failures.js';
import type { Chart } from '../../contracts/karpenter.js';
import { type AccessPolicy, ANY_PATH, confine } from '../../credentials/policy.js';
import type { Attempt } from '../ops/activity.js';
import { helm, withScratch } from './helm.js';

const MOST_FILES = 5000;

/** Helm follows links, and would send the cluster whatever they point at, so each must be a path that callers may use. */
async function hashFiles(hash: Hash, path: string, policy: AccessPolicy, seen: { files: number }): Promise<void> {
  const real = await confine(path, policy, `the path ${path}`);
  if (++seen.files > MOST_FILES)
    throw new Failure('InvalidInput', 'BadChart', `chart: it has more than ${MOST_FILES} files`);
  const stats = await stat(real);
  if (stats.isFile()) hash.update(await readFile(real));
  for (const name of stats.isDirectory() ? (await readdir(real)).sort() : []) {
    if (name !== '.git') await hashFiles(hash.update(`\0${name}\0`), join(real, name), policy, seen);
  }
}

async function digestOf(path: string, policy: AccessPolicy): Promise<string> {
  const hash = createHash('sha256');
  await hashFiles(hash, path, policy, { files: 0 }).catch((error: unknown) => {
    if (error instanceof Failure) throw error;
    throw new Failure(
      'NotFound',
      'ChartMissing',
      `chart: ${path} cannot be read on the Temporal worker (${codeOf(error)})`,
    );
  });
  return hash.digest('hex').slice(0, 32);
}

function pullArgs(chart: Chart): string[] {
  if (typeof chart === 'string') return [chart];
  const { repository, name, version } = chart;
  const where = repository.startsWith('oci:')
    ? [`${repository.replace(/\/+$/, '')}/${name}`]
    : [name, `--repo=${repository}`];
  return [...where, ...(version ? [`--version=${version}`] : [])];
}

export const isLocal = (chart: Chart): chart is string =>
  typeof chart === 'string' && !/^(oci|https?):\/\//.test(chart);

/** Hands `use` the chart as a local path, and a digest of its content. A remote one is fetched once for both. */
export async function withChart<T>(
  attempt: Attempt,
  chart: Chart,
  use: (path: string, digest: string) => Promise<T>,
): Promise<T> {
  if (isLocal(chart)) {
    const path = await confine(resolve(chart), attempt.policy, `the path ${chart}`);
    return use(path, await digestOf(path, attempt.policy));
  }
  return withScratch(async (dir) => {
    await helm(attempt, { args: ['pull', ...pullArgs(chart), `--destination=${dir}`] });
    const path = join(dir, (await readdir(dir))[0] ?? '');
    return use(path, await digestOf(path, ANY_PATH));
  });
}
