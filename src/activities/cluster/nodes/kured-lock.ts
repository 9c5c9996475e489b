// Holds kured off for a whole maintenance. kured has no mark for one node.
import { few } from '../../../contracts/text.js';
import type { Wait } from '../../../contracts/wait-reasons.js';
import { type DaemonSet, DaemonSets, nameOf, type Node, Nodes, uidOf } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { holdersOf, KURED_QUERY, planShare } from './kured.js';

/** A name that no node has is a manual lock, or that of a deleted node. It stops kured, and so need not stop Slipway. */
async function findRebooting({ kube }: Attempt, daemonSet: DaemonSet): Promise<Node[]> {
  const holders = holdersOf(daemonSet, kube.now());
  return holders.length > 0 ? kube.list({ kind: Nodes, keep: (node) => holders.includes(nameOf(node)) }) : [];
}

/** Returns the nodes that kured has taken, which keep a run from its share. */
function writeShare(attempt: Attempt, seen: DaemonSet, run: string, move: 'hold' | 'release'): Promise<Node[]> {
  const { kube, writer } = attempt;
  return writer.retryConflicts(async (isRetry) => {
    const live = isRetry ? (await kube.list(KURED_QUERY)).find((one) => uidOf(one) === uidOf(seen)) : seen;
    const annotations = live && planShare(live, run, move, kube.now());
    if (!live || !annotations) return [];
    const rebooting = move === 'hold' ? await findRebooting(attempt, live) : [];
    if (rebooting.length > 0) return rebooting;
    if (move === 'hold') {
      await attempt.requestCleanUp();
      // An attempt that has yet to hear of its cancel would take the lock again after the run's release.
      await attempt.checkpoint();
    }
    await writer.bookkeep('lock', (client) => client.patch(DaemonSets, live.metadata, { metadata: { annotations } }));
    return [];
  });
}

/** Takes or renews the share of the maintenance `run`. If kured holds the lock for a node, it says what to wait for. */
export async function holdKuredLock(attempt: Attempt, kured: DaemonSet[], run: string): Promise<Wait | undefined> {
  const rebooting = (await Promise.all(kured.map((one) => writeShare(attempt, one, run, 'hold')))).flat();
  if (rebooting.length === 0) return undefined;
  return { waitReason: 'OtherTool', waitingFor: `kured to finish its reboot on ${few(rebooting.map(nameOf))}` };
}

export async function releaseKuredLock(attempt: Attempt): Promise<void> {
  for (const one of await attempt.kube.list(KURED_QUERY))
    await writeShare(attempt, one, attempt.run.workflowId, 'release');
}
