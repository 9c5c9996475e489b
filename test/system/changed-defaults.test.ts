// A build in which three defaults have changed takes over from the worker of 0.2.0.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { afterEach, beforeAll, expect, it } from 'vitest';
import { killLaunched, launch, ROOT, until } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { buildRelease } from '../support/release.js';
import { useStack } from '../support/use-stack.js';

const release = await buildRelease('0.2.0');
const stack = useStack({ worker: false, settings: ['limit.historyCount.suggestContinueAsNew=40'] });
afterEach(killLaunched);
let next;

const CHANGES = [
  // One steers a workflow, one is applied by an activity alone in a bring-up, and one is a schedule's.
  ['fleet', 'z.int().min(1).max(500).default(10)', 'z.int().min(1).max(500).default(1)'],
  ['api', /timeout\('\w+'[^)]*\)/, "timeout('77m')"],
  ['upkeep', "timeout('2m', 'How long the first check of the cluster may take')", "timeout('77m')"],
];

beforeAll(async () => {
  const dir = `${stack.dir}/next`;
  for (const path of ['src', 'scripts', 'package.json']) cpSync(ROOT + path, `${dir}/${path}`, { recursive: true });
  symlinkSync(`${ROOT}node_modules`, `${dir}/node_modules`);
  const { compilerOptions, ...config } = JSON.parse(readFileSync(`${ROOT}tsconfig.json`, 'utf8'));
  writeFileSync(
    `${dir}/tsconfig.json`,
    JSON.stringify({ ...config, compilerOptions: { ...compilerOptions, noCheck: true, declaration: false } }),
  );
  for (const [module, former, field] of CHANGES) {
    const file = `${dir}/src/contracts/${module}.ts`;
    const code = readFileSync(file, 'utf8');
    expect(code).toMatch(former);
    const changed = code.replace(former, (found) => `planted(${field}, { until: 2, former: ${found} })`);
    writeFileSync(file, `import { changedDefault as planted } from './defaults.js';\n${changed}`);
  }
  expect(await launch(process.execPath, ['scripts/build.js'], { cwd: dir }).done).toMatchObject({ code: 0 });
  next = `${dir}/dist/cli/main.js`;
});

const command = (main, args, env = {}) =>
  launch(process.execPath, [main, ...args], { env: { ...stack.env, ...env } }).done;

async function timeoutOf(run) {
  const { deadline, startedAt } = await until(async () => (await stack.pendingStep(run)).carried);
  return (deadline - startedAt) / 60_000;
}

it('keeps them in a run, in its later children and their steps, and in its next history', async () => {
  const down = stack.proxy.inject(({ url }) => !url.includes('/c0/'), answer(503));
  const worker = await stack.startWorker({}, release.main);
  const input = { workflow: 'bringUp', input: { devicePlugin: false, untaint: false }, clusters: stack.fleet(14) };
  const run = await stack.begin('rollOut', input);
  const fleet = async () => (await run.status()).fleet;
  await expect.poll(fleet).toMatchObject({ succeeded: 1, running: 10 });
  const released = await timeoutOf({ id: (await fleet()).oldestRuns[0] });
  await worker.kill('SIGTERM');
  await stack.startWorker({}, next);

  stack.proxy.inject(({ url }) => /\/c1[1-3]\//.test(url), answer(503));
  down.lift();
  await expect.poll(fleet, { timeout: 60_000 }).toMatchObject({ succeeded: 11, running: 3 });
  const [start] = (await stack.history(run)).events;
  expect(start.workflowExecutionStartedEventAttributes.continuedExecutionRunId).not.toBe('');
  expect(await timeoutOf({ id: (await fleet()).oldestRuns.at(-1) })).toBe(released);

  const fresh = await stack.begin('rollOut', { ...input, clusters: input.clusters.slice(11), canary: 0 });
  await expect.poll(async () => (await fresh.status()).fleet).toMatchObject({ running: 1, left: 2 });
  expect(await timeoutOf({ id: (await fresh.status()).fleet.oldestRuns[0] })).toBe(77);
});

it('joins a sealed run when its command is repeated, but not with another input', async () => {
  const keyFile = `${stack.dir}/workers.key`;
  const key = (await command(release.main, ['keygen', '--out', keyFile])).stdout.trim();
  const args = [
    'wait-for-api',
    '--kubeconfig',
    stack.kubeconfigOf('admin'),
    '--min-ready-nodes',
    '1',
    '--seal-to',
    key,
    '--detach',
  ];
  stack.runs.push({ id: (await command(release.main, args)).stdout.trim() });
  expect(await command(next, args)).toMatchObject({ code: 0, stderr: expect.stringContaining('Joined') });
  expect((await command(next, [...args, '--timeout', '77m'])).stderr).toContain('another input');
});

it("gives a schedule's next pass the new ones", async () => {
  const args = [
    'schedule',
    '--kubeconfig',
    stack.kubeconfigOf('admin'),
    '--dead-nodes',
    '--every',
    '12h',
    '--id',
    'old',
  ];
  expect((await command(release.main, args)).code).toBe(0);
  stack.proxy.inject(() => true, answer(503));
  await stack.startWorker({}, next);
  const handle = stack.client.schedule.getHandle('old');
  await handle.trigger();
  const { action } = await until(async () => (await handle.describe()).info.recentActions[0]);
  stack.runs.push({ id: action.workflow.workflowId });
  expect(await timeoutOf({ id: action.workflow.workflowId })).toBe(77);
});
