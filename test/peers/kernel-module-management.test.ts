import { expect, it } from 'vitest';
import { Pods } from '../../src/kube/objects.js';
import { driverOf } from '../support/kmm.js';
import { addJob, finishJob, outcomesOf, REBOOT } from '../support/maintenance.js';
import { play } from '../support/neighbours.js';
import { describePeer, killWorkerWhen } from '../support/peers.js';
import { until } from '../support/processes.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';

const KINDS = ['ModuleImagesConfig', 'NodeModulesConfig'];
const NODE = { labels: GPU_LABEL, kernel: '6.8.0-52-generic' };
const withDriver = (version) => ({ name: 'gpu', driver: driverOf(version), toolkit: { settle: '1s' } });
const podsOf = async (stack, kind) =>
  (await stack.pods()).filter(({ metadata }) => metadata.ownerReferences?.[0].kind === kind);

async function install(peer) {
  await peer.installCrds('config/crd/bases');
  peer.start(['--config=none'], { OPERATOR_NAMESPACE: 'kube-system', RELATED_IMAGE_WORKER: 'worker' });
}

/** The simulated kubelet runs a pod for ever. Returns each load and unload. */
function finishItsPods(stack) {
  const work = new Map();
  play(async () => {
    for (const kind of KINDS)
      for (const { metadata, spec } of await podsOf(stack, kind)) {
        await stack.kube.patch(Pods, metadata, { status: { phase: 'Succeeded' } }, { subresource: 'status' });
        const commands = stack.machines['abc'.indexOf(spec.nodeName)]?.commands ?? 0;
        const action = metadata.labels['kmm.node.kubernetes.io/worker-action'];
        if (action && !work.has(metadata.uid))
          work.set(metadata.uid, `${spec.nodeName}: ${action} after ${commands} commands`);
      }
  });
  return work;
}

describePeer('kernel-module-management', (peer, stack) => {
  const hasDriver = async (name) =>
    Object.keys((await stack.node(name)).metadata.labels).some((key) => /^kmm\..*\.ready$/.test(key));

  it('takes its pull pod for no job, and keeps the driver under a job on a cordoned node', async () => {
    const machine = await stack.addNode('a', NODE);
    await install(peer);
    const deploy = await stack.begin('deployGpuStack', withDriver('580.65.06'));
    await until(async () => (await podsOf(stack, KINDS[0]))[0]?.spec.nodeName, 'the pull pod', 90_000);
    const plan = await stack.run('maintainNodes', { nodes: ['a'], action: REBOOT, dryRun: true });
    expect(plan.nodes).toMatchObject([{ detail: 'idle' }]);

    finishItsPods(stack);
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

describePeer('kernel-module-management', (peer, stack) => {
  it('upgrades three nodes after their jobs, through a missing image, a failed command and a killed worker', async () => {
    const machines = [];
    for (const name of 'abc') machines.push(await stack.addNode(name, NODE));
    const [a, b] = machines;
    await install(peer);
    const work = finishItsPods(stack);
    await stack.run('deployGpuStack', withDriver('580.1'));
    for (const name of 'abc') await addJob(stack, `train-${name}`, name);
    const ofInstall = work.size;
    const done = () => [...work.values()].slice(ofInstall);

    for (const machine of machines) machine.missingImages = /590.1/;
    expect((await stack.failureOf('deployGpuStack', withDriver('590.1'))).message).toContain('keeps its driver');
    expect(done()).toEqual([]);

    for (const machine of machines) machine.missingImages = undefined;
    a.taskError = 'No such package';
    const failed = await stack.begin('deployGpuStack', withDriver('590.1'));
    await until(() => stack.isCordoned('a'));
    expect(done()).toEqual([]);
    await finishJob(stack, 'train-a');
    expect((await failureOf(failed)).message).toContain('exit code 1');

    a.taskError = undefined;
    const run = await stack.begin('deployGpuStack', withDriver('590.1'));
    await until(async () => !(await stack.isCordoned('a')), 'the return of a', 120_000);
    await finishJob(stack, 'train-b');
    await killWorkerWhen(stack, () => b.commands, 120_000);
    await until(async () => !(await stack.isCordoned('b')), 'the return of b', 120_000);
    expect(done().join()).not.toContain('c:');
    await finishJob(stack, 'train-c');
    expect((await run.result()).ready).toBe(true);
    expect(done()).toEqual([
      'a: Unload after 0 commands',
      'a: Load after 2 commands',
      ...[...'bc'].flatMap((name) => [`${name}: Unload after 0 commands`, `${name}: Load after 1 commands`]),
    ]);
  }, 600_000);
});
