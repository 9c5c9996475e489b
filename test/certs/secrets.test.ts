import { X509Certificate } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { planBalancer } from '../../src/activities/endpoint/haproxy.js';
import { ConfigMaps, DaemonSets, Events, nameOf, Pods, Secrets } from '../../src/kube/objects.js';
import {
  addContour,
  addKurlProxy,
  contourHandshake,
  handshake,
  KURL_HOST,
  makeExpiring,
  makePair,
  putSecret,
  readSecret,
  servedWith,
  tracesOf,
  verifyLater,
} from '../support/certificates.js';
import { until } from '../support/processes.js';
import { before, writeTo } from '../support/proxy.js';
import { blocked, failureOf, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ kinds: [Secrets] });
beforeAll(() => stack.namespace('projectcontour'));

const CONTOUR = { targets: ['contour'] };
const envoyPods = async () => (await stack.pods('projectcontour')).map(nameOf);
const secretNames = async () => (await stack.kube.list({ kind: Secrets })).map(nameOf);

async function withEnvoy(options) {
  const machine = await stack.addNode('a');
  await addContour(stack, options);
  await until(async () => (await stack.pods('projectcontour'))[0]?.status.phase === 'Running');
  return machine;
}

describe('contour', () => {
  it('gets one new CA, with a working handshake after every single write, and Envoy is rolled once', async () => {
    await withEnvoy();
    const oldPods = await envoyPods();
    const handshakes = [];
    stack.proxy.inject(
      writeTo('/projectcontour/'),
      before(async () => handshakes.push(await contourHandshake(stack).catch(String))),
    );
    const run = await stack.begin('rotateCerts', CONTOUR);
    expect(await run.result()).toMatchObject({ rotated: ['contour'], counts: { configured: 3, created: 0 } });
    expect([handshakes.length, new Set(handshakes)]).toEqual([7, new Set(['hello'])]);

    const [contour, envoy] = await Promise.all(
      ['contourcert', 'envoycert'].map((name) => readSecret(stack, 'projectcontour', name)),
    );
    expect([contour['ca.crt'].match(/BEGIN/g).length, envoy['ca.crt']]).toEqual([1, contour['ca.crt']]);
    expect([contour, envoy].map((end) => verifyLater(stack, end['tls.crt'], end['ca.crt']))).toEqual([
      'cert: OK',
      'cert: OK',
    ]);
    expect(new X509Certificate(envoy['tls.crt']).checkHost('envoy.projectcontour.svc.cluster.local')).toBeDefined();
    expect([await secretNames(), (await envoyPods()).filter((pod) => oldPods.includes(pod))]).toEqual([
      ['contourcert', 'envoycert'],
      [],
    ]);
    const seen = textOf(await stack.history(run)) + stack.worker.stderr;
    for (const trace of [contour, envoy].flatMap((end) => tracesOf(end['tls.key']))) expect(seen).not.toContain(trace);

    stack.proxy.reset();
    expect([(await stack.run('rotateCerts', CONTOUR)).summary, stack.proxy.writes()]).toEqual([
      'No certificate is due in contour',
      [],
    ]);
  });

  it('counts a mismatched pair as due, and a dry run changes nothing', async () => {
    await withEnvoy({ days: 300, mismatched: true });
    const { certificates } = await stack.run('checkCerts');
    expect(certificates).toContainEqual(
      expect.objectContaining({ name: 'envoy', due: true, note: 'contourcert does not trust it' }),
    );
    expect([
      (await stack.run('rotateCerts', { ...CONTOUR, dryRun: true })).counts.configured,
      stack.proxy.writes(),
    ]).toEqual([3, []]);
    await stack.run('rotateCerts', CONTOUR);
    expect(await contourHandshake(stack)).toBe('hello');
  });

  it('finishes a cancelled rotation with the same certificates', async () => {
    const machine = await withEnvoy();
    machine.isPulling = true;
    const run = await stack.begin('rotateCerts', CONTOUR);
    await blocked(run, 'Pods', 'projectcontour/envoy');
    await run.cancel();
    await failureOf(run);
    const { 'tls.crt': midway } = await readSecret(stack, 'projectcontour', 'envoycert');
    expect(await contourHandshake(stack)).toBe('hello');
    machine.isPulling = false;
    await stack.run('rotateCerts', CONTOUR);
    expect([(await readSecret(stack, 'projectcontour', 'envoycert'))['tls.crt'], (await secretNames()).length]).toEqual(
      [midway, 2],
    );
  });

  it('waits for an Envoy that updates only OnDelete, and keeps both CAs trusted until then', async () => {
    await withEnvoy();
    const updateStrategy = { type: 'OnDelete', rollingUpdate: null };
    await stack.kube.patch(DaemonSets, { namespace: 'projectcontour', name: 'envoy' }, { spec: { updateStrategy } });
    const run = await stack.begin('rotateCerts', CONTOUR);
    await blocked(run, 'Pods', 'OnDelete');
    expect((await readSecret(stack, 'projectcontour', 'contourcert'))['ca.crt'].match(/BEGIN/g).length).toBe(2);
    await stack.kube.delete(Pods, (await stack.pods('projectcontour'))[0]);
    expect((await run.result()).rotated).toEqual(['contour']);
  });

  it("leaves cert-manager's Secrets alone", async () => {
    await putSecret(
      stack,
      'projectcontour',
      'contourcert',
      {},
      { annotations: { 'cert-manager.io/certificate-name': 'contour' } },
    );
    expect((await stack.failureOf('rotateCerts', CONTOUR)).reason).toBe('ManagedElsewhere');
  });
});

describe('kurlProxy', () => {
  it('is renewed with its names, and renewNow renews it again', async () => {
    await addKurlProxy(stack);
    await stack.run('rotateCerts', { targets: ['kurlProxy'] });
    const { 'tls.crt': cert, 'tls.key': key } = await readSecret(stack, 'default', 'kotsadm-tls');
    const [leaf, ca] = cert.split(/(?=-----BEGIN)/);
    expect([verifyLater(stack, leaf, ca), new X509Certificate(leaf).checkIP('10.1.2.3')]).toEqual([
      'cert: OK',
      '10.1.2.3',
    ]);
    for (const name of [KURL_HOST, 'admin.example.com'])
      expect(await handshake({ cert, key }, { ca }, name)).toBe('hello');
    expect((await stack.run('rotateCerts')).rotated).toEqual([]);
    expect((await stack.run('rotateCerts', { renewNow: true })).rotated).toEqual(['kurlProxy']);
  });

  it("is left alone, with a warning, when it is a user's own", async () => {
    await addKurlProxy(stack, 'admin.example.com');
    const { warnings } = await stack.run('rotateCerts', { targets: ['kurlProxy'] });
    expect([warnings, stack.proxy.writes()]).toEqual([
      [expect.stringContaining('supplied by a user, and expires')],
      [],
    ]);
  });
});

it('skips absent targets unless they are named, and rotates the others past a failure', async () => {
  const { counts, summary } = await stack.run('rotateCerts');
  expect([counts.skipped, summary]).toEqual([4, 'Every target was skipped']);
  await addKurlProxy(stack);
  const run = await stack.begin('rotateCerts', { targets: ['registry', 'kurlProxy', 'kubeletClient'] });
  expect(await failureOf(run)).toMatchObject({
    type: 'NotFound',
    message: expect.stringMatching(/kurl\/registry-pki does not exist.*Also.*default\/kubelet-client-cert/),
  });
  expect((await run.status()).changes).toMatchObject([{ name: 'kotsadm-tls' }]);
  await expect(stack.begin('rotateCerts', { renewBefore: '365d' })).rejects.toThrow('renewBefore: must be below 365d');
});

it('on RKE2, reports what the API shows of nodes that it cannot read, and names the command', async () => {
  await stack.kubelet.addNode({ name: 'server', kubeletVersion: 'v1.34.3+rke2r1', machine: { gpus: 0 } });
  await stack.kube.create(Events, {
    metadata: { namespace: 'default', name: 'expiry' },
    involvedObject: { kind: 'Node', name: 'server' },
    reason: 'CertificateExpirationWarning',
    message: 'client.crt expires soon',
  });
  await until(() => stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'kube-root-ca.crt' }));
  const { certificates, warnings } = await stack.run('checkCerts', { renewBefore: '364d23h59m59s' });
  expect([certificates, warnings]).toMatchObject([
    [
      { name: 'serving certificate', daysLeft: 364, due: true },
      { name: 'ca', due: false },
      { name: 'node certificates', where: 'Node server', due: true },
    ],
    [expect.stringContaining('The certificates on server were not read'), 'server: client.crt expires soon'],
  ]);
  expect(await stack.failureOf('rotateCerts', { targets: ['controlPlane'] })).toMatchObject({
    type: 'Unsupported',
    message: expect.stringContaining('rke2 certificate rotate'),
  });
  expect((await stack.failureOf('reconcileInternalLoadBalancer')).type).toBe('Unsupported');
  expect((await stack.failureOf('setKubeconfigServer', { nodes: ['server'], server: 'https://a' })).type).toBe(
    'Unsupported',
  );
  // Only the pods that try to read the node.
  expect(stack.proxy.writes().filter((write) => !write.includes('/kube-system/pods'))).toEqual([]);
});

it("on K3s, names that distribution's command if no node can be read", async () => {
  await stack.kubelet.addNode({ name: 'server', kubeletVersion: 'v1.34.3+k3s1', machine: { gpus: 0 } });
  expect(await stack.failureOf('rotateCerts', { targets: ['controlPlane'] })).toMatchObject({
    type: 'Unsupported',
    message: expect.stringContaining('systemctl stop k3s; k3s certificate rotate'),
  });
});

it("takes K3s's own warnings for due certificates, which upkeep never stamps", async () => {
  await stack.kubelet.addNode({ name: 'server', kubeletVersion: 'v1.34.3+k3s1', machine: { gpus: 0 } });
  const report = (reason, minute, message = '') =>
    stack.kube.create(Events, {
      metadata: { namespace: 'default', name: `server.${minute}` },
      involvedObject: { kind: 'Node', name: 'server' },
      lastTimestamp: `2026-01-01T00:0${minute}:00Z`,
      reason,
      message,
    });
  const tomorrow = new Date(Date.now() + 90_000_000).toISOString().replace(/\.\d+/, '');
  await report(
    'CertificateExpirationWarning',
    1,
    `kubelet/client.crt: certificate CN=a will expire within 120 days at ${tomorrow}`,
  );
  expect((await stack.run('clusterStatus', { renewBefore: '1h' })).certificates).toContainEqual(
    expect.objectContaining({ where: 'Node server', due: false }),
  );
  const cluster = stack.fleet(1, 'checkCerts')[0];
  expect(await stack.run('checkCerts', { cluster })).toMatchObject({
    dueCount: 1,
    attention: [expect.stringContaining('node certificates'), expect.stringContaining('on server were not read')],
    certificates: [{ note: expect.stringContaining('Rancher') }, {}, { where: 'Node server', daysLeft: 1, due: true }],
  });
  const stamp = () => stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'rotate-certs' });
  const { message } = await stack.failureOf('maintainCluster', { certs: {} });
  expect([message, await stamp()]).toEqual([
    expect.stringMatching(/Due for renewal, but not renewed.*k3s certificate rotate/),
    undefined,
  ]);

  await report('CertificateExpirationOK', 2);
  const { attention, unchecked } = await stack.run('maintainCluster', { certs: {} });
  expect([attention, unchecked]).toEqual([[], [expect.stringContaining('server')]]);
  expect(Object.keys((await stamp()).data).join()).not.toContain('succeeded');
  stack.proxy.reset();
  expect([(await stack.run('maintainCluster', { certs: {} })).unchecked, stack.proxy.writes()]).toEqual([
    [expect.stringContaining('was incomplete')],
    [],
  ]);
});

it('fails also when the nodes give more warnings than a result holds', async () => {
  await stack.kubelet.addNode({ name: 'server', kubeletVersion: 'v1.34.3+k3s1', machine: { gpus: 0 } });
  for (let index = 0; index < 25; index++)
    await stack.kube.create(Events, {
      metadata: { namespace: 'default', name: `expiry-of-${index}` },
      involvedObject: { kind: 'Node', name: `agent-${index}` },
      reason: 'CertificateExpirationWarning',
      message: 'client.crt expires soon',
    });
  expect((await stack.failureOf('rotateCerts')).message).toContain('Due for renewal, but not renewed');
});

it('names the command to run on the node when the serving certificate has expired', async () => {
  const { cluster, close } = await servedWith(stack, (ca) => makeExpiring(stack, ca));
  await sleep(1000);
  for (const workflow of ['checkCerts', 'rotateCerts'])
    expect(await stack.failureOf(workflow, { cluster })).toMatchObject({
      reason: 'CertificateExpired',
      message: expect.stringContaining('kubeadm certs renew all'),
    });
  close();
});

it('warns that a kubelet cannot use the balancer while the certificate has no loopback name', async () => {
  await stack.addControlPlaneNode('cp');
  async function plan(...names) {
    const leafOf = (ca) => makePair(stack, '/CN=api', { ca, names: ['DNS:api.test', ...names] });
    const { cluster, close } = await servedWith(stack, leafOf, { 'tls-server-name': 'api.test' });
    return stack.run('reconcileInternalLoadBalancer', { cluster, dryRun: true }).finally(close);
  }
  expect([await plan(), await plan('DNS:localhost')]).toMatchObject([
    { server: 'https://127.0.0.1:6444', warnings: [expect.stringContaining('apiServer.certSANs')] },
    { server: 'https://localhost:6444', warnings: [] },
  ]);
});

it('keeps the image and the port of a balancer, if the input omits them', async () => {
  await stack.addControlPlaneNode('cp', { isPulling: true });
  const live = { image: 'mirror/haproxy:3.0', port: 7443 };
  const { metadata, spec } = parse(planBalancer([], live).manifest);
  await stack.kube.create(Pods, {
    metadata: { ...metadata, name: 'haproxy-cp', annotations: { 'kubernetes.io/config.mirror': 'hash' } },
    spec: { ...spec, nodeName: 'cp' },
  });
  const { server } = await stack.run('reconcileInternalLoadBalancer', { dryRun: true });
  const tasks = stack.proxy.requests.filter(({ body }) => body.includes('slipway-haproxy'));
  expect([server, tasks[0].body]).toEqual([expect.stringMatching(/:7443$/), expect.stringContaining(live.image)]);
});

it('refuses a balancer with no backend', async () => {
  await stack.addNode('a');
  expect([(await stack.failureOf('reconcileInternalLoadBalancer')).reason, stack.proxy.writes()]).toEqual([
    'NoBackends',
    [],
  ]);
});
