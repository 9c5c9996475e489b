import { describe, expect, it } from 'vitest';
import { Nodes } from '../../src/kube/objects.js';
import { addGpuNodes } from '../support/gpu-work.js';
import { addJob, outcomesOf, REBOOT } from '../support/maintenance.js';
import { marksOf, WORK_MARKS } from '../support/neighbours.js';
import { GPU } from '../support/pods.js';
import { slipway, until } from '../support/processes.js';
import { answer, swallowAnswer, writeTo } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const SPEED = { verify: { speed: {} } };
const addNodes = (names, machine) => addGpuNodes(stack, names, { labels: GPU_LABEL, slowGpuWork: false, ...machine });
const where = async (names, has) =>
  (await Promise.all([...names].map(async (name) => ((await has(name)) ? name : '')))).join('');
const cordoned = (names) => where(names, (name) => stack.isCordoned(name));
const testPods = async () => (await stack.pods()).filter(({ metadata }) => metadata.name.startsWith('slipway-speed-'));
const verdictsOf = ({ nodes }) => nodes.map(({ name, verdict }) => `${name} ${verdict}`);

async function rejected(input) {
  const run = await stack.begin('acceptNodes', input);
  const failure = await failureOf(run);
  expect(failure.reason, failure.message).toBe('NodesRejected');
  return { ...failure, message: failure.message, ...(await run.status()).acceptance };
}

it('names a slow NIC and a pod that hangs, blames no partner, and opens only the nodes that pass', async () => {
  const names = 'abcdefg';
  const [a, b] = await addNodes(names, { taints: ['nvidia.com/gpu:NoSchedule'] });
  Object.assign(a, { speed: { 'nic-all-reduce': 0.8 } });
  b.hangsInTest = true;
  const container = { ...GPU, command: ['sleep', '3600'] };
  await addJob(stack, 'train', 'g', { container });
  await addNodes('hijk');
  const input = { taints: ['nvidia.com/gpu'], test: { timeout: '6s' } };
  expect((await stack.run('acceptNodes', { ...input, dryRun: true })).summary).toContain('10 nodes');
  expect([await cordoned(names), a.speedTests]).toEqual(['', undefined]);

  const result = await rejected(input);
  const others = result.nodes.filter(({ verdict }) => verdict !== 'passed');
  expect(others).toMatchObject([
    { name: 'a', verdict: 'slow', test: 'nic-all-reduce', device: 'the NIC of GPU 3', value: 36.8, reference: 46 },
    { name: 'b', verdict: 'failed', detail: expect.stringContaining('did not end within 6s') },
    { name: 'g', verdict: 'busy', detail: expect.stringContaining('default/train') },
  ]);
  const tainted = await where(names, async (name) =>
    (await stack.taintsOf(name)).includes('nvidia.com/gpu:NoSchedule'),
  );
  expect([await cordoned(names), tainted, await testPods(), a.speedTests]).toEqual(['ab', 'abg', [], 3]);
  expect([await marksOf(stack, 'a'), await marksOf(stack, 'c')]).toEqual([WORK_MARKS, []]);
  expect((await stack.run('clusterStatus')).cordons[0].why).toContain('36.8 GB/s');
  expect((await stack.run('fleetReport')).waiting.map(({ next }) => next).sort()).toEqual([
    'slipway accept-nodes a',
    'slipway accept-nodes b',
  ]);

  expect((await stack.failureOf('returnNodes', { nodes: ['b'] })).message).toContain('verify.speed');
  expect((await stack.run('returnNodes', { nodes: ['b'], dryRun: true, ...SPEED })).summary).toContain('1 of 1');
  b.hangsInTest = false;
  await stack.run('acceptNodes', { ...input, nodes: ['b'] });
  // Alone, it would pass.
  expect(verdictsOf(await rejected({ ...input, nodes: ['a'] }))).toEqual(['a slow']);
  expect(await cordoned('abcdefghijk')).toBe('a');
});

it('reopens a node that was rejected only if it passes the same test, and has no other fault', async () => {
  const [a] = await addNodes('abcde', { gpus: 2 });
  a.speed = { 'nic-all-reduce': 0.5 };
  await rejected();
  a.speed = undefined;
  for (const name of 'bcde') await stack.setCordon(name, true);
  expect((await rejected({ nodes: ['a'] })).message).toContain('needs an idle partner');
  expect((await stack.failureOf('returnNodes', { nodes: ['a'], ...SPEED })).message).toContain('needs an idle partner');

  await addNodes('fghi');
  const peers = await addNodes('wxyz', { gpus: 2 });
  const { conditions, nodeInfo } = (await stack.node('a')).status;
  const fault = { type: 'XidCriticalError', status: 'True', reason: '{"79":true}', message: nodeInfo.bootID };
  await stack.kube.patch(
    Nodes,
    { name: 'a' },
    { status: { conditions: [...conditions, fault] } },
    { subresource: 'status' },
  );
  expect((await rejected({ nodes: ['a'] })).message).toContain('still has a fault');
  expect([await cordoned('awxyz'), peers.every(({ speedTests }) => speedTests > 0)]).toEqual(['a', true]);
});

it('gives back the nodes of a run that was terminated, also those that it does not test', async () => {
  const machines = await addNodes('abcde', { hangsInTest: true });
  const run = await stack.begin('acceptNodes', { nodes: ['a', 'b'] });
  await blocked(run, 'GpuTest', 'it runs');
  await stack.terminate(run);
  for (const machine of machines) machine.hangsInTest = false;
  await stack.run('acceptNodes', { nodes: ['c', 'd', 'e'] });
  expect([await cordoned('abcde'), await marksOf(stack, 'a')]).toEqual(['', []]);
});

it('does not succeed without a node that is deleted during the test', async () => {
  const machines = await addNodes('abcdefg');
  machines[0].hangsInTest = true;
  const run = await stack.begin('acceptNodes', { test: { timeout: '3s' } });
  await blocked(run, 'GpuTest', 'it runs');
  await stack.kube.delete(Nodes, await stack.node('a'));
  expect((await failureOf(run)).message).toContain('deleted 1 node');
});

it('holds no node while it is paused, and begins again at a retry', async () => {
  await addNodes('abc');
  const isTestPod = (request) => writeTo('"name":"slipway-speed-')(request) && !request.url.includes('dryRun');
  stack.proxy.inject(isTestPod, answer(422), 1);
  const run = await stack.begin('acceptNodes', { pauseOnFailure: '5m' });
  await until(async () => (await run.status()).state === 'paused');
  expect([await cordoned('abc'), await testPods()]).toEqual(['', []]);
  await run.retry();
  expect(verdictsOf(await run.result())).toEqual(['a passed', 'b passed', 'c passed']);
});

it('repeats no finished test after a crash, and compares only nodes of one model', async () => {
  const fast = await addNodes('abcdef');
  const slow = await addNodes('uvwxyz', { gpus: 2, speed: { matmul: 0.3 } });
  const stops = ['"name":"slipway-speed-', String.raw`\"round\":1`, '"unschedulable":null'].map((part) =>
    stack.proxy.inject((request) => writeTo(part)(request) && !request.url.includes('dryRun'), swallowAnswer, 1),
  );
  const run = await stack.begin('acceptNodes');
  for (const stop of stops) {
    await until(() => stop.finished === 1);
    await stack.worker.kill();
    await stack.endAttempts(run);
    stack.worker = await stack.startWorker();
  }
  const { rounds, tests } = await run.result();
  expect([rounds, new Set([...fast, ...slow].map(({ speedTests }) => speedTests))]).toEqual([1, new Set([1])]);
  expect(tests.flatMap(({ test, reference }) => (test === 'matmul' ? reference : [])).sort()).toEqual([210, 700]);
  expect(await cordoned('abcdefuvwxyz')).toBe('');
});

it('keeps jobs off between its rounds, and a cancel leaves no pod and only the cordon of another', async () => {
  await addNodes('abc', { hangsInTest: true });
  await stack.setCordon('c', true);
  const run = await stack.begin('acceptNodes');
  await blocked(run, 'GpuTest', 'it runs');
  const rank = (pod) => Object.fromEntries(pod.spec.containers[0].env.map(({ name, value }) => [name, value]));
  const second = await until(async () => (await testPods()).find((pod) => rank(pod).NODE_RANK === '1'));
  expect((await testPods()).map(({ status }) => status.podIP)).toContain(rank(second).MASTER_ADDR);
  expect(await cordoned('abc')).toBe('abc');
  await run.cancel();
  await failureOf(run);
  expect([await cordoned('abc'), await testPods(), await marksOf(stack, 'a')]).toEqual(['c', [], []]);
});

it('blames no node for a missing image, and refuses a bad pod before any cordon', async () => {
  await addNodes('abc', { missingImages: /typo/ });
  const result = await rejected({ test: { image: 'typo' } });
  expect([verdictsOf(result), await cordoned('abc')]).toEqual([['a unproven', 'b unproven', 'c unproven'], '']);
  expect(result.message).toContain('not found');
  stack.proxy.reset();
  const { message } = await stack.failureOf('acceptNodes', { test: { pod: { dnsPolicy: 'Nonsense' } } });
  expect([message, stack.proxy.writes().filter((write) => write.includes('/nodes'))]).toEqual([
    expect.stringContaining('dnsPolicy'),
    [],
  ]);
});

it('asks for the one RDMA resource, and reports a fall-back to TCP', async () => {
  await addNodes('abc', { hostDevices: { 'rdma/shared': [63, 63] }, usesTcp: true });
  const run = await stack.begin('acceptNodes');
  const { spec } = await until(async () => (await testPods())[0]);
  expect(spec.containers[0].resources.limits).toEqual({ 'rdma/shared': '1', 'nvidia.com/gpu': '1' });
  expect((await run.result()).attention).toEqual([expect.stringContaining('used TCP on a, b, c')]);
});

it('shows the spread of each test in the terminal', async () => {
  const [a] = await addNodes('abcdef');
  a.speed = { 'host-copy': 0.5 };
  const args = ['accept-nodes', '--kubeconfig', stack.kubeconfigOf('acceptNodes'), '--floors', 'matmul=600'];
  const { code, stderr } = await slipway(args, { env: stack.env }).done;
  expect([code, stderr]).toEqual([1, expect.stringMatching(/host-copy +52 GB\/s +46.8 +!·+█ 26 to 52 +a 26\n/)]);
});

describe('as part of the gate', () => {
  it('borrows idle peers for a maintenance, and keeps a node cordoned that has come back slow', async () => {
    const [a, b] = await addNodes('abcde');
    await stack.run('maintainNodes', { nodes: ['b'], action: REBOOT, ...SPEED });
    a.afterBoot = { speed: { 'nic-all-reduce': 0.8 } };
    const { message } = await stack.failureOf('maintainNodes', { nodes: ['a'], action: REBOOT, ...SPEED });
    expect([message, await cordoned('abcde'), b.speedTests]).toEqual([expect.stringContaining('a is slow'), 'a', 6]);

    expect((await stack.failureOf('returnNodes', { nodes: ['a'], ...SPEED })).message).toContain('a is slow');
    // Work that does not test its speed leaves it cordoned.
    const { nodes } = await stack.run('maintainNodes', { nodes: ['a'], action: REBOOT });
    expect([nodes[0].detail, await cordoned('abcde')]).toEqual([expect.stringContaining('a is slow'), 'a']);
    a.speed = undefined;
    await stack.run('returnNodes', { nodes: ['a'], ...SPEED });
    expect([await cordoned('abcde'), await marksOf(stack, 'a')]).toEqual(['', []]);
  });

  it('lets a node without peers through with attention, and fails only under strict', async () => {
    await addNodes('a');
    const input = { nodes: ['a'], action: REBOOT, ...SPEED };
    const { nodes, attention } = await stack.run('maintainNodes', input);
    expect([outcomesOf(nodes), attention]).toEqual([['a done'], [expect.stringContaining('too few peers')]]);
    expect((await stack.failureOf('bringUp', { ...SPEED, strict: true })).reason).toBe('NeedsAttention');
    expect(await cordoned('a')).toBe('');
  });

  it('keeps the start-up taint of a slow node in a bring-up', async () => {
    const [a] = await addNodes('abcde', { taints: ['nvidia.com/gpu:NoSchedule'] });
    a.speed = { matmul: 0.8 };
    const untaint = { taints: ['nvidia.com/gpu'], onlyGpuReady: true };
    expect((await stack.failureOf('bringUp', { ...SPEED, untaint })).reason).toBe('NodesRejected');
    expect(await where('abcde', async (name) => (await stack.taintsOf(name)).length > 0)).toBe('a');
  });

  it('judges a repaired node', async () => {
    await addNodes('abcde', { afterBoot: { speed: { matmul: 0.5 } } });
    stack.kubelet.raiseXid('a', 79);
    await until(async () => (await stack.gpusOf('a')) === '0');
    const run = await stack.begin('repairGpu', { faultFor: '1s', maxAttempts: 1, ...SPEED });
    await run.result().catch(() => {});
    expect([await cordoned('abcde'), (await stack.run('clusterStatus')).cordons[0].why]).toEqual([
      'a',
      expect.stringContaining('a is slow'),
    ]);
  });
});

it('tests a few idle nodes on each pass, the oldest result first, and obeys maxFaulty', async () => {
  const machines = await addNodes('abcdefgh');
  const pass = (more) => stack.run('maintainCluster', { acceptance: { count: 4, ...more } });
  await pass();
  await pass();
  expect(machines.map(({ speedTests }) => speedTests)).toEqual(Array(8).fill(3));

  for (const machine of machines.slice(0, 2)) machine.speed = { matmul: 0.5 };
  expect((await pass({ count: 8, maxFaulty: 1 })).attention.join()).toContain('maxFaulty is 1');
  expect(await cordoned('abcdefgh')).toBe('');
  expect((await pass({ count: 8 })).attention.join()).toContain('a is slow');
  expect(await cordoned('abcdefgh')).toBe('ab');
});
