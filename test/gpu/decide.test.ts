import { describe, expect, it } from 'vitest';
import { sharingOf } from '../../src/activities/cluster/gpus/sharing.js';
import { decideGpus } from '../../src/activities/gpu/plugin/decide.js';
import { pluginDaemonSet } from '../../src/activities/gpu/plugin/manifest.js';
import { CONFIRM_MS } from '../../src/activities/gpu/plugin/verdict.js';
import { nodeMark } from '../../src/activities/ops/node-by-node.js';
import { Held } from '../../src/activities/runtime/held.js';
import { TIMINGS } from '../../src/activities/runtime/timings.js';
import { aNode, aPod, CREATING, namesOf, NO_IMAGE, NOW, stored } from '../support/objects.js';

const identity = { name: 'nvidia-device-plugin-daemonset', namespace: 'kube-system' };
const plugin = stored(pluginDaemonSet(identity, { runtimeClassName: false }, undefined));
const SELECTED = { pool: 'served' };
const selective = structuredClone(plugin);
selective.spec.template.spec.nodeSelector = SELECTED;
const REGISTERED = "Registered device plugin for 'nvidia.com/gpu' with Kubelet";
const IDLE = 'No devices found. Waiting indefinitely.';

/** Each kind of node, as its options, its pod's container and that pod's log. */
const KINDS = {
  serving: { gpus: 4, log: REGISTERED },
  marked: { gpus: 4, log: `${REGISTERED}\nMarking device GPU-0 as unhealthy: Not Supported` },
  old: { gpus: 4, log: REGISTERED, isOld: true },
  oldAndDown: { gpus: 4, isReady: false, isOld: true },
  starting: { container: CREATING },
  dead: { isReady: false, container: CREATING },
  noImage: { container: NO_IMAGE },
  idle: { log: IDLE },
  passedOver: { isUnselected: true },
  servedOtherwise: { isUnselected: true, gpus: 4 },
  badConfig: { log: 'unable to load config' },
};

const markOf = (name) => nodeMark(aNode(name));
const marksOf = (names, value) => Object.fromEntries(names.map((name) => [markOf(name), value]));

/** Decides on the same cluster at each of the times, with the state of the decision before. */
function decide(
  kinds,
  { goal = {}, state = {}, owed = undefined, times = [0], labels = { 'nvidia.com/gpu.present': 'true' } } = {},
) {
  const hosts = Object.entries(kinds).map(([name, kind]) => ({ name, ...KINDS[kind] }));
  const hostOf = (pod) => hosts.find(({ name }) => name === pod.spec.nodeName);
  const snapshot = {
    plugin: hosts.some(({ isUnselected }) => isUnselected) ? selective : plugin,
    nodes: hosts.map((host) =>
      aNode(host.name, { ...host, labels: host.isUnselected ? labels : { ...labels, ...SELECTED } }),
    ),
    pods: hosts
      .filter(({ isUnselected }) => !isUnselected)
      .map(({ name, container }) => aPod(`on-${name}`, name, { owner: plugin, container })),
    daemonSets: [plugin],
    events: [],
    runtimeClasses: [],
    draOn: () => undefined,
    driverPods: [],
    isCurrent: (pod) => !hostOf(pod).isOld,
    logOf: (pod) => hostOf(pod).log,
  };
  const wanted = {
    isOurs: true,
    sharing: sharingOf(plugin.spec.template),
    minNodes: 1,
    gpusPerNode: 1,
    timeoutMs: 600_000,
    ...goal,
  };
  const record = owed && marksOf(owed, [4, 4, 1, 'none']);
  let decision = {
    state: {
      record,
      inFlight: {},
      restarts: {},
      deleted: new Set(),
      running: new Held(),
      oldCounts: new Map(),
      causes: new Map(),
      idle: new Held(),
      fault: new Held(),
      ...state,
    },
  };
  for (const time of times) decision = decideGpus(wanted, { ...snapshot, now: NOW + time }, decision.state);
  return decision;
}

const endOf = ({ verdict }) => ('done' in verdict ? 'done' : (verdict.failure?.reason ?? 'waits'));
const CONFIRMED = [0, CONFIRM_MS];
const TURN = [0, TIMINGS.kubeletTurnMs];

it("waits for a GPU node that another tool's plugin does not select, unless that node has GPUs", () => {
  const goal = { isOurs: false, minNodes: undefined };
  const { verdict } = decide({ a: 'serving', b: 'passedOver' }, { goal });
  expect(verdict).toMatchObject({ waitingFor: expect.stringContaining('not yet on b') });
  expect(endOf(decide({ a: 'serving', b: 'servedOtherwise' }, { goal }))).toBe('done');
});

describe('a wait for GPUs', () => {
  it.each([
    ['is done when enough nodes serve', { a: 'serving', b: 'noImage' }, {}, 'done'],
    ['is never done without a node', {}, {}, 'waits'],
    ['waits for as many GPUs as were asked for', { a: 'serving' }, { goal: { gpusPerNode: 8 } }, 'waits'],
    [
      'does not give up on a fault that it has only just seen',
      { a: 'noImage' },
      { times: [0, CONFIRM_MS - 1] },
      'waits',
    ],
    ['gives up on a fault that lasts', { a: 'noImage' }, { times: CONFIRMED }, 'ImagePullFailed'],
    ['waits while another node may still serve', { a: 'noImage', b: 'starting' }, { times: CONFIRMED }, 'waits'],
    [
      'gives up when too few nodes are left',
      { a: 'noImage', b: 'starting' },
      { times: CONFIRMED, goal: { minNodes: 2 } },
      'ImagePullFailed',
    ],
    ['waits when more nodes must join anyway', { a: 'noImage' }, { times: CONFIRMED, goal: { minNodes: 2 } }, 'waits'],
    ['waits where a faulty node may have no GPU', { a: 'noImage' }, { times: CONFIRMED, labels: {} }, 'waits'],
    [
      'gives up on a fault that every node would meet',
      { a: 'badConfig', b: 'starting' },
      { times: CONFIRMED },
      'BadPluginConfig',
    ],
    [
      'stops an upgrade at a broken node, though others serve',
      { a: 'noImage', b: 'serving' },
      { times: CONFIRMED, owed: ['a', 'b'] },
      'ImagePullFailed',
    ],
  ])('%s', (_, kinds, options, end) => expect(endOf(decide(kinds, options))).toBe(end));
});

describe('an upgrade', () => {
  const owed = ['a', 'b'];
  it.each([
    ['takes the first node alone', { a: 'old', b: 'old' }, { owed }, ['on-a'], ['a']],
    ['deletes a pod only once', { a: 'old', b: 'old' }, { owed, times: [0, 1] }, [], ['a']],
    [
      'takes no other until the kubelet has had its turn',
      { a: 'serving', b: 'old' },
      { owed, times: [0, TIMINGS.kubeletTurnMs - 1] },
      [],
      [],
    ],
    ['takes the next after that turn', { a: 'serving', b: 'old' }, { owed, times: TURN }, ['on-b'], ['b']],
    [
      'takes the next at once if the kubelet has reported another count meanwhile',
      { a: 'serving', b: 'old' },
      { owed, state: { oldCounts: new Map([['a', '']]) } },
      ['on-b'],
      ['b'],
    ],
    ['takes no other while a count hides a logged fault', { a: 'marked', b: 'old' }, { owed, times: TURN }, [], []],
    [
      'waits for a node that it took down, and that has died',
      { a: 'dead', b: 'old' },
      { owed, state: { inFlight: marksOf(['a'], true) } },
      [],
      ['a'],
    ],
    ['passes a node that was down before', { a: 'oldAndDown', b: 'old' }, { owed }, ['on-b'], ['b']],
    ['does nothing without a record', { a: 'old' }, {}, [], []],
  ])('%s', (_, kinds, options, replaced, window) => {
    const decision = decide(kinds, options);
    expect(namesOf(decision.replace), 'replaced').toEqual(replaced);
    expect(namesOf(decision.window), 'the window').toEqual(window);
  });

  it('owes GPUs to a node that found them after the record was written', () => {
    expect(decide({ a: 'old', b: 'old' }, { owed: ['a'] }).state.record[markOf('b')]).toEqual([4, 4, 1, 'none']);
  });

  it('warns of a node that it could not check', () => {
    expect(decide({ a: 'oldAndDown', b: 'serving' }, { owed, times: TURN }).warning).toMatch(/not Ready: a$/);
  });
});

describe('an idle plugin', () => {
  const restarted = (count) => ({ restarts: marksOf(['a'], [count, 'an-earlier-pod']) });
  it.each([
    ['gets a pause first', { times: [0, 999] }, 0, 'waits'],
    ['is restarted after it', { times: [0, 1000] }, 1, 'waits'],
    ['gets a longer pause each time', { times: [0, 4999], state: restarted(1) }, 0, 'waits'],
    [
      'gets shorter pauses under a short timeout',
      { times: [0, 500], state: restarted(1), goal: { timeoutMs: 12_000 } },
      1,
      'waits',
    ],
    ['is given up after four restarts', { times: [0, 60_000], state: restarted(4) }, 0, 'PluginIdle'],
    ["is never restarted if it is another tool's", { times: CONFIRMED, goal: { isOurs: false } }, 0, 'PluginIdle'],
  ])('%s', (_, options, restarts, end) => {
    const decision = decide({ a: 'idle' }, options);
    expect(decision.restart).toHaveLength(restarts);
    expect(endOf(decision)).toBe(end);
  });

  it('stays the cause while its next pod starts', () => {
    const { state } = decide({ a: 'idle' }, { times: [0, 1000] });
    expect(decide({ a: 'starting' }, { state, times: [1001] }).verdict.findings).toMatchObject([
      { code: 'PluginIdle' },
    ]);
  });
});
