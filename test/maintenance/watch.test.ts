import { expect, it } from 'vitest';
import { Workloads } from '../../src/activities/cluster/workloads/workloads.js';
import { decideWatch } from '../../src/activities/maintenance/watch-decide.js';
import { emptyTally } from '../../src/workflows/maintenance/tally.js';
import { toWatchState } from '../../src/workflows/maintenance/watch-state.js';
import { NOW, podOf } from '../support/pods.js';

const MINUTE = 60_000;
const CLAIM = JSON.stringify({ version: 1, workflowId: 'run', run: 'run', temporal: '', reason: '', since: '' });
const JOBS = { waitReason: 'Jobs', waitingFor: 'jobs' };

const job = (name, nodes, more) =>
  [...nodes].map((node) => ({
    name: `${name}-${node}`,
    node,
    owner: `batch/v1 Job ${name}`,
    restartPolicy: 'Never',
    gpu: true,
    ...more,
  }));
const pending = (pod) => ({
  ...pod,
  name: 'new',
  node: '',
  status: { phase: 'Pending', conditions: [{ type: 'PodScheduled', reason: 'Unschedulable' }] },
});
const replica = (node, more) => ({ name: `vllm-${node}`, node, owner: 'apps/v1 ReplicaSet vllm', gpu: true, ...more });

/** Each node is a letter, and has one GPU. Those that wait are cordoned. */
function decide(
  pods,
  {
    queue = '',
    waiting = '',
    begun = '',
    ofWaiting,
    maxWaiting = 1,
    maxUnavailable = 1,
    evicts = {},
    onTimeout = 'skip',
    blocked = '',
    ...more
  },
) {
  const tally = {
    ...emptyTally(
      [...queue].map((name) => ({ name, isBusy: true })),
      { maxUnavailable, maxWaiting },
    ),
    waiting: [...waiting].map((name) => ({
      name,
      wait: JOBS,
      until: Infinity,
      turnsTaken: Number(begun.includes(name)),
      ...ofWaiting,
    })),
    evicts,
  };
  const input = {
    series: 's',
    jobs: { onTimeout, timeout: '24h' },
    drain: { timeout: '10m' },
    ...toWatchState(tally, true, tally.waiting),
    ...more,
  };
  const nodes = [...queue, ...waiting].map((name) => ({
    metadata: {
      name,
      annotations: waiting.includes(name) && !blocked.includes(name) ? { 'slipway.dev/claim': CLAIM } : {},
    },
    spec: { unschedulable: waiting.includes(name) },
    status: { allocatable: { 'nvidia.com/gpu': '1' } },
  }));
  const workloads = new Workloads(pods.map(podOf), {}, input, NOW);
  const { news, toWarn } = decideWatch(input, {
    nodes,
    workloads,
    others: new Map([...blocked].map((name) => [name, { waitReason: 'OtherTool', waitingFor: 'kured' }])),
    run: 'run',
    now: NOW,
  });
  const evicted = [...queue, ...waiting]
    .filter((name) => workloads.jobsOn(name).some(({ key }) => key in news.evicts))
    .join('');
  return { ...news, evicted, toWarn: toWarn.map(({ job }) => job.name) };
}

const deadlineIn = (minutes, more) => ({
  at: NOW + minutes * MINUTE,
  turnMs: 20 * MINUTE,
  isMeasured: true,
  criticalTurns: 0,
  ...more,
});

it('cordons the nodes of one job together, and no more while that job exceeds maxWaiting', () => {
  const pods = [...job('wide', 'abc'), ...job('other', 'de')];
  expect(decide(pods, { queue: 'abcde' }).ahead).toEqual([['a', 'b', 'c']]);
  expect(decide(pods, { queue: 'de', waiting: 'abc' }).ahead).toEqual([]);
});

it('cordons first where no GPU would be idle, and last where a pod may never end', () => {
  const pods = [{ name: 'server', node: 'a', gpu: true }, ...job('cpu', 'b', { gpu: false }), ...job('full', 'c')];
  expect(decide(pods, { queue: 'abc', maxWaiting: 3 }).ahead).toEqual([['c'], ['b'], ['a']]);
});

// Three turns of 20.5 minutes with their grace period, and one of 20 in reserve.
it.each([
  [142, '', []],
  [141, '', ['Job ml/young']],
  [82, '', ['Job ml/young', 'Job ml/middle', 'Job ml/old']],
  [81, 'b', ['Job ml/young', 'Job ml/middle', 'Job ml/old']],
])('with %i minutes left, evicts from "%s" and warns %j', (minutes, evicted, toWarn) => {
  const pods = [...job('old', 'a', { age: 600 }), ...job('young', 'b', { age: 5 }), ...job('middle', 'c')];
  expect(decide(pods, { queue: 'abc', onTimeout: 'evict', deadline: deadlineIn(minutes) })).toMatchObject({
    evicted,
    toWarn,
  });
});

it('evicts earlier where the window closes before the deadline', () => {
  const evictedWith = (week) =>
    decide(job('j', 'a'), { queue: 'a', onTimeout: 'evict', deadline: deadlineIn(600, { week }) }).evicted;
  expect([evictedWith(undefined), evictedWith({ since: NOW, spans: [[0, 30 * MINUTE]] })]).toEqual(['', 'a']);
});

it("counts a job's loss on all its nodes, and evicts only for a free turn", () => {
  const pods = [...job('wide', 'abc', { age: 30 }), ...job('narrow', 'd')];
  const setting = { queue: 'abcd', onTimeout: 'evict', deadline: deadlineIn(1) };
  expect([decide(pods, setting).evicted, decide(pods, { ...setting, freeTurns: 0 }).evicted]).toEqual(['d', '']);
});

it('cordons all nodes of a job before its eviction, and lets another wide job go meanwhile', () => {
  const pods = [...job('due', 'abc', { age: 1 }), ...job('wide', 'def')];
  const setting = { onTimeout: 'evict', deadline: deadlineIn(1) };
  const { evicts } = decide(pods, { ...setting, queue: 'abc', waiting: 'def' });
  expect(decide(pods, { ...setting, evicts, queue: 'abc', waiting: 'def' })).toMatchObject({
    cordon: [...'abc'],
    release: [...'ef'],
  });
  expect(decide(pods, { ...setting, evicts, queue: 'c', waiting: 'ab' }).standings[0].wait.waitingFor).toBe(
    'the cordon of c',
  );
  expect(decide(pods, { ...setting, evicts, waiting: 'abc' }).standings[0]).toMatchObject({ wait: undefined, evicts });
});

it.each([
  ['will outlast it, going by its age', job('j', 'a', { age: 700 }), 'skip', /Job ml\/j/],
  ['is young', job('j', 'a'), 'skip', /^none$/],
  ['is old, but must end soon', job('j', 'a', { age: 700, activeDeadlineSeconds: 701 * 60 }), 'skip', /^none$/],
  ['may never end', [{ name: 'server', gpu: true }], 'skip', /ml\/server/],
  ['may be evicted', job('j', 'a', { age: 700 }), 'evict', /^none$/],
  ['has no controller, and so may not', job('j', 'a', { owner: undefined }), 'evict', /ml\/j-a/],
])('says whether a deadline is at risk from a job that %s', (_, pods, onTimeout, late) => {
  expect(decide(pods, { queue: 'a', onTimeout, deadline: deadlineIn(600) }).forecast.late ?? 'none').toMatch(late);
});

it.each([
  [false, true],
  [true, false],
])("names a job's Pending pod, and in a repair (%s) keeps the cordon", (isRepair, starves) => {
  const pods = job('j', 'a');
  expect(decide([...pods, pending(pods[0])], { waiting: 'a', isRepair }).standings).toMatchObject([
    { starves, wait: { waitingFor: expect.stringContaining('ml/new is Pending') } },
  ]);
});

it('gives one node of a service its turn, however many turns are free', () => {
  const pods = [...'abc'].map((node) => replica(node));
  expect(decide(pods, { queue: 'abc', maxUnavailable: 3 })).toMatchObject({ cordon: ['a'], ahead: [] });
  expect(decide(pods, { waiting: 'abc', maxUnavailable: 3 }).standings.map(({ wait }) => Boolean(wait))).toEqual([
    false,
    true,
    true,
  ]);
});

it.each(['ab', 'ba'])('finishes a half-drained node before the next one loses a replica (order %s)', (waiting) => {
  const { standings } = decide([replica('a'), replica('b')], { waiting, begun: 'a', maxUnavailable: 2 });
  expect(standings.filter(({ wait }) => !wait)).toMatchObject([{ name: 'a' }]);
});

it.each([
  [9, false],
  [11, true],
])('after %i minutes without a place for an evicted replica, gives up on its node: %s', (age, isOverdue) => {
  const pods = [replica('a'), pending(replica('b', { age }))];
  expect(decide(pods, { waiting: 'a', begun: 'a' }).standings).toMatchObject([{ isOverdue, starves: false }]);
});

const LOADING = { age: 1, status: { conditions: [] } };
const OVERDUE = { onTimeout: 'evict', ofWaiting: { until: NOW - MINUTE } };

it("takes no replica from a service that is short, even when the node's time is up", () => {
  expect(decide([replica('a'), replica('z', LOADING)], { waiting: 'a', ...OVERDUE })).toMatchObject({
    evicted: '',
    standings: [{ isOverdue: false, wait: { waitingFor: expect.stringContaining('1 of 2 are Ready') } }],
  });
});

it.each([
  [0, true],
  [3, false],
])('with a replica that is not Ready after %i restarts, its node waits: %s', (restartCount, waits) => {
  const status = { conditions: [], containerStatuses: [{ restartCount }] };
  const pods = [replica('a'), replica('a', { name: 'other', age: 1, status })];
  expect(decide(pods, { waiting: 'a' }).standings.map(({ wait }) => Boolean(wait))).toEqual([waits]);
});

it('evicts protected replicas one at a time too', () => {
  const annotations = { 'karpenter.sh/do-not-disrupt': 'true', 'scheduling.k8s.io/group-name': 'all' };
  const pods = [...'ab'].map((node) => replica(node, { annotations }));
  const setting = { waiting: 'ab', maxUnavailable: 2, ...OVERDUE };
  const { evicts } = decide(pods, setting);
  const waitsOf = (now) => decide(now, { ...setting, evicts }).standings.map(({ wait }) => Boolean(wait));
  expect([waitsOf(pods), waitsOf([pods[1], replica('z', { ...LOADING, annotations })])]).toEqual([
    [false, true],
    [false, true],
  ]);
});

it('lets no two groups leave where a node has pods of both', () => {
  const LWS = 'leaderworkerset.sigs.k8s.io';
  const pods = ['1a', '2a', '2b', '1c'].map(([group, node]) =>
    replica(node, { name: group + node, labels: { [`${LWS}/name`]: 'l', [`${LWS}/group-key`]: group } }),
  );
  expect(decide(pods, { waiting: 'abc', maxUnavailable: 3 }).standings.map(({ wait }) => Boolean(wait))).toEqual([
    false,
    true,
    false,
  ]);
});

it('evicts no part of a job while another tool has one of its nodes', () => {
  const setting = { waiting: 'ab', blocked: 'b', ...OVERDUE };
  const { evicts } = decide(job('j', 'ab'), setting);
  expect(decide(job('j', 'ab'), { ...setting, evicts }).standings[0].wait.waitingFor).toBe('the cordon of b');
});

it('releases the nodes without jobs when the window closes, and none in a pause', () => {
  const pods = [...job('j', 'a'), replica('b'), replica('c')];
  const releasedIf = (isWindowClosed) => decide(pods, { waiting: 'abc', mayStart: false, isWindowClosed }).release;
  expect([releasedIf(true), releasedIf(false)]).toEqual([['b', 'c'], []]);
});
