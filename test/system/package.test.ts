import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { beforeAll, describe, expect, it } from 'vitest';
import { parseAllDocuments } from 'yaml';
import { findProgram } from '../../src/programs/find.js';
import { fromConda } from '../support/extra-programs.js';
import { launch, ROOT } from '../support/processes.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const NODE = { 20: 'nodejs=20', 24: 'nodejs=24' };
let checkout;

async function succeed(program, args, options) {
  const { code, stdout, stderr } = await launch(program, args, options).done;
  expect(code, stdout + stderr).toBe(0);
  return { stdout, stderr };
}

/** A repository of the working tree's files, with nothing installed or built. */
beforeAll(async () => {
  checkout = join(stack.dir, 'checkout');
  const { stdout } = await succeed('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], {
    cwd: ROOT,
  });
  for (const file of stdout.split('\0').filter(Boolean)) cpSync(join(ROOT, file), join(checkout, file));
  const commit = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', 'commit', '-qm', 'test'];
  for (const args of [['init', '-q'], ['add', '.'], commit]) await succeed('git', args, { cwd: checkout });
});

const SOURCES = {
  async 'npm pack'() {
    const clone = join(stack.dir, 'to-pack');
    await succeed('git', ['clone', '-q', checkout, clone]);
    return join(clone, (await succeed('npm', ['pack', '--silent'], { cwd: clone })).stdout.trim());
  },
  'a git URL': () => `git+file://${checkout}`,
};

describe.each(Object.keys(SOURCES))('installed from %s', (source) => {
  let project;
  beforeAll(async () => {
    project = join(stack.dir, source.replaceAll(' ', '-'));
    mkdirSync(project);
    writeFileSync(join(project, 'package.json'), '{"type":"module"}');
    await succeed('npm', ['install', '--prefer-offline', await SOURCES[source]()], { cwd: project });
  });

  it.each(Object.keys(NODE))('runs the demo and a bring-up on Node %s, and leaves nothing behind', async (major) => {
    const node = process.version.startsWith(`v${major}.`) ? process.execPath : await fromConda('node', NODE[major]);
    const scratch = join(project, `tmp-${major}`);
    mkdirSync(scratch);
    const env = {
      PATH: dirname(node) + delimiter + process.env.PATH,
      TMPDIR: scratch,
      SLIPWAY_STATE_DIR: join(project, 'state'),
    };
    const slipway = (...args) => succeed(join(project, 'node_modules/.bin/slipway'), args, { cwd: project, env });

    const demo = await slipway('demo');
    expect(demo.stderr).toMatch(/Killed the Temporal worker[^]*deployDevicePlugin: completed/);
    expect([demo.stdout, readdirSync(scratch)]).toEqual([expect.stringContaining('4 GPUs allocatable'), []]);

    await stack.addControlPlaneNode('cp');
    expect((await slipway('bring-up', '--kubeconfig', stack.kubeconfigOf('bringUp'))).stdout).toContain(
      '1 of 1 node is schedulable',
    );
  });

  it('type-checks and runs the examples', async () => {
    cpSync(join(ROOT, 'examples'), join(project, 'examples'), { recursive: true });
    const tool = (name) => join(ROOT, 'node_modules/.bin', name);
    const files = ['client.ts', 'own-worker/worker.ts', 'own-worker/workflows.ts'].map((file) => `examples/${file}`);
    const entries = ['', '/workflows', '/activities', '/worker'].map((path) => `import 'slipway${path}';`);
    writeFileSync(join(project, 'entries.ts'), entries.join('\n'));
    const args = ['--noEmit', '--strict', '--module', 'nodenext', '--listFiles', 'entries.ts', ...files];
    const report = (await launch(tool('tsc'), args, { cwd: project }).done).stdout.split('\n');
    expect(report).toContainEqual(expect.stringMatching(/slipway\/dist\/activities\/index\.d\.ts$/));
    // Without skipLibCheck, other packages' declarations are checked too, and their errors are not ours to fix.
    const errors = report.filter((line) => line.includes('error TS'));
    expect(errors.filter((line) => !/^node_modules\/(?!slipway\/dist)/.test(line))).toEqual([]);

    await stack.addControlPlaneNode('cp');
    const [kubeconfig, options] = [
      stack.kubeconfigOf('bringUp'),
      { cwd: project, env: { ...stack.env, SLIPWAY_ALLOWED_DIRS: stack.dir } },
    ];
    const script = (...args) => [process.execPath, ['--import', import.meta.resolve('tsx'), ...args], options];
    const worker = launch(...script(files[1]));
    const own = stack.client.workflow.execute('provision', {
      taskQueue: 'provisioning',
      workflowId: source,
      args: [{ kubeconfig }],
    });
    expect(await Promise.race([own, worker.done])).toMatch(/^Kubernetes v1\S+ with 4 GPUs$/);
    expect((await succeed(...script(files[0], kubeconfig))).stdout).toContain('4 GPUs are ready');
    await worker.kill();
  });
});

it('shows a diagnosis in the demo', async () => {
  const { stdout, stderr } = await succeed(process.execPath, [
    join(ROOT, 'dist/cli/main.js'),
    'demo',
    '--fault',
    'missing-handler',
  ]);
  expect(stderr).toContain('Unhealthy: deployDevicePlugin failed: RuntimeHandlerMissing on simulated-gpu-1');
  expect(stdout).toMatch(/simulated-gpu-1 +0 .*RuntimeHandlerMissing[^]*Fix: Install/);
});

it('has a valid compose file, with pinned images, health checks and ports on loopback', async () => {
  const { stdout } = await succeed(
    await fromConda('docker-compose', 'docker-compose=5.5.1'),
    ['config', '--format', 'json'],
    { cwd: ROOT },
  );
  const services = Object.values(JSON.parse(stdout).services);
  expect(services.flatMap(({ image }) => image ?? []).filter((image) => !/:\d+\.\d+/.test(image))).toEqual([]);
  expect(new Set(services.flatMap(({ ports = [] }) => ports.map((port) => port.host_ip)))).toEqual(
    new Set(['127.0.0.1']),
  );
  expect(services.filter(({ restart, healthcheck }) => restart === 'unless-stopped' && !healthcheck)).toEqual([]);
});

it('ships manifests that a restricted namespace admits, and that may read kubeconfig Secrets', async () => {
  const kubectl = async (...args) =>
    succeed(await findProgram('kubectl'), ['--kubeconfig', stack.plane.kubeconfig, ...args]);
  const file = join(ROOT, 'deploy/worker.yaml');
  await kubectl('apply', '--validate=strict', '--warnings-as-errors', '-f', file);
  await expect.poll(async () => (await stack.pods('slipway')).length).toBe(2);
  expect(
    (await kubectl('auth', 'can-i', 'get', 'secrets', '--as', 'system:serviceaccount:slipway:slipway')).stdout,
  ).toBe('yes\n');
  const { env } = parseAllDocuments(readFileSync(file, 'utf8'))[4].toJS().spec.template.spec.containers[0];
  expect(env.map(({ name }) => name)).toContain('SLIPWAY_ALLOWED_DIRS');
  await kubectl('delete', 'deployment', '-n', 'slipway', 'slipway');
});
