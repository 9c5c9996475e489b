import { setTimeout as sleep } from 'node:timers/promises';
import type { ScheduleDescription, ScheduleHandle } from '@temporalio/client';
import pMap from 'p-map';
import { LIST_TIMEOUT_MS, readSchedules } from '../common/schedules.js';
import type { Cluster } from '../contracts/cluster.js';
import { formatMs } from '../contracts/duration.js';
import { Failure } from '../contracts/failures.js';
import type { FleetFile } from '../contracts/fleet-file.js';
import { BRIEF_MEMO, displayName, type RunBrief } from '../contracts/run-brief.js';
import { fleetMarkIn } from '../contracts/schedule.js';
import { dutiesOf, type Duty } from '../contracts/upkeep.js';
import { applyFleet, type ApplyOptions, type ScheduleChange } from './apply-fleet.js';
import { type RunSummary, toSummary } from './list.js';
import { requireSchedule, scheduleUrl } from './schedule.js';
import { findRun } from './starting.js';
import type { Temporal } from './temporal.js';
import { hasWorker } from './workers.js';

const PARALLEL_READS = 16;
const TRIGGER_POLL_MS = 100;
const TRIGGER_TIMEOUT_MS = 15_000;

export interface ScheduleSummary {
  id: string;
  url: string;
  /** The fleet that has made it. */
  fleet: string | undefined;
  /** The schedule of Cluster API's clusters has none. */
  cluster: string | undefined;
  tasks: Duty[];
  dryRun: boolean;
  /** Such as "every 10m", or a cron expression. */
  when: string;
  paused: boolean;
  nextRunAt: string | undefined;
  /** The run that is open now. */
  openRun: RunSummary | undefined;
  /** The last run that has ended. */
  lastRun: RunSummary | undefined;
  /** What a person should look at. */
  attention: string[];
}

export interface ScheduleDetails extends ScheduleSummary {
  input: unknown;
  /** The newest first. */
  runs: RunSummary[];
}

function describeTiming({ intervals = [], calendars = [] }: ScheduleDescription['spec']): string {
  const ofIntervals = intervals.map(({ every }) => `every ${formatMs(every)}`);
  return [...ofIntervals, ...calendars.map(({ comment }) => comment || 'by a calendar')].join(', ');
}

function concernOf(run: RunSummary | undefined): string[] {
  const isFine = !run || ['completed', 'working'].includes(run.state);
  return isFine ? [] : [run.detail ?? `The run ${run.id} is ${run.state}`];
}

/** Lists, changes and deletes the schedules that run `maintainCluster`. */
export class Schedules {
  /** @internal */
  constructor(
    /** @internal */
    private readonly temporal: Temporal,
  ) {}

  /** Creates, updates and deletes schedules until the fleet's own match it. Paths are relative to the current directory. */
  apply(fleet: FleetFile, options: ApplyOptions = {}): Promise<ScheduleChange[]> {
    return applyFleet(this.temporal, fleet, options);
  }

  async list(): Promise<ScheduleSummary[]> {
    const schedules = await this.temporal.call((client) => readSchedules(client), LIST_TIMEOUT_MS);
    const queues = new Map<string, Promise<boolean>>();
    // One run may be open, so the last two show the last ending.
    const details = await pMap(schedules, (one) => this.describe(one, 2, queues), { concurrency: PARALLEL_READS });
    return details.map(({ input, runs, ...summary }) => summary);
  }

  async show(id: string): Promise<ScheduleDetails> {
    return this.describe(await requireSchedule(this.temporal, id), Infinity, new Map());
  }

  /** Runs that it has started continue. */
  pause(id: string, reason = 'Paused with Slipway'): Promise<void> {
    return this.change(id, (handle) => handle.pause(reason));
  }

  resume(id: string): Promise<void> {
    return this.change(id, (handle) => handle.unpause());
  }

  /** Runs that it has started continue. */
  delete(id: string): Promise<void> {
    return this.change(id, (handle) => handle.delete());
  }

  /** Starts a run now, also of a paused schedule. If a run is open, it starts none, and returns that one's id. */
  async trigger(id: string): Promise<{ runId: string; joined: boolean }> {
    const { info: before } = await requireSchedule(this.temporal, id);
    const [open] = before.runningActions;
    if (open) return { runId: open.workflow.workflowId, joined: true };
    await this.change(id, (handle) => handle.trigger('SKIP'));
    for (const deadline = Date.now() + TRIGGER_TIMEOUT_MS; Date.now() < deadline; await sleep(TRIGGER_POLL_MS)) {
      const { numActionsTaken, recentActions } = (await requireSchedule(this.temporal, id)).info;
      const runId = recentActions.at(-1)?.action.workflow.workflowId;
      if (runId && numActionsTaken > before.numActionsTaken) return { runId, joined: false };
    }
    const message = `Temporal has started no run of ${id} so far. "slipway schedule show ${id}" lists its runs`;
    throw new Failure('TimedOut', 'NotTriggered', message);
  }

  private async change(id: string, act: (handle: ScheduleHandle) => Promise<void>): Promise<void> {
    await requireSchedule(this.temporal, id);
    await this.temporal.call(({ schedule }) => act(schedule.getHandle(id)));
  }

  private async describe(
    { scheduleId: id, action, info, memo, spec, state }: ScheduleDescription,
    mostRuns: number,
    queues: Map<string, Promise<boolean>>,
  ): Promise<ScheduleDetails> {
    const { temporal } = this;
    const { taskQueue } = action;
    if (!queues.has(taskQueue)) queues.set(taskQueue, hasWorker(temporal, taskQueue));
    const started = info.recentActions.toReversed().slice(0, mostRuns);
    const [isServed, ...found] = await Promise.all([
      queues.get(taskQueue),
      ...started.map(({ action: { workflow } }) => findRun(temporal, workflow.workflowId)),
    ]);
    const runs = found.flatMap((run) => (run ? toSummary(run) : []));
    const [openRun, lastRun] = [runs.find(({ endedAt }) => !endedAt), runs.find(({ endedAt }) => endedAt)];
    const input = (action.args?.[0] ?? {}) as { cluster?: Cluster; input?: object; dryRun?: boolean };
    const brief = action.memo?.[BRIEF_MEMO] as Partial<RunBrief> | undefined;
    return {
      id,
      url: scheduleUrl(temporal, id),
      fleet: fleetMarkIn(memo)?.fleet,
      cluster: brief?.cluster ?? (input.cluster && displayName(input.cluster)),
      tasks: dutiesOf(input.input ?? input),
      dryRun: input.dryRun ?? false,
      when: describeTiming(spec),
      paused: state.paused,
      nextRunAt: state.paused ? undefined : info.nextActionTimes[0]?.toISOString(),
      openRun,
      lastRun,
      attention: [
        ...(isServed ? [] : [`No Temporal worker polls the task queue ${taskQueue}`]),
        ...(state.paused ? [state.note ?? 'Paused'] : []),
        ...concernOf(lastRun),
        ...concernOf(openRun),
      ],
      input,
      runs,
    };
  }
}
