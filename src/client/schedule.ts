import { randomUUID } from 'node:crypto';
import {
  ScheduleAlreadyRunning,
  type ScheduleDescription,
  type ScheduleOptions as TemporalSchedule,
} from '@temporalio/client';
import { z } from 'zod';
import { digest } from '../common/digest.js';
import { findSchedule, isSlipways, updateSchedulePins } from '../common/schedules.js';
import type { Cluster } from '../contracts/cluster.js';
import { toMs } from '../contracts/duration.js';
import { Failure } from '../contracts/failures.js';
import { mergePins, type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';
import { WORKFLOW_TASK_TIMEOUT } from '../contracts/progress.js';
import { BRIEF_MEMO } from '../contracts/run-brief.js';
import { FLEET_MEMO, type FleetMark, fleetMarkIn, oneTiming, type Timing, timing } from '../contracts/schedule.js';
import { canonical } from '../contracts/text.js';
import { DEFAULT_INTERVAL, dutiesOf, type Duty } from '../contracts/upkeep.js';
import { validate } from '../contracts/validate.js';
import { prepare, type Prepared } from './identity.js';
import { isOfCluster } from './starting.js';
import type { Temporal } from './temporal.js';
import { identifyCluster } from './workers.js';

const WRITE_TIMEOUT_MS = 15_000;
const MOST_JITTER_MS = 60_000;

export interface ScheduleOptions {
  /** Time between passes; by default "5m". */
  every?: string | undefined;
  /** A cron expression, in place of `every`. */
  cron?: string | undefined;
  /** By default it comes from the cluster and `dryRun`. */
  id?: string | undefined;
  taskQueue?: string | undefined;
  /** The workers' public keys. With them, `cluster.kubeconfig` is read here and sent sealed. */
  sealTo?: readonly string[] | undefined;
}

export interface Scheduled {
  id: string;
  /** Its page in the Temporal UI. */
  url: string;
  created: boolean;
  paused: boolean;
  /** The UID of kube-system in the cluster that it belongs to. Without it, its first pass decides that. */
  clusterUid: string | undefined;
  /** The maintenance tasks that the schedule had, and that this update turned off. */
  dropped: Duty[];
}

const scheduleOptions = z
  .object({
    ...timing,
    id: z
      .string()
      .regex(/^\S[^\p{Cc}]{0,199}$/u, 'must be one line of 1 to 200 characters')
      .optional(),
  })
  .check(oneTiming);

/** What a schedule must be. */
export interface SchedulePlan {
  id: string;
  mark: FleetMark | undefined;
  existing: ScheduleDescription | undefined;
  wanted: Pick<TemporalSchedule, 'spec' | 'action' | 'policies'>;
  isUnchanged: boolean;
  /** For a new schedule. */
  state?: { paused: boolean; note?: string };
}

/** A fleet's schedules must not all fire in the same second, so each id has an offset of its own. */
function intervalOf(id: string, every: string) {
  const seconds = Math.round(toMs(every) / 1000);
  const offset = parseInt(digest(id, 8), 16) % Math.min(seconds, MOST_JITTER_MS / 1000);
  return { every: seconds * 1000, offset: offset * 1000 };
}

function specOf(id: string, { every = DEFAULT_INTERVAL, cron }: Timing): TemporalSchedule['spec'] {
  if (!cron) return { intervals: [intervalOf(id, every)] };
  // Temporal turns the expression into a calendar, and keeps only its comment.
  return { cronExpressions: [`${cron.replace(/#.*/, '')} # ${cron}`] };
}

/** The SDK's way to pass on the server's refusal of a spec. */
const asBadCron = (error: unknown) =>
  error instanceof TypeError ? new Failure('InvalidInput', 'BadField', `cron: ${error.message}`) : error;

type Spec = ScheduleDescription['spec'];

/** Only the server knows what an expression means, or refuses it. It is asked with a paused schedule, which is then deleted. */
export function expandCron(temporal: Temporal, cron: string): Promise<Spec> {
  const scheduleId = `slipway-check-cron-${randomUUID()}`;
  return temporal
    .call(async ({ schedule }) => {
      const action = { type: 'startWorkflow', workflowType: scheduleId, taskQueue: scheduleId } as const;
      const handle = await schedule.create({
        scheduleId,
        spec: specOf(scheduleId, { cron }),
        action,
        state: { paused: true },
      });
      return (await handle.describe().finally(() => handle.delete())).spec;
    }, WRITE_TIMEOUT_MS)
    .catch((error: unknown) => Promise.reject(asBadCron(error) as Error));
}

export async function requireSchedule(temporal: Temporal, id: string): Promise<ScheduleDescription> {
  const schedule = id && (await temporal.call((client) => findSchedule(client, id)));
  if (schedule && isSlipways(schedule.action.workflowType)) return schedule;
  throw new Failure(
    'NotFound',
    'ScheduleNotFound',
    `Slipway has no schedule ${id}. "slipway schedule list" shows the ids`,
  );
}

export const scheduleUrl = ({ settings }: Temporal, id: string) =>
  `${settings.uiUrl}/namespaces/${settings.namespace}/schedules/${encodeURIComponent(id)}`;

/** An earlier release gave the same cluster another id. */
async function idOf(
  temporal: Temporal,
  { defaultId, storedIds: [stored = defaultId], clusterName }: Prepared,
): Promise<string> {
  const schedule = stored === defaultId ? undefined : await temporal.call((client) => findSchedule(client, stored));
  return schedule && isOfCluster(schedule.action.memo, clusterName) ? stored : defaultId;
}

/** Two sealed values are never equal. */
function referenceIn(input: unknown): string {
  const { cluster = {} } = (input ?? {}) as { cluster?: Cluster };
  return canonical({ ...cluster, sealed: Boolean(cluster.sealed) });
}

/** An update must not move a schedule to another cluster, nor cut it off from its own. */
async function pinsFor(
  temporal: Temporal,
  id: string,
  { input, pins }: Prepared,
  taskQueue: string,
  existing: ScheduleDescription | undefined,
): Promise<Pins> {
  const { cluster } = input as { cluster?: Cluster };
  const found = cluster ? await identifyCluster(temporal, cluster, taskQueue) : undefined;
  const { clusterUid, server } = pinsIn(existing?.action.memo);
  if (clusterUid && found && !found.clusterUid && referenceIn(input) !== referenceIn(existing?.action.args?.[0])) {
    const message = `The schedule ${id} was not changed, because the Temporal worker cannot reach its cluster by the new reference. Check the path, and whether the kubeconfig must be sealed`;
    throw new Failure('Unreachable', 'ReferenceUnreachable', message);
  }
  if (!clusterUid || !found?.clusterUid || clusterUid === found.clusterUid)
    return mergePins(found ?? {}, { ...pins, clusterUid, server });
  const message = `The schedule ${id} belongs to the cluster ${clusterUid}, but this kubeconfig leads to the cluster ${found.clusterUid}. For a second schedule, choose another id. If the cluster was rebuilt, run "slipway rebind ${id}" first`;
  throw new Failure('Conflict', 'WrongCluster', message);
}

export async function rebindSchedule(temporal: Temporal, id: string): Promise<{ clusterUid: string | undefined }> {
  const { action } = await requireSchedule(temporal, id);
  const { cluster } = (action.args?.[0] ?? {}) as { cluster?: Cluster };
  if (!cluster)
    throw new Failure('InvalidInput', 'BadArgument', `The schedule ${id} looks its clusters up at each run`);
  const found = await identifyCluster(temporal, cluster, action.taskQueue);
  await temporal.call((client) =>
    updateSchedulePins(client, id, ({ isContextImplied }) => ({ ...found, isContextImplied })),
  );
  return { clusterUid: found?.clusterUid };
}

function requireOwn({ scheduleId, action, memo }: ScheduleDescription, workflow: string, mark?: FleetMark): void {
  const owner = fleetMarkIn(memo)?.fleet;
  const refuse = (why: string) => new Failure('Conflict', 'ScheduleTaken', `The schedule ${scheduleId} ${why}`);
  if (owner && owner !== mark?.fleet) throw refuse(`belongs to the fleet ${owner}. Change that fleet's file`);
  if (mark && !owner) throw refuse(`was not made by the fleet ${mark.fleet}. Delete it, or choose another name`);
  if (action.workflowType !== workflow) throw refuse('runs another workflow. Choose another id');
}

const gistOf = ({ intervals = [], calendars = [], skip = [], timezone, startAt, endAt, jitter }: Spec) =>
  canonical([intervals, calendars, skip, [timezone, startAt, endAt, jitter].filter(Boolean).map(String)]);

/** It also notices what someone has changed in the Temporal UI. */
function isAsWanted({ spec, action, policies }: ScheduleDescription, wanted: SchedulePlan['wanted'], expanded?: Spec) {
  const { args, taskQueue } = wanted.action;
  const isSameWork =
    canonical([action.args, action.taskQueue, policies.overlap]) === canonical([args, taskQueue, 'SKIP']);
  const wantedSpec = wanted.spec.cronExpressions ? expanded : (wanted.spec as Spec);
  return isSameWork && wantedSpec !== undefined && gistOf(spec) === gistOf(wantedSpec);
}

interface PlanOptions extends ScheduleOptions {
  id: string;
  mark?: FleetMark;
  /** From `expandCron`. Without it, a schedule with `cron` counts as changed. */
  expanded?: Spec | undefined;
}

/** Makes every check that could refuse the schedule but that of a cron expression. It changes nothing. */
export async function planSchedule(
  temporal: Temporal,
  prepared: Prepared,
  { id, mark, expanded, taskQueue = temporal.settings.taskQueue, ...when }: PlanOptions,
): Promise<SchedulePlan> {
  const { workflow, input, summary, clusterName } = prepared;
  const existing = await temporal.call((client) => findSchedule(client, id));
  if (existing) requireOwn(existing, workflow, mark);
  const pins = await pinsFor(temporal, id, prepared, taskQueue, existing);
  const wanted: SchedulePlan['wanted'] = {
    spec: specOf(id, when),
    action: {
      type: 'startWorkflow',
      workflowType: workflow,
      workflowId: id,
      args: [input],
      staticSummary: summary,
      memo: { [BRIEF_MEMO]: { cluster: clusterName }, [PINS_MEMO]: pins },
      taskQueue,
      workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT,
    },
    // A pass reads the cluster as it is, so one that was missed has nothing to make up for.
    policies: { overlap: 'SKIP', catchupWindow: '10s' },
  };
  const isBound = pinsIn(existing?.action.memo).clusterUid === pins.clusterUid;
  return {
    id,
    mark,
    existing,
    wanted,
    isUnchanged: Boolean(existing && isBound && isAsWanted(existing, wanted, expanded)),
  };
}

/** An update replaces the whole input, and keeps a pause. */
export function writeSchedule(temporal: Temporal, { id, mark, existing, wanted, isUnchanged, state }: SchedulePlan) {
  return temporal
    .call(async ({ schedule }) => {
      if (isUnchanged) return;
      try {
        if (!existing)
          return void (await schedule.create({
            scheduleId: id,
            memo: mark && { [FLEET_MEMO]: mark },
            state,
            ...wanted,
          }));
      } catch (error) {
        if (!(error instanceof ScheduleAlreadyRunning)) throw error;
      }
      await schedule.getHandle(id).update((previous) => {
        requireOwn(previous, String(wanted.action.workflowType), mark);
        // A rebind or a first pass may have bound it since the plan.
        const { clusterUid, server } = pinsIn(previous.action.memo);
        const isRebound = clusterUid !== pinsIn(existing?.action.memo).clusterUid;
        const pins = { ...pinsIn(wanted.action.memo), ...(isRebound && { clusterUid, server }) };
        const action = { ...wanted.action, memo: { ...wanted.action.memo, [PINS_MEMO]: pins } };
        return { ...wanted, action, state: previous.state };
      });
    }, WRITE_TIMEOUT_MS)
    .catch((error: unknown) => Promise.reject((wanted.spec.cronExpressions ? asBadCron(error) : error) as Error));
}

export async function putSchedule(temporal: Temporal, given: unknown, options: ScheduleOptions): Promise<Scheduled> {
  const prepared = await prepare('maintainCluster', given, options.sealTo);
  const { id = await idOf(temporal, prepared), ...when } = validate(scheduleOptions, options);
  const plan = await planSchedule(temporal, prepared, { ...when, id, taskQueue: options.taskQueue });
  await writeSchedule(temporal, plan);
  const { existing, wanted } = plan;
  return {
    id,
    clusterUid: pinsIn(wanted.action.memo).clusterUid,
    url: scheduleUrl(temporal, id),
    created: !existing,
    paused: existing?.state.paused ?? false,
    dropped: dutiesOf(existing?.action.args?.[0]).filter((duty) => !dutiesOf(prepared.input).includes(duty)),
  };
}
