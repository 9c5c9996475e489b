// Which nodes of the queue a maintenance cordons before their turn. Pure.
import { gpusInLimits } from '../cluster/gpus/holders.js';
import { nodeOf } from '../cluster/workloads/jobs.js';
import { LeavingGroups } from '../cluster/workloads/services.js';
import { type BusyNode, isAboutToLeave, Outlook } from './outlook.js';

/** The nodes that have no job, but need a cordon first: for Slurm's drain, or so that their replica does not start there again. */
function chooseForTurns(queue: readonly BusyNode[], leaving: LeavingGroups, freeTurns: number): string[] {
  const chosen = new Set<BusyNode>();
  const candidates = queue.filter(isAboutToLeave);
  for (const node of candidates) if (chosen.size < freeTurns && leaving.tryAdd(node.replicas)) chosen.add(node);
  // The nodes of one group go together.
  for (const node of candidates)
    if (node.replicas.some((one) => leaving.has(one)) && leaving.tryAdd(node.replicas)) chosen.add(node);
  return [...chosen].map(({ name }) => name);
}

/** Jobs younger than this are taken to be alike. */
const YOUNG_MS = 5 * 60_000;

/** The share of a node's GPUs that would be idle while it waits. One job that fills the node leaves none idle. */
function idleShareOf({ name, jobs, gpus }: BusyNode): number {
  const held = jobs.map(({ pods }) =>
    pods.reduce((sum, pod) => sum + (nodeOf(pod) === name ? gpusInLimits(pod) : 0), 0),
  );
  const used = held.reduce((sum, count) => sum + count, 0);
  // Each of n jobs outlasts all the others with a chance of 1 in n.
  return gpus > 0 && jobs.length > 0 ? Math.max(0, 1 - used / jobs.length / gpus) : 0;
}

/** The first `count` sets of busy nodes to cordon, the cheapest first. The nodes of one job are one set. */
function chooseToWait(queue: readonly BusyNode[], count: number): string[][] {
  if (count <= 0) return [];
  const ranked = queue
    .filter((node) => !isAboutToLeave(node))
    .map((node) => {
      const longest = Math.max(YOUNG_MS, ...node.jobs.map(({ remainingMs }) => remainingMs));
      const mayNeverEnd = node.isBlocked || longest === Infinity;
      return { node, rank: [Number(mayNeverEnd), idleShareOf(node), Math.floor(Math.log2(longest / YOUNG_MS))] };
    })
    .sort((a, b) => a.rank.map((one, index) => one - (b.rank[index] ?? 0)).find(Boolean) ?? 0);
  const left = new Set(queue.map(({ name }) => name));
  const sets: string[][] = [];
  for (const { node } of ranked) {
    if (sets.length >= count) break;
    if (!left.has(node.name)) continue;
    const [widest] = node.jobs.toSorted((a, b) => b.nodes.length - a.nodes.length);
    sets.push([node.name, ...(widest?.nodes ?? [])].filter((name) => left.delete(name)));
  }
  return sets;
}

/** The nodes to cordon now, whatever `maxWaiting` says, and the waiting ones that must make room for them. */
export function planTurns(outlook: Outlook): { cordon: string[]; release: string[] } {
  const { queue, waiting, next, leaving, freeTurns } = outlook;
  const { mayStart, isWindowClosed, maxWaiting, isRepair } = outlook.input;
  if (!mayStart) {
    // Outside the window, a cordon is worth keeping only while a job runs there.
    const unused = [...waiting].filter(
      ([{ wait }, { jobs, isBlocked }]) => wait && !isBlocked && jobs.every((job) => job.isService || job.awaitsCordon),
    );
    return { cordon: [], release: isWindowClosed && !isRepair ? unused.map(([{ name }]) => name) : [] };
  }
  const doomed = queue.filter((node) => outlook.hasDoomedPods(node)).map(({ name }) => name);
  const others = queue.filter((node) => !outlook.hasDoomedPods(node));
  // Only one job at a time exceeds maxWaiting.
  const releasable = [...waiting].filter(
    ([node, busy]) => node.wait && !next.has(busy) && !outlook.mustStayCordoned(node),
  );
  const release = doomed.length > 1 && !isRepair ? releasable.slice(maxWaiting).map(([{ name }]) => name) : [];
  return { cordon: [...doomed, ...chooseForTurns(others, leaving, freeTurns)], release };
}

/** The sets of nodes to cordon when `maxWaiting` leaves room. There are enough for the nodes that now get their turns. */
export function planWaits({ input, queue, next }: Outlook): string[][] {
  const { maxUnavailable, maxWaiting, waiting, overdue } = input;
  // More free nodes than the turns can take would only sit idle.
  if (waiting.filter(({ isReady }) => isReady).length > maxUnavailable) return [];
  const candidates = maxWaiting > 0 ? queue : queue.filter(({ name }) => overdue.includes(name));
  return chooseToWait(candidates, Math.max(maxWaiting, 1) - waiting.length + next.size);
}
