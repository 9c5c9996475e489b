import type { Context } from '@temporalio/activity';
import { QUIET_HEARTBEAT_TIMEOUT_MS } from '../../contracts/progress.js';
import { parseQuietAfter } from '../../contracts/service.js';

/** How long a wait must see no change to become quiet. */
export const quietAfterMs = () => parseQuietAfter(process.env.SLIPWAY_QUIET_AFTER);

const promptQueues = new Set<string>();

/** Says that this process's worker for a task queue sends a heartbeat each second, whatever the activity's timeout. */
export function notePromptHeartbeats(taskQueue: string): void {
  promptQueues.add(taskQueue);
}

/** By default the SDK sends a quiet activity's heartbeats once a minute, which would hide a change for that long. */
export const hasPromptHeartbeats = ({ info }: Context) => promptQueues.has(info.taskQueue);

export const isScheduledQuiet = ({ info }: Context) => (info.heartbeatTimeoutMs ?? 0) >= QUIET_HEARTBEAT_TIMEOUT_MS;
