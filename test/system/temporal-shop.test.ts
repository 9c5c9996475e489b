// Slipway beside a team's own codec, interceptors, worker and Worker Versioning.
import { bundleWorkflowCode, DefaultLogger, NativeConnection, Worker } from '@temporalio/worker';
import { expect, it, onTestFinished, vi } from 'vitest';
import { createActivities } from '../../src/activities/index.js';
import { Slipway } from '../../src/client.js';
import { ANY_PATH } from '../../src/credentials/policy.js';
import { findProgram } from '../../src/programs/find.js';
import { createWorker, slipwayPlugin } from '../../src/worker.js';
import { encryptingCodec } from '../support/encrypting-codec.js';
import { launch, ROOT, slipway, until } from '../support/processes.js';
import { logged } from '../support/runtime.js';
import { blocked, failureOf, textOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ worker: false });
const clusterNamed = (name) => ({ name, kubeconfig: stack.kubeconfigOf('admin') });

async function connect() {
  const connection = await NativeConnection.connect({ address: stack.temporal.address });
  onTestFinished(() => connection.close());
  return connection;
}

it("runs a team's workflow with the plugin, and lists its child under the child's cluster", async () => {
  await stack.addControlPlaneNode('cp');
  const workflowBundle = await bundleWorkflowCode({
    workflowsPath: `${ROOT}examples/own-worker/workflows.ts`,
    logger: new DefaultLogger('ERROR'),
  });
  const options = {
    connection: await connect(),
    taskQueue: 'team',
    workflowBundle,
    plugins: [slipwayPlugin({ policy: ANY_PATH })],
  };
  const worker = await Worker.create({ ...options, activities: { ownActivity() {} }, maxCachedWorkflows: 7 });
  expect(worker.options).toMatchObject({ maxCachedWorkflows: 7, maxHeartbeatThrottleInterval: '1s' });
  const args = [{ kubeconfig: stack.file('team-1.yaml', JSON.stringify(stack.config())) }];
  const provision = () => stack.client.workflow.execute('provision', { taskQueue: 'team', workflowId: 'team', args });
  expect(await worker.runUntil(provision)).toContain('with 4 GPUs');
  await expect.poll(() => stack.slipway.list({ cluster: 'team-1' })).toMatchObject([{ workflow: 'bringUp' }]);
  await expect(Worker.create({ ...options, activities: { cordon() {} } })).rejects.toThrow("Slipway's names: cordon");
});

it('keeps its short heartbeat timeout on a worker that throttles heartbeats', async () => {
  vi.stubEnv('SLIPWAY_QUIET_AFTER', '1s');
  onTestFinished(() => vi.unstubAllEnvs());
  const worker = await Worker.create({
    connection: await connect(),
    taskQueue: 'untuned',
    workflowBundle: { codePath: `${ROOT}dist/workflow-bundle.js` },
    activities: createActivities(ANY_PATH),
  });
  await worker.runUntil(async () => {
    const run = await stack.begin('waitForApi', { minReadyNodes: 1, timeout: '4s' }, { taskQueue: 'untuned' });
    expect((await failureOf(run)).reason).toBe('Deadline');
    const { events } = await stack.history(run);
    expect(events.filter((event) => event.activityTaskScheduledEventAttributes)).toHaveLength(1);
  });
});

it('shows progress, retries, joins, lists and cancels quietly under an encrypting codec', async () => {
  vi.stubEnv('SLIPWAY_QUIET_AFTER', '3s');
  onTestFinished(() => vi.unstubAllEnvs());
  const dataConverter = { payloadCodecs: [encryptingCodec()] };
  const started = [];
  const client = await Slipway.connect({
    ...stack.settings,
    dataConverter,
    interceptors: { workflow: [{ start: (input, next) => (started.push(input.workflowType), next(input)) }] },
  });
  onTestFinished(() => client.close());
  const worker = await createWorker({
    policy: ANY_PATH,
    connection: await connect(),
    dataConverter,
    interceptors: { workflowModules: [`${ROOT}test/support/workflow-interceptor.ts`] },
  });
  await worker.runUntil(async () => {
    const machine = await stack.addControlPlaneNode('secret-node', { noHandler: true });
    const input = { cluster: clusterNamed('coded'), devicePlugin: { timeout: '4s' }, pauseOnFailure: '1h' };
    const run = await client.start('bringUp', input);
    await blocked(run, 'RuntimeHandlerMissing');
    expect((await client.start('bringUp', input)).joined).toBe(true);
    await expect.poll(() => client.list({ cluster: 'coded' })).toMatchObject([{ state: 'paused' }]);
    machine.noHandler = false;
    expect((await (await run.retry()).result()).devicePlugin.gpus).toBe(4);
    const payloads = (await stack.history(run)).events.flatMap((event) =>
      Object.values(event).map((attributes) => [attributes?.input, attributes?.result, attributes?.upsertedMemo]),
    );
    expect(textOf(payloads)).toContain('binary/encrypted');
    expect(textOf(payloads)).not.toMatch(/secret-node|kubeconfig/);

    const waiting = await client.start('waitForApi', { cluster: clusterNamed('coded'), minReadyNodes: 2 });
    const steps = async () =>
      (await stack.history(waiting)).events.flatMap((event) => event.activityTaskScheduledEventAttributes ?? []);
    await until(async () => (await steps()).length === 2);
    await waiting.cancel();
    expect((await failureOf(waiting)).name).toBe('RunCancelledError');
    // A closed run starts again from its stored input.
    await stack.addNode('second');
    expect((await (await waiting.retry()).result()).readyNodes).toBe(2);
  });
  expect(started).toContain('bringUp');
  expect(logged.map(({ message }) => message)).toContain('Intercepted a workflow');
});

it('opts in to Worker Versioning, and moves a run in flight to the next version', async () => {
  const env = (build) => ({
    SLIPWAY_WORKER_VERSIONING: 'auto-upgrade',
    TEMPORAL_WORKER_BUILD_ID: build,
    SLIPWAY_TASK_QUEUE: 'versioned',
  });
  async function deploy(build) {
    const worker = await stack.startWorker(env(build));
    const args = `worker deployment set-current-version --deployment-name slipway --build-id ${build} --yes`.split(' ');
    const temporal = await findProgram('temporal');
    await until(
      async () => (await launch(temporal, args, { env: stack.env }).done).code === 0,
      'a current version',
      60_000,
      500,
    );
    return worker;
  }
  const first = await deploy('v1');
  const run = await stack.begin('waitForApi', { minReadyNodes: 1 }, { taskQueue: 'versioned' });
  await blocked(run, 'NodeReady');
  await deploy('v2');
  await first.kill('SIGTERM');
  await stack.addNode('a');
  await run.result();
  const { versioningInfo } = (await stack.client.workflow.getHandle(run.id).describe()).raw.workflowExecutionInfo;
  expect(versioningInfo.deploymentVersion).toMatchObject({ deploymentName: 'slipway', buildId: 'v2' });

  const refused = await slipway(['worker'], { env: { SLIPWAY_WORKER_VERSIONING: 'yes' } }).done;
  expect(refused).toMatchObject({ code: 2, stderr: expect.stringContaining('auto-upgrade or pinned') });
});
