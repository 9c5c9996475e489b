import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { readFileSync, statSync } from 'node:fs';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { isPodReady, Leases, Nodes } from '../../../src/kube/objects.js';
import { findProgram } from '../../../src/programs/find.js';
import { until } from '../../support/processes.js';
import { swallowAnswer, writeTo } from '../../support/proxy.js';
import { baseArchive, buildArchive, BUSYBOX } from '../../support/real-node/images.js';
import { BRIDGE, RealNode } from '../../support/real-node/real-node.js';
import { CONTROL_PLANE, Stack, textOf } from '../../support/stack.js';
import { addWorkload, podsOn } from '../../support/workloads.js';

// The tests build on each other: each leaves the cluster that the next one needs.
const stack = new Stack();
const nodes = Object.fromEntries(['cp1', 'cp2', 'cp3', 'cp4'].map((name) => [name, new RealNode()]));
const PKI = '/etc/kubernetes/pki/etcd';
const ETCD_IMAGE = 'registry.k8s.io/etcd:test';
let archives, etcdctlPath, worker;

const url = (name, port) => `https://${nodes[name].address}:${port}`;
const pki = (file) => stack.plane.pki(`etcd/${file}`);
function etcdctl(...words) {
  const credentials = [
    `--cacert=${pki('ca.crt')}`,
    `--cert=${pki('healthcheck-client.crt')}`,
    `--key=${pki('healthcheck-client.key')}`,
  ];
  return execFileSync(etcdctlPath, [`--endpoints=${url('cp1', 2379)}`, ...credentials, ...words], {
    encoding: 'utf8',
    stdio: 'pipe',
  });
}
const members = () =>
  Object.fromEntries(
    etcdctl('member', 'list')
      .trim()
      .split('\n')
      .map((line) => line.split(', '))
      .map(([id, , name]) => [name, id]),
  );

/** A static pod with kubeadm's labels, flags and mounts. */
function etcdManifest(name, peers, state) {
  const tls = (prefix) => ({
    [`${prefix}cert-file`]: `${PKI}/server.crt`,
    [`${prefix}key-file`]: `${PKI}/server.key`,
    [`${prefix}trusted-ca-file`]: `${PKI}/ca.crt`,
    [`${prefix}client-cert-auth`]: true,
  });
  const flags = {
    name,
    'data-dir': '/var/lib/etcd',
    ...tls(''),
    ...tls('peer-'),
    'election-timeout': 3000,
    'listen-client-urls': url(name, 2379),
    'advertise-client-urls': url(name, 2379),
    'listen-peer-urls': url(name, 2380),
    'initial-advertise-peer-urls': url(name, 2380),
    'initial-cluster': peers.map((peer) => `${peer}=${url(peer, 2380)}`),
    'initial-cluster-state': state,
  };
  const paths = { certs: PKI, data: '/var/lib/etcd' };
  const command = ['etcd', ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`)];
  const volumeMounts = Object.entries(paths).map(([name, mountPath]) => ({ name, mountPath }));
  const volumes = Object.entries(paths).map(([name, path]) => ({
    name,
    hostPath: { path, type: 'DirectoryOrCreate' },
  }));
  const metadata = { name: 'etcd', namespace: 'kube-system', labels: { component: 'etcd', tier: 'control-plane' } };
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata,
    spec: { hostNetwork: true, volumes, containers: [{ name: 'etcd', image: ETCD_IMAGE, command, volumeMounts }] },
  });
}

async function startMember(name, peers, state) {
  const files = ['ca.crt', 'server.crt', 'server.key', 'healthcheck-client.crt', 'healthcheck-client.key'];
  const etc = Object.fromEntries(files.map((file) => [`kubernetes/pki/etcd/${file}`, readFileSync(pki(file))]));
  await nodes[name].start(stack, name, {
    archives,
    etc: { ...etc, 'kubernetes/manifests/etcd.json': etcdManifest(name, peers, state) },
  });
  await stack.kube.patch(Nodes, { name }, { metadata: { labels: { [CONTROL_PLANE]: '' } } });
  const isUp = async () => (await stack.pods()).some((pod) => pod.metadata.name === `etcd-${name}` && isPodReady(pod));
  await until(isUp, `the etcd pod of ${name}`, 90_000, 200);
  const isHealthy = async () => etcdctl('endpoint', 'health', `--endpoints=${url(name, 2379)}`) !== undefined;
  await until(() => isHealthy().catch(() => false), `the member ${name}`, 90_000, 200);
}

/** The verdict that the node controller would reach a minute later is set at once. */
async function pullPlug(name) {
  await nodes[name].stop();
  await stack.kube.patch(
    Nodes,
    { name },
    { status: { conditions: [{ type: 'Ready', status: 'Unknown' }] } },
    { subresource: 'status' },
  );
  const { spec } = await stack.kube.find(Leases, { namespace: 'kube-node-lease', name });
  await expect.poll(Date.now).toBeGreaterThan(Date.parse(spec.renewTime) + spec.leaseDurationSeconds * 1000);
}

beforeAll(async () => {
  await stack.start({ simulated: false, host: BRIDGE });
  worker = await stack.startWorker();
  etcdctlPath = await findProgram('etcdctl');
  const programs = { etcd: await findProgram('etcd'), etcdctl: etcdctlPath };
  archives = [baseArchive(stack.dir), buildArchive(stack.dir, { [ETCD_IMAGE]: {} }, { programs })];
  const names = `subjectAltName=${Object.values(nodes).map(({ address }) => `IP:${address}`)}`;
  const request = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=etcd -addext ${names} -addext basicConstraints=CA:FALSE`;
  execFileSync('openssl', `${request} -CA ca.crt -CAkey ca.key -keyout server.key -out server.crt`.split(' '), {
    cwd: pki(''),
    stdio: 'ignore',
  });
  const founders = ['cp1', 'cp2', 'cp3'];
  await Promise.all(founders.map((name) => startMember(name, founders, 'new')));
});
afterAll(async () => {
  await Promise.all(Object.values(nodes).map((node) => node.stop()));
  await stack.stop();
});

it('drains a real node, and leaves its static pod', async () => {
  await addWorkload(stack, 'web', 2, {
    container: { image: BUSYBOX },
    nodeSelector: { 'kubernetes.io/hostname': 'cp2' },
  });
  expect((await stack.run('drain', { nodes: ['cp2'] })).evictedPods).toBe(2);
  expect(await podsOn(stack, 'cp2')).toEqual(['etcd-cp2']);
});

it('refuses a live member while another is dead, and a namespace that forbids its task', async () => {
  await pullPlug('cp3');
  await stack.namespace('strict', { 'pod-security.kubernetes.io/enforce': 'baseline' });
  stack.proxy.reset();
  const failure = await stack.failureOf('purgeNode', { node: 'cp2', drain: {}, minReadyControlPlaneNodes: 1 });
  expect(failure).toMatchObject({
    type: 'Unsafe',
    reason: 'EtcdQuorum',
    message: expect.stringContaining('purge cp3 first'),
  });
  expect((await stack.failureOf('purgeNode', { node: 'cp3', hostTask: { namespace: 'strict' } })).message).toContain(
    'Pod Security forbids host tasks in the namespace strict',
  );
  const maintenance = await stack.failureOf('maintainNodes', { nodes: ['cp2'], action: { manual: {} }, timeout: '1s' });
  expect(maintenance.message).toMatch(/Cannot stop cp2 safely: .*1 healthy of 3 voting members.*Bring back cp3/);
  const { changes } = await stack.run('purgeNode', { node: 'cp3', dryRun: true });
  expect([changes.map(({ kind }) => kind), stack.proxy.writes()]).toEqual([['EtcdSnapshot', 'EtcdMember', 'Node'], []]);
});

it("keeps the member when the snapshot fails, and shows the task's log", async () => {
  const failure = await stack.failureOf('purgeNode', { node: 'cp3', snapshotDir: '/proc/sys/kernel' });
  expect(failure).toMatchObject({
    step: 'snapshotEtcd',
    reason: 'HostTaskFailed',
    message: expect.stringMatching(/failed on cp1: exit code \d+.*\. Its log ends: ./),
  });
  expect([Object.keys(members()).length, await podsOn(stack, 'cp1')]).toEqual([3, ['etcd-cp1']]);
});

it('removes a dead member, with the worker killed after each write', async () => {
  const { cp3: id, ...survivors } = members();
  stack.proxy.reset();
  const writes = [
    'POST leases',
    'POST pods',
    'DELETE pods',
    'POST configmaps',
    'EXEC exec',
    'DELETE nodes',
    'PUT leases',
  ];
  const stops = writes.map((write) => {
    const [method, part] = write.split(' ');
    return stack.proxy.inject((seen) => seen.method === method && writeTo(`/${part}`)(seen), swallowAnswer, 1);
  });
  const run = await stack.begin('purgeNode', { node: 'cp3', snapshotDir: '/var/lib/snapshots' });
  for (const stop of stops) {
    await expect.poll(() => stop.finished, { timeout: 90_000 }).toBe(1);
    await worker.kill();
    worker = await stack.startWorker();
  }
  const { etcdMember, snapshot, counts } = await run.result();
  expect([etcdMember, members(), await stack.node('cp3'), counts]).toEqual([
    id,
    survivors,
    undefined,
    expect.objectContaining({ created: 1, deleted: 2 }),
  ]);
  expect(stack.proxy.writes().filter((write) => /^EXEC|^DELETE.*nodes/.test(write))).toHaveLength(2);

  const file = nodes[snapshot.node].path(snapshot.path);
  expect([createHash('sha256').update(readFileSync(file)).digest('hex'), statSync(file).mode & 0o777]).toEqual([
    snapshot.sha256,
    0o600,
  ]);
  expect(JSON.parse(etcdctl('snapshot', 'status', file, '-w', 'json')).totalKey).toBeGreaterThan(0);
  expect(textOf(await stack.history(run))).not.toContain(
    readFileSync(pki('healthcheck-client.key'), 'utf8').split('\n')[1],
  );
});

it('finds the member of a Node that is already deleted, once that member is dead', async () => {
  await expect
    .poll(() => etcdctl('member', 'add', 'cp4', `--peer-urls=${url('cp4', 2380)}`), { interval: 1000 })
    .toContain('added');
  await startMember('cp4', ['cp1', 'cp2', 'cp4'], 'existing');
  await stack.kube.delete(Nodes, await stack.node('cp4'));
  expect((await stack.failureOf('purgeNode', { node: 'cp4' })).message).toContain('its etcd member responds');

  await nodes.cp4.stop();
  const { cp4: id, ...survivors } = members();
  expect([(await stack.run('purgeNode', { node: 'cp4' })).etcdMember, members()]).toEqual([id, survivors]);
});
