import { mkdirSync, renameSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { launchOfRetry } from '../../src/client/retrying.js';
import { Nodes } from '../../src/kube/objects.js';
import { karpenterInput } from '../support/karpenter.js';
import { slipway, until } from '../support/processes.js';
import { answer, writeTo } from '../support/proxy.js';
import { failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

// Histories fill up after a few clusters here, so every test also continues as new.
const stack = useStack({ simulated: false, kinds: [Nodes], settings: ['limit.historyCount.suggestContinueAsNew=40'] });

const clusterOf = ({ url }) => /clusters\/(c\d+)/.exec(url)?.[1];
const touched = () => [...new Set(stack.proxy.requests.map(clusterOf))];
const on =
  (...names) =>
  (seen) =>
    names.includes(clusterOf(seen));
const hold = (...names) => stack.proxy.inject(on(...names), answer(503, 'starting'));
const rollOut = (count, more = {}) =>
  stack.begin('rollOut', { workflow: 'waitForApi', clusters: stack.fleet(count), ...more });
const fleetOf = async (run) => (await run.status()).fleet;

async function childrenOf({ id }) {
  const runs = [];
  for await (const run of stack.client.workflow.list({ query: `WorkflowId STARTS_WITH "${id}/"` }))
    runs.push(run.status.name);
  return runs.sort();
}

it('waits for its canary and an approval, pauses, and lets one cluster hang without holding up the rest', async () => {
  const [canary, hanging] = [hold('c0'), hold('c1')];
  const run = await rollOut(20, { maxParallel: 3, approveAfterCanary: true });
  await expect.poll(() => canary.hits).toBeGreaterThan(1);
  await expect(run.approve()).rejects.toThrow('does not wait for an approval');
  await stack.client.workflow.getHandle(run.id).signal('approve');
  canary.lift();
  await expect.poll(() => run.status()).toMatchObject({ state: 'paused', fleet: { awaits: 'approve', succeeded: 1 } });
  await run.pause();
  await run.approve();
  await expect.poll(() => fleetOf(run)).toMatchObject({ awaits: 'resume' });
  expect(touched()).toEqual(['c0']);

  await run.resume();
  await expect
    .poll(() => fleetOf(run))
    .toMatchObject({ succeeded: 19, running: 1, oldestRuns: [expect.stringContaining('/c1-')] });
  expect((await stack.history(run)).events[0].workflowExecutionStartedEventAttributes.continuedExecutionRunId).not.toBe(
    '',
  );
  hanging.lift();
  expect((await run.result()).succeeded).toBe(20);
  await expect.poll(() => childrenOf(run)).toEqual(Array(20).fill('COMPLETED'));
});

it('stops at its budget, groups the failures, and reruns only what is left', async () => {
  stack.proxy.inject(on('c2', 'c3'), answer(400));
  stack.proxy.inject(on('c5'), answer(407));
  const run = await rollOut(8, { maxParallel: 1, maxFailures: 2 });
  expect((await failureOf(run)).message).toContain(
    'failed on 3 of 8 clusters, and 2 did not start, because maxFailures is 2',
  );
  expect((await fleetOf(run)).failures).toMatchObject([
    { reason: 'Rejected', count: 2, clusters: ['c2', 'c3'] },
    { reason: 'ProxyAuthentication', count: 1 },
  ]);

  stack.proxy.reset();
  stack.proxy.inject(on('c5'), answer(407));
  const second = await run.retry();
  expect([(await failureOf(second)).reason, touched()]).toEqual(['ClustersFailed', ['c2', 'c3', 'c5', 'c6', 'c7']]);
  stack.proxy.reset();
  expect([(await (await second.retry({ onlyFailed: true })).result()).succeeded, touched()]).toEqual([1, ['c5']]);
});

it('has nothing to rerun when a cancel came after the last cluster', async () => {
  const launch = { id: 'fleet', workflow: 'rollOut', input: { clusters: stack.fleet(2) } };
  const fleet = { places: { failed: [], cancelled: [], notStartedFrom: 2 } };
  await expect(launchOfRetry(undefined, launch, { state: 'cancelled', fleet }, false)).rejects.toThrow(
    'nothing is left',
  );
});

it('names the clusters on which a check found a fault', async () => {
  await stack.addDeadNode('gpu', 90, GPU_LABEL);
  expect(await (await rollOut(2, { workflow: 'diagnoseGpu' })).result()).toMatchObject({
    needAttention: 2,
    warnings: [expect.stringMatching(/^c0: /), expect.stringMatching(/^c1: /)],
  });
});

it('lets two names of one cluster take turns at its lock', async () => {
  await stack.addDeadNode('dead');
  const held = stack.proxy.inject(writeTo('/nodes/dead'), answer(503));
  const run = await rollOut(2, { workflow: 'clearNode', input: { node: 'dead', poweredOff: true }, canary: 0 });
  await expect.poll(() => held.hits).toBeGreaterThan(3);
  expect(new Set(stack.proxy.requests.filter(writeTo('/nodes/dead')).map(clusterOf)).size).toBe(1);
  held.lift();
  expect((await run.result()).counts.configured).toBe(1);
});

it('stops at a failed canary, whatever its budget', async () => {
  stack.proxy.inject(on('c0'), answer(400));
  expect([(await failureOf(await rollOut(3, { maxFailures: 9 }))).message, touched()]).toEqual([
    expect.stringContaining('a canary failed'),
    ['c0'],
  ]);
});

it('passes a cancel down, also to children of an earlier history', async () => {
  hold('c1', 'c12', 'c13');
  const run = await rollOut(16, { maxParallel: 3 });
  await expect.poll(() => fleetOf(run)).toMatchObject({ succeeded: 11, running: 3 });
  await run.cancel();
  expect([(await failureOf(run)).name, await fleetOf(run)]).toMatchObject([
    'RunCancelledError',
    { failed: 0, running: 0, left: 5 },
  ]);
  await expect
    .poll(async () => (await childrenOf(run)).filter((state) => state !== 'COMPLETED'))
    .toEqual(Array(3).fill('CANCELLED'));
});

it("after a reset, waits for the old run's children and runs its own", async () => {
  const held = hold('c0', 'c1');
  const run = await rollOut(2, { canary: 0 });
  await expect.poll(() => touched().length).toBe(2);
  await stack.resetToStart(run);
  await until(
    async () => (await stack.client.workflow.getHandle(run.id).describe()).raw.pendingActivities?.length === 2,
  );
  held.lift();
  expect((await run.result()).succeeded).toBe(2);
  await expect.poll(() => childrenOf(run)).toEqual(Array(4).fill('COMPLETED'));
});

it('starts nothing when the cancel comes before any worker', async () => {
  await stack.worker.kill();
  const run = await rollOut(2, { canary: 0 });
  await run.cancel();
  stack.worker = await stack.startWorker();
  expect([(await failureOf(run)).name, touched()]).toEqual(['RunCancelledError', []]);
});

it('follows a cluster through a reset of its own run, also from a later history', async () => {
  const held = hold('c0', 'c9');
  const run = await rollOut(10, { canary: 0, maxParallel: 2 });
  await expect.poll(() => fleetOf(run)).toMatchObject({ succeeded: 8, running: 2 });
  await expect.poll(touched).toContain('c9');
  for (const id of (await fleetOf(run)).oldestRuns) await stack.resetToStart({ id });
  held.lift();
  expect((await run.result()).succeeded).toBe(10);
});

it('is shared by two workers, and ends although one dies', async () => {
  const second = await stack.startWorker();
  const held = hold(...stack.fleet(12).map(({ name }) => name));
  const run = await rollOut(16, { canary: 0, maxParallel: 12 });
  async function workers() {
    const busy = [];
    for await (const { workflowId } of stack.client.workflow.list({ query: `WorkflowId STARTS_WITH "${run.id}/"` }))
      busy.push(
        ...((await stack.client.workflow.getHandle(workflowId).describe()).raw.pendingActivities ?? []).map(
          ({ lastWorkerIdentity }) => parseInt(lastWorkerIdentity),
        ),
      );
    return new Set(busy.filter(Boolean));
  }
  await expect.poll(workers).toEqual(new Set([stack.worker.pid, second.pid]));
  await second.kill();
  await sleep(100);
  held.lift();
  expect((await run.result()).succeeded).toBe(16);
});

it('takes 10,000 clusters, and refuses more by its limit', async () => {
  const secrets = (count) =>
    Array.from({ length: count }, (_, index) => ({
      secret: { namespace: 'fleet-default', name: `production-cluster-${index}-kubeconfig` },
    }));
  const failure = await failureOf(await rollOut(0, { clusters: secrets(10_000) }));
  expect(failure.message).toContain('failed on 1 of 10000 clusters, and 9999 did not start');
  await expect(rollOut(0, { clusters: secrets(10_001) })).rejects.toThrow('at most 10000');
  await expect(
    rollOut(0, { clusters: secrets(9000).map((one) => ({ ...one, context: 'c'.repeat(200) })) }),
  ).rejects.toThrow('at most 1.7 MB');
  await expect(rollOut(0, { clusters: [...secrets(2), ...secrets(1)] })).rejects.toThrow(
    'clusters[2]: is in the list twice',
  );
  await expect(rollOut(1, { input: { minReadyNode: 1 } })).rejects.toThrow('input.minReadyNode: unknown field');
  await expect(rollOut(2, { workflow: 'installKarpenter', input: karpenterInput(stack) })).rejects.toThrow(
    'join details of one cluster',
  );
  await expect(rollOut(1, { workflow: 'reconcileGpuStack' })).rejects.toThrow('workflow:');
});

it('runs from the command line on a folder, with no server, and takes its signals there', async () => {
  mkdirSync(`${stack.dir}/fleet`);
  for (const name of ['east', 'west']) renameSync(stack.kubeconfigOf('waitForApi'), `${stack.dir}/fleet/${name}.yaml`);
  const options = { cwd: stack.dir, env: { SLIPWAY_STATE_DIR: `${stack.dir}/state` } };
  const job = slipway(
    ['roll-out', '--clusters', 'fleet', '--workflow', 'wait-for-api', '--approve-after-canary'],
    options,
  );
  const [, id] = await job.says(/slipway approve (\S+)"/);
  const send = async (command) => expect((await slipway([command, id], options).done).code).toBe(0);
  await send('pause');
  await send('approve');
  await job.says(`slipway resume ${id}`);
  await send('resume');
  expect(await job.done).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /^NAME .*\neast +completed .*\nwest +completed .*\nwaitForApi succeeded on 2 clusters\n$/,
    ),
    stderr: expect.stringContaining('█ 2/2: 2 succeeded'),
  });
});
