import {
  ScheduleAlreadyRunning,
  type ScheduleDescription,
  ScheduleNotFoundError,
  type ScheduleOptions as TemporalSchedule,
} from '@temporalio/client';
import { z } from 'zod';
import { digest } from '../common/digest.js';
import { updateSchedulePins } from '../common/schedule-pins.js';
import type { Cluster } from '../contracts/cluster.js';
import { duration, toMs } from '../contracts/duration.js';
import { Failure } from '../contracts/failures.js';
import { mergePins, type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';
import { WORKFLOW_TASK_TIMEOUT } from '../contracts/progress.js';
import { BRIEF_MEMO } from '../contracts/run-brief.js';
import { DEFAULT_INTERVAL, dutiesOf, type Duty } from '../contracts/upkeep.js';
import { validate } from '../contracts/validate.js';
import { prepare, type Prepared } from './identity.js';
import { isOfCluster } from './starting.js';
import type { Temporal } from './temporal.js';
import { identifyCluster } from './workers.js';

const WORKFLOW = 'maintainCluster';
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

const timing = z
  .object({
    every: duration.refine((text) => toMs(text) >= 1000, 'must be at least 1s').optional(),
    cron: z
      .string()
      .regex(/^\S[^\p{Cc}]{0,200}$/u, 'must be a cron expression')
      .optional(),
    id: z
      .string()
      .regex(/^\S[^\p{Cc}]{0,199}$/u, 'must be one line of 1 to 200 characters')
      .optional(),
  })
  .refine(({ every, cron }) => !(every && cron), { path: ['cron'], error: 'give every or cron, not both' });

/** A fleet's schedules must not all fire in the same second, so each id has an offset of its own. */
function intervalOf(id: string, every: string) {
  const seconds = Math.round(toMs(every) / 1000);
  const offset = parseInt(digest(id, 8), 16) % Math.min(seconds, MOST_JITTER_MS / 1000);
  return { every: seconds * 1000, offset: offset * 1000 };
}

function findSchedule(temporal: Temporal, id: string): Promise<ScheduleDescription | undefined> {
  const orNothing = (error: unknown) =>
    error instanceof ScheduleNotFoundError ? undefined : Promise.reject(error as Error);
  return temporal.call(({ schedule }) => schedule.getHandle(id).describe().catch(orNothing));
}

/** An earlier release gave the same cluster another id. */
async function idOf(
  temporal: Temporal,
  { defaultId, storedIds: [stored = defaultId], clusterName }: Prepared,
): Promise<string> {
  const schedule = stored === defaultId ? undefined : await findSchedule(temporal, stored);
  return schedule && isOfCluster(schedule.action.memo, clusterName) ? stored : defaultId;
}

/** An update must not move a schedule to another cluster. */
async function pinsFor(temporal: Temporal, id: string, { input, pins }: Prepared, taskQueue: string): Promise<Pins> {
  const [existing, found] = await Promise.all([
    findSchedule(temporal, id),
    identifyCluster(temporal, (input as { cluster: Cluster }).cluster, taskQueue),
  ]);
  const { clusterUid, server } = pinsIn(existing?.action.memo);
  if (!clusterUid || !found.clusterUid || clusterUid === found.clusterUid)
    return mergePins(found, { ...pins, clusterUid, server });
  const message = `The schedule ${id} belongs to the cluster ${clusterUid}, but this kubeconfig leads to the cluster ${found.clusterUid}. For a second schedule, choose another id. If the cluster was rebuilt, run "slipway rebind ${id}" first`;
  throw new Failure('Conflict', 'WrongCluster', message);
}

export async function rebindSchedule(temporal: Temporal, id: string): Promise<{ clusterUid: string | undefined }> {
  const { action } = (await findSchedule(temporal, id)) ?? {};
  const { cluster } = (action?.args?.[0] ?? {}) as { cluster?: Cluster };
  if (!action || !cluster)
    throw new Failure(
      'NotFound',
      'ScheduleNotFound',
      `Slipway has no schedule ${id}. "temporal schedule list" shows the ids`,
    );
  const found = await identifyCluster(temporal, cluster, action.taskQueue);
  await temporal.call((client) =>
    updateSchedulePins(client, id, ({ isContextImplied }) => ({ ...found, isContextImplied })),
  );
  return { clusterUid: found.clusterUid };
}

export async function putSchedule(temporal: Temporal, given: unknown, options: ScheduleOptions): Promise<Scheduled> {
  const prepared = await prepare(WORKFLOW, given, options.sealTo);
  const { input, summary, clusterName } = prepared;
  const { every = DEFAULT_INTERVAL, cron, id = await idOf(temporal, prepared) } = validate(timing, options);
  const { uiUrl, namespace } = temporal.settings;
  const { taskQueue = temporal.settings.taskQueue } = options;
  const pins = await pinsFor(temporal, id, prepared, taskQueue);
  const wanted = {
    spec: cron ? { cronExpressions: [cron] } : { intervals: [intervalOf(id, every)] },
    action: {
      type: 'startWorkflow',
      workflowType: WORKFLOW,
      workflowId: id,
      args: [input],
      staticSummary: summary,
      memo: { [BRIEF_MEMO]: { cluster: clusterName }, [PINS_MEMO]: pins },
      taskQueue,
      workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT,
    },
    // A pass reads the cluster as it is, so one that was missed has nothing to make up for.
    policies: { overlap: 'SKIP', catchupWindow: '10s' },
  } satisfies Omit<TemporalSchedule, 'scheduleId'>;
  const where = {
    id,
    clusterUid: pins.clusterUid,
    url: `${uiUrl}/namespaces/${namespace}/schedules/${encodeURIComponent(id)}`,
  };

  return temporal
    .call(async ({ schedule }) => {
      try {
        await schedule.create({ scheduleId: id, ...wanted });
        return { ...where, created: true, paused: false, dropped: [] };
      } catch (error) {
        if (!(error instanceof ScheduleAlreadyRunning)) throw error;
      }
      const handle = schedule.getHandle(id);
      const { action, state } = await handle.describe();
      if (action.workflowType !== WORKFLOW)
        throw new Failure('Conflict', 'ScheduleTaken', `The schedule ${id} runs another workflow. Choose another id`);
      await handle.update((previous) => ({ ...wanted, state: previous.state }));
      const dropped = dutiesOf(action.args?.[0]).filter((duty) => !dutiesOf(input).includes(duty));
      return { ...where, created: false, paused: state.paused, dropped };
    }, 15_000)
    .catch((error: unknown) => {
      // The SDK's way to pass on the server's refusal of a spec.
      throw cron && error instanceof TypeError
        ? new Failure('InvalidInput', 'BadField', `cron: ${error.message}`)
        : error;
    });
}
