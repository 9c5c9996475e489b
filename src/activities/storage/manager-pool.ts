import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { managerPoolOptions } from '../../contracts/storage.js';
import { nameOf } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { Ceph } from '../cluster/ceph/ceph.js';
import { reachOf, readLayout } from '../cluster/ceph/osd-safety.js';
import { countLiveOsds } from '../cluster/ceph/osd-survey.js';
import { CephBlockPools, requireRook, STORAGE_WORK } from '../cluster/ceph/rook.js';
import { defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { defineState } from '../runtime/saved-state.js';
import { belowMinSize, cappedLevel, growth, needsResize, resizePools, tooFewPlaces } from './replication.js';

/** The second is its name before Ceph 17. */
const NAMES = ['.mgr', 'device_health_metrics'];
const REPLICATED = 1;

/** Ceph resets min_size with the size, so a user's own is noted first. */
export const MANAGER_POOL_STATE = defineState('managerPool', z.object({ minSize: z.number().optional() }));

const standardMinSize = (size: number) => size - Math.floor(size / 2);

export const setManagerPoolReplication = defineActivity(
  inputOf({ ...managerPoolOptions, growth }),
  async (attempt, input) => {
    const { rook } = input;
    const [declared] = await Promise.all([
      attempt.kube.list({
        kind: CephBlockPools,
        namespace: rook.namespace,
        optional: true,
        keep: ({ spec }) => NAMES.includes(spec.name ?? ''),
      }),
      requireRook(attempt.kube, rook),
    ]);
    // Rook would undo a direct change of a pool that it has a resource for.
    if (declared[0]) {
      await resizePools(attempt, CephBlockPools, declared[0], {
        ...input,
        live: input.growth ? undefined : await countLiveOsds(attempt.kube, rook),
      });
      return { summary: `The manager pool follows the CephBlockPool ${nameOf(declared[0])}` };
    }

    const ceph = await Ceph.open(attempt.kube, rook);
    const find = async () =>
      (await ceph.map()).pools.find(({ pool_name, type }) => NAMES.includes(pool_name) && type === REPLICATED);
    const owed = attempt.state.get(MANAGER_POOL_STATE, {});
    async function survey() {
      const pool = await find();
      if (!pool || pool.size >= input.level) return { pool, level: input.level };
      const layout = await readLayout(ceph);
      const isLive = (id: number) => layout.osds.some((osd) => osd.osd === id && osd.up && osd.in);
      const room = reachOf(layout, pool)?.places(isLive) ?? input.level;
      if (!input.growth && room < input.level) throw tooFewPlaces(pool.pool_name, room, input.level);
      return { pool, level: cappedLevel(input, pool.size, room) };
    }
    const { pool, level } = await readUnderLock(
      attempt,
      STORAGE_WORK,
      survey,
      (found) =>
        found.pool !== undefined &&
        (needsResize(found.pool.size, { ...input, level: found.level }) || Boolean(owed.minSize)),
    );
    if (!pool) return { summary: 'Ceph has no manager pool yet', skipped: true };

    const { pool_name: name, size, min_size: minSize } = pool;
    const subject = { kind: 'CephPool', name };
    const resizes = needsResize(size, { ...input, level });
    if (!resizes && !owed.minSize) {
      attempt.report.unchanged(subject);
      return { summary: `${name} has a size of ${size}` };
    }
    if (resizes && minSize !== standardMinSize(size)) owed.minSize = minSize;
    if (resizes && (owed.minSize ?? 0) > level) throw belowMinSize(name, minSize, level);

    const detail = `ceph osd pool set ${name} size ${level}`;
    async function resize(client: KubeWriter): Promise<void> {
      const set = (...words: (string | number)[]) =>
        ceph.change(client, 'osd', 'pool', 'set', name, ...words.map(String));
      if (resizes) await set('size', level, ...(level === 1 ? ['--yes-i-really-mean-it'] : []));
      if (owed.minSize) await set('min_size', owed.minSize);
    }
    await attempt.writer.perform({ action: 'configured', ...subject, detail }, resize, {
      inDryRun: { detail: `would run ${detail}` },
    });
    if (attempt.dryRun) return { summary: `${name} would have a size of ${level}` };
    if ((await find())?.size !== level)
      throw new Failure('Conflict', 'Reverted', `Ceph did not keep the size ${level} for ${name}`, {
        retry: 'briefly',
      });
    return { summary: `${name} has a size of ${level}` };
  },
);
