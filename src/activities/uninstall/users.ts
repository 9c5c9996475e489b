// Who still works on a cluster.
import { clusterApiOf, LIST_TIMEOUT_MS, readSchedules } from '../../common/schedules.js';
import type { Cluster } from '../../contracts/cluster.js';
import { namesTakenBy } from '../../contracts/cluster-api.js';
import { Failure } from '../../contracts/failures.js';
import { pinsIn } from '../../contracts/pins.js';
import { few } from '../../contracts/text.js';
import type { DaemonSet, Node } from '../../kube/objects.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { sharersOf } from '../cluster/nodes/kured.js';
import { stateOf } from '../cluster/nodes/state.js';
import type { Attempt } from '../ops/activity.js';
import { readLockHolder } from '../ops/lock.js';
import { askTemporal, describeRun } from '../runtime/ask-temporal.js';
import type { Leftover } from './plan.js';

const isOfCluster = ({ pinning: { pins } }: Attempt, memo: Record<string, unknown> | undefined) =>
  pins.clusterUid !== undefined && pinsIn(memo).clusterUid === pins.clusterUid;

function findOpenRuns(attempt: Attempt): Promise<string[]> {
  const query = 'ExecutionStatus = "Running" AND WorkflowType != "uninstall"';
  async function list(): Promise<string[]> {
    const ids: string[] = [];
    for await (const { workflowId, memo } of attempt.context.client.workflow.list({ query }))
      if (isOfCluster(attempt, memo) && workflowId !== attempt.run.workflowId) ids.push(workflowId);
    return ids;
  }
  return askTemporal(attempt, list, LIST_TIMEOUT_MS);
}

/** An open run needs its records, for example to reboot no node twice. Only the cluster shows those of another Temporal. */
export async function requireNoOpenRun(attempt: Attempt, nodes: Node[], kured: DaemonSet[]): Promise<void> {
  const [listed, lock, held] = await Promise.all([
    findOpenRuns(attempt),
    readLockHolder(attempt),
    new NodeClaims(attempt).findAllHeld(nodes.filter((node) => stateOf(node).claim)),
  ]);
  const open = new Set([
    ...held.flatMap((node) => stateOf(node).claim?.workflowId ?? []),
    ...(lock ? [lock.holder] : []),
  ]);
  for (const id of [...listed, ...kured.flatMap((one) => sharersOf(one, attempt.kube.now()))])
    if (((await describeRun(attempt, id))?.status.name ?? 'RUNNING') === 'RUNNING') open.add(id);
  if (open.size === 0) return;
  const message = `Cannot uninstall while runs work on this cluster: ${few(open)}. Let them end, or cancel them`;
  throw new Failure('Conflict', 'OpenRuns', message, { retry: 'briefly' });
}

/**
 * Refuses while a schedule is at work here, since its next pass relies on the records, such as those that delay a purge.
 * Returns the schedules that may be at work here later.
 */
export async function checkSchedules(attempt: Attempt, { secret }: Cluster): Promise<Leftover[]> {
  const schedules = await askTemporal(attempt, () => readSchedules(attempt.context.client), LIST_TIMEOUT_MS);
  const bound = schedules.filter(({ action }) => isOfCluster(attempt, action.memo));
  const active = bound.flatMap(({ scheduleId, state }) => (state.paused ? [] : scheduleId));
  if (active.length > 0) {
    const message = `Cannot uninstall while schedules work on this cluster: ${few(active, 10)}. Run "slipway schedule delete" for each`;
    throw new Failure('Conflict', 'ActiveSchedules', message);
  }
  const ofClusterApi = schedules.filter((one) => {
    const source = clusterApiOf(one);
    const [name] = source ? namesTakenBy([{ secret }], source) : [];
    return source && (!secret || (name !== undefined && !source.except?.includes(name)));
  });
  return [
    ...bound.map(({ scheduleId }) => ({
      what: `Schedule ${scheduleId}`,
      why: 'It is paused. If it is resumed, it writes records again',
      command: `slipway schedule delete ${scheduleId}`,
    })),
    ...ofClusterApi.map(({ scheduleId }) => ({
      what: `Schedule ${scheduleId}`,
      why: "If it takes this cluster from Cluster API, it writes records again. Add the cluster to the fleet's clusterApi.except",
      command: 'slipway schedule apply',
    })),
  ];
}
