import { expect, it } from 'vitest';
import { findDeadNodes } from '../../src/activities/cluster/nodes/dead-nodes.js';
import { windowClosesAt } from '../../src/activities/ops/window.js';

it.each([
  [{ from: '02:00', to: '05:00' }, '2026-03-02T02:00:00Z', '2026-03-02T05:00'],
  [{ from: '02:00', to: '05:00' }, '2026-03-02T05:00:00Z', undefined],
  [{ from: '22:00', to: '03:00', days: ['Sun'] }, '2026-03-02T01:30:30Z', '2026-03-02T03:00'],
  [{ from: '22:00', to: '03:00', days: ['Sun'] }, '2026-03-01T01:30:00Z', undefined],
  // Berlin's clocks skip from 02:00 to 03:00 that night.
  [{ from: '01:00', to: '05:00', timeZone: 'Europe/Berlin' }, '2026-03-29T00:10:00Z', '2026-03-29T03:00'],
])('the window %j at %s closes at %s', (window, now, end) => {
  expect(windowClosesAt({ timeZone: 'UTC', ...window }, Date.parse(now))).toBe(end && Date.parse(`${end}:00Z`));
});

const node = (name, minutes) => ({
  metadata: { name },
  spec: {
    taints: minutes
      ? [{ key: 'node.kubernetes.io/unreachable', timeAdded: new Date(-minutes * 60_000).toISOString() }]
      : [],
  },
  status: { conditions: [{ type: 'Ready', status: minutes ? 'Unknown' : 'False' }] },
});
const dead = (minutes, others) =>
  findDeadNodes(
    [...minutes.map((age) => node(`for-${age}`, age)), ...Array(others).fill(node('alive'))],
    { deadAfter: '1h', maxUnreachable: 3 },
    0,
  );

it('finds the nodes that are dead for long enough, and none when many fail together', () => {
  expect(dead([61, 59, 90], 20).deadNodes).toEqual(['for-90', 'for-61']);
  expect(dead([90], 1).deadNodes).toEqual(['for-90']);
  expect(dead([90, 1, 2, 3], 100).massFailure).toContain('4 of 104 nodes');
  expect(dead([90, 91], 3).deadNodes).toEqual([]);
});
