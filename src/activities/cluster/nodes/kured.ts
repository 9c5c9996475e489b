// kured's lock, which is an annotation of its DaemonSet. Pure.
// With --concurrency 1, kured reads the value as one entry. Above that, it reads only the list `locks`, and goes on if
// that is shorter than its concurrency. Slipway writes a value that is both.
import { z } from 'zod';
import { parseJson } from '../../../common/json.js';
import { type DaemonSet, DaemonSets, nameOf } from '../../../kube/objects.js';
import { TIMINGS } from '../../runtime/timings.js';
import { podSpecOf } from '../workloads/daemon-sets.js';

const STANDARD_KEY = 'weave.works/kured-node-lock';
/** No node can have this name. A node's kured would take an entry with the node's name for its own, and reboot. */
const OWN_ID = 'slipway.dev/maintenance';
/** For a concurrency that the DaemonSet does not show, such as one from a ConfigMap. */
const LEAST_ENTRIES = 32;
const NS_PER_MS = 1e6;

/** `TTL` is in nanoseconds, and 0 is for ever. */
const entry = z.looseObject({
  nodeID: z.string().optional(),
  created: z.string().optional(),
  TTL: z.number().optional(),
});
const lockValue = entry.extend({
  maxOwners: z.number().optional(),
  locks: z.array(entry).nullish(),
  /** When each of Slipway's runs last renewed its share, by workflow id. kured ignores the field. */
  slipway: z.record(z.string(), z.string()).optional(),
  /** Others' entries that expire. kured takes the place of any entry that has, so it must not see these meanwhile. */
  setAside: z.object({ single: entry.optional(), listed: z.array(entry) }).optional(),
});

type Entry = z.infer<typeof entry>;

function isKured(daemonSet: DaemonSet): boolean {
  const runsKured = podSpecOf(daemonSet).containers.some(({ image = '' }) => /(^|\/)kured([:@]|$)/.test(image));
  return runsKured || nameOf(daemonSet) === 'kured' || STANDARD_KEY in (daemonSet.metadata.annotations ?? {});
}

export const KURED_QUERY = { kind: DaemonSets, keep: isKured };

function settingOf(daemonSet: DaemonSet, flag: string): string | undefined {
  const { containers } = podSpecOf(daemonSet);
  const words = containers.flatMap(({ command = [], args = [] }) => [...command, ...args]).join(' ');
  const variable = `KURED_${flag.toUpperCase().replaceAll('-', '_')}`;
  const given = new RegExp(`--${flag}[= ]([\\w./-]+)`).exec(words)?.[1];
  return given ?? containers.flatMap(({ env = [] }) => env).find(({ name }) => name === variable)?.value;
}

const keyOf = (daemonSet: DaemonSet) => settingOf(daemonSet, 'lock-annotation') ?? STANDARD_KEY;

/** What has not expired. Nothing for a value that is no lock: kured cannot read that either, and so stands still. */
function readLock(daemonSet: DaemonSet, now: number) {
  const value = lockValue.safeParse(parseJson(daemonSet.metadata.annotations?.[keyOf(daemonSet)] ?? '{}')).data;
  if (!value) return undefined;
  const { maxOwners, locks, slipway = {}, setAside, ...single } = value;
  const isOthers = ({ nodeID, created = '', TTL = 0 }: Entry) =>
    nodeID !== undefined && nodeID !== OWN_ID && !(TTL > 0 && now >= Date.parse(created) + TTL / NS_PER_MS);
  return {
    single: [single, setAside?.single ?? {}].find(isOthers),
    listed: [...(locks ?? []), ...(setAside?.listed ?? [])].filter(isOthers),
    shares: Object.entries(slipway).filter(([, renewed]) => now < Date.parse(renewed) + TIMINGS.kuredLockMs),
  };
}

/** The other holders: the nodes that kured has taken, and the words of a manual lock. */
export function holdersOf(daemonSet: DaemonSet, now: number): string[] {
  const { single, listed = [] } = readLock(daemonSet, now) ?? {};
  return [single, ...listed].flatMap((one) => one?.nodeID ?? []);
}

/** How long a run's share may go without a renewal. */
export function renewalInMs(daemonSet: DaemonSet, run: string, now: number): number {
  const lock = readLock(daemonSet, now);
  if (!lock) return Infinity;
  const [, renewed] = lock.shares.find(([id]) => id === run) ?? [];
  return renewed ? Math.max(0, Date.parse(renewed) + TIMINGS.kuredLockMs / 3 - now) : 0;
}

function toSharedLock(
  { single, listed }: { single: Entry | undefined; listed: Entry[] },
  own: Entry,
  concurrency: number,
) {
  const expires = (one: Entry | undefined) => Boolean(one?.TTL);
  const setAside = { single: expires(single) ? single : undefined, listed: listed.filter(expires) };
  return {
    ...(single && !expires(single) ? single : own),
    maxOwners: concurrency,
    locks: [...listed.filter((one) => !expires(one)), ...Array<Entry>(Math.max(LEAST_ENTRIES, concurrency)).fill(own)],
    ...([single, ...listed].some(expires) && { setAside }),
  };
}

/** The annotations that add, renew or remove a run's share. A manual lock stays as it is. Nothing if no write is needed. */
export function planShare(daemonSet: DaemonSet, run: string, move: 'hold' | 'release', now: number) {
  const lock = readLock(daemonSet, now);
  const isAsWanted = move === 'hold' ? renewalInMs(daemonSet, run, now) > 0 : !lock?.shares.some(([id]) => id === run);
  if (!lock || isAsWanted) return undefined;
  const shares = lock.shares.filter(([id]) => id !== run);
  if (move === 'hold') shares.push([run, new Date(now).toISOString()]);
  return toAnnotations(daemonSet, { ...lock, shares });
}

/** The runs whose shares have not expired. */
export const sharersOf = (daemonSet: DaemonSet, now: number) =>
  readLock(daemonSet, now)?.shares.map(([id]) => id) ?? [];

/** The annotations that leave only others' entries. Nothing if Slipway has none there. */
export function planNoShares(daemonSet: DaemonSet, now: number) {
  const lock = readLock(daemonSet, now);
  const hasOurs = parseJson(daemonSet.metadata.annotations?.[keyOf(daemonSet)] ?? '')?.slipway !== undefined;
  return lock && hasOurs ? toAnnotations(daemonSet, { ...lock, shares: [] }) : undefined;
}

function toAnnotations(daemonSet: DaemonSet, lock: NonNullable<ReturnType<typeof readLock>>) {
  const { single, listed, shares } = lock;
  const concurrency = Number(settingOf(daemonSet, 'concurrency')) || 1;
  const created = shares
    .map(([, renewed]) => renewed)
    .sort()
    .at(-1);
  const value = created
    ? toSharedLock(lock, { nodeID: OWN_ID, created, TTL: TIMINGS.kuredLockMs * NS_PER_MS }, concurrency)
    : { ...single, ...(listed.length > 0 && { maxOwners: concurrency, locks: listed }) };
  const whole = { ...value, ...(created && { slipway: Object.fromEntries(shares) }) };
  return { [keyOf(daemonSet)]: Object.keys(whole).length > 0 ? JSON.stringify(whole) : null };
}
