import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { cacheDir } from '../../src/programs/dirs.js';
import { takeLock } from '../../src/programs/lock.js';
import { launch, ROOT } from './processes.js';
import { RELEASES } from './stored.js';

async function succeed(program, args, cwd) {
  const { code, stderr } = await launch(program, args, { cwd }).done;
  if (code !== 0) throw new Error(`Cannot build a release, which needs a clone with its history: ${stderr}`);
}

/** Builds a released commit with its own dependencies, once for each machine. */
export async function buildRelease(version) {
  const { commit } = RELEASES[version];
  const dir = join(cacheDir(), `release-${commit}`);
  mkdirSync(`${dir}.lock`, { recursive: true });
  // Several test files may ask at once.
  const unlock = await takeLock(join(`${dir}.lock`, 'lock'), {
    stale: 60_000,
    retries: { forever: true, maxTimeout: 1000 },
  });
  if (!existsSync(dir)) {
    const scratch = mkdtempSync(`${dir}-`);
    try {
      await succeed('git', ['archive', '--output', join(scratch, 'source.tar'), commit], ROOT);
      await succeed('tar', ['-xf', 'source.tar'], scratch);
      await succeed(process.execPath, ['scripts/setup.js'], scratch);
      renameSync(scratch, dir);
    } finally {
      rmSync(scratch, { recursive: true, force: true });
    }
  }
  await unlock();
  const { rbacObjects } = await import(join(dir, 'dist/cli/rbac.js'));
  const { WORKFLOW_NAMES: workflows } = await import(join(dir, 'dist/contracts/catalogue.js'));
  return { dir, main: join(dir, 'dist/cli/main.js'), rbac: { workflows, rbacObjects } };
}
