import { expect, it } from 'vitest';
import { Pods } from '../../src/kube/objects.js';
import { addJob, finishJob, outcomesOf, REBOOT } from '../support/maintenance.js';
import { play } from '../support/neighbours.js';
import { describePeer } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked, GPU_LABEL } from '../support/stack.js';

describePeer('kernel-module-management', (peer, stack) => {
  const podsOf = async (kind) =>
    (await stack.pods()).filter(({ metadata }) => metadata.ownerReferences?.[0].kind === kind);

  /** The simulated kubelet runs a pod for ever. */
  async function finishPodsOf(kind) {
    for (const { metadata } of await podsOf(kind))
      await stack.kube.patch(Pods, metadata, { status: { phase: 'Succeeded' } }, { subresource: 'status' });
  }

  const hasDriver = async (name) =>
    Object.keys((await stack.node(name)).metadata.labels).some((key) => /^kmm\..*\.ready$/.test(key));

  it('takes its pull pod for no job, and keeps the driver under a job on a cordoned node', async () => {
    await peer.installCrds('config/crd/bases');
    const machine = await stack.addNode('a', { labels: GPU_LABEL, kernel: '6.8.0-52-generic' });
    peer.start(['--config=none'], { OPERATOR_NAMESPACE: 'kube-system', RELATED_IMAGE_WORKER: 'worker' });
    const driver = { image: 'registry.example.com/driver', version: '580.65.06' };
    const deploy = await stack.begin('deployGpuStack', { name: 'gpu', driver, toolkit: { settle: '1s' } });
    await until(async () => (await podsOf('ModuleImagesConfig'))[0]?.spec.nodeName, 'the pull pod', 90_000);
    const plan = await stack.run('maintainNodes', { nodes: ['a'], action: REBOOT, dryRun: true });
    expect(plan.nodes).toMatchObject([{ detail: 'idle' }]);

    play(() => Promise.all(['ModuleImagesConfig', 'NodeModulesConfig'].map(finishPodsOf)));
    await deploy.result();
    await addJob(stack, 'train', 'a');
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'default/train');
    await expect(until(async () => !(await hasDriver('a')), 'an unload', 10_000)).rejects.toThrow('an unload');
    await finishJob(stack, 'train');
    expect([outcomesOf((await run.result()).nodes), machine.reboots]).toEqual([['a done'], 1]);
    await until(() => hasDriver('a'), 'the driver after the reboot');
  });
});
