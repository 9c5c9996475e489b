import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from 'vitest';
import { startTemporal } from '../../src/local/temporal-server.js';
import { until } from '../support/processes.js';
import { answer } from '../support/proxy.js';
import { blocked } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ persistent: true });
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
    await blocked(run, 'connection');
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
  '429s': () => strike(() => true, answer(429, '', { 'Retry-After': '1' }), 20),
  'a 200 with an HTML page': () =>
    strike(() => true, answer(200, '<html>Sign in</html>', { 'Content-Type': 'text/html' }), 20),
  async 'a credential that expires'(_run, tokenFile) {
    await strike(({ headers }) => headers.authorization.endsWith(stack.tokens.admin), answer(401), Infinity);
    writeFileSync(tokenFile, stack.tokens.bringUp);
  },
  'a reset': (run) => stack.resetToStart(run),
};

it.each(Object.keys(OUTAGES))('a bring-up survives %s in mid-run', async (outage) => {
  const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
  const tokenFile = stack.file('token', stack.tokens.admin);
  const kubeconfig = stack.file('kubeconfig', JSON.stringify(stack.config({ user: { tokenFile } })));
  const run = await stack.begin('bringUp', { cluster: { kubeconfig } });
  await blocked(run, 'Pulling');
  await OUTAGES[outage](run, tokenFile);
  machine.isPulling = false;
  const { devicePlugin } = await run.result();
  const writes = stack.proxy.requests.filter(
    ({ method, url, status }) => method !== 'GET' && !url.includes('dryRun') && status < 300,
  );
  expect([devicePlugin.gpus, await stack.taintsOf('cp'), writes.length]).toEqual([4, [], 3]);
});
