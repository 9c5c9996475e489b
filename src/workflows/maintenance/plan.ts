// What a maintenance does next with each node. Pure.
import type { JobRules, NodeEnding, Standing } from '../../contracts/maintenance.js';
import type { RunFailure } from '../../contracts/progress.js';
import type { Wait } from '../../contracts/wait-reasons.js';

export interface QueuedNode {
  name: string;
  /** When it was last seen, it ran a job, or another tool or run was at work on it. */
  isBusy?: boolean | undefined;
  /** It runs the control plane, etcd or Ceph. */
  isCritical?: boolean | undefined;
  /** With `maxWaiting: 0`, its jobs have had their time in the queue, and only `onTimeout` is left to apply. */
  isOverdue?: boolean | undefined;
}

/** A busy node that has left the queue, to be cordoned before its turn. */
export interface WaitingNode extends Pick<QueuedNode, 'name' | 'isCritical'> {
  /** Nothing but its turn is left to wait for. */
  isReady?: boolean;
}

export interface Limits {
  maxUnavailable: number;
  maxWaiting: number;
}

export interface Moves<Waiting> {
  /** The nodes whose turn it is. */
  turns: (Waiting | QueuedNode)[];
  /** Busy nodes to cordon before their turn. */
  ahead: QueuedNode[];
}

/** A critical node goes alone, so it goes when no other node can. */
function chooseTurns<T extends QueuedNode>(candidates: T[], active: readonly QueuedNode[], limit: number): T[] {
  if (active.some(({ isCritical }) => isCritical)) return [];
  const ordinary = candidates.filter(({ isCritical }) => !isCritical);
  if (ordinary.length + active.length === 0) return candidates.slice(0, 1);
  return ordinary.slice(0, Math.max(0, limit - active.length));
}

export function planMoves<Waiting extends WaitingNode>(
  { queue, waiting, active }: { queue: QueuedNode[]; waiting: Waiting[]; active: QueuedNode[] },
  { maxUnavailable, maxWaiting, awaitsCanary }: Limits & { awaitsCanary?: boolean },
): Moves<Waiting> {
  const ready = waiting.filter(({ isReady }) => isReady);
  // Ready nodes go first: they are cordoned, so their GPUs do nothing meanwhile.
  const turns = chooseTurns(
    [...ready, ...queue.filter(({ isBusy }) => !isBusy)],
    active,
    awaitsCanary ? 1 : maxUnavailable,
  );
  const busy = queue.filter(({ isBusy, isOverdue }) => isBusy && (maxWaiting > 0 || isOverdue));
  return { turns, ahead: busy.slice(0, Math.max(0, Math.max(maxWaiting, 1) - waiting.length)) };
}

/** Whether a busy node that becomes idle would change the plan. While idle ones are queued, it would not. */
export function needsIdleNodes(queue: readonly QueuedNode[]): boolean {
  return queue.some(({ isBusy }) => isBusy) && queue.every(({ isBusy, isCritical }) => isBusy || isCritical);
}

export type WaitMove =
  | { do: 'cordon' }
  | { do: 'wait'; wait: Wait }
  | { do: 'awaitTurn'; evictsJobs: boolean }
  | { do: 'end'; ending: NodeEnding }
  | { do: 'fail'; failure: RunFailure };

/** What becomes of a waiting node that stands so. */
export function planWait({ ending, wait, isHeld, isOverdue }: Standing, jobs: JobRules): WaitMove {
  if (ending) return { do: 'end', ending };
  if (!wait) return isHeld ? { do: 'awaitTurn', evictsJobs: false } : { do: 'cordon' };
  if (!isOverdue) return { do: 'wait', wait };
  const message = `Gave up after ${jobs.timeout} of waiting for ${wait.waitingFor}`;
  if (wait.waitReason !== 'Jobs' || jobs.onTimeout === 'skip')
    return { do: 'end', ending: { outcome: 'skipped', detail: message } };
  if (jobs.onTimeout === 'evict') return { do: 'awaitTurn', evictsJobs: true };
  return { do: 'fail', failure: { type: 'TimedOut', reason: 'JobsStillRun', message } };
}
