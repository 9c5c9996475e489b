import type { ScheduleChange, ScheduleSummary, Slipway } from '../client.js';
import { toYaml } from '../common/yaml.js';
import { formatTime } from '../contracts/duration.js';
import { clip, few, groupBy } from '../contracts/text.js';
import { withBackend } from './backend.js';
import { badInput } from './exit.js';
import { type FleetFlags, fleetPathIn, readFleet } from './fleet-file.js';
import { announce, follow } from './follow.js';
import { sealKeys } from './input.js';
import { type OutputFlags, print, printData, say, table } from './output.js';
import { formatAlerts } from './results.js';
import { formatRuns } from './runs.js';
import { requireSharedServer, warnIfNoWorker } from './schedule.js';

interface Flags extends FleetFlags, OutputFlags {
  file?: string;
  dryRun?: boolean;
  sealTo?: string[];
  reason?: string;
  detach?: boolean;
}

const OPEN_RUNS = 'Runs that it has started continue. "slipway list --open" shows them';

function withSlipway(use: (slipway: Slipway) => Promise<void>): Promise<void> {
  requireSharedServer();
  return withBackend(({ slipway }) => use(slipway));
}

function formatChanges(changes: ScheduleChange[], dryRun: boolean | undefined): string {
  const lines = changes.map(({ id, action, paused }) => `${id} ${action}${paused ? ' (paused)' : ''}`);
  const counts = [...groupBy(changes, ({ action }) => action)].map(([action, own]) => `${own.length} ${action}`);
  const tally = counts.join(', ') || 'The fleet has no schedule';
  return [...lines, dryRun ? `Dry run, so nothing was changed. Planned: ${tally}` : tally].join('\n');
}

export async function apply({ file, dryRun, sealTo, output, ...flags }: Flags): Promise<void> {
  const path = file ?? fleetPathIn(flags);
  if (!path) throw badInput('Give the fleet file with -f, or set SLIPWAY_FLEET');
  const fleet = await readFleet(path);
  requireSharedServer();
  await withBackend(async (backend) => {
    const changes = await backend.slipway.schedules.apply(fleet, { dryRun, sealTo: sealKeys(sealTo) });
    if (output) printData(output, changes);
    else print(formatChanges(changes, dryRun));
    const unbound = changes.flatMap(({ action, cluster, clusterUid }) =>
      action === 'deleted' || clusterUid ? [] : (cluster ?? []),
    );
    if (unbound.length > 0)
      say(
        `Warning: No Temporal worker has reached ${few(new Set(unbound))}. To see why, run "slipway cluster-status --fleet ${path}"`,
      );
    await warnIfNoWorker(backend);
  });
}

const toSecond = (time: string | undefined) => time && formatTime(Date.parse(time));

function formatSchedules(schedules: ScheduleSummary[]): string {
  const rows = schedules.map(({ id, cluster, tasks, dryRun, when, paused, nextRunAt, lastRun, attention }) => [
    id,
    cluster,
    `${tasks.join()}${dryRun ? ' (dry run)' : ''}`,
    when,
    paused ? 'paused' : toSecond(nextRunAt),
    lastRun?.state,
    toSecond(lastRun?.endedAt),
    clip(attention.join('. '), 200) || undefined,
  ]);
  return table(['ID', 'CLUSTER', 'TASKS', 'WHEN', 'NEXT', 'LAST RUN', 'ENDED', 'ATTENTION'], rows);
}

export async function list({ cluster, fleet: path, output }: Flags): Promise<void> {
  const fleet = path === undefined ? undefined : (await readFleet(path)).name;
  await withSlipway(async ({ schedules }) => {
    const isChosen = (one: ScheduleSummary) =>
      one.cluster === (cluster ?? one.cluster) && one.fleet === (fleet ?? one.fleet);
    const chosen = (await schedules.list()).filter(isChosen);
    if (output) printData(output, chosen);
    else print(formatSchedules(chosen));
  });
}

export const ACTIONS = {
  show: (id: string, { output }: Flags) =>
    withSlipway(async ({ schedules }) => {
      const details = await schedules.show(id);
      if (output) return printData(output, details);
      const { url, input, runs, attention } = details;
      const parts = [
        formatSchedules([{ ...details, attention: [] }]),
        url,
        toYaml({ input }).trimEnd(),
        formatRuns(runs),
      ];
      print([parts.join('\n\n'), ...formatAlerts('Needs attention', attention)].join('\n'));
    }),

  pause: (id: string, { reason }: Flags) =>
    withSlipway(async ({ schedules }) => {
      await schedules.pause(id, reason);
      say(`Paused the schedule ${id}. ${OPEN_RUNS}`);
    }),

  resume: (id: string) =>
    withSlipway(async ({ schedules }) => {
      await schedules.resume(id);
      say(`Resumed the schedule ${id}`);
    }),

  trigger: (id: string, { detach, output }: Flags) =>
    withSlipway(async (slipway) => {
      const { runId, joined } = await slipway.schedules.trigger(id);
      const run = await slipway.attach(runId);
      announce(run, joined ? 'A run is open, so no other starts. Watching' : 'Started');
      if (!detach) process.exitCode = await follow(run, { output, onlyWatches: true });
      else if (output) printData(output, { id: runId, url: run.url, joined });
      else print(runId);
    }),

  delete: (id: string) =>
    withSlipway(async ({ schedules }) => {
      const { fleet } = await schedules.show(id);
      await schedules.delete(id);
      say(`Deleted the schedule ${id}. ${OPEN_RUNS}`);
      if (fleet) say(`Remove it from the file of the fleet ${fleet} too, or the next apply creates it again`);
    }),
};
