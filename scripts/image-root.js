// Puts what a worker needs into a folder, as the image has it. The Dockerfile runs this after the build.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join, relative } from 'node:path';
import { rootCertificates } from 'node:tls';
import { findProgram } from '../dist/programs/find.js';

const [root] = process.argv.slice(2);
const require = createRequire(import.meta.url);

const ownCore = relative('.', dirname(require('@temporalio/core-bridge/common.js').getPrebuiltPath()));
const UNUSED = [
  // The core for other platforms, and its Rust source.
  /^node_modules\/@temporalio\/core-bridge\/(releases\/.|sdk-core)/,
  /^node_modules\/.*\.(map|d\.[cm]?ts)$/,
];
const filter = (path) => path.startsWith(ownCore) || !UNUSED.some((pattern) => pattern.test(path));
for (const path of ['package.json', 'dist', 'node_modules'])
  cpSync(path, join(root, 'app', path), { recursive: true, verbatimSymlinks: true, filter });

cpSync(await findProgram('helm'), join(root, 'usr/local/bin/helm'), { dereference: true });

// The native core and Helm read the system's roots, which a slim image lacks.
mkdirSync(join(root, 'etc/ssl/certs'), { recursive: true });
writeFileSync(join(root, 'etc/ssl/certs/ca-certificates.crt'), `${rootCertificates.join('\n')}\n`);
