// Types the commands of the how-tos and the README into a shell, on simulated nodes.
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { delimiter } from 'node:path';
import { afterEach, beforeAll, expect, it, onTestFinished } from 'vitest';
import { Modules } from '../../src/activities/cluster/gpus/stack/components.js';
import { Budgets } from '../../src/kube/objects.js';
import { installKind } from '../support/crds.js';
import { playGpuOperator } from '../support/gpu-controllers.js';
import { driverOf, playKmm } from '../support/kmm.js';
import { addJob, finishJob, rebootsOf } from '../support/maintenance.js';
import { blocksIn, blocksOf, filesOf, readPage } from '../support/markdown.js';
import { play, setMetadata } from '../support/neighbours.js';
import { launch, MAIN, until } from '../support/processes.js';
import { raiseXid } from '../support/repair.js';
import { blocked, CONTROL_PLANE, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';
import { addHeldNode, ReplicaSets } from '../support/workloads.js';

const PAGE = 'docs/how-to.md';
const [STARTING, KERNEL] = ['example.com/starting', '6.8.0-52-generic'];
const stack = useStack({ kinds: [Modules, ReplicaSets, Budgets] });

beforeAll(async () => {
  for (const dir of ['bin', 'fleet']) mkdirSync(`${stack.dir}/${dir}`);
  symlinkSync(MAIN, `${stack.dir}/bin/slipway`);
  for (const name of ['gpu-1.yaml', 'fleet/east.yaml']) stack.file(name, JSON.stringify(stack.config()));
  stack.file('fleet.yaml', 'name: prod\nclusters: [{ name: east, kubeconfig: gpu-1.yaml }]');
  for (const [name, text] of filesOf(PAGE)) stack.file(name, text);
  await installKind(stack, Modules, 'kmm-module.yaml');
});
afterEach(async () => {
  for (const { id } of await stack.slipway.schedules.list()) await stack.slipway.schedules.delete(id);
});

/** Resolves to the output, if every command exits with 0. */
async function type(script) {
  const PATH = `${stack.dir}/bin${delimiter}${process.env.PATH}`;
  const env = { ...stack.env, PATH, KUBECONFIG: `${stack.dir}/gpu-1.yaml` };
  const { code, stdout, stderr } = await launch('bash', ['-ec', script], { cwd: stack.dir, env }).done;
  expect(code, `${script}\n${stderr}${stdout}`).toBe(0);
  return stdout;
}

async function addPool(pool, names, machine) {
  const labels = { ...GPU_LABEL, pool };
  return Promise.all(names.map((name) => stack.addNode(name, { gpus: 8, labels, ...machine })));
}

async function addServedPool(pool, names, machine) {
  const machines = await addPool(pool, names, machine);
  await stack.run('deployDevicePlugin', { tolerations: [{ operator: 'Exists' }] });
  return machines;
}

/** As GPU Feature Discovery does, after the driver's packages and a reboot. */
function playDiscovery(name, machine) {
  const labels = { 'nvidia.com/cuda.driver-version.full': '580.65.06' };
  play(async () => machine.hostCommands && machine.reboots && setMetadata(stack, name, { labels }));
}

async function addControlPlane() {
  await Promise.all(['cp-1', 'cp-2'].map((name) => stack.addControlPlaneNode(name, { gpus: 0 })));
  await stack.addDeadNode('cp-3', 90, { [CONTROL_PLANE]: '' });
  const metadata = {
    namespace: 'kube-system',
    name: 'kubeadm-config',
    labels: { 'app.kubernetes.io/managed-by': 'slipway' },
  };
  await stack.apply({
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata,
    data: { ClusterConfiguration: 'etcd: {external: {}}' },
  });
}

/** By heading. Each gets its section's blocks of commands. */
const HOW_TOS = {
  async 'Gate a pipeline on GPUs'(gate) {
    await addPool('gpu', ['a', 'b', 'c', 'd']);
    await type(gate);
    expect(JSON.parse(readFileSync(`${stack.dir}/result.json`)).summary).toMatch(/32 GPUs.*passed on 4 of 4/);
  },
  async 'Accept new nodes'(accept) {
    await addServedPool('new', ['a', 'b', 'c', 'd'], { taints: [`${STARTING}:NoSchedule`] });
    await type(accept);
    await expect.poll(() => stack.taintsOf('a')).toEqual([]);
  },
  async 'Reboot a pool'(reboot) {
    const machines = await addServedPool('gpu', ['a']);
    await addJob(stack, 'train', 'a');
    const rebooting = type(reboot);
    await until(() => stack.isCordoned('a'), 'the cordon');
    await type('slipway pause reboot-gpu; slipway resume reboot-gpu');
    await finishJob(stack, 'train');
    await rebooting;
    expect(rebootsOf(machines)).toEqual([1]);
  },
  async 'Patch a kernel by a deadline'(patch) {
    const machines = [
      ...(await addPool('gpu', ['new'], { kernel: KERNEL })),
      ...(await addServedPool('gpu', ['old'], { kernel: '6.8.0-51-generic', afterBoot: { kernel: KERNEL } })),
    ];
    await type(patch);
    expect(rebootsOf(machines)).toEqual([0, 1]);
  },
  async "From the hosts' packages"() {
    const [machine] = await addServedPool('gpu', ['a']);
    playDiscovery('a', machine);
    await type('slipway maintain-nodes -f driver.yaml');
    expect([machine.hostCommands.length, machine.reboots]).toEqual([1, 1]);
  },
  async 'From the GPU Operator'(upgrade) {
    await addServedPool('gpu', ['a']);
    const operator = await playGpuOperator(stack);
    const upgrading = type(`${upgrade.trim()} --id upgrade`);
    await blocked(
      await until(() => stack.slipway.attach('upgrade').catch(() => {}), 'the run'),
      'Person',
      'driver.version',
    );
    await operator.setVersion('590.1');
    await upgrading;
    expect(operator.upgraded).toEqual(['a']);
  },
  async 'From a GPU stack'(deploy) {
    const kmm = playKmm(stack);
    onTestFinished(() => kmm.stop());
    await addPool('gpu', ['a']);
    const driver = { ...driverOf('570.1'), image: 'registry.example.com/driver' };
    await stack.run('deployGpuStack', { name: 'gpu', nodeSelector: 'pool=gpu', driver, toolkit: false });
    await type(deploy);
    expect(kmm.log).toEqual(['a: load 570.1', 'a: unload', 'a: load 580.65.06']);
  },
  async 'Repair GPUs on a schedule'(schedule) {
    await addServedPool('gpu', ['a']);
    await raiseXid(stack, 'a', 79);
    expect(await type(schedule)).toMatch(/Node a configured: reboot/);
    await expect.poll(() => stack.slipway.schedules.list()).toHaveLength(1);
  },
  async 'Return a node'(giveBack) {
    await addServedPool('gpu', ['gpu-7']);
    await stack.setCordon('gpu-7', true);
    await type(giveBack);
    expect(await stack.isCordoned('gpu-7')).toBe(false);
  },
  async 'Install the worker'(check) {
    await addServedPool('gpu', ['a']);
    expect(await type(check.replace('temporal.example.com:7233', stack.temporal.address))).toMatch(/east.*8 GPUs/);
  },
  async 'Replace a dead control-plane node'(purge, rejoin) {
    await addControlPlane();
    await type(purge);
    expect(await stack.node('cp-3')).toBeUndefined();
    await stack.addControlPlaneNode('cp-4', { gpus: 0 });
    // That command needs real hosts, so nodes/kubeadm.test.ts runs it.
    await type(rejoin.replace('slipway reconcile-internal-load-balancer', ''));
  },
  async 'Find out why a run is stuck'(look) {
    await addHeldNode(stack, 'a');
    await blocked(await stack.begin('drain', { nodes: ['a'] }, { id: 'drain-prod-1' }), 'DisruptionBudget');
    await until(async () => (await stack.slipway.list()).some(({ id }) => id === 'drain-prod-1'), 'the list');
    expect(await type(look)).toMatch(/drain-prod-1[^]*budget/i);
  },
};

const sections = readPage(PAGE)
  .split(/^##+ /m)
  .map((text) => [text.split('\n')[0], text])
  .filter(([, text]) => text.includes('```'));

it.each(sections)('%s', (heading, text) => HOW_TOS[heading](...blocksIn(text, 'sh')));

it("runs the README's commands, one after another", async () => {
  const machines = await addPool('gpu', ['gpu-7'], { kernel: KERNEL });
  await addPool('new', ['gpu-1', 'gpu-2', 'gpu-3', 'gpu-4']);
  // Simulated control-plane nodes have no certificates to renew.
  await stack.addDeadNode('cp-3');
  playDiscovery('gpu-7', machines[0]);
  await type(blocksOf('README.md', 'sh').find((block) => block.includes('slipway bring-up')));
  const { id } = (await stack.slipway.list())[0];
  const inTable = [...readPage('README.md').matchAll(/(?<=^\|.*)`(slipway [^`]+)`/gm)].map(([, line]) => line);
  expect(inTable.length).toBeGreaterThan(12);
  // A dead node needs attention, which --strict would refuse.
  const [purge] = inTable.filter((line) => line.includes('purge-node'));
  for (const line of new Set([purge, ...inTable])) await type(line.replace(/ ID$/, ` ${id}`));
  expect([rebootsOf(machines), await stack.isCordoned('gpu-2')]).toEqual([[2], true]);
});
