import { inParallel } from '../../common/async.js';
import { digest } from '../../common/digest.js';
import { formatTime } from '../../contracts/duration.js';
import { hasStatus } from '../../contracts/failures.js';
import { RBAC_ADVICE } from '../../contracts/permissions.js';
import { Events, FIELD_MANAGER } from '../../kube/objects.js';
import type { Attempt } from '../ops/activity.js';
import { toEvent } from '../ops/change-events.js';
import type { Eviction } from './plan-evictions.js';

/** Leaves an Event on each pod of these jobs. Its name is the same in every attempt. */
export async function warnJobs({ run, kube, writer, report }: Attempt, evictions: readonly Eviction[]): Promise<void> {
  const pods = evictions.flatMap(({ job, at }) => job.pods.map((pod) => ({ pod, at })));
  await inParallel(pods, async ({ pod, at }) => {
    const { namespace, name, uid } = pod.metadata;
    const message = `The maintenance ${run.workflowId} needs the node ${pod.spec?.nodeName}. It plans to evict this pod at about ${formatTime(at)}. Save a checkpoint`;
    const event = toEvent(
      `${FIELD_MANAGER}.${digest([run.mark, uid], 24)}`,
      { apiVersion: 'v1', kind: 'Pod', namespace, name, uid },
      { type: 'Warning', reason: 'SlipwayEvictionPlanned', message },
      kube.now(),
    );
    await writer
      .bookkeep('event', (client) => client.create(Events, event))
      .catch((error: unknown) => {
        if (hasStatus(error, 403)) report.warn(`Cannot warn the pods in ${namespace} by Events. ${RBAC_ADVICE}`);
        else if (!hasStatus(error, 404, 409)) throw error;
      });
  });
}
