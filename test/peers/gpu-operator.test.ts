import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { ClusterPolicies } from '../../src/activities/cluster/gpus/vendors/nvidia.js';
import { Pods } from '../../src/kube/objects.js';
import { addGpuJob, endJob, placesOf } from '../support/gpu-work.js';
import { outcomesOf, REBOOT } from '../support/maintenance.js';
import { marksOf, setMetadata, SKIP, UPGRADE_STATE } from '../support/neighbours.js';
import { describePeer, killWorkerWhen, run as runProgram } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';

const NFD = 'feature.node.kubernetes.io';
const LABELS = {
  [`${NFD}/pci-10de.present`]: 'true',
  [`${NFD}/system-os_release.ID`]: 'ubuntu',
  [`${NFD}/system-os_release.VERSION_ID`]: '22.04',
  [`${NFD}/kernel-version.full`]: '6.8.0-52-generic',
};
/** Longer than the two minutes that a bring-up waits otherwise. */
const DRIVER_LOAD_MS = 135_000;
/** The Operator looks every two minutes. */
const LOOK_MS = 150_000;

async function install(peer, stack) {
  await peer.installCrds('deployments/gpu-operator/crds');
  await stack.namespace('gpu-operator');
  const settings = ['nfd.enabled=false', 'operator.upgradeCRD=false', 'operator.version=v1', 'validator.version=v1'];
  const chart = [peer.path('deployments/gpu-operator'), '--namespace=gpu-operator', `--set=${settings}`];
  await peer.kubectl(
    ['apply', '--server-side', '-n', 'gpu-operator', '-f', '-'],
    await runProgram('helm', ['template', 'gpu', '--no-hooks', ...chart]),
  );
  const env = { OPERATOR_NAMESPACE: 'gpu-operator', SOURCE: peer.source };
  const assets =
    'mount -t tmpfs tmpfs /opt; cp -r "$SOURCE/assets" /opt/gpu-operator; cp -r "$SOURCE/manifests" /opt/gpu-operator';
  peer.start(['--metrics-bind-address=0', '--health-probe-bind-address=0'], env, assets);
}

describePeer('gpu-operator', (peer, stack) => {
  const stateOf = async (name) => (await stack.node(name)).metadata.labels[UPGRADE_STATE];
  const codesOf = async () => (await stack.run('diagnoseGpu')).findings.map(({ code }) => code);

  it('waits for its driver, keeps its upgrade off a job, and names its faults', async () => {
    const machine = { labels: LABELS, gpus: 1, noDriver: true, probeMs: DRIVER_LOAD_MS };
    const machines = await Promise.all([...'abc'].map((name) => stack.addNode(name, machine)));
    await install(peer, stack);
    const bringUp = await stack.begin('bringUp', { untaint: false });
    await sleep(DRIVER_LOAD_MS);
    for (const one of machines) Object.assign(one, { noDriver: false, probeMs: undefined });
    expect((await bringUp.result()).devicePlugin).toMatchObject({
      gpus: 3,
      managedBy: expect.stringContaining('GPU Operator'),
    });
    await expect.poll(codesOf, { timeout: 60_000, interval: 2000 }).toEqual([]);

    // The Operator gives no node a turn while c is in upgrade-failed.
    for (const name of 'abc') await until(async () => (await stateOf(name)) === 'upgrade-done', name, LOOK_MS);
    for (const name of 'ab') await addGpuJob(stack, `train-${name}`, name);
    await addGpuJob(stack, 'scratch', 'c', { volumes: [{ name: 'data', emptyDir: {} }] });
    for (const name of 'ab') await setMetadata(stack, name, { labels: { [SKIP]: 'true' } });
    await stack.kube.patch(ClusterPolicies, { name: 'cluster-policy' }, { spec: { driver: { version: '999.1.1' } } });
    await until(async () => (await stateOf('c')) === 'upgrade-failed', 'the failed upgrade', 2 * LOOK_MS, 500);
    expect(await codesOf()).toEqual(['DriverUpgradeFailed']);
    for (const name of 'ab') await setMetadata(stack, name, { labels: { [SKIP]: null } });

    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'train-a');
    // Under a plain cordon, the job dies.
    await stack.setCordon('b', true);
    await until(async () => (await placesOf(stack, 'train-b')) === '', 'the eviction', LOOK_MS, 500);
    expect([await placesOf(stack, 'train-a'), await stateOf('a')]).toEqual(['a', 'upgrade-required']);
    await endJob(stack, 'train-a');
    expect([outcomesOf((await run.result()).nodes), await marksOf(stack, 'a')]).toEqual([['a done'], []]);
  }, 900_000);
});

describePeer('gpu-operator', (peer, stack) => {
  const labelsOf = async (name) => (await stack.node(name)).metadata.labels;
  const driversOf = async () =>
    (await stack.kube.list({ kind: Pods, labelSelector: 'app=nvidia-driver-daemonset' }))
      .map(({ spec }) => `${spec.nodeName} ${/:(\d+)/.exec(spec.containers[0].image)[1]}`)
      .sort();

  it('upgrades three nodes after their jobs, through a missing image and a killed worker', async () => {
    const [a] = await Promise.all([...'abc'].map((name) => stack.addNode(name, { labels: LABELS, gpus: 1 })));
    await install(peer, stack);
    await stack.run('bringUp', { untaint: false });
    for (const name of 'abc') {
      await until(async () => (await labelsOf(name))[UPGRADE_STATE] === 'upgrade-done', name, LOOK_MS);
      await addGpuJob(stack, `train-${name}`, name);
    }
    const before = await driversOf();

    a.missingImages = /:999/;
    const input = { nodes: [...'abc'], action: { gpuOperatorDriver: {} }, timeout: '3m' };
    const run = await stack.begin('maintainNodes', input);
    await blocked(run, 'Person', 'driver.version');
    await stack.kube.patch(ClusterPolicies, { name: 'cluster-policy' }, { spec: { driver: { version: '999.1.1' } } });
    await blocked(run, 'Jobs', 'train-a');
    await endJob(stack, 'train-a');
    expect((await failureOf(run)).message).toMatch(/a failed.*not found/);
    expect([await stack.isCordoned('a'), (await driversOf()).slice(1)]).toEqual([true, before.slice(1)]);

    a.missingImages = undefined;
    const retry = await run.retry();
    for (const name of 'bc') {
      await blocked(retry, 'Jobs', `train-${name}`);
      expect([await placesOf(stack, `train-${name}`), (await labelsOf(name))[SKIP]]).toEqual([name, 'true']);
      await endJob(stack, `train-${name}`);
      await killWorkerWhen(stack, async () => (await labelsOf(name))[UPGRADE_STATE] !== 'upgrade-required', LOOK_MS);
    }
    expect(outcomesOf((await retry.result()).nodes)).toEqual(['a done', 'b done', 'c done']);
    expect(await driversOf()).toEqual(['a 999', 'b 999', 'c 999']);
    for (const name of 'abc') expect([await stack.isCordoned(name), await marksOf(stack, name)]).toEqual([false, []]);
  }, 900_000);
});
