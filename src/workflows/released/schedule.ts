// Which nodes move next. Pure: maintenance.ts starts and signals their runs.

export interface QueuedNode {
  name: string;
  /** When it was last seen, it ran a job, or another tool or run was at work on it. */
  isBusy?: boolean | undefined;
  /** It runs the control plane, etcd or Ceph. */
  isCritical?: boolean | undefined;
  /** With `maxWaiting: 0`, its jobs have had their time in the queue, and only `onTimeout` is left to apply. */
  isOverdue?: boolean | undefined;
}

export interface StartedNode extends Omit<QueuedNode, 'isBusy'> {
  /** It waits for its jobs, it waits for its turn, or it is in drain, action or proof. */
  stage: 'waiting' | 'ready' | 'active';
}

export interface Limits {
  maxUnavailable: number;
  maxWaiting: number;
}

export interface Moves<Started> {
  /** Ready nodes whose turn it is. */
  turns: Started[];
  /** Idle nodes that start with their turn. */
  idle: QueuedNode[];
  /** Busy nodes to cordon ahead of their turn. */
  busy: QueuedNode[];
}

/** A critical node goes alone, so it goes when no other node can. */
function chooseTurns<T extends QueuedNode>(candidates: T[], active: readonly StartedNode[], limit: number): T[] {
  if (active.some(({ isCritical }) => isCritical)) return [];
  const ordinary = candidates.filter(({ isCritical }) => !isCritical);
  if (ordinary.length + active.length === 0) return candidates.slice(0, 1);
  return ordinary.slice(0, Math.max(0, limit - active.length));
}

export function planMoves<Started extends StartedNode>(
  queue: readonly QueuedNode[],
  started: readonly Started[],
  { maxUnavailable, maxWaiting }: Limits,
): Moves<Started> {
  const active = started.filter(({ stage }) => stage === 'active');
  const ready = started.filter(({ stage }) => stage === 'ready');
  const idle = queue.filter(({ isBusy }) => !isBusy);
  // Ready nodes go first: they are cordoned, so their GPUs do nothing meanwhile.
  const chosen = new Set(chooseTurns<QueuedNode>([...ready, ...idle], active, maxUnavailable));
  const turns = ready.filter((node) => chosen.has(node));
  const waiting = started.length - active.length - turns.length;
  const busy = queue.filter(({ isBusy, isOverdue }) => isBusy && (maxWaiting > 0 || isOverdue));
  return {
    turns,
    idle: idle.filter((node) => chosen.has(node)),
    busy: busy.slice(0, Math.max(0, Math.max(maxWaiting, 1) - waiting)),
  };
}

/** Whether to look for busy nodes that have become idle. While idle ones are queued, that would change nothing. */
export function needsIdleNodes(queue: readonly QueuedNode[]): boolean {
  return queue.some(({ isBusy }) => isBusy) && queue.every(({ isBusy, isCritical }) => isBusy || isCritical);
}
