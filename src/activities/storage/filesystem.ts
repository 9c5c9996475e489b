import { z } from 'zod';
import { filesystemOptions } from '../../contracts/storage.js';
import { few, plural } from '../../contracts/text.js';
import { Ceph } from '../cluster/ceph/ceph.js';
import { requireRook } from '../cluster/ceph/rook.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { waitUntil } from '../runtime/wait.js';

const input = inputOf(filesystemOptions);

const daemon = z.object({ name: z.string(), rank: z.int(), state: z.string(), laggy_since: z.string().optional() });
const mdsMap = z.object({
  fs_name: z.string(),
  max_mds: z.int(),
  in: z.array(z.int()),
  damaged: z.array(z.int()).default([]),
  info: z.record(z.string(), daemon),
});
const fsDump = z.object({ filesystems: z.array(z.object({ mdsmap: mdsMap })) });

/** A standby is no proof of health, and its absence no fault. */
export function judgeFilesystem(
  { filesystems }: z.infer<typeof fsDump>,
  name: string,
): { activeRanks: number; problem?: string } {
  const maps = filesystems.map(({ mdsmap }) => mdsmap);
  const map = maps.find(({ fs_name }) => fs_name === name);
  if (!map)
    return {
      activeRanks: 0,
      problem: `Ceph has no filesystem of that name, only: ${few(maps.map(({ fs_name }) => fs_name)) || 'none'}`,
    };
  const ranks = [...new Set([...Array(Math.max(1, map.max_mds)).keys(), ...map.in])];
  const problems = ranks.flatMap((rank) => {
    const holder = Object.values(map.info).find((one) => one.rank === rank && one.state !== 'up:standby-replay');
    if (!holder) return `rank ${rank} ${map.damaged.includes(rank) ? 'is damaged' : 'has no daemon'}`;
    if (holder.laggy_since) return `rank ${rank} is laggy`;
    return holder.state === 'up:active' ? [] : `rank ${rank} is ${holder.state}`;
  });
  return { activeRanks: ranks.length - problems.length, ...(problems.length > 0 && { problem: few(problems) }) };
}

async function look({ kube }: Attempt, { rook, name }: z.infer<typeof input>) {
  const { activeRanks, problem } = judgeFilesystem(
    await (await Ceph.open(kube, rook)).read(fsDump, 'fs', 'dump'),
    name,
  );
  return { healthy: !problem, activeRanks, summary: `${name}: ${problem ?? plural(activeRanks, 'active rank')}` };
}

export const cephFilesystemOk = defineActivity(input, async (attempt, options) => {
  await requireRook(attempt.kube, options.rook);
  return look(attempt, options);
});

export const waitForCephFilesystem = defineActivity(input, async (attempt, options) => {
  await requireRook(attempt.kube, options.rook);
  return waitUntil(attempt, {}, async () => {
    const { healthy, ...found } = await look(attempt, options);
    const advice = 'Check its rook-ceph-mds pods, and "ceph fs status"';
    return healthy
      ? { done: found }
      : { waitReason: 'Ceph', waitingFor: `the filesystem ${found.summary}`, advice, pollMs: 1000 };
  });
});
