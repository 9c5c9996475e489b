import { expect, it } from 'vitest';
import { describeExpiring, describeUnsafePool } from '../../src/activities/cluster/karpenter/pool-safety.js';
import { describeKeptZones, planDrift, poolManifest } from '../../src/activities/karpenter/pool-plan.js';

const OPTIONS = { regions: ['fra'], nodeClass: { name: 'default' } };
const poolOf = (input, live, options = OPTIONS) =>
  JSON.parse(
    JSON.stringify(poolManifest({ name: 'gpu', limits: { cpu: 8 }, disruption: {}, ...input }, options, live)),
  );
const valuesOf = ({ spec }) =>
  Object.fromEntries(spec.template.spec.requirements.map(({ key, values }) => [key.split('/')[1], values.join()]));
const oneOf = (key, ...values) => ({ key, operator: 'In', values });
const TYPE = 'node.kubernetes.io/instance-type';

/** As 0.2.0 installed it. */
const OLD = poolOf({
  expireAfter: '720h',
  disruption: { consolidationPolicy: 'WhenEmptyOrUnderutilized', budgets: [{ nodes: '10%' }] },
});
OLD.spec.template.spec.requirements = OLD.spec.template.spec.requirements.filter(
  ({ key }) => !key.endsWith('capacity-type'),
);

it('makes a new pool that evicts no job, on on-demand capacity', () => {
  const pool = poolOf({});
  expect(pool.spec).toMatchObject({
    template: { spec: { expireAfter: 'Never' } },
    disruption: { consolidationPolicy: 'WhenEmpty', budgets: [{ nodes: '0', reasons: ['Drifted'] }, { nodes: '10%' }] },
  });
  expect([valuesOf(pool)['capacity-type'], describeUnsafePool(pool)]).toEqual(['on-demand', undefined]);
});

it('keeps all that the input leaves out', () => {
  const live = poolOf({
    labels: { team: 'ml' },
    taints: ['gpu:NoSchedule'],
    startupTaints: ['starting:NoSchedule'],
    requirements: [oneOf(TYPE, 'g1'), oneOf('topology.kubernetes.io/zone', 'own')],
    weight: 3,
  });
  live.spec.template.spec.terminationGracePeriod = '1h';
  expect([poolOf({}, live), poolOf({}, OLD)]).toEqual([live, OLD]);
  expect(valuesOf(poolOf({}, live, { ...OPTIONS, regions: ['fra', 'ams'] })).zone).toBe('fra,ams');
  expect(valuesOf(poolOf({ requirements: [] }, OLD))).toEqual({ arch: 'amd64', os: 'linux', zone: 'fra' });
});

it('keeps the zones of a pool of 0.2.0, and says so if they differ from the regions', () => {
  const live = { ...OLD, metadata: { name: 'gpu' } };
  const next = poolOf({}, live, { ...OPTIONS, regions: ['ams'] });
  expect(valuesOf(next).zone).toBe('fra');
  expect([['ams'], ['fra']].map((regions) => describeKeptZones(live, next, regions))).toEqual([
    expect.stringContaining('keeps its zones fra'),
    undefined,
  ]);
});

it.each([
  [{ labels: { team: 'ml' } }, true],
  [{ startupTaints: ['starting:NoSchedule'] }, true],
  [{ expireAfter: 'Never' }, true],
  [{ requirements: [oneOf(TYPE, 'g2')] }, true],
  [{ requirements: [oneOf(TYPE, 'g1', 'g2')] }, false],
  [{ limits: { cpu: 64 }, weight: 2, taints: [], labels: {} }, false],
  [{ expireAfter: 'Never', disruption: { budgets: [{ nodes: '0', reasons: ['Drifted'] }] } }, false],
])('says whether %j drifts a node', (change, drifts) => {
  const node = { metadata: { labels: { [TYPE]: 'g1' } } };
  expect(planDrift(OLD, poolOf(change, OLD), () => false)(node)).toBe(drifts);
});

it('takes the end of the budget for a drift of the nodes that it has kept', () => {
  const live = poolOf({});
  const drifts = planDrift(
    live,
    poolOf({ disruption: { budgets: [{ nodes: '1' }] } }, live),
    ({ hasDrifted }) => hasDrifted,
  );
  expect([true, false].map((hasDrifted) => drifts({ metadata: {}, hasDrifted }))).toEqual([true, false]);
});

it('names each way in which a pool evicts jobs, and the machines that still expire after the fix', () => {
  expect(describeUnsafePool(OLD)).toMatch(/consolidate nodes, when a node is 720h old, when the pool changes/);
  const claim = (nodeName, expireAfter) => ({
    metadata: { labels: { 'karpenter.sh/nodepool': 'gpu' } },
    spec: { expireAfter },
    status: { nodeName },
  });
  expect(describeExpiring(poolOf({}), [claim('old', '720h'), claim('new', 'Never')])).toMatch(/under a job: old\./);
});
