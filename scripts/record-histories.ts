// Records the histories that the crash sweep does not: of workflows that only read, and of unusual ways through one.
import { existsSync } from 'node:fs';
import { historyFile, recordHistory } from '../test/support/histories.js';
import { until } from '../test/support/processes.js';
import { answer } from '../test/support/proxy.js';
import { blocked, GPU_LABEL, Stack } from '../test/support/stack.js';

const stack = new Stack();
const deployed = async () => (await stack.addControlPlaneNode('cp'), stack.run('deployDevicePlugin'));
const plainly = (workflow, input) => async () => (await deployed(), stack.begin(workflow, input));

const STACK = { name: 'gpu', toolkit: { settle: '1s' } };
const gpuNode = () => stack.addNode('a', { labels: GPU_LABEL });
const onStack = (workflow) => async () => (
  await gpuNode(),
  await stack.run('deployGpuStack', STACK),
  stack.begin(workflow, { name: STACK.name })
);

const SCENARIOS = {
  async 'bringUp-paused'() {
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const run = await stack.begin('bringUp', { verify: {}, devicePlugin: { timeout: '3s' }, pauseOnFailure: '1h' });
    await until(async () => (await run.status()).state === 'paused');
    machine.isPulling = false;
    return run.retry();
  },
  'bringUp-skipping': plainly('bringUp', { devicePlugin: false, untaint: false }),
  'bringUp-stack': async () => (await gpuNode(), stack.begin('bringUp', { gpuStack: STACK })),
  waitForApi: plainly('waitForApi'),
  diagnoseGpu: plainly('diagnoseGpu'),
  gpuStackStatus: onStack('gpuStackStatus'),
  async 'reconcileGpuStack-removed'() {
    const run = await onStack('reconcileGpuStack')();
    await blocked(run, 'a change');
    await stack.run('removeGpuStack', { name: STACK.name });
    return run;
  },
  'waitForCephFilesystem-failed': () => stack.begin('waitForCephFilesystem', { timeout: '1s' }),
  'untaint-failed': () => stack.begin('untaint', { timeout: '1s' }),
  async 'rollOut-approved'() {
    stack.proxy.inject(({ url }) => url.includes('/c2/'), answer(400));
    const run = await stack.begin('rollOut', {
      workflow: 'waitForApi',
      clusters: stack.fleet(3),
      approveAfterCanary: true,
    });
    await until(async () => (await run.status()).state === 'paused');
    await run.approve();
    return run;
  },
};

process.env.SLIPWAY_TEST_RECORD = '1';
try {
  await stack.start();
  await stack.startWorker();
  for (const [name, scenario] of Object.entries(SCENARIOS)) {
    if (existsSync(historyFile(name))) continue;
    const run = await scenario();
    await run.result().catch((error) => console.log(`${name}: ${error.message}`));
    await recordHistory(stack, run, name);
    await stack.reset();
  }
} finally {
  await stack.stop();
}
