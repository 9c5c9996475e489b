import { z } from 'zod';
import { storageStep } from '../../contracts/storage.js';
import { editCephCluster, isAtLeast, requireRook } from '../cluster/ceph/rook.js';
import { defineActivity, inputOf } from '../ops/activity.js';

const input = inputOf({ ...storageStep, osdHosts: z.int().min(0) });

/** A count is never lowered. Where none is set, Rook runs `standard`. */
function defineCount(
  daemon: 'mon' | 'mgr',
  standard: number,
  wantedFor: (osdHosts: number) => number,
  sinceMinor: number,
) {
  return defineActivity(input, async (attempt, { rook, osdHosts }) => {
    const version = await requireRook(attempt.kube, rook);
    const wanted = wantedFor(osdHosts);
    let count = wanted;
    const edit = await editCephCluster(attempt, rook, ({ spec }) => {
      count = spec[daemon]?.count || standard;
      if (count >= wanted) return undefined;
      if (!isAtLeast(version, 1, sinceMinor))
        return { skipped: `${daemon}.count needs Rook 1.${sinceMinor}, and rook.version is ${version}` };
      const detail = `raise ${daemon}.count from ${count} to ${wanted}`;
      count = wanted;
      return { spec: { [daemon]: { count } }, detail };
    });
    if (edit && 'skipped' in edit) return { count, summary: edit.skipped, skipped: true };
    return { count, summary: `${daemon}.count ${attempt.dryRun && edit ? 'would be' : 'is'} ${count}` };
  });
}

export const reconcileMonCount = defineCount('mon', 3, (osdHosts) => (osdHosts < 3 ? 1 : 3), 4);
export const reconcileMgrCount = defineCount('mgr', 1, (osdHosts) => (osdHosts < 2 ? 1 : 2), 9);
