// The workflows that only read, on the largest cluster that Kubernetes supports. No kubelet plays its nodes.
import pMap from 'p-map';
import { nameOf, Pods } from '../src/kube/objects.js';
import { foreignPlugin } from '../test/support/plugins.js';
import { until } from '../test/support/processes.js';
import { addRealisticNodes, nodeName } from './big-cluster.js';
import { median, peakMb, profiled, repeat } from './measure.js';
import { shell } from './peers.js';

const [NODES, PODS] = [5000, 50_000];
const OF_PLUGIN = 'kubectl get nodes,daemonsets -A -o json; kubectl get pods -n kube-system -o json';
/** What kubectl must fetch to know as much. */
const FETCHES = {
  clusterStatus: 'kubectl get nodes,daemonsets,pods -A -o json',
  diagnoseGpu: OF_PLUGIN,
  repairGpu: OF_PLUGIN,
  fleetReport:
    'kubectl get nodes --field-selector spec.unschedulable=true -o json; kubectl get configmaps -n kube-system -o json',
};

async function runPlugin(stack) {
  await stack.apply(foreignPlugin());
  const list = () => stack.kube.list({ kind: Pods, keep: ({ spec }) => spec.nodeName });
  await until(async () => (await list()).length === NODES, "the plugin's pods", 900_000, 10_000);
  const state = { running: { startedAt: new Date(Date.now() - 3_600_000).toISOString() } };
  function run(pod) {
    const [{ name, image }] = pod.spec.containers;
    const containerStatuses = [{ name, image, imageID: image, ready: true, restartCount: 0, state }];
    const status = { phase: 'Running', conditions: [{ type: 'Ready', status: 'True' }], containerStatuses };
    return stack.kube.patch(
      Pods,
      { namespace: 'kube-system', name: nameOf(pod) },
      { status },
      { subresource: 'status' },
    );
  }
  await pMap(await list(), async (pod) => void (await run(pod)), { concurrency: 16 });
}

/** Four of a node's nine pods hold a GPU. */
async function addWork(stack, index) {
  const env = Array.from({ length: 12 }, (_, n) => ({ name: `SETTING_${n}`, value: `value-${index}-${n}` }));
  const limits = { cpu: '4', memory: '16Gi', ...(index < 4 * NODES && { 'nvidia.com/gpu': '1' }) };
  const metadata = { labels: { app: `job-${index % 500}` } };
  await stack.addPod(`work-${index}`, nodeName(index % NODES), { metadata, container: { env, resources: { limits } } });
}

export async function bigReads(stack, report) {
  await stack.kubelet.stop();
  await addRealisticNodes(stack, 0, NODES);
  await runPlugin(stack);
  await pMap(Array(PODS - NODES).keys(), (index) => addWork(stack, index), { concurrency: 16 });
  const { kubeconfig } = stack.plane;
  const worker = await stack.startWorker();
  const run = (workflow) => stack.run(workflow, { cluster: { kubeconfig } });
  // The first pass records each node's count.
  await profiled('The first repair pass', () => run('repairGpu'));
  const { gpus } = await run('clusterStatus');
  if (gpus.used !== 4 * NODES || gpus.total !== 8 * NODES) throw new Error(`Miscounted: ${JSON.stringify(gpus)}`);

  for (const [workflow, fetch] of Object.entries(FETCHES)) {
    const ours = await repeat(3, () => profiled(workflow, () => run(workflow)));
    const theirs = await repeat(1, () => profiled(fetch, () => shell(`(${fetch}) >/dev/null`, kubeconfig)));
    report(`${workflow}, 5,000 nodes with 50,000 pods`, ours, median(theirs), {
      peers: { 'kubectl, only fetching': theirs },
    });
  }
  report("The worker's peak memory", [peakMb(worker.pid)], 500, { unit: 'MB' });
}
