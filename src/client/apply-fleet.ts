import type { ScheduleDescription } from '@temporalio/client';
import { inParallel } from '../common/async.js';
import { clusterApiOf, LIST_TIMEOUT_MS, readSchedules } from '../common/schedules.js';
import { Failure } from '../contracts/failures.js';
import { type Fleet, fleetFile, schedulesOf } from '../contracts/fleet-file.js';
import { pinsIn } from '../contracts/pins.js';
import { fleetMarkIn } from '../contracts/schedule.js';
import { few } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import { prepare } from './identity.js';
import { expandCron, planSchedule, type ScheduleOptions, type SchedulePlan, writeSchedule } from './schedule.js';
import type { Temporal } from './temporal.js';

export interface ApplyOptions extends Pick<ScheduleOptions, 'taskQueue' | 'sealTo'> {
  /** Says what would change, and fails where the real call would. */
  dryRun?: boolean | undefined;
}

export interface ScheduleChange {
  id: string;
  action: 'created' | 'configured' | 'unchanged' | 'deleted';
  /** Its name in the fleet. The schedule of Cluster API's clusters has none. */
  cluster: string | undefined;
  /** The UID of kube-system in that cluster, if a Temporal worker has reached it. */
  clusterUid?: string | undefined;
  paused: boolean;
}

/** A copy of the file that has kept its name would end the repairs of the first fleet. */
function requireSameFleet({ name, clusters, clusterApi }: Fleet, owned: ScheduleDescription[]): void {
  const nameOfSource = (source: Fleet['clusterApi']) => (source ? [`Cluster API's namespace ${source.namespace}`] : []);
  const earlier = new Set(owned.flatMap((one) => fleetMarkIn(one.memo)?.cluster ?? nameOfSource(clusterApiOf(one))));
  const own = [...clusters.map((cluster) => cluster.name), ...nameOfSource(clusterApi)];
  if (earlier.size === 0 || own.some((one) => earlier.has(one))) return;
  const message = `The fleet ${name} has schedules for ${few(earlier)}, and this file lists none of those clusters. If it is another fleet, change its name. Otherwise remove them with "slipway schedule delete"`;
  throw new Failure('Conflict', 'OtherFleet', message);
}

function toChange({ id, mark, existing, wanted, isUnchanged }: SchedulePlan): ScheduleChange {
  return {
    id,
    action: existing ? (isUnchanged ? 'unchanged' : 'configured') : 'created',
    cluster: mark?.cluster,
    clusterUid: pinsIn(wanted.action.memo).clusterUid,
    paused: existing?.state.paused ?? false,
  };
}

/** Makes a fleet's schedules match its file. Every check comes before the first change. */
export async function applyFleet(temporal: Temporal, given: unknown, options: ApplyOptions): Promise<ScheduleChange[]> {
  const { dryRun, taskQueue, sealTo } = options;
  const fleet = validate(fleetFile, given);
  const wanted = schedulesOf(fleet);
  const listed = await temporal.call((client) => readSchedules(client, `${fleet.name}.`), LIST_TIMEOUT_MS);
  const owned = listed.filter(({ memo }) => fleetMarkIn(memo)?.fleet === fleet.name);
  requireSameFleet(fleet, owned);
  const crons = new Map<string | undefined, ScheduleDescription['spec']>();
  for (const cron of new Set(wanted.flatMap((one) => one.cron ?? [])))
    crons.set(cron, await expandCron(temporal, cron));

  const plans = new Map<string, SchedulePlan>();
  await inParallel(wanted, async ({ workflow, input, cluster, ...rest }) => {
    const mark = { fleet: fleet.name, cluster };
    plans.set(
      rest.id,
      await planSchedule(temporal, await prepare(workflow, input, sealTo), {
        ...rest,
        mark,
        taskQueue,
        expanded: crons.get(rest.cron),
      }),
    );
  });
  const surplus = owned.filter(({ scheduleId }) => !plans.has(scheduleId));
  if (!dryRun) {
    await inParallel(plans.values(), (plan) => writeSchedule(temporal, plan));
    await inParallel(surplus, ({ scheduleId }) =>
      temporal.call(({ schedule }) => schedule.getHandle(scheduleId).delete()),
    );
  }
  const deletions = surplus.map(({ scheduleId: id, memo, state: { paused } }): ScheduleChange => {
    return { id, action: 'deleted', cluster: fleetMarkIn(memo)?.cluster, paused };
  });
  return [...[...plans.values()].map(toChange), ...deletions].sort((a, b) => a.id.localeCompare(b.id));
}
