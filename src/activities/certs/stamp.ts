import { z } from 'zod';
import {
  type CertTarget,
  checkInterval,
  DEFAULT_CERT_TARGETS,
  rotateCertsOptions,
  stampOptions,
} from '../../contracts/certs.js';
import { target } from '../../contracts/cluster.js';
import { toMs } from '../../contracts/duration.js';
import { ConfigMaps } from '../../kube/objects.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { createIfAbsent } from '../ops/converge.js';
import { OURS } from '../ops/ownership.js';
import { RECORD_NAMES } from '../ops/records.js';
import { taskNamespace } from '../ops/task-pods.js';

/** ekco keeps its attempts in the same ConfigMap, under another key. */
const KEY = 'rotate-certs-last-succeeded';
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
  z.strictObject({ ...target, ...stampOptions, targets, interval: checkInterval, reset: z.boolean().optional() }),
  async (attempt, { namespace, targets = DEFAULT_CERT_TARGETS, interval, reset }) => {
    const { data = {} } = (await attempt.kube.find(ConfigMaps, await addressOf(attempt, namespace))) ?? {};
    const isFresh = (key: string) => {
      const ageMs = attempt.clock.now() - Date.parse(data[key] ?? '');
      return ageMs > -CLOCK_SKEW_MS && ageMs < toMs(interval);
    };
    const isCovered = (name: CertTarget) =>
      isFresh(keyOf(name)) || (DEFAULT_CERT_TARGETS.includes(name) && isFresh(KEY));
    const due = Boolean(reset) || !targets.every(isCovered);
    return {
      due,
      summary: due ? 'A certificate check is due' : `The certificates were checked less than ${interval} ago`,
    };
  },
);

export const stampCertRotation = defineActivity(
  z.strictObject({ ...target, ...stampOptions, targets }),
  async (attempt, input) => {
    const address = await addressOf(attempt, input.namespace);
    const keys = input.targets?.map(keyOf) ?? [KEY];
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
