import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { NVIDIA } from '../../src/activities/cluster/gpus/vendors/index.js';
import { pluginDaemonSet } from '../../src/activities/gpu/plugin/manifest.js';
import { servedGpus } from '../../src/activities/gpu/plugin/served-gpus.js';
import { planUpgrade } from '../../src/activities/gpu/plugin/upgrade-plan.js';
import { ChangeLog } from '../../src/activities/runtime/change-log.js';
import { canonical } from '../../src/contracts/text.js';

const identity = { name: 'nvidia-device-plugin-daemonset', namespace: 'kube-system' };

it('settings give the same DaemonSet when repeated or omitted', () => {
  const settings = fc.record(
    {
      version: fc.constantFrom('v0.17.4', null),
      image: fc.constantFrom('mirror/plugin', null),
      nodeSelector: fc.constantFrom('a=b', 'a in (b,c)', null),
      tolerations: fc.constantFrom(['a'], ['b=c:NoExecute', 'a'], null),
      runtimeClassName: fc.constantFrom('cdi', false, null),
      failOnInitError: fc.constantFrom(true, null),
      maxUnavailable: fc.constantFrom(3, null),
      timeSlicing: fc.constantFrom({ replicas: 2 }, null),
      migStrategy: fc.constantFrom('mixed', null),
    },
    { requiredKeys: [] },
  );
  fc.assert(
    fc.property(settings, settings, (earlier, plan) => {
      const live = pluginDaemonSet(identity, plan, pluginDaemonSet(identity, earlier, undefined));
      for (const again of [plan, {}]) expect(canonical(pluginDaemonSet(identity, again, live))).toBe(canonical(live));
    }),
  );
});

it('a rollout never takes GPUs beyond its limit, and never stalls below it', () => {
  const seat = fc.constantFrom(
    { oldPod: true, hasGpus: true, isOwed: true },
    { oldPod: true, hasGpus: false, isOwed: true },
    { hasGpus: true, isOwed: true },
    { hasGpus: true, isOwed: true, isServed: true },
    { oldPod: true },
    { oldPod: true, hasGpus: true, isReady: false },
  );
  fc.assert(
    fc.property(fc.array(seat), fc.integer({ min: 1, max: 3 }), (kinds, limit) => {
      const seats = kinds.map((kind, index) => ({
        isReady: true,
        ...kind,
        node: { metadata: { name: `n${index}` } },
        oldPod: kind.oldPod && { ...kind },
      }));
      const down = seats.filter(
        ({ isOwed, isServed, oldPod, hasGpus }) => isOwed && !isServed && !(oldPod && hasGpus),
      ).length;
      const waiting = seats.filter(({ isOwed, oldPod, hasGpus }) => isOwed && oldPod && hasGpus).length;
      const { replace } = planUpgrade(seats, limit);
      expect(replace.filter(({ hasGpus }) => hasGpus)).toHaveLength(Math.min(waiting, Math.max(0, limit - down)));
      expect(replace.filter(({ isReady }) => isReady === false)).toEqual([]);
    }),
  );
});

describe("after an upgrade, a node's count", () => {
  const REGISTERED = "Registered device plugin for 'nvidia.com/gpu' with Kubelet";
  const facts = {
    node: {
      metadata: {},
      status: { conditions: [{ type: 'Ready', status: 'True' }], allocatable: { 'nvidia.com/gpu': '4' } },
    },
    pod: { metadata: {}, status: { containerStatuses: [{ state: { running: {} } }] } },
    sharing: { vendor: NVIDIA, replicas: 1, mig: 'none', resource: 'nvidia.com/gpu' },
    before: [4, 4, 1, 'none'],
    isSettled: false,
  };
  it.each([
    ['does not stand just because the pod has registered', { log: REGISTERED }, 0],
    ["stands after the kubelet's turn", { log: REGISTERED, hasHadTurn: true }, 4],
    ['stands once the kubelet has reported', { log: REGISTERED, hasReported: true }, 4],
    ['does not stand before its log is read', { isSettled: true }, 0],
    ['never stands on a log without a registration', { log: 'Starting', isSettled: true }, 0],
    ['does not stand at once without logs', { log: null }, 0],
    ['stands after a while without logs', { log: null, isSettled: true }, 4],
    ['stands after a while if the registration has scrolled away', { log: 'x\n'.repeat(300), isSettled: true }, 4],
    [
      'never stands if other replicas imply another',
      { log: REGISTERED, before: [2, 4, 2, 'none'], isSettled: true, hasHadTurn: true },
      0,
    ],
    ['needs no log where there was none before', { before: undefined }, 4],
  ])('%s', (_, change, shares) => expect(servedGpus({ ...facts, ...change }).shares).toBe(shares));
});

it('the change log counts each write once, wherever attempts die', () => {
  const attempt = fc.record({ writes: fc.nat(70), heard: fc.boolean() });
  fc.assert(
    fc.property(fc.nat(70), fc.array(attempt, { maxLength: 4 }), (total, crashes) => {
      const change = (index, action) => ({ action, kind: 'Node', name: `n${index}` });
      let [written, saved, changeLog] = [0];
      for (const { writes, heard } of [...crashes, { writes: total, heard: true }]) {
        changeLog = new ChangeLog(saved && JSON.parse(JSON.stringify(saved)));
        for (let index = written; index < total; index++) changeLog.intend(change(index, 'configured'));
        saved = structuredClone(changeLog.save());
        const reached = Math.min(total, written + writes);
        for (let index = 0; index < reached; index++)
          if (index < written) changeLog.unchanged({ kind: 'Node', name: `n${index}` });
          else changeLog.confirm(change(index, 'configured'));
        written = reached;
        if (heard) saved = changeLog.save();
      }
      const { counts, changes, truncated } = changeLog.report();
      expect([counts.configured, counts.unchanged, changes.length, truncated]).toEqual([
        total,
        0,
        Math.min(total, 50),
        total > 50,
      ]);
    }),
  );
});
