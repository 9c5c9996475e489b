import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { afterAll, beforeAll, beforeEach, describe, expect, it } from 'vitest';
import { defineKind, nameOf, Nodes, Pods } from '../../../src/kube/objects.js';
import { KUBERNETES_VERSION } from '../../../src/programs/pins.js';
import { makePair } from '../../support/certificates.js';
import { outcomesOf, REBOOT } from '../../support/maintenance.js';
import { withNodes, withSilentNode } from '../../support/node-lists.js';
import { until } from '../../support/processes.js';
import { answer, before, swallowAnswer, writeTo } from '../../support/proxy.js';
import { baseArchive, BUSYBOX, pluginArchive } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { blocked, GPU_LABEL } from '../../support/stack.js';
import { useStack } from '../../support/use-stack.js';

const Jobs = defineKind('batch/v1', 'Job');
const stack = useStack({ simulated: false, host: BRIDGE, kinds: [Jobs] });
const [agent, server] = [new RealNode(), new RealNode()];
const standIn = (name) => fileURLToPath(new URL(`../../support/real-node/${name}.sh`, import.meta.url));
const systemdLog = () => join(stack.dir, 'systemd.log');
const calls = () => readFileSync(systemdLog(), 'utf8').split('\n').filter(Boolean);

async function killWorker(run) {
  await stack.worker.kill();
  await stack.endAttempts(run);
  stack.worker = await stack.startWorker();
}

beforeAll(async () => {
  const archives = [baseArchive(stack.dir), pluginArchive(stack.dir)];
  const rke2 = {
    version: `v${KUBERNETES_VERSION}+rke2r1`,
    programs: { rke2: standIn('rke2') },
  };
  await Promise.all([
    agent.start(stack, 'agent', { ...rke2, archives, labels: GPU_LABEL, machine: { gpus: 2 } }),
    server.start(stack, 'server', { ...rke2, archives: archives.slice(0, 1) }),
  ]);
  const labels = { 'node-role.kubernetes.io/control-plane': 'true', 'node-role.kubernetes.io/etcd': 'true' };
  await stack.kube.patch(Nodes, { name: 'server' }, { metadata: { labels } });
});
beforeEach(() => writeFileSync(systemdLog(), ''));
afterAll(() => Promise.all([agent.stop(), server.stop()]));

it('lets a Job finish, and then reboots a GPU node once, with the worker killed after each write', async () => {
  await stack.run('deployDevicePlugin', { nodeSelector: GPU_LABEL });
  const command = ['sh', '-c', 'until [ -e /flags/finish ]; do sleep 0.2; done'];
  const spec = {
    restartPolicy: 'Never',
    containers: [
      {
        name: 'train',
        image: BUSYBOX,
        command,
        resources: { limits: { 'nvidia.com/gpu': 1 } },
        volumeMounts: [{ name: 'flags', mountPath: '/flags' }],
      },
    ],
    volumes: [{ name: 'flags', hostPath: { path: '/run' } }],
  };
  const metadata = { name: 'train', namespace: 'default' };
  await stack.kube.create(Jobs, { metadata, spec: { backoffLimit: 0, template: { spec } } });
  await until(async () => (await stack.kube.find(Jobs, metadata)).status.ready === 1, 'the Job', 60_000);

  const writes = [
    '"unschedulable":true',
    String.raw`\"state\":\"active\"`,
    'bootId',
    '"name":"slipway-reboot-',
    '/pods/slipway-reboot-',
    '"name":"slipway-verify-',
    '"unschedulable":null',
  ];
  const stops = writes.map((part) => stack.proxy.inject(writeTo(part), swallowAnswer, 1));
  const run = await stack.begin('maintainNodes', { nodes: ['agent'], action: REBOOT });
  async function killAfterEachWrite() {
    for (const [index, stop] of stops.entries()) {
      await expect.poll(() => stop.finished, { timeout: 180_000, message: writes[index] }).toBe(1);
      await killWorker(run);
    }
  }
  async function playTheNode() {
    await blocked(run, 'Jobs', 'default/train');
    writeFileSync(agent.path('/run/finish'), '');
    await agent.followReboot();
  }
  await Promise.all([killAfterEachWrite(), playTheNode()]);
  expect(outcomesOf((await run.result()).nodes)).toEqual(['agent done']);
  expect((await stack.kube.find(Jobs, metadata)).status).toMatchObject({ succeeded: 1 });
  expect([calls(), await stack.isCordoned('agent'), await stack.gpusOf('agent')]).toEqual([
    ['agent reboot'],
    false,
    '2',
  ]);
});

it("reboots only the node with the distribution's sentinel, and not again when its kubelet reruns the task", async () => {
  writeFileSync(server.path('/run/reboot-required'), '');
  const action = { reboot: { onlyIfRequired: true } };
  const run = await stack.begin('maintainNodes', { nodes: ['agent', 'server'], action });
  await server.exited;
  await stack.worker.kill();
  // As when the node goes down before its kubelet has reported the pod's start.
  const task = (await stack.pods()).find((pod) => nameOf(pod).startsWith('slipway-reboot-'));
  const unreported = { status: { phase: 'Pending', containerStatuses: null } };
  await stack.kube.patch(Pods, { ...task.metadata, resourceVersion: undefined }, unreported, { subresource: 'status' });
  await server.powerOn();
  await expect.poll(async () => (await stack.kube.find(Pods, task.metadata)).status.phase).toBe('Succeeded');
  stack.worker = await stack.startWorker();
  expect([outcomesOf((await run.result()).nodes), calls()]).toEqual([
    ['agent notNeeded', 'server done'],
    ['server reboot'],
  ]);
});

it("runs a user's command on the host or in its own pod, with its words as they are", async () => {
  const maintain = (run) => stack.begin('maintainNodes', { nodes: ['server'], action: { run } });
  await (await maintain({ onHost: true, command: ['sh', '-c', 'echo "$1" >>/run/ran', 'sh', '$(a) $$ b;'] })).result();
  expect(server.read('/run/ran')).toBe('$(a) $$ b;\n');
  await (await maintain({ image: BUSYBOX, command: ['sh', '-c', 'touch /own && ! test -e /run/ran'] })).result();
});

describe("RKE2's certificates", () => {
  const DATA = '/var/lib/rancher/rke2';
  const LEAVES = new Map([
    [agent, ['agent/client-kubelet.crt', 'agent/serving-kubelet.crt']],
    [
      server,
      ['agent/client-kubelet.crt', 'server/tls/serving-kube-apiserver.crt', 'server/tls/etcd/server-client.crt'],
    ],
  ]);

  async function issue(days) {
    write(400);
    await Promise.all([server.run('systemctl', 'start', 'rke2-server'), agent.run('systemctl', 'start', 'rke2-agent')]);
    writeFileSync(systemdLog(), '');
    write(days);
  }

  function write(days) {
    const ca = makePair(stack, '/CN=rke2-server-ca', { days: 3650 });
    const leafOf = (lifetime) => makePair(stack, '/CN=leaf', { ca, days: lifetime });
    for (const [node, leaves] of LEAVES) {
      const { cert, key } = leafOf(days);
      const files = {
        ...Object.fromEntries(leaves.map((file) => [file, cert + ca.cert])),
        leaves: `${leaves.join('\n')}\n`,
      };
      if (node === server)
        Object.assign(files, { 'server/tls/server-ca.crt': ca.cert, 'server/tls/server-ca.key': key });
      for (const [file, text] of Object.entries(files)) {
        mkdirSync(dirname(node.path(`${DATA}/${file}`)), { recursive: true });
        writeFileSync(node.path(`${DATA}/${file}`), text, { mode: 0o600 });
      }
      writeFileSync(join(node.dir, 'fresh.crt'), leafOf(365).cert);
    }
  }

  it('are listed for every node, and renewed by one restart each, servers first, with no drain', async () => {
    await issue(20);
    const { certificates, dueCount } = await stack.run('checkCerts');
    expect([dueCount, certificates]).toEqual([
      5,
      expect.arrayContaining([
        expect.objectContaining({ name: 'agent/serving-kubelet', where: 'Node agent', daysLeft: 19 }),
        expect.objectContaining({
          name: 'server/tls/server-ca',
          due: false,
          note: 'a CA, which Slipway does not renew',
        }),
      ]),
    ]);
    expect([(await stack.run('rotateCerts', { dryRun: true })).counts.configured, calls()]).toEqual([2, []]);

    const stop = stack.proxy.inject(writeTo('"name":"slipway-restart-service-'), swallowAnswer, 1);
    const run = await stack.begin('rotateCerts');
    await expect.poll(() => stop.finished, { timeout: 90_000 }).toBe(1);
    await killWorker(run);
    expect(await run.result()).toMatchObject({ rotated: ['controlPlane'], attention: [], counts: { configured: 2 } });
    expect(calls()).toEqual(['server start rke2-server', 'agent start rke2-agent']);
    expect(stack.proxy.writes().filter((write) => /nodes|eviction/.test(write))).toEqual([]);
    expect([(await stack.run('checkCerts')).dueCount, await stack.lock()]).toEqual([0, undefined]);
  });

  it('are rotated on a server where a restart alone would keep them', async () => {
    await issue(200);
    await stack.run('rotateCerts', { renewBefore: '250d' });
    expect(calls()).toEqual(['server rotate', 'server start rke2-server', 'agent start rke2-agent']);
  });

  it('are rotated on a server that cannot parse one', async () => {
    await issue(200);
    writeFileSync(server.path(`${DATA}/server/tls/serving-kube-apiserver.crt`), 'damaged');
    await stack.run('rotateCerts');
    expect(calls()).toEqual(['server rotate', 'server start rke2-server']);
  });

  it('are all read across an outage of the API', async () => {
    await issue(20);
    let endsAt;
    // A failure of any other request would make Temporal retry the whole step.
    const isDown = ({ url }) =>
      /\/(pods|nodes)/.test(url) && Date.now() < (endsAt ??= url.includes('/pods') ? Date.now() + 4000 : undefined);
    stack.proxy.inject(isDown, answer(503));
    const { dueCount, unchecked = [] } = await stack.run('checkCerts');
    expect([dueCount, unchecked]).toEqual([5, []]);
  });

  it('wait for the manual work on a server', async () => {
    await issue(20);
    const manual = await stack.begin('maintainNodes', { nodes: ['server'], action: { manual: {} } });
    await blocked(manual, 'Person', 'node-done');
    expect([(await stack.failureOf('rotateCerts')).reason, calls()]).toEqual(['NodeClaimed', []]);
    await manual.nodeDone('server');
    await manual.result();
  });

  it('are renewed on a node that was silent before the wait for the lock', async () => {
    await issue(20);
    const isAll = ({ url }) => url.startsWith('/api/v1/nodes?limit');
    const silent = stack.proxy.inject(isAll, withSilentNode(stack, 'agent'));
    stack.proxy.inject(
      writeTo('/leases'),
      before(() => (silent.times = 0)),
      1,
    );
    expect(await stack.run('rotateCerts')).toMatchObject({ attention: [], counts: { configured: 2 } });
  });

  it('go on without a node that is deleted before its turn', async () => {
    await issue(20);
    const isAgent = ({ url }) => calls().length > 0 && decodeURIComponent(url).includes('metadata.name=agent');
    stack.proxy.inject(isAgent, withNodes([]));
    expect((await stack.run('rotateCerts')).changes).toContainEqual(
      expect.objectContaining({ name: 'agent', detail: 'its Node was deleted' }),
    );
  });

  it("that cannot be rotated give the program's error, and the service returns", async () => {
    await issue(200);
    writeFileSync(server.path(`${DATA}/error`), 'level=fatal msg="failed to back up the certificates"\n');
    expect((await stack.failureOf('rotateCerts', { renewBefore: '250d' })).message).toContain('failed to back up');
    await expect.poll(calls).toEqual(['server start rke2-server']);
  });
});
