// The actions that another controller performs: the GPU Operator's upgrade, and a MIG layout.
import { describe, expect, it } from 'vitest';
import { Pods } from '../../src/kube/objects.js';
import {
  addMigPods,
  daemonOn,
  DEPLOY_PLUGIN,
  MIG_CONFIG,
  MIG_LABELS,
  MIG_STATE,
  playGpuOperator,
  playMigManager,
} from '../support/gpu-controllers.js';
import { addGpuNodes } from '../support/gpu-work.js';
import { addJob, finishJob, outcomesOf, recordOf } from '../support/maintenance.js';
import { marksOf, setMetadata, SKIP, UPGRADE_STATE } from '../support/neighbours.js';
import { until } from '../support/processes.js';
import { blocked, failureOf } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const stack = useStack();
const each = (names, read) => Promise.all([...names].map(read));
const cordons = (names) => each(names, (name) => stack.isCordoned(name));
const labelOf = async (name, key) => (await stack.node(name)).metadata.labels[key];

describe('gpuOperatorDriver', () => {
  const begin = (names, input) =>
    stack.begin('maintainNodes', { nodes: [...names], action: { gpuOperatorDriver: {} }, ...input });

  async function arrange(names) {
    const machines = await addGpuNodes(stack, names, { slowGpuWork: false });
    return { machines, operator: await playGpuOperator(stack) };
  }

  it('also holds a node that gets no turn, so that the Operator evicts no job there', async () => {
    const { operator } = await arrange('ab');
    await addJob(stack, 'train', 'b');
    await setMetadata(stack, 'b', { labels: { 'dgxc.nvidia.com/nvsentinel-state': 'drain-failed' } });
    const run = await begin('ab');
    await blocked(run, 'Person', 'driver.version');
    await operator.setVersion('590.1');
    expect((await failureOf(run)).message).toContain('b skipped');
    expect([operator.upgraded, operator.evicted, await labelOf('b', SKIP)]).toEqual([['a'], [], 'true']);
  });

  it('holds all nodes before it asks for a version, waits for jobs, and keeps the hold after a cancel', async () => {
    const { operator } = await arrange('abc');
    await addJob(stack, 'train', 'c');
    const run = await begin('abc');
    await blocked(run, 'Person', 'driver.version');
    expect(await each('abc', (name) => labelOf(name, SKIP))).toEqual(['true', 'true', 'true']);
    await operator.setVersion('590.1');
    await until(async () => operator.upgraded.length === 2 && !(await cordons('ab')).includes(true), 'a and b');
    await blocked(run, 'Jobs', 'train');
    await run.cancel();
    await failureOf(run);
    expect((await run.status()).warnings.join()).toMatch(/keep the label .*: c\./);
    expect([await each('abc', (name) => marksOf(stack, name)), await cordons('c')]).toEqual([
      [[], [], [SKIP]],
      [false],
    ]);

    await finishJob(stack, 'train');
    const { nodes } = await (await begin('abc')).result();
    expect(outcomesOf(nodes).sort()).toEqual(['a notNeeded', 'b notNeeded', 'c done']);
    expect([operator.evicted, await each('abc', (name) => marksOf(stack, name))]).toEqual([[], [[], [], []]]);
  });

  it('holds the nodes that were not chosen too, before it calls a new version safe', async () => {
    const { operator } = await arrange('ab');
    await addJob(stack, 'train', 'b');
    const run = await begin('a');
    await blocked(run, 'Person', 'driver.version');
    await operator.setVersion('590.1');
    expect((await run.result()).warnings.join()).toMatch(/keep the label .*: b\./);
    expect([operator.upgraded, operator.evicted]).toEqual([['a'], []]);
  });

  it('holds the finished nodes again after a failure, for a rollback', async () => {
    const { operator } = await arrange('ab');
    operator.failsOn = 'b';
    const run = await begin('ab');
    await blocked(run, 'Person');
    await operator.setVersion('590.1');
    await failureOf(run);
    expect([operator.upgraded, await labelOf('a', SKIP)]).toEqual([['a'], 'true']);
    operator.failsOn = undefined;
    await (await run.retry()).result();
    expect(await each('ab', (name) => marksOf(stack, name))).toEqual([[], []]);
  });

  it('stops at a first node that fails, and a retry resets upgrade-failed', async () => {
    const { operator } = await arrange('ab');
    operator.failsOn = 'a';
    const run = await begin('ab');
    await blocked(run, 'Person');
    await operator.setVersion('590.1');
    expect((await failureOf(run)).message).toContain('upgrade-failed');
    expect([await cordons('ab'), await labelOf('b', SKIP)]).toEqual([[true, false], 'true']);
    operator.failsOn = undefined;
    expect(outcomesOf((await (await begin('ab')).result()).nodes)).toEqual(['a done', 'b done']);
    expect([await cordons('ab'), operator.upgraded]).toEqual([
      [false, false],
      ['a', 'b'],
    ]);
  });

  it('takes no further node in a retry while the first still lacks its driver', async () => {
    const { operator, machines } = await arrange('ab');
    machines[0].missingImages = /590.1/;
    const run = await begin('ab');
    await blocked(run, 'Person');
    await operator.setVersion('590.1');
    expect((await failureOf(run)).message).toContain('not found');
    const retry = await begin('ab');
    await blocked(retry, 'Driver', 'on a: .*not found');
    expect([await cordons('ab'), operator.upgraded]).toEqual([[true, false], []]);
    machines[0].missingImages = undefined;
    expect(outcomesOf((await retry.result()).nodes)).toEqual(['a done', 'b done']);
  });

  it('takes upgrade-done for no proof', async () => {
    const { operator, machines } = await arrange('a');
    await setMetadata(stack, 'a', { labels: { [SKIP]: 'true' } });
    await operator.setVersion('590.1');
    machines[0].missingImages = /validator/;
    await stack.kube.delete(Pods, await daemonOn(stack, 'nvidia-operator-validator', 'a'));
    const run = await begin('a');
    await blocked(run, 'Driver', 'validator to be Ready');
    expect([await labelOf('a', UPGRADE_STATE), await cordons('a')]).toEqual(['upgrade-done', [true]]);
    Object.assign(machines[0], { missingImages: undefined, cudaError: 'Failed: the driver is insufficient' });
    expect((await failureOf(run)).message).toContain('insufficient');
    expect(await cordons('a')).toEqual([true]);
  });

  it('refuses a node that the Operator does not upgrade', async () => {
    await stack.addNode('a');
    expect([(await failureOf(await begin('a'))).reason, stack.proxy.writes()]).toEqual(['NoController', []]);
  });
});

describe('mig', () => {
  const begin = (config) => stack.begin('maintainNodes', { nodes: ['a'], action: { mig: { config } } });
  const outcomeOf = async (config) => (await (await begin(config)).result()).nodes[0].outcome;

  async function arrange() {
    const machine = await stack.addNode('a', { gpus: 7, labels: { ...MIG_LABELS, [MIG_CONFIG]: 'all-1g.10gb' } });
    await addMigPods(stack, 'a');
    playMigManager(stack, 'a', machine);
    await until(async () => (await labelOf('a', MIG_STATE)) === 'success', 'the first answer');
    return machine;
  }

  it('changes the layout of the empty node, and learns its smaller count', async () => {
    await arrange();
    expect(await outcomeOf('all-1g.10gb')).toBe('notNeeded');
    await addJob(stack, 'train', 'a');
    const run = await begin('all-3g.40gb');
    await blocked(run, 'Jobs', 'train');
    expect(await labelOf('a', MIG_CONFIG)).toBe('all-1g.10gb');
    await finishJob(stack, 'train');
    expect(outcomesOf((await run.result()).nodes)).toEqual(['a done']);
    expect([await stack.gpusOf('a'), await cordons('a')]).toEqual(['2', [false]]);
    expect((await stack.run('diagnoseGpu')).findings).toEqual([]);
  });

  it("quotes the manager's cause, and a retry recovers labels that stay paused", async () => {
    const machine = await arrange();
    await outcomeOf('all-disabled');
    machine.migError = 'Error applying MIG configuration: In use by another client';
    expect((await failureOf(await begin('all-3g.40gb'))).message).toContain('In use by another client');
    expect((await recordOf(stack, 'a')).reason).toContain('all-3g.40gb');
    expect([await labelOf('a', DEPLOY_PLUGIN), await cordons('a')]).toEqual(['paused-for-mig-change', [true]]);

    expect(await outcomeOf('all-disabled')).toBe('done');
    expect([await stack.gpusOf('a'), await cordons('a')]).toEqual(['1', [false]]);
  });

  it('has the manager try the same layout again', async () => {
    const machine = await arrange();
    machine.migError = 'Error applying MIG configuration';
    await failureOf(await begin('all-3g.40gb'));
    machine.migError = undefined;
    expect([await outcomeOf('all-3g.40gb'), await stack.gpusOf('a')]).toEqual(['done', '2']);
  });
});
