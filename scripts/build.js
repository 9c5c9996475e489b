// Compiles src/ into dist/ and prebuilds the workflow bundle, which saves each worker a webpack run at start.
import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { resolve } from 'node:path';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { buildSync, transformSync } from 'esbuild';

rmSync('dist', { recursive: true, force: true });
execFileSync(process.execPath, [createRequire(import.meta.url).resolve('typescript/bin/tsc')], { stdio: 'inherit' });
cpSync('src', 'dist', { recursive: true, filter: (path) => /\.(sh|py)$/.test(path) || statSync(path).isDirectory() });
chmodSync('dist/cli/main.js', 0o755);

const { commandSpecs } = await import('../dist/cli/fields.js');
writeFileSync('dist/cli/commands.json', JSON.stringify(commandSpecs()));

// Temporal evaluates each module anew for each run, which for the schemas takes 3 MB and most of the run's work. A
// preloaded module is shared, but its exports are frozen, which schemas cannot bear. In one module they are no exports.
// This module is `slipway/workflows`, for users' workers and for ours.
const workflowsModule = resolve('dist/workflows/in-one-module.js');
buildSync({
  entryPoints: ['dist/workflows/index.js'],
  outfile: workflowsModule,
  bundle: true,
  format: 'esm',
  external: ['@temporalio/*'],
  sourcemap: 'inline',
  sourcesContent: false,
});

// Temporal takes every function that a bundle exports for a workflow, so ours leaves the helpers out.
const { WORKFLOW_NAMES } = await import('../dist/contracts/catalogue.js');
const { NODE_WORKFLOW } = await import('../dist/contracts/maintenance.js');
const { NOTICE_WORKFLOW } = await import('../dist/contracts/notices.js');
const workflowsPath = resolve('dist/workflows/bundle-entry.js');
const exported = [...WORKFLOW_NAMES, NODE_WORKFLOW, NOTICE_WORKFLOW, 'slipwayUnknownWorkflow as default'];
writeFileSync(workflowsPath, `export { ${exported} } from './in-one-module.js';`);
const { code } = await bundleWorkflowCode({
  workflowsPath,
  preloadModules: [workflowsModule],
  logger: new DefaultLogger('WARN'),
});

// Each worker parses the bundle twice at its start, so its comments and the source map's copy of the sources go.
const [versionLine] = code.split('\n', 1);
const options = { minifyWhitespace: true, legalComments: 'none', sourcemap: 'inline', sourcesContent: false };
writeFileSync('dist/workflow-bundle.js', transformSync(code, { ...options, banner: versionLine }).code);

// The bundle holds other projects' code, whose licences must travel with it.
const packages = new Set(
  code.match(/node_modules\/(@[\w.-]+\/)?[\w.-]+(?=\/)/g).filter((dir) => existsSync(`${dir}/package.json`)),
);
const notices = [...packages].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, 'utf8'));
  const files = readdirSync(dir).filter((file) => /^(licen[cs]e|notice)/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map((file) => readFileSync(`${dir}/${file}`, 'utf8'))].join(
    '\n\n',
  );
});
writeFileSync('dist/THIRD-PARTY-NOTICES', notices.join('\n\n---\n\n'));
