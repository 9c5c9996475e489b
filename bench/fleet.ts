// Every cluster here is the one API server, under a path prefix of its own.
import { bringUpScript } from './bring-up.js';
import { fullHistories, peakMb, profiled, timed } from './measure.js';
import { shell } from './peers.js';

const PARALLEL = 20;

export async function rollOut(stack, report) {
  const worker = await stack.startWorker();
  await stack.addControlPlaneNode('cp');
  await stack.run('bringUp');
  const {
    metadata: { name, namespace },
    spec,
  } = await stack.plugin();
  const manifest = stack.file(
    'plugin.json',
    JSON.stringify({ apiVersion: 'apps/v1', kind: 'DaemonSet', metadata: { name, namespace }, spec }),
  );
  const script = stack.file('bring-up.sh', bringUpScript(manifest, 'kubectl --server "$1"'));

  const seconds = {};
  for (const count of [100, 1000]) {
    const clusters = stack.fleet(count);
    const input = { workflow: 'bringUp', clusters, maxParallel: PARALLEL };
    seconds[count] = await profiled(`rollOut over ${count}`, () => stack.run('rollOut', input));
    const servers = clusters.map(({ server }) => server).join('\n');
    const peer = () => shell(`xargs -n 1 -P ${PARALLEL} sh -e ${script}`, clusters[0].kubeconfig, servers);
    const xargs = await timed(peer);
    report(`bringUp on ${count.toLocaleString('en')} clusters`, [seconds[count]], count === 1000 ? xargs / 2 : xargs, {
      peers: { 'xargs -P': [xargs] },
    });
    stack.proxy.reset();
  }
  report('Its time for a cluster at 1,000, over that at 100', [seconds[1000] / seconds[100] / 10], 1.25, { unit: '×' });
  report("The worker's peak memory", [peakMb(worker.pid)], 1000, { unit: 'MB' });
}

/** Each history of a roll-out is like the last, so it is cancelled once a few have filled up. */
export async function largest(stack, report) {
  await stack.startWorker();
  const clusters = stack.fleet(10_000).map(({ name, ...cluster }) => cluster);
  const run = await stack.begin('rollOut', { workflow: 'waitForApi', clusters, maxParallel: 50 });
  const histories = await fullHistories(stack, run, 'rollOut', 3);
  await run.cancel();
  const { fleet } = await run.result().catch(() => run.status());
  console.error(
    `${JSON.stringify(clusters).length} bytes of clusters; ${fleet.succeeded} done, ${fleet.failed} failed`,
  );
  report(
    'A history of 10,000 clusters, in events',
    histories.map(({ historyLength }) => historyLength),
    10_000,
    { unit: '' },
  );
  report(
    'Its size',
    histories.map(({ historySize }) => historySize / 1e6),
    10,
    { unit: 'MB' },
  );
}
