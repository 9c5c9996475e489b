import fc from 'fast-check';
import { expect, it } from 'vitest';
import { findStop, prune } from '../../src/activities/cluster/gpus/health/fault-log.js';
import { toFaultReport } from '../../src/activities/status/report.js';
import { formatFaultReport } from '../../src/cli/fault-report.js';
import { ago, NOW } from '../support/pods.js';

const HOUR = 3_600_000;
const hoursAgo = (hours) => ago(hours * 60);
const fault = (node, more) => ({
  node,
  uid: node,
  since: hoursAgo(48),
  evidence: 'Xid 79',
  gpus: 8,
  actions: [],
  outcome: 'open',
  ...more,
});
const notCured = (node, hours, more) => fault(node, { outcome: 'handedOver', notCuredAt: hoursAgo(hours), ...more });
const repaired = (node, hours, more) => fault(node, { outcome: 'repaired', until: hoursAgo(hours), ...more });

it.each([
  ['two in a row', [notCured('a', 30), notCured('b', 2)], ['a', 'b']],
  ['one', [notCured('a', 2)], undefined],
  ['two, with a cure between them', [notCured('a', 3), repaired('c', 2), notCured('b', 1)], undefined],
  [
    'two, of which the second attempt cured one',
    [notCured('a', 3), repaired('b', 1, { notCuredAt: hoursAgo(2) })],
    undefined,
  ],
  ['two, a day ago', [notCured('a', 30), notCured('b', 24)], undefined],
  [
    'two, of which one has returned',
    [notCured('a', 3, { outcome: 'returned', until: hoursAgo(1) }), notCured('b', 2)],
    undefined,
  ],
  ['one, and one that went straight to a person', [notCured('a', 3), fault('b', { outcome: 'handedOver' })], undefined],
])('brakes as it should after repairs that did not cure %s', (_, faults, nodes) =>
  expect(findStop(faults, NOW)?.nodes).toEqual(nodes),
);

it('keeps 28 days, fits into a ConfigMap, and drops a fault that lasts only after all that have ended', () => {
  const property = (count, hours) => {
    const ended = Array.from({ length: count }, (_, index) =>
      repaired(`n${index}`, 1 + (index % hours), { evidence: 'é'.repeat(300) }),
    );
    const kept = prune([fault('open', { since: hoursAgo(2000) }), ...ended], NOW);
    expect([kept[0].node, Buffer.byteLength(JSON.stringify(kept)) < 2 ** 20]).toEqual(['open', true]);
    if (count < 1000) expect(kept.length - 1).toBe(ended.filter(({ until }) => until >= hoursAgo(28 * 24)).length);
  };
  fc.assert(fc.property(fc.nat(3000), fc.integer({ min: 1, max: 1000 }), property), { seed: 29, numRuns: 20 });
});

it('counts only the GPU-hours of the time that is reported, and the faults of all that is kept', () => {
  const faults = [repaired('a', 40), repaired('a', 22), fault('b', { since: hoursAgo(3), outcome: 'handedOver' })];
  expect(toFaultReport(faults, [], NOW - 24 * HOUR, NOW)).toMatchObject({
    faults: [
      { node: 'b', gpuHours: 24 },
      { node: 'a', gpuHours: 16 },
    ],
    gpuHoursLost: 40,
    repeatOffenders: [{ node: 'a', faults: 2 }],
  });
});

it.each(['=1+1', '+1', '-1', '@SUM(A1)'])('keeps %s text in a spreadsheet', (evidence) => {
  const report = toFaultReport([fault('a', { evidence })], [], 0, NOW);
  expect(formatFaultReport(report, 'csv')).toContain(`,'${evidence},`);
});

it('counts no GPU-hours after a Node was deleted', () => {
  const { faults } = toFaultReport(
    [fault('a', { outcome: 'handedOver', goneAt: hoursAgo(23) })],
    [],
    NOW - 24 * HOUR,
    NOW,
  );
  expect(faults).toMatchObject([{ outcome: 'gone', gpuHours: 8 }]);
});
