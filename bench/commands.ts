// Each workflow that simulated nodes can serve, in an order that ends where it began.
import pMap from 'p-map';
import { kebabCase } from '../src/contracts/text.js';
import { isPodReady, Nodes, Pods } from '../src/kube/objects.js';
import { addKurlProxy } from '../test/support/certificates.js';
import { installKarpenterKinds, karpenterInput, playKarpenter, putPlan } from '../test/support/karpenter.js';
import { REBOOT } from '../test/support/maintenance.js';
import { slipway, until } from '../test/support/processes.js';
import { addPools, installRook } from '../test/support/rook.js';
import { GPU_LABEL } from '../test/support/stack.js';
import { addWorkload } from '../test/support/workloads.js';
import { profiled, timed } from './measure.js';

const POOLS = [
  { pool: 'train', gpus: 8 },
  { pool: 'serve', gpus: 1 },
  { pool: 'cpu', gpus: 0 },
];
const PODS_PER_NODE = 3;
const ALL = { nodeSelector: 'pool' };
const ONE = { nodes: ['train-0'] };
const STACK = { name: 'gpu', toolkit: false, dcgm: false, dcgmExporter: false };

/** A function in place of an input first arranges what the workflow needs. */
const WORKFLOWS = {
  waitForApi: {},
  deployDevicePlugin: { nodeSelector: GPU_LABEL },
  bringUp: {},
  diagnoseGpu: {},
  clusterStatus: {},
  fleetReport: {},
  verifyGpu: {},
  acceptNodes: { nodeSelector: GPU_LABEL, floors: { matmul: 600 } },
  repairGpu: {},
  maintainCluster: { deadNodes: {}, gpuRepair: {} },
  taint: { ...ALL, taints: ['starting:NoSchedule'] },
  untaint: { taints: ['starting'] },
  label: { ...ALL, set: { rack: 'a' } },
  cordon: ALL,
  uncordon: ALL,
  drain: ONE,
  returnNodes: ONE,
  maintainNodes: { ...ONE, action: REBOOT },
  clearNode: async (stack) => (await stack.addDeadNode('dead'), { node: 'dead', poweredOff: true }),
  purgeNode: { node: 'dead' },
  checkCerts: {},
  rotateCerts: async (stack) => (await addKurlProxy(stack), { targets: ['kurlProxy'] }),
  setReplication: async (stack) => (await addPools(stack), { level: 3 }),
  async installKarpenter(stack) {
    await putPlan(stack);
    const input = karpenterInput(stack);
    return { ...input, join: { ...input.join, server: 'https://10.0.0.1:9345' } };
  },
  excludeUpgrader: { settle: '1ms' },
  removeKarpenter: {},
  removeDevicePlugin: {},
  deployGpuStack: STACK,
  gpuStackStatus: { name: STACK.name },
  removeGpuStack: { name: STACK.name },
  uninstall: {},
};

async function command(stack, ...words) {
  const { code, stdout, stderr } = await slipway(words, { env: stack.env }).done;
  if (code !== 0) throw new Error(`slipway ${words.join(' ')} failed: ${stderr}${stdout}`);
}

const WAYS = {
  client: (stack, workflow, input) => stack.run(workflow, input),
  'command line': (stack, workflow, input) =>
    command(stack, kebabCase(workflow), '--file', stack.file('input.json', JSON.stringify(input))),
};

async function growTo(stack, count) {
  const have = (await stack.kube.list({ kind: Nodes })).length;
  function add(index) {
    const { pool, gpus } = POOLS[index % POOLS.length];
    const labels = { pool, 'topology.kubernetes.io/zone': `z${index % 7}`, ...(gpus > 0 && GPU_LABEL) };
    return stack.kubelet.addNode({ name: `${pool}-${index}`, labels, machine: { gpus } });
  }
  await pMap([...Array(count).keys()].slice(have), add, { concurrency: 16 });
  await addWorkload(stack, `web-${count}`, PODS_PER_NODE * (count - have));
  const isSettled = async () => (await stack.kube.list({ kind: Pods, namespace: 'default' })).every(isPodReady);
  await until(isSettled, 'the pods', 300_000, 2000);
}

async function timeWorkflows(stack, way, size) {
  const { kubeconfig } = stack.plane;
  const seconds = {};
  for (const [workflow, given] of Object.entries(WORKFLOWS)) {
    const input = { cluster: { kubeconfig }, ...(typeof given === 'function' ? await given(stack) : given) };
    seconds[workflow] = await profiled(`${workflow}, ${size} nodes, ${way}`, () => WAYS[way](stack, workflow, input));
  }
  await stack.run('label', { ...ALL, remove: ['rack'] });
  return seconds;
}

export async function commands(stack, report) {
  await Promise.all([stack.startWorker(), stack.namespace('smart-scaler'), installKarpenterKinds(stack)]);
  await installRook(stack);
  const karpenter = playKarpenter(stack);
  try {
    for (const size of [3, 1000]) {
      await growTo(stack, size);
      for (const way of Object.keys(WAYS))
        for (const [workflow, seconds] of Object.entries(await timeWorkflows(stack, way, size)))
          report(`${workflow}, ${size} nodes, ${way}`, [seconds]);
    }
  } finally {
    await karpenter.stop();
  }
  const { id } = stack.runs.at(-1);
  for (const words of [
    ['list'],
    ['status', id],
    ['watch', id],
    ['schedule', 'list'],
    ['rbac', 'bringUp'],
    ['schema', 'bring-up'],
    ['images'],
  ])
    report(`slipway ${words.filter((word) => word !== id).join(' ')}`, [await timed(() => command(stack, ...words))]);
}
