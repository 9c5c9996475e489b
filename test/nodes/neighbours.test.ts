import fc from 'fast-check';
import { expect, it } from 'vitest';
import { holdersOf, planShare } from '../../src/activities/cluster/nodes/kured.js';
import { describeRisks, findNeighbourWork } from '../../src/activities/cluster/nodes/neighbours.js';
import { NO_SIGNS } from '../../src/activities/cluster/nodes/signs.js';
import { toPatch } from '../../src/activities/cluster/nodes/state.js';
import {
  acquireAsKured,
  entryFor,
  KURED_LOCK,
  marksIn,
  SKIP,
  UPGRADE_STATE,
  WORK_MARKS,
} from '../support/neighbours.js';

const nodeWith = ({ spec, ...metadata }) => ({ metadata: { name: 'a', ...metadata }, spec });
const tainted = (key) => ({ spec: { taints: [{ key }] } });
const openShift = (state) => ({ annotations: { 'machineconfiguration.openshift.io/state': state } });

it.each([
  [{ annotations: { 'weave.works/kured-reboot-in-progress': 'now' } }, undefined],
  [{ labels: { [UPGRADE_STATE]: 'pod-restart-required' } }, 'the GPU Operator'],
  [{ labels: { [UPGRADE_STATE]: 'upgrade-required' } }, undefined],
  [{ labels: { 'nvidia.com/mig.config.state': 'pending' } }, "NVIDIA's MIG manager"],
  [{ labels: { 'nvidia.com/mig.config.state': 'success' } }, undefined],
  [tainted('amd-gpu-driver-upgrade'), "AMD's GPU Operator"],
  [tainted('amd-dcm'), "AMD's GPU Operator"],
  [tainted('karpenter.sh/disrupted'), 'Karpenter'],
  [{ labels: { 'dgxc.nvidia.com/nvsentinel-state': 'draining' } }, 'NVSentinel'],
  [{ labels: { 'dgxc.nvidia.com/nvsentinel-state': 'remediation-failed' } }, 'NVSentinel for ever'],
  [openShift('Done'), undefined],
  [openShift('Degraded'), "OpenShift's machine config operator for ever"],
])('sees who has a node with %j', (facts, who) => {
  const work = findNeighbourWork(nodeWith(facts), NO_SIGNS);
  expect(work && work.tool + (work.advice ? ' for ever' : '')).toBe(who);
});

const DRIVER = { 'nvidia.com/gpu.deploy.driver': 'true' };

it.each([
  [{ spec: { providerID: 'gce://p/z/a' } }, /^Slipway cannot keep GKE off a/],
  [{ spec: { providerID: 'azure:///subscriptions/a' } }, /AKS/],
  [{ spec: { providerID: 'aws:///us-east-1a/i-1' } }, /EKS/],
  [{ labels: { 'plan.upgrade.cattle.io/agent': 'abc' } }, /system-upgrade-controller/],
  [{ labels: { 'kmm.node.kubernetes.io/net.rdma.ready': '' } }, /KMM/],
  [{ labels: { 'kmm.node.kubernetes.io/kube-system.gpu-driver.ready': '' } }, /^$/],
  [{ labels: DRIVER }, /ENABLE_GPU_POD_EVICTION=false/],
  [{ labels: DRIVER, annotations: { 'nvidia.com/gpu-driver-upgrade-enabled': 'true' } }, /^$/],
])('names the risk of a node with %j', (facts, words) => {
  expect(describeRisks([nodeWith(facts)]).join()).toMatch(words);
});

const merge = (live, patch) =>
  Object.fromEntries(Object.entries({ ...live, ...patch }).filter(([, value]) => value !== null));

function write({ metadata, spec }, change, cordon) {
  const { labels, annotations } = toPatch({ metadata, spec }, change, cordon);
  const merged = { labels: merge(metadata.labels, labels), annotations: merge(metadata.annotations, annotations) };
  return nodeWith({ ...merged, spec: { unschedulable: cordon ?? spec?.unschedulable } });
}

const record = (state) => ({ maintenance: { workflowId: 'w', series: 's', state, isHandsOn: true } });

it('gives a node its own labels and annotations back, whatever came before the uncordon', () => {
  const own = fc.dictionary(fc.constantFrom(...WORK_MARKS), fc.constantFrom('true', 'false'), {
    noNullPrototype: true,
  });
  const changes = fc.array(
    fc.constantFrom({}, ...['waiting', 'active', 'failed', 'done'].map(record), { maintenance: null }),
  );
  fc.assert(
    fc.property(own, own, changes, (labels, annotations, steps) => {
      const last = steps.reduce(
        (node, change) => write(node, change),
        write(nodeWith({ labels, annotations }), {}, true),
      );
      expect(last.metadata.labels[SKIP]).toBe('true');
      expect(write(last, { maintenance: null }, false).metadata).toEqual({ name: 'a', labels, annotations });
    }),
    { seed: 1 },
  );
});

it('gives a later cordon only the skip label, although the record of an old failure is still there', () => {
  const uncordoned = { ...write(nodeWith({}), record('failed'), true), spec: {} };
  expect(marksIn(write(uncordoned, {}, true))).toEqual([SKIP]);
});

it("keeps only the skip label on a node that is done, and stays under someone else's cordon", () => {
  const taken = write(nodeWith({ spec: { unschedulable: true } }), record('waiting'));
  expect([marksIn(taken), marksIn(write(taken, record('done')))]).toEqual([WORK_MARKS, [SKIP]]);
});

const HOUR_MS = 3_600_000;

it.each([1, 2])("holds kured's lock at a concurrency of %i beyond the end of a deleted node's entry", (concurrency) => {
  const stale = { ...entryFor('deleted', 0), TTL: 60e9 };
  const before = JSON.stringify(concurrency > 1 ? { maxOwners: 2, locks: [stale] } : stale);
  const kuredWith = (annotations) => ({
    metadata: { annotations },
    spec: { template: { spec: { containers: [{ args: [`--concurrency=${concurrency}`] }] } } },
  });
  const held = planShare(kuredWith({ [KURED_LOCK]: before }), 'x', 'hold', 0);
  expect(acquireAsKured(held[KURED_LOCK], 'a', concurrency, 120_000)).toBeUndefined();
  expect(JSON.parse(planShare(kuredWith(held), 'x', 'release', 1000)[KURED_LOCK])).toEqual(JSON.parse(before));
});

it('stops kured at any concurrency while a run has a share of its lock, and leaves the lock as it was', () => {
  const before = fc.constantFrom(undefined, { nodeID: 'manual' }, { maxOwners: 2, locks: [entryFor('deleted', 0)] });
  const move = fc.tuple(fc.constantFrom('x', 'y'), fc.constantFrom('hold', 'release'), fc.nat(HOUR_MS));
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 60 }), before, fc.array(move), (concurrency, first, moves) => {
      fc.pre(concurrency > 1 || !first?.locks);
      const template = { spec: { containers: [{ args: ['--concurrency', String(concurrency)] }] } };
      const kured = {
        metadata: { annotations: merge({}, { [KURED_LOCK]: first ? JSON.stringify(first) : null }) },
        spec: { template },
      };
      const others = holdersOf(kured, 0);
      const isStoppedAt = (time) => !acquireAsKured(kured.metadata.annotations[KURED_LOCK], 'a', concurrency, time);
      const wasStopped = isStoppedAt(0);
      const heldAt = new Map();
      let now = 0;
      for (const [run, what, pauseMs] of moves) {
        now += pauseMs;
        kured.metadata.annotations = merge(kured.metadata.annotations, planShare(kured, run, what, now));
        if (what === 'hold') heldAt.set(run, now);
        else heldAt.delete(run);
        if ([...heldAt.values()].some((time) => now - time < HOUR_MS / 2)) expect(isStoppedAt(now)).toBe(true);
        expect(holdersOf(kured, now)).toEqual(others);
        // As if Slipway had died now.
        expect(isStoppedAt(now + HOUR_MS)).toBe(wasStopped);
        if (heldAt.size === 0) expect(isStoppedAt(now)).toBe(wasStopped);
      }
    }),
    { seed: 1 },
  );
});
