import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { findMismatch, meetsVersion } from '../../src/activities/cluster/nodes/expectations.js';
import { readWeek, readWindow } from '../../src/activities/ops/window.js';
import { catalogue } from '../../src/contracts/catalogue.js';
import { afterOpenMs, openMsBetween } from '../../src/contracts/open-time.js';
import { resolveFinishBy } from '../../src/contracts/outcome.js';
import { validate } from '../../src/contracts/validate.js';
import { withFullTimeZones } from '../../src/contracts/window.js';

const HOUR = 3_600_000;
const parse = (input) =>
  validate(catalogue.maintainNodes.input, {
    cluster: { inCluster: true },
    nodes: ['a'],
    action: { reboot: {} },
    ...input,
  });

describe('expect', () => {
  it.each([
    ['6.8.0-52-generic', '6.8.0-52', true],
    ['6.8.0-52-generic', '6.8.0-5', false],
    ['6.8.0-53-generic', '6.8.0-52', false],
    ['6.8.0-52-generic', '>=6.8.0-52', true],
    ['6.8.0-100-generic', '>= 6.8.0-52', true],
    ['6.8.0-9-generic', '>=6.8.0-52', false],
    ['6.11.0-9-generic', '>=6.8.0-52', true],
    ['6.8.0-52-lowlatency', '>=6.8.0-52-generic', false],
    ['5.14.0-427.el9.x86_64', '>=5.14.0-427.13.1.el9_4', false],
    ['5.14.0-427.13.1.el9_4.x86_64', '>=5.14.0-427.el9', true],
    ['v1.34.3+rke2r1', '1.34', true],
    ['v1.34.3+rke2r1', '>=v1.34.3+rke2r2', false],
    ['v1.35.0-rc.1', '>=1.35.0', false],
    ['v1.35.0', '>=1.35.0-rc.1', true],
    ['535.104.05', '>=535.104.5', true],
    ['570.86', '>=570.86.10', false],
  ])('compares %s with %s', (actual, wanted, isMet) => expect(meetsVersion(actual, wanted)).toBe(isMet));

  it('orders versions by their numbers', () => {
    const version = fc.tuple(fc.nat(12), fc.nat(12), fc.nat(120));
    const rank = ([a, b, c]) => a * 1e6 + b * 1e3 + c;
    const property = (has, least) =>
      meetsVersion(`${has.join('.')}-generic`, `>=${least.join('.')}`) === rank(has) >= rank(least);
    fc.assert(fc.property(version, version, property), { seed: 28, numRuns: 500 });
  });

  const labels = {
    'nvidia.com/cuda.driver.major': '550',
    'nvidia.com/cuda.driver.minor': '54',
    'nvidia.com/cuda.driver.rev': '15',
    bios: '1',
  };
  it.each([
    [{ driverVersion: '550.54.15', kernelVersion: '>=6.8', labels: { bios: '1' } }, undefined],
    [{ driverVersion: '>=570' }, 'a has driverVersion 550.54.15, expected >=570'],
    [{ kubeletVersion: '1.34' }, 'a has kubeletVersion unknown, expected 1.34'],
    [
      { labels: { bios: '2', constructor: '' } },
      'a has the label bios=1, expected bios=2; and no label constructor, expected constructor=',
    ],
  ])('names both values for %j', (wanted, detail) => {
    const node = { metadata: { name: 'a', labels }, status: { nodeInfo: { kernelVersion: '6.8.0-49' } } };
    expect(findMismatch(node, wanted)?.detail).toBe(detail);
  });
});

it.each([
  [{ expect: {} }, 'expect: must have a version or a label'],
  [{ expect: { kernelVersion: '<6.8' } }, 'expect.kernelVersion: must be a version'],
  [{ expect: { driverVersion: 570.1 } }, 'expect.driverVersion: must be'],
  [{ finishBy: 'Friday' }, 'finishBy: must be a duration'],
  [{ finishBy: '2027-03-05T18:00:00' }, 'with its zone'],
  [{ finishBy: '2027-02-30T18:00:00Z' }, 'finishBy: must be'],
  [{ window: { from: 'Fri 18:00', to: '06:00' } }, 'window.to: must have a day'],
  [{ window: { from: 'Fri 18:00', to: 'Friday 18:00' } }, 'window.to: must differ'],
  [{ window: { from: 'Fri 18:00', to: 'Mon 06:00', days: ['Sat'] } }, 'window.days: must be left out'],
  ...['BST', 'ist', 'EST', 'CET', 'GMT'].map((timeZone) => [
    { window: { from: '02:00', to: '03:00', timeZone } },
    'window.timeZone: must be UTC or',
  ]),
])('refuses %j', (input, message) => expect(() => parse(input)).toThrow(message));

it.each([
  ['36h', '2027-01-05T12:00:00Z'],
  ['2027-03-05T18:00+01:00', '2027-03-05T17:00:00Z'],
  ['2027-03-05T18:00:00.000Z', '2027-03-05T18:00:00Z'],
])('takes finishBy %s for %s', (finishBy, time) =>
  expect(resolveFinishBy(parse({ finishBy }).finishBy, Date.parse('2027-01-04T00:00:00Z'))).toBe(Date.parse(time)),
);

describe('a window', () => {
  const WEEKEND = { from: 'Friday 18:00', to: 'Mon 06:00', timeZone: 'Europe/Berlin' };

  it.each([
    [
      { from: '02:00', to: '05:00', days: ['Sat'], timeZone: 'Europe/Berlin' },
      '2026-03-28T04:00:30Z',
      false,
      '2026-04-04T00:00:00Z',
    ],
    [{ from: '22:00', to: '01:00', days: ['Sun'] }, '2026-03-30T00:30:00Z', true, '2026-03-30T01:00:00Z'],
    [WEEKEND, '2026-03-26T12:00:00Z', false, '2026-03-27T17:00:00Z'],
    // The clocks change on that Sunday.
    [WEEKEND, '2026-03-28T12:00:00Z', true, '2026-03-30T04:00:00Z'],
  ])('%j is read at %s', (window, now, isOpen, until) =>
    expect(readWindow(parse({ window }).window, Date.parse(now))).toEqual({ isOpen, until: Date.parse(until) }),
  );

  it('counts only its open time, over any number of weeks', () => {
    const monday = Date.parse('2027-01-04T12:00:00Z');
    const week = readWeek(WEEKEND, monday);
    expect(openMsBetween(week, monday, monday + 15 * 24 * HOUR)).toBe(120 * HOUR);
    expect(afterOpenMs(week, monday, 61 * HOUR)).toBe(Date.parse('2027-01-15T18:00:00Z'));
    const property = (start, ms) => openMsBetween(week, monday + start, afterOpenMs(week, monday + start, ms)) === ms;
    fc.assert(fc.property(fc.nat(500 * HOUR), fc.nat(500 * HOUR), property), { seed: 28 });
  });

  it.each(['BST', 'CET', 'EST', 'MST', 'HST', 'WET', 'EET', 'MET', 'GMT', 'pst', 'NZ'])(
    'that was stored with %s keeps its hours',
    (timeZone) => {
      const window = { from: '02:00', to: '05:00', timeZone };
      const migrated = parse(withFullTimeZones({ window })).window;
      for (const now of ['2027-01-04T12:00:00Z', '2027-07-04T12:00:00Z'].map(Date.parse))
        expect(readWindow(migrated, now)).toEqual(readWindow(window, now));
    },
  );
});
