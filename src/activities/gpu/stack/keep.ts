import { timeout } from '../../../contracts/cluster.js';
import { lockPermissions } from '../../../contracts/disruption.js';
import { toMs } from '../../../contracts/duration.js';
import { reconcileStackOptions } from '../../../contracts/gpu-stack.js';
import { componentOf } from '../../cluster/gpus/stack/components.js';
import { parseRecord, present, requireRecord, saveStatus } from '../../cluster/gpus/stack/record.js';
import { defineActivity, inputOf } from '../../ops/activity.js';
import { requirePermissions } from '../../ops/permissions.js';
import { waitUntil } from '../../runtime/wait.js';
import { Reconciler, stackQueries } from './reconciler.js';

const POLL_MS = { Progressing: 500, Errored: 3000, Ready: Infinity };
/** A shorter shift would do nothing but list the cluster. */
const SHORTEST_SHIFT_MS = 5000;
/** A new shift starts every "has held for" from zero, so one that waits for something goes on for up to this long. */
const OVERTIME_MS = 5 * 60_000;
/** The shift ends this long before its deadline, which would make it a failure. */
const HANDOVER_MS = 2000;

const input = inputOf({ name: reconcileStackOptions.name, timeout: timeout('1h') }).transform((given) => {
  const shiftMs = Math.max(toMs(given.timeout), SHORTEST_SHIFT_MS);
  return { ...given, shiftMs, timeout: `${shiftMs + OVERTIME_MS + HANDOVER_MS}ms` };
});

/** Keeps a config reconciled for one shift. Its workflow then continues as new, which bounds the history. */
export const keepGpuStack = defineActivity(input, async (attempt, { name, shiftMs }) => {
  let record = await requireRecord(attempt.kube, name);
  await requirePermissions(attempt, lockPermissions);
  const reconciler = new Reconciler(attempt, record.spec, 0);

  const result = await waitUntil(attempt, stackQueries(record.spec), async (watched, wake) => {
    const object = watched.configMaps.find((one) => componentOf(one) === 'record');
    if (!object) {
      const summary = `The record of ${name} is gone, so there is nothing to reconcile. The stack's objects were not changed`;
      return { done: { ...present(record), summary, ready: false, hasEnded: true } };
    }
    record = parseRecord(object);
    if (record.isRemoving) return { done: { ...present(record), hasEnded: true } };

    const status = await reconciler.pass(record.spec, watched, wake);
    const isWaiting = status.state === 'Progressing' && !attempt.dryRun;
    record = await saveStatus(
      attempt,
      record,
      isWaiting ? { ...status, message: `Waiting for ${status.message}` } : status,
    );
    const leftMs = attempt.startedAt + shiftMs + (isWaiting ? OVERTIME_MS : 0) - attempt.clock.now();
    if (attempt.dryRun || attempt.isThrottled || leftMs <= 0)
      return { done: { ...present(record), hasEnded: attempt.dryRun } };
    return {
      waitReason: status.waitReason,
      waitingFor: status.state === 'Ready' ? `a change. ${status.message}` : status.message,
      findings: status.findings,
      recheckMs: leftMs,
      pollMs: POLL_MS[status.state],
    };
  });
  // The next shift goes on with a restart that is under way.
  if (result.hasEnded) await reconciler.releaseLock();
  return result;
});
