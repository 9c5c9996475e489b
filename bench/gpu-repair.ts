import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { TIMINGS } from '../src/activities/runtime/timings.js';
import { Nodes } from '../src/kube/objects.js';
import { foreignPlugin } from '../test/support/plugins.js';
import { until } from '../test/support/processes.js';
import { addGpuNodes, raiseXid } from '../test/support/repair.js';
import { GPU_LABEL } from '../test/support/stack.js';
import { repeat, timed } from './measure.js';
import { shell } from './peers.js';

const FAULT_FOR_SECONDS = 3;

/** From the run's start, so its first look counts against it. */
async function cordonDelay(stack) {
  await stack.reset();
  await addGpuNodes(stack, 'abcdefghij');
  await raiseXid(stack, 'a', 79);
  const start = Date.now();
  await stack.begin('repairGpu', { faultFor: `${FAULT_FOR_SECONDS}s` });
  await until(() => stack.isCordoned('a'), 'the cordon', 30_000, 20);
  return (Date.now() - start) / 1000 - FAULT_FOR_SECONDS;
}

export async function gpuRepair(stack, report) {
  await stack.startWorker();
  report('The end of faultFor, to the cordon', await repeat(5, () => cordonDelay(stack)), 2);

  await stack.reset();
  const nodes = Array.from({ length: 1000 }, (_, index) => ({
    name: `gpu-${index}`,
    labels: GPU_LABEL,
    machine: { gpus: 8 },
  }));
  await pMap(nodes, (node) => stack.kubelet.addNode(node), { concurrency: 16 });
  await stack.apply(foreignPlugin());
  const working = () => stack.kube.list({ kind: Nodes, keep: ({ status }) => status.allocatable['nvidia.com/gpu'] });
  await until(async () => (await working()).length === nodes.length, 'the GPUs', 300_000, 3000);
  // The first pass records the counts, once the plugins are no longer new.
  await sleep(TIMINGS.kubeletTurnMs + 1000);
  await stack.run('repairGpu');

  const peer = await repeat(3, () =>
    timed(() => shell('kubectl get nodes,pods -A -o json', stack.kubeconfigOf('admin'))),
  );
  stack.proxy.reset();
  const samples = await repeat(3, () => timed(() => stack.run('repairGpu')));
  if (stack.proxy.writes().length > 0) throw new Error(`A healthy cluster got ${stack.proxy.writes()[0]}`);
  report('A pass over 1,000 healthy GPU nodes, with no write', samples, 5, {
    peers: { 'kubectl, only fetching': peer },
  });
}
