import { beforeAll, expect, it } from 'vitest';
import { Alertmanagers, Prometheuses } from '../../src/activities/upkeep/monitoring.js';
import { ConfigMaps, nameOf, Nodes, Secrets } from '../../src/kube/objects.js';
import { addKurlProxy, putSecret } from '../support/certificates.js';
import { installKind } from '../support/crds.js';
import { slipway, until } from '../support/processes.js';
import { answer, writeTo } from '../support/proxy.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ kinds: [Secrets, Prometheuses, Alertmanagers] });
const PROMETHEUS = { namespace: 'monitoring', name: 'k8s' };
beforeAll(async () => {
  for (const name of ['monitoring', 'other']) await stack.namespace(name);
  for (const kind of [Prometheuses, Alertmanagers]) await installKind(stack, kind, 'prometheus-operator.yaml');
});

const nodeNames = async () => (await stack.kube.list({ kind: Nodes })).map(nameOf);
const addLiveNodes = (count) =>
  Promise.all(Array.from({ length: count }, (_, index) => stack.addNode(`live-${index}`)));
const stamp = async () => (await stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'rotate-certs' }))?.data;

it('purges one dead node a pass, past one that it must refuse, and does its other duties all the same', async () => {
  await addLiveNodes(6);
  await stack.addDeadNode('last-cp', 300, { 'node-role.kubernetes.io/control-plane': '' });
  for (const minutes of [200, 100]) await stack.addDeadNode(`dead-${minutes}`, minutes);
  await stack.kube.create(Prometheuses, { metadata: PROMETHEUS, spec: { retention: '9d' } });
  const run = await stack.begin('maintainCluster', { deadNodes: { purge: {} }, monitoring: {} });
  expect(await failureOf(run)).toMatchObject({
    reason: 'LastControlPlaneNode',
    message: expect.stringContaining('on last-cp'),
  });
  expect((await nodeNames()).filter((name) => !name.startsWith('live'))).toEqual(['dead-100', 'last-cp']);
  const { steps } = await run.status();
  expect(
    steps.filter(({ id, state }) => id === 'clearNode' && state === 'completed').map(({ target }) => target),
  ).toEqual(['last-cp', 'dead-200', 'dead-100']);
  expect((await stack.kube.find(Prometheuses, PROMETHEUS)).spec).toMatchObject({ replicas: 2, retention: '9d' });
});

it('counts a purge that fails half-way against its cap', async () => {
  await addLiveNodes(6);
  for (const minutes of [200, 100]) await stack.addDeadNode(`dead-${minutes}`, minutes);
  stack.proxy.inject(writeTo('/nodes/dead-200'), answer(422));
  await stack.failureOf('maintainCluster', { deadNodes: { purge: {}, clear: false } });
  expect(await nodeNames()).toContain('dead-100');
});

it('touches no node when many are down, or outside the window', async () => {
  await addLiveNodes(2);
  await stack.addDeadNode('dead');
  const hour = (ahead) => new Date(Date.now() + ahead * 3_600_000).toISOString().slice(11, 16);
  const input = { deadNodes: { purge: {} }, monitoring: {} };
  const { duties } = await stack.run('maintainCluster', {
    ...input,
    window: { from: hour(2), to: hour(3), timeZone: 'Etc/UTC' },
  });
  expect(duties.map(({ state }) => state)).toEqual(['deferred', 'done']);
  await stack.addDeadNode('recent', 1);
  const failure = await stack.failureOf('maintainCluster', { ...input, window: { from: hour(-1), to: hour(1) } });
  expect([failure.reason, stack.proxy.writes()]).toEqual([
    'ManyNodesDown',
    ['POST /api/v1/namespaces/kube-system/configmaps'],
  ]);
  await expect(stack.begin('maintainCluster')).rejects.toThrow('at least one maintenance task');
  await expect(
    stack.begin('maintainCluster', { ...input, window: { from: '01:00', to: '02:00', timeZone: 'Mars' } }),
  ).rejects.toThrow('window.timeZone');
});

it('looks at the nodes again when a pass that found many down is retried', async () => {
  await addLiveNodes(2);
  await Promise.all([stack.addDeadNode('dead'), stack.addDeadNode('recent', 1)]);
  const run = await stack.begin('maintainCluster', { deadNodes: { purge: {} }, pauseOnFailure: '5m' });
  await expect.poll(async () => (await run.status()).state).toBe('paused');
  await stack.kube.delete(Nodes, await stack.node('recent'));
  await run.retry();
  expect((await run.result()).duties[0].summary).toBe('Dead: dead. Cleared: dead. Purged: dead');
});

it('stamps only a certificate check that succeeded, and then leaves it for a day', async () => {
  await addKurlProxy(stack);
  await putSecret(stack, 'other', 'registry-pki', { 'registry.crt': 'broken' });
  const failure = await stack.failureOf('maintainCluster', { certs: { registrySecret: { namespace: 'other' } } });
  expect([failure.reason, await stamp()]).toEqual(['BadCertificate', undefined]);
  await stack.run('maintainCluster', { certs: {} });
  stack.proxy.reset();
  const { duties } = await stack.run('maintainCluster', { certs: {} });
  expect([duties[0].summary, stack.proxy.writes()]).toEqual([expect.stringContaining('less than 24h ago'), []]);

  await stack.kube.patch(
    ConfigMaps,
    { namespace: 'kube-system', name: 'rotate-certs' },
    { data: { 'rotate-certs-last-succeeded': 'soon' } },
  );
  await stack.run('maintainCluster', { certs: {} });
  expect(Date.parse((await stamp())['rotate-certs-last-succeeded'])).toBeGreaterThan(0);
});

it('brings only a new GPU node to ready', async () => {
  const input = { gpu: { taints: ['starting'], verify: {} } };
  await stack.addNode('old', { labels: GPU_LABEL });
  await stack.run('deployDevicePlugin');
  const machine = await stack.addNode('new', { labels: GPU_LABEL, taints: ['starting:NoSchedule'] });
  const run = await stack.begin('maintainCluster', input);
  expect([(await run.result()).duties[0].summary, await stack.taintsOf('new'), await stack.gpusOf('new')]).toEqual([
    'Ready for GPU work: new',
    [],
    String(machine.gpus),
  ]);
  stack.proxy.reset();
  expect([(await stack.run('maintainCluster', input)).duties[0].summary, stack.proxy.writes()]).toEqual([
    'No new GPU node needs to be prepared',
    [],
  ]);
});

it('waits for the cluster lock', async () => {
  await stack.addNode('a', { stopDelayMs: 60_000 });
  await stack.addDeadNode('dead');
  await stack.addPod('slow', 'a');
  await until(async () => (await stack.pods())[0].status.phase === 'Running');
  const drain = await stack.begin('drain', { nodes: ['a'], allowUnmanaged: true });
  await blocked(drain, 'Eviction');
  const pass = await stack.begin('maintainCluster', { deadNodes: { purge: {} } });
  await blocked(pass, 'ClusterLock', drain.id);
  await drain.cancel();
  await pass.result();
  expect(await nodeNames()).toEqual(['a']);
});

it('runs from a schedule that a rerun of the command updates and leaves paused', async () => {
  const schedule = (...more) =>
    slipway(['schedule', '--kubeconfig', stack.kubeconfigOf('maintainCluster'), '--json', ...more], { env: stack.env })
      .done;
  const { id, created } = JSON.parse((await schedule('--monitoring', '--upgrader', '--every', '1h')).stdout);
  const handle = stack.client.schedule.getHandle(id);
  await handle.pause();
  const again = JSON.parse((await schedule('--monitoring', '--dead-nodes', '--cron', '0 3 * * *')).stdout);
  expect([created, again]).toMatchObject([true, { id, created: false, paused: true, dropped: ['upgrader'] }]);
  expect((await handle.describe()).policies).toMatchObject({ overlap: 'SKIP', catchupWindow: 10_000 });

  await handle.trigger();
  const { action } = await until(async () => (await handle.describe()).info.recentActions[0]);
  expect((await (await stack.slipway.attach(action.workflow.workflowId)).result()).summary).toBe(
    'Done: deadNodes, monitoring',
  );
  const { code, stdout } = await schedule('--monitoring', '--cron', 'often');
  expect([code, stdout]).toEqual([2, expect.stringMatching(/cron/i)]);
});
