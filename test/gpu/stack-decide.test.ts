import { describe, expect, it } from 'vitest';
import {
  keyOfPart,
  objectQueries,
  TOOLKIT_LABEL,
  UNSETTLED,
} from '../../src/activities/cluster/gpus/stack/components.js';
import { decideStack } from '../../src/activities/gpu/stack/decide.js';
import { stackParts } from '../../src/activities/gpu/stack/manifests.js';
import { decidePlacement, fingerprintOf } from '../../src/activities/gpu/stack/placement.js';
import { NOTHING_PRUNED } from '../../src/activities/gpu/stack/pruning-plan.js';
import { resolveSpec } from '../../src/activities/gpu/stack/spec.js';
import { Held } from '../../src/activities/runtime/held.js';
import { DaemonSets } from '../../src/kube/objects.js';
import { aNode, aPod, CREATING, namesOf, NO_IMAGE, NOW, RUNNING, stored } from '../support/objects.js';

const POOL = { pool: 'gpu' };
const TOOLKIT = { ...POOL, [TOOLKIT_LABEL]: 'gpu' };
const specOf = (options = {}) =>
  resolveSpec(
    {
      name: 'gpu',
      nodeSelector: POOL,
      toolkit: { distribution: 'kubeadm', settle: '5s' },
      devicePlugin: false,
      dcgmExporter: false,
      ...options,
    },
    'kube-system',
    [],
    {},
  );
const partsOf = (spec) => stackParts(spec, false).map((part) => ({ ...part, object: stored(part.object) }));

const fresh = (name) => aNode(name, { labels: POOL });
const admitted = (name, options) => aNode(name, { labels: TOOLKIT, ...options });
const cordoned = (name) => ({ ...admitted(name), spec: { unschedulable: true } });
const unsettled = (name, options) => admitted(name, { annotations: { [UNSETTLED]: 'gpu' }, ...options });

function describeAction({ type, nodes, node, part }) {
  if (type === 'trackToolkit' || type === 'keepLabel') return [];
  return [type, ...namesOf(nodes ?? [node ?? part?.object ?? []].flat())].join(' ');
}

/** `pods` maps "COMPONENT@NODE" to its container, and `earlier` is the config whose objects exist. */
function decide({ nodes, pods = {}, options = {}, earlier = options, times = [0], dryRun = false, isSeen = true }) {
  const spec = specOf(options);
  const existing = partsOf(specOf(earlier));
  const placed = partsOf(spec).map((part) => ({ ...part, live: part.object }));
  const snapshot = {
    placed,
    existing,
    nodes,
    dryRun,
    events: [],
    nodeModules: [],
    freshSince: NOW,
    logOf: () => undefined,
    revisions: new Map(isSeen ? placed.map(({ live }) => [live.metadata.uid, () => true]) : []),
    pods: Object.entries(pods).map(([place, container]) => {
      const [component, node] = place.split('@');
      const owner = partsOf(specOf()).find((part) => part.component === component).object;
      return aPod(place, node, { owner, container });
    }),
  };
  let decision = { state: { ...NOTHING_PRUNED, fault: new Held() } };
  for (const time of times) decision = decideStack(spec, { ...snapshot, now: NOW + time }, decision.state, 2000);
  const { state, reason = '', message } = decision.status;
  return { actions: decision.actions.flatMap(describeAction), status: `${state} ${reason}: ${message}` };
}

const RUNS_ON_A = { 'toolkit@a': RUNNING, 'dcgm@a': RUNNING };

it.each([
  ['is Ready when every layer runs', { nodes: [admitted('a')], pods: RUNS_ON_A }, [], /^Ready : .* 1 node$/],
  ['is never Ready on no node', { nodes: [] }, [], /^Progressing : 1 Ready node with pool=gpu/],
  [
    'names a node that is not Ready',
    { nodes: [admitted('a'), admitted('b', { isReady: false })], pods: RUNS_ON_A },
    [],
    /^Ready .*not Ready: b$/,
  ],
  [
    'moves nothing before the controller has seen the toolkit',
    { nodes: [fresh('a')], isSeen: false },
    [],
    /controller to see gpu-toolkit/,
  ],
  [
    'lets no cordoned node with a broken toolkit hold back a new one',
    { nodes: [admitted('a'), cordoned('b'), fresh('c')], pods: { ...RUNS_ON_A, 'toolkit@b': NO_IMAGE } },
    ['moveToolkit c'],
    /to reach c$/,
  ],
  [
    'waits for a cordoned node if there is no other',
    { nodes: [cordoned('b'), fresh('c')], pods: { 'toolkit@b': NO_IMAGE } },
    [],
    /^Progressing .*toolkit/,
  ],
  ['gives the toolkit to one node', { nodes: [fresh('b'), fresh('a')] }, ['moveToolkit a'], /to reach a$/],
  [
    'holds the next node while one settles',
    { nodes: [unsettled('a'), fresh('b')], pods: RUNS_ON_A, times: [0, 4999] },
    [],
    /a to stay healthy/,
  ],
  [
    'frees a node that has stayed well',
    { nodes: [unsettled('a'), fresh('b')], pods: RUNS_ON_A, times: [0, 5000] },
    ['markSettled a'],
    /a to stay healthy/,
  ],
  [
    'stops at a node that the toolkit took down',
    { nodes: [unsettled('a', { isReady: false }), fresh('b')], times: [0, 60_000] },
    [],
    /a to be Ready/,
  ],
  [
    'does not spread a broken toolkit',
    { nodes: [admitted('a'), fresh('b')], pods: { 'toolkit@a': NO_IMAGE } },
    [],
    /^Progressing : gpu-toolkit on a/,
  ],
  [
    "leaves another config's node alone",
    { nodes: [aNode('a', { labels: { ...POOL, [TOOLKIT_LABEL]: 'other' } })] },
    [],
    /another stack's toolkit/,
  ],
  [
    'blames the lowest broken layer once its fault lasts',
    { nodes: [admitted('a')], pods: { 'toolkit@a': NO_IMAGE, 'dcgm@a': NO_IMAGE }, times: [0, 2000] },
    [],
    /^Errored NvidiaContainerToolkitDaemonSetFailed/,
  ],
  [
    'makes no error of a slow pod',
    { nodes: [admitted('a')], pods: { ...RUNS_ON_A, 'dcgm@a': CREATING }, times: [0, 60_000] },
    [],
    /^Progressing : gpu-dcgm on a/,
  ],
  [
    'plans every turn in a dry run',
    { nodes: [fresh('a'), fresh('b')], dryRun: true, isSeen: false },
    ['moveToolkit a b'],
    /A dry run/,
  ],
])('a pass %s', (_, facts, actions, status) => {
  expect(decide(facts)).toEqual({ actions, status: expect.stringMatching(status) });
});

describe('pruning', () => {
  const NOTHING = { toolkit: false, dcgm: false };
  const TOOLKIT_ONLY = { dcgm: false };
  it.each([
    ['begins at the top layer', { earlier: {}, pods: RUNS_ON_A }, ['deletePart gpu-dcgm', 'deletePart gpu-dcgm']],
    ['deletes an object once', { earlier: {}, pods: RUNS_ON_A, times: [0, 1] }, []],
    ["waits for that layer's pods", { earlier: TOOLKIT_ONLY, pods: RUNS_ON_A }, []],
    [
      'checks for GPU pods before the toolkit leaves a node',
      { earlier: TOOLKIT_ONLY },
      ['checkUnused', 'moveToolkit a'],
    ],
    [
      'deletes the toolkit when no node has it',
      { earlier: TOOLKIT_ONLY, nodes: [fresh('a')] },
      ['checkUnused', 'deletePart gpu-toolkit'],
    ],
  ])('%s', (_, facts, actions) => {
    const decision = decide({ nodes: [admitted('a')], options: NOTHING, ...facts });
    expect(decision).toEqual({ actions, status: expect.stringMatching(/^Progressing/) });
  });
});

describe('placement', () => {
  const spec = specOf();
  const parts = partsOf(spec);
  const fingerprints = new Map(
    stackParts(spec, false).map((part, index) => [keyOfPart(part), fingerprintOf(part, parts[index].object)]),
  );
  function place(change = {}) {
    const objectsOf = (wanted) => parts.filter(({ kind }) => kind === wanted).map(({ object }) => object);
    const seen = Object.fromEntries(
      Object.entries(objectQueries(spec)).map(([key, { kind }]) => [key, objectsOf(kind)]),
    );
    const snapshot = {
      ...seen,
      nodes: [fresh('a')],
      runtimeClasses: [{ metadata: { name: 'nvidia' } }],
      claims: [spec],
      hasMonitors: false,
    };
    const {
      conflict,
      mustClaim,
      mustCreateClass,
      parts: plans = [],
    } = decidePlacement(spec, { ...snapshot, ...change }, fingerprints);
    const writes = plans.flatMap(({ part, isCurrent, preparation }) => [
      preparation?.type,
      !isCurrent && keyOfPart(part),
    ]);
    return [conflict, mustClaim && 'claim', mustCreateClass && 'class', ...writes].filter(Boolean);
  }
  const [toolkit, dcgm] = parts.filter(({ kind }) => kind === DaemonSets).map(({ object }) => object);

  it.each([
    ['writes nothing that is as it was left', {}, []],
    [
      'writes an object that has drifted',
      { daemonSets: [toolkit, { ...dcgm, spec: { ...dcgm.spec, minReadySeconds: 9 } }] },
      ['DaemonSet/gpu-dcgm'],
    ],
    [
      'takes the labels off before a deleted toolkit returns',
      { daemonSets: [dcgm] },
      ['unlabelIfAbsent', 'DaemonSet/gpu-toolkit'],
    ],
    ['restores its claim and the RuntimeClass', { claims: [], runtimeClasses: [] }, ['claim', 'class']],
    [
      'writes nothing on the nodes of an earlier config',
      { claims: [{ ...spec, name: 'first' }, spec], daemonSets: [] },
      [expect.stringContaining('first already has a')],
    ],
  ])('%s', (_, change, expected) => expect(place(change)).toEqual(expected));
});
