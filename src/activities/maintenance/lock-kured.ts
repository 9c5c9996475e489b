import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { holdKuredLock } from '../cluster/nodes/kured-lock.js';
import { KURED_QUERY, renewalInMs } from '../cluster/nodes/kured.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';

const POLL_MS = 5000;

/** Waits until the run has its share of kured's lock. With `renews`, it waits until that share is due, and renews it. */
export const lockKured = defineActivity(
  inputOf({ renews: z.boolean().optional(), timeout: timeout('365d') }),
  (attempt, { renews }) =>
    waitUntil(attempt, { kured: KURED_QUERY }, async ({ kured }): Promise<Verdict<{ summary: string }>> => {
      const { workflowId } = attempt.run;
      const recheckMs = Math.min(...kured.map((one) => renewalInMs(one, workflowId, attempt.kube.now())));
      if (renews && recheckMs > 0)
        return { waitReason: 'Change', waitingFor: "the time to renew kured's lock", recheckMs };
      const wait = await holdKuredLock(attempt, kured, workflowId);
      const advice = 'If that node will not come back, delete its Node, or remove the lock from the DaemonSet of kured';
      return wait ? { ...wait, advice, pollMs: POLL_MS } : { done: { summary: "This run holds kured's lock" } };
    }),
);
