import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { startTemporal } from '../../src/embedded/temporal-server.js';
import { findProgram } from '../../src/programs/find.js';
import { fromConda } from '../support/extra-programs.js';
import { blocksOf, PAGES } from '../support/markdown.js';
import { launch, MAIN, ROOT, until } from '../support/processes.js';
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

  if (source === 'npm pack')
    it("holds the manual and the chart, and puts a fleet under repair by the README's commands", async () => {
      const installed = join(project, 'node_modules/slipway');
      expect(
        [...PAGES, 'deploy/chart/templates/deployment.yaml'].filter((file) => !existsSync(join(installed, file))),
      ).toEqual([]);
      const [install, demo, paste, ...rest] = blocksOf('README.md', 'sh')
        .find((block) => block.includes('--scenario fleet'))
        .trim()
        .split('\n');
      expect([install, paste, rest.length <= 2]).toEqual([
        expect.stringMatching(/^npm install /),
        expect.stringMatching(/^export /),
        true,
      ]);

      const first = launch('bash', ['-c', demo.replace('npx ', 'exec node_modules/.bin/')], { cwd: project });
      onTestFinished(() => first.kill('SIGINT'));
      await until(
        () => first.stderr.includes('Press Ctrl-C'),
        () => first.stderr,
        300_000,
      );
      const typed = async (...lines) =>
        (await succeed('bash', ['-ec', [/export .*/.exec(first.stderr)[0], ...lines].join('\n')], { cwd: project }))
          .stdout;
      expect(await typed(...rest)).toContain('3 created');
      await typed('npx slipway label --cluster west gpu-2 demo/xid=79');
      await expect
        .poll(() => typed('npx slipway report'), { timeout: 150_000, interval: 5000 })
        .toMatch(/^west +gpu-2 .*repaired/m);
      expect((await typed(rest.at(-1))).match(/^demo\.\w+\.repair .*(completed|needs-attention)/gm)).toHaveLength(3);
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

it("prepares Temporal with the compose file's script, also a second time", async () => {
  const { address, daemon } = await startTemporal({ dir: mkdtempSync(join(stack.dir, 'bare-')), bare: true });
  onTestFinished(() => daemon.stop());
  const env = {
    PATH: dirname(await findProgram('temporal')) + delimiter + process.env.PATH,
    TEMPORAL_ADDRESS: address,
  };
  for (let round = 0; round < 2; round++)
    await succeed('sh', [join(ROOT, 'deploy/compose/setup.sh'), 'namespace'], { env });
  expect((await succeed(process.execPath, [MAIN, 'setup'], { env })).stderr).toContain(
    "already has Slipway's search attributes",
  );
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
