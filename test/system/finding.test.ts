// Lists, search attributes, the cluster's status and Events. The server begins without the search attributes.
import { describe, expect, it } from 'vitest';
import { Budgets, Events, Nodes } from '../../src/kube/objects.js';
import { findProgram } from '../../src/programs/find.js';
import { launch, slipway } from '../support/processes.js';
import { answer, isChangeEvent } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets } from '../support/workloads.js';

const stack = useStack({ bare: true, kinds: [ReplicaSets, Budgets, Events] });
const cli = (...args) => slipway(args, { env: stack.env }).done;
const clusterIn = (file) => ({ kubeconfig: stack.file(file, JSON.stringify(stack.config())) });
const listed = (options) => expect.poll(() => stack.slipway.list(options));

/** As the Temporal UI starts it, with no memo. */
async function startFromUi(workflow, id, input) {
  await stack.client.workflow.start(workflow, { workflowId: id, taskQueue: 'slipway', args: [input] });
  stack.runs.push({ id });
  return stack.slipway.attach(id);
}

async function idsWhere(query) {
  const ids = [];
  for await (const { workflowId } of stack.client.workflow.list({ query })) ids.push(workflowId);
  return ids.sort();
}

describe('finding runs', () => {
  it('lists the cluster, the true state and the changes on a server that has no search attributes', async () => {
    await addHeldNode(stack, 'a');
    const drain = await startFromUi('drain', 'held', { cluster: clusterIn('prod-1.yaml'), nodes: ['a'] });
    const input = { cluster: clusterIn('prod-2.yaml'), nodes: ['nobody'], timeout: '1s', pauseOnFailure: '1h' };
    const paused = await stack.begin('cordon', input);
    await listed({ state: 'blocked' }).toMatchObject([
      {
        id: 'held',
        cluster: 'prod-1',
        reason: 'DisruptionBudget',
        counts: { configured: 1 },
        detail: expect.stringContaining('budget default/a'),
      },
    ]);
    await listed({ cluster: 'prod-2' }).toMatchObject([
      { id: paused.id, status: 'running', state: 'paused', reason: 'retry' },
    ]);
    expect((await cli('list', '--state', 'blocked')).stdout).toMatch(
      /held +drain +blocked .* prod-1 +1 configured +Waiting: 1 pod to leave a/,
    );

    await stack.terminate(drain);
    await listed({ cluster: 'prod-1', since: '1h' }).toMatchObject([{ state: 'failed', reason: 'Terminated' }]);
    await listed({ since: '1ms' }).toMatchObject([{ id: paused.id }]);
    expect(await cli('list', '--state', 'stuck')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('blocked'),
    });
  });

  it('registers the search attributes once, and sets them on runs from the UI and on children', async () => {
    expect((await cli('setup')).stderr).toContain(
      'Added the search attributes SlipwayCluster, SlipwayState, SlipwayReason',
    );
    expect((await cli('setup')).stderr).toContain('already has');
    await stack.worker.kill('SIGTERM');
    stack.worker = await stack.startWorker();

    const waiting = await startFromUi('waitForApi', 'from-ui', { cluster: clusterIn('prod-3.yaml'), minReadyNodes: 1 });
    const rollOut = await stack.begin('rollOut', {
      workflow: 'waitForApi',
      clusters: stack.fleet(2),
      approveAfterCanary: true,
    });
    const found = (query) => expect.poll(() => idsWhere(query));
    await found('SlipwayCluster = "prod-3" AND SlipwayState = "blocked" AND SlipwayReason = "NodeReady"').toEqual([
      'from-ui',
    ]);
    await found('SlipwayState = "paused" AND SlipwayReason = "approve"').toEqual([rollOut.id]);
    await found('SlipwayCluster = "c0" AND SlipwayState = "completed"').toEqual([
      expect.stringContaining(`${rollOut.id}/c0`),
    ]);
    await listed({ cluster: 'c0' }).toHaveLength(1);
    // It has no attributes.
    await listed({ cluster: 'prod-1' }).toHaveLength(1);

    await Promise.all([stack.addNode('a'), rollOut.approve()]);
    await Promise.all([waiting.result(), rollOut.result()]);
    await found('SlipwayCluster = "prod-3" AND SlipwayState = "completed" AND SlipwayReason IS NULL').toEqual([
      'from-ui',
    ]);
  });

  it('fails an unknown workflow type at once, with the right name', async () => {
    const handle = await stack.client.workflow.start('bring-up', { workflowId: 'typo', taskQueue: 'slipway' });
    const { cause } = await handle.result().catch((error) => error);
    expect(cause).toMatchObject({
      type: 'InvalidInput',
      message: '"bring-up" is not a workflow. Did you mean bringUp?',
    });
  });
});

describe("a cluster's status", () => {
  it('counts nodes and GPUs, and says who cordoned a node and who holds the lock', async () => {
    await Promise.all([stack.addNode('a', { labels: GPU_LABEL }), stack.addNode('b', { labels: GPU_LABEL })]);
    await addHeldNode(stack, 'cpu', { gpus: 0 });
    await stack.run('deployDevicePlugin', { minNodes: 2 });
    await stack.addPod('training', 'a', { container: { resources: { limits: { 'nvidia.com/gpu': '3' } } } });
    await stack.kube.patch(Nodes, { name: 'b' }, { metadata: { labels: { 'nvidia.com/gpu.count': '5' } } });
    const kubectl = await findProgram('kubectl');
    await launch(kubectl, ['--kubeconfig', stack.plane.kubeconfig, 'cordon', 'b']).done;
    const drain = await stack.begin('drain', { nodes: ['cpu'] });
    await blocked(drain, 'DisruptionBudget');

    stack.proxy.reset();
    const run = await stack.begin('clusterStatus');
    const status = await run.result();
    expect(status).toMatchObject({
      version: expect.stringMatching(/^v1\./),
      nodeCounts: { total: 3, ready: 3, cordoned: 2 },
      cordons: [
        { node: 'b', by: 'kubectl' },
        { node: 'cpu', by: drain.id, why: 'drain' },
      ],
      gpus: { total: 9, used: 3, free: 5, faulty: 1 },
      providers: [{ name: 'kube-system/nvidia-device-plugin-daemonset', nodes: 2 }],
      lock: { holder: drain.id, work: 'drain' },
      claims: [{ node: 'cpu', workflowId: drain.id }],
      attention: [expect.stringContaining('on b')],
    });
    expect(status.certificates.map(({ name }) => name)).toEqual(['serving certificate', 'ca']);
    const own = stack.proxy.requests.filter(({ headers }) =>
      headers.authorization.endsWith(stack.tokens.clusterStatus),
    );
    expect(new Set(own.map(({ method }) => method))).toEqual(new Set(['GET']));

    const { stdout } = await cli('cluster-status', '--kubeconfig', stack.kubeconfigOf('clusterStatus'));
    expect(stdout).toContain('GPUs          9 total, 3 used, 5 free, 1 faulty');
    expect(stdout.split('\n').length).toBeLessThanOrEqual(24);

    await stack.terminate(drain);
    expect(await stack.run('clusterStatus')).toMatchObject({ claims: [], nodeCounts: { cordoned: 2 } });
    expect((await stack.run('clusterStatus')).lock).toBeUndefined();
  });

  it("gives a fleet's overview, with a row for a cluster that fails", async () => {
    await stack.addNode('cpu', { gpus: 0 });
    const input = { workflow: 'clusterStatus', clusters: stack.fleet(2), canary: 0, maxFailures: 2 };
    const summary = expect.stringMatching(/1 of 1 node Ready, 0 cordoned; 0 GPUs/);
    const row = (name) => ({ name, state: expect.stringMatching(/completed|needs-attention/), summary });
    expect((await stack.run('rollOut', input)).clusters).toEqual([row('c0'), row('c1')]);

    stack.proxy.inject(({ url }) => url.includes('/c1/'), answer(400));
    const run = await stack.begin('rollOut', input);
    await failureOf(run);
    expect((await run.status()).fleet.rows).toMatchObject([row('c0'), { name: 'c1', state: 'failed' }]);
  });
});

describe('Events', () => {
  const describeWithKubectl = async (...what) =>
    (await launch(await findProgram('kubectl'), ['--kubeconfig', stack.plane.kubeconfig, 'describe', ...what]).done)
      .stdout;

  it('tell kubectl who changed a node or a DaemonSet, and a run that changes nothing leaves none', async () => {
    await stack.addNode('a');
    const [cordon, deploy] = [await stack.begin('cordon', { nodes: ['a'] }), await stack.begin('deployDevicePlugin')];
    await Promise.all([cordon.result(), deploy.result()]);
    expect(await describeWithKubectl('node', 'a')).toMatch(
      new RegExp(`SlipwayConfigured .* cordon \\(workflow id ${cordon.id}\\): cordon`),
    );
    expect(await describeWithKubectl('daemonsets', '-n', 'kube-system')).toMatch(
      new RegExp(`SlipwayCreated .*${deploy.id}`),
    );

    stack.proxy.reset();
    await stack.run('cordon', { nodes: ['a'] });
    await stack.run('uncordon', { nodes: ['a'], dryRun: true });
    expect(stack.proxy.requests.filter(isChangeEvent)).toEqual([]);
  });

  it.each([
    [50, 50],
    [51, 0],
  ])('of a change to %i nodes at once are %i', async (count, events) => {
    const nodes = Array.from({ length: count }, (_, index) => `n${index}`);
    await Promise.all(nodes.map((name) => stack.kubelet.addNode({ name, machine: { gpus: 0 } })));
    const { counts } = await stack.run('label', { nodes, set: { pool: 'gpu' } });
    expect([counts.configured, stack.proxy.requests.filter(isChangeEvent).length]).toEqual([count, events]);
  });

  it.each([
    [403, [expect.stringContaining('Cannot record the changes as Events')]],
    [500, []],
  ])('never fail a run when the server responds %i', async (status, warnings) => {
    await stack.addNode('a');
    const refusal = stack.proxy.inject(
      isChangeEvent,
      answer(status, JSON.stringify({ kind: 'Status', reason: 'Forbidden' })),
    );
    expect(await stack.run('cordon', { nodes: ['a'] })).toMatchObject({ counts: { configured: 1 }, warnings });
    expect(refusal.hits).toBe(1);
  });
});
