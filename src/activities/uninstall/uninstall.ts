import { Failure } from '../../contracts/failures.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { few, plural } from '../../contracts/text.js';
import { uninstallOptions, uninstallPermissions } from '../../contracts/uninstall.js';
import {
  ConfigMaps,
  type DaemonSet,
  DaemonSets,
  fullName,
  type Kind,
  type KubeObject,
  Leases,
  nameOf,
  Nodes,
  type Pod,
  Pods,
} from '../../kube/objects.js';
import { readClaims } from '../cluster/gpus/stack/claims.js';
import { NodePools } from '../cluster/karpenter/kinds.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { KURED_QUERY, planNoShares } from '../cluster/nodes/kured.js';
import { HAPROXY_MARK } from '../cluster/nodes/roles.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { LOCK } from '../ops/lock.js';
import { isOurs, MANAGED_BY, OURS } from '../ops/ownership.js';
import { requirePermissions } from '../ops/permissions.js';
import { RECORD_NAMES } from '../ops/records.js';
import { clearPods, isMidTask } from '../ops/task-pods.js';
import { TASK_LABEL } from '../ops/writer.js';
import { findInstalled, type Leftover, planRemoval, whyKept } from './plan.js';
import { checkSchedules, requireNoOpenRun } from './users.js';

const OURS_SELECTOR = `${MANAGED_BY}=${OURS[MANAGED_BY]}`;
const TASK_PODS = { kind: Pods, labelSelector: `${OURS_SELECTOR},${TASK_LABEL}` };

async function removeTaskPods(attempt: Attempt, pods: Pod[]): Promise<void> {
  const idle = pods.filter((pod) => !isMidTask(pod) && !pod.metadata.deletionTimestamp);
  await attempt.writer.delete(Pods, idle);
  const known = new Set(pods.map(({ metadata }) => metadata.uid));
  if (!attempt.dryRun && pods.length > 0)
    await clearPods(attempt, { ...TASK_PODS, keep: ({ metadata }) => known.has(metadata.uid) });
}

/** A change may mean that a run has begun since the check. The retry checks again. */
async function deleteUnlessChanged<T extends KubeObject>(attempt: Attempt, kind: Kind<T>, objects: T[]): Promise<void> {
  await attempt.writer.delete(kind, objects, { ifUnchanged: true });
  for (const { metadata } of attempt.dryRun ? [] : objects)
    if (await attempt.kube.find(kind, metadata)) {
      const message = `Cannot uninstall: someone has just changed the ${kind.kind} ${fullName(metadata)}. Let other runs end`;
      throw new Failure('Conflict', 'OpenRuns', message, { retry: 'briefly' });
    }
}

async function freeKured({ kube, writer }: Attempt, daemonSet: DaemonSet): Promise<void> {
  const annotations = planNoShares(daemonSet, kube.now());
  if (annotations) await writer.patch(DaemonSets, daemonSet, { metadata: { annotations } }, "remove Slipway's lock");
}

export const uninstall = defineActivity(inputOf(uninstallOptions), async (attempt, { cluster }) => {
  const { kube, dryRun } = attempt;
  await requirePermissions(attempt, uninstallPermissions);
  const schedules = await checkSchedules(attempt, cluster);
  const [nodes, pods, kured, lease, records, daemonSets, pools, stacks] = await Promise.all([
    kube.list({ kind: Nodes }),
    kube.list(TASK_PODS),
    kube.list(KURED_QUERY),
    kube.find(Leases, LOCK),
    kube.list({ kind: ConfigMaps, labelSelector: OURS_SELECTOR }),
    kube.list({ kind: DaemonSets, labelSelector: OURS_SELECTOR }),
    kube.list({ kind: NodePools, labelSelector: OURS_SELECTOR, optional: true }),
    readClaims(kube),
  ]);
  // After the reads, so that all of it is of runs that have ended. A Node that changes since is judged again.
  await requireNoOpenRun(attempt, nodes, kured);

  const keptNodes = (await editNodes(attempt, nodes, planRemoval)).flatMap((node) => whyKept(node) ?? []);
  const needed = [stacks.length > 0 && RECORD_NAMES.stackClaims, keptNodes.length > 0 && RECORD_NAMES.faults];
  const surplus = Object.values(RECORD_NAMES).filter((name) => !needed.includes(name));
  // ekco's stamp has the same name, and not our label.
  const ownRecords = records.filter((record) => surplus.includes(nameOf(record)));
  await deleteUnlessChanged(attempt, ConfigMaps, ownRecords);
  for (const daemonSet of kured) await freeKured(attempt, daemonSet);
  await removeTaskPods(attempt, pods);
  // Last, since a closed run's lock also keeps others from a host task that still runs.
  if (lease && isOurs(lease)) await deleteUnlessChanged(attempt, Leases, [lease]);

  const balanced = nodes.filter(({ metadata }) => metadata.annotations?.[HAPROXY_MARK]).map(nameOf);
  const balancer: Leftover = {
    what: `HAProxy on ${few(balanced)}`,
    why: 'Kubelets may reach the API through it. Move them first, then remove /etc/kubernetes/manifests/haproxy.yaml',
    command: 'slipway set-kubeconfig-server -l kubernetes.io/hostname --new-server ADDRESS',
  };
  const installed = findInstalled(
    stacks.map(({ name }) => name),
    daemonSets,
    pools,
  );
  const left = [...schedules, ...installed, ...(balanced.length > 0 ? [balancer] : []), ...keptNodes];
  const rest = left.length > 0 ? `. Left on purpose: ${few(left.map(({ what }) => what))}` : '';
  return {
    left: left.slice(0, MOST_LISTED),
    attention: [
      ...schedules.map(({ what, why }) => `${what}: ${why}`),
      ...(keptNodes.length > 0
        ? [
            `Slipway's records stay on ${plural(keptNodes.length, 'node')}. Run uninstall again when they are back in service`,
          ]
        : []),
    ],
    summary: `Slipway's records ${dryRun ? 'would be' : 'are'} removed${rest}`,
  };
});
