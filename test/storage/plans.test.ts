import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { parseCephJson } from '../../src/activities/cluster/ceph/ceph.js';
import {
  hopelessGroups,
  placesIn,
  unsettledGroups,
  whyNeverSafe,
} from '../../src/activities/cluster/ceph/osd-safety.js';
import { findOsds, pinnedHost, readRookHostnames } from '../../src/activities/cluster/ceph/osd-survey.js';
import { judgeFilesystem } from '../../src/activities/storage/filesystem.js';
import { planReplication } from '../../src/activities/storage/replication.js';
import { countOsdHosts, planStorageNodes } from '../../src/activities/storage/storage-nodes.js';

it("reads Ceph's JSON, with its bare inf and nan, and changes no string", () => {
  expect(parseCephJson('\n{"a":inf,"b":-nan,"c":"inf \\" nan"}')).toEqual({ a: null, b: null, c: 'inf " nan' });
  fc.assert(fc.property(fc.json(), (text) => void expect(parseCephJson(text)).toEqual(JSON.parse(text))));
});

it('never lowers a size unasked, and keeps all else of each pool', () => {
  const pool = fc.oneof(
    fc.record({ replicated: fc.record({ size: fc.integer({ min: 1, max: 5 }), other: fc.nat() }), name: fc.string() }),
    fc.constant({ erasureCoded: { dataChunks: 2, codingChunks: 1 }, replicated: { size: 0 } }),
  );
  fc.assert(
    fc.property(fc.array(pool), fc.integer({ min: 1, max: 5 }), (dataPools, level) => {
      const { edit } = planReplication({ metadata: { name: 'fs' }, spec: { dataPools } }, { level });
      const raised = dataPools.map((one) =>
        one.erasureCoded
          ? one
          : { ...one, replicated: { ...one.replicated, size: Math.max(level, one.replicated.size) } },
      );
      expect(edit?.spec?.dataPools ?? dataPools).toEqual(raised);
    }),
  );
});

it('leaves useAllNodes alone, or lists the hosts with OSDs in its place', () => {
  const cluster = { spec: { storage: { useAllNodes: true } } };
  expect(planStorageNodes(cluster, ['a'])).toHaveProperty('skipped');
  expect(planStorageNodes(cluster, ['a'], ['down']).spec.storage).toEqual({
    useAllNodes: false,
    nodes: [{ name: 'a' }, { name: 'down' }],
  });
});

it.each([
  [{ 1: { rank: 0, state: 'up:active' } }, 1, undefined],
  [{ 1: { rank: 0, state: 'up:active' } }, 2, 'rank 1 has no daemon'],
  [{ 1: { rank: 0, state: 'up:standby-replay' }, 2: { rank: 0, state: 'up:replay' } }, 1, 'rank 0 is up:replay'],
  [{ 1: { rank: 0, state: 'up:active', laggy_since: 'today' } }, 1, 'rank 0 is laggy'],
])('judges a filesystem by its own ranks: %j', (info, max_mds, problem) => {
  const mdsmap = { fs_name: 'fs', max_mds, in: [0], damaged: [], info };
  expect(judgeFilesystem({ filesystems: [{ mdsmap }] }, 'fs').problem).toBe(problem);
});

describe('a layout', () => {
  const osd = (id, device_class) => ({ id, name: `osd.${id}`, type: 'osd', children: [], device_class });
  const host = (id, name, children) => ({ id, name, type: 'host', children });
  const layout = (item_name, type, size) => ({
    tree: [
      { id: -1, name: 'default', type: 'root', children: [-2, -3, -4] },
      host(-2, 'a', [10, 11]),
      host(-3, 'b', [12]),
      host(-4, 'empty', []),
      osd(10, 'ssd'),
      osd(11, 'hdd'),
      osd(12, 'hdd'),
    ],
    osds: [10, 11, 12].map((id) => ({ osd: id, uuid: `u${id}`, up: 1, in: 1 })),
    pools: [{ pool: 1, pool_name: 'p', size, crush_rule: 0 }],
    rules: [
      {
        rule_id: 0,
        steps: [
          { op: 'take', item_name },
          { op: 'chooseleaf_firstn', type },
        ],
      },
    ],
    groups: [],
  });

  it("counts a pool's own failure domain and device class", () => {
    expect(countOsdHosts(layout().tree)).toBe(2);
    expect(whyNeverSafe(layout('default', 'host', 2), [12])).toContain('p needs 2 hosts and would have 1');
    expect(whyNeverSafe(layout('default', 'osd', 2), [12])).toBeUndefined();
    expect(whyNeverSafe(layout('default~ssd', 'host', 2), [12])).toBeUndefined();
    expect(whyNeverSafe(layout('default~ssd', 'host', 1), [10, 11])).toContain('would have 0');
  });

  it('counts as settled only a clean group that no longer uses the OSD', () => {
    const states = ['active+clean+scrubbing', 'stale+active+clean', 'active+recovery_wait+degraded', 'unknown'];
    const groups = [...states.map((state) => ({ state, acting: [10] })), { state: 'active+clean', acting: [12] }];
    expect(unsettledGroups({ groups }, [12])).toEqual(groups.slice(1));
  });

  it('gives up only the groups that waiting cannot help', () => {
    const states = { '1.0': 'active+clean+remapped', 1.1: 'active+backfilling', '2.0': 'active+clean', 2.1: 'unknown' };
    const short = layout('default', 'host', 2);
    short.groups = Object.entries(states).map(([pgid, state]) => ({ pgid, state, acting: [12] }));
    const givenUp = () => hopelessGroups(short, [12]).map(({ pgid }) => pgid);
    expect(givenUp()).toEqual(['1.0']);
    short.osds[2].up = 0;
    expect(givenUp()).toEqual(['1.0', '2.1']);
  });

  it("refuses a Deployment whose OSD is another host's", () => {
    expect(() => findOsds(layout(), 'b', [{ metadata: { labels: { 'ceph-osd-id': '10' } } }])).toThrow(
      'under another host',
    );
  });
});

it.each([
  ['as far as the hosts go', {}, 3],
  ['as far as its zones go', { failureDomain: 'zone' }, 2],
  ['as far as the hosts with its devices go', { deviceClass: 'ssd' }, 2],
  ['not at all without such devices', { deviceClass: 'nvme' }, undefined],
])('a pool grows %s', (_, rule, size) => {
  const tree = [
    { id: -1, type: 'zone', children: [-3, -4] },
    { id: -2, type: 'zone', children: [-5] },
    ...[0, 1, 2].flatMap((id) => [
      { id: -3 - id, type: 'host', children: [id] },
      { id, type: 'osd', children: [], device_class: id > 0 ? 'ssd' : 'hdd' },
    ]),
  ];
  const pool = { metadata: { name: 'p' }, spec: { ...rule, replicated: { size: 1 } } };
  const { edit } = planReplication(pool, { level: 3, growth: { places: placesIn(tree), floor: 1 } });
  expect(edit?.spec.replicated.size).toBe(size);
});

it("knows a daemon's host under Rook's own hostname label", async () => {
  const osd = { spec: { template: { spec: { nodeSelector: { 'example.com/host': 'rack-1' } } } } };
  const hostnameOf = await readRookHostnames({ list: async () => [osd] });
  expect([pinnedHost(osd), hostnameOf({ metadata: { name: 'a', labels: { 'example.com/host': 'rack-1' } } })]).toEqual([
    'rack-1',
    'rack-1',
  ]);
});

it('raises no pool above the hosts whose OSDs are up, not even to minReplication', () => {
  const tree = ['up', 'up', 'down'].flatMap((status, id) => [
    { id: -id - 1, name: `host-${id}`, type: 'host', children: [id] },
    { id, name: `osd.${id}`, type: 'osd', children: [], status, reweight: 1 },
  ]);
  const pool = { metadata: { name: 'pool' }, spec: { replicated: { size: 1 } } };
  expect(countOsdHosts(tree)).toBe(3);
  expect(planReplication(pool, { level: 3, growth: { places: placesIn(tree), floor: 3 } })).toMatchObject({
    edit: { spec: { replicated: { size: 2 } } },
    isBelowFloor: true,
  });
});
