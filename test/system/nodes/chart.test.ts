// The image that the Dockerfile builds, installed by Helm on real nodes.
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { totalmem } from 'node:os';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { isPodReady } from '../../../src/kube/objects.js';
import { findProgram } from '../../../src/programs/find.js';
import { CHART } from '../../support/chart.js';
import { IMAGE, IMAGE_ARCHIVE } from '../../support/image.js';
import { outcomesOf, REBOOT } from '../../support/maintenance.js';
import { launch, until } from '../../support/processes.js';
import { baseArchive, pluginArchive } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { GPU_LABEL } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const stack = useStack({ simulated: false, host: BRIDGE, worker: false });
const nodes = { a: new RealNode(), b: new RealNode() };

/** Temporal listens on loopback, which no pod reaches. */
const forwarder = createServer((client) => {
  const [host, port] = stack.temporal.address.split(':');
  const server = connect(Number(port), host);
  client.pipe(server).pipe(client);
  for (const socket of [client, server]) socket.on('error', () => [client, server].map((one) => one.destroy()));
});

const call = async (program, ...args) =>
  launch(await findProgram(program), ['--kubeconfig', stack.plane.kubeconfig, ...args]).done;

async function succeed(program, ...args) {
  const { code, stdout, stderr } = await call(program, ...args);
  const workers = ['describe pods', 'logs deployment/slipway'].map((words) => [...words.split(' '), '-n', 'slipway']);
  const evidence = code === 0 ? [] : await Promise.all(workers.map((words) => call('kubectl', ...words)));
  expect(code, [stdout, stderr, ...evidence.map((one) => one.stdout)].join('\n')).toBe(0);
  return stdout;
}

beforeAll(async () => {
  await once(forwarder.listen(0, BRIDGE), 'listening');
  const archives = [baseArchive(stack.dir), pluginArchive(stack.dir), IMAGE_ARCHIVE];
  const options = { archives, labels: GPU_LABEL, machine: { gpus: 2 } };
  await Promise.all(Object.entries(nodes).map(([name, node]) => node.start(stack, name, options)));
});
afterAll(async () => {
  forwarder.close();
  await Promise.all(Object.values(nodes).map((node) => node.stop()));
});

it('brings a cluster up through the only worker, which then reboots the node that it runs on', async () => {
  const labels = { 'pod-security.kubernetes.io/enforce': 'restricted' };
  await stack.apply({ apiVersion: 'v1', kind: 'Namespace', metadata: { name: 'slipway', labels } });
  const stringData = { 'own.yaml': readFileSync(stack.plane.kubeconfig, 'utf8') };
  await stack.apply({
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: 'files', namespace: 'slipway' },
    stringData,
  });
  const values = {
    replicaCount: 1,
    image: IMAGE,
    temporal: { address: `${BRIDGE}:${forwarder.address().port}` },
    kubeconfigs: { existingSecret: 'files' },
    ownCluster: { workflows: ['maintainNodes'] },
    // No kube-proxy serves the address of the Service "kubernetes".
    extraEnv: [
      { name: 'KUBERNETES_SERVICE_HOST', value: BRIDGE },
      { name: 'KUBERNETES_SERVICE_PORT', value: String(stack.plane.port) },
    ],
  };
  const file = stack.file('values.json', JSON.stringify(values));
  await succeed(
    'helm',
    'install',
    'slipway',
    CHART,
    '--namespace=slipway',
    '--values',
    file,
    '--wait',
    '--timeout=45s',
  );

  const up = await stack.run('bringUp', { cluster: { kubeconfig: '/etc/slipway/own.yaml' }, verify: {} });
  expect(up.summary).toContain('4 GPUs allocatable on 2 nodes');

  const [{ metadata, spec }] = await stack.pods('slipway');
  const bootOf = async () => (await stack.node(spec.nodeName)).status.nodeInfo.bootID;
  const before = await bootOf();
  const input = { cluster: { inCluster: true }, nodes: [spec.nodeName], action: REBOOT };
  const [result] = await Promise.all([stack.run('maintainNodes', input), nodes[spec.nodeName].followReboot()]);
  expect(outcomesOf(result.nodes)).toEqual([`${spec.nodeName} done`]);
  expect([await stack.isCordoned(spec.nodeName), (await bootOf()) === before]).toEqual([false, false]);
  const moved = await until(async () => (await stack.pods('slipway')).find(isPodReady));
  expect([moved.metadata.uid === metadata.uid, moved.spec.nodeName === spec.nodeName]).toEqual([false, false]);

  const inImage = (script) =>
    succeed('kubectl', 'exec', '-n', 'slipway', moved.metadata.name, '--', 'sh', '-ec', script);
  expect(await inImage('ls node_modules/@temporalio/core-bridge/releases')).toMatch(/^\w+-unknown-linux-gnu\n$/);
  expect(await inImage('/usr/local/bin/helm version; grep -m 1 BEGIN /etc/ssl/certs/ca-certificates.crt')).toMatch(
    /v4[^]*CERTIFICATE/,
  );
  // These nodes enforce no limit, so the machine's memory is the container's.
  const heap = Number(await inImage(`node -p 'v8.getHeapStatistics().heap_size_limit'`));
  expect(heap / Math.min(totalmem(), process.constrainedMemory() || Infinity)).toBeCloseTo(0.75, 1);
});
