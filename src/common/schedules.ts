import type { Client, ScheduleDescription } from '@temporalio/client';
import { clusterApiSource } from '../contracts/cluster-api.js';
import { type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';
import { inParallel } from './async.js';

/** For a call that reads every schedule, or every open run. */
export const LIST_TIMEOUT_MS = 120_000;

/** A schedule of one cluster, or of the clusters that Cluster API has. */
export const isSlipways = (workflowType: string | undefined) =>
  workflowType === 'maintainCluster' || workflowType === 'rollOut';

export const clusterApiOf = ({ action }: ScheduleDescription) =>
  clusterApiSource.safeParse((action.args?.[0] as { clusterApi?: unknown } | undefined)?.clusterApi).data;

export function findSchedule(client: Client, id: string): Promise<ScheduleDescription | undefined> {
  const orNothing = (error: Error) => (error.name === 'ScheduleNotFoundError' ? undefined : Promise.reject(error));
  return client.schedule.getHandle(id).describe().catch(orNothing);
}

/** Slipway's schedules, in the order of their ids. Temporal's list lags, so each is read for itself. */
export async function readSchedules(client: Client, idPrefix = ''): Promise<ScheduleDescription[]> {
  const ids: string[] = [];
  for await (const { scheduleId, action } of client.schedule.list())
    if (scheduleId.startsWith(idPrefix) && (!action || isSlipways(action.workflowType))) ids.push(scheduleId);
  const found = new Map<string, ScheduleDescription | undefined>(ids.sort().map((id) => [id, undefined]));
  await inParallel(ids, async (id) => found.set(id, await findSchedule(client, id)));
  return [...found.values()].flatMap((one) => (one && isSlipways(one.action.workflowType) ? one : []));
}

/** Changes the pins that a schedule hands to each of its passes. */
export function updateSchedulePins(client: Client, id: string, change: (pins: Pins) => Pins): Promise<void> {
  return client.schedule.getHandle(id).update(({ action, ...rest }) => ({
    ...rest,
    action: { ...action, memo: { ...action.memo, [PINS_MEMO]: change(pinsIn(action.memo)) } },
  }));
}
