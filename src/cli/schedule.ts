import { temporalSettings } from '../connection.js';
import type { Input } from '../contracts/catalogue.js';
import { DEFAULT_INTERVAL, dutiesOf } from '../contracts/upkeep.js';
import { type Backend, withBackend } from './backend.js';
import { badInput } from './exit.js';
import { buildInput, type InputFlags, sealKeys } from './input.js';
import { type OutputFlags, paint, print, printData, say } from './output.js';

interface Flags extends InputFlags, OutputFlags {
  every?: string;
  cron?: string;
  id?: string;
}

export function requireSharedServer(): void {
  if (!temporalSettings().isConfigured)
    throw badInput(
      'A schedule needs a shared Temporal server and a Temporal worker. Set TEMPORAL_ADDRESS, and run "slipway worker"',
    );
}

export async function warnIfNoWorker({ slipway, settings }: Backend): Promise<void> {
  if (!(await slipway.hasWorker()))
    say(`No Temporal worker polls the task queue ${settings.taskQueue}. Start "slipway worker"`);
}

const describeBinding = (uid: string | undefined) =>
  uid
    ? `The schedule belongs to the cluster ${uid}`
    : 'No Temporal worker has reached the cluster, so the schedule will belong to the cluster of its next pass';

export async function schedule(flags: Flags): Promise<void> {
  requireSharedServer();
  const { input, isLocalPath } = await buildInput('maintainCluster', flags);
  const { every, cron, id, output } = flags;
  const options = { every, cron, id, sealTo: isLocalPath ? sealKeys(flags.sealTo) : undefined };

  await withBackend(async (backend) => {
    const scheduled = await backend.slipway.schedule(input as Input<'maintainCluster'>, options);
    const verb = scheduled.created ? 'Created' : 'Updated';
    say(`${verb} the schedule ${paint('bold', scheduled.id)}${scheduled.paused ? ', which is paused' : ''}`);
    say(paint('dim', scheduled.url));
    const when = cron ? `at "${cron}" (UTC)` : `every ${every ?? DEFAULT_INTERVAL}`;
    say(`It runs ${dutiesOf(input).join(', ')} ${when}${input.dryRun ? ', each time as a dry run' : ''}`);
    say(describeBinding(scheduled.clusterUid));
    say('"slipway schedule list" shows how its runs end');
    if (scheduled.dropped.length > 0) {
      const advice = 'Give all tasks in one command, or create a second schedule with --id';
      say(paint('yellow', `Warning: The schedule no longer runs ${scheduled.dropped.join(', ')}. ${advice}`));
    }
    await warnIfNoWorker(backend);
    if (output) printData(output, scheduled);
    else print(scheduled.id);
  });
}

export async function rebind(id: string): Promise<void> {
  requireSharedServer();
  const { clusterUid } = await withBackend(({ slipway }) => slipway.rebind(id));
  say(describeBinding(clusterUid));
}
