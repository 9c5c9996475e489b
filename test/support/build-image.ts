// Builds the Dockerfile as it is, with buildah. No image registry is needed: a minimal Debian with conda-forge's Node
// stands in for the base image, and a Helm on PATH for the one that the build would download.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { homedir, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { cacheDir } from '../../src/programs/dirs.js';
import { findProgram } from '../../src/programs/find.js';
import { fromConda } from './extra-programs.js';
import { IMAGE, IMAGE_ARCHIVE } from './image.js';
import { ROOT } from './processes.js';

const run = (program, ...args) => execFileSync(program, args, { encoding: 'utf8', stdio: 'pipe' }).trim();
const store = mkdtempSync(join(tmpdir(), 'slipway-image-'));
const buildah = (...args) =>
  run('buildah', '--storage-driver=vfs', `--root=${store}/root`, `--runroot=${store}/run`, ...args);

function debianRoot(suite) {
  const archive = join(cacheDir(), `${suite}.tar`);
  if (existsSync(archive)) return archive;
  const unfinished = join(cacheDir(), `${suite}-unfinished.tar`);
  run('mmdebstrap', '--variant=essential', suite, unfinished);
  renameSync(unfinished, archive);
  return archive;
}

async function commitBase() {
  const [, name, major, suite] = /^FROM (node:(\d+)[\d.]*-(\w+)-slim)$/m.exec(
    readFileSync(`${ROOT}Dockerfile`, 'utf8'),
  );
  const prefix = dirname(dirname(await fromConda('node', `nodejs=${major}`)));
  const base = buildah('from', 'scratch');
  buildah('add', base, debianRoot(suite), '/');
  for (const folder of ['bin', 'lib']) buildah('copy', base, join(prefix, folder), `/usr/local/${folder}`);
  // conda-forge's OpenSSL would read its settings from where it was installed.
  const env = ['PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin', 'OPENSSL_CONF=/dev/null'];
  // The package registry may be behind a private CA.
  if (process.env.NODE_EXTRA_CA_CERTS) {
    buildah('copy', base, process.env.NODE_EXTRA_CA_CERTS, '/opt/extra-ca.crt');
    env.push('NODE_EXTRA_CA_CERTS=/opt/extra-ca.crt');
  }
  buildah('config', ...env.map((setting) => `--env=${setting}`), base);
  buildah('commit', '--rm', base, `docker.io/library/${name}`);
}

try {
  await commitBase();
  const [tag, npmCache] = [`${IMAGE.repository}:${IMAGE.tag}`, join(homedir(), '.npm')];
  mkdirSync(npmCache, { recursive: true });
  const volumes = [`--volume=${await findProgram('helm')}:/usr/local/sbin/helm:ro`, `--volume=${npmCache}:/root/.npm`];
  buildah('bud', '--isolation=chroot', '--pull-never', '--format=docker', ...volumes, `--tag=${tag}`, ROOT);
  rmSync(IMAGE_ARCHIVE, { force: true });
  buildah('push', tag, `docker-archive:${IMAGE_ARCHIVE}:${tag}`);
  console.log(`Built ${tag}`);
} finally {
  rmSync(store, { recursive: true, force: true });
}
