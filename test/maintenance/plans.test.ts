import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { dataDirOf } from '../../src/activities/certs/rancher-pki.js';
import { rankOf } from '../../src/activities/certs/rancher-renewal.js';
import { judgeStaticPods } from '../../src/activities/certs/static-pods.js';
import { whyEtcdNeeds } from '../../src/activities/cluster/control-plane/stopping.js';
import { losesDriver, mappingsOf } from '../../src/activities/cluster/gpus/stack/driver-modules.js';
import { Held } from '../../src/activities/runtime/held.js';
import { catalogue } from '../../src/contracts/catalogue.js';
import { resolveLimits, resolveShare } from '../../src/contracts/maintenance.js';
import { validate } from '../../src/contracts/validate.js';
import { needsIdleNodes, planMoves, planWait } from '../../src/workflows/maintenance/plan.js';
import { planRound } from '../../src/workflows/repair/plan.js';

describe('the schedule', () => {
  const node = fc.record({ isBusy: fc.boolean(), isCritical: fc.constantFrom(false, false, false, true) });
  const limits = fc.record({
    maxUnavailable: fc.integer({ min: 1, max: 5 }),
    maxWaiting: fc.integer({ min: 0, max: 5 }),
  });

  it('never exceeds a limit, holds up no idle node, and ends, in whatever order things happen', () => {
    const property = (nodes, limit, dice) => {
      let queue = nodes.map((one, index) => ({ ...one, name: `n${index}` }));
      let [waiting, active] = [[], []];
      const done = [];
      const without = (all, ...gone) => all.filter((one) => !gone.includes(one));
      for (let round = 0; queue.length + waiting.length + active.length > 0; round++) {
        const plan = () =>
          planMoves({ queue, waiting, active }, limit, limit.maxWaiting > 0 ? queue.map(({ name }) => [name]) : []);
        for (let moves; (moves = plan()).turns.length + moves.ahead.length > 0;) {
          queue = without(queue, ...moves.turns, ...moves.ahead);
          waiting = [...without(waiting, ...moves.turns), ...moves.ahead];
          active = [...active, ...moves.turns];
        }
        expect(active.length).toBeLessThanOrEqual(limit.maxUnavailable);
        expect(waiting.length).toBeLessThanOrEqual(limit.maxWaiting);
        if (active.some(({ isCritical }) => isCritical)) expect(active).toHaveLength(1);
        else if (active.length < limit.maxUnavailable) {
          const able = [...queue.filter(({ isBusy }) => !isBusy), ...waiting.filter(({ isReady }) => isReady)];
          expect(able.filter(({ isCritical }) => !isCritical || active.length === 0)).toEqual([]);
        }

        const events = [
          ...active.map((one) => () => ((active = without(active, one)), done.push(one.name))),
          ...waiting.filter(({ isReady }) => !isReady).map((one) => () => (one.isReady = true)),
          ...(needsIdleNodes(queue) ? queue : [])
            .filter(({ isBusy }) => isBusy)
            .map((one) => () => (one.isBusy = false)),
          // A job lands just before the cordon.
          ...(round < dice.length ? active : []).map(
            (one) => () => ((active = without(active, one)), queue.push({ ...one, isBusy: true, isReady: false })),
          ),
        ];
        expect(events, 'something to wait for').not.toEqual([]);
        events[(dice[round] ?? 0) % events.length]();
      }
      expect(done.sort()).toEqual(nodes.map((_, index) => `n${index}`).sort());
    };
    const dice = fc.array(fc.nat(), { maxLength: 80, size: 'max' });
    fc.assert(fc.property(fc.array(node, { maxLength: 20, size: 'max' }), limits, dice, property), {
      seed: 19,
      numRuns: 300,
    });
  });

  it.each([
    ['10%', 25, 2],
    ['10%', 3, 1],
    ['100%', 5000, 500],
    [3, 2, 3],
  ])('takes %s of %i nodes for %i', (share, count, limit) => expect(resolveShare(share, count)).toBe(limit));

  it.each([
    [1, 4, undefined, 1],
    [4, 200, undefined, 8],
    ['20%', 200, undefined, 60],
    [4, 200, 0, 0],
  ])('with maxUnavailable %s of %i nodes and maxWaiting %s, lets %i wait', (maxUnavailable, count, maxWaiting, limit) =>
    expect(resolveLimits({ maxUnavailable, jobs: { maxWaiting } }, count).maxWaiting).toBe(limit),
  );
});

const JOBS = { waitReason: 'Jobs', waitingFor: '1 job' };
const KURED = { waitReason: 'OtherTool', waitingFor: 'kured' };
const skipped = (what) => ({
  do: 'end',
  ending: { outcome: 'skipped', detail: `Gave up after 1h of waiting for ${what}` },
});

it.each([
  [{}, 'skip', { do: 'cordon' }],
  [{ isHeld: true }, 'skip', { do: 'awaitTurn' }],
  [{ isHeld: true, wait: JOBS }, 'evict', { do: 'wait', wait: JOBS, liftsCordon: false }],
  [{ isHeld: true, wait: JOBS, starves: true }, 'skip', { do: 'wait', liftsCordon: true }],
  [{ isHeld: true, wait: JOBS, isOverdue: true }, 'skip', skipped('1 job')],
  [{ isHeld: true, wait: JOBS, isOverdue: true }, 'evict', skipped('1 job')],
  [{ isHeld: true, wait: JOBS, isOverdue: true }, 'fail', { do: 'fail', failure: { reason: 'JobsStillRun' } }],
  [{ wait: KURED, isOverdue: true }, 'evict', skipped('kured')],
  [{ ending: { outcome: 'gone' } }, 'fail', { do: 'end', ending: { outcome: 'gone' } }],
])('moves a waiting node that stands as %j, with onTimeout %s', (standing, onTimeout, move) => {
  expect(planWait(standing, { timeout: '1h', onTimeout })).toMatchObject(move);
});

it.each([
  [1, {}, { isLastRound: false }],
  [2, { a: 'repaired', b: 'failed' }, { failed: ['b'], isLastRound: false }],
  [3, { b: 'failed' }, { failed: ['b'], isLastRound: true }],
  [2, { a: 'repaired', b: 'leftAlone' }, undefined],
])('plans round %i of a repair after %j', (round, outcomes, plan) => {
  const rows = Object.fromEntries(Object.entries(outcomes).map(([name, outcome]) => [name, { name, outcome }]));
  expect(planRound({ round, rows }, 2)).toEqual(plan);
});

it.each([
  ['H', undefined],
  ['HH', { isFinal: true }],
  ['HHH', undefined],
  ['DHH', undefined],
  ['HHD', { why: expect.stringContaining('Bring back m2') }],
  ['HHL', { isFinal: true }],
  ['HHHHD', undefined],
  ['HHHD', { why: expect.stringContaining('2 healthy of 4') }],
])('says whether etcd with the members %s needs the first', (states, need) => {
  const members = [...states].map((state, index) => ({
    name: `m${index}`,
    isHealthy: state !== 'D',
    isLearner: state === 'L',
  }));
  expect(whyEtcdNeeds(members, members[0])).toEqual(need && expect.objectContaining(need));
});

it("orders RKE2's nodes as Rancher does, and finds their data", () => {
  const node = (roles, annotations) => ({
    metadata: {
      labels: Object.fromEntries(roles.map((role) => [`node-role.kubernetes.io/${role}`, 'true'])),
      annotations,
    },
  });
  const roles = [['etcd'], ['etcd', 'control-plane', 'worker'], ['control-plane'], ['worker']];
  expect(roles.map((own) => rankOf(node(own)))).toEqual([0, 1, 2, 3]);
  const dirs = ['["server","--data-dir","/data/rke2/"]', '["agent"]', '["-d","/a/$(b)"]', 'x'].map((args) =>
    dataDirOf(node([], { 'rke2.io/node-args': args }), 'rke2'),
  );
  expect(dirs).toEqual(['/data/rke2', ...Array(3).fill('/var/lib/rancher/rke2')]);
});

it.each([
  ['new and Ready', 'new', 'True', 0, undefined],
  ['new and starting', 'new', 'False', 90, 'etcd-a to be Ready'],
  ['still the old one', 'old', 'True', 30, 'etcd-a to restart'],
  ['the old one for a minute', 'old', 'True', 60, undefined],
])("judges RKE2's etcd pod that is %s", (_, uid, status, seconds, waitingFor) => {
  const pods = [{ metadata: { name: 'etcd-a', uid }, status: { conditions: [{ type: 'Ready', status }] } }];
  const { held } = judgeStaticPods({ 'etcd-a': 'old' }, pods, new Held(), 0);
  expect(judgeStaticPods({ 'etcd-a': 'old' }, pods, held, seconds * 1000).verdict.waitingFor).toBe(waitingFor);
});

it.each([
  ['a new version', 'A', { version: 'C' }, false],
  ["a new version that leaves out the node's kernel", 'A', { version: 'C', kernelRegexp: '^5' }, true],
  ['another image for the version that it has', 'B', { image: 'other' }, true],
  ['another image for a version that it has yet to get', 'A', { image: 'other' }, false],
])('says whether a node loses its driver at once to %s', (_, label, change, loses) => {
  const driver = { image: 'kmod', version: 'B', kernelRegexp: '^.+$', module: 'driver' };
  const container = { version: 'B', kernelMappings: mappingsOf(driver) };
  const live = { spec: { selector: { pool: 'gpu' }, moduleLoader: { container } } };
  const spec = { name: 'gpu', namespace: 'ns', selectors: [[]], driver: { ...driver, ...change } };
  const labels = { pool: 'gpu', 'kmm.node.kubernetes.io/version-module.ns.gpu-driver': label };
  const node = { metadata: { labels }, status: { nodeInfo: { kernelVersion: '6.8.0' } } };
  expect(losesDriver(spec, live, node)).toBe(loses);
});

it.each([
  [{ action: undefined }, 'action: must have exactly one of reboot, run, manual'],
  [{ action: { reboot: {}, manual: {} } }, 'action: must have exactly one of'],
  [{ action: { run: { image: 'a' } } }, 'action.run.command: is required'],
  [{ maxUnavailable: 0 }, 'maxUnavailable: must be a number from 1 to 500, or a percentage'],
  [{ maxUnavailable: '0%' }, 'maxUnavailable: must be a number from 1 to 500, or a percentage'],
  [{ jobs: { onTimeout: 'kill' } }, 'jobs.onTimeout'],
  [{ nodes: undefined }, 'nodes'],
])('refuses %j', (change, message) => {
  const input = { cluster: { inCluster: true }, nodes: ['a'], action: { reboot: {} }, ...change };
  expect(() => validate(catalogue.maintainNodes.input, input)).toThrow(message);
});
