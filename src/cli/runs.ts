import type { ListOptions, Run, RunSummary } from '../client.js';
import { isLocalQueue } from '../common/task-queues.js';
import { temporalSettings } from '../connection.js';
import { formatMs, formatTime } from '../contracts/duration.js';
import type { FleetSignal } from '../contracts/fleet.js';
import { formatCounts } from '../contracts/report.js';
import { clip } from '../contracts/text.js';
import { type Backend, withBackend } from './backend.js';
import { badInput } from './exit.js';
import { announce, follow } from './follow.js';
import { type OutputFlags, print, printData, say, table } from './output.js';
import { requireNamedFiles } from './own-files.js';
import { formatAdvice, formatAlerts, formatReport } from './results.js';
import { formatSteps } from './views.js';

interface Flags extends OutputFlags {
  detach?: boolean;
  onlyFailed?: boolean;
  localWorker?: boolean;
  kubeconfig?: string;
  context?: string;
}

/** Finds the run that an id, or the start of one, names. */
async function withRun(id: string, use: (run: Run, backend: Backend) => Promise<void>): Promise<void> {
  if (id.trim() === '') throw badInput('The run id must not be empty');
  await withBackend(async (backend) => use(await backend.slipway.attachByPrefix(id), backend));
}

/** Serves a run if no separate worker would, and says whether it does. On a shared server that takes the user's word. */
async function serveIfNeeded(backend: Backend, run: Run, flags: Flags): Promise<boolean> {
  const { id } = run;
  const { taskQueue, input, leftOut } = await run.launch();
  if (flags.localWorker && !isLocalQueue(taskQueue)) throw badInput(`${id} was not started with --local-worker`);
  const servesItself = isLocalQueue(taskQueue) && (backend.isEmbedded || Boolean(flags.localWorker));
  if (flags.localWorker && !backend.isEmbedded) requireNamedFiles(input, flags.kubeconfig);
  if (servesItself && flags.detach)
    throw badInput(`--detach needs a separate Temporal worker, but only this command can serve ${id}`);
  // On a shared server anyone may have written the input, so only the user names the kubeconfig to open.
  if (servesItself) await backend.serve(run, backend.isEmbedded ? { input, leftOut } : { cluster: flags });
  else if (isLocalQueue(taskQueue))
    say('The command that started this run also serves it. If that command has ended, add --local-worker');
  return servesItself;
}

export function status(id: string, { output }: Flags): Promise<void> {
  return withRun(id, async (run) => {
    const now = await run.status();
    if (output) return printData(output, { ...now, url: run.url });
    const parts = [
      `${now.workflow} ${run.id}: ${now.state}`,
      run.url,
      formatSteps(now),
      formatReport(now),
      ...formatAlerts('Needs attention', now.attention ?? []),
      now.failure && formatAdvice(now.failure, now.workflow),
      now.failure?.message,
    ];
    print(parts.filter(Boolean).join('\n'));
  });
}

export function watch(id: string, flags: Flags): Promise<void> {
  return withRun(id, async (run, backend) => {
    const servesItself = await serveIfNeeded(backend, run, flags);
    announce(run, 'Watching');
    process.exitCode = await follow(run, { output: flags.output, servesItself, onlyWatches: true });
  });
}

export function cancel(id: string, flags: Flags): Promise<void> {
  return withRun(id, async (run, backend) => {
    // Before any worker starts, so that the run does no more work than its clean-up.
    const wasOpen = await run.cancel();
    if (!wasOpen) return say(`The run ${run.id} has already ended`);
    const servesItself = await serveIfNeeded(backend, run, flags);
    announce(run, 'Cancelling');
    if (!flags.detach)
      process.exitCode = await follow(run, {
        output: flags.output,
        servesItself,
        onlyWatches: true,
        expectsCancel: true,
      });
  });
}

export function retry(id: string, flags: Flags): Promise<void> {
  return withRun(id, async (earlier, backend) => {
    const servesItself = await serveIfNeeded(backend, earlier, flags);
    const run = await earlier.retry({ onlyFailed: flags.onlyFailed });
    announce(run, run.joined ? 'Retrying the failed step of' : 'Started again');
    if (!flags.detach) process.exitCode = await follow(run, { output: flags.output, servesItself });
    else if (flags.output) printData(flags.output, { id: run.id, url: run.url, joined: run.joined });
  });
}

export function steer(id: string, signal: FleetSignal): Promise<void> {
  return withRun(id, async (run) => {
    await run[signal]();
    say(`Sent ${signal} to ${run.id}`);
  });
}

export function nodeDone(id: string, node: string): Promise<void> {
  return withRun(id, async (run) => {
    await run.nodeDone(node);
    say(`Sent nodeDone for ${node} to ${run.id}`);
  });
}

interface ListFlags extends Omit<ListOptions, 'limit'>, OutputFlags {
  limit: string;
}

export async function list({ limit, output, ...filter }: ListFlags): Promise<void> {
  if (!/^[1-9]\d{0,3}$/.test(limit)) throw badInput('--limit must be a whole number from 1 to 9999');
  const runs = await withBackend(({ slipway }) => slipway.list({ ...filter, limit: Number(limit) }));
  if (output) printData(output, runs);
  else print(formatRuns(runs));
}

export function formatRuns(runs: RunSummary[]): string {
  const rows = runs.map(({ id, workflow, state, startedAt, endedAt, cluster, counts, dryRun, detail, reason }) => {
    const took = formatMs((endedAt ? Date.parse(endedAt) : Date.now()) - Date.parse(startedAt));
    const changed = formatCounts({ ...counts, unchanged: 0, skipped: 0 }) || undefined;
    return [
      id,
      workflow,
      state,
      formatTime(Date.parse(startedAt)),
      took,
      cluster,
      dryRun ? 'dry run' : changed,
      detail ? clip(`${state === 'blocked' ? 'Waiting: ' : ''}${detail}`, 100) : reason,
    ];
  });
  return table(['ID', 'WORKFLOW', 'STATE', 'STARTED', 'TOOK', 'CLUSTER', 'CHANGED', 'DETAIL'], rows);
}

export async function setup(): Promise<void> {
  if (!temporalSettings().isConfigured)
    return say('The embedded Temporal server needs no setup. For a shared one, set TEMPORAL_ADDRESS');
  await withBackend(async ({ slipway, settings: { namespace } }) => {
    const added = await slipway.setup();
    if (added.length === 0) return say(`The namespace ${namespace} already has Slipway's search attributes`);
    say(
      `Added the search attributes ${added.join(', ')} to the namespace ${namespace}. Workers use them within a minute`,
    );
  });
}
