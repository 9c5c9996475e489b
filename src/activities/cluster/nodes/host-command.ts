// A user's command on a node itself. run-on-host.sh says how it outlives its pod.
import { z } from 'zod';
import { digest } from '../../../common/digest.js';
import { formatMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';
import type { UserTask } from '../../../contracts/maintenance.js';
import type { Node } from '../../../kube/objects.js';
import type { KubeWriter } from '../../../kube/writer.js';
import type { Attempt } from '../../ops/activity.js';
import { runHostTask } from '../../ops/host-task.js';
import { defineState } from '../../runtime/saved-state.js';
import { requireReadyForAction } from './action-guards.js';
import type { StepInput } from './maintenance-step.js';

/** For the minute from SIGTERM to SIGKILL, and for the verdict. */
const STOPPING_MS = 90_000;

/** `bootId` is the boot in which the command may start. */
export const COMMAND_STATE = defineState(
  'command',
  z.object({ bootId: z.string().optional(), hasTimeToStop: z.boolean().optional() }),
);

/** The seconds that are left of the user's `timeout`. The step goes on for longer, until the command has stopped. */
export function allotSeconds({ deadline, state }: Attempt): number {
  const saved = state.get(COMMAND_STATE, {});
  if (!saved.hasTimeToStop) deadline.moveTo(deadline.time + STOPPING_MS);
  saved.hasTimeToStop = true;
  return Math.max(1, Math.ceil((deadline.remainingMs - STOPPING_MS) / 1000));
}

export function commandTimedOut({ deadline }: Attempt, node: string, whereToRead: string): Failure {
  const message = `The command on ${node} did not end within ${formatMs(deadline.timeoutMs)}, so it got SIGTERM. It may have left its work half done. ${whereToRead}`;
  return new Failure('TimedOut', 'CommandTimedOut', message);
}

/** A pod that 0.2.0 has started ran the command itself, and has left no result if that succeeded. */
const result = z
  .object({
    outcome: z.enum(['exited', 'timedOut', 'lost', 'noSystemd']).default('exited'),
    exitCode: z.int().default(0),
  })
  .prefault({});

type UserCommand = Pick<UserTask, 'command' | 'image' | 'imagePullSecrets'>;

export function hostCommandTask(node: string, { image, imagePullSecrets }: UserCommand, args: string[] = []) {
  return {
    name: 'run',
    node,
    mounts: [],
    isDrained: true,
    forUser: { image, isPrivileged: true, pullSecrets: imagePullSecrets },
    entersHost: true as const,
    script: new URL('run-on-host.sh', import.meta.url),
    args,
  };
}

/** Within its series, a command that has succeeded does not run again. */
export async function runOnHost(
  attempt: Attempt,
  client: KubeWriter,
  input: StepInput,
  { node, mayWithdraw, ...given }: UserCommand & { node: Node; mayWithdraw: boolean },
): Promise<void> {
  const { node: name, series, hostTask } = input;
  const id = digest([series, given.command]);
  const bootId = (attempt.state.get(COMMAND_STATE, {}).bootId ??= node.status?.nodeInfo?.bootID ?? '');
  const args = [id, attempt.stepMark, bootId, String(allotSeconds(attempt)), ...given.command];
  const task = {
    ...hostCommandTask(name, given, args),
    result,
    outlastsKubelet: true as const,
    onlyWatches: !attempt.hasFormerDefaults,
    mayWithdraw,
    precondition: () => requireReadyForAction(attempt, input),
  };
  const { outcome, exitCode } = await runHostTask(attempt, client, task, hostTask);
  const whereToRead = `Its output is in /var/log/slipway/${id}/output on the node`;
  if (outcome === 'exited' && exitCode === 0) return;
  if (outcome === 'timedOut') throw commandTimedOut(attempt, name, whereToRead);
  if (outcome === 'noSystemd')
    throw new Failure('Unsupported', 'NoSystemd', `${name} has no systemd-run, which a command on the host needs`);
  const why =
    outcome === 'lost'
      ? 'the node rebooted during the command, or someone stopped it. To reboot after a command, set reboot'
      : `exit code ${exitCode}`;
  throw new Failure('Unhealthy', 'HostTaskFailed', `The command failed on ${name}: ${why}. ${whereToRead}`);
}
