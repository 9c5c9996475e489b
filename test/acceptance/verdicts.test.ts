import { describe, expect, it } from 'vitest';
import { parseResults, withPartner } from '../../src/activities/acceptance/results.js';
import { Scores } from '../../src/activities/acceptance/scores.js';
import { judge } from '../../src/activities/acceptance/verdicts.js';
import { FLEETS, isNamed, randomOf, ratesOf, runsOf } from '../support/acceptance.js';

describe('in a seeded simulation', () => {
  it.each(FLEETS)('names the slow nodes among $size, and few others', (model) => {
    const runs = runsOf(model);
    const { bad, healthy } = ratesOf(runs);
    expect(bad).toBeGreaterThanOrEqual(0.99);
    expect(healthy).toBeLessThan(0.001);
    const partnersOf = ({ results }) => results.flatMap(({ partner }) => partner ?? []);
    const isFair = (node) => node.results.length <= 3 && new Set(partnersOf(node)).size === partnersOf(node).length;
    expect(runs.every(({ nodes }) => nodes.every(isFair))).toBe(true);
  });

  it('names a slow uplink as its rack, and no rack of a healthy fleet', () => {
    const racksOf = (model) =>
      new Set(runsOf({ size: 64, runs: 30, ...model }).map(({ slowRacks }) => slowRacks.join()));
    expect([racksOf({ slowRack: 'r2' }), racksOf({})]).toEqual([new Set(['r2']), new Set([''])]);
  });

  it('stops after one round when one rack is healthy', () => {
    const runs = runsOf({ size: 8, runs: 20, isQuiet: true });
    expect([Math.min(...runs.map(({ rounds }) => rounds)), runs.some(({ nodes }) => nodes.some(isNamed))]).toEqual([
      1,
      false,
    ]);
  });
});

describe('a verdict', () => {
  const alone = (value, more) => ({
    figures: value ? { copy: { value, unit: 'GB/s', isOfPair: false } } : {},
    ...more,
  });
  const thrice = (result) => [result, result, result];
  const HEALTHY = [[alone(100)], [alone(100)]];

  it.each([
    ['one slow figure', [[alone(50)], ...HEALTHY], {}, 'unproven'],
    ['two slow figures', [[alone(50), alone(50)], ...HEALTHY], {}, 'slow'],
    ['one fast figure', [[alone(50), alone(50), alone(90)], ...HEALTHY], {}, 'passed'],
    ['no figure', [thrice(alone(0, { error: 'hangs' })), ...HEALTHY], {}, 'failed'],
    ['fast figures from a test that fails', [thrice(alone(100, { error: 'exit 1' })), ...HEALTHY], {}, 'failed'],
    ['a pod that never starts', [thrice(alone(0, { error: 'pull', isVoid: true })), ...HEALTHY], {}, 'unproven'],
    ['a test that works nowhere', thrice(thrice(alone(0, { error: 'exit 127' }))), {}, 'unproven'],
    ['a test that prints nothing', thrice(thrice(alone(0))), {}, 'unproven'],
    ['a fleet under its floor', thrice(thrice(alone(100))), { floors: { copy: 101 } }, 'slow'],
    ['a floor for no test', thrice([alone(100)]), { floors: { cpoy: 1 } }, 'unproven'],
    ['one peer', HEALTHY, {}, 'unproven'],
    [
      'peers whose pods never start',
      [[alone(100)], ...thrice([alone(0, { error: 'pull', isVoid: true })])],
      {},
      'unproven',
    ],
    ['no peer, and a floor', [[alone(100)]], { floors: { copy: 100 } }, 'passed'],
    ['no peer, and a stored reference', [[alone(95)]], { stored: { copy: 100 } }, 'passed'],
    ['no peer, and a better stored reference', [thrice(alone(85))], { stored: { copy: 100 } }, 'slow'],
  ])('with %s', (_, results, limits, verdict) => {
    const members = results.map((own, index) => ({ name: `n${index}`, results: own }));
    expect(judge(new Scores(members, limits), members[0]).verdict).toBe(verdict);
  });

  it('takes no figure from a pair that did not finish', () => {
    const paired = (value, partner, error) => ({
      figures: { nic: { value, unit: '', isOfPair: true } },
      partner,
      error,
    });
    const members = [
      { name: 'a', results: [paired(100, 'b', 'hangs'), paired(50, 'c'), paired(50, 'd')] },
      ...['bc', 'cd', 'db'].map(([name, partner]) => ({ name, results: [paired(100, partner)] })),
    ];
    expect(judge(new Scores(members, {}), members[0]).verdict).toBe('slow');
  });

  it.each([
    [{ name: 'copy', isOfPair: false }, { stored: { copy: 100 } }, 'passed'],
    [{ name: 'nic', isOfPair: true }, { stored: { copy: 100, nic: 100 } }, 'unproven'],
  ])('of a lone node that was rejected in %o', (failedTest, limits, verdict) => {
    const member = { name: 'a', results: [alone(100)], failedTest };
    expect(judge(new Scores([member], limits), member).verdict).toBe(verdict);
  });
});

describe("a test's log", () => {
  const line = (fields) => `slipway-result: ${JSON.stringify({ test: 't', scope: 'pair', unit: 'GB/s', ...fields })}`;

  it('gives the slowest device, whatever is around the lines', () => {
    const { uniform } = randomOf(1);
    for (let round = 0; round < 100; round++) {
      const values = Array.from({ length: 8 }, () => uniform() * 400);
      const [before, after] = [['', '[rank0]: ', '\uFEFF'][round % 3], ['\n', '\r\n', ' \nnoise\n'][(round % 5) % 3]];
      const log = values.map((value, device) => before + line({ value, device }) + after).join('');
      const value = Math.min(...values);
      const slowest = { value, device: String(values.indexOf(value)), unit: 'GB/s', isOfPair: true };
      expect(parseResults(log)).toEqual({ figures: { t: slowest }, unreadable: 0 });
    }
  });

  it('counts the lines that it cannot read', () => {
    const log = [line({ value: -1 }), line({ value: 1, scope: 'rack' }), 'slipway-result: {"value":NaN}'].join('\n');
    expect(parseResults(log)).toEqual({ figures: {}, unreadable: 3 });
  });

  it("gives a pair's figure to both nodes, and to no node without a partner", () => {
    const { figures } = parseResults([line({ value: 1 }), line({ value: 2, scope: 'node' })].join('\n'));
    expect([withPartner({}, figures), withPartner(figures, undefined)].map(Object.keys)).toEqual([['t/pair'], ['t']]);
    const [fast, slow] = [2, 1].map((value) => parseResults(line({ value })).figures);
    expect([withPartner(fast, slow), withPartner(slow, fast)]).toEqual([slow, slow]);
  });
});
