import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { Nodes, RuntimeClasses } from '../../src/kube/objects.js';
import { findProgram } from '../../src/programs/find.js';
import { launch } from '../support/processes.js';
import { hang, loseAnswer, writeTo } from '../support/proxy.js';
import { blocked, CONTROL_PLANE, failureOf, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const CP_TAINT = `${CONTROL_PLANE}:NoSchedule`;
const states = ({ steps }) => Object.fromEntries(steps.map(({ id, state }) => [id, state]));

describe('bringUp', () => {
  it('takes a tainted single node to GPUs and pods, and a second run writes nothing', async () => {
    await stack.addControlPlaneNode('cp');
    const run = await stack.begin('bringUp');
    expect(await run.result()).toMatchObject({
      counts: { created: 2, configured: 1, deleted: 0, unchanged: 0, skipped: 0 },
      devicePlugin: { gpus: 4, gpuNodes: [{ name: 'cp', gpus: 4 }] },
      untaint: { schedulableNodes: 1, remainingTaints: [] },
      warnings: [],
    });
    expect(await stack.taintsOf('cp')).toEqual([]);
    const progress = await stack.client.workflow.getHandle(run.id).query('progress');
    expect(states(progress)).toEqual({
      waitForApi: 'completed',
      deployDevicePlugin: 'completed',
      untaint: 'completed',
    });

    stack.proxy.reset();
    expect(await stack.run('bringUp')).toMatchObject({
      counts: { created: 0, configured: 0, unchanged: 3 },
      changes: [],
    });
    expect(stack.proxy.requests.filter(({ method }) => method !== 'GET')).toEqual([]);
  });

  it("runs from Temporal's own CLI", async () => {
    await stack.addControlPlaneNode('cp');
    const input = JSON.stringify({ cluster: { kubeconfig: stack.kubeconfigOf('bringUp') } });
    const args = ['workflow', 'execute', '-t', 'slipway', '--type', 'bringUp', '--input', input, '-o', 'json'];
    const { code, stdout } = await launch(await findProgram('temporal'), args, { env: stack.env }).done;
    expect(code).toBe(0);
    expect(JSON.parse(stdout).result.devicePlugin.gpus).toBe(4);
  });

  it('shows in a dry run what it would write, and writes nothing', async () => {
    await stack.addControlPlaneNode('cp');
    const result = await stack.run('bringUp', { dryRun: true, verify: {} });
    expect(result.changes.map(({ action, kind }) => `${action} ${kind}`)).toEqual([
      'created RuntimeClass',
      'created DaemonSet',
      'skipped Step',
      'configured Node',
    ]);
    expect(result.changes[3].diff).toEqual([`- spec.taints[]: ${CP_TAINT}`]);
    expect(stack.proxy.writes()).toEqual([]);
    expect([await stack.plugin(), await stack.taintsOf('cp')]).toEqual([undefined, [CP_TAINT]]);
  });

  it('opens the control plane of a cluster with workers only when asked to', async () => {
    await stack.addControlPlaneNode('cp', { gpus: 0, noHandler: true });
    await stack.addNode('worker');
    const run = await stack.begin('bringUp');
    expect((await run.result()).changes.at(-1)).toMatchObject({
      action: 'skipped',
      detail: expect.stringContaining('--untaint'),
    });
    expect(states(await run.status()).untaint).toBe('skipped');
    expect(await stack.taintsOf('cp')).toEqual([CP_TAINT]);

    await stack.run('bringUp', { untaint: {} });
    expect(await stack.taintsOf('cp')).toEqual([]);
  });

  it('tolerates the taints that it will remove', async () => {
    await stack.addNode('server', { taints: ['CriticalAddonsOnly=true:NoExecute'] });
    const result = await stack.run('bringUp', { verify: {}, untaint: { taints: ['CriticalAddonsOnly'] } });
    expect(result).toMatchObject({ devicePlugin: { gpus: 4 }, verify: { passed: 1 } });
    expect(await stack.taintsOf('server')).toEqual([]);
  });

  it('reports sections that are turned off as skipped', async () => {
    const run = await stack.begin('bringUp', { devicePlugin: false, untaint: false });
    expect((await run.result()).counts).toMatchObject({ skipped: 2, created: 0 });
    expect(states(await run.status())).toEqual({
      waitForApi: 'completed',
      deployDevicePlugin: 'skipped',
      untaint: 'skipped',
    });
  });

  it('keeps the taint when no GPU appears, and tells what it had changed', async () => {
    await stack.addControlPlaneNode('cp', { noHandler: true });
    const run = await stack.begin('bringUp', { devicePlugin: { nodeSelector: CONTROL_PLANE } });
    const failure = await failureOf(run);
    expect(failure).toMatchObject({ type: 'Unhealthy', step: 'deployDevicePlugin', reason: 'RuntimeHandlerMissing' });
    expect(failure.message).toMatch(/^deployDevicePlugin failed: .* on cp: .*Install the NVIDIA Container Toolkit/);
    const status = await run.status();
    expect(status).toMatchObject({ state: 'failed', counts: { created: 2 } });
    expect(states(status)).toMatchObject({ deployDevicePlugin: 'failed', untaint: 'pending' });
    expect(await stack.taintsOf('cp')).toEqual([CP_TAINT]);
  });

  it.each([
    [{ untaint: { taints: ['a:NoSchedul'] } }, /untaint\.taints\[0\]: .*a:NoSchedule/],
    [{ devicePlugin: { minNode: 2 } }, /devicePlugin\.minNode: unknown field/],
    [{ cluster: undefined }, /cluster: is required/],
  ])('fails bad input %j at once, before any request', async (bad, message) => {
    const input = { cluster: { kubeconfig: stack.kubeconfigOf('bringUp') }, ...bad };
    const handle = await stack.client.workflow.start('bringUp', {
      taskQueue: 'slipway',
      workflowId: 'bad',
      args: [input],
    });
    const { cause } = await failureOf(handle);
    expect(cause).toMatchObject({ type: 'InvalidInput', message: expect.stringMatching(message) });
    expect(await handle.query('progress')).toMatchObject({ state: 'failed', failure: { type: 'InvalidInput' } });
    expect(stack.proxy.requests).toEqual([]);
  });

  it('counts each change once when the answer to every write is lost', async () => {
    await stack.addControlPlaneNode('cp');
    const rules = ['/runtimeclasses', '/daemonsets', '/nodes/'].map((part) =>
      stack.proxy.inject(writeTo(part), loseAnswer, 1),
    );
    const result = await stack.run('bringUp');
    expect(rules.map(({ hits }) => hits)).toEqual([1, 1, 1]);
    expect(result.counts).toEqual({ created: 2, configured: 1, deleted: 0, unchanged: 0, skipped: 0 });
    expect(stack.proxy.writes()).toHaveLength(3);
  });

  it('keeps to the context that it began with', async () => {
    const config = stack.config();
    const kubeconfig = stack.file('switched', JSON.stringify(config));
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const run = await stack.begin('bringUp', { cluster: { kubeconfig } });
    await blocked(run, 'Gpus', 'Pulling');
    stack.file('switched', JSON.stringify({ ...config, 'current-context': 'production' }));
    machine.isPulling = false;
    expect((await run.result()).untaint.schedulableNodes).toBe(1);
  });

  it('puts no credential into the history or the log', async () => {
    await stack.addControlPlaneNode('cp');
    const { users } = JSON.parse(readFileSync(stack.plane.kubeconfig, 'utf8'));
    const broken = stack.file('broken.yaml', `users:\n- user: {token: ${stack.tokens.admin}\n  oops: [`);
    const runs = await Promise.all(
      [{}, { cluster: { kubeconfig: stack.plane.kubeconfig } }, { cluster: { kubeconfig: broken } }].map((input) =>
        stack.begin('bringUp', input),
      ),
    );
    const outcomes = await Promise.allSettled(runs.map((run) => run.result()));
    expect(outcomes.map(({ status }) => status)).toEqual(['fulfilled', 'fulfilled', 'rejected']);

    const text = textOf(await Promise.all(runs.map((run) => stack.history(run)))) + stack.worker.stderr;
    expect(text).toContain('broken.yaml');
    for (const secret of [
      stack.tokens.admin,
      stack.tokens.bringUp,
      users[0].user['client-key-data'].slice(60, 100),
      'PRIVATE KEY',
    ]) {
      expect(text).not.toContain(secret);
    }
  });
});

describe('a cancel', () => {
  it.each([
    ['waitForApi', () => stack.proxy.inject(() => true, hang), 0],
    [
      'deployDevicePlugin',
      (machine) => (
        (machine.isPulling = true),
        stack.proxy.inject(
          ({ url }) => url.includes('watch'),
          ({ pass }) => pass(),
        )
      ),
      2,
    ],
    ['untaint', () => stack.proxy.inject(writeTo('/nodes/'), hang), 2],
  ])('ends %s, and progress tells what was changed', async (step, block, created) => {
    const rule = block(await stack.addControlPlaneNode('cp'));
    const run = await stack.begin('bringUp');
    await expect.poll(() => rule.hits).toBeGreaterThan(0);
    await run.cancel();
    expect((await failureOf(run)).name).toBe('RunCancelledError');
    expect((await stack.client.workflow.getHandle(run.id).describe()).status.name).toBe('CANCELLED');
    const status = await run.status();
    expect([status.state, states(status)[step], status.counts.created]).toEqual(['cancelled', 'cancelled', created]);
    expect(await stack.taintsOf('cp')).toEqual([CP_TAINT]);
  });
});

describe('pauseOnFailure', () => {
  const input = { pauseOnFailure: '5m', devicePlugin: { timeout: '3s' } };
  const paused = (run) => expect.poll(async () => (await run.status()).state).toBe('paused');

  it('holds a failed step for a retry, which gets a fresh deadline', async () => {
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const run = await stack.begin('bringUp', input);
    await paused(run);
    machine.isPulling = false;
    await expect.poll(() => stack.gpusOf('cp')).toBe('4');
    const retried = await run.retry();
    expect(retried.joined).toBe(true);
    expect((await retried.result()).counts).toEqual({
      created: 2,
      configured: 1,
      deleted: 0,
      unchanged: 0,
      skipped: 0,
    });
  });

  it('fails with the cause once the pause is over', async () => {
    const failure = await stack.failureOf('untaint', { timeout: '1500ms', pauseOnFailure: '500ms' });
    expect(failure).toMatchObject({ type: 'TimedOut', message: expect.stringContaining('a node to join') });
  });

  it('ignores a retry signal that a reset replays', async () => {
    const run = await stack.begin('untaint', { timeout: '1500ms', pauseOnFailure: '5m' });
    const tries = async () =>
      (await stack.history(run)).events.filter((event) => event.activityTaskFailedEventAttributes).length;
    await paused(run);
    await run.retry();
    await expect.poll(tries).toBe(2);
    await paused(run);

    const args = ['workflow', 'reset', '-w', run.id, '--type', 'FirstWorkflowTask', '--reason', 'test'];
    expect((await launch(await findProgram('temporal'), args, { env: stack.env }).done).code).toBe(0);
    await paused(run);
    const { events } = await stack.history(run);
    expect(events.some((event) => event.workflowExecutionSignaledEventAttributes?.signalName === 'retry')).toBe(true);
    expect(events.filter((event) => event.activityTaskScheduledEventAttributes)).toHaveLength(1);

    await stack.addControlPlaneNode('cp');
    await run.retry();
    expect((await run.result()).counts.configured).toBe(1);
  });
});

describe('onlyGpuReady', () => {
  const STARTING = 'example.com/starting:NoSchedule';
  const untaint = { taints: [STARTING], onlyGpuReady: true };

  it('opens the nodes that passed the test, and still fails for the others', async () => {
    await stack.addNode('good', { taints: [STARTING] });
    await stack.addNode('bad', { taints: [STARTING], cudaError: 'CUDA error: launch failure' });
    const failure = await stack.failureOf('bringUp', { devicePlugin: { minNodes: 2 }, verify: {}, untaint });
    expect(failure).toMatchObject({
      type: 'Unhealthy',
      step: 'verifyGpu',
      message: expect.stringContaining('bad (4 of 4 GPUs, exit code 1: CUDA error'),
    });
    expect([await stack.taintsOf('good'), await stack.taintsOf('bad')]).toEqual([[], [STARTING]]);
  });

  it('tests a node that is moments late too, and does not wait on a rerun whose GPUs are all busy', async () => {
    await stack.addNode('first', { taints: [STARTING] });
    await stack.addNode('late', { taints: [STARTING], reportDelayMs: 2000 });
    expect((await stack.run('bringUp', { verify: {}, untaint })).untaint.schedulableNodes).toBe(2);
    for (const name of ['first', 'late'])
      await stack.addPod(name, name, {
        container: { resources: { limits: { 'nvidia.com/gpu': 4 } } },
        restartPolicy: 'Always',
      });
    expect((await stack.run('bringUp', { verify: {}, untaint: { ...untaint, timeout: '5s' } })).verify.busy).toBe(2);
  });

  it('opens each node as its GPUs appear, and skips one that has none', async () => {
    await stack.addNode('first', { taints: [STARTING] });
    const late = await stack.addNode('late', { taints: [STARTING], isPulling: true });
    await stack.addNode('never', { taints: [STARTING], noHandler: true });
    const run = await stack.begin('bringUp', { untaint: { ...untaint, timeout: '8s' } });
    await blocked(run, 'Gpus', 'late, never');
    expect([await stack.taintsOf('first'), await stack.taintsOf('late')]).toEqual([[], [STARTING]]);
    late.isPulling = false;
    expect((await run.result()).changes.at(-1)).toMatchObject({ action: 'skipped', name: 'never' });
    const nodes = await stack.kube.list({ kind: Nodes });
    expect(nodes.filter(({ spec }) => spec.taints).map(({ metadata }) => metadata.name)).toEqual(['never']);
    expect(await stack.kube.find(RuntimeClasses, { name: 'nvidia' })).toMatchObject({ handler: 'nvidia' });
  });
});
