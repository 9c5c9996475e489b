import { randomUUID } from 'node:crypto';
import type { Cluster } from '../contracts/cluster.js';
import { toRunFailure } from '../contracts/failure-chain.js';
import { Failure } from '../contracts/failures.js';
import { clusterPins, type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';
import { Temporal } from './temporal.js';

/** A worker's long poll lasts a minute, so one that was not seen for longer is gone. */
const POLLER_LIFE_MS = 75_000;

const IDENTIFY_SECONDS = 10;

/** Whether a worker has polled the queue lately. */
export async function hasWorker(temporal: Temporal, taskQueue: string): Promise<boolean> {
  const request = { namespace: temporal.settings.namespace, taskQueue: { name: taskQueue } };
  const { pollers } = await temporal.call((client) => client.workflowService.describeTaskQueue(request));
  return pollers.some(({ lastAccessTime }) => Date.now() - Number(lastAccessTime?.seconds) * 1000 < POLLER_LIFE_MS);
}

/**
 * Asks a worker which cluster a reference leads to, by a run that only reads. Empty if the worker cannot tell now, and
 * nothing if there is no worker.
 */
export async function identifyCluster(
  temporal: Temporal,
  cluster: Cluster,
  taskQueue: string,
): Promise<Pins | undefined> {
  if (!(await hasWorker(temporal, taskQueue))) return undefined;
  return temporal.call(
    async ({ workflow }) => {
      const run = await workflow.start('waitForApi', {
        workflowId: `identify-cluster-${randomUUID()}`,
        taskQueue,
        args: [{ cluster, timeout: `${IDENTIFY_SECONDS / 2}s` }],
        memo: { [PINS_MEMO]: { needsUid: true } satisfies Pins },
        workflowExecutionTimeout: IDENTIFY_SECONDS * 1000,
      });
      const failure = await run.result().then(() => undefined, toRunFailure);
      // Two sealed values cannot be compared, so no other check would notice.
      if (failure?.reason === 'CannotUnseal') throw new Failure(failure.type, failure.reason, failure.message);
      return clusterPins(pinsIn((await run.describe()).memo));
    },
    2 * IDENTIFY_SECONDS * 1000,
  );
}
