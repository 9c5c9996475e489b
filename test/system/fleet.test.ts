// Fleet files against a real Temporal. Each cluster is the same control plane, under a path prefix of its own.
import { cpSync, mkdirSync } from 'node:fs';
import { afterEach, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { updateSchedulePins } from '../../src/common/schedules.js';
import { defineKind, Secrets } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { slipway, until } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { addGpuNodes, raiseXid } from '../support/repair.js';
import { failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const Clusters = defineKind('cluster.x-k8s.io/v1beta2', 'Cluster');
const stack = useStack({
  // Roll-outs then continue as new after a few clusters.
  settings: ['limit.historyCount.suggestContinueAsNew=40'],
  worker({ dir, plane, tokens }) {
    mkdirSync(`${dir}/account`);
    cpSync(plane.pki('ca.crt'), `${dir}/account/ca.crt`);
    stack.file('account/token', tokens.admin);
    return {
      SLIPWAY_SECRETS_NAMESPACES: 'default',
      SLIPWAY_SERVICE_ACCOUNT_DIR: `${dir}/account`,
      KUBERNETES_SERVICE_HOST: '127.0.0.1',
      KUBERNETES_SERVICE_PORT: String(plane.port),
    };
  },
});

const REPAIR = { repair: { every: '24h', input: { gpuRepair: { faultFor: '500ms' } } } };
const save = (fleet) => stack.file('fleet.json', JSON.stringify(fleet));
const cli = (words, fleet) =>
  slipway(words.split(' '), { env: { ...stack.env, SLIPWAY_FLEET: fleet ? save(fleet) : '' } }).done;
const ids = async () => (await stack.slipway.schedules.list()).map(({ id }) => id);
const refuseAt = (name) => stack.proxy.inject(({ url }) => url.includes(`/clusters/${name}/`), answer(400, 'broken'));

/** Temporal's list lags. */
async function apply(fleet, options = undefined) {
  const changes = await stack.slipway.schedules.apply(fleet, options);
  const kept = options?.dryRun ? [] : changes.flatMap(({ id, action }) => (action === 'deleted' ? [] : id));
  await expect.poll(ids).toEqual(expect.arrayContaining(kept));
  return changes.map(({ id, action }) => `${id} ${action}`);
}

async function trigger(id) {
  const run = await stack.slipway.attach((await stack.slipway.schedules.trigger(id)).runId);
  stack.runs.push(run);
  return run;
}

afterEach(async () => {
  for (const id of await ids()) await stack.slipway.schedules.delete(id);
});

describe('schedule apply', () => {
  it('creates, replaces whole and deletes its own schedules, and then changes nothing', async () => {
    const clusters = stack.fleet(2);
    const nightly = { cron: '0 3 * * *', input: { certs: {}, monitoring: {} } };
    const fleet = { name: 'one', clusters, schedules: { ...REPAIR, nightly } };
    const all = ['one.c0.nightly', 'one.c0.repair', 'one.c1.nightly', 'one.c1.repair'];
    const dry = await cli('schedule apply --dry-run', fleet);
    expect([dry.stdout, await ids()]).toEqual([expect.stringContaining('Planned: 4 created'), []]);
    await stack.slipway.schedule({ cluster: clusters[0], monitoring: {} }, { id: 'one.by-hand', every: '24h' });
    await apply({ name: 'two', clusters, schedules: REPAIR });

    expect(await apply(fleet)).toEqual(all.map((id) => `${id} created`));
    expect(await apply(fleet)).toEqual(all.map((id) => `${id} unchanged`));
    const withCron = (cron) => apply({ ...fleet, schedules: { ...REPAIR, nightly: { ...nightly, cron } } });
    await withCron('0 3 * * * # nightly');
    expect(await withCron('0 5 * * * # nightly')).toContain('one.c0.nightly configured');
    await stack.slipway.schedules.pause('one.c0.nightly');
    await stack.client.schedule
      .getHandle('one.c0.repair')
      .update((live) => ({ ...live, spec: { intervals: [{ every: '9h' }] } }));
    const smaller = {
      name: 'one',
      clusters: [clusters[0]],
      schedules: { ...REPAIR, nightly: { ...nightly, input: { certs: {} } } },
    };
    const changes = [
      'one.c0.nightly configured',
      'one.c0.repair configured',
      'one.c1.nightly deleted',
      'one.c1.repair deleted',
    ];
    expect([await apply(smaller, { dryRun: true }), await apply(smaller)]).toEqual([changes, changes]);
    expect(await ids()).toEqual(['one.by-hand', 'one.c0.nightly', 'one.c0.repair', 'two.c0.repair', 'two.c1.repair']);
    expect(await stack.slipway.schedules.show('one.c0.nightly')).toMatchObject({
      tasks: ['certs'],
      paused: true,
      when: '0 3 * * *',
    });
  });

  it('refuses before any change, in a dry run too', async () => {
    const clusters = stack.fleet(2);
    await apply({ name: 'f', clusters: [clusters[0]], schedules: REPAIR });
    const other = { every: '24h', input: { monitoring: {} } };
    await stack.slipway.schedule({ cluster: clusters[1], monitoring: {} }, { id: 'f.c1.taken', every: '24h' });
    const before = await until(async () => (await ids()).length === 2 && ids());
    async function refuses(fleet, reason) {
      for (const dryRun of [true, false])
        await expect(apply({ name: 'f', clusters, ...fleet }, { dryRun })).rejects.toMatchObject({ reason });
      expect(await ids()).toEqual(before);
    }
    await refuses({ schedules: { other, taken: other } }, 'ScheduleTaken');
    await refuses({ schedules: { other, bad: { cron: '0 25 * * *', input: other.input } } }, 'BadField');
    await refuses({ clusters: [clusters[1]], schedules: { other } }, 'OtherFleet');
    await refuses({ clusters: [{ ...clusters[0], kubeconfig: '/absent' }], schedules: REPAIR }, 'ReferenceUnreachable');
    const misspelt = { repair: { ...REPAIR.repair, selector: 'env=prd' } };
    await refuses({ clusterApi: { namespace: 'default' }, schedules: misspelt }, 'BadField');
    await updateSchedulePins(stack.client, 'f.c0.repair', () => ({ clusterUid: 'another' }));
    await refuses({ schedules: { other, ...REPAIR } }, 'WrongCluster');
    const byHand = stack.slipway.schedule({ cluster: clusters[0], certs: {} }, { id: 'f.c0.repair' });
    await expect(byHand).rejects.toThrow('belongs to the fleet f');
  });

  it("refuses a copy of the file that shares only Cluster API's namespace", async () => {
    const [prod, staging] = stack.fleet(2);
    const fleet = { name: 'f', clusterApi: { namespace: 'default' }, schedules: REPAIR };
    await apply({ ...fleet, clusters: [prod] });
    await expect(apply({ ...fleet, clusters: [staging] })).rejects.toMatchObject({ reason: 'OtherFleet' });
  });

  it("does not hand a paused cluster to Cluster API's schedule", async () => {
    const clusters = stack.fleet(2);
    await apply({ name: 'f', clusters, schedules: REPAIR });
    await cli('schedule pause f.c1.repair');
    const without = (except) =>
      apply({ name: 'f', clusters: [clusters[0]], clusterApi: { namespace: 'default', except }, schedules: REPAIR });
    await expect(without([])).rejects.toMatchObject({ reason: 'SchedulePaused' });
    expect(await without(['c1'])).toContain('f.c1.repair deleted');
  });

  it('keeps the pause of a cluster that gets another name', async () => {
    const [kept, east] = stack.fleet(2);
    await apply({ name: 'f', clusters: [kept, east], schedules: REPAIR });
    await cli('schedule pause f.c1.repair');
    await apply({ name: 'f', clusters: [kept, { ...east, name: 'east' }], schedules: REPAIR });
    expect((await stack.client.schedule.getHandle('f.east.repair').describe()).state.paused).toBe(true);
  });
});

it("lists how each schedule's last run ended, and pauses, triggers and deletes one", async () => {
  const [machine] = await addGpuNodes(stack, 'a', { bootMs: 300 });
  await apply({ name: 'f', clusters: stack.fleet(2), schedules: REPAIR });
  await raiseXid(stack, 'a', 79);
  refuseAt('c1');
  expect((await cli('schedule pause f.c0.repair --reason Holiday')).code).toBe(0);
  expect([(await cli('schedule trigger f.c0.repair')).code, (await cli('schedule trigger f.c1.repair')).code]).toEqual([
    0, 2,
  ]);
  const { stdout } = await cli('schedule list');
  expect(stdout).toMatch(
    /^f.c0.repair +c0 +gpuRepair +every 24h +paused +needs-attention .*Holiday.*Started \S+ for a/m,
  );
  expect(stdout).toMatch(/^f.c1.repair +c1 .*Z +failed .*Z .*rejected/m);
  await until(async () => machine.reboots === 1 && !(await stack.isCordoned('a')));

  await cli('schedule resume f.c0.repair');
  expect(JSON.parse((await cli('schedule list --cluster c0 -o json')).stdout)).toMatchObject([
    { paused: false, fleet: 'f' },
  ]);
  expect((await cli('schedule show f.c0.repair')).stdout).toMatch(
    /faultFor: 500ms[^]*maintainCluster +needs-attention/,
  );
  expect([(await cli('schedule --dry-run delete f.c0.repair')).code, (await ids()).length]).toEqual([2, 2]);
  await cli('schedule delete f.c0.repair');
  expect(await ids()).toEqual(['f.c1.repair']);
  expect(await cli('schedule pause f.c0.repair')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('has no schedule'),
  });
});

it('prints one table for the whole fleet, also if a cluster fails', async () => {
  await addGpuNodes(stack, 'a');
  const fleet = { name: 'f', clusters: stack.fleet(3) };
  const whole = await cli('cluster-status', fleet);
  expect([whole.code, whole.stdout.match(/^c\d +completed .*4 GPUs/gm).length]).toEqual([0, 3]);
  refuseAt('c0');
  for (const command of ['cluster-status', 'report']) {
    const { code, stdout } = await cli(command, fleet);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/^c0 +failed.*\nc1 +completed.*\nc2 +completed/m)]);
    expect(stdout.includes('GPU-hours lost: 0')).toBe(command === 'report');
  }
  expect((await cli('cluster-status --cluster c1', fleet)).stdout).toMatch(/^Nodes +1 total/m);
});

it('gives each cluster of a roll-out its own settings, also in a retry', async () => {
  await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
  const [c0, c1] = stack.fleet(2);
  const own = { ...c1, settings: { cordon: { nodes: ['b'] } } };
  refuseAt('c1');
  const fleet = { name: 'f', settings: { cordon: { nodes: ['a'] } }, clusters: [c0, own] };
  const cordons = () => Promise.all(['a', 'b'].map((name) => stack.isCordoned(name)));
  expect([(await cli('roll-out --workflow cordon --id own', fleet)).code, await cordons()]).toEqual([1, [true, false]]);
  stack.proxy.reset();
  expect([(await cli('retry own')).code, await cordons()]).toEqual([0, [true, true]]);
});

describe('clusters from Cluster API', () => {
  const clusterApi = { namespace: 'default', selector: 'gpu=yes' };
  const namesOf = ({ clusters }) => clusters.map(({ name }) => name);
  async function addCluster(name, { labels = { gpu: 'yes' }, annotations = {}, spec = {}, initialized = 'True' } = {}) {
    const value = JSON.stringify(stack.config({ cluster: { server: `${stack.proxy.url}/k8s/clusters/${name}` } }));
    const metadata = { name, namespace: 'default', labels, annotations };
    await stack.kube.apply(Secrets, {
      metadata: { name: `${name}-kubeconfig`, namespace: 'default' },
      stringData: { value },
    });
    await stack.kube.create(Clusters, { metadata, spec });
    const status = { conditions: [{ type: 'ControlPlaneInitialized', status: initialized }] };
    await stack.kube.patch(Clusters, metadata, { status }, { subresource: 'status' });
  }
  beforeAll(() => installKind(stack, Clusters));
  beforeEach(() => stack.addNode('a'));
  afterEach(async () => {
    for (const one of await stack.kube.list({ kind: Clusters })) await stack.kube.delete(Clusters, one);
  });

  it('join a schedule by themselves, unless they are paused or not yet up', async () => {
    await addCluster('first');
    await addCluster('cpu', { labels: {} });
    await addCluster('paused', { spec: { paused: true } });
    await addCluster('moving', { annotations: { 'cluster.x-k8s.io/paused': '' } });
    await addCluster('new', { initialized: 'False' });
    expect(await apply({ name: 'f', clusterApi, schedules: REPAIR })).toEqual(['f.repair created']);
    const first = await (await trigger('f.repair')).result();
    expect([namesOf(first), first.unchecked.join()]).toEqual([
      ['first'],
      expect.stringMatching(/paused: moving, paused.*so far: new/),
    ]);
    const elsewhere = { name: 'f', clusterApi: { namespace: 'other' }, schedules: REPAIR };
    await expect(apply(elsewhere)).rejects.toMatchObject({ reason: 'OtherFleet' });
    const cluster = { secret: { namespace: 'default', name: 'first-kubeconfig' } };
    expect((await stack.run('uninstall', { cluster, dryRun: true })).attention).toEqual([
      expect.stringContaining('f.repair'),
    ]);
    await addCluster('second');
    expect(namesOf(await (await trigger('f.repair')).result())).toEqual(['first', 'second']);
    expect(namesOf(await stack.run('rollOut', { workflow: 'waitForApi', clusterApi }))).toEqual([
      'first',
      'new',
      'second',
    ]);
  });

  it('fail no pass if the file lists them all', async () => {
    await addCluster('first');
    const clusters = [{ name: 'first', secret: { namespace: 'default', name: 'first-kubeconfig' } }];
    expect(await apply({ name: 'g', clusters, clusterApi, schedules: REPAIR })).toEqual([
      'g.first.repair created',
      'g.repair created',
    ]);
    expect(namesOf(await (await trigger('g.repair')).result())).toEqual([]);
  });

  it('are kept by a retry', async () => {
    for (const name of 'abcdefgh') await addCluster(name);
    refuseAt('g');
    const run = await stack.begin('rollOut', { workflow: 'clusterStatus', clusterApi, maxParallel: 1 });
    expect((await failureOf(run)).reason).toBe('ClustersFailed');
    stack.proxy.reset();
    await addCluster('a-later-one');
    expect(namesOf(await (await run.retry()).result())).toEqual(['g', 'h']);
  });

  it('must exist, in a namespace that the worker allows', async () => {
    const reasonOf = async (source) =>
      (await stack.failureOf('rollOut', { workflow: 'waitForApi', clusterApi: source })).reason;
    expect([await reasonOf(clusterApi), await reasonOf({ namespace: 'kube-system' })]).toEqual([
      'NoClusters',
      'WorkerPolicy',
    ]);
  });
});
