import { describe, expect, it } from 'vitest';
import { Attachments } from '../../src/activities/cluster/workloads/volumes.js';
import { digest } from '../../src/common/digest.js';
import { Budgets, Pods } from '../../src/kube/objects.js';
import { fetchProgram } from '../../src/programs/find.js';
import { PINS } from '../../src/programs/pins.js';
import { foreignPlugin } from '../support/plugins.js';
import { launch } from '../support/processes.js';
import { answer, before, loseAnswer, writeTo } from '../support/proxy.js';
import { blocked, failureOf, LOCK, says } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets, setBudget, StatefulSets } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets, StatefulSets, Budgets, Attachments] });

/** A drain of node `a` that a budget holds up. */
async function heldDrain(input = {}) {
  await stack.addNode('a');
  await addWorkload(stack, 'db', 1);
  await setBudget(stack, 'db', 1);
  return stack.begin('drain', { nodes: ['a'], ...input });
}

describe('drain', () => {
  it('takes the pods that kubectl drain takes, and refuses where it refuses', async () => {
    const kubectl = await fetchProgram('kubectl', PINS.kubectl);
    await stack.addNode('a');
    await addWorkload(stack, 'web', 1);
    await addWorkload(stack, 'cache', 1, { volumes: [{ name: 'scratch', emptyDir: {} }] });
    await stack.apply(foreignPlugin());
    await stack.addPod('bare', 'a', { metadata: { labels: { app: 'bare' } } });
    await stack.addPod('static', 'a', { metadata: { annotations: { 'kubernetes.io/config.mirror': 'x' } } });
    await stack.addPod('finished', 'a', {
      restartPolicy: 'Never',
      container: { resources: { limits: { 'nvidia.com/gpu': 1 } } },
    });
    await expect
      .poll(async () => (await stack.pods()).filter(({ status }) => status.phase !== 'Pending').length)
      .toBe(6);

    const all = { allowUnmanaged: true, deleteEmptyDirData: true };
    const outcomes = [];
    for (const options of [
      {},
      { allowUnmanaged: true },
      { deleteEmptyDirData: true },
      all,
      { ...all, ignoreDaemonSets: false },
      { podSelector: 'app notin (bare,cache)' },
    ]) {
      const { allowUnmanaged = false, deleteEmptyDirData = false, ignoreDaemonSets = true, podSelector = '' } = options;
      const flags = [
        `--force=${allowUnmanaged}`,
        `--delete-emptydir-data=${deleteEmptyDirData}`,
        `--ignore-daemonsets=${ignoreDaemonSets}`,
        `--pod-selector=${podSelector}`,
      ];
      const { code, stdout } = await launch(kubectl, [
        '--kubeconfig',
        stack.plane.kubeconfig,
        'drain',
        'a',
        '--dry-run=server',
        ...flags,
      ]).done;
      const theirs =
        code === 0 ? [...stdout.matchAll(/evicting pod \S+\/(\S+)/g)].map(([, name]) => name).sort() : 'Unsafe';
      const ours = await stack.run('drain', { nodes: ['a'], dryRun: true, ...options }).then(
        ({ changes }) => changes.flatMap(({ kind, name }) => (kind === 'Pod' ? name : [])).sort(),
        ({ type }) => type,
      );
      expect(ours).toEqual(theirs);
      outcomes.push(ours === 'Unsafe' ? ours : ours.length);
    }
    expect([outcomes, stack.proxy.writes()]).toEqual([['Unsafe', 'Unsafe', 'Unsafe', 4, 'Unsafe', 2], []]);

    expect((await stack.failureOf('drain', { nodes: ['a'] })).message).toMatch(
      /deleteEmptyDirData.*default\/cache.*allowUnmanaged.*default\/bare/,
    );
    expect([await stack.isCordoned('a'), stack.proxy.writes()]).toEqual([false, []]);

    stack.proxy.inject(writeTo('/eviction'), loseAnswer, 1);
    expect(await stack.run('drain', { nodes: ['a'], ...all })).toMatchObject({
      evictedPods: 4,
      counts: { configured: 1, deleted: 4 },
    });
    expect([
      (await podsOn(stack, 'a')).length,
      await stack.lock(),
      (await stack.node('a')).metadata.annotations,
    ]).toEqual([2, undefined, expect.not.objectContaining({ 'slipway.dev/cordoned-by': expect.anything() })]);
    stack.proxy.reset();
    await stack.run('drain', { nodes: ['a'] });
    expect(stack.proxy.writes()).toEqual([]);
  });

  it('outlasts a budget, names it, holds up no other pod, and catches a late arrival', async () => {
    await stack.addNode('a');
    await addWorkload(stack, 'db', 1, { kind: StatefulSets });
    await addWorkload(stack, 'web', 3);
    await setBudget(stack, 'db', 1);
    await stack.addNode('b');
    const run = await stack.begin('drain', { nodes: ['a'], allowUnmanaged: true });
    const { waitingFor } = await says(run, '1 pod to leave a');
    expect(waitingFor).toContain(
      'default/db-0 (the budget default/db allows 0 disruptions, with 1 healthy and 1 needed)',
    );
    await stack.addPod('late', 'a');
    await expect.poll(() => podsOn(stack, 'a')).toEqual(['db-0']);
    await setBudget(stack, 'db', 0);
    expect((await run.result()).evictedPods).toBe(5);
    await expect.poll(() => podsOn(stack, 'b')).toContain('db-0');
  });

  it('never evicts the successor of a pod', async () => {
    await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
    const pod = await stack.addPod('db-0', 'a');
    const replace = async () => (
      await stack.kube.delete(Pods, pod, { gracePeriodSeconds: 0 }),
      stack.addPod('db-0', 'b')
    );
    stack.proxy.inject(writeTo('/eviction'), before(replace), 1);
    expect((await stack.run('drain', { nodes: ['a'], allowUnmanaged: true })).evictedPods).toBe(0);
    expect(await stack.kube.delete(Pods, pod)).toBe(false);
    expect((await stack.pods())[0]).toMatchObject({
      spec: { nodeName: 'b' },
      metadata: expect.not.objectContaining({ deletionTimestamp: expect.anything() }),
    });
  });

  it('does not count a pod whose eviction was refused, and that its owner then deleted', async () => {
    const run = await heldDrain();
    await blocked(run, 'DisruptionBudget');
    await stack.kube.delete(Pods, (await stack.pods())[0]);
    expect((await run.result()).evictedPods).toBe(0);
  });

  it('fails when time runs out, keeps the cordon and frees the lock', async () => {
    const failure = await failureOf(await heldDrain({ timeout: '2s' }));
    expect(failure).toMatchObject({
      type: 'TimedOut',
      step: 'drain',
      message: expect.stringMatching(/budget default\/db.*stay cordoned/),
    });
    expect([await stack.isCordoned('a'), await stack.lock()]).toEqual([true, undefined]);
    await setBudget(stack, 'twin', 0, 'db');
    expect((await stack.failureOf('drain', { nodes: ['a'] })).message).toContain('more than one PodDisruptionBudget');
  });

  it('frees the lock after a reset, though the new run finds nothing to do', async () => {
    const run = await heldDrain();
    await blocked(run, 'DisruptionBudget');
    const outage = stack.proxy.inject(() => true, answer(503));
    stack.proxy.dropConnections();
    await stack.resetToStart(run);
    await stack.kube.delete(Pods, (await stack.pods())[0], { gracePeriodSeconds: 0 });
    outage.lift();
    expect([(await run.result()).evictedPods, await stack.lock()]).toEqual([0, undefined]);
  });

  it('takes one node at a time, and a cancel lifts only its own cordons', async () => {
    await stack.addNode('b');
    await addWorkload(stack, 'web', 1);
    await stack.run('cordon', { nodes: ['b'] });
    const run = await heldDrain({ nodes: ['a', 'b'] });
    await blocked(run, 'DisruptionBudget');
    expect([await stack.isCordoned('a'), (await podsOn(stack, 'b')).length]).toEqual([true, 1]);
    await run.cancel();
    expect((await failureOf(run)).name).toBe('RunCancelledError');
    expect([await stack.isCordoned('a'), await stack.isCordoned('b'), await stack.lock()]).toEqual([
      false,
      true,
      undefined,
    ]);

    await blocked(await stack.begin('drain', { nodes: ['a', 'b'], maxParallel: 2 }), 'DisruptionBudget');
    await expect.poll(() => podsOn(stack, 'b')).toEqual([]);
  });

  it('can wait for volumes to detach', async () => {
    await stack.addNode('a');
    const spec = { attacher: 'csi.example.com', nodeName: 'a', source: { persistentVolumeName: 'data' } };
    const attachment = await stack.kube.create(Attachments, { metadata: { name: 'attached' }, spec });
    const run = await stack.begin('drain', { nodes: ['a'], waitForVolumes: true });
    await blocked(run, 'VolumeDetach', 'data');
    await stack.kube.delete(Attachments, attachment);
    expect((await run.result()).drainedNodes).toBe(1);
  });
});

describe('the cluster lock', () => {
  it('makes a second run wait and say for whom, until the holder is closed and its task pods are done', async () => {
    const holder = await heldDrain();
    await blocked(holder, 'DisruptionBudget');
    await stack.addNode('b');
    const waiter = await stack.begin('drain', { nodes: ['b'] });
    await blocked(waiter, 'ClusterLock', `${holder.id}.* drain`);
    expect([
      await stack.isCordoned('b'),
      (await stack.run('drain', { nodes: ['b'], dryRun: true })).drainedNodes,
    ]).toEqual([false, 1]);

    const task = await stack.addPod('task', 'a', {
      metadata: { labels: { 'slipway.dev/workflow': digest(holder.id) } },
    });
    await stack.client.workflow.getHandle(holder.id).terminate();
    await says(waiter, 'has ended, but its task pod default/task still runs');
    await stack.kube.delete(Pods, task);
    await waiter.result();
    expect([await stack.isCordoned('b'), await stack.lock()]).toEqual([true, undefined]);
  });

  it('of another Temporal is taken over only when it has long expired', async () => {
    await stack.addNode('a');
    const annotations = {
      'slipway.dev/lock': JSON.stringify({ version: 1, temporal: 'other', users: { far: 'purge' } }),
    };
    const renewed = (minutes) => ({
      holderIdentity: 'far',
      renewTime: new Date(Date.now() - minutes * 60_000).toISOString().replace('Z', '000Z'),
    });
    const hold = (minutes) =>
      stack.apply({
        apiVersion: 'coordination.k8s.io/v1',
        kind: 'Lease',
        metadata: { ...LOCK, annotations },
        spec: renewed(minutes),
      });
    await hold(30);
    const run = await stack.begin('drain', { nodes: ['a'] });
    await blocked(run, 'ClusterLock', 'far, .* purge');
    await hold(61);
    expect((await run.result()).drainedNodes).toBe(1);
  });
});
