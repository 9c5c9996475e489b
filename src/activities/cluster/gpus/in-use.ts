import { Failure } from '../../../contracts/failures.js';
import { few } from '../../../contracts/text.js';
import {
  type DaemonSet,
  DaemonSets,
  fullNameOf,
  isFinished,
  nameOf,
  type Node,
  Nodes,
  type Pod,
  Pods,
  RuntimeClasses,
} from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { deleteUnused } from '../../ops/converge.js';
import { MANAGED_BY, OURS } from '../../ops/ownership.js';
import { subjectOf } from '../../runtime/change-log.js';
import { podSpecOf } from '../workloads/daemon-sets.js';
import { WorkloadReader } from '../workloads/read-workloads.js';
import { findHolders } from './holders.js';
import type { Vendor } from './vendors/index.js';

export async function refuseWhileInUse(
  attempt: Attempt,
  vendor: Vendor,
  isAffected: (node: Node) => boolean,
): Promise<void> {
  const nodes = new Set((await attempt.kube.list({ kind: Nodes, keep: isAffected })).map(nameOf));
  if (nodes.size === 0) return;
  const { pods } = await findHolders(attempt, { keep: (pod) => nodes.has(pod.spec?.nodeName ?? '') }, [vendor]);
  const workloads = await new WorkloadReader(attempt, {}).of(pods);
  // A replica that could be replaced needs its GPU too.
  const users = pods.filter((pod) => !workloads.judge(pod).isOver);
  if (users.length === 0) return;
  const names = few(users.map(fullNameOf));
  throw new Failure('Unsafe', 'GpusInUse', `GPUs are in use by ${names}. Stop those pods, or set allowInUse`);
}

/** Deletes the RuntimeClasses that Slipway created, unless something still uses them. */
export async function removeRuntimeClasses(
  attempt: Attempt,
  isLeaving: (user: Pod | DaemonSet) => boolean,
): Promise<void> {
  const { kube } = attempt;
  const classes = await kube.list({ kind: RuntimeClasses, labelSelector: `${MANAGED_BY}=${OURS[MANAGED_BY]}` });
  const kept = await deleteUnused(attempt, RuntimeClasses, classes, async (runtimeClass) => {
    const name = nameOf(runtimeClass);
    return [
      ...(await kube.list({ kind: Pods, keep: (pod) => pod.spec?.runtimeClassName === name && !isFinished(pod) })),
      ...(await kube.list({ kind: DaemonSets, keep: (one) => podSpecOf(one).runtimeClassName === name })),
    ].filter((user) => !isLeaving(user));
  });
  for (const [runtimeClass, users] of kept) {
    const detail = `in use by ${few(users.map(fullNameOf))}`;
    attempt.report.skipped(subjectOf(RuntimeClasses, runtimeClass), detail);
  }
}
