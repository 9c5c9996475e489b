// Plays the unusual ways through workflows that no test takes, for a release's recording. See CONTRIBUTING.md.
import { Pods } from '../src/kube/objects.js';
import { addJob, finishJob, REBOOT } from '../test/support/maintenance.js';
import { addGpuNodes, raiseXid } from '../test/support/repair.js';
import { until } from '../test/support/processes.js';
import { answer } from '../test/support/proxy.js';
import { says, blocked, GPU_LABEL, Stack } from '../test/support/stack.js';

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

const describe = ({ id }) => stack.client.workflow.getHandle(id).describe();

async function untilContinued(run) {
  const { firstRunId } = (await describe(run)).raw.workflowExecutionInfo;
  await until(async () => (await describe(run)).runId !== firstRunId, 'a new history', 120_000);
}

const untilPaused = (run) => until(async () => (await run.status()).state === 'paused');

async function withFaults(names) {
  await addGpuNodes(stack, names);
  for (const name of names) await addJob(stack, `train-${name}`, name);
  await Promise.all([...names].map((name) => raiseXid(stack, name, 79)));
  const run = await stack.begin('repairGpu', { faultFor: '500ms', maxFaulty: '100%' });
  await blocked(run, 'Jobs', 'train-');
  return run;
}

const awaitsOldChild = async (run) =>
  (await describe(run)).raw.pendingActivities.some(({ activityType }) => activityType.name === 'slipwayAwaitRun');

const SCENARIOS = {
  async 'repairGpu-continued'() {
    const run = await withFaults('abc');
    await run.pause();
    await finishJob(stack, 'train-a');
    await blocked(run, 'Turn');
    await run.resume();
    for (const name of 'bc') await finishJob(stack, `train-${name}`);
    await untilContinued(run);
    return run;
  },
  async 'repairGpu-cancelled'() {
    const run = await withFaults('a');
    await run.cancel();
    return run;
  },
  async 'maintainNodes-retried'() {
    await stack.addNode('a');
    await addJob(stack, 'train', 'a');
    const jobs = { timeout: '2s', onTimeout: 'fail' };
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT, jobs, pauseOnFailure: '1h' });
    await until(async () => (await run.status()).steps.some(({ isPaused }) => isPaused));
    await finishJob(stack, 'train');
    await (await stack.slipway.attach(`${run.id}/a`)).retry();
    return run;
  },
  async 'maintainCluster-scheduled'() {
    const input = { cluster: { kubeconfig: stack.kubeconfigOf('maintainCluster') }, deadNodes: {}, gpuRepair: {} };
    await stack.slipway.schedule(input, { every: '12h', id: 'nightly-repair' });
    return stack.begin('maintainCluster', input);
  },
  async 'reconcileGpuStack-continued'() {
    await gpuNode();
    await stack.run('deployGpuStack', STACK);
    const run = await stack.begin('reconcileGpuStack', { name: STACK.name, shift: '8s' });
    await untilContinued(run);
    await says(run, 'a change');
    await run.cancel();
    return run;
  },
  async 'rollOut-continued'() {
    const slow = stack.proxy.inject(({ url }) => url.includes('/c1/'), answer(503));
    const run = await stack.begin('rollOut', { workflow: 'waitForApi', clusters: stack.fleet(14), maxParallel: 2 });
    await untilContinued(run);
    await until(() => awaitsOldChild(run));
    slow.lift();
    return run;
  },
  async 'rollOut-reset'() {
    const slow = stack.proxy.inject(() => true, answer(503));
    const run = await stack.begin('rollOut', { workflow: 'waitForApi', clusters: stack.fleet(1) });
    await until(() => slow.hits);
    await stack.resetToStart(run);
    await until(() => awaitsOldChild(run));
    slow.lift();
    return run;
  },
  async 'drain-reset'() {
    await stack.addNode('a');
    const pod = await stack.addPod('slow', 'a', { metadata: { finalizers: ['test/held'] } });
    const run = await stack.begin('drain', { nodes: ['a'], allowUnmanaged: true });
    await says(run, 'held by');
    await stack.resetToStart(run);
    await says(run, 'held by');
    await stack.kube.patch(Pods, { ...pod.metadata, resourceVersion: undefined }, { metadata: { finalizers: null } });
    return run;
  },
  async 'bringUp-paused'() {
    const machine = await stack.addControlPlaneNode('cp', { isPulling: true });
    const run = await stack.begin('bringUp', { verify: {}, devicePlugin: { timeout: '3s' }, pauseOnFailure: '1h' });
    await untilPaused(run);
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
    await says(run, 'a change');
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
    await untilPaused(run);
    await run.approve();
    return run;
  },
};

if (!process.env.SLIPWAY_TEST_RECORD) throw new Error('SLIPWAY_TEST_RECORD must name a folder');
try {
  await stack.start({ settings: ['limit.historyCount.suggestContinueAsNew=80'] });
  await stack.startWorker();
  for (const [name, scenario] of Object.entries(SCENARIOS)) {
    if (process.argv[2] && !name.match(process.argv[2])) continue;
    const run = await scenario();
    await run.result().catch((error) => console.log(`${name}: ${error.message}`));
    await stack.reset();
  }
} finally {
  await stack.stop();
}
