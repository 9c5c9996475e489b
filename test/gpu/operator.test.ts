// The labels, probes and pod states are those of NVIDIA's GPU Operator a22dbf6. test/peers runs that program.
import { describe, expect, it } from 'vitest';
import { OperatorPods } from '../../src/activities/cluster/gpus/diagnose/operator.js';
import { Pods } from '../../src/kube/objects.js';
import { setMetadata, UPGRADE_STATE } from '../support/neighbours.js';
import { foreignPlugin } from '../support/plugins.js';
import { until } from '../support/processes.js';
import { blocked, failureOf, GPU_LABEL } from '../support/stack.js';
import { useStack } from '../support/use-stack.js';

const MINUTE_MS = 60_000;
const START = new Date(0).toISOString();
const PROBE = { exec: { command: ['true'] }, initialDelaySeconds: 60, periodSeconds: 10, failureThreshold: 120 };
const PAUSED = { 'nvidia.com/gpu.deploy.device-plugin': 'paused-for-mig-change' };
const RUNS = { state: { running: { startedAt: START } }, restartCount: 0 };
const crashed = (restartCount) => ({ restartCount, lastState: { terminated: { exitCode: 1, reason: 'Error' } } });
const CRASH_LOOP = { state: { waiting: { reason: 'CrashLoopBackOff' } }, ...crashed(3) };

const podOf = (app, ready, container = RUNS) => ({
  metadata: { namespace: 'gpu-operator', name: app, labels: { app }, creationTimestamp: START },
  spec: { nodeName: 'a', containers: [{ name: 'main', startupProbe: PROBE }] },
  status: {
    conditions: [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: START }],
    containerStatuses: [{ name: 'main', ready, ...container }],
  },
});
const driver = (...state) => podOf('nvidia-driver-daemonset', ...state);
const validator = (ready) => podOf('nvidia-operator-validator', ready);
const own = (code) => ({ code, waitingHelps: false });

it.each([
  ['healthy', {}, [driver(true), validator(true)], 9, undefined, undefined],
  ['a failed upgrade', { [UPGRADE_STATE]: 'upgrade-failed' }, [driver(true)], 9, undefined, 'DriverUpgradeFailed'],
  ['a lost GPU beside it', { [UPGRADE_STATE]: 'upgrade-failed' }, [], 9, own('UnhealthyDevices'), 'UnhealthyDevices'],
  ['a crash loop', {}, [driver(false, CRASH_LOOP)], 9, own('EarlierLayerNotReady'), 'DriverPodFailing'],
  ['the time between two crashes', {}, [driver(false, { ...RUNS, ...crashed(3) })], 9, undefined, 'DriverPodFailing'],
  ['a first crash', {}, [driver(false, { ...RUNS, ...crashed(1) })], 9, undefined, 'DriverPodFailing, wait'],
  ['a stuck validator', {}, [driver(true), validator(false)], 9, undefined, 'ValidatorStuck'],
  ['a new validator', {}, [driver(true), validator(false)], 1, undefined, 'ValidatorStuck, wait'],
  ['a driver that loads', {}, [driver(false), validator(false)], 20, own('DriverNotLoaded'), 'DriverNotLoaded, wait'],
  ['a probe that has run out', {}, [driver(false)], 22, own('DriverNotLoaded'), 'DriverNotLoaded'],
  ['labels that stay paused', PAUSED, [driver(true)], 9, own('SelectorMismatch'), 'LabelsPaused'],
  ['a MIG change', { ...PAUSED, 'nvidia.com/mig.config.state': 'pending' }, [], 9, undefined, 'LabelsPaused, wait'],
])('diagnoses %s', (_, labels, pods, minutes, ofPlugin, wanted) => {
  const found = new OperatorPods(pods, minutes * MINUTE_MS).diagnose({ metadata: { name: 'a', labels } }, ofPlugin);
  expect(found && found.code + (found.waitingHelps ? ', wait' : '')).toBe(wanted);
});

describe('in a cluster', () => {
  const stack = useStack();

  async function addOperator(machine) {
    await stack.addNode('a', { labels: GPU_LABEL, ...machine });
    const labels = { app: 'nvidia-driver-daemonset' };
    const template = {
      metadata: { labels },
      spec: { containers: [{ name: 'main', image: 'driver', startupProbe: PROBE }] },
    };
    const spec = { selector: { matchLabels: labels }, template };
    await stack.apply({
      apiVersion: 'apps/v1',
      kind: 'DaemonSet',
      metadata: { namespace: 'kube-system', name: 'driver' },
      spec,
    });
    await stack.apply(foreignPlugin({ name: 'operator-plugin' }));
    return until(async () =>
      (await stack.pods()).find(({ metadata, status }) => metadata.name.startsWith('driver') && status.startTime),
    );
  }

  it('diagnose-gpu and cluster-status name a failed upgrade on a node that serves its GPUs', async () => {
    await addOperator();
    await expect.poll(() => stack.gpusOf('a')).toBe('4');
    await setMetadata(stack, 'a', { labels: { [UPGRADE_STATE]: 'upgrade-failed' } });
    expect((await stack.run('diagnoseGpu')).findings).toMatchObject([{ code: 'DriverUpgradeFailed', nodes: ['a'] }]);
    expect((await stack.run('clusterStatus')).attention).toEqual([
      expect.stringContaining('driver upgrade has failed'),
    ]);
  });

  it("a bring-up's time does not run while the driver loads, unless the user gave it, and a crash loop ends it", async () => {
    const pod = await addOperator({ noDriver: true, probeMs: 10 * MINUTE_MS });
    expect(await stack.failureOf('bringUp', { devicePlugin: { timeout: '2s' } })).toMatchObject({ type: 'TimedOut' });

    const run = await stack.begin('bringUp');
    await blocked(run, 'Gpus');
    const leftMs = async () =>
      (await stack.pendingStep(run)).carried.deadline - (await stack.pendingStep(run)).carried.startedAt;
    await expect
      .poll(async () => (await setMetadata(stack, 'a', { labels: { at: `${Date.now()}` } }), leftMs()))
      .toBeGreaterThan(2 * MINUTE_MS + 1000);

    const status = {
      containerStatuses: [{ ...pod.status.containerStatuses[0], ...CRASH_LOOP, ready: false, started: false }],
    };
    await stack.kube.patch(
      Pods,
      { ...pod.metadata, resourceVersion: undefined },
      { status },
      { subresource: 'status' },
    );
    expect((await failureOf(run)).reason).toBe('DriverPodFailing');
  });
});
