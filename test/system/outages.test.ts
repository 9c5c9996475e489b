import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, onTestFinished } from 'vitest';
import { Pods } from '../../src/kube/objects.js';
import { startTemporal } from '../../src/embedded/temporal-server.js';
import { until } from '../support/processes.js';
import { answer, isWrite } from '../support/proxy.js';
import { blocked } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ realSpeed: true, persistent: true });
const JSON_TYPE = { 'Content-Type': 'application/json' };
const isWatch = ({ url }) => url.includes('watch=true');

/** Cuts the open watches, and resolves once the fault has met some of the requests that follow. */
async function strike(matches, fault, times) {
  const rule = stack.proxy.inject(matches, fault, times);
  stack.proxy.dropConnections();
  await until(() => rule.hits >= Math.min(times, 5));
}

const OUTAGES = {
  async 'a restart of the API server'(run) {
    await stack.plane.kill('kube-apiserver');
    await blocked(run, 'ConnectionFailed');
    await stack.plane.startApiServer();
  },
  async 'a restart of etcd'() {
    await stack.plane.kill('etcd');
    stack.proxy.dropConnections();
    await sleep(3000);
    await stack.plane.startEtcd();
  },
  async 'a restart of Temporal'() {
    const { address, uiUrl, daemon } = stack.temporal;
    await daemon.stop();
    const ports = [address, uiUrl].map((text) => Number(text.split(':').at(-1)));
    stack.temporal = await startTemporal({ dir: stack.dir, persistent: true, ports });
  },
  'an expired watch'() {
    const expired = JSON.stringify({ type: 'ERROR', object: { kind: 'Status', code: 410, reason: 'Expired' } });
    return strike(isWatch, answer(200, `${expired}\n`, JSON_TYPE), 5);
  },
  'watches that go silent': () =>
    strike(isWatch, ({ response }) => response.writeHead(200, JSON_TYPE).flushHeaders(), 5),
  '429s': () => strike(() => true, answer(429, '', { 'Retry-After': '1' }), 10),
  'a 200 with an HTML page': () =>
    strike(() => true, answer(200, '<html>Sign in</html>', { 'Content-Type': 'text/html' }), 6),
  async 'a credential that expires'(_run, renew) {
    await strike(({ headers }) => headers.authorization.endsWith(stack.tokens.admin), answer(401), Infinity);
    renew();
  },
  'a reset': (run) => stack.resetToStart(run),
};

function expiringKubeconfig() {
  const tokenFile = stack.file('token', stack.tokens.admin);
  return { tokenFile, kubeconfig: stack.file('kubeconfig', JSON.stringify(stack.config({ user: { tokenFile } }))) };
}

const acceptedWrites = () =>
  stack.proxy.requests.filter((seen) => isWrite(seen) && seen.status < 300).map(({ url }) => url);

it.each(Object.keys(OUTAGES))('a bring-up survives %s in mid-run', async (outage) => {
  const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
  const { kubeconfig, tokenFile } = expiringKubeconfig();
  const run = await stack.begin('bringUp', { cluster: { kubeconfig } });
  await blocked(run, 'Gpus', 'Pulling');
  await OUTAGES[outage](run, () => writeFileSync(tokenFile, stack.tokens.bringUp));
  machine.isPulling = false;
  const { devicePlugin } = await run.result();
  expect([devicePlugin.gpus, await stack.taintsOf('cp'), acceptedWrites().length]).toEqual([4, [], 3]);
});

it.each(Object.keys(OUTAGES))('a roll-out of a drain, which holds the cluster lock, survives %s', async (outage) => {
  await stack.addNode('a');
  const pod = await stack.addPod('slow', 'a', { metadata: { finalizers: ['test/held'] } });
  const { kubeconfig, tokenFile } = expiringKubeconfig();
  const input = { nodes: ['a'], allowUnmanaged: true };
  const fleet = await stack.begin('rollOut', { workflow: 'drain', input, clusters: [{ kubeconfig }] });
  const drain = await stack.slipway.attach(await until(async () => (await fleet.status()).fleet?.oldestRuns[0]));
  await until(() => acceptedWrites().some((url) => url.includes('/eviction')));
  await OUTAGES[outage](drain, () => writeFileSync(tokenFile, stack.tokens.drain));
  await until(() =>
    stack.kube
      .patch(Pods, { ...pod.metadata, resourceVersion: undefined }, { metadata: { finalizers: null } })
      .catch(() => {}),
  );
  expect([
    (await fleet.result()).succeeded,
    await stack.pods(),
    (await stack.node('a')).spec.unschedulable,
    await stack.lock(),
  ]).toEqual([1, [], true, undefined]);
});

it("gives up the slot of a wait for an old run's child in turns, and still sees that child's end", async () => {
  const held = stack.proxy.inject(() => true, answer(503, 'starting'));
  const run = await stack.begin('rollOut', { workflow: 'waitForApi', clusters: stack.fleet(1) });
  await until(() => held.hits);
  await stack.resetToStart(run);
  const waiter = async () => (await stack.client.workflow.getHandle(run.id).describe()).raw.pendingActivities?.[0];
  await expect
    .poll(waiter, { timeout: 90_000, interval: 500 })
    .toMatchObject({ lastFailure: { message: expect.stringContaining('is still running') } });
  held.lift();
  expect((await run.result()).succeeded).toBe(1);
});

it('follows a run through many resets, and makes Node print no warning', async () => {
  const warnings = [];
  const note = ({ name }) => warnings.push(name);
  process.on('warning', note);
  onTestFinished(() => process.off('warning', note));
  const run = await stack.begin('waitForApi', { minReadyNodes: 1 });
  let last;
  const following = (async () => {
    for await (last of run.progress());
  })();
  // Each reset starts another poll for the result, as a long wait does every minute.
  for (let resets = 0; resets < 12; resets++) {
    await blocked(run, 'NodeReady');
    await stack.resetToStart(run);
  }
  await stack.addNode('late');
  await following;
  expect(last.state).toBe('completed');
  expect(warnings).toEqual([]);
});
