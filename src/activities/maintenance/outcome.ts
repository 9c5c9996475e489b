import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { nodeGone } from '../cluster/nodes/deletion.js';
import { findMismatch } from '../cluster/nodes/expectations.js';
import { stepInput } from '../cluster/nodes/maintenance-step.js';
import { defineActivity } from '../ops/activity.js';
import { TIMINGS } from '../runtime/timings.js';
import { waitUntil } from '../runtime/wait.js';

/** Compares a node with `expect` after its action. The step's own deadline comes later than the time for that. */
export const checkOutcome = defineActivity(
  stepInput.transform((given) => ({
    ...given,
    mostMs: toMs(given.timeout),
    timeout: `${toMs(given.timeout) + 60_000}ms`,
  })),
  (attempt, { node: name, expect = {}, mostMs }) =>
    waitUntil(attempt, { nodes: nodeQuery({ nodes: [name] }) }, ({ nodes: [node] }) => {
      if (!node) throw nodeGone(name);
      const mismatch = findMismatch(node, expect);
      if (!mismatch) return { done: { summary: `${name} is as expected` } };
      const reportMs = Math.min(mostMs, mismatch.isOfLabels ? TIMINGS.labelDelayMs : TIMINGS.reportDelayMs);
      const recheckMs = attempt.startedAt + reportMs - attempt.clock.now();
      if (recheckMs > 0)
        return { waitReason: 'Confirmation', waitingFor: `a new report: ${mismatch.detail}`, recheckMs };
      throw new Failure(
        'Unhealthy',
        'NotAsExpected',
        `After its action, ${mismatch.detail}. The node stays cordoned. To act on it again, give a new series`,
      );
    }),
);
