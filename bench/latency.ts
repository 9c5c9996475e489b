import { setTimeout as sleep } from 'node:timers/promises';
import { launch, until } from '../test/support/processes.js';
import { answer } from '../test/support/proxy.js';
import { addGpuNodes } from '../test/support/repair.js';
import { says } from '../test/support/stack.js';
import { reportGpus } from './big-cluster.js';
import { repeat, residentMb, secondsSince, timed } from './measure.js';
import { GPU_PATH, shell } from './peers.js';

const POLL_MS = 5000;

export async function startUp(stack, report) {
  const memory = [];
  const ready = await repeat(5, async () => {
    const start = Date.now();
    const worker = await stack.startWorker();
    const seconds = secondsSince(start);
    await stack.addControlPlaneNode('cp');
    await stack.run('bringUp');
    memory.push(residentMb(worker.pid));
    await worker.kill('SIGTERM');
    await stack.reset();
    return seconds;
  });
  report('Worker start to ready', ready, 2.5);
  report('Worker memory after a bring-up', memory, 320, { unit: 'MB' });
  const worker = await stack.startWorker();
  await addGpuNodes(stack, 'abc');
  await worker.kill();
  const env = { SLIPWAY_STATE_DIR: `${stack.dir}/state`, KUBECONFIG: stack.plane.kubeconfig };
  async function askAlone() {
    const { code, stderr } = await launch(process.execPath, [stack.main, 'cluster-status'], { env }).done;
    if (code !== 0) throw new Error(stderr);
  }
  // The first start also makes the database.
  await askAlone();
  report('cluster-status on 3 nodes, with no server or worker running', await repeat(7, () => timed(askAlone)));
  const bare = await repeat(9, () => timed(() => launch(process.execPath, ['-e', '']).done));
  report(
    'slipway --help',
    await repeat(9, () => timed(() => launch(process.execPath, [stack.main, '--help']).done)),
    0.3,
    {
      peers: { 'an empty Node': bare },
    },
  );
}

/** From the event to the closed run, beside a kubectl loop. The events fall evenly over the loop's period. */
export async function reaction(stack, report) {
  await stack.startWorker();
  const pollUntil = (words, command) =>
    shell(`until [ "$(kubectl ${command})" = ${words} ]; do sleep 5; done`, stack.kubeconfigOf('admin'));
  async function race(work, arrange) {
    const pairs = await repeat(7, async (index, times) => {
      const { run, polling, happen } = await arrange();
      const ends = [run.result(), polling].map((ending) => ending.then(Date.now));
      await sleep(((index + 0.5) / times) * POLL_MS);
      const start = Date.now();
      await happen();
      const seconds = (await Promise.all(ends)).map((end) => (end - start) / 1000);
      await stack.reset();
      return seconds;
    });
    report(
      work,
      pairs.map(([ours]) => ours),
      0.5,
      { peers: { 'kubectl every 5 s': pairs.map(([, theirs]) => theirs) } },
    );
  }

  await race("The API's opening to the run's end", async () => {
    const closed = stack.proxy.inject(() => true, answer(503, 'apiserver not ready'));
    const run = await stack.begin('waitForApi');
    await says(run, '503');
    return { run, polling: pollUntil('ok', 'get --raw /readyz'), happen: closed.lift };
  });
  await race("The GPU's arrival to the run's end", async () => {
    await stack.addNode('a', { reportDelayMs: 1e9 });
    const run = await stack.begin('deployDevicePlugin');
    await says(run, 'reports no GPUs yet');
    const happen = () => reportGpus(stack, 'a');
    return {
      run,
      polling: pollUntil('4', `get node a -o ${GPU_PATH}`),
      happen,
    };
  });
}

/** Each sample ends with the closed run, so it includes the workflow task that the dead worker would have had. */
export async function recovery(stack, report) {
  async function waitingRun() {
    const run = await stack.begin('untaint');
    await says(run, 'to join');
    await sleep(500 + Math.random() * 1000);
    return run;
  }
  let worker = await stack.startWorker();
  for (const [signal, target] of [
    ['SIGKILL', 10],
    ['SIGTERM', 2],
  ]) {
    const samples = await repeat(5, async () => {
      const run = await waitingRun();
      const spare = await stack.startWorker();
      const start = Date.now();
      worker.signal(signal);
      if (signal === 'SIGTERM') await until(() => worker.stderr.includes('STOPPING'));
      await sleep(100);
      await stack.addNode('a');
      await run.result();
      const seconds = secondsSince(start);
      await worker.done;
      worker = spare;
      await stack.reset();
      return seconds;
    });
    report(`${signal} of the worker to the run's end on another`, samples, target);
  }
  const cancels = await repeat(7, async () => {
    const run = await waitingRun();
    return timed(() => run.cancel().then(() => run.result().catch(() => {})));
  });
  report("Cancel to the run's end", cancels, 2);
}
