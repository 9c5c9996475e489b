// With the roles that 0.1.0 printed, a workflow that now needs more fails before its first write.
import { beforeAll, expect, it } from 'vitest';
import { Nodes } from '../../src/kube/objects.js';
import { buildRelease } from '../support/release.js';
import { CONTROL_PLANE, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack({ shared: false });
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
