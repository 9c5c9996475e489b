import { describe, expect, it } from 'vitest';
import { BatchJobs, Events, Leases, Nodes } from '../../src/kube/objects.js';
import { evictedBy } from '../support/gpu-work.js';
import { addJob, finishJob, outcomesOf, REBOOT, rebootsOf } from '../support/maintenance.js';
import * as n from '../support/neighbours.js';
import { GPU } from '../support/pods.js';
import { until } from '../support/processes.js';
import { before, writeTo } from '../support/proxy.js';
import { blocked, failureOf } from '../support/stack.js';
import { QUICK } from '../support/timings.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets } from '../support/workloads.js';

const KURED_LOCK_MS = 9000;
const worker = { SLIPWAY_TEST_TIMINGS: JSON.stringify({ ...QUICK, kuredLockMs: KURED_LOCK_MS }) };
const stack = useStack({ kinds: [BatchJobs, ReplicaSets], worker });
const begin = (names, input) => stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, ...input });
const MANUAL = { action: { manual: {} } };
const nodeWrites = () =>
  stack.proxy.requests.filter(({ method, url }) => method === 'PATCH' && url.includes('/nodes/'));
const marksInWrite = (pattern) => n.marksIn(JSON.parse(nodeWrites().find(({ body }) => pattern.test(body)).body));

describe('the marks', () => {
  it("keep Karpenter and the GPU Operator off a job, come and go with the cordon, and leave a user's own", async () => {
    await stack.addNode('a', {
      labels: { ...n.OF_KARPENTER, [n.UPGRADE_STATE]: 'upgrade-required', [n.SKIP]: 'false' },
    });
    await n.setMetadata(stack, 'a', { annotations: { [n.NO_SCALE_DOWN]: 'true' } });
    await addJob(stack, 'train', 'a');
    n.playConsolidation(stack);
    n.playDriverUpgrade(stack);
    const run = await begin('a');
    await blocked(run, 'Jobs', 'default/train');
    expect(await n.marksOf(stack, 'a')).toEqual(n.WORK_MARKS);
    await finishJob(stack, 'train');
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a done']);

    const added = [n.DO_NOT_DISRUPT, n.SKIP, n.NO_REMEDIATION];
    expect([marksInWrite(/"unschedulable":true/), marksInWrite(/"unschedulable":null/)]).toEqual([added, added]);
    const { labels, annotations } = (await stack.node('a')).metadata;
    expect([await n.marksOf(stack, 'a'), labels[n.SKIP]]).toEqual([[n.NO_SCALE_DOWN, n.SKIP], 'false']);
    expect(annotations).not.toHaveProperty(['slipway.dev/keep-off']);
  });

  it.each(['cordon', 'drain'])(
    'of %s are only the skip label, which uncordon removes with its note',
    async (workflow) => {
      await stack.addNode('a');
      await stack.run(workflow, { nodes: ['a'] });
      expect([marksInWrite(/"unschedulable":true/), await n.marksOf(stack, 'a')]).toEqual([[n.SKIP], [n.SKIP]]);
      const note = 'nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable';
      await n.setMetadata(stack, 'a', { annotations: { [note]: 'true' } });
      await stack.run('uncordon', { nodes: ['a'] });
      const node = await stack.node('a');
      expect([n.marksIn(node), node.metadata.annotations?.[note]]).toEqual([[], undefined]);
    },
  );

  it('stay on a node that failed, and go at the next run after kubectl uncordon', async () => {
    await Promise.all([stack.addNode('a', { taskError: 'no' }), stack.addNode('b')]);
    const run = await begin('a', { action: { run: { command: ['false'] } } });
    await failureOf(run);
    expect((await run.status()).warnings).toContainEqual(expect.stringMatching(/a stays cordoned.*still costs money/));
    expect(await n.marksOf(stack, 'a')).toEqual([...n.WORK_MARKS, n.NO_NVSENTINEL]);
    expect((await stack.run('clusterStatus')).attention).toEqual([expect.stringMatching(/person: a.*cost money/)]);

    await stack.setCordon('a', false);
    expect((await stack.run('clusterStatus')).attention).toEqual([
      expect.stringContaining('still keep other tools off a'),
    ]);
    await (await begin('b')).result();
    expect(await n.marksOf(stack, 'a')).toEqual([]);
  });
});

describe('kured', () => {
  it.each([1, 3])('with a concurrency of %i is held off until the last of two runs ends', async (concurrency) => {
    await Promise.all([
      stack.addNode('a'),
      stack.addNode('b'),
      n.installKured(stack, [`--concurrency=${concurrency}`]),
    ]);
    await addJob(stack, 'train', 'a');
    const kured = n.playKured(stack, concurrency);
    const run = await begin('a');
    await blocked(run, 'Jobs', 'default/train');
    kured.due.add('a');
    await (await begin('b')).result();
    const seen = kured.refusals;
    await expect.poll(() => kured.refusals).toBeGreaterThan(seen + 1);
    expect(await podsOn(stack, 'a')).toEqual(['train']);
    await finishJob(stack, 'train');
    await run.result();
    await expect.poll(() => kured.rebooted).toEqual(['a']);
  });

  it('is held off by renewals, also after a person removes the lock, and goes on when the run has died', async () => {
    await Promise.all([stack.addNode('a'), n.installKured(stack)]);
    await addJob(stack, 'train', 'a');
    const run = await begin('a');
    await blocked(run, 'Jobs', 'default/train');
    await n.setKuredLock(stack, null);
    const { created } = JSON.parse(await until(() => n.kuredLock(stack)));
    const kured = n.playKured(stack);
    kured.due.add('a');
    await until(() => Date.now() > Date.parse(created) + KURED_LOCK_MS + 500);
    expect(kured.rebooted).toEqual([]);
    await stack.terminate(run);
    await expect.poll(() => kured.rebooted).toEqual(['a']);
  });

  it('is waited for while it has another node down, but not for a manual lock, which stays', async () => {
    await Promise.all([stack.addNode('a'), stack.addNode('b'), n.installKured(stack)]);
    await n.setKuredLock(stack, n.entryFor('b'));
    const run = await begin('a');
    await blocked(run, 'OtherTool', 'kured to finish its reboot on b');
    expect(await stack.isCordoned('a')).toBe(false);
    expect((await stack.run('clusterStatus')).otherTools).toEqual([{ node: 'b', tool: 'kured', work: 'its reboot' }]);
    await n.setKuredLock(stack, { nodeID: 'manual' });
    await run.result();
    expect(await n.kuredLock(stack)).toBe('{"nodeID":"manual"}');
  });
});

describe('a node is busy', () => {
  it('while a system-upgrade Job exists for it that has ended', async () => {
    await stack.addNode('a');
    const job = await n.addEndedUpgradeJob(stack, 'a');
    const run = await begin('a');
    await blocked(run, 'OtherTool', 'system-upgrade-controller');
    expect(await stack.isCordoned('a')).toBe(false);
    await job.expire();
    await run.result();
  });

  it('and then checks again whether the node needs its reboot', async () => {
    const machine = await stack.addNode('a', { requiresReboot: true });
    const job = await n.addEndedUpgradeJob(stack, 'a');
    const run = await begin('a', { action: { reboot: { onlyIfRequired: true } } });
    await blocked(run, 'OtherTool', 'system-upgrade-controller');
    await expect.poll(() => stack.proxy.writes()).toContainEqual(expect.stringMatching(/^DELETE .*check-reboot/));
    machine.requiresReboot = false;
    await job.expire();
    expect([(await run.result()).nodes, await stack.isCordoned('a')]).toMatchObject([
      [{ outcome: 'notNeeded' }],
      false,
    ]);
  });

  it('until the Medik8s Lease of another tool runs out', async () => {
    const machine = await stack.addNode('a');
    await stack.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'medik8s-leases' } });
    const renew = (leaseDurationSeconds) => {
      const spec = {
        holderIdentity: 'nmo',
        leaseDurationSeconds,
        renewTime: new Date().toISOString().replace('Z', '000Z'),
      };
      return stack.kube.apply(Leases, { metadata: { namespace: 'medik8s-leases', name: 'node-a' }, spec });
    };
    await renew(600);
    const run = await begin('a');
    await blocked(run, 'OtherTool', 'Medik8s to finish the work of nmo');
    await renew(2);
    await run.result();
    expect(machine.reboots).toBe(1);
  });

  it('for ever after a failed remediation, which is reported at once', async () => {
    await Promise.all([
      stack.addNode('a', { labels: { 'dgxc.nvidia.com/nvsentinel-state': 'drain-failed' } }),
      stack.addNode('b'),
    ]);
    expect(await failureOf(await begin('ab'))).toMatchObject({
      reason: 'NodesLeft',
      message: expect.stringMatching(/Maintained 1 of 2.*a skipped: A wait for NVSentinel.*would never end/),
    });
  });
});

describe('an uncordon after the drain', () => {
  it('is undone and reported, and a job that landed finishes before the test', async () => {
    await stack.addNode('a', { gpus: 1 });
    await stack.run('deployDevicePlugin');
    const run = await begin('a', MANUAL);
    await blocked(run, 'Person');
    await addJob(stack, 'train', 'a');
    await stack.setCordon('a', false);
    await expect.poll(() => stack.isCordoned('a')).toBe(true);
    await expect
      .poll(async () => (await run.status()).warnings)
      .toEqual([expect.stringContaining('cordoned it again')]);
    await run.nodeDone('a');
    await blocked(run, 'Jobs', 'default/train');
    await finishJob(stack, 'train');
    expect([outcomesOf((await run.result()).nodes), await stack.isCordoned('a')]).toEqual([['a done'], false]);
  });

  it('lets no replica that landed keep the GPUs from the test', async () => {
    await stack.addNode('a', { gpus: 1 });
    await stack.run('deployDevicePlugin');
    const run = await begin('a', MANUAL);
    await blocked(run, 'Person');
    await addWorkload(stack, 'serve', 1, { nodeName: 'a', container: GPU });
    const elsewhere = { spec: { template: { spec: { nodeName: null, nodeSelector: { none: 'none' } } } } };
    await stack.kube.patch(ReplicaSets, { namespace: 'default', name: 'serve' }, elsewhere);
    await stack.setCordon('a', false);
    await run.nodeDone('a');
    expect([outcomesOf((await run.result()).nodes), evictedBy(stack).length]).toEqual([['a done'], 1]);
  });

  it('by "slipway uncordon" takes the node back, which is then not done', async () => {
    await stack.addNode('a');
    const run = await begin('a', MANUAL);
    await blocked(run, 'Person');
    expect((await stack.run('uncordon', { nodes: ['a'] })).warnings).toContainEqual(
      expect.stringContaining(`takes a from ${run.id}/a`),
    );
    expect((await failureOf(run)).message).toMatch(/a failed.*Someone uncordoned a/);
    expect([await stack.isCordoned('a'), await n.marksOf(stack, 'a')]).toEqual([false, []]);
  });
});

describe('a node that Karpenter deletes', () => {
  const STAGES = {
    'its jobs': ['Jobs', {}, () => addJob(stack, 'train', 'a')],
    'a person': ['Person', MANUAL],
    'its boot': ['Boot', { pauseOnFailure: '1h' }, (machine) => (machine.bootMs = 60_000)],
    'its GPU test': ['GpuTest', {}, async (machine) => ((machine.slowGpuWork = true), stack.run('deployDevicePlugin'))],
  };

  it.each(Object.keys(STAGES))('during the wait for %s is not done, and the result names Karpenter', async (stage) => {
    const [reason, input, arrange] = STAGES[stage];
    const machine = await stack.addNode('a', { labels: n.OF_KARPENTER });
    await arrange?.(machine);
    const run = await begin('a', input);
    await blocked(run, reason);
    await n.deleteAsKarpenter(stack, 'a');
    const { message } = await failureOf(run);
    expect(message).toMatch(/^Maintained 0 of 1 node.*Karpenter (deleted|is removing)/);
    expect(message).not.toMatch(/GPU|exit code/);
  });

  it('right after its cordon is not done either', async () => {
    await stack.addNode('a', { labels: n.OF_KARPENTER });
    await addJob(stack, 'train', 'a');
    const isLookAfterCordon = ({ method, url }) =>
      method === 'GET' && url.endsWith('/nodes/a') && nodeWrites().some(writeTo('"unschedulable":true'));
    stack.proxy.inject(
      isLookAfterCordon,
      before(() => n.deleteAsKarpenter(stack, 'a')),
      1,
    );
    expect((await failureOf(await begin('a'))).message).toMatch(/^Maintained 0 of 1 node.*Karpenter deleted/);
  });
});

it('names the tool by its Event if a node goes before its turn', async () => {
  await Promise.all([stack.addNode('a'), stack.addNode('z')]);
  const run = await begin('az', MANUAL);
  await blocked(run, 'Person');
  const event = await stack.kube.create(Events, {
    metadata: { namespace: 'default', generateName: 'z.' },
    involvedObject: { kind: 'Node', name: 'z' },
    reason: 'ScaleDown',
    source: { component: 'cluster-autoscaler' },
  });
  await stack.kube.delete(Nodes, await stack.node('z'));
  await run.nodeDone('a');
  const { nodes } = await run.result().finally(() => stack.kube.delete(Events, event));
  expect(nodes.at(-1)).toEqual({ name: 'z', outcome: 'gone', detail: 'the cluster autoscaler deleted the Node' });
});

it('names in a dry run what it cannot keep off, and shows the marks', async () => {
  await stack.addNode('a', { labels: n.OF_KARPENTER });
  await n.setMetadata(stack, 'a', { annotations: { 'cluster.x-k8s.io/machine': 'a' } });
  await n.installKured(stack);
  const { warnings, changes } = await (await begin('a', { dryRun: true })).result();
  expect(warnings).toEqual([
    expect.stringMatching(/Karpenter off a.*expireAfter/),
    expect.stringContaining('Cluster API off a'),
  ]);
  expect(changes[0].diff).toContain(`+ metadata.annotations.${n.DO_NOT_DISRUPT}: "true"`);
  expect([await n.marksOf(stack, 'a'), await n.kuredLock(stack)]).toEqual([[], undefined]);
});

it('refuses to reboot Talos before the cordon', async () => {
  const machine = await stack.addNode('a');
  await stack.kube.patch(
    Nodes,
    { name: 'a' },
    { status: { nodeInfo: { osImage: 'Talos (v1.11.2)' } } },
    { subresource: 'status' },
  );
  expect(await failureOf(await begin('a'))).toMatchObject({
    reason: 'NoShell',
    message: expect.stringMatching(/manual.*talosctl reboot/),
  });
  expect([nodeWrites(), rebootsOf([machine])]).toEqual([[], [0]]);
});

it("names the pod that keeps Karpenter's finalizer on a dead node during its purge", async () => {
  await Promise.all([stack.addControlPlaneNode('cp'), stack.addNode('b'), stack.addDeadNode('dead')]);
  await n.setMetadata(stack, 'dead', { finalizers: ['karpenter.sh/termination'] });
  const metadata = { annotations: { [n.DO_NOT_DISRUPT]: 'true' } };
  await stack.addPod('train', 'dead', { metadata, tolerations: [{ operator: 'Exists' }] });
  const run = await stack.begin('purgeNode', { node: 'dead', minReadyControlPlaneNodes: 1 });
  const { waitingFor } = await blocked(run, 'Deletion').finally(() =>
    n.setMetadata(stack, 'dead', { finalizers: null }),
  );
  expect(waitingFor).toMatch(/karpenter.sh\/termination.*do-not-disrupt is on default\/train/);
});
