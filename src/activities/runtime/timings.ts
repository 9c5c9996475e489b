// The long waits that follow from how Kubernetes and Temporal behave.
import { z } from 'zod';

const ms = (standard: number) => z.int().positive().default(standard);

const timings = z.strictObject({
  /** A kubelet reports its node's status every ten seconds, give or take a little. */
  kubeletTurnMs: ms(12_000),
  /** Twice the kubelet's status period: by then a count cannot be the old pod's. */
  pluginSettleMs: ms(20_000),
  /** A kubelet reports new devices within ten seconds. */
  reportDelayMs: ms(30_000),
  /** GPU Feature Discovery and Node Feature Discovery each run once a minute. */
  labelDelayMs: ms(130_000),
  /** How long an error is retried that a start-up may explain. */
  briefRetryMs: ms(10_000),
  /** How long a clean-up outlasts an outage of the API. */
  cleanUpMs: ms(3_600_000),
  /** How long kured stays off after a run's last renewal of its lock. It must outlast an outage of the workers. */
  kuredLockMs: ms(3_600_000),
  /** A wait for another run then queues again, or the waiters could take every slot that the runs themselves need. */
  awaitTurnMs: ms(30_000),
});

/** Only the tests inject others, for a simulated kubelet that is as much quicker. */
export const TIMINGS = timings.parse(JSON.parse(process.env.SLIPWAY_TEST_TIMINGS ?? '{}'));
