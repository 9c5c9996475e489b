// The sweep's scenarios on real nodes. Each `arrange` undoes on the hosts what the last run did there.
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { CephClusters } from '../../../src/activities/cluster/ceph/rook.js';
import { ConfigMaps, isPodReady, nameOf, Nodes } from '../../../src/kube/objects.js';
import { makePair, putSecret, putWorkload, readSecret, verifyLater } from '../certificates.js';
import { until } from '../processes.js';
import { BUSYBOX } from '../real-node/images.js';
import { containersOf, servedDays } from '../real-node/kubeadm-plane.js';
import { addPools, putRook, ROOK, ROOK_KINDS } from '../rook.js';

const KUBELET_CONF = '/etc/kubernetes/kubelet.conf';
const PKI = '/etc/kubernetes/pki';
const keepCluster = async () => {};
const hostsOf = (stack) => Object.values(stack.plane.nodes);

export const ON_KUBEADM = {
  checkCerts: { clear: keepCluster, arrange: () => ({}) },
  'rotateCerts, of the registry': {
    workflow: 'rotateCerts',
    clear: keepCluster,
    slowTurn: 1,
    ignore: /^Deployment kurl/,
    async arrange(stack) {
      const { cp1 } = stack.plane.nodes;
      const ca = { cert: cp1.read(`${PKI}/ca.crt`), key: cp1.read(`${PKI}/ca.key`) };
      const { cert, key } = makePair(stack, '/CN=registry.kurl.svc', { ca, names: ['DNS:registry.kurl.svc'] });
      await stack.namespace('kurl');
      await putSecret(stack, 'kurl', 'registry-pki', { 'registry.crt': cert, 'registry.key': key });
      await putSecret(stack, 'default', 'kubelet-client-cert', { 'client.crt': '', 'client.key': '' });
      await putWorkload(stack, 'Deployment', 'kurl', 'registry', { image: BUSYBOX, nodeName: 'w1' });
      await until(async () => (await stack.pods('kurl')).filter(isPodReady).length === 1);
      this.oldPod = (await stack.pods('kurl')).filter(isPodReady).map(nameOf)[0];
      return { targets: ['registry', 'kubeletClient'] };
    },
    async facts(stack) {
      const { 'registry.crt': cert } = await readSecret(stack, 'kurl', 'registry-pki');
      return [
        verifyLater(stack, cert, stack.plane.nodes.cp1.read(`${PKI}/ca.crt`)),
        (await stack.pods('kurl')).map((pod) => nameOf(pod) === this.oldPod),
        await readSecret(stack, 'default', 'kubelet-client-cert'),
      ];
    },
  },
  reconcileInternalLoadBalancer: {
    clear: keepCluster,
    ignore: /^Node /,
    async arrange(stack) {
      for (const host of hostsOf(stack)) {
        for (const file of ['/etc/kubernetes/manifests/haproxy.yaml', '/etc/haproxy/haproxy.cfg'])
          rmSync(host.path(file), { force: true });
        await stack.kube.patch(
          Nodes,
          { name: host.name },
          { metadata: { annotations: { 'slipway.dev/haproxy': null } } },
        );
      }
      await until(async () => !(await stack.pods()).some((pod) => nameOf(pod).startsWith('haproxy')));
      return {};
    },
    facts: async (stack) => [
      hostsOf(stack).map((host) => host.read('/etc/haproxy/haproxy.cfg')),
      (await stack.kube.list({ kind: Nodes })).map(
        ({ metadata }) => metadata.annotations['slipway.dev/haproxy']?.split(' ')[0],
      ),
    ],
  },
  setKubeconfigServer: {
    clear: keepCluster,
    async arrange(stack) {
      const { w1, cp2 } = stack.plane.nodes;
      writeFileSync(w1.path(KUBELET_CONF), (this.original ??= w1.read(KUBELET_CONF)));
      rmSync(w1.path('/run/kubelet.restarts'), { force: true });
      return { nodes: ['w1'], server: `https://${cp2.address}:6443` };
    },
    facts({
      plane: {
        nodes: { w1 },
      },
    }) {
      const restarts = w1.read('/run/kubelet.restarts').trim().split('\n').length;
      return [w1.read(KUBELET_CONF), restarts, existsSync(w1.path('/etc/kubernetes/.slipway/repointing'))];
    },
  },
  'rotateCerts, of the control plane': {
    workflow: 'rotateCerts',
    clear: keepCluster,
    slowTurn: 2,
    async arrange(stack) {
      const { cp2 } = stack.plane.nodes;
      if (!this.hasRotated) await stack.run('rotateCerts', { targets: ['controlPlane'] });
      this.hasRotated = true;
      // One node's short-lived certificate comes back, so that the API stays up on the other.
      for (const file of ['apiserver.crt', 'apiserver.key'])
        writeFileSync(cp2.path(`${PKI}/${file}`), readFileSync(stack.plane.pki(file, 'cp2')));
      this.before = await containersOf(stack);
      return { targets: ['controlPlane'] };
    },
    async facts(stack) {
      const now = await containersOf(stack);
      return [
        await servedDays(stack, stack.plane.nodes.cp2),
        Object.keys(now).filter((name) => now[name] !== this.before[name]),
      ];
    },
  },
};

export function onCeph(ceph) {
  return {
    reconcileStorage: {
      kinds: ROOK_KINDS,
      clear: keepCluster,
      async arrange(stack) {
        await putRook(stack, CephClusters, ROOK, { mon: { count: 1 }, storage: { nodes: [{ name: 'a.example' }] } });
        await addPools(stack);
        await ceph.ceph('osd pool set device_health_metrics size 1 --yes-i-really-mean-it');
        return { nodeSelector: 'storage=yes', maxReplication: 2 };
      },
      facts: async () => (await ceph.ceph('osd dump')).pools.map(({ size, min_size }) => [size, min_size]),
    },
    'purgeNode, with an OSD': {
      workflow: 'purgeNode',
      kinds: ROOK_KINDS,
      clear: keepCluster,
      slowTurn: 3,
      async arrange(stack) {
        await ceph.ceph('osd pool set device_health_metrics size 2');
        // The last case's run may have been cancelled.
        if (await stack.node('node-lost')) await stack.run('purgeNode', { node: 'node-lost' });
        const record = await stack.kube.find(ConfigMaps, { namespace: 'kube-system', name: 'slipway-purged-nodes' });
        if (record) await stack.kube.delete(ConfigMaps, record);
        await ceph.addHost('lost', 1);
        const nodes = ['a', 'b', 'c', 'lost'].map((name) => ({ name: `${name}.example` }));
        await putRook(stack, CephClusters, ROOK, { mon: { count: 1 }, storage: { nodes } });
        await ceph.untilClean();
        await ceph.loseHost('lost');
        return { node: 'node-lost' };
      },
      facts: async () => [Object.keys(await ceph.osds()), await ceph.hosts(), await ceph.intactObjects('data')],
    },
  };
}
