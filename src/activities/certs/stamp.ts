import { z } from 'zod';
import {
  type CertTarget,
  checkInterval,
  DEFAULT_CERT_TARGETS,
  rotateCertsOptions,
  stampOptions,
} from '../../contracts/certs.js';
import { toMs } from '../../contracts/duration.js';
import { ConfigMaps } from '../../kube/objects.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { createIfAbsent } from '../ops/converge.js';
import { OURS } from '../ops/ownership.js';
import { RECORD_NAMES } from '../ops/records.js';
import { taskNamespace } from '../ops/task-pods.js';

/** ekco keeps its attempts in the same ConfigMap, under another key. */
const KEY = 'rotate-certs-last-succeeded';
/** A check that could not read some nodes. On RKE2 and K3s, a repeat at each pass would start a pod on every node. */
const PARTIAL_KEY = 'rotate-certs-last-partial';
const PARTIAL_SHARE_OF_INTERVAL = 1 / 4;
const CLOCK_SKEW_MS = 60_000;

const addressOf = async (attempt: Attempt, namespace: string | undefined) => ({
  namespace: await taskNamespace(attempt, namespace),
  name: RECORD_NAMES.certsStamp,
});

const targets = rotateCertsOptions.targets;
const keyOf = (name: CertTarget) => `${KEY}.${name}`;

/**
 * A check counts only for the targets that it covered. `KEY` itself stands for the default ones.
 * A stamp that is missing, unreadable or in the future holds nothing back.
 */
export const checkRotateCertsDue = defineActivity(
  inputOf({ ...stampOptions, targets, interval: checkInterval, reset: z.boolean().optional() }),
  async (attempt, { namespace, targets = DEFAULT_CERT_TARGETS, interval, reset }) => {
    const { data = {} } = (await attempt.kube.find(ConfigMaps, await addressOf(attempt, namespace))) ?? {};
    const isFresh = (key: string, share = 1) => {
      const ageMs = attempt.clock.now() - Date.parse(data[key] ?? '');
      return ageMs > -CLOCK_SKEW_MS && ageMs < toMs(interval) * share;
    };
    const isCovered = (name: CertTarget) =>
      isFresh(keyOf(name)) || (DEFAULT_CERT_TARGETS.includes(name) && isFresh(KEY));
    const due = Boolean(reset) || !targets.every(isCovered);
    if (due && !reset && targets.every((name) => isFresh(`${PARTIAL_KEY}.${name}`, PARTIAL_SHARE_OF_INTERVAL))) {
      const summary = `The last certificate check was incomplete, and is repeated after a quarter of ${interval}. "slipway check-certs" says what it missed`;
      attempt.gaps.unchecked(summary);
      return { due: false, summary };
    }
    return {
      due,
      summary: due ? 'A certificate check is due' : `The certificates were checked less than ${interval} ago`,
    };
  },
);

export const stampCertRotation = defineActivity(
  inputOf({ ...stampOptions, targets, isPartial: z.boolean().optional() }),
  async (attempt, input) => {
    const address = await addressOf(attempt, input.namespace);
    const partial = (input.targets ?? DEFAULT_CERT_TARGETS).map((name) => `${PARTIAL_KEY}.${name}`);
    const keys = input.isPartial ? partial : (input.targets?.map(keyOf) ?? [KEY]);
    const time = new Date(attempt.startedAt).toISOString();
    const data = Object.fromEntries(keys.map((key) => [key, time]));
    await attempt.writer.retryConflicts(async () => {
      const live = await createIfAbsent(attempt, ConfigMaps, { metadata: { ...address, labels: OURS }, data });
      if (keys.some((key) => live.data?.[key] !== time))
        await attempt.writer.patch(ConfigMaps, live, { data }, 'record the time of the certificate check');
    });
    return { summary: 'Recorded the time of the certificate check' };
  },
);
