// What a long wait costs, and how fast it still reacts. Actions are those that the Temporal server itself counts.
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import { DaemonSets } from '../src/kube/objects.js';
import { addJob, finishJob, REBOOT } from '../test/support/maintenance.js';
import { until } from '../test/support/processes.js';
import { failureOf, GPU_LABEL } from '../test/support/stack.js';
import { usageOf } from '../test/support/temporal-usage.js';
import { addHeldNode } from '../test/support/workloads.js';
import { peakMb, profiled, residentMb, timed } from './measure.js';

const STILL_MS = 120_000;
/** A whole round of a quiet wait's watches. */
const WINDOW_MS = 300_000;
const COUNT = { unit: '' };

async function follow(run, onStatus = () => {}) {
  for await (const status of run.progress()) onStatus(status);
}

/** Four kinds of wait at once, each as a user of its own, and one of them with a follower. */
export async function quiet(stack, report) {
  const worker = await stack.startWorker();
  await stack.addNode('gpu', { labels: GPU_LABEL });
  await stack.run('deployGpuStack', { name: 'gpu', toolkit: { settle: '1s' } });
  await Promise.all([addHeldNode(stack, 'held', { gpus: 0 }), stack.addNode('busy', { gpus: 0 })]);
  await addJob(stack, 'training', 'busy');
  const waitFor = (minReadyNodes) => stack.begin('waitForApi', { minReadyNodes, timeout: '1h' });
  const runs = {
    reconcileGpuStack: await stack.begin('reconcileGpuStack', { name: 'gpu' }),
    drain: await stack.begin('drain', { nodes: ['held'], timeout: '1h' }),
    waitForApi: await waitFor(99),
    maintainNodes: await stack.begin('maintainNodes', { nodes: ['busy'], action: REBOOT }),
  };
  const names = Object.keys(runs);
  let shown;
  void follow(runs.waitForApi, (status) => (shown = status)).catch(() => {});
  await sleep(STILL_MS);

  const before = await usageOf(stack);
  stack.proxy.reset();
  await sleep(WINDOW_MS);
  const after = await usageOf(stack);
  const perHour = (count) => [(count * 3_600_000) / WINDOW_MS];
  const requestsOf = (name) =>
    stack.proxy.requests.filter(({ headers }) => headers.authorization.endsWith(stack.tokens[name]));
  report("A wait's Temporal actions in an hour", perHour((after.actions - before.actions) / names.length), 300, COUNT);
  report("A follower's queries in an hour", perHour(after.queries - before.queries), 120, COUNT);
  for (const name of names.slice(0, 3))
    report(`Kubernetes requests in an hour: ${name}`, perHour(requestsOf(name).length), 400, COUNT);
  const maintenanceRequests = perHour(requestsOf('maintainNodes').length);

  const exporter = (await stack.kube.list({ kind: DaemonSets })).find(({ metadata }) => /exporter/.test(metadata.name));
  const isBack = async () =>
    ![undefined, exporter.metadata.uid].includes((await stack.kube.find(DaemonSets, exporter.metadata))?.metadata.uid);
  report(
    'Quiet: a deleted object is back',
    [await timed(() => stack.kube.delete(DaemonSets, exporter).then(() => until(isBack)))],
    1,
  );
  const sees = () => until(() => shown.steps[0].waitingFor.includes('4 so far'));
  await stack.kubelet.addNode({ name: 'new', labels: {}, taints: [], machine: { gpus: 0 } });
  report('Quiet: a follower shows a change', [await timed(sees)], 2);
  report(
    "Quiet: cancel, to the run's end",
    [await timed(() => runs.drain.cancel().then(() => failureOf(runs.drain)))],
    2,
  );
  report('Kubernetes requests in an hour: maintainNodes', maintenanceRequests, 400, COUNT);
  await stack.startWorker();
  await worker.kill();
  await finishJob(stack, 'training');
  const hasMovedOn = async () =>
    (await runs.maintainNodes.status()).steps.every(({ waitingFor }) => !waitingFor?.includes('training'));
  report(
    'Quiet: kill -9, to the next step on another worker',
    [await timed(() => until(hasMovedOn, 'recovery', 180_000, 500))],
    90,
  );
}

/** The runs start in batches, since a run that is not quiet yet sends a heartbeat each second. */
export async function waiting(stack, report) {
  const total = 2000;
  const worker = await stack.startWorker({ SLIPWAY_QUIET_AFTER: '10s' });
  const runs = [];
  const clusters = stack.fleet(total);
  while (runs.length < total) {
    const begin = (cluster) => stack.begin('waitForApi', { cluster, minReadyNodes: 1, timeout: '2h' });
    runs.push(...(await pMap(clusters.slice(runs.length, runs.length + 100), begin, { concurrency: 4 })));
    const earlier = runs.at(-101);
    if (earlier) await until(async () => (await stack.pendingStep(earlier)).isIdle, 'quiet', 300_000, 500);
    stack.proxy.reset();
  }
  await sleep(30_000);
  await profiled(`${total} runs waiting`, () => sleep(90_000));
  const attempts = await pMap(runs, async (run) => (await stack.pendingStep(run)).attempt, { concurrency: 2 });
  report(
    'Of 2,000 waiting runs (500 on the release), those that missed a heartbeat',
    [attempts.filter((one) => one > 1).length],
    0,
    COUNT,
  );
  report("The worker's memory", [residentMb(worker.pid)], 1000, { unit: 'MB' });
  report('Its peak', [peakMb(worker.pid)], 1000, { unit: 'MB' });
}
