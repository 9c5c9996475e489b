// A run or a schedule stays on its cluster. Staging and production are two real control planes.
import { copyFileSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { updateSchedulePins } from '../../src/common/schedules.js';
import { pinsIn } from '../../src/contracts/pins.js';
import { Budgets, Leases } from '../../src/kube/objects.js';
import { addJob, finishJob, REBOOT, rebootsOf } from '../support/maintenance.js';
import { launch, slipway, until } from '../support/processes.js';
import { answer, before } from '../support/proxy.js';
import { buildRelease } from '../support/release.js';
import { blocked, failureOf, Stack } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ kinds: [ReplicaSets, Budgets] });
const prod = new Stack();
beforeAll(() => prod.start());
afterEach(async () => {
  for await (const { scheduleId } of stack.client.schedule.list())
    await stack.client.schedule
      .getHandle(scheduleId)
      .delete()
      .catch(() => {});
  // A run that could not clean up leaves it, and another Temporal server would wait for it.
  const lock = await stack.lock();
  if (lock) await stack.kube.delete(Leases, lock);
  const writes = prod.proxy.writes();
  await prod.reset();
  if (!prod.mayBeWritten) expect(writes, 'writes to production').toEqual([]);
  prod.mayBeWritten = false;
});
afterAll(() => prod.stop());

/** One kubeconfig with both clusters. `use` is "kubectl config use-context". */
function withBothContexts(entries = { staging: stack.config(), prod: prod.config() }) {
  const kubeconfig = stack.kubeconfigOf('admin');
  const named = (part, key) => Object.entries(entries).map(([name, config]) => ({ name, [key]: config[part][0][key] }));
  const contexts = Object.keys(entries).map((name) => ({ name, context: { cluster: name, user: name } }));
  const use = (name) =>
    writeFileSync(
      kubeconfig,
      JSON.stringify({
        'current-context': name,
        contexts,
        clusters: named('clusters', 'cluster'),
        users: named('users', 'user'),
      }),
    );
  use(Object.keys(entries)[0]);
  return { kubeconfig, use };
}

/** As a copy of production's kubeconfig with the same names does. */
function overwrite(kubeconfig) {
  copyFileSync(prod.kubeconfigOf('admin'), kubeconfig);
  stack.proxy.dropConnections();
}

const uidOf = async ({ kube }) =>
  (await kube.find({ apiVersion: 'v1', plural: 'namespaces' }, { name: 'kube-system' })).metadata.uid;

async function failedDrain(cluster, options) {
  await Promise.all([stack.addNode('a'), prod.addNode('a')]);
  await stack.addPod('bare', 'a');
  const run = await stack.begin('drain', { cluster, nodes: ['a'] }, options);
  await failureOf(run);
  return run;
}

describe('a run', () => {
  it('is retried on its own cluster after "use-context"', async () => {
    const { kubeconfig, use } = withBothContexts();
    const run = await failedDrain({ kubeconfig });
    use('prod');
    await stack.kube.delete({ apiVersion: 'v1', plural: 'pods' }, (await stack.pods('default'))[0], {
      gracePeriodSeconds: 0,
    });
    await (await run.retry()).result();
    expect(await stack.isCordoned('a')).toBe(true);
  });

  it('names both clusters when a retry or a reset finds its file overwritten', async () => {
    const kubeconfig = stack.kubeconfigOf('admin');
    const run = await failedDrain({ kubeconfig });
    overwrite(kubeconfig);
    const wrong = {
      reason: 'WrongCluster',
      message: expect.stringMatching(`${await uidOf(stack)}.*${await uidOf(prod)}`),
    };
    expect(await failureOf(await run.retry())).toMatchObject(wrong);
    await stack.resetToStart(run);
    expect(await failureOf(await stack.slipway.attach(run.id))).toMatchObject(wrong);
  });

  it('keeps its cluster through a reset of its first try, and through a terminate in its first step', async () => {
    await Promise.all([addHeldNode(stack, 'a'), prod.addNode('a')]);
    const kubeconfig = stack.kubeconfigOf('admin');
    const run = await stack.begin('drain', { cluster: { kubeconfig }, nodes: ['a'] });
    await blocked(run, 'DisruptionBudget');
    await stack.terminate(run);
    overwrite(kubeconfig);
    await stack.resetToStart(run);
    expect((await failureOf(await stack.slipway.attach(run.id))).reason).toBe('WrongCluster');
  });

  it("reboots no other cluster's node when its file is overwritten during a maintenance", async () => {
    const machines = await Promise.all([stack.addNode('a'), prod.addNode('a')]);
    await addJob(stack, 'train', 'a');
    const kubeconfig = stack.kubeconfigOf('admin');
    const run = await stack.begin('maintainNodes', { cluster: { kubeconfig }, nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'default/train');
    overwrite(kubeconfig);
    expect((await failureOf(run)).message).toContain('belongs to the cluster');
    expect((await run.status()).warnings).toContainEqual(expect.stringContaining('may leave the cordon of a'));
    expect(rebootsOf(machines)).toEqual([0, 0]);
  });

  it('goes on with a new credential, address and context for the same cluster', async () => {
    const machine = await stack.addNode('a');
    await addJob(stack, 'train', 'a');
    const { kubeconfig } = withBothContexts({ old: stack.config() });
    const run = await stack.begin('maintainNodes', { cluster: { kubeconfig }, nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'default/train');
    copyFileSync(stack.kubeconfigOf('maintainNodes', { server: `${stack.proxy.url}/k8s/clusters/new` }), kubeconfig);
    stack.proxy.dropConnections();
    await finishJob(stack, 'train');
    await run.result();
    expect([machine.reboots, stack.proxy.writes().at(-1)]).toEqual([1, expect.stringContaining('/clusters/new/')]);
  });

  it('follows a kubeconfig that an installer replaces before the API first responds', async () => {
    await stack.addControlPlaneNode('cp');
    const { kubeconfig } = withBothContexts({ bootstrap: prod.config() });
    const refusals = prod.proxy.inject(() => true, answer(503));
    const run = await stack.begin('bringUp', { cluster: { kubeconfig } });
    await expect.poll(() => refusals.hits).toBeGreaterThan(0);
    copyFileSync(stack.kubeconfigOf('bringUp'), kubeconfig);
    expect((await run.result()).api.server).toBe(stack.proxy.url);
  });

  it("keeps a roll-out's cluster in a retry", async () => {
    const kubeconfig = stack.kubeconfigOf('admin');
    await Promise.all([stack.addNode('a'), prod.addNode('a')]);
    await stack.addPod('bare', 'a');
    const run = await stack.begin('rollOut', {
      workflow: 'drain',
      input: { nodes: ['a'] },
      clusters: [{ kubeconfig }],
    });
    await failureOf(run);
    await until(async () =>
      (await stack.slipway.list({ state: 'failed' })).some(({ id }) => id.startsWith(`${run.id}/`)),
    );
    overwrite(kubeconfig);
    expect((await failureOf(await run.retry())).message).toContain('WrongCluster');
  });
});

it('keeps the context of a run that the last release has closed', async () => {
  const { main } = await buildRelease('0.2.0');
  const { kubeconfig, use } = withBothContexts();
  await Promise.all([stack.addNode('a'), prod.addNode('a')]);
  await stack.addPod('bare', 'a');
  const env = { SLIPWAY_STATE_DIR: `${stack.dir}/released` };
  await launch(process.execPath, [main, 'drain', 'a', '--id', 'old', '--kubeconfig', kubeconfig], { env }).done;
  use('prod');
  expect((await slipway(['retry', 'old'], { env }).done).stderr).toContain('default/bare');
});

it.each([
  ['cron', undefined],
  ['cron-with-retries', { initialInterval: '1s' }],
])("keeps a roll-out's cluster from one pass of %s to the next", async (workflowId, retry) => {
  await Promise.all([stack.addNode('a'), prod.addNode('a')]);
  const kubeconfig = stack.kubeconfigOf('admin');
  const args = [{ workflow: 'cordon', input: { nodes: ['a'] }, clusters: [{ kubeconfig }] }];
  await stack.client.workflow.start('rollOut', {
    workflowId,
    taskQueue: 'slipway',
    args,
    cronSchedule: '@every 2s',
    retry,
  });
  stack.runs.push({ id: workflowId });
  async function count(status) {
    const query = `WorkflowId STARTS_WITH "${workflowId}/" AND ExecutionStatus = "${status}"`;
    return (await stack.client.workflow.count(query)).count;
  }
  await until(() => count('Completed'));
  overwrite(kubeconfig);
  await until(async () => (await count('Failed')) >= 2 || prod.isCordoned('a'));
  expect(await prod.isCordoned('a')).toBe(false);
});

describe('a killed command on the embedded server, after "use-context",', () => {
  async function killedDrain(name) {
    await Promise.all([addHeldNode(stack, 'a'), prod.addNode('a')]);
    const { kubeconfig, use } = withBothContexts();
    const env = { SLIPWAY_STATE_DIR: `${stack.dir}/${name}` };
    const first = slipway(['drain', 'a', '--id', name, '--kubeconfig', kubeconfig], { env });
    await first.says('1 pod to leave a');
    await first.kill();
    use('prod');
    return (verb) => slipway([verb, name], { env }).done;
  }

  it('goes on in staging under "watch"', async () => {
    const command = await killedDrain('watched');
    await setBudget(stack, 'a', 0);
    expect(await command('watch')).toMatchObject({ code: 0, stdout: expect.stringContaining('Drained a') });
  });

  it('is cleaned up in staging by "cancel"', async () => {
    const command = await killedDrain('cancelled');
    expect([(await command('cancel')).code, await stack.isCordoned('a')]).toEqual([0, false]);
  });
});

describe('a schedule', () => {
  const PURGE = { deadNodes: { purge: {} } };
  async function pass(id) {
    const handle = stack.client.schedule.getHandle(id);
    const before = (await handle.describe()).info.recentActions.length;
    // A pass has its second in its id.
    await sleep(1000);
    await handle.trigger();
    const { action } = await until(async () => (await handle.describe()).info.recentActions[before]);
    return stack.slipway.attach(action.workflow.workflowId);
  }
  const schedule = (cluster, options) =>
    stack.slipway.schedule({ cluster, ...PURGE }, { cron: '0 0 29 2 *', ...options });
  const withDeadNode = (where) => Promise.all([where.addNode('a'), where.addNode('b'), where.addDeadNode('dead')]);

  it('purges only on its own cluster after "use-context"', async () => {
    await Promise.all([stack, prod].map(withDeadNode));
    const { kubeconfig, use } = withBothContexts();
    const { id, clusterUid } = await schedule({ kubeconfig });
    use('prod');
    await (await pass(id)).result();
    expect([clusterUid, await stack.node('dead')]).toEqual([await uidOf(stack), undefined]);
  });

  it('takes the cluster of its first pass if it has none, and moves only by "slipway rebind"', async () => {
    await withDeadNode(prod);
    const kubeconfig = stack.kubeconfigOf('admin');
    const action = {
      type: 'startWorkflow',
      workflowType: 'maintainCluster',
      taskQueue: 'slipway',
      args: [{ cluster: { kubeconfig }, ...PURGE }],
    };
    await stack.client.schedule.create({ scheduleId: 'older', spec: {}, action });
    await (await pass('older')).result();
    overwrite(kubeconfig);
    const wrong = { reason: 'WrongCluster', message: expect.stringContaining('"slipway rebind older"') };
    expect(await failureOf(await pass('older'))).toMatchObject(wrong);
    await expect(schedule({ kubeconfig }, { id: 'older' })).rejects.toMatchObject(wrong);
    expect(prod.proxy.writes()).toEqual([]);

    prod.mayBeWritten = true;
    expect((await slipway(['rebind', 'older'], { env: stack.env }).done).stderr).toContain(await uidOf(prod));
    await (await pass('older')).result();
    expect(await prod.node('dead')).toBeUndefined();
  });

  it('keeps a binding that it gets during an update', async () => {
    const cluster = { kubeconfig: stack.kubeconfigOf('admin') };
    const { id } = await schedule(cluster);
    const rebind = () => updateSchedulePins(stack.client, id, () => ({ clusterUid: 'rebuilt' }));
    stack.proxy.inject(() => true, before(rebind), 1);
    await schedule(cluster, { cron: '0 1 29 2 *' });
    const { action, spec } = await stack.client.schedule.getHandle(id).describe();
    expect([pinsIn(action.memo).clusterUid, spec.calendars[0].hour[0].start]).toEqual(['rebuilt', 1]);
  });

  it('is one of two, for two contexts behind one address', async () => {
    const { kubeconfig } = withBothContexts({ first: stack.config(), second: stack.config() });
    const made = [
      await schedule({ kubeconfig }),
      await schedule({ kubeconfig, context: 'second' }),
      await schedule({ kubeconfig }),
    ];
    expect([made.map(({ created }) => created), new Set(made.map(({ id }) => id)).size]).toEqual([
      [true, true, false],
      2,
    ]);
  });
});
