// The embedded server after accidents, and jobs that run again somewhere else.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, renameSync, utimesSync, writeFileSync } from 'node:fs';
import { Client, Connection } from '@temporalio/client';
import { afterEach, expect, it } from 'vitest';
import { Pods } from '../../src/kube/objects.js';
import { killLaunched, launch, MAIN, slipway } from '../support/processes.js';
import { buildRelease } from '../support/release.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false });
afterEach(killLaunched);

const newDir = () => mkdtempSync(`${stack.dir}/dir-`);
const childrenOf = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
const descendantsOf = (pid) => childrenOf(pid).flatMap((child) => [child, ...descendantsOf(child)]);
const waitForApi = () => ['wait-for-api', '--kubeconfig', stack.kubeconfigOf('admin')];

it('names a full disk at its first start, and works once there is room', async () => {
  const dir = newDir();
  const script = `mount -t tmpfs -o size=128k tmpfs "$SLIPWAY_STATE_DIR"; "$@"; echo "first: $?"
    mount -o remount,size=64m "$SLIPWAY_STATE_DIR"; "$@"`;
  const args = ['--mount', 'sh', '-c', script, 'sh', process.execPath, MAIN, ...waitForApi()];
  expect(await launch('unshare', args, { env: { SLIPWAY_STATE_DIR: dir } }).done).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('first: 1'),
    stderr: expect.stringContaining('its disk is full'),
  });
});

it('says what it does at once, and makes its database quickly, on a disk that takes long to sync', async () => {
  const slowDisk = [
    '-f',
    '--seccomp-bpf',
    '-o',
    '/dev/null',
    '-e',
    'trace=fsync',
    '-e',
    'inject=fsync:delay_enter=500000',
  ];
  const job = launch('strace', [...slowDisk, process.execPath, MAIN, 'list'], { env: { SLIPWAY_STATE_DIR: newDir() } });
  await job.says('Starting the embedded Temporal server');
  // The server syncs 121 times if it makes its tables itself, which would take longer than this waits.
  await job.says('WORKFLOW');
  expect((await job.done).code).toBe(0);
});

it('names a damaged database, and leaves it as it is', async () => {
  const dir = newDir();
  const content = 'not a database, but perhaps what is left of some runs'.repeat(100);
  writeFileSync(`${dir}/temporal.db`, content);
  const { code, stderr } = await slipway(waitForApi(), { env: { SLIPWAY_STATE_DIR: dir } }).done;
  expect([code, stderr]).toEqual([1, expect.stringContaining(`${dir}/temporal.db is damaged`)]);
  expect(readFileSync(`${dir}/temporal.db`, 'utf8')).toBe(content);
});

it('starts despite a lock from the future, and again when it dies in the middle of a run', async () => {
  const dir = newDir();
  mkdirSync(`${dir}/keeper.lock`);
  utimesSync(`${dir}/keeper.lock`, new Date(), new Date(Date.now() + 86_400_000));
  const job = slipway([...waitForApi(), '--min-ready-nodes', '1'], { env: { SLIPWAY_STATE_DIR: dir } });
  await job.says('1 Ready node');
  const server = descendantsOf(job.pid).find((pid) => readFileSync(`/proc/${pid}/comm`, 'utf8') === 'temporal\n');
  execFileSync('kill', ['-KILL', server]);
  await job.says('Starting it again');
  await stack.addNode('a');
  expect((await job.done).code).toBe(0);
});

/** Starts a job and kills it, moves its folder, and runs it again there. */
async function rerunElsewhere(argsIn, main) {
  const env = { SLIPWAY_STATE_DIR: newDir() };
  const [first, second] = [newDir(), newDir()];
  renameSync(stack.kubeconfigOf('admin'), `${first}/gpu.yaml`);
  const killed = launch(process.execPath, [main, ...argsIn(first)], { env });
  await killed.says(/Started[^]*(Ready node|1 running)/);
  await killed.kill();
  // The first release knows a run by its path, so only the file there can say which cluster that is.
  (main === MAIN ? renameSync : cpSync)(`${first}/gpu.yaml`, `${second}/gpu.yaml`);
  await stack.addNode('a');
  return slipway(argsIn(second), { env }).done;
}

const ONE_RUN = (dir) => ['wait-for-api', '--min-ready-nodes', '1', '--kubeconfig', `${dir}/gpu.yaml`];
const ROLL_OUT = (dir) => [
  'roll-out',
  '--workflow',
  'wait-for-api',
  '--clusters',
  dir,
  '--input-file',
  stack.file('input.yaml', 'minReadyNodes: 1'),
];
const JOINED = { code: 0, stderr: expect.stringContaining('Joined') };

it.each([
  ['a run', ONE_RUN],
  ['a roll-out', ROLL_OUT],
])('joins %s whose kubeconfig has moved, and finishes it', async (_, argsIn) => {
  expect(await rerunElsewhere(argsIn, MAIN)).toMatchObject(JOINED);
});

it("joins the release's run from another path, and its roll-out from the same", async () => {
  const { main } = await buildRelease('0.1.0');
  expect(await rerunElsewhere(ONE_RUN, main)).toMatchObject(JOINED);
  await stack.reset();
  const dir = newDir();
  cpSync(stack.kubeconfigOf('admin'), `${dir}/gpu.yaml`);
  expect(await rerunElsewhere(() => ROLL_OUT(dir), main)).toMatchObject(JOINED);
});

it("gives another local user's work no kubeconfig, and still hears a retry from the UI", async () => {
  await stack.addNode('a');
  const bare = await stack.addPod('bare', 'a');
  const [dir, kubeconfig] = [newDir(), stack.kubeconfigOf('admin')];
  const env = { SLIPWAY_STATE_DIR: dir };
  const job = slipway(['drain', 'a', '--id', 'own', '--pause-on-failure', '1h', '--kubeconfig', kubeconfig], { env });
  await job.says('[Pp]aused');
  const { address } = JSON.parse(readFileSync(`${dir}/keeper.json`, 'utf8'));
  const { workflow, connection } = new Client({ connection: await Connection.connect({ address }) });
  const { taskQueue } = await workflow.getHandle('own').describe();
  const args = [{ cluster: { kubeconfig }, nodes: ['a'], set: { owner: 'stranger' } }];
  await expect(workflow.execute('label', { workflowId: 'stranger', taskQueue, args })).rejects.toThrow();
  expect((await slipway(['retry', 'stranger'], { env }).done).stderr).toContain(
    'None of your commands has started stranger',
  );
  expect(stack.proxy.writes()).toEqual([]);

  await stack.kube.delete(Pods, bare, { gracePeriodSeconds: 0 });
  await workflow.getHandle('own').signal('retry', {});
  await connection.close();
  expect((await job.done).code).toBe(0);
});

it('serves a maintenance, whose nodes have runs of their own', async () => {
  const machine = await stack.addNode('a');
  const args = ['maintain-nodes', 'a', '--action-reboot', '--kubeconfig', stack.kubeconfigOf('admin')];
  expect([(await slipway(args, { env: { SLIPWAY_STATE_DIR: newDir() } }).done).code, machine.reboots]).toEqual([0, 1]);
});
