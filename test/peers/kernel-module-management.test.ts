import { expect, it } from 'vitest';
import { Modules } from '../../src/activities/cluster/gpus/stack/components.js';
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
    'kmm.node.kubernetes.io/kube-system.driver.ready' in (await stack.node(name)).metadata.labels;

  it('takes its pull pod for no job, and keeps the driver under a job on a cordoned node', async () => {
    await peer.installCrds('config/crd/bases');
    const machine = await stack.addNode('a', { labels: GPU_LABEL, kernel: '6.8.0-52-generic' });
    peer.start([], { OPERATOR_NAMESPACE: 'kube-system', RELATED_IMAGE_WORKER: 'worker' });
    const container = {
      modprobe: { moduleName: 'nvidia' },
      kernelMappings: [{ regexp: '.', containerImage: 'driver:1' }],
    };
    const metadata = { namespace: 'kube-system', name: 'driver' };
    await stack.kube.create(Modules, { metadata, spec: { selector: GPU_LABEL, moduleLoader: { container } } });
    await until(async () => (await podsOf('ModuleImagesConfig'))[0]?.spec.nodeName, 'the pull pod', 90_000);
    await stack.run('maintainNodes', { nodes: ['a'], action: REBOOT, jobs: { timeout: '10s' } });

    play(() => Promise.all(['ModuleImagesConfig', 'NodeModulesConfig'].map(finishPodsOf)));
    await until(() => hasDriver('a'), 'the driver', 90_000);
    await addJob(stack, 'train', 'a');
    const run = await stack.begin('maintainNodes', { nodes: ['a'], action: REBOOT });
    await blocked(run, 'Jobs', 'default/train');
    await expect(until(async () => !(await hasDriver('a')), 'an unload', 10_000)).rejects.toThrow('an unload');
    await finishJob(stack, 'train');
    expect([outcomesOf((await run.result()).nodes), machine.reboots]).toEqual([['a done'], 2]);
    await until(() => hasDriver('a'), 'the driver after the reboot');
  });
});
