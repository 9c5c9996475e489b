// What a maintenance does next with each node. Pure.
import { toMs } from '../../contracts/duration.js';
import type { JobRules, Limits, NodeEnding, Standing } from '../../contracts/maintenance.js';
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

export interface Moves<Waiting> {
  /** The nodes whose turn it is. */
  turns: (Waiting | QueuedNode)[];
  /** The next nodes to cordon before their turn. */
  ahead: QueuedNode[];
}

/** A critical node goes alone, so it goes when no other node can. */
function chooseTurns<T extends QueuedNode>(candidates: T[], active: readonly QueuedNode[], limit: number): T[] {
  if (active.some(({ isCritical }) => isCritical)) return [];
  const ordinary = candidates.filter(({ isCritical }) => !isCritical);
  if (ordinary.length + active.length === 0) return candidates.slice(0, 1);
  return ordinary.slice(0, Math.max(0, limit - active.length));
}

interface Lists<Waiting> {
  queue: QueuedNode[];
  waiting: Waiting[];
  active: QueuedNode[];
}

type Pace = Limits & { awaitsCanary?: boolean };

const turnsOf = ({ maxUnavailable, awaitsCanary }: Pace) => (awaitsCanary ? 1 : maxUnavailable);

/** The turns that neither a running node nor an idle one takes. */
export function countFreeTurns({ queue, active }: Lists<unknown>, pace: Pace): number {
  if (active.some(({ isCritical }) => isCritical)) return 0;
  return Math.max(0, turnsOf(pace) - active.length - queue.filter(({ isBusy }) => !isBusy).length);
}

/** `sets` are the watch's choice of busy nodes, in its order. The last set to be cordoned may exceed `maxWaiting`. */
export function planMoves<Waiting extends WaitingNode>(
  { queue, waiting, active }: Lists<Waiting>,
  pace: Pace,
  sets: readonly string[][],
): Moves<Waiting> {
  const ready = waiting.filter(({ isReady }) => isReady);
  // Ready nodes go first: they are cordoned, so their GPUs do nothing meanwhile.
  const turns = chooseTurns([...ready, ...queue.filter(({ isBusy }) => !isBusy)], active, turnsOf(pace));
  const room = Math.max(pace.maxWaiting, 1) - waiting.length;
  if (room <= 0 || sets.length === 0) return { turns, ahead: [] };
  const busy = new Map(queue.flatMap((node) => (node.isBusy ? [[node.name, node]] : [])));
  const ahead: QueuedNode[] = [];
  for (const set of sets) if (ahead.length < room) ahead.push(...set.flatMap((name) => busy.get(name) ?? []));
  return { turns, ahead };
}

/** Whether a busy node that becomes idle would change the plan. While idle ones are queued, it would not. */
export function needsIdleNodes(queue: readonly QueuedNode[]): boolean {
  return queue.some(({ isBusy }) => isBusy) && queue.every(({ isBusy, isCritical }) => isBusy || isCritical);
}

export type WaitMove =
  | { do: 'cordon' }
  | { do: 'wait'; wait: Wait; liftsCordon: boolean }
  | { do: 'awaitTurn' }
  | { do: 'end'; ending: NodeEnding }
  | { do: 'fail'; failure: RunFailure };

/** What becomes of a waiting node that stands so. Under `evict`, only a node whose jobs may not be evicted is overdue. */
export function planWait(
  { ending, wait, isHeld = false, isOverdue, starves = false }: Standing,
  jobs: JobRules,
  waited = jobs.timeout,
): WaitMove {
  if (ending) return { do: 'end', ending };
  if (!wait) return isHeld ? { do: 'awaitTurn' } : { do: 'cordon' };
  if (!isOverdue) return { do: 'wait', wait, liftsCordon: starves && isHeld };
  const message = `Gave up after ${waited} of waiting for ${wait.waitingFor}`;
  if (wait.waitReason !== 'Jobs' || jobs.onTimeout !== 'fail')
    return { do: 'end', ending: { outcome: 'skipped', detail: message } };
  return { do: 'fail', failure: { type: 'TimedOut', reason: 'JobsStillRun', message } };
}

/** When a wait that begins now has had its time. Jobs run for as long as the deadline allows. */
export function timeUpAt(
  { finishAt = 0 }: { finishAt?: number | undefined },
  { timeout }: JobRules,
  now: number,
): number {
  return Math.max(finishAt, now + toMs(timeout));
}
