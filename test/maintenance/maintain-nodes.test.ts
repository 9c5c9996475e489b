import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from 'vitest';
import { Budgets, Nodes } from '../../src/kube/objects.js';
import {
  addJob,
  endBoots,
  finishJob,
  outcomesOf,
  REBOOT,
  rebootsOf,
  recordOf,
  SLOW_BOOT,
} from '../support/maintenance.js';
import { slipway } from '../support/processes.js';
import { hang } from '../support/proxy.js';
import { blocked, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addWorkload, podsOn, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets, Budgets] });
const addNodes = (names, machine) => Promise.all([...names].map((name) => stack.addNode(name, machine)));
const begin = (names, input) => stack.begin('maintainNodes', { nodes: [...names], action: REBOOT, ...input });
const cordons = (names) => Promise.all([...names].map((name) => stack.isCordoned(name)));
const annotate = (name, annotations) => stack.kube.patch(Nodes, { name }, { metadata: { annotations } });

describe('jobs', () => {
  it('finish on a cordoned node, while idle nodes go first and other pods are drained', async () => {
    const machines = await addNodes('abcd');
    await Promise.all([addJob(stack, 'train-a', 'a'), addJob(stack, 'train-b', 'b')]);
    await addWorkload(stack, 'web', 1, { nodeSelector: { 'kubernetes.io/hostname': 'c' } });
    await stack.setCordon('d', true);
    const [web] = await podsOn(stack, 'c');

    const plan = await (await begin('abcd', { dryRun: true })).result();
    expect(plan.nodes.map(({ name, detail }) => `${name}: ${detail}`)).toEqual([
      'c: evicts 1 pod',
      'd: idle',
      'a: waits for 1 job to finish: default/train-a (runs to an end)',
      'b: waits for 1 job to finish: default/train-b (runs to an end)',
    ]);
    expect(await cordons('abc')).toEqual([false, false, false]);

    const run = await begin('abcd');
    expect(await blocked(run, 'Jobs', 'default/train-a')).toMatchObject({ target: 'a' });
    await expect.poll(() => rebootsOf(machines)).toEqual([0, 0, 1, 1]);
    expect([await cordons('ab'), await stack.lock()]).toEqual([[true, false], undefined]);
    // b was not cordoned, and goes as soon as it is idle.
    await finishJob(stack, 'train-b');
    await expect.poll(() => rebootsOf(machines)).toEqual([0, 1, 1, 1]);
    expect(await podsOn(stack, 'a')).toEqual(['train-a']);
    await finishJob(stack, 'train-a');

    const { nodes } = await run.result();
    expect(outcomesOf(nodes)).toEqual(['c done', 'd done', 'b done', 'a done']);
    expect([rebootsOf(machines), await cordons('abcd')]).toEqual([
      [1, 1, 1, 1],
      [false, false, false, true],
    ]);
    expect(await podsOn(stack, 'c')).not.toContain(web);
    expect([await podsOn(stack, 'd'), await podsOn(stack, 'a')]).toEqual([[], ['train-a']]);
  });

  it.each([
    ['skip', 1, 'a skipped', false],
    ['skip', 0, 'a skipped', false],
    ['fail', 1, 'a failed', true],
  ])(
    'that outlast their time stay, with onTimeout %s and maxWaiting %i',
    async (onTimeout, maxWaiting, row, isCordoned) => {
      const machines = await addNodes('a');
      await addJob(stack, 'train', 'a');
      const run = await begin('a', { jobs: { timeout: '1s', onTimeout, maxWaiting } });
      expect((await failureOf(run)).message).toContain('default/train');
      expect(outcomesOf((await run.status()).nodes.rows)).toEqual([row]);
      expect([rebootsOf(machines), await podsOn(stack, 'a'), await cordons('a')]).toEqual([
        [0],
        ['train'],
        [isCordoned],
      ]);
    },
  );

  it('are evicted only with onTimeout evict', async () => {
    const machines = await addNodes('a');
    await addJob(stack, 'train', 'a');
    await (await begin('a', { jobs: { timeout: '1s', onTimeout: 'evict' }, drain: { allowUnmanaged: true } })).result();
    expect([rebootsOf(machines), await podsOn(stack, 'a')]).toEqual([[1], []]);
  });
});

describe('a node that fails', () => {
  it('stays cordoned with the reason, stops the run, and reopens in a retry that takes only what is left', async () => {
    const [, b] = await addNodes('abc');
    b.taskError = 'E: Unable to locate package firmware';
    const run = await begin('abc', { action: { run: { image: 'tools', command: ['update'], reboot: true } } });
    const { reason, message } = await failureOf(run);
    expect([reason, message]).toEqual(['NodesFailed', expect.stringMatching(/b failed.*exit code 1.*Not started: c/)]);
    expect(await recordOf(stack, 'b')).toMatchObject({
      state: 'failed',
      reason: expect.stringContaining('kubectl logs'),
    });
    expect([await cordons('abc'), await stack.pods()]).toMatchObject([
      [false, true, false],
      [{ status: { phase: 'Failed' } }],
    ]);

    b.taskError = undefined;
    const { code, stdout } = await slipway(['retry', run.id], { env: stack.env }).done;
    expect([code, stdout]).toEqual([0, expect.stringContaining('Maintained 2 of 2 nodes')]);
    expect([rebootsOf(stack.machines), await cordons('abc'), await stack.pods()]).toEqual([
      [1, 1, 1],
      [false, false, false],
      [],
    ]);
  });

  it('is not cordoned if its pods forbid the drain, and a retry goes on once it is purged', async () => {
    await addNodes('ab');
    await stack.addPod('bare', 'a');
    const run = await begin('ab', { maxFailures: 1 });
    expect((await failureOf(run)).message).toMatch(/Maintained 1 of 2.*allowUnmanaged/);
    const before = await cordons('ab');
    await stack.kube.delete(Nodes, await stack.node('a'));
    expect(outcomesOf((await (await run.retry()).result()).nodes)).toEqual(['a gone']);
    expect([rebootsOf(stack.machines), before]).toEqual([
      [0, 1],
      [false, false],
    ]);
  });
});

it('reboots only the nodes that require it, and cordons no other', async () => {
  const machines = [await stack.addNode('a'), await stack.addNode('b', { requiresReboot: true })];
  const { nodes } = await (await begin('ab', { action: { reboot: { onlyIfRequired: true } } })).result();
  expect([outcomesOf(nodes), rebootsOf(machines)]).toEqual([
    ['a notNeeded', 'b done'],
    [0, 1],
  ]);
  expect(stack.proxy.writes().filter((write) => write.includes('/nodes/a'))).toEqual([]);
});

it('probes several busy nodes at once, and no probe removes another', async () => {
  const machines = await addNodes('abc', { requiresReboot: true });
  await Promise.all([...'abc'].map((name) => addJob(stack, `train-${name}`, name)));
  const run = await begin('abc', { action: { reboot: { onlyIfRequired: true } }, jobs: { maxWaiting: 3 } });
  await Promise.all([...'abc'].map((name) => blocked(run, 'Jobs', `default/train-${name}`)));
  await Promise.all([...'abc'].map((name) => finishJob(stack, `train-${name}`)));
  await run.result();
  expect(rebootsOf(machines)).toEqual([1, 1, 1]);
});

it('takes over the cordon of a terminated run, for a node that has become idle since', async () => {
  const machines = await addNodes('a');
  await addJob(stack, 'train', 'a');
  const run = await begin('a');
  await blocked(run, 'Jobs', 'default/train');
  await stack.terminate(run);
  await finishJob(stack, 'train');
  const { cluster } = (await run.launch()).input;
  const again = { cluster, nodes: ['a'], action: REBOOT, jobs: { maxWaiting: 0 } };
  await (await stack.begin('maintainNodes', again, { id: run.id })).result();
  expect([rebootsOf(machines), await cordons('a')]).toEqual([[1], [false]]);
});

it('stands back from a node that OpenShift is updating', async () => {
  const machines = await addNodes('ab');
  await annotate('a', { 'machineconfiguration.openshift.io/state': 'Working' });
  const run = await begin('ab');
  await blocked(run, 'OtherTool', 'OpenShift');
  await expect.poll(() => rebootsOf(machines)).toEqual([0, 1]);
  expect(await cordons('a')).toEqual([false]);
  await annotate('a', { 'machineconfiguration.openshift.io/state': 'Done' });
  expect(outcomesOf((await run.result()).nodes)).toEqual(['b done', 'a done']);
});

describe('a person', () => {
  it('pauses it: the node that has begun finishes, and no other begins until resume', async () => {
    const machines = await addNodes('ab', SLOW_BOOT);
    const run = await begin('ab');
    await blocked(run, 'Boot');
    await run.pause();
    endBoots(machines);
    await expect.poll(async () => (await run.status()).nodes.succeeded).toBe(1);
    await sleep(500);
    expect([(await run.status()).state, await cordons('ab')]).toEqual(['paused', [false, false]]);
    await run.resume();
    await run.result();
    expect(rebootsOf(machines)).toEqual([1, 1]);
  });

  it('cancels it: the reboot finishes, and the node that waits reopens', async () => {
    const machines = await addNodes('abc', SLOW_BOOT);
    await addJob(stack, 'train', 'c');
    const run = await begin('abc');
    await blocked(run, 'Boot');
    await run.cancel();
    endBoots(machines);
    expect((await failureOf(run)).name).toBe('RunCancelledError');
    expect(outcomesOf((await run.status()).nodes.rows)).toEqual(['a done', 'b pending', 'c pending']);
    expect([rebootsOf(machines), await cordons('abc')]).toEqual([
      [1, 0, 0],
      [false, false, false],
    ]);
    expect(await recordOf(stack, 'c')).toBeNull();
  });

  it('cancels one node, and retries it alone', async () => {
    const machines = await addNodes('ab');
    await addJob(stack, 'train', 'a');
    const run = await begin('ab');
    await blocked(run, 'Jobs', 'default/train');
    const own = await stack.slipway.attach(`${run.id}/a`);
    await own.cancel();
    expect(await failureOf(run)).toMatchObject({
      reason: 'NodesLeft',
      message: expect.stringContaining('a cancelled'),
    });
    await finishJob(stack, 'train');
    await (await own.retry()).result();
    // The whole run's own row for the node is out of date.
    await (await run.retry()).result();
    expect([rebootsOf(machines), await cordons('ab')]).toEqual([
      [1, 1],
      [false, false],
    ]);
  });

  it('looks at a node before its turn, and cancels it in the queue or while it waits', async () => {
    const machines = await addNodes('ab');
    await Promise.all([addJob(stack, 'train-a', 'a'), addJob(stack, 'train-b', 'b')]);
    const run = await begin('ab');
    await blocked(run, 'Jobs', 'default/train-a');
    const command = (verb, node) => slipway([verb, `${run.id}/${node}`], { env: stack.env }).done;
    expect((await command('status', 'a')).stdout).toMatch(/running[^]*Waiting: 1 job to finish: default\/train-a/);
    expect((await command('status', 'c')).code).toBe(1);
    expect([(await command('cancel', 'b')).code, await cordons('ab')]).toEqual([0, [true, false]]);
    expect([(await command('cancel', 'a')).code, await cordons('ab')]).toEqual([0, [false, false]]);
    await failureOf(run);
    expect([outcomesOf((await run.status()).nodes.rows), rebootsOf(machines)]).toEqual([
      ['b cancelled', 'a cancelled'],
      [0, 0],
    ]);
  });

  it('retries a node whose jobs outlasted their time, and follows it into its turn', async () => {
    const machines = await addNodes('a');
    await addJob(stack, 'train', 'a');
    const run = await begin('a', { jobs: { timeout: '1s', onTimeout: 'fail' }, pauseOnFailure: '1h' });
    await blocked(run, 'Person', `slipway retry ${run.id}/a`);
    const own = await stack.slipway.attach(`${run.id}/a`);
    expect((await own.status()).state).toBe('paused');
    await finishJob(stack, 'train');
    expect((await (await own.retry()).result()).summary).toBe('a done');
    expect([outcomesOf((await run.result()).nodes), rebootsOf(machines)]).toEqual([['a done'], [1]]);
  });

  it('sees no outcome of an earlier run under the id of a node', async () => {
    await addNodes('a');
    const { id } = await begin('a');
    await stack.runs[0].result();
    const survey = stack.proxy.inject(({ url }) => url.includes('/pods'), hang);
    await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT }, { id });
    await expect.poll(() => survey.hits).toBeGreaterThan(0);
    expect((await (await stack.slipway.attach(`${id}/a`)).status()).state).toBe('running');
  });

  it('ends the manual work on a node after another has failed, and that node is still verified', async () => {
    await addNodes('ab');
    const run = await begin('ab', { action: { manual: {} }, maxUnavailable: 2 });
    await Promise.all([...'ab'].map((name) => blocked(run, 'Person', `node-done ${run.id} ${name}`)));
    expect((await stack.run('clusterStatus')).attention).toContainEqual(
      expect.stringContaining('manual maintenance: a, b'),
    );
    await stack.terminate({ id: `${run.id}/a` });
    await expect.poll(async () => (await run.status()).nodes.failed).toBe(1);
    await run.nodeDone('b');
    await failureOf(run);
    expect(outcomesOf((await run.status()).nodes.rows)).toEqual(['a failed', 'b done']);
  });

  it('uncordons a node that waits, and it is left alone', async () => {
    const machines = await addNodes('a');
    await addJob(stack, 'train', 'a');
    const run = await begin('a');
    await blocked(run, 'Jobs', 'default/train');
    await stack.setCordon('a', false);
    expect((await failureOf(run)).message).toContain('a skipped: someone uncordoned it');
    expect([rebootsOf(machines), (await stack.node('a')).metadata.annotations]).toEqual([
      [0],
      expect.not.objectContaining({ 'slipway.dev/claim': expect.anything() }),
    ]);
  });
});

describe("the parent's timeline", () => {
  const WAITS = {
    async 'a job'() {
      await addJob(stack, 'train', 'a');
      const run = await begin('a');
      await blocked(run, 'Jobs', 'default/train');
      return [run, 'Jobs', () => finishJob(stack, 'train')];
    },
    async 'a budget'() {
      await addWorkload(stack, 'db', 1);
      await setBudget(stack, 'db', 1);
      return [await begin('a'), 'DisruptionBudget', () => setBudget(stack, 'db', 0)];
    },
    async 'a person'() {
      const run = await begin('a', { action: { manual: {} } });
      return [run, 'Person', () => run.nodeDone('a')];
    },
  };
  const isSignal = ({
    workflowExecutionSignaledEventAttributes: received,
    signalExternalWorkflowExecutionInitiatedEventAttributes: sent,
  }) => received ?? sent;

  it.each(Object.keys(WAITS))(
    'has at most three signals for a node that waits for %s, and a summary for each bar',
    async (what) => {
      await stack.addNode('a', { bootMs: 1000 });
      const [run, waitReason, end] = await WAITS[what]();
      const query = () => stack.client.workflow.getHandle(run.id).query('progress');
      await expect
        .poll(async () => (await query()).steps)
        .toContainEqual(expect.objectContaining({ target: 'a', waitReason }));
      await end();
      await run.result();

      const { events } = await stack.history(run);
      // The survey of all nodes comes first.
      const ofNode = events.slice(events.findIndex((event) => event.activityTaskCompletedEventAttributes));
      expect(ofNode.filter(isSignal).length).toBeLessThanOrEqual(what === 'a job' ? 0 : 3);
      const bars = [...events, ...(await stack.history({ id: `${run.id}/a` })).events].filter(
        (event) =>
          event.activityTaskScheduledEventAttributes ??
          event.timerStartedEventAttributes ??
          event.startChildWorkflowExecutionInitiatedEventAttributes,
      );
      expect(bars.length).toBeGreaterThan(5);
      expect(bars.filter(({ userMetadata }) => !userMetadata?.summary)).toEqual([]);
    },
  );
});

it('starts no node outside its window', async () => {
  await addNodes('a');
  const hour = (offset) => `${new Date(Date.now() + offset * 3_600_000).toISOString().slice(11, 13)}:00`;
  const run = await begin('a', { window: { from: hour(3), to: hour(4) } });
  await blocked(run, 'Window', `T${hour(3)}Z`);
  expect(stack.proxy.writes()).toEqual([]);
  await run.cancel();
  await failureOf(run);
  await (await begin('a', { window: { from: hour(-2), to: hour(2) } })).result();
});
