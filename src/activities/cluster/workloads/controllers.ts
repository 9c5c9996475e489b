import { few } from '../../../contracts/text.js';
import {
  type DaemonSet,
  DaemonSets,
  type Deployment,
  Deployments,
  fullName,
  type Kind,
  type StatefulSet,
  StatefulSets,
} from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { waitForEffect } from '../../runtime/wait.js';

export type Workload = DaemonSet | Deployment | StatefulSet;

const KINDS: Kind<Workload>[] = [DaemonSets, Deployments, StatefulSets];

/** How far a workload is from running only ready pods of its current template, or nothing if it does. */
export function rolloutLag(workload: Workload): string | undefined {
  const { metadata, spec } = workload;
  const status: Partial<DaemonSet['status'] & Deployment['status']> = workload.status ?? {};
  const name = fullName(metadata);
  if ((status.observedGeneration ?? 0) < (metadata.generation ?? 0))
    return `${name} (its controller has not seen it yet)`;
  const wanted = status.desiredNumberScheduled ?? (spec as Deployment['spec']).replicas ?? 1;
  const updated = status.updatedNumberScheduled ?? status.updatedReplicas ?? 0;
  const available = status.numberAvailable ?? status.availableReplicas ?? 0;
  if (updated >= wanted && available >= wanted && (status.replicas ?? 0) <= updated) return undefined;
  const refusal = status.conditions?.find(({ type }) => type === 'ReplicaFailure')?.message;
  return `${name} (${updated} of ${wanted} updated, ${available} available${refusal ? `: ${refusal}` : ''})`;
}

const rollsByItself = ({ spec }: Workload) => !('updateStrategy' in spec && spec.updateStrategy?.type === 'OnDelete');

export interface Roll {
  namespace: string;
  /** For messages. */
  what: string;
  matches: (workload: Workload) => boolean;
  /** Put into the pod template, so that the same roll is never made twice. */
  annotations: Record<string, string>;
}

/** Has the workloads' own controllers replace their pods, and waits until they have. */
export async function roll(attempt: Attempt, { namespace, what, matches, annotations }: Roll): Promise<void> {
  let found = 0;
  for (const kind of KINDS) {
    const query = { kind, namespace, keep: matches };
    const workloads = await attempt.writer.retryConflicts(async () => {
      const listed = await attempt.kube.list(query);
      for (const workload of listed) {
        const has = workload.spec.template.metadata?.annotations ?? {};
        if (Object.entries(annotations).every(([key, value]) => has[key] === value)) continue;
        await attempt.writer.patch(
          kind,
          workload,
          { spec: { template: { metadata: { annotations } } } },
          'restart its pods',
        );
      }
      return listed;
    });
    found += workloads.length;
    if (workloads.length === 0) continue;
    await waitForEffect(attempt, { live: query }, ({ live }) => {
      const lags = live.flatMap((workload) => rolloutLag(workload) ?? []);
      const isByHand = live.some((workload) => rolloutLag(workload) && !rollsByItself(workload));
      const advice = `${isByHand ? 'Delete its pods' : 'See why its new pods are not ready'}, then run this again to finish`;
      return lags.length > 0
        ? {
            waitReason: 'Pods',
            waitingFor: `the rolling restart of ${few(lags)}${isByHand ? ', which updates only OnDelete' : ''}`,
            advice,
          }
        : { done: undefined };
    });
  }
  if (found === 0)
    attempt.report.warn(`The namespace ${namespace} has no workload of ${what}, so nothing was restarted`);
}
