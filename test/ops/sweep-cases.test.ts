import { expect, it } from 'vitest';
import { MISSED, runCases } from '../support/sweep/cases.js';

const cases = ['a', 'b'].flatMap((label) => ['fails', 'hangs'].map((fault) => ({ label, nth: 2, fault })));

async function tried(check, options) {
  const lines = [];
  await runCases('x', cases, async (one) => check(one), { only: /./, log: (line) => lines.push(line), ...options });
  return lines.map((line) => line.split(' ')[0]);
}

it('samples again after a case whose fault never struck', async () => {
  expect(await tried(({ fault }) => (fault === 'fails' ? MISSED : undefined), { seed: 0 })).toEqual(['missed', '✓']);
});

it.each([0, undefined])('fails a scenario in which no fault struck, with the seed %s', async (seed) => {
  await expect(tried(() => MISSED, { seed })).rejects.toThrow('No fault struck in x');
});

it('runs every case without a seed, and reports those that fail', async () => {
  const check = ({ label }) => expect(label).toBe('a');
  await expect(tried((one) => void check(one))).rejects.toThrow('2 cases failed');
});
