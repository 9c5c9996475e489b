import type { ScheduleDescription } from '@temporalio/client';
import { inParallel } from '../common/async.js';
import { clusterApiOf, LIST_TIMEOUT_MS, readSchedules } from '../common/schedules.js';
import type { Cluster } from '../contracts/cluster.js';
import { type ClusterApiSource, namesTakenBy } from '../contracts/cluster-api.js';
import { Failure } from '../contracts/failures.js';
import { type Fleet, fleetFile, schedulesOf, type WantedSchedule } from '../contracts/fleet-file.js';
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
  const names = clusters.map((cluster) => cluster.name);
  // Two fleets may share Cluster API's namespace.
  const bothList = clusters.length > 0 && owned.some(({ memo }) => fleetMarkIn(memo)?.cluster);
  const telling = bothList ? names : [...names, ...nameOfSource(clusterApi)];
  if (earlier.size === 0 || telling.some((one) => earlier.has(one))) return;
  const message = `The fleet ${name} has schedules for ${few(earlier)}, and this file lists none of those clusters. If it is another fleet, change its name. Otherwise remove them with "slipway schedule delete"`;
  throw new Failure('Conflict', 'OtherFleet', message);
}

const nameInFleet = (scheduleId: string) => scheduleId.split('.').at(-1) ?? '';

/** With Cluster API, the file alone does not show that a selector is misspelt. */
function requireSelectorsMatch(
  { clusters, schedules }: Fleet,
  wanted: WantedSchedule[],
  surplus: ScheduleDescription[],
): void {
  const listed = new Set(clusters.map(({ name }) => name));
  const kept = new Set(wanted.flatMap(({ id, cluster }) => (cluster ? nameInFleet(id) : [])));
  const lost = surplus.flatMap(({ scheduleId: id, memo }) =>
    listed.has(fleetMarkIn(memo)?.cluster ?? '') && schedules[nameInFleet(id)]?.selector && !kept.has(nameInFleet(id))
      ? id
      : [],
  );
  if (!lost[0]) return;
  const message = `schedules.${nameInFleet(lost[0])}.selector: matches no listed cluster. If ${few(lost)} should go, use "slipway schedule delete"`;
  throw new Failure('InvalidInput', 'BadField', message);
}

/** One schedule serves all of Cluster API's clusters, so it cannot keep the pause of one. */
function requireNoPauseLost({ name, clusterApi }: Fleet, plans: SchedulePlan[], surplus: ScheduleDescription[]): void {
  const lost = surplus.find(({ scheduleId, state, action }) => {
    const shared = plans.find(({ id }) => id === `${name}.${nameInFleet(scheduleId)}`);
    if (!state.paused || !clusterApi || !shared || shared.existing?.state.paused) return false;
    const [{ cluster = {} }] = action.args as [{ cluster?: Cluster }];
    const [{ clusterApi: source }] = shared.wanted.action.args as [{ clusterApi: ClusterApiSource }];
    return !namesTakenBy([cluster], clusterApi).some((one) => source.except?.includes(one));
  });
  if (!lost) return;
  const message = `The schedule ${lost.scheduleId} is paused, and Cluster API's schedule may take its cluster over. Add the cluster to clusterApi.except, or delete the paused schedule`;
  throw new Failure('Conflict', 'SchedulePaused', message);
}

/** A cluster that gets another name keeps its pause. So does a newly listed one, which Cluster API may have had. */
function pauseOf({ id, mark, wanted }: SchedulePlan, surplus: ScheduleDescription[], owned: ScheduleDescription[]) {
  const { clusterUid } = pinsIn(wanted.action.memo);
  const renamed = surplus.filter(
    ({ scheduleId, action }) =>
      clusterUid && nameInFleet(scheduleId) === nameInFleet(id) && pinsIn(action.memo).clusterUid === clusterUid,
  );
  const ofClusterApi = owned.filter(({ scheduleId }) => scheduleId === `${mark?.fleet}.${nameInFleet(id)}`);
  const state = [...renamed, ...ofClusterApi].find((one) => one.state.paused)?.state;
  return state && { paused: true, note: state.note };
}

function toChange({ id, mark, existing, wanted, isUnchanged, state }: SchedulePlan): ScheduleChange {
  return {
    id,
    action: existing ? (isUnchanged ? 'unchanged' : 'configured') : 'created',
    cluster: mark?.cluster,
    clusterUid: pinsIn(wanted.action.memo).clusterUid,
    paused: (existing?.state ?? state)?.paused ?? false,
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
  requireSelectorsMatch(fleet, wanted, surplus);
  requireNoPauseLost(fleet, [...plans.values()], surplus);
  for (const plan of plans.values()) if (!plan.existing) plan.state = pauseOf(plan, surplus, owned);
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
