import fc from 'fast-check';
import { afterAll, expect, it } from 'vitest';
import { playNight } from '../support/fault-night/live.js';
import { useStack } from '../support/use-stack.js';
import { startWebhook } from '../support/webhook.js';

const hook = await startWebhook();
const stack = useStack({ worker: { SLIPWAY_NOTIFY_URL: hook.url } });
afterAll(() => hook.stop());

const atMs = (max) => fc.noBias(fc.integer({ min: 0, max }));
const fault = fc.oneof(
  { weight: 3, arbitrary: fc.record({ action: fc.constant('reboot'), isCurable: fc.boolean() }) },
  { weight: 1, arbitrary: fc.constant({ action: 'person', isCurable: false }) },
);
// The longer job outlasts jobs.timeout.
const timed = fc.record({ atMs: atMs(8000), jobMs: fc.constantFrom(0, 2000, 12_000) });
const night = fc.record({
  faults: fc.array(
    fc.tuple(fault, timed).map(([what, when]) => ({ ...what, ...when })),
    { minLength: 4, maxLength: 5 },
  ),
  moves: fc.array(fc.record({ atMs: atMs(20_000), move: fc.constantFrom('pause', 'cancel') }), {
    minLength: 3,
    maxLength: 5,
  }),
});

const seed = Number(process.env.SLIPWAY_TEST_SEED ?? 1);
it.each(fc.sample(fc.noBias(night), { seed, numRuns: 2 }))(
  'reopens no faulty node, evicts no job and tells each need once, under pauses, cancels and timeouts (%#)',
  async (events) => {
    hook.requests.length = 0;
    const settings = { maxFaulty: '100%', maxUnavailable: 2, jobs: { timeout: '4s' } };
    const outcome = await playNight(stack, hook, { nodes: 6, settings, ...events });
    expect(outcome, JSON.stringify(events)).toMatchObject({ reopened: [], evicted: [], repeated: [] });
  },
);
