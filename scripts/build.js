// Compiles src/ into dist/ and prebuilds the workflow bundle, which saves each worker a webpack run at start.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { buildSync, transformSync } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
execFileSync(process.execPath, [createRequire(import.meta.url).resolve('typescript/bin/tsc')], { stdio: 'inherit' });
cpSync('src', 'dist', { recursive: true, filter: (path) => path.endsWith('.sh') || statSync(path).isDirectory() });
chmodSync('dist/cli/main.js', 0o755);

const { commandSpecs } = await import('../dist/cli/fields.js');
writeFileSync('dist/cli/commands.json', JSON.stringify(commandSpecs()));

await import('./packed-worker/build.js');

// Temporal evaluates each module anew for each run, which for the schemas takes 3 MB and most of the run's work. A
// preloaded module is shared, but its exports are frozen, which schemas cannot bear. In one module they are no exports.
const workflowsPath = resolve('dist/workflows/in-one-module.js');
buildSync({
  ...{ entryPoints: ['dist/workflows/registered.js'], outfile: workflowsPath },
  ...{ bundle: true, format: 'esm', external: ['@temporalio/*'], sourcemap: 'inline' },
});
const { code } = await bundleWorkflowCode({
  workflowsPath,
  preloadModules: [workflowsPath],
  logger: new DefaultLogger('WARN'),
});
rmSync(workflowsPath);
// Each worker parses the bundle twice at its start, so its comments and the source map's copy of the sources go.
const [versionLine] = code.split('\n', 1);
const options = { minifyWhitespace: true, legalComments: 'none', sourcemap: 'inline', sourcesContent: false };
writeFileSync('dist/workflow-bundle.js', transformSync(code, { ...options, banner: versionLine }).code);
