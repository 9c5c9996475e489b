// With the roles that 0.1.0 printed, a workflow that now needs more fails before its first write.
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, it } from 'vitest';
import { rbacObjects } from '../../src/cli/rbac.js';
import { Budgets, Nodes } from '../../src/kube/objects.js';
import { buildRelease } from '../support/release.js';
import { blocked, CONTROL_PLANE, GPU_LABEL } from '../support/stack.js';
import { QUICK } from '../support/timings.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets, setBudget } from '../support/workloads.js';

const stack = useStack({ shared: false, kinds: [ReplicaSets, Budgets] });
const release = await buildRelease('0.1.0');
let cluster;

beforeAll(async () => {
  const grant = { name: 'old', namespaces: ['kube-system'], subjects: [{ kind: 'User', name: 'nobody' }] };
  const workflows = release.rbac.workflows.filter(
    (name) => !/Karpenter|maintainCluster|setKubeconfigServer/.test(name),
  );
  for (const role of release.rbac.rbacObjects(workflows, grant)) await stack.apply(role);
  cluster = { kubeconfig: stack.kubeconfigOf('nobody') };
});

const STACK = { name: 'gpu', toolkit: { settle: '1s' } };
const withStack = () => stack.run('deployGpuStack', STACK);
async function onRke2() {
  await stack.kube.delete(Nodes, await stack.node('a'));
  const labels = { [CONTROL_PLANE]: 'true' };
  await stack.kubelet.addNode({ name: 'server', labels, kubeletVersion: 'v1.34.3+rke2r1', machine: { gpus: 0 } });
}

it.each([
  ['bringUp', {}],
  ['deployGpuStack', STACK],
  ['untaint', { taints: ['starting'], onlyGpuReady: true }],
  ['removeGpuStack', { name: 'gpu' }, withStack],
  ['rotateCerts', { targets: ['controlPlane'] }, onRke2],
])('%s names the command that prints its permissions', async (workflow, input, arrange = () => {}) => {
  await stack.addNode('a', { labels: GPU_LABEL, taints: ['starting:PreferNoSchedule'] });
  await arrange();
  stack.proxy.reset();
  expect(await stack.failureOf(workflow, { ...input, cluster })).toMatchObject({
    type: 'AccessDenied',
    reason: 'Forbidden',
    message: expect.stringContaining('"slipway rbac"'),
  });
  expect(stack.proxy.writes()).toEqual([]);
});

it('changes a node without the permission for Events', async () => {
  await stack.addNode('a');
  const { warnings } = await stack.run('cordon', { nodes: ['a'], cluster });
  expect([warnings, await stack.isCordoned('a')]).toEqual([[expect.stringContaining('as Events')], true]);
});

it('lets a run of the last release wait for a permission and a directory, and names each fix', async () => {
  await addHeldNode(stack, 'a');
  const { main, rbac } = await buildRelease('0.2.0');
  const grant = { name: 'former', namespaces: ['kube-system'], subjects: [{ kind: 'User', name: 'waitForApi' }] };
  for (const role of rbac.rbacObjects(['drain'], grant)) await stack.apply(role);
  const env = { SLIPWAY_TASK_QUEUE: 'former' };
  const released = await stack.startWorker(env, main);
  const input = { cluster: { kubeconfig: stack.kubeconfigOf('waitForApi') }, nodes: ['a'] };
  const run = await stack.begin('drain', input, { taskQueue: 'former' });
  await blocked(run, 'DisruptionBudget');
  await released.kill();

  const bare = await stack.startWorker({ ...env, SLIPWAY_ALLOWED_DIRS: '' });
  await blocked(run, 'WorkerPolicy', 'SLIPWAY_ALLOWED_DIRS');
  await bare.kill();
  await stack.startWorker(env);
  await blocked(run, 'Forbidden', 'slipway rbac');
  await sleep(QUICK.briefRetryMs + 1000);
  for (const role of rbacObjects(['drain'], grant)) await stack.apply(role);
  await setBudget(stack, 'a', 0);
  expect((await run.result()).drainedNodes).toBe(1);
});
