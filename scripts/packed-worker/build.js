// Packs `slipway worker` and Temporal's SDK into a few files. Loading their modules one by one, in two threads, is
// most of the worker's start-up. Library users import the plain modules, with their own copy of the SDK.
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { basename, dirname, join } from 'node:path';
import { buildSync } from 'esbuild';

const sdk = dirname(createRequire(import.meta.url).resolve('@temporalio/worker'));

const { metafile } = buildSync({
  entryPoints: {
    'worker-command': 'scripts/packed-worker/entry.js',
    // The SDK looks for these two beside itself.
    'workflow-worker-thread': join(sdk, 'workflow/workflow-worker-thread.js'),
    'workflow-log-interceptor': join(sdk, 'workflow-log-interceptor.js'),
  },
  alias: { 'node:worker_threads': './scripts/packed-worker/threads.js' },
  outdir: 'dist',
  chunkNames: 'worker-part-[hash]',
  ...{ bundle: true, splitting: true, format: 'esm', platform: 'node', metafile: true, logLevel: 'error' },
  // Those with files of their own, those that load on first use, and the webpack run that a prebuilt bundle spares.
  external: [
    '@temporalio/core-bridge',
    'source-map',
    'age-encryption',
    '@peculiar/x509',
    'reflect-metadata',
    'ws',
    'tar',
    '*-proxy-agent',
    '*/bundler.js',
  ],
  banner: {
    js: "import { createRequire as _createRequire } from 'node:module'; const require = _createRequire(import.meta.url);",
  },
});

// An activity finds its script beside itself too.
for (const file of readdirSync('src', { recursive: true }).filter((name) => name.endsWith('.sh'))) {
  copyFileSync(join('src', file), join('dist', basename(file)));
}

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []),
);
const notices = [...packages].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(join(dir, 'package.json'), 'utf8'));
  const files = readdirSync(dir).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map((file) => readFileSync(join(dir, file), 'utf8'))].join(
    '\n\n',
  );
});
writeFileSync('dist/THIRD-PARTY-NOTICES', notices.join('\n\n---\n\n'));
