import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { choosePools, type Rook, setReplicationOptions } from '../../contracts/storage.js';
import { few, plural } from '../../contracts/text.js';
import { fullName, type Kind, nameOf } from '../../kube/objects.js';
import { countLiveOsds } from '../cluster/ceph/osd-survey.js';
import {
  CephBlockPools,
  CephFilesystems,
  CephObjectStores,
  editSpec,
  type PoolOwner,
  type PoolSpec,
  requireRook,
  type SpecEdit,
} from '../cluster/ceph/rook.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';

/** From `reconcileStorage`, whose level counts hosts. A pool grows only as far as its rule has live places. It was asked to reach `floor`. */
export const growth = z.strictObject({ places: z.record(z.string(), z.int()), floor: z.int() }).optional();

export interface Sizing {
  level: number;
  allowLowering?: boolean | undefined;
  growth?: z.infer<typeof growth>;
  /** No pool grows beyond this. */
  live?: { hosts: number; osds: number } | undefined;
}

/** The size that a pool is to get, where its rule has room for this many copies. */
export function cappedLevel({ level, growth }: Sizing, size: number, room: number): number {
  return growth ? Math.min(level, Math.max(size, room)) : level;
}

export const needsResize = (size: number, { level, allowLowering }: Sizing) =>
  size < level || (size > level && Boolean(allowLowering));

export function belowMinSize(pool: string, minSize: number, level: number): Failure {
  const message = `${pool} has min_size ${minSize}, so a size of ${level} would stop its I/O. Lower min_size first`;
  return new Failure('Unsafe', 'BelowMinSize', message);
}

export function tooFewPlaces(pool: string, room: number, level: number): Failure {
  const message = `The live OSDs can hold ${plural(room, 'replica')} of ${pool}, so a size of ${level} could stop its I/O. Add storage nodes, or lower the level`;
  return new Failure('Unsafe', 'TooFewHosts', message);
}

/** Plans every pool of one resource. The API server accepts a size on an erasure-coded pool, but Rook then fails. */
export function planReplication(
  { metadata, spec }: PoolOwner,
  sizing: Sizing,
): { edit: SpecEdit; erasureCoded: string[]; isBelowFloor: boolean } {
  const found = { raised: [] as string[], erasureCoded: [] as string[], replicated: 0, isBelowFloor: false };
  function resize(pool: PoolSpec | undefined, field: string): PoolSpec | undefined {
    const size = pool?.replicated?.size;
    if (pool?.erasureCoded?.dataChunks || pool?.erasureCoded?.codingChunks) {
      found.erasureCoded.push(field);
      return undefined;
    }
    if (!size) return undefined;
    found.replicated++;
    const places = sizing.growth?.places[`${pool.failureDomain ?? 'host'}/${pool.deviceClass ?? ''}`] ?? 0;
    const level = cappedLevel(sizing, size, places * (pool.replicated?.replicasPerFailureDomain ?? 1));
    found.isBelowFloor ||= Math.max(size, level) < (sizing.growth?.floor ?? 0);
    if (!needsResize(size, { ...sizing, level })) return undefined;
    const unit = pool.failureDomain === 'osd' ? 'osds' : 'hosts';
    const room = sizing.live && sizing.live[unit] * (pool.replicated?.replicasPerFailureDomain ?? 1);
    if (room !== undefined && level > Math.max(size, room))
      throw tooFewPlaces(`${field} of ${fullName(metadata)}`, room, level);
    const minSize = Number(pool.parameters?.min_size);
    if (level < size && minSize > level) throw belowMinSize(`${field} of ${fullName(metadata)}`, minSize, level);
    found.raised.push(`${field} from ${size} to ${level}`);
    return { replicated: { ...pool.replicated, size: level, ...(level === 1 && { requireSafeReplicaSize: false }) } };
  }

  const own = resize(spec, 'the pool');
  const single = {
    metadataPool: resize(spec.metadataPool, 'metadataPool'),
    dataPool: resize(spec.dataPool, 'dataPool'),
  };
  const listed = spec.dataPools?.map((pool, index) => resize(pool, `dataPools[${index}]`));
  // A merge patch replaces a list whole.
  const dataPools = listed?.some(Boolean)
    ? spec.dataPools?.map((pool, index) => ({ ...pool, ...listed[index] }))
    : undefined;
  const { raised, erasureCoded, replicated, isBelowFloor } = found;
  if (raised.length > 0)
    return {
      erasureCoded,
      isBelowFloor,
      edit: { spec: { ...own, ...single, dataPools }, detail: `resize ${raised.join(', ')}` },
    };
  const why = erasureCoded.length > 0 ? 'it is erasure-coded' : 'it has no replicated pool of its own';
  return { erasureCoded, isBelowFloor, edit: replicated === 0 ? { skipped: why } : undefined };
}

export function resizePools(
  attempt: Attempt,
  kind: Kind<PoolOwner>,
  first: PoolOwner,
  { rook, ...sizing }: Sizing & { rook: Rook },
): Promise<SpecEdit> {
  let listed: PoolOwner | undefined = first;
  async function read(): Promise<PoolOwner> {
    // A purge may have held the lock.
    if (!listed) sizing.live = await countLiveOsds(attempt.kube, rook);
    const live = listed ?? (await attempt.kube.findOptional(kind, first.metadata));
    listed = undefined;
    if (live) return live;
    throw new Failure('Conflict', 'Deleted', `Someone deleted the ${kind.kind} ${fullName(first.metadata)}`, {
      retry: 'briefly',
    });
  }
  return editSpec(attempt, kind, read, (live) => {
    const { edit, erasureCoded } = planReplication(live, sizing);
    if (edit && 'spec' in edit && erasureCoded.length > 0)
      return { ...edit, detail: `${edit.detail}; ${erasureCoded.join(', ')} is erasure-coded and stays` };
    return edit;
  });
}

export const setReplication = defineActivity(inputOf({ ...setReplicationOptions, growth }), async (attempt, given) => {
  const input = { ...given, live: given.growth ? undefined : await countLiveOsds(attempt.kube, given.rook) };
  const { namespace } = input.rook;
  const { blockPools, filesystems, objectStores } = choosePools(input);
  const kinds = [
    [CephBlockPools, blockPools],
    [CephFilesystems, filesystems],
    [CephObjectStores, objectStores],
  ] as const;
  const wanted = kinds.flatMap(([kind, names]) => [...new Set(names)].map((name) => ({ kind, name })));
  const [found] = await Promise.all([
    Promise.all(
      wanted.map(async (one) => ({
        ...one,
        live: await attempt.kube.findOptional(one.kind, { namespace, name: one.name }),
      })),
    ),
    requireRook(attempt.kube, input.rook),
  ]);
  // A plan that must be refused stops the others before their writes.
  const short = found.filter(({ live }) => live && planReplication(live, input).isBelowFloor).map(({ name }) => name);
  if (short.length > 0) attempt.gaps.undone(`Too few live OSD hosts to raise ${few(short)} to minReplication`);

  let sized = 0;
  for (const { kind, name, live } of found) {
    const edit = live ? await resizePools(attempt, kind, live, input) : { skipped: 'it does not exist' };
    if (!live) attempt.report.skipped({ kind: kind.kind, namespace, name }, 'it does not exist');
    if (!edit || 'spec' in edit) sized++;
  }
  if (found.length > 0 && !found.some(({ live }) => live)) {
    const others = await Promise.all(kinds.map(([kind]) => attempt.kube.list({ kind, namespace, optional: true })));
    const names = others.flat().map(nameOf);
    if (names.length > 0) {
      const missed = `No pool's size was set. Name ${few(names, 6)} in blockPools, filesystems or objectStores`;
      attempt.report.warn(missed);
      return { summary: `None of the named resources in ${namespace} exists`, skipped: true, attention: [missed] };
    }
  }
  if (sized === 0)
    return { summary: `None of the named resources in ${namespace} has a replicated pool`, skipped: true };
  const size = input.allowLowering ? input.level : `at least ${input.level}`;
  return {
    summary: `The pools of ${plural(sized, 'resource')} ${attempt.dryRun ? 'would ask' : 'ask'} for a size of ${size}${input.growth ? ', where their failure domains allow it' : ''}`,
  };
});
