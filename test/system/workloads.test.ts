// Other projects' controllers do not run here. Their objects and pods are made by hand, in the shapes of test/maintenance/workloads.test.ts.
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { OWNER_KINDS } from '../../src/activities/cluster/workloads/owners.js';
import { Budgets, Pods } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { addGpuJob, addGpuNodes, endJob, evictedBy, Jobs, onNodes, placesOf, podsOf } from '../support/gpu-work.js';
import { addJob, finishJob, outcomesOf, REBOOT, rebootsOf, recordOf } from '../support/maintenance.js';
import { setMetadata } from '../support/neighbours.js';
import { conditionsOf, GPU, SHM } from '../support/pods.js';
import { answer } from '../support/proxy.js';
import { blocked, failureOf, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets, setBudget, StatefulSets } from '../support/workloads.js';

const stack = useStack({ kinds: [Jobs, ReplicaSets, StatefulSets, Budgets], confined: true });
const begin = (names, input) =>
  stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, verify: false, ...input });
const cordoned = async (names) =>
  (await Promise.all([...names].map(async (name) => ((await stack.isCordoned(name)) ? name : '')))).join('');
const setStatus = (kind, name, status) =>
  stack.kube.patch(kind, { namespace: 'default', name }, { status }, { subresource: 'status' });

async function addOwner(kind, name, owner) {
  await installKind(stack, kind);
  const { metadata } = await stack.kube.create(kind, {
    metadata: { name, namespace: 'default', ownerReferences: owner },
  });
  return [{ apiVersion: kind.apiVersion, kind: kind.kind, name, uid: metadata.uid, controller: true }];
}

async function addRunningPod(name, node, shape) {
  await stack.addPod(name, node, shape);
  await expect
    .poll(async () => (await stack.kube.find(Pods, { namespace: 'default', name })).status.phase)
    .toBe('Running');
}

describe('the pods of real systems', () => {
  it('waits for a RayJob, and evicts its cluster with its emptyDirs once the job is complete', async () => {
    const machines = [await stack.addNode('a')];
    const ownerReferences = await addOwner(OWNER_KINDS.rayClusters, 'ray', await addOwner(OWNER_KINDS.rayJobs, 'tune'));
    const volumes = [SHM, { name: 'ray-logs', emptyDir: {} }];
    await addRunningPod('head', 'a', { metadata: { ownerReferences, labels: { 'ray.io/cluster': 'ray' } }, volumes });
    const run = await begin('a');
    await blocked(run, 'Jobs', /RayCluster default\/ray .runs the RayJob tune/);
    expect(evictedBy(stack)).toEqual([]);
    await setStatus(OWNER_KINDS.rayJobs, 'tune', { jobDeploymentStatus: 'Complete' });
    await run.result();
    expect([rebootsOf(machines), await podsOn(stack, 'a')]).toEqual([[1], []]);
  });

  it('evicts the workers of an MPIJob that has ended, but waits where it may not read the MPIJob', async () => {
    await addGpuNodes(stack, 'a');
    const ownerReferences = await addOwner(OWNER_KINDS.mpiJobs, 'pi');
    await addRunningPod('worker', 'a', { metadata: { ownerReferences }, restartPolicy: 'Never', container: GPU });
    expect((await stack.failureOf('removeDevicePlugin')).reason).toBe('GpusInUse');
    await setStatus(OWNER_KINDS.mpiJobs, 'pi', { conditions: conditionsOf('Succeeded') });
    await stack.run('removeDevicePlugin', { dryRun: true });

    stack.proxy.inject(({ url }) => url.includes('/mpijobs'), answer(403));
    const plan = await (await begin('a', { dryRun: true })).result();
    expect([plan.nodes[0].detail, plan.warnings]).toEqual([
      expect.stringContaining('MPIJob default/pi'),
      [expect.stringContaining('Cannot list mpijobs')],
    ]);
    stack.proxy.reset();
    await (await begin('a')).result();
    expect(evictedBy(stack)).toMatchObject([{ pod: 'worker' }]);
  });

  it('cordons a node of Slurm, and evicts its pod only when it is drained and idle', async () => {
    const machines = [await stack.addNode('a')];
    await addRunningPod('slurmd', 'a');
    const setStates = (...states) =>
      setStatus(Pods, 'slurmd', { conditions: conditionsOf('Ready', ...states.map((one) => `SlurmNodeState${one}`)) });
    await setStates('Idle');
    const run = await begin('a', { jobs: { maxWaiting: 0 }, drain: { allowUnmanaged: true } });
    await says(run, 'not yet drained in Slurm');
    await expect.poll(() => cordoned('a')).toBe('a');
    await setStates('Allocated', 'Drain');
    await says(run, 'runs Slurm jobs');
    expect(evictedBy(stack)).toEqual([]);
    await setStates('Idle', 'Drain');
    await run.result();
    expect([rebootsOf(machines), await podsOn(stack, 'a')]).toEqual([[1], []]);
  });

  it('waits for an unknown pod with a GPU, names evictSelector, and follows that setting', async () => {
    const machines = await addGpuNodes(stack, 'a');
    await addWorkload(stack, 'llm', 1, { kind: StatefulSets, container: GPU, volumes: [SHM] });
    const { nodes } = await (await begin('a', { dryRun: true })).result();
    expect(nodes[0].detail).toMatch(/default\/llm-0 \(holds a GPU.*jobs\.evictSelector/);
    expect((await stack.failureOf('drain', { nodes: ['a'] })).message).toContain('deleteEmptyDirData');
    await (await begin('a', { jobs: { evictSelector: 'app=llm' } })).result();
    expect([rebootsOf(machines), evictedBy(stack)]).toMatchObject([[1], [{ pod: 'llm-0' }]]);
  });

  it('reboots under a deleted job that hangs', async () => {
    const machines = [await stack.addNode('a', { stopDelayMs: 600_000 })];
    await addJob(stack, 'hung', 'a', { terminationGracePeriodSeconds: 1 });
    await stack.kube.delete(Pods, await stack.kube.find(Pods, { namespace: 'default', name: 'hung' }));
    const run = await begin('a', { drain: { skipWaitForDeleteTimeout: '2s' } });
    await expect.poll(() => rebootsOf(machines)).toEqual([1]);
    await run.cancel();
  });
});

describe("one node's wait", () => {
  it.each([
    ['straight from the queue', false],
    ['cordoned before its turn', true],
  ])(
    'gives the turn back to an idle node when a job lands in the drain of a node that came %s',
    async (_, hasWaited) => {
      const machines = [await stack.addNode('a'), await stack.addNode('b')];
      await addWorkload(stack, 'db', 1, { affinity: onNodes('a') });
      await setBudget(stack, 'db', 1);
      if (hasWaited) await Promise.all([addJob(stack, 'first', 'a'), addJob(stack, 'other', 'b')]);
      const run = await begin('ab');
      if (hasWaited) await blocked(run, 'Jobs', 'default/first').then(() => finishJob(stack, 'first'));
      await blocked(run, 'DisruptionBudget');
      if (hasWaited) await finishJob(stack, 'other');
      await addJob(stack, 'late', 'a', { tolerations: [{ operator: 'Exists' }] });
      await expect.poll(() => rebootsOf(machines)).toEqual([0, 1]);
      await expect.poll(() => recordOf(stack, 'a')).toMatchObject({ state: 'waiting', workflowId: run.id });
      await Promise.all([finishJob(stack, 'late'), setBudget(stack, 'db', 0)]);
      expect(outcomesOf((await run.result()).nodes)).toEqual(['b done', 'a done']);
      expect(await cordoned('ab')).toBe('');
    },
  );

  it("lifts its cordon for a job's replacement pod, and sets it again", async () => {
    const machines = await addGpuNodes(stack, 'a', { gpus: 2 });
    await addGpuJob(stack, 'train', 'aa');
    const run = await begin('a');
    await blocked(run, 'Jobs', 'Job default/train');
    await expect.poll(() => cordoned('a')).toBe('a');
    const [lost] = await podsOf(stack, 'train');
    await stack.kube.delete(Pods, lost);
    await expect.poll(() => placesOf(stack, 'train'), { timeout: 60_000 }).toBe('aa');
    await expect.poll(() => cordoned('a')).toBe('a');
    await endJob(stack, 'train');
    await run.result();
    expect([rebootsOf(machines), evictedBy(stack), await cordoned('a')]).toEqual([[1], [], '']);
  });

  it('ends with the cordon lifted if its job ends after the window', async () => {
    const machines = [await stack.addNode('a')];
    await addJob(stack, 'train', 'a');
    const closesAt = Math.ceil((Date.now() + 15_000) / 60_000) * 60_000;
    const [from, to] = [closesAt - 3_600_000, closesAt].map((at) => new Date(at).toISOString().slice(11, 16));
    const run = await begin('a', { window: { from, to } });
    await expect.poll(() => cordoned('a')).toBe('a');
    await sleep(closesAt + 1000 - Date.now());
    expect(await cordoned('a')).toBe('a');
    await finishJob(stack, 'train');
    await blocked(run, 'Window', 'opens at');
    expect([rebootsOf(machines), await cordoned('a'), await recordOf(stack, 'a')]).toEqual([[0], '', null]);
  });
});

describe('a job on many nodes', () => {
  it('has its nodes wait together, beyond maxWaiting, as the dry run says', async () => {
    const machines = await addGpuNodes(stack, 'abc');
    await addGpuJob(stack, 'train', 'abc');
    const { warnings } = await (await begin('abc', { dryRun: true })).result();
    expect(warnings).toEqual([expect.stringMatching(/exceeds jobs.maxWaiting \(1\): Job default\/train on 3 nodes/)]);
    const run = await begin('abc', { maxUnavailable: 2, jobs: { maxWaiting: 1 } });
    await expect.poll(() => cordoned('abc')).toBe('abc');
    await blocked(run, 'Jobs', '1 job to finish: Job default/train');
    await endJob(stack, 'train');
    await run.result();
    expect([rebootsOf(machines), evictedBy(stack)]).toEqual([[1, 1, 1], []]);
  });

  it('leaves all its nodes at once, and is not evicted again where it restarts, not even by a retry', async () => {
    const machines = await addGpuNodes(stack, 'abc');
    await addGpuJob(stack, 'train', 'ab', { mayUse: 'abc' });
    const first = (await podsOf(stack, 'train')).map(({ metadata }) => metadata.name);
    // Another tool has c, so that the job can start there before c has its turn.
    const setUpdate = (state) =>
      setMetadata(stack, 'c', { annotations: { 'machineconfiguration.openshift.io/state': state } });
    await setUpdate('Working');
    machines[0].bootMs = 25_000;
    const run = await begin('abc', { jobs: { timeout: '3s', onTimeout: 'evict', maxWaiting: 1 } });
    await expect.poll(() => evictedBy(stack).length).toBe(2);
    expect([rebootsOf(machines), await cordoned('ab')]).toEqual([[0, 0, 0], 'ab']);
    await expect.poll(() => placesOf(stack, 'train'), { timeout: 60_000 }).toContain('c');
    await setUpdate('Done');
    expect((await failureOf(run)).message).toContain('c skipped');
    expect((await failureOf(await run.retry())).message).toMatch(/c skipped.*was evicted once/);
    expect([
      evictedBy(stack)
        .map(({ pod }) => pod)
        .sort(),
      rebootsOf(machines),
    ]).toEqual([first.sort(), [1, 1, 0]]);
  });
});

describe('a GPU service', () => {
  /** Resolves to the fewest groups that served while the run lasted. A pod loads for two seconds. */
  async function fewestDuring(run, countServing) {
    let [fewest, hasEnded] = [Infinity, false];
    const result = run.result().finally(() => (hasEnded = true));
    result.catch(() => {});
    for (; !hasEnded; await sleep(50)) fewest = Math.min(fewest, await countServing());
    await result;
    return fewest;
  }

  it('loses one replica at a time, also where a node has several', async () => {
    const machines = await addGpuNodes(stack, 'ab', { gpus: 3, loadMs: 2000 });
    await addWorkload(stack, 'vllm', 3, { container: GPU, volumes: [SHM] });
    const run = await begin('ab', { action: { run: { command: ['true'] } }, maxUnavailable: 2 });
    expect(await fewestDuring(run, async () => (await placesOf(stack, 'vllm')).length)).toBe(2);
    expect([machines.map(({ commands }) => commands), await cordoned('ab')]).toEqual([[1, 1], '']);
  });

  it('first loses a replica that crashes, since its node keeps the service short', async () => {
    await addGpuNodes(stack, 'a', { gpus: 2 });
    await addWorkload(stack, 'vllm', 2, { container: GPU });
    await addGpuNodes(stack, 'b', { gpus: 2, loadMs: 2000 });
    const [broken, serving] = (await podsOf(stack, 'vllm')).map(({ metadata }) => metadata.name);
    const containerStatuses = [{ name: 'main', image: 'app', imageID: '', ready: false, restartCount: 3 }];
    await setStatus(Pods, broken, { conditions: [{ type: 'Ready', status: 'False' }], containerStatuses });
    const run = await begin('a', { jobs: { timeout: '20s' }, drain: { timeout: '20s' } });
    expect(await fewestDuring(run, async () => (await placesOf(stack, 'vllm')).length)).toBe(1);
    expect(evictedBy(stack).map(({ pod }) => pod)).toEqual([broken, serving]);
  });

  it('loses one group of a LeaderWorkerSet at a time, and each only once', async () => {
    const machines = await addGpuNodes(stack, 'abcd', { loadMs: 2000 });
    const LWS = 'leaderworkerset.sigs.k8s.io';
    for (const group of ['g0', 'g1']) {
      const metadata = {
        labels: { [`${LWS}/name`]: 'llm', [`${LWS}/group-key`]: group },
        annotations: { [`${LWS}/size`]: '2' },
      };
      await addWorkload(stack, group, 2, {
        kind: StatefulSets,
        container: GPU,
        metadata,
        affinity: onNodes(group === 'g0' ? 'ac' : 'bd'),
      });
    }
    const run = await begin('abcd', { maxUnavailable: 4 });
    const countServing = async () =>
      (await Promise.all(['g0', 'g1'].map((group) => placesOf(stack, group)))).filter((places) => places.length === 2)
        .length;
    expect(await fewestDuring(run, countServing)).toBe(1);
    expect([rebootsOf(machines), evictedBy(stack).length]).toEqual([[1, 1, 1, 1], 4]);
  });
});
