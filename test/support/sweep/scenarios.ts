// The sweep's scenarios on simulated nodes.
import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Modules } from '../../../src/activities/cluster/gpus/stack/components.js';
import { NodePools } from '../../../src/activities/cluster/karpenter/kinds.js';
import { Prometheuses } from '../../../src/activities/upkeep/monitoring.js';
import { Budgets, ConfigMaps, DaemonSets, isPodReady, Pods, Secrets } from '../../../src/kube/objects.js';
import { addContour, addKurlProxy, contourHandshake, readSecret, verifyLater } from '../certificates.js';
import { addDraNode, DRA_KINDS } from '../dra.js';
import { KARPENTER_KINDS, karpenterInput, putPlan } from '../karpenter.js';
import { driverOf } from '../kmm.js';
import { addJob, finishJob, rebootsOf } from '../maintenance.js';
import { until } from '../processes.js';
import { addGpuNodes, raiseXid } from '../repair.js';
import { addPools, ROOK_KINDS } from '../rook.js';
import { AMD_LABEL, blocked, GPU_LABEL } from '../stack.js';
import { addWorkload, ReplicaSets } from '../workloads.js';

const LEAN_STACK = { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false };
const GPU_STACK = { name: 'gpu', toolkit: { settle: '1s' } };
/** An input without this field would keep what another run has set. */
const WHOLE_GPUS = { timeSlicing: null };
const KUBEADM_CONFIG = { namespace: 'kube-system', name: 'kubeadm-config' };
const KARPENTER = {
  kinds: KARPENTER_KINDS,
  // A killed Helm costs a revision, and the pod comes when its controller has time.
  ignore: /sh\.helm\.release|^Pod smart-scaler/,
  recovery: /^DELETE secrets\/sh\.helm\.release/,
  async facts(stack) {
    const revisions = await stack.kube.list({
      kind: Secrets,
      labelSelector: 'owner=helm,status notin (superseded,failed)',
    });
    return revisions.map(({ metadata }) => metadata.labels.status);
  },
};

const addNodes = (stack, names, options) => Promise.all(names.map((name) => stack.addNode(name, options)));
const afterRun = (workflow, input, next) => async (stack) => {
  await addNodes(stack, ['a', 'b'], { labels: GPU_LABEL });
  await stack.run(workflow, input);
  return next;
};
const onTwoNodes = (input) => async (stack) => {
  await addNodes(stack, ['a', 'b'], { labels: GPU_LABEL, taints: ['starting:NoSchedule', 'kept:PreferNoSchedule'] });
  return { nodes: ['a', 'b'], ...input };
};

const withXid = (xid) => async (stack) => {
  // With MIG no count is recorded, which a second run would otherwise do.
  await addGpuNodes(stack, 'a', { gpus: 2, bootMs: 700 }, { migStrategy: 'single' });
  await raiseXid(stack, 'a', xid);
  return { faultFor: '500ms' };
};

async function withWorkload(stack) {
  await stack.addNode('a');
  await addWorkload(stack, 'web', 2);
  await stack.addNode('b');
}

async function withStuckPod(stack, node) {
  const pod = await stack.addPod('stuck', node, { tolerations: [{ operator: 'Exists' }] });
  await stack.kube.delete(Pods, pod, { gracePeriodSeconds: 1 });
  await until(
    async () => Date.now() > Date.parse((await stack.kube.find(Pods, pod.metadata)).metadata.deletionTimestamp) + 1000,
  );
}

async function withPlan(stack) {
  await stack.addNode('cp', { labels: { 'node-role.kubernetes.io/control-plane': 'true' } });
  await putPlan(stack);
  return karpenterInput(stack);
}

async function contourFacts(stack) {
  const { 'tls.crt': leaf, 'ca.crt': cas } = await readSecret(stack, 'projectcontour', 'envoycert');
  return [await contourHandshake(stack), cas.match(/BEGIN/g).length, verifyLater(stack, leaf, cas)];
}

async function proxyFacts(stack) {
  const { 'tls.crt': cert } = await readSecret(stack, 'default', 'kotsadm-tls');
  return verifyLater(stack, cert, cert);
}

export const SIMULATED = {
  bringUp: {
    arrange: async (stack) => (await stack.addControlPlaneNode('cp'), { devicePlugin: WHOLE_GPUS, verify: {} }),
  },
  deployDevicePlugin: {
    arrange: afterRun('deployDevicePlugin', {}, { version: 'v0.17.4', timeSlicing: { replicas: 2 } }),
  },
  removeDevicePlugin: { arrange: afterRun('deployDevicePlugin', { timeSlicing: { replicas: 2 } }, {}) },
  verifyGpu: { arrange: afterRun('deployDevicePlugin', {}, {}) },
  'bringUp, with DRA beside a plugin': {
    workflow: 'bringUp',
    kinds: DRA_KINDS,
    async arrange(stack) {
      await Promise.all([
        addDraNode(stack, 'a', { taints: ['starting:NoSchedule'] }),
        stack.addNode('b', { labels: GPU_LABEL }),
      ]);
      return {
        devicePlugin: { ...WHOLE_GPUS, minNodes: 2 },
        verify: {},
        untaint: { taints: ['starting'], onlyGpuReady: true },
      };
    },
  },
  "deployDevicePlugin, AMD's": {
    workflow: 'deployDevicePlugin',
    async arrange(stack) {
      await addNodes(stack, ['a', 'b'], { isAmd: true, labels: AMD_LABEL });
      await stack.run('deployDevicePlugin', { version: '1.31.0.9', minNodes: 2 });
      return { version: '1.31.0.10' };
    },
  },
  deployGpuStack: { arrange: async (stack) => (await stack.addNode('a', { labels: GPU_LABEL }), GPU_STACK) },
  'deployGpuStack, changing one': {
    workflow: 'deployGpuStack',
    arrange: afterRun('deployGpuStack', GPU_STACK, {
      ...GPU_STACK,
      dcgmExporter: false,
      toolkit: { settle: '1s', image: 'toolkit:new' },
    }),
  },
  reconcileGpuStack: {
    async arrange(stack) {
      const input = await afterRun('deployGpuStack', GPU_STACK, { name: 'gpu' })(stack);
      await stack.kube.delete(
        DaemonSets,
        await stack.kube.find(DaemonSets, { namespace: 'kube-system', name: 'gpu-dcgm' }),
      );
      return input;
    },
    async finish(run, stack) {
      await blocked(run, 'Change').catch(() => run.result());
      const status = await run.status();
      await stack.client.workflow
        .getHandle(run.id)
        .terminate()
        .catch(() => run.result());
      return status;
    },
  },
  removeGpuStack: { arrange: afterRun('deployGpuStack', GPU_STACK, { name: 'gpu' }) },
  untaint: { arrange: onTwoNodes({ taints: ['starting'] }) },
  taint: { arrange: onTwoNodes({ taints: ['gpu=yes:NoSchedule', 'starting-'] }) },
  label: { arrange: onTwoNodes({ set: { pool: 'gpu' }, remove: Object.keys(GPU_LABEL) }) },
  cordon: { arrange: onTwoNodes() },
  uncordon: { arrange: afterRun('cordon', { nodes: ['a', 'b'] }, { nodes: ['a', 'b'] }) },
  drain: {
    kinds: [ReplicaSets, Budgets],
    arrange: async (stack) => (await withWorkload(stack), { nodes: ['a'] }),
    afterCancel: async (stack) => expect((await stack.node('a')).spec.unschedulable, 'the cordon').toBeUndefined(),
  },
  // A cancelled run is run again, and then only the sentinel keeps a node from a second reboot.
  maintainNodes: {
    kinds: [ReplicaSets],
    async arrange(stack) {
      await stack.addNode('a', { requiresReboot: true, bootMs: 700 });
      await addWorkload(stack, 'web', 1);
      await stack.addNode('b');
      return { nodes: ['a'], action: { reboot: { onlyIfRequired: true } } };
    },
    facts: (stack) => rebootsOf(stack.machines),
    afterCancel: async (stack) => expect(await stack.isCordoned('a'), 'the cordon').toBe(false),
  },
  'maintainNodes, with a job and a command': {
    workflow: 'maintainNodes',
    ignore: /^Pod default\/train/,
    async arrange(stack) {
      await addNodes(stack, ['a', 'b']);
      await addJob(stack, 'train', 'a');
      // It ends a moment after the cordon, however long the run takes to get there.
      void until(() => stack.isCordoned('a'), 'the cordon', 120_000)
        .then(() => sleep(700))
        .then(() => finishJob(stack, 'train'))
        .catch(() => {});
      return { nodes: ['a', 'b'], action: { run: { command: ['update'] } } };
    },
  },
  repairGpu: {
    arrange: withXid(79),
    facts: (stack) => rebootsOf(stack.machines),
  },
  acceptNodes: {
    async arrange(stack) {
      await addGpuNodes(stack, 'a');
      return { floors: { matmul: 600 } };
    },
  },
  uninstall: {
    async arrange(stack) {
      await addGpuNodes(stack, 'a', { gpus: 2, bootMs: 700 });
      await raiseXid(stack, 'a', 79);
      await stack.run('repairGpu', { faultFor: '500ms' });
      return {};
    },
  },
  returnNodes: {
    async arrange(stack) {
      await addGpuNodes(stack, 'a');
      await stack.setCordon('a', true);
      return { nodes: ['a'] };
    },
  },
  'repairGpu, of a harmless Xid': { workflow: 'repairGpu', arrange: withXid(69) },
  'deployGpuStack, upgrading the driver': {
    workflow: 'deployGpuStack',
    kinds: [Modules],
    slowTurn: 0,
    async arrange(stack) {
      const withDriver = (version) => ({ ...LEAN_STACK, driver: driverOf(version) });
      await stack.addNode('a', { labels: GPU_LABEL });
      await stack.run('deployGpuStack', withDriver('580.1'));
      // A proof outlasts a cancel, and waits this long for a plugin that someone has taken away.
      return { ...withDriver('590.1'), driverUpgrade: { timeout: '60s' } };
    },
  },
  clearNode: {
    async arrange(stack) {
      await stack.addDeadNode('dead');
      await withStuckPod(stack, 'dead');
      return { node: 'dead', stuckFor: '1s' };
    },
  },
  // It has no stuck pod: once the node is out of service, Kubernetes may delete that pod before Slipway does.
  'clearNode, of a machine that is off': {
    workflow: 'clearNode',
    arrange: async (stack) => (await stack.addDeadNode('dead'), { node: 'dead', poweredOff: true }),
  },
  purgeNode: { kinds: [ReplicaSets], arrange: async (stack) => (await withWorkload(stack), { node: 'a', drain: {} }) },
  'purgeNode, of a control plane': {
    workflow: 'purgeNode',
    async arrange(stack) {
      await Promise.all(['cp1', 'cp2'].map((name) => stack.addControlPlaneNode(name)));
      await stack.addDeadNode('cp3', 90, { 'node-role.kubernetes.io/control-plane': '' });
      const ClusterStatus =
        'apiEndpoints:\n  cp1:\n    advertiseAddress: 10.0.0.1\n  cp3:\n    advertiseAddress: 10.0.0.3\n';
      const metadata = { ...KUBEADM_CONFIG, labels: { 'app.kubernetes.io/managed-by': 'slipway' } };
      await stack.kube.create(ConfigMaps, {
        metadata,
        data: { ClusterConfiguration: 'etcd: {external: {}}', ClusterStatus },
      });
      return { node: 'cp3' };
    },
  },
  rotateCerts: {
    kinds: [Secrets],
    async arrange(stack) {
      await Promise.all([stack.addNode('a'), addContour(stack), addKurlProxy(stack)]);
      await until(async () => (await stack.pods('projectcontour')).some(isPodReady));
      return { targets: ['contour', 'kurlProxy'] };
    },
    facts: (stack) => Promise.all([contourFacts, proxyFacts].map((read) => read(stack).catch(() => 'unreadable'))),
    afterCancel: async (stack) => expect(await contourHandshake(stack)).toBe('hello'),
  },
  setReplication: { kinds: ROOK_KINDS, arrange: async (stack) => (await addPools(stack), { level: 3 }) },
  installKarpenter: { ...KARPENTER, arrange: withPlan },
  removeKarpenter: {
    ...KARPENTER,
    async arrange(stack) {
      await stack.run('installKarpenter', await withPlan(stack));
      expect(await stack.kube.list({ kind: NodePools })).toHaveLength(1);
      return {};
    },
  },
  excludeUpgrader: { ...KARPENTER, arrange: async (stack) => (await withPlan(stack), { settle: '1ms' }) },
  maintainCluster: {
    kinds: [Prometheuses, Secrets],
    async arrange(stack) {
      await Promise.all([addNodes(stack, ['a', 'b']), stack.addDeadNode('dead')]);
      await stack.addNode('new', { labels: GPU_LABEL, taints: ['starting:NoSchedule'] });
      await stack.kube.create(Prometheuses, { metadata: { namespace: 'monitoring', name: 'k8s' }, spec: {} });
      return { deadNodes: { purge: {} }, certs: {}, monitoring: {}, gpu: { taints: ['starting'] } };
    },
  },
  rollOut: {
    async arrange(stack) {
      await stack.addNode('a', { taints: ['starting:NoSchedule'] });
      return { workflow: 'untaint', input: { taints: ['starting'] }, clusters: stack.fleet(3) };
    },
  },
};
