// No way of running a maintenance again repeats its action on a node that is finished.
import { describe, expect, it } from 'vitest';
import { Nodes, Pods } from '../../src/kube/objects.js';
import { outcomesOf, REBOOT, rebootsOf, RECORD, recordOf } from '../support/maintenance.js';
import { slipway, until } from '../support/processes.js';
import { answer, writeTo } from '../support/proxy.js';
import { addGpuNodes } from '../support/repair.js';
import { failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const addNodes = (names, machine) => Promise.all([...names].map((name) => stack.addNode(name, machine)));
const inputOf = (names, more) => ({ nodes: [...names], action: REBOOT, ...more });
const begin = (names, more) => stack.begin('maintainNodes', inputOf(names, more));
const reboots = () => rebootsOf(stack.machines);

/** A run that has rebooted a, and has failed at b. Resolves when b would work. */
async function failedAtSecond() {
  await addNodes('ab');
  const bare = await stack.addPod('bare', 'b');
  const run = await begin('ab');
  await failureOf(run);
  await stack.kube.delete(Pods, bare, { gracePeriodSeconds: 0 });
  expect(reboots()).toEqual([1, 0]);
  return run;
}

describe('after a failure', () => {
  it('the same command continues, says so, and is new work after its success', async () => {
    await failedAtSecond();
    const { at } = await recordOf(stack, 'a');
    const { nodes, warnings } = await (await begin('ba')).result();
    expect([reboots(), nodes[0], warnings]).toEqual([
      [1, 1],
      { name: 'a', outcome: 'done', detail: expect.stringContaining(at) },
      [expect.stringContaining('continues the series')],
    ]);
    await (await begin('ab')).result();
    expect(reboots()).toEqual([2, 2]);
  });

  it('a start from the UI continues, and so does its reset, after it has succeeded', async () => {
    const { input } = await (await failedAtSecond()).launch();
    await stack.client.workflow.execute('maintainNodes', {
      workflowId: 'like-this',
      taskQueue: 'slipway',
      args: [input],
    });
    await stack.resetToStart({ id: 'like-this' });
    await (await stack.slipway.attach('like-this')).result();
    expect(reboots()).toEqual([1, 1]);
  });

  it.each([
    ['a retry', (run) => run.retry()],
    ['a reset', (run) => stack.resetToStart(run).then(() => stack.slipway.attach(run.id))],
    ['the same command', () => begin('ab')],
  ])('%s continues although another maintenance has visited the node', async (_, again) => {
    const run = await failedAtSecond();
    await (await begin('a')).result();
    await (await again(run)).result();
    expect(reboots()).toEqual([2, 1]);
  });

  it('that only strict has caused, the same command continues', async () => {
    await addNodes('a', { bootMs: 1500 });
    const late = { finishBy: '1s', strict: true };
    expect((await failureOf(await begin('a', late))).reason).toBe('NeedsAttention');
    await (await begin('a')).result();
    expect(reboots()).toEqual([1]);
  });

  it('a new series, or three days of rest, is new work', async () => {
    await failedAtSecond();
    const record = { ...(await recordOf(stack, 'a')), at: new Date(Date.now() - 73 * 3_600_000).toISOString() };
    await stack.kube.patch(Nodes, { name: 'a' }, { metadata: { annotations: { [RECORD]: JSON.stringify(record) } } });
    await stack.addPod('bare', 'b');
    await failureOf(await begin('ab'));
    await failureOf(await begin('ab', { series: 'again' }));
    expect(reboots()).toEqual([3, 0]);
  });

  it('a retry does not reboot a node that failed its test and was accepted, and the failure lists its changes', async () => {
    const [a] = await addGpuNodes(stack, 'ab');
    a.afterBoot = { cudaError: 'Failed to allocate device vector A (error code unknown error)!' };
    const run = await begin('ab', { maxUnavailable: 2 });
    await failureOf(run);
    const changes = (await run.status()).changes.map(({ kind, name, detail }) => `${kind} ${name} ${detail}`);
    // The canary went alone.
    expect([reboots(), changes]).toEqual([
      [1, 0],
      ['Node a cordon', 'Host a reboot'],
    ]);
    await stack.setCordon('a', false);
    await (await run.retry()).result();
    expect(reboots()).toEqual([1, 1]);
  });

  it('a node that never came back still counts as failed', async () => {
    await Promise.all([stack.addNode('a', { bootMs: 600_000 }), stack.addNode('b')]);
    const run = await begin('ab', { timeout: '2s' });
    await failureOf(run);
    const status = { conditions: [{ type: 'Ready', status: 'Unknown' }] };
    await stack.kube.patch(Nodes, { name: 'a' }, { status }, { subresource: 'status' });
    expect((await failureOf(await run.retry())).message).toMatch(/a has not come back.*Not started: b/);
    expect(stack.machines[1].reboots).toBeUndefined();
  });

  it('--only-failed forgets no node', async () => {
    await addNodes('ab');
    const bare = await stack.addPod('bare', 'a');
    const run = await begin('ab');
    await failureOf(run);
    await stack.kube.delete(Pods, bare, { gracePeriodSeconds: 0 });
    const second = await run.retry({ onlyFailed: true });
    expect((await second.result()).summary).toContain('Still to do: 1 node');
    expect(outcomesOf((await (await second.retry()).result()).nodes)).toEqual(['b done']);
    expect(reboots()).toEqual([1, 1]);
  });

  it('a retry of a purge does not take a new machine with the old name', async () => {
    await Promise.all([stack.addNode('a'), stack.addDeadNode('old')]);
    const refusal = stack.proxy.inject(writeTo('/nodes/old'), answer(422));
    const run = await stack.begin('purgeNode', { node: 'old', drain: {} });
    await failureOf(run);
    refusal.lift();
    await stack.kube.delete(Nodes, await stack.node('old'));
    await stack.addNode('old');
    expect((await failureOf(await run.retry())).reason).toBe('NodeReplaced');
  });
});

describe('a roll-out', () => {
  // Both names lead to one cluster, so the first name's run reboots the node for both.
  const rollOut = () =>
    stack.begin('rollOut', { workflow: 'maintainNodes', input: inputOf('a'), clusters: stack.fleet(2) });
  const breakCluster = (name) => stack.proxy.inject(({ url }) => url.includes(`/${name}/`), answer(400));

  it('has nothing left to retry after a success', async () => {
    await addNodes('a');
    const run = await rollOut();
    await run.result();
    const { code, stderr } = await slipway(['retry', run.id], { env: stack.env }).done;
    expect([code, stderr, reboots()]).toEqual([1, expect.stringContaining('nothing is left'), [1]]);
  });

  it('that is repeated after a failure skips the clusters that had succeeded, until all have', async () => {
    await addNodes('a');
    const fault = breakCluster('c1');
    await failureOf(await rollOut());
    fault.lift();
    await (await rollOut()).result();
    expect(reboots()).toEqual([1]);
    await (await rollOut()).result();
    expect(reboots()).toEqual([2]);
  });

  it('reaches the clusters that never started, after --only-failed has fixed its canary', async () => {
    const fault = breakCluster('c0');
    const run = await stack.begin('rollOut', { workflow: 'waitForApi', clusters: stack.fleet(3) });
    await failureOf(run);
    fault.lift();
    const second = await run.retry({ onlyFailed: true });
    await second.result();
    expect((await (await second.retry()).result()).clusters.map(({ name }) => name)).toEqual(['c1', 'c2']);
  });
});

describe("Temporal's own", () => {
  async function start(workflow, input, options) {
    const cluster = { kubeconfig: stack.kubeconfigOf('admin') };
    const args = [workflow === 'rollOut' ? { ...input, clusters: [cluster] } : { ...input, cluster }];
    const handle = await stack.client.workflow.start(workflow, {
      workflowId: `own-${workflow}`,
      taskQueue: 'slipway',
      args,
      ...options,
    });
    stack.runs.push({ id: handle.workflowId });
    return handle;
  }

  it.each([
    ['repairGpu', {}, 0],
    ['maintainNodes', inputOf('a'), 2],
    ['rollOut', { workflow: 'maintainNodes', input: inputOf('a') }, 2],
  ])('cron runs %s again, each time as new work', async (workflow, input, least) => {
    await (least ? addNodes('a') : addGpuNodes(stack, 'a'));
    const { workflowId } = await start(workflow, input, { cronSchedule: '@every 1s' });
    const query = `WorkflowId = "${workflowId}" AND ExecutionStatus = "Completed"`;
    await until(async () => (await stack.client.workflow.count(query)).count >= 2, 'two passes', 45_000, 200);
    expect(reboots()[0]).toBeGreaterThanOrEqual(least);
  });

  it('retry policy continues a maintenance', async () => {
    await addNodes('ab');
    const bare = await stack.addPod('bare', 'b');
    const handle = await start('maintainNodes', inputOf('ab'), {
      workflowId: 'retried',
      retry: { initialInterval: '1s' },
    });
    await until(
      async () => (await stack.client.workflow.getHandle('retried').describe()).runId !== handle.firstExecutionRunId,
    );
    await stack.kube.delete(Pods, bare, { gracePeriodSeconds: 0 });
    await handle.result();
    expect(reboots()).toEqual([1, 1]);
  });
});
