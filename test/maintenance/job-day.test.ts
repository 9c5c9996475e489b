// The planner, on a small cluster in simulated time. The simulation fails for an eviction that has no warning or no cordons.
import { describe, expect, it } from 'vitest';
import { Cluster, HOUR, START } from '../support/job-day/cluster.js';
import { slipway } from '../support/job-day/slipway.js';

const play = (seed, input) => slipway(new Cluster(seed, 24), { maxUnavailable: 3, ...input });

describe.each([1, 2, 3, 4])('on day %i', (seed) => {
  it('evicts nothing unless asked to, and says within an hour that a deadline is at risk', () => {
    const { undone, interruptedJobs, atRiskAt } = play(seed, { finishBy: '3h' });
    expect([undone, interruptedJobs]).toEqual([0, 0]);
    expect(atRiskAt).toBeLessThan(START + HOUR);
  });

  it('evicts no job twice, and as late as the deadline allows, or says that it is at risk', () => {
    const { hours, mostInterruptions, undone, atRiskAt } = play(seed, { finishBy: '5h', jobs: { onTimeout: 'evict' } });
    expect([mostInterruptions, undone]).toEqual([1, 0]);
    expect(hours).toBeGreaterThan(4);
    if (hours > 5) expect(atRiskAt).toBeLessThan(START + 5 * HOUR);
  });

  it('evicts nothing for a deadline that is far enough', () => {
    expect(play(seed, { finishBy: '10d', jobs: { onTimeout: 'evict' } })).toMatchObject({
      undone: 0,
      interruptedJobs: 0,
      atRiskAt: undefined,
    });
  });

  it('evicts no job twice after jobs.timeout', () => {
    expect(play(seed, { jobs: { onTimeout: 'evict', timeout: '20m' } }).mostInterruptions).toBe(1);
  });
});
