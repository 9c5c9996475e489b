import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { connect as connectTcp, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, afterEach, beforeAll, describe, expect, it } from 'vitest';
import { ConfigMaps, isPodReady, Leases, nameOf, Nodes } from '../../../src/kube/objects.js';
import {
  handshake,
  makePair,
  putSecret,
  putWorkload,
  readSecret,
  tracesOf,
  verifyLater,
} from '../../support/certificates.js';
import { formsOf, installKarpenterKinds, karpenterInput, playKarpenter } from '../../support/karpenter.js';
import { withSilentNode } from '../../support/node-lists.js';
import { slipway, until } from '../../support/processes.js';
import { before, hang, writeTo } from '../../support/proxy.js';
import { BUSYBOX } from '../../support/real-node/images.js';
import { containersOf, KubeadmPlane, servedCertificate, servedDays } from '../../support/real-node/kubeadm-plane.js';
import { BRIDGE } from '../../support/real-node/real-node.js';
import { failureOf, Stack, textOf } from '../../support/stack.js';

// The tests build on each other: each leaves the cluster that the next one needs.
const stack = new Stack();
const PKI = '/etc/kubernetes/pki';
const LOCAL = 'https://127.0.0.1:6444';
let cp1, cp2, w1, worker;

beforeAll(async () => {
  await stack.start({ simulated: false, Plane: KubeadmPlane, confined: true });
  ({ cp1, cp2, w1 } = stack.plane.nodes);
  worker = await stack.startWorker();
});
afterEach(() => stack.proxy.reset());
afterAll(() => stack.stop());

const containers = () => containersOf(stack);

/** The log of each task pod, read just before the pod goes. */
function collectLogs() {
  const logs = [];
  stack.proxy.inject(
    ({ method, url }) => method === 'DELETE' && url.includes('/pods/'),
    async ({ seen, pass }) => {
      const [, namespace, name] = /namespaces\/(.+)\/pods\/([^?]+)/.exec(seen.url);
      logs.push(await stack.kube.log({ namespace, name }));
      await pass();
    },
  );
  return logs;
}

it('purges no server that Slipway or the kubelets depend on', async () => {
  const cluster = { kubeconfig: stack.kubeconfigOf('purgeNode', { server: `https://${cp2.address}:6443` }) };
  const input = { drain: {}, minReadyControlPlaneNodes: 1, dryRun: true };
  expect((await stack.failureOf('purgeNode', { ...input, node: 'cp2', cluster })).message).toContain(
    "would cut Slipway's own connection",
  );
  expect((await stack.failureOf('purgeNode', { ...input, node: 'cp1' })).message).toContain('controlPlaneEndpoint');
  expect((await stack.run('purgeNode', { ...input, node: 'cp2' })).summary).toBe('cp2 would be purged');
});

describe('certificates', () => {
  const CONTROL_PLANE_ONLY = { targets: ['controlPlane'] };

  it('are listed by node, without the absent super-admin.conf', async () => {
    const { certificates, dueCount, warnings, attention } = await stack.run('checkCerts');
    expect(attention).toEqual([expect.stringMatching(/^Certificates that are due for renewal: .*apiserver/)]);
    const on = (node) =>
      certificates.filter(({ where, due }) => where === `Node ${node}` && due).map(({ name }) => name);
    expect([on('cp1').filter((name) => !on('cp2').includes(name)), dueCount, warnings]).toEqual([
      ['super-admin.conf'],
      21,
      [],
    ]);
  });

  it('include a warning of a CA that ends within a year', async () => {
    const file = cp2.path(`${PKI}/front-proxy-ca.crt`);
    const own = readFileSync(file);
    writeFileSync(file, makePair(stack, '/CN=front-proxy-ca', { days: 300 }).cert);
    const { warnings } = await stack.run('checkCerts').finally(() => writeFileSync(file, own));
    expect(warnings).toEqual([expect.stringContaining('The CA front-proxy-ca expires at')]);
  });

  it('fail the run, and are not skipped, when they are not in certificatesDir', async () => {
    expect((await stack.failureOf('rotateCerts', { certificatesDir: `${PKI}/etcd` })).reason).toBe('NoKubeadmPki');
  });

  it('are all left alone when one node has an external CA', async () => {
    renameSync(cp2.path(`${PKI}/ca.key`), cp2.path(`${PKI}/away`));
    const failure = await stack.failureOf('rotateCerts', CONTROL_PLANE_ONLY);
    renameSync(cp2.path(`${PKI}/away`), cp2.path(`${PKI}/ca.key`));
    expect([failure.reason, existsSync(cp1.path('/etc/kubernetes/.slipway'))]).toEqual(['ExternalCa', false]);
    expect(
      (await stack.run('rotateCerts', { ...CONTROL_PLANE_ONLY, dryRun: true })).changes.map(({ name }) => name),
    ).toEqual(['cp1', 'cp2']);
    expect(await servedDays(stack, cp1)).toBe(2);
  });

  it('are not renewed where they would be due again at once', async () => {
    const address = { namespace: 'kube-system', name: 'kubeadm-config' };
    const { data } = await stack.kube.find(ConfigMaps, address);
    const ClusterConfiguration = `${data.ClusterConfiguration}certificateValidityPeriod: 720h0m0s\n`;
    await stack.kube.patch(ConfigMaps, address, { data: { ClusterConfiguration } });
    const { message } = await stack.failureOf('rotateCerts', CONTROL_PLANE_ONLY);
    await stack.kube.patch(ConfigMaps, address, { data });
    expect([message, existsSync(cp1.path('/etc/kubernetes/.slipway'))]).toEqual([
      expect.stringContaining('must be below'),
      false,
    ]);
  });

  it('are rotated node by node, though the worker dies and its run is lost between renewal and restart', async () => {
    const before = await containers();
    const restart = stack.proxy.inject(writeTo('slipway-restart-components'), hang, 2);
    const lost = await stack.begin('rotateCerts', CONTROL_PLANE_ONLY);
    for (const hits of [1, 2]) {
      await expect.poll(() => restart.hits, { timeout: 90_000 }).toBe(hits);
      await worker.kill();
      if (hits === 2) await stack.client.workflow.getHandle(lost.id).terminate();
      worker = await stack.startWorker();
    }
    const renewed = cp1.read(`${PKI}/apiserver.crt`);
    expect(await containers()).toMatchObject(before);

    let whenSecondBegan;
    const isRenewalOfSecond = (seen) => writeTo('slipway-renew-certs')(seen) && seen.body.includes('"nodeName":"cp2"');
    stack.proxy.inject(isRenewalOfSecond, async ({ pass }) => {
      whenSecondBegan = (await stack.pods('kube-system')).filter((pod) => nameOf(pod).endsWith('-cp1'));
      await pass();
    });
    const run = await stack.begin('rotateCerts', CONTROL_PLANE_ONLY);
    expect((await run.result()).changes.map(({ detail }) => detail.split(' ')[0])).toEqual(['restart', 'renew']);
    expect(
      whenSecondBegan.map(
        (pod) => isPodReady(pod) && pod.status.containerStatuses[0].containerID !== before[nameOf(pod)],
      ),
    ).toEqual(Array(4).fill(true));
    const after = await containers();
    expect(Object.keys(before).filter((name) => before[name] === after[name])).toEqual([]);
    expect([await servedDays(stack, cp1), await servedDays(stack, cp2), cp1.read(`${PKI}/apiserver.crt`)]).toEqual([
      365,
      365,
      renewed,
    ]);

    const [backup, ...more] = readdirSync(cp1.path('/var/lib/slipway/backups')).map(
      (name) => `/var/lib/slipway/backups/${name}`,
    );
    expect([more, cp1.read(`${backup}/pki/apiserver.crt`), statSync(cp1.path(backup)).mode & 0o777]).toEqual([
      [],
      readFileSync(stack.plane.pki('apiserver.crt'), 'utf8'),
      0o700,
    ]);
    const seen =
      textOf([await stack.history(run), await stack.history(lost)]) +
      worker.stderr +
      stack.proxy.requests.map(({ body }) => body);
    for (const trace of ['ca.key', 'apiserver.key'].flatMap((file) => tracesOf(cp1.read(`${PKI}/${file}`))))
      expect(seen).not.toContain(trace);

    expect([(await stack.run('rotateCerts', CONTROL_PLANE_ONLY)).rotated, await containers()]).toEqual([[], after]);
  });

  it("of the registry are signed on the node and rolled, and the kubelet client's is copied", async () => {
    await stack.namespace('kurl');
    const ca = { cert: cp1.read(`${PKI}/ca.crt`), key: cp1.read(`${PKI}/ca.key`) };
    const old = makePair(stack, '/O=kURL/CN=registry.kurl.svc', {
      ca,
      names: ['DNS:registry.kurl.svc', 'IP:10.96.0.9'],
    });
    await putSecret(stack, 'kurl', 'registry-pki', { 'registry.crt': old.cert, 'registry.key': old.key });
    await putSecret(stack, 'default', 'kubelet-client-cert', { other: 'kept' });
    await putWorkload(stack, 'Deployment', 'kurl', 'registry', { image: BUSYBOX, nodeName: 'w1' });
    const [oldPod] = await until(async () => (await stack.pods('kurl')).some(isPodReady) && stack.pods('kurl'));

    const logs = collectLogs();
    const input = { targets: ['registry', 'kubeletClient'] };
    const run = await stack.begin('rotateCerts', input);
    // One pod signs. The client's certificate is read twice: again once the lock is held.
    expect([(await run.result()).rotated, logs]).toEqual([input.targets, ['', '', '']]);
    const { 'registry.crt': cert, 'registry.key': key } = await readSecret(stack, 'kurl', 'registry-pki');
    expect([
      verifyLater(stack, cert, ca.cert),
      await handshake({ cert, key }, { ca: ca.cert }, 'registry.kurl.svc'),
    ]).toEqual(['cert: OK', 'hello']);
    const facts = ({ subject, subjectAltName, keyUsage, publicKey }) => [
      subject,
      subjectAltName,
      keyUsage,
      publicKey.asymmetricKeyType,
    ];
    expect(facts(new X509Certificate(cert))).toEqual(facts(new X509Certificate(old.cert)));
    expect((await stack.pods('kurl')).filter(isPodReady).map((pod) => nameOf(pod) === nameOf(oldPod))).toEqual([false]);
    const client = await readSecret(stack, 'default', 'kubelet-client-cert');
    expect(client).toEqual({
      other: 'kept',
      'client.crt': cp1.read(`${PKI}/apiserver-kubelet-client.crt`),
      'client.key': cp1.read(`${PKI}/apiserver-kubelet-client.key`),
    });
    const seen = textOf(await stack.history(run)) + worker.stderr;
    for (const trace of [key, ca.key, client['client.key']].flatMap(tracesOf)) expect(seen).not.toContain(trace);

    expect((await stack.run('rotateCerts', input)).rotated).toEqual([]);
  });
});

it("installKarpenter reads the join details from a worker's RKE2 config, and shows them nowhere", async () => {
  const dropIns = w1.path('/etc/rancher/rke2/config.yaml.d');
  mkdirSync(dropIns, { recursive: true });
  const [server, token] = ['https://198.51.100.7:9345', 'K10abcdef::node:the-agents-own-token'];
  writeFileSync(
    `${dropIns}/50-rancher.yaml`,
    JSON.stringify({ server, token: 'outdated', 'node-label': ['a=b'] }, null, 2),
    { mode: 0o600 },
  );
  writeFileSync(`${dropIns}/99-ours.yml`, `\uFEFFtoken: "${token}"\r\n`, { mode: 0o600 });
  await installKarpenterKinds(stack);
  const controller = playKarpenter(stack);
  const logs = collectLogs();
  const { join, ...input } = karpenterInput(stack, { values: { image: BUSYBOX } });
  const run = await stack.begin('installKarpenter', input);
  expect([(await run.result()).warnings, logs]).toEqual([[expect.stringContaining('Plan')], ['']]);
  await controller.stop();
  expect(await readSecret(stack, 'smart-scaler', 'karpenter')).toMatchObject({ server, token });
  const seen = textOf(await stack.history(run)) + worker.stderr;
  for (const form of [server, token].flatMap(formsOf)) expect(seen).not.toContain(form);
});

describe('the endpoint', () => {
  let quiet;
  const KUBELET_CONF = '/etc/kubernetes/kubelet.conf';
  const restarts = (node) =>
    existsSync(node.path('/run/kubelet.restarts')) ? node.read('/run/kubelet.restarts').trim().split('\n').length : 0;
  const renewal = async (name) =>
    (await stack.kube.find(Leases, { namespace: 'kube-node-lease', name })).spec.renewTime;

  it('gets HAProxy on every live node, over a foreign config only when told to', async () => {
    await stack.kube.create(Nodes, { metadata: { name: 'dead' } });
    writeFileSync(cp1.path('/etc/haproxy/haproxy.cfg'), 'theirs');
    expect((await stack.failureOf('reconcileInternalLoadBalancer')).message).toContain(
      '/etc/haproxy/haproxy.cfg on cp1 is not managed by Slipway',
    );
    const run = await stack.begin('reconcileInternalLoadBalancer', { takeOver: true });
    expect(await failureOf(run)).toMatchObject({
      reason: 'WorkLeft',
      message: expect.stringContaining('Skipped dead'),
    });
    expect((await run.status()).counts).toMatchObject({ configured: 3, skipped: 1 });
    await stack.kube.delete(Nodes, await stack.node('dead'));
    expect(cp1.read('/etc/haproxy/haproxy.cfg.before-slipway')).toBe('theirs');
    stack.proxy.reset();
    expect(await stack.run('reconcileInternalLoadBalancer')).toMatchObject({
      server: LOCAL,
      balancedNodes: 3,
      counts: { unchanged: 3 },
      backends: [cp1, cp2].map(({ address }) => `${address}:6443`),
    });
    const env = { ...stack.env, KUBECONFIG: stack.kubeconfigOf('reconcileInternalLoadBalancer') };
    expect(await slipway(['reconcile-internal-load-balancer'], { env }).done).toMatchObject({ code: 0 });
    expect(stack.proxy.writes()).toEqual([]);
  });

  async function openQuietWatch() {
    const url = `${LOCAL}/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0&timeoutSeconds=3600&fieldSelector=metadata.name=quiet`;
    const curl = ['curl', '-vsN', '--http1.1', '--noproxy', '*', '--cacert', stack.plane.pki('ca.crt')];
    const authorization = `Authorization: Bearer ${stack.tokens.admin}`;
    const job = w1.launchInNetwork([...curl, '-H', authorization, url]);
    await job.says('200 OK');
    return { job, since: Date.now() };
  }

  it('keeps its config when the new one is not accepted, and reloads without a restart', async () => {
    quiet = await openQuietWatch();
    const [config, before] = [cp1.read('/etc/haproxy/haproxy.cfg'), await containers()];
    const failure = await stack.failureOf('reconcileInternalLoadBalancer', { image: BUSYBOX, apiServerPort: 1 });
    expect([failure.reason, cp1.read('/etc/haproxy/haproxy.cfg')]).toEqual(['HostTaskFailed', config]);
    expect([
      (await stack.run('reconcileInternalLoadBalancer', { rewrite: true })).counts.configured,
      await containers(),
    ]).toEqual([3, before]);
  });

  it.each(['cp2', 'w1'])('of %s stays as it is when the address is wrong', async (name) => {
    const node = stack.plane.nodes[name];
    const before = node.read(KUBELET_CONF);
    // The server answers there, but its certificate lacks that address.
    const server = name === 'w1' ? `https://${w1.address}:10250` : 'https://127.0.0.2:6443';
    const { reason, message } = await stack.failureOf('setKubeconfigServer', { nodes: [name], server });
    expect([reason, message, node.read(KUBELET_CONF), restarts(node)]).toEqual([
      'ProbeFailed',
      expect.stringContaining('certificate'),
      before,
      0,
    ]);
  });

  it("is probed under its kubeconfig's name for the server", async () => {
    const before = w1.read(KUBELET_CONF);
    writeFileSync(w1.path(KUBELET_CONF), before.replace(/^( *)server: /m, '$1tls-server-name: wrong.example\n$&'));
    const failure = await stack.failureOf('setKubeconfigServer', { nodes: ['w1'], server: LOCAL });
    writeFileSync(w1.path(KUBELET_CONF), before);
    expect([failure.reason, failure.message]).toEqual(['ProbeFailed', expect.stringContaining('wrong.example')]);
  });

  it('is rolled back when the address fails after the probe', async () => {
    const before = w1.read(KUBELET_CONF);
    const relay = createServer((socket) => {
      if (w1.read(KUBELET_CONF) !== before) return socket.destroy();
      const upstream = connectTcp(6443, cp1.address);
      for (const end of [socket, upstream]) end.on('error', () => {});
      socket.pipe(upstream).pipe(socket);
    });
    await once(relay.listen(0, BRIDGE), 'listening');
    const server = `https://${BRIDGE}:${relay.address().port}`;
    const failure = await stack.failureOf('setKubeconfigServer', { nodes: ['w1'], server, rollbackAfter: '5s' });
    relay.close();
    expect([failure.reason, w1.read(KUBELET_CONF), restarts(w1)]).toEqual(['RolledBack', before, 2]);
  });

  it('moves to the balancer once, and leaves a kubelet that uses its own API server', async () => {
    await stack.kube.create(Nodes, { metadata: { name: 'dead' } });
    const input = { nodes: ['cp1', 'cp2', 'w1', 'dead'], server: LOCAL };
    // The first attempt takes cp2 for dead, and ends after the last node, with its progress saved.
    // The second must go back to cp2.
    const isNodeList = ({ url }) => url.startsWith('/api/v1/nodes?') && !url.includes('watch');
    stack.proxy.inject(isNodeList, withSilentNode(stack, 'cp2'), 1);
    const end = stack.proxy.inject(({ url }) => url.includes('/configmaps'), hang, 1);
    const run = await stack.begin('setKubeconfigServer', input);
    await expect.poll(() => end.hits, { timeout: 90_000 }).toBe(1);
    expect([cp2, w1].map(restarts)).toEqual([0, 3]);
    await worker.kill('SIGTERM');
    worker = await stack.startWorker();
    expect((await failureOf(run)).message).toContain('dead may still use the old address');
    expect(await run.status()).toMatchObject({
      counts: { configured: 3, skipped: 1 },
      warnings: expect.arrayContaining(
        ["cp1 keeps using its own node's API server", 'kube-system/kubeadm-config'].map((words) =>
          expect.stringContaining(words),
        ),
      ),
    });
    const moved = (node, file) => node.read(`/etc/kubernetes/${file}.conf`).includes(`server: ${LOCAL}\n`);
    expect([
      moved(cp1, 'kubelet'),
      moved(cp1, 'super-admin'),
      moved(cp2, 'admin'),
      moved(cp2, 'kubelet'),
      moved(w1, 'kubelet'),
    ]).toEqual([false, true, true, true, true]);

    const some = { ...input, nodes: ['w1'], updateConfigMaps: true };
    expect((await stack.failureOf('setKubeconfigServer', some)).reason).toBe('NodesLeftOut');
    await stack.kube.delete(Nodes, await stack.node('dead'));
    const all = { ...input, nodes: ['cp1', 'cp2', 'w1'], updateConfigMaps: true };
    const join = () => stack.kube.create(Nodes, { metadata: { name: 'late' } });
    stack.proxy.inject(writeTo('/pods'), before(join), 1);
    expect((await stack.failureOf('setKubeconfigServer', all)).message).toContain('late joined during the run');
    await stack.kube.delete(Nodes, await stack.node('late'));
    const { changes } = await stack.run('setKubeconfigServer', all);
    const { data } = await stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'kubeadm-config' });
    expect([changes.map(({ name }) => name), [cp1, cp2, w1].map(restarts), data.ClusterConfiguration]).toEqual([
      ['kubeadm-config'],
      [0, 1, 3],
      expect.stringContaining('controlPlaneEndpoint: "127.0.0.1:6444"'),
    ]);
  });

  it.each([
    [{ port: 7444 }, 'PortInUse'],
    [{ apiServerPort: 1 }, 'ProbeFailed'],
  ])('is not cut off by %j', async (input, reason) => {
    const configs = () => [cp1, cp2, w1].map((node) => node.read('/etc/haproxy/haproxy.cfg'));
    const before = configs();
    expect([(await stack.failureOf('reconcileInternalLoadBalancer', input)).reason, configs()]).toEqual([
      reason,
      before,
    ]);
  });

  it('has not cut a watch that stayed quiet through all that', async () => {
    // ekco's config cuts one after 20 s.
    await sleep(Math.max(0, quiet.since + 30_000 - Date.now()));
    await stack.kube.create(ConfigMaps, { metadata: { namespace: 'default', name: 'quiet' } });
    await expect.poll(() => quiet.job.stdout).toContain('"ADDED"');
  });

  it('keeps a kubelet connected while a backend dies', async () => {
    // New connections alternate between the backends, so of two restarts one would meet the dead one.
    await cp2.stop();
    for (let restart = 0; restart < 2; restart++) {
      await w1.run('systemctl', 'restart', 'kubelet');
      const last = await renewal('w1');
      await expect.poll(() => renewal('w1')).not.toBe(last);
    }
    await stack.addPod('after', 'w1', { container: { image: BUSYBOX } });
    await expect.poll(async () => (await stack.pods('default')).some(isPodReady)).toBe(true);
  });
});

it('rotates the one control-plane node that is left, through the absence of its API, and logs no key', async () => {
  await stack.kube.delete(Nodes, await stack.node('cp2'));
  const [before, oldKey] = [await containers(), cp1.read(`${PKI}/apiserver.key`)];
  const logs = collectLogs();
  const { changes } = await stack.run('rotateCerts', { targets: ['controlPlane'], renewNow: true });
  const after = await containers();
  const restarted = Object.keys(after).filter((name) => name.endsWith('-cp1') && after[name] !== before[name]);
  expect([
    changes.map(({ name }) => name),
    restarted.sort(),
    (await servedCertificate(stack, cp1)).serialNumber,
  ]).toEqual([
    ['cp1'],
    ['etcd-cp1', 'kube-apiserver-cp1', 'kube-controller-manager-cp1', 'kube-scheduler-cp1'],
    new X509Certificate(cp1.read(`${PKI}/apiserver.crt`)).serialNumber,
  ]);
  expect(logs.length).toBeGreaterThan(2);
  const keys = [oldKey, cp1.read(`${PKI}/apiserver.key`), cp1.read(`${PKI}/ca.key`)];
  for (const trace of ['PRIVATE KEY', ...keys.flatMap(tracesOf)]) expect(logs.join()).not.toContain(trace);
});
