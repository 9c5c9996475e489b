import { expect, it } from 'vitest';
import { concludeDrain, decideDrain, versionsOf } from '../../src/activities/cluster/workloads/drain-decide.js';
import { findNewest } from '../../src/activities/cluster/workloads/latecomers.js';
import { nodeMark } from '../../src/activities/ops/node-by-node.js';
import { TASK_LABEL } from '../../src/activities/ops/writer.js';
import { aNode, aPod, namesOf, NOW, secondsAgo } from '../support/objects.js';

const owner = { kind: 'ReplicaSet', metadata: { name: 'web', uid: 'web' } };
const daemonSet = { metadata: { name: 'agent', namespace: 'default', uid: 'agent' } };
const podOn = (node, name, options = {}) => aPod(name, node, { owner, ...options });
const leaving = { metadata: { deletionTimestamp: secondsAgo(0) } };

const late = (spec = {}) => podOn('a', 'p', { metadata: { creationTimestamp: secondsAgo(0) }, spec });
const TOLERANT = { tolerations: [{ key: 'node.kubernetes.io/unschedulable', operator: 'Exists' }] };
const task = aPod('p', 'a', { metadata: { labels: { [TASK_LABEL]: 'x' } } });

function claimed(name, run = 'ours') {
  const claim = { version: 1, workflowId: run, run, temporal: 't', reason: 'drain', since: secondsAgo(0) };
  return {
    ...aNode(name, { annotations: { 'slipway.dev/claim': JSON.stringify(claim) } }),
    spec: { unschedulable: true },
  };
}
const marksOf = (...names) => new Set(names.map((name) => nodeMark(aNode(name))));
const FIRST_STATE = {
  run: 'ours',
  accepted: new Set(),
  refused: new Map(),
  finished: new Set(),
  stopped: new Set(),
  refilled: new Set(),
  newest: findNewest([podOn('a', 'old', { metadata: { creationTimestamp: secondsAgo(9) } })]),
};

const budget = (disruptionsAllowed, resourceVersion = '1') => ({
  metadata: { name: 'web', namespace: 'default', resourceVersion },
  spec: { selector: {} },
  status: { disruptionsAllowed },
});
const refused = (change = {}) => ({
  refused: new Map([
    ['p', { said: undefined, isFinal: false, at: NOW, budgetVersions: versionsOf([budget(0)]), ...change }],
  ]),
});

const attachments = [{ metadata: { name: 'x' }, spec: { nodeName: 'a', source: { persistentVolumeName: 'data' } } }];
const agentWithVolume = podOn('a', 'agent', {
  owner: daemonSet,
  spec: { volumes: [{ name: 'v', persistentVolumeClaim: { claimName: 'c' } }] },
});

it.each([
  ['is done with empty nodes', {}, [], 'done'],
  ["leaves a DaemonSet's pod", { pods: [podOn('a', 'p', { owner: daemonSet })] }, [], 'done'],
  ['takes one node at a time, by name', { pods: [podOn('b', 'q'), podOn('a', 'p')] }, ['p'], /^1 pod to leave a/],
  [
    'takes as many as it may',
    { pods: [podOn('b', 'q'), podOn('a', 'p')], settings: { maxParallel: 2 } },
    ['p', 'q'],
    /leave a.*leave b/,
  ],
  [
    'holds the next node until the pods are gone',
    { pods: [podOn('a', 'p', leaving), podOn('b', 'q')] },
    [],
    /p \(stopping\)$/,
  ],
  ['evicts a pod once', { pods: [podOn('a', 'p')], state: { accepted: new Set(['p']) } }, [], /stopping/],
  [
    'names the budget that refuses, and evicts the other pods',
    { pods: [podOn('a', 'p'), podOn('a', 'q')], budgets: [budget(0)], state: refused() },
    ['q'],
    /p \(the budget default\/web allows 0/,
  ],
  [
    'tries again as soon as the budget opens',
    { pods: [podOn('a', 'p')], budgets: [budget(1, '2')], state: refused() },
    ['p'],
    /budget/,
  ],
  [
    'does not try again when the budget changes and stays shut',
    { pods: [podOn('a', 'p')], budgets: [budget(0, '2')], state: refused() },
    [],
    /budget/,
  ],
  [
    'tries again after a while',
    { pods: [podOn('a', 'p')], budgets: [budget(0)], state: refused({ at: NOW - 3000 }) },
    ['p'],
    /budget/,
  ],
  [
    'gives up on a final refusal',
    { pods: [podOn('a', 'p')], budgets: [budget(0)], state: refused({ isFinal: true, said: 'no' }) },
    [],
    'EvictionRefused',
  ],
  [
    'gives up only when the other pods have gone',
    {
      pods: [podOn('a', 'p'), podOn('a', 'q', leaving)],
      budgets: [budget(0)],
      state: refused({ isFinal: true, said: 'no' }),
    },
    [],
    /p \(no\)/,
  ],
  ['never evicts a late pod that no controller would replace', { pods: [aPod('p', 'a')] }, [], 'PodsForbidDrain'],
  ['evicts nothing from an uncordoned node', { nodes: [aNode('a')], pods: [podOn('a', 'p')] }, [], 'done'],
  [
    "evicts nothing under another run's claim",
    { nodes: [claimed('a', 'theirs')], pods: [podOn('a', 'p')] },
    [],
    'done',
  ],
  ['does not come back to a finished node', { pods: [podOn('a', 'p')], state: { finished: marksOf('a') } }, [], 'done'],
  [
    'does not come back to a node that was cordoned again',
    { pods: [podOn('a', 'p')], state: { stopped: marksOf('a') } },
    [],
    'done',
  ],
  [
    'evicts a pod that was there first, whatever it tolerates',
    { pods: [podOn('a', 'p', { spec: TOLERANT })] },
    ['p'],
    /leave a/,
  ],
  ['evicts a pod that was scheduled just before the cordon', { pods: [late()] }, ['p'], /leave a/],
  ['leaves a late pod that tolerates the cordon', { pods: [late(TOLERANT)] }, [], 'done'],
  ["waits for another run's task", { pods: [task] }, [], /another run's task/],
  ['ignores volumes unless asked', { attachments }, [], 'done'],
  ['waits for a volume', { attachments, settings: { waitForVolumes: true } }, [], /^data to detach from a$/],
  [
    'does not wait for the volume of a pod that stays',
    {
      attachments,
      pods: [agentWithVolume],
      claimVolumes: new Map([['default/c', 'data']]),
      settings: { waitForVolumes: true },
    },
    [],
    'done',
  ],
])('a drain %s', (_, { settings, state, ...facts }, evicted, end) => {
  const { evict, verdict } = decideDrain(
    { ignoreDaemonSets: true, maxParallel: 1, ...settings },
    {
      nodes: [claimed('b'), claimed('a')],
      pods: [],
      budgets: [],
      daemonSets: [daemonSet],
      attachments: [],
      claimVolumes: new Map(),
      now: NOW,
      ...facts,
    },
    { ...FIRST_STATE, ...state },
  );
  expect(namesOf(evict)).toEqual(evicted);
  expect('done' in verdict ? 'done' : (verdict.failure?.reason ?? verdict.waitingFor)).toMatch(end);
});

it.each([
  ['empty nodes', {}, undefined],
  ['a task on a finished node', { pods: [task] }, undefined],
  ['a late pod that tolerates the cordon', { pods: [late(TOLERANT)] }, undefined],
  ['a late pod that does not', { pods: [late()] }, 'PodsArrived'],
  ['a finished node that is back in service', { nodes: [aNode('a'), claimed('b')], pods: [late()] }, undefined],
  ['no node that is still cordoned', { nodes: [aNode('a'), aNode('b')] }, 'Uncordoned'],
  ['a node on which it stopped', { stopped: marksOf('a') }, 'Uncordoned'],
  ['a deleted node', { gone: ['c'] }, 'NodeGone'],
])('a drain that ends with %s is judged by that', (_, { stopped = new Set(), gone = [], ...facts }, reason) => {
  const snapshot = { nodes: [claimed('a'), claimed('b')], pods: [], daemonSets: [], now: NOW, ...facts };
  expect(concludeDrain({}, snapshot, { ...FIRST_STATE, stopped }, gone).failure?.reason).toBe(reason);
});
