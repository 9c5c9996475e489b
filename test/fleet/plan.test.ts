import { expect, it } from 'vitest';
import { planRollOut } from '../../src/workflows/fleet/plan.js';

const RULES = { clusters: Array(5), canary: 2, maxParallel: 2, maxFailures: 1 };

it.each([
  ['the canaries start together', {}, { next: 1 }, 1, 'start'],
  ['the rest wait for all of them', {}, { next: 2, succeeded: 1 }, 1, 'wait'],
  ['a canary is outside the budget', {}, { next: 2, failed: [0] }, 1, 'canaryFailed'],
  ['a person approves', { approveAfterCanary: true }, { next: 2, succeeded: 2 }, 0, 'awaitApproval'],
  ['once', { approveAfterCanary: true }, { next: 2, succeeded: 2, isApproved: true }, 0, 'start'],
  ['the window is full', {}, { next: 4, succeeded: 2 }, 2, 'wait'],
  ['a failure is within the budget', {}, { next: 3, succeeded: 2, failed: [2] }, 0, 'start'],
  ['two are not', {}, { next: 4, succeeded: 2, failed: [2, 3] }, 0, 'tooManyFailed'],
  [
    'canaries alone need no approval',
    { canary: 9, approveAfterCanary: true },
    { next: 5, succeeded: 5 },
    0,
    'allStarted',
  ],
])('%s', (_, rules, tally, running, plan) => {
  expect(planRollOut({ ...RULES, ...rules }, { succeeded: 0, failed: [], ...tally }, running)).toBe(plan);
});
