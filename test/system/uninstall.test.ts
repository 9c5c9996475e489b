import { expect, it } from 'vitest';
import { ConfigMaps, DaemonSets, Leases, nameOf, Nodes, Pods } from '../../src/kube/objects.js';
import { addJob, REBOOT } from '../support/maintenance.js';
import { slipway, until } from '../support/processes.js';
import { before } from '../support/proxy.js';
import { addGpuNodes, raiseXid } from '../support/repair.js';
import { blocked } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const OURS = { 'app.kubernetes.io/managed-by': 'slipway' };

async function tracesOn(name) {
  const { labels, annotations = {} } = (await stack.node(name)).metadata;
  return Object.keys({ ...labels, ...annotations }).filter((key) =>
    /^slipway.dev\/(?!simulated)|skip|disrupt/.test(key),
  );
}
const records = async () =>
  (await stack.kube.list({ kind: ConfigMaps, labelSelector: 'app.kubernetes.io/managed-by=slipway' })).map(nameOf);
const commandsOf = ({ left }) => left.map(({ command }) => command);

it('removes its own traces, and leaves the GPUs served and a faulty node closed until the gate opens it', async () => {
  const [, broken] = await addGpuNodes(stack, 'abc', { bootMs: 300 });
  await stack.run('maintainNodes', { nodes: ['a', 'c'], action: REBOOT });
  await stack.setCordon('c', true);
  await raiseXid(stack, 'b', 79);
  await stack.run('repairGpu', { faultFor: '500ms', xidActions: { 79: 'person' } });
  await stack.addPod('left-over', 'a', { metadata: { labels: { ...OURS, 'slipway.dev/step': 'x' } } });
  await addJob(stack, 'job', 'a');
  await stack.apply({
    apiVersion: 'coordination.k8s.io/v1',
    kind: 'Lease',
    metadata: { name: 'slipway', namespace: 'kube-system', labels: OURS },
  });
  const onB = await tracesOn('b');

  const planned = await stack.run('uninstall', { dryRun: true });
  expect([await tracesOn('a'), await stack.lock()]).toEqual([
    expect.arrayContaining(['slipway.dev/maintenance']),
    expect.anything(),
  ]);
  const result = await stack.run('uninstall');
  expect([result.counts, result.left]).toEqual([planned.counts, planned.left]);
  expect(commandsOf(result)).toEqual(['slipway remove-device-plugin', 'slipway return-nodes b']);
  expect([await tracesOn('a'), await tracesOn('b'), await tracesOn('c'), await stack.lock()]).toEqual([
    [],
    onB,
    [],
    undefined,
  ]);
  expect(await Promise.all(['a', 'b', 'c'].map((name) => stack.isCordoned(name)))).toEqual([false, true, true]);
  expect([(await stack.pods('default')).map(nameOf), await stack.gpusOf('a'), await records()]).toEqual([
    ['job'],
    '4',
    ['slipway-faults'],
  ]);

  const [plugin] = await stack.kube.list({ kind: Pods, namespace: 'kube-system', fieldSelector: 'spec.nodeName=b' });
  await stack.kube.delete(Pods, plugin);
  await until(async () => (await stack.gpusOf('b')) === String(broken.gpus));
  await stack.run('returnNodes', { nodes: ['b'] });
  const { stdout } = await slipway(['uninstall', '--kubeconfig', stack.kubeconfigOf('uninstall')], { env: stack.env })
    .done;
  expect(stdout).toMatch(
    /^Left: DaemonSet kube-system\/nvidia.*\n +slipway remove-device-plugin --kubeconfig \S+ --context default$/m,
  );
  expect([await tracesOn('b'), await records()]).toEqual([[], []]);
});

it.each([
  [ConfigMaps, 'slipway-faults'],
  [Leases, 'slipway'],
])('reports no success while a record that changed under it stays (%#)', async (kind, name) => {
  const { metadata } = await stack.kube.create(kind, { metadata: { namespace: 'kube-system', name, labels: OURS } });
  const change = () => stack.kube.patch(kind, metadata, { metadata: { annotations: { changed: 'yes' } } });
  const changing = stack.proxy.inject(({ method }) => method === 'DELETE', before(change), 1);
  await stack.run('uninstall');
  expect([changing.hits, await stack.kube.find(kind, metadata)]).toEqual([1, undefined]);
});

it("refuses while a run is open, and then frees kured and names the run's cordon and the schedule", async () => {
  await addGpuNodes(stack, 'a');
  await addJob(stack, 'job', 'a');
  const template = {
    metadata: { labels: { app: 'kured' } },
    spec: { nodeSelector: { no: 'node' }, containers: [{ name: 'kured', image: 'kured' }] },
  };
  const metadata = { name: 'kured', namespace: 'kube-system' };
  await stack.kube.create(DaemonSets, { metadata, spec: { selector: { matchLabels: { app: 'kured' } }, template } });
  const kuredLock = async () =>
    (await stack.kube.find(DaemonSets, metadata)).metadata.annotations['weave.works/kured-node-lock'];
  const maintenance = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
  await blocked(maintenance, 'Jobs');
  await until(() => stack.isCordoned('a'));
  for (const dryRun of [true, false])
    expect(await stack.failureOf('uninstall', { dryRun })).toMatchObject({
      reason: 'OpenRuns',
      message: expect.stringContaining(maintenance.id),
    });

  await stack.terminate(maintenance);
  await stack.slipway.schedule(
    { cluster: { kubeconfig: stack.kubeconfigOf('admin') }, monitoring: {} },
    { id: 'left', every: '24h' },
  );
  await until(async () => (await stack.slipway.schedules.list()).length === 1);
  expect((await stack.failureOf('uninstall')).reason).toBe('ActiveSchedules');
  await stack.slipway.schedules.pause('left');
  expect(await kuredLock()).toContain(maintenance.id);
  const result = await stack.run('uninstall');
  await stack.slipway.schedules.delete('left');
  expect(commandsOf(result)).toEqual([
    'slipway schedule delete left',
    'slipway remove-device-plugin',
    'slipway return-nodes a',
  ]);
  expect([await kuredLock(), await stack.isCordoned('a'), result.attention.length]).toEqual([undefined, true, 2]);
});

it("keeps the hold that stops the GPU Operator's upgrade", async () => {
  await stack.addNode('a');
  const labels = { 'nvidia.com/gpu-driver-upgrade.skip': 'true' };
  const annotations = {
    'slipway.dev/driver-hold': '{"version":1}',
    'slipway.dev/keep-off': JSON.stringify({ version: 1, added: { 'nvidia.com/gpu-driver-upgrade.skip': null } }),
  };
  await stack.kube.patch(Nodes, { name: 'a' }, { metadata: { labels, annotations } });
  expect(commandsOf(await stack.run('uninstall'))).toEqual(['slipway maintain-nodes a --action-gpu-operator-driver']);
  expect(await tracesOn('a')).toHaveLength(3);
});
