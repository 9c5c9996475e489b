import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { nameOf, Nodes } from '../src/kube/objects.js';
import { until } from '../test/support/processes.js';
import { addRealisticNodes, nodeName } from './big-cluster.js';
import { median, peakMb, profiled, repeat } from './measure.js';
import { ansible, shell } from './peers.js';

const TAINT = { key: 'starting', effect: 'NoSchedule' };
const [LIMIT, KUBECTL, SERIAL] = ['bare guarded patches', 'kubectl', 'a serial get and update'];
const LINUX = 'kubernetes.io/os=linux';

const isTainted = ({ spec }) => Boolean(spec.taints?.some(({ key }) => key === TAINT.key));
const [TAINTED, PLAIN] = [{ spec: { taints: [TAINT] } }, { spec: { taints: null } }];
const EDITS = {
  untaint: {
    input: { taints: [TAINT.key] },
    kubectl: `taint nodes --all ${TAINT.key}-`,
    patches: [TAINTED, PLAIN],
    isDone: (node) => !isTainted(node),
  },
  taint: {
    input: { nodeSelector: LINUX, taints: [`${TAINT.key}:${TAINT.effect}`] },
    kubectl: `taint nodes -l ${LINUX} ${TAINT.key}:${TAINT.effect}`,
    patches: [PLAIN, TAINTED],
    isDone: isTainted,
  },
  label: {
    input: { nodeSelector: LINUX, set: { pool: 'new' } },
    kubectl: `label nodes -l ${LINUX} pool=new`,
    patches: [null, 'new'].map((pool) => ({ metadata: { labels: { pool } } })),
    isDone: ({ metadata }) => metadata.labels.pool === 'new',
  },
  cordon: {
    input: { nodeSelector: LINUX },
    kubectl: `cordon -l ${LINUX}`,
    patches: [{ metadata: { annotations: null }, spec: { unschedulable: null } }, { spec: { unschedulable: true } }],
    isDone: ({ spec }) => spec.unschedulable,
  },
};

const namesUpTo = (count) => Array.from({ length: count }, (_, index) => nodeName(index));

/** Everyone talks to the API server directly, since the proxy would set the pace. */
function waysToEdit(stack, workflow, count) {
  const { kube } = stack;
  const { kubeconfig } = stack.plane;
  const { input, kubectl, patches } = EDITS[workflow];
  const task = { 'kubernetes.core.k8s_taint': { state: 'absent', name: '{{ item }}', taints: [TAINT] } };
  return {
    Slipway: () => stack.run(workflow, { cluster: { kubeconfig }, ...input, timeout: '10m' }),
    [KUBECTL]: () => shell(`kubectl ${kubectl}`, kubeconfig),
    [LIMIT]: async () =>
      pMap(await kube.list({ kind: Nodes }), ({ metadata }) => kube.patch(Nodes, metadata, patches[1]), {
        concurrency: 16,
      }),
    // These two only untaint.
    async [SERIAL]() {
      for (const name of namesUpTo(count)) {
        const node = await kube.find(Nodes, { name });
        await kube.replace(Nodes, { ...node, spec: { ...node.spec, taints: [] } });
      }
    },
    Ansible: () => ansible(stack, [{ ...task, loop: namesUpTo(count) }], kubeconfig),
  };
}

/** The node controller follows each cordon with a taint, which must not count against the next way. */
const lags = ({ spec }) =>
  Boolean(spec.unschedulable) !== Boolean(spec.taints?.some(({ key }) => key.endsWith('/unschedulable')));

async function undo({ kube }, workflow, count) {
  const settle = () =>
    until(async () => (await kube.list({ kind: Nodes, keep: lags })).length === 0, 'the taints', 600_000, 2000);
  await settle();
  await pMap(namesUpTo(count), (name) => kube.patch(Nodes, { name }, EDITS[workflow].patches[0]), { concurrency: 16 });
  await settle();
  await sleep(count);
}

/** `runs` says how often each way runs. The ways take turns. */
async function measure(stack, workflow, count, runs) {
  const ways = waysToEdit(stack, workflow, count);
  const samples = {};
  await repeat(Math.max(...Object.values(runs)), async (round) => {
    for (const [way] of Object.entries(runs).filter(([, times]) => round < times)) {
      await undo(stack, workflow, count);
      (samples[way] ??= []).push(await profiled(`${workflow} by ${way}, ${count} nodes`, ways[way]));
      const [left] = await stack.kube.list({ kind: Nodes, keep: (node) => !EDITS[workflow].isDone(node) });
      if (left) throw new Error(`${way} has left out ${nameOf(left)}`);
    }
  });
  const { Slipway: ours, ...peers } = samples;
  return { ours, peers };
}

export async function nodeEdits(stack, report) {
  const worker = await stack.startWorker();
  await addRealisticNodes(stack, 0, 20);
  const few = await measure(stack, 'untaint', 20, { Slipway: 3, Ansible: 1 });
  report('untaint, 20 nodes', few.ours, median(few.peers.Ansible) / 2, few);

  await addRealisticNodes(stack, 20, 1000);
  const some = {};
  for (const workflow of Object.keys(EDITS)) {
    // kubectl limits itself to five cordons a second.
    const runs = {
      Slipway: 3,
      [LIMIT]: 3,
      [KUBECTL]: workflow === 'cordon' ? 1 : 3,
      ...(workflow === 'untaint' && { [SERIAL]: 1 }),
    };
    const { ours, peers } = (some[workflow] = await measure(stack, workflow, 1000, runs));
    report(`${workflow}, 1,000 nodes`, ours, Math.max(median(peers[KUBECTL]) / 2, median(peers[LIMIT]) * 1.15), {
      peers,
    });
  }

  await undo(stack, 'cordon', 1000);
  await addRealisticNodes(stack, 1000, 5000);
  const many = await measure(stack, 'untaint', 5000, { Slipway: 2, [LIMIT]: 2, [KUBECTL]: 1 });
  report('untaint, 5,000 nodes', many.ours, median(many.peers[LIMIT]) * 1.3, many);
  report(
    'Its time for a node at 5,000, over that at 1,000',
    [median(many.ours) / median(some.untaint.ours) / 5],
    1.25,
    {
      unit: '×',
    },
  );
  report("The worker's peak memory", [peakMb(worker.pid)], 500, { unit: 'MB' });
}
