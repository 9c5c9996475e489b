import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { connect as connectTls } from 'node:tls';
import which from 'which';
import { parse, stringify } from 'yaml';
import { ServiceAccounts } from '../../../src/activities/cluster/gpus/stack/components.js';
import { HAPROXY_IMAGE } from '../../../src/contracts/endpoint.js';
import { isPodReady, nameOf, Nodes } from '../../../src/kube/objects.js';
import { findProgram } from '../../../src/programs/find.js';
import { KUBERNETES_VERSION } from '../../../src/programs/pins.js';
import { Observer } from '../observer.js';
import { until } from '../processes.js';
import { CONTROL_PLANE } from '../stack.js';
import { baseArchive, buildArchive } from './images.js';
import { BRIDGE, RealNode } from './real-node.js';

const API_VERSION = 'kubeadm.k8s.io/v1beta4';
const COMPONENTS = ['kube-apiserver', 'kube-controller-manager', 'kube-scheduler'];
const SHARED = ['ca', 'front-proxy-ca', 'etcd/ca']
  .flatMap((ca) => [`${ca}.crt`, `${ca}.key`])
  .concat('sa.key', 'sa.pub');

/** Only the waiting is cut, and what conda-forge's etcd 3.4 lacks. The text stays as kubeadm wrote it. */
function adapt(manifest, etcdHost) {
  return manifest
    .replace(
      /^.*--(feature-gates=InitialCorruptCheck|(experimental-)?watch-progress-notify|experimental-initial-corrupt).*\n/gm,
      '',
    )
    .replace(/path: \/(livez|readyz)\n/g, (line) => (manifest.includes('component: etcd') ? 'path: /health\n' : line))
    .replace('--etcd-servers=https://127.0.0.1', `--etcd-servers=https://${etcdHost}`)
    .replace(
      /(startupProbe:\n +failureThreshold:) \d+([^]*?)initialDelaySeconds: \d+\n( +)periodSeconds: \d+/,
      '$1 200$2initialDelaySeconds: 1\n$3periodSeconds: 1',
    )
    .replace(/^spec:\n/m, 'spec:\n  terminationGracePeriodSeconds: 2\n');
}

/**
 * A control plane in static pods on real nodes, from kubeadm's own PKI, kubeconfigs and manifests. `cp1` has the one
 * etcd member, `cp2` a second API server, and `w1` is a worker without kubectl. Their certificates last two days.
 */
export class KubeadmPlane {
  nodes = { cp1: new RealNode(), cp2: new RealNode(), w1: new RealNode() };
  host = this.nodes.cp1.address;
  port = 6443;
  /** Where the test itself can listen. */
  ownHost = BRIDGE;
  /** A kubelet takes a static pod that is put back again and again for one that crashes. */
  longestBackOff = '1s';

  static async prepare({ dir, apiServerFlags }) {
    const plane = Object.assign(new KubeadmPlane(), { dir, kubeadm: await findProgram('kubeadm') });
    for (const name of Object.keys(plane.nodes)) plane.#generate(name, apiServerFlags['token-auth-file']);
    plane.kubeconfig = join(dir, 'cp1/etc/kubernetes/super-admin.conf');
    plane.kube = new Observer(plane.kubeconfig);
    return plane;
  }

  pki(file, node = 'cp1') {
    return join(this.dir, node, 'etc/kubernetes/pki', file);
  }

  clusterConfiguration(more = {}) {
    return {
      apiVersion: API_VERSION,
      kind: 'ClusterConfiguration',
      kubernetesVersion: `v${KUBERNETES_VERSION}`,
      encryptionAlgorithm: 'ECDSA-P256',
      controlPlaneEndpoint: `${this.host}:6443`,
      etcd: { local: { imageTag: 'test', extraArgs: [{ name: 'unsafe-no-fsync', value: 'true' }] } },
      ...more,
    };
  }

  #generate(name, tokenFile) {
    const root = join(this.dir, name);
    mkdirSync(dirname(this.pki('etcd/ca.crt', name)), { recursive: true });
    if (name !== 'cp1') for (const file of SHARED) cpSync(this.pki(file), this.pki(file, name));
    const args = (flags) => Object.entries(flags).map(([name, value]) => ({ name, value }));
    const init = {
      apiVersion: API_VERSION,
      kind: 'InitConfiguration',
      localAPIEndpoint: { advertiseAddress: this.nodes[name].address },
      nodeRegistration: { name, criSocket: 'unix:///none' },
    };
    const cluster = this.clusterConfiguration({
      certificateValidityPeriod: '48h',
      apiServer: {
        certSANs: ['127.0.0.1', BRIDGE],
        extraArgs: args({ 'token-auth-file': '/etc/kubernetes/pki/tokens.csv' }),
      },
      controllerManager: { extraArgs: args({ 'node-monitor-grace-period': '1h' }) },
    });
    writeFileSync(join(root, 'kubeadm.yaml'), [init, cluster].map((one) => JSON.stringify(one)).join('\n---\n'));
    const phases = {
      cp1: ['certs all', 'kubeconfig all', 'control-plane all', 'etcd local'],
      cp2: [
        'certs all',
        ...['admin', 'kubelet', 'controller-manager', 'scheduler'].map((one) => `kubeconfig ${one}`),
        'control-plane all',
      ],
      w1: ['kubeconfig kubelet'],
    };
    for (const phase of phases[name])
      execFileSync(
        this.kubeadm,
        ['--rootfs', root, 'init', 'phase', ...phase.split(' '), '--config', '/kubeadm.yaml'],
        { stdio: 'pipe' },
      );
    cpSync(tokenFile, this.pki('tokens.csv', name));
  }

  #filesOf(name) {
    const etc = join(this.dir, name, 'etc');
    const paths = readdirSync(etc, { recursive: true }).filter((path) => statSync(join(etc, path)).isFile());
    const files = Object.fromEntries(paths.map((path) => [path, readFileSync(join(etc, path), 'utf8')]));
    for (const path of paths.filter((one) => one.includes('manifests'))) files[path] = adapt(files[path], this.host);
    // "kubeadm join" would have written the cluster's endpoint.
    files['kubernetes/kubelet.conf'] = files['kubernetes/kubelet.conf'].replace(this.nodes[name].address, this.host);
    if (name !== 'w1') return files;

    // As after a kubelet's first rotation: one file holds its certificate and key.
    const config = parse(files['kubernetes/kubelet.conf']);
    const pem = Object.values(config.users[0].user)
      .map((data) => Buffer.from(data, 'base64'))
      .join('');
    config.users[0].user = { 'client-certificate': '/etc/kubelet.pem', 'client-key': '/etc/kubelet.pem' };
    return { 'kubernetes/kubelet.conf': stringify(config, { lineWidth: 0 }), 'kubelet.pem': pem };
  }

  async start(stack) {
    const image = async (program, tag, others = {}) =>
      buildArchive(
        stack.dir,
        { [`registry.k8s.io/${program}:${tag}`]: {} },
        { programs: { [program]: await findProgram(program), ...others } },
      );
    const haproxy = buildArchive(stack.dir, { [HAPROXY_IMAGE]: {} }, { programs: { haproxy: which.sync('haproxy') } });
    const common = [baseArchive(stack.dir), haproxy];
    const plane = [
      ...common,
      await image('etcd', 'test', { etcdctl: await findProgram('etcdctl') }),
      ...(await Promise.all(COMPONENTS.map((one) => image(one, `v${KUBERNETES_VERSION}`)))),
    ];
    const tools = { kubeadm: this.kubeadm, kubectl: await findProgram('kubectl') };
    await Promise.all(
      Object.entries(this.nodes).map(([name, node]) =>
        node.start(stack, name, {
          etc: this.#filesOf(name),
          ...(name === 'w1' ? { archives: common } : { archives: plane, programs: tools }),
        }),
      ),
    );
    for (const name of ['cp1', 'cp2'])
      await this.kube.patch(Nodes, { name }, { metadata: { labels: { [CONTROL_PLANE]: '' } } });
    const rbac = 'rbac.authorization.k8s.io';
    await stack.apply({
      apiVersion: `${rbac}/v1`,
      kind: 'ClusterRoleBinding',
      metadata: { name: 'kubeadm:cluster-admins' },
      roleRef: { apiGroup: rbac, kind: 'ClusterRole', name: 'cluster-admin' },
      subjects: [
        { kind: 'Group', name: 'kubeadm:cluster-admins' },
        { kind: 'User', name: 'kube-apiserver-kubelet-client' },
      ],
    });
    await stack.apply({
      apiVersion: 'v1',
      kind: 'ConfigMap',
      metadata: { namespace: 'kube-system', name: 'kubeadm-config' },
      data: { ClusterConfiguration: stringify(this.clusterConfiguration()) },
    });
    await until(
      async () => (await stack.pods('kube-system')).filter(isPodReady).length === 7,
      'the static pods',
      120_000,
      300,
    );
    await until(() => this.kube.find(ServiceAccounts, { namespace: 'kube-system', name: 'default' }));
  }

  async stop() {
    this.kube.close();
    await Promise.all(Object.values(this.nodes).map((node) => node.stop()));
  }
}

export async function containersOf(stack) {
  const pods = await stack.pods('kube-system');
  return Object.fromEntries(pods.map((pod) => [nameOf(pod), pod.status.containerStatuses?.[0]?.containerID]));
}

/** The certificate that a node's API server shows now. */
export async function servedCertificate({ plane }, { address }) {
  const socket = connectTls({ host: address, port: 6443, ca: readFileSync(plane.pki('ca.crt')) });
  await once(socket, 'secureConnect');
  const certificate = socket.getPeerX509Certificate();
  socket.destroy();
  return certificate;
}

export async function servedDays(stack, node) {
  const { validTo } = await servedCertificate(stack, node);
  return Math.round((Date.parse(validTo) - Date.now()) / 86_400_000);
}
