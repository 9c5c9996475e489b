import { afterAll, describe, expect, it } from 'vitest';
import { Events, Nodes } from '../../src/kube/objects.js';
import { addGpuJob, addGpuNodes, endJob, evictedBy, Jobs } from '../support/gpu-work.js';
import { outcomesOf, REBOOT, rebootsOf } from '../support/maintenance.js';
import { slipway } from '../support/processes.js';
import { failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { startWebhook } from '../support/webhook.js';

const hook = await startWebhook();
const stack = useStack({ kinds: [Jobs], confined: true, worker: { SLIPWAY_NOTIFY_URL: hook.url } });
afterAll(() => hook.stop());

const begin = (names, input) =>
  stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, verify: false, ...input });
const [OLD, NEW] = ['6.8.0-49-generic', '6.8.0-52-generic'];
const PATCHED = { kernel: OLD, afterBoot: { kernel: NEW } };
const KERNEL = { expect: { kernelVersion: '>=6.8.0-52' } };

describe('expect', () => {
  it('makes one command safe to repeat, also for a node that joins later', async () => {
    await Promise.all([stack.addNode('a', { kernel: NEW }), stack.addNode('b', PATCHED)]);
    const args = [
      'maintain-nodes',
      '-l',
      'kubernetes.io/os=linux',
      '--action-reboot',
      '--expect-kernel-version',
      '>=6.8.0-52',
      '--finish-by',
      '1h',
    ];
    async function command() {
      const { code, stdout } = await slipway(
        [...args, '--kubeconfig', stack.kubeconfigOf('maintainNodes'), '-o', 'json'],
        { env: stack.env },
      ).done;
      return [code, ...outcomesOf(JSON.parse(stdout).nodes)];
    }
    expect(await command()).toEqual([0, 'a notNeeded', 'b done']);
    await stack.addNode('c', PATCHED);
    expect(await command()).toEqual([0, 'a notNeeded', 'b notNeeded', 'c done']);
    expect([rebootsOf(stack.machines), stack.proxy.writes().filter((write) => write.includes('/nodes/a'))]).toEqual([
      [0, 1, 1],
      [],
    ]);
  });

  it('fails a node that does not match after its action, and never calls it done until it does', async () => {
    const machines = [await stack.addNode('a', { kernel: OLD }), await stack.addNode('b', PATCHED)];
    const input = { ...KERNEL, timeout: '8s' };
    const run = await begin('ab', input);
    expect((await failureOf(run)).message).toMatch(
      /a has kernelVersion 6.8.0-49-generic, expected >=6.8.0-52.*Not started: b/,
    );
    expect(await stack.isCordoned('a')).toBe(true);
    await stack.setCordon('a', false);
    const again = await run.retry();
    expect((await failureOf(again)).message).toMatch(/Maintained 1 of 2.*a skipped: a has kernelVersion/);
    expect(rebootsOf(machines)).toEqual([1, 1]);
  });

  it('waits for a label that comes late', async () => {
    const machines = [await stack.addNode('a')];
    const run = await begin('a', { expect: { driverVersion: '>=570' } });
    await expect.poll(() => rebootsOf(machines)).toEqual([1]);
    await stack.kube.patch(
      Nodes,
      { name: 'a' },
      { metadata: { labels: { 'nvidia.com/cuda.driver-version.full': '570.86.10' } } },
    );
    expect(await run.result()).toMatchObject({
      nodes: [{ outcome: 'done' }],
      warnings: [expect.stringContaining('No label shows')],
    });
  });

  it('fails, with no cordon, where onlyIfRequired would leave the old kernel', async () => {
    await stack.addNode('a', { kernel: OLD });
    const run = await begin('a', { ...KERNEL, action: { reboot: { onlyIfRequired: true } } });
    expect([(await failureOf(run)).message, await stack.isCordoned('a')]).toEqual([
      expect.stringContaining('does not require a reboot'),
      false,
    ]);
  });
});

describe('finishBy', () => {
  it('lets jobs run, warns them, and evicts the one that loses least first', async () => {
    const machines = await addGpuNodes(stack, 'abcd');
    await addGpuJob(stack, 'large', 'ab');
    await addGpuJob(stack, 'small', 'c');
    const startedAt = Date.now();
    const run = await begin('abcd', { finishBy: '100s', jobs: { onTimeout: 'evict', timeout: '1s' } });
    const warnings = () => stack.kube.list({ kind: Events, fieldSelector: 'reason=SlipwayEvictionPlanned' });
    await expect.poll(async () => (await warnings()).length, { timeout: 60_000 }).toBeGreaterThanOrEqual(3);
    await expect
      .poll(() => hook.postsOf(run))
      .toMatchObject([{ reason: 'EvictionPlanned', message: expect.stringContaining('Job default/small') }]);
    const { nodes } = await run.status();
    expect([evictedBy(stack), nodes.atRisk]).toEqual([[], undefined]);
    expect(Date.parse(nodes.estimatedEnd)).toBeLessThanOrEqual(Date.parse(nodes.finishBy));

    const { attention } = await run.result();
    const evicted = evictedBy(stack);
    expect([evicted.map(({ pod }) => pod.split('-')[0]), rebootsOf(machines), attention]).toEqual([
      ['small', 'large', 'large'],
      [1, 1, 1, 1],
      [],
    ]);
    expect(evicted[0].at - startedAt).toBeGreaterThan(15_000);
  });

  it('evicts nothing without evict, says once which job puts it at risk, and reports the delay', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await addGpuJob(stack, 'train', 'a');
    const run = await begin('a', { finishBy: '10s' });
    await expect
      .poll(() => hook.postsOf(run))
      .toMatchObject([{ reason: 'DeadlineAtRisk', message: expect.stringMatching(/is at risk.*Job default\/train/) }]);
    await expect.poll(async () => (await run.status()).nodes.atRisk).toContain('has passed');
    expect((await slipway(['status', run.id], { env: stack.env }).done).stdout).toMatch(
      /Estimated end: [^]*finishBy .* has passed/,
    );
    expect(hook.postsOf(run)).toHaveLength(1);
    await endJob(stack, 'train');
    expect((await run.result()).attention).toEqual([expect.stringContaining('after finishBy')]);
    expect([rebootsOf(machines), evictedBy(stack)]).toEqual([[1], []]);
  });

  it('refuses to evict for a time that has passed', async () => {
    await addGpuNodes(stack, 'a');
    await addGpuJob(stack, 'train', 'a');
    const { reason } = await failureOf(
      await begin('a', { finishBy: '2020-01-01T00:00:00Z', jobs: { onTimeout: 'evict' } }),
    );
    expect([reason, await stack.isCordoned('a')]).toEqual(['DeadlinePassed', false]);
  });
});

it("still runs an earlier release's schedule whose time zone is an abbreviation", async () => {
  await stack.addNode('a');
  const input = {
    cluster: { kubeconfig: stack.kubeconfigOf('admin') },
    deadNodes: {},
    window: { from: '02:00', to: '05:00', timeZone: 'CET' },
  };
  const action = { type: 'startWorkflow', workflowType: 'maintainCluster', taskQueue: 'slipway', args: [input] };
  const schedule = await stack.client.schedule.create({
    scheduleId: 'old',
    spec: {},
    action,
    state: { triggerImmediately: true },
  });
  await expect.poll(async () => (await schedule.describe()).info.recentActions).toHaveLength(1);
  const [{ action: pass }] = (await schedule.describe()).info.recentActions;
  expect((await stack.client.workflow.getHandle(pass.workflow.workflowId).result()).duties).toHaveLength(1);
});
