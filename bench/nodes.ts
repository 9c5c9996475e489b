import { setTimeout as sleep } from 'node:timers/promises';
import { Services } from '../src/activities/cluster/gpus/stack/components.js';
import { Budgets, DaemonSets } from '../src/kube/objects.js';
import { until } from '../test/support/processes.js';
import { writeTo } from '../test/support/proxy.js';
import { GPU_LABEL, says } from '../test/support/stack.js';
import { addWorkload, podsOn, ReplicaSets, setBudget } from '../test/support/workloads.js';
import { median, repeat, timed } from './measure.js';
import { shell } from './peers.js';

export async function drain(stack, report) {
  await stack.startWorker();
  const drainers = {
    Slipway: () => stack.run('drain', { nodes: ['a'] }),
    kubectl: () => shell('kubectl drain a', stack.kubeconfigOf('admin')),
  };
  async function both(times, pods, measure) {
    const samples = {};
    for (const [name, drainer] of Object.entries(drainers)) {
      samples[name] = await repeat(times, async (index) => {
        await stack.addNode('a');
        await addWorkload(stack, 'web', pods);
        const seconds = await measure(drainer, (index + 0.5) / times);
        if ((await podsOn(stack, 'a')).length > 0) throw new Error(`${name} left pods`);
        await stack.reset([ReplicaSets, Budgets]);
        return seconds;
      });
    }
    return [samples.Slipway, { peers: { 'kubectl drain': samples.kubectl } }];
  }

  const [full, beside] = await both(3, 100, timed);
  report('Drain 100 pods', full, median(beside.peers['kubectl drain']), beside);

  const [freed, alongside] = await both(5, 1, async (drainer, phase) => {
    await setBudget(stack, 'web', 1);
    const drained = drainer();
    await until(() => stack.proxy.requests.some(writeTo('/eviction')));
    await sleep(200 + phase * 4500);
    const seconds = await timed(async () => {
      await setBudget(stack, 'web', 0);
      await until(async () => (await podsOn(stack, 'a')).length === 0);
    });
    await drained;
    return seconds;
  });
  report("A freed budget to its pod's end", freed, 1, alongside);
}

export async function repair(stack, report) {
  await stack.startWorker();
  await stack.addNode('a', { labels: GPU_LABEL });
  await stack.run('deployGpuStack', { name: 'gpu', toolkit: { settle: '1s' } });
  const run = await stack.begin('reconcileGpuStack', { name: 'gpu' });
  const samples = await repeat(6, async (index) => {
    await says(run, 'a change');
    const kind = index % 2 ? Services : DaemonSets;
    const find = () => stack.kube.find(kind, { namespace: 'kube-system', name: 'gpu-dcgm' });
    await stack.kube.delete(kind, await find());
    return timed(() => until(find));
  });
  report("Repair of a GPU stack's deleted object", samples, 5);
}
