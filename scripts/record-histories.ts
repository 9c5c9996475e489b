// Records a history for each scenario that has none in test/histories. Those of a release are never recorded again.
import { existsSync, writeFileSync } from 'node:fs';
import { findProgram } from '../src/programs/find.js';
import { launch, ROOT, until } from '../test/support/processes.js';
import { blocked, GPU_LABEL, Stack } from '../test/support/stack.js';

const stack = new Stack();
const deployed = async (machine) => (await stack.addControlPlaneNode('cp', machine), stack.run('deployDevicePlugin'));
const plainly = (workflow, input) => async () => (await deployed(), stack.begin(workflow, input));

const STACK = { name: 'gpu', toolkit: { settle: '1s' } };
const gpuNode = () => stack.addNode('a', { labels: GPU_LABEL });
const onStack = (workflow) => async () => (
  await gpuNode(),
  await stack.run('deployGpuStack', STACK),
  stack.begin(workflow, { name: STACK.name })
);

const SCENARIOS = {
  async bringUp() {
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const run = await stack.begin('bringUp', { verify: {}, devicePlugin: { timeout: '3s' }, pauseOnFailure: '1h' });
    await until(async () => (await run.status()).state === 'paused');
    machine.isPulling = false;
    return run.retry();
  },
  'bringUp-skipping': plainly('bringUp', { devicePlugin: false, untaint: false }),
  waitForApi: plainly('waitForApi'),
  deployDevicePlugin: plainly('deployDevicePlugin', { version: 'v0.17.4' }),
  removeDevicePlugin: plainly('removeDevicePlugin'),
  diagnoseGpu: plainly('diagnoseGpu'),
  verifyGpu: plainly('verifyGpu'),
  async 'verifyGpu-cancelled'() {
    await deployed({ slowGpuWork: true });
    const run = await stack.begin('verifyGpu');
    await blocked(run, 'running');
    await run.cancel();
    return run;
  },
  'bringUp-stack': async () => (await gpuNode(), stack.begin('bringUp', { gpuStack: STACK })),
  deployGpuStack: async () => (await gpuNode(), stack.begin('deployGpuStack', STACK)),
  gpuStackStatus: onStack('gpuStackStatus'),
  removeGpuStack: onStack('removeGpuStack'),
  async reconcileGpuStack() {
    const run = await onStack('reconcileGpuStack')();
    await blocked(run, 'a change');
    await stack.run('removeGpuStack', { name: STACK.name });
    return run;
  },
  taint: plainly('taint', { nodes: ['cp'], taints: ['a:NoSchedule'] }),
  label: plainly('label', { nodes: ['cp'], set: { a: 'b' } }),
  cordon: plainly('cordon', { nodes: ['cp'] }),
  uncordon: plainly('uncordon', { nodes: ['cp'] }),
  drain: plainly('drain', { nodes: ['cp'] }),
  async 'drain-cancelled'() {
    await stack.addNode('a', { stopDelayMs: 60_000 });
    await stack.addPod('slow', 'a');
    await until(async () => (await stack.pods())[0].status.phase === 'Running');
    const run = await stack.begin('drain', { nodes: ['a'], allowUnmanaged: true });
    await blocked(run, 'stopping');
    await run.cancel();
    return run;
  },
  async clearNode() {
    await stack.addNode('a');
    await stack.kubelet.setUp('a', false);
    return stack.begin('clearNode', { node: 'a', poweredOff: true });
  },
  purgeNode: async () => (await stack.addNode('a'), stack.begin('purgeNode', { node: 'a', drain: {} })),
  untaint: plainly('untaint'),
  'untaint-failed': () => stack.begin('untaint', { timeout: '1s' }),
};

/** Histories name the machine that made them. */
const anonymous = (key, value) =>
  key === 'identity'
    ? 'worker'
    : key === 'stackTrace'
      ? undefined
      : value?.kind === 'TASK_QUEUE_KIND_STICKY'
        ? { ...value, name: 'sticky' }
        : value;

try {
  await stack.start();
  await stack.startWorker();
  for (const [name, scenario] of Object.entries(SCENARIOS)) {
    const file = `${ROOT}test/histories/${name}.json`;
    if (existsSync(file)) continue;
    const run = await scenario();
    await run.result().catch((error) => console.log(`${name}: ${error.message}`));
    const { stdout } = await launch(await findProgram('temporal'), ['workflow', 'show', '-w', run.id, '-o', 'json'], {
      env: stack.env,
    }).done;
    writeFileSync(file, `${JSON.stringify(JSON.parse(stdout), anonymous)}\n`);
    await stack.reset();
  }
} finally {
  await stack.stop();
}
