// What the parent's watch tells the parent, and when. Pure: watch.ts observes and acts.
import type { Standing } from '../../contracts/maintenance.js';
import { few } from '../../contracts/text.js';
import { describeJobs, type Job } from '../cluster/workloads/jobs.js';
import { toEvicted } from '../cluster/workloads/workloads.js';
import { isAboutToLeave, Outlook, type Snapshot, type Waiting } from './outlook.js';
import { planTurns, planWaits } from './plan-cordons.js';
import { type Eviction, EvictionPlan } from './plan-evictions.js';
import { standingsIn } from './waiting.js';
import type { WatchInput } from './watch-input.js';

/** Jobs age with no change in the cluster, so the plan is made again: ten times in a turn, within these bounds. */
const [SHORTEST_PAUSE_MS, LONGEST_PAUSE_MS] = [250, 60_000];
/** A new estimate is worth a new watch if it differs by a quarter of the time that is left, and by this much. */
const ESTIMATE_STEP_MS = 15 * 60_000;

const describeAny = (jobs: Job[]) => (jobs.length > 0 ? describeJobs(jobs) : undefined);

const needsMove = (
  { wait, isOverdue = false, isHeld = false, starves = false }: Standing,
  before: Waiting | undefined,
) => isOverdue || (starves && isHeld) || wait?.waitReason !== before?.wait?.waitReason;

const hasNewWords = ({ wait, jobs = [] }: Standing, before: Waiting | undefined) =>
  wait?.waitingFor !== before?.wait?.waitingFor || jobs.some((key) => !before?.jobs?.includes(key));

function toWarning(evictions: Eviction[], now: number) {
  if (evictions.length === 0) return undefined;
  const first = evictions.reduce((earliest, { at }) => Math.min(earliest, at), Infinity);
  return {
    jobs: few(
      evictions.map(({ job }) => job.name),
      10,
    ),
    at: Math.max(now, first),
  };
}

/** When the plan may change with no change in the cluster. */
function changesAt({ input: { deadline, waiting, queueUntil = Infinity }, workloads, now }: Outlook): number {
  const pauseMs = Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, (deadline?.turnMs ?? Infinity) / 10));
  return Math.min(
    now + pauseMs,
    now + workloads.changesInMs,
    queueUntil,
    ...waiting.flatMap(({ until }) => (until > now ? until : [])),
  );
}

export function decideWatch(input: WatchInput, snapshot: Snapshot) {
  const { waiting, last, deadline, mayStart, maxWaiting, mostWaiting, queueUntil = Infinity } = input;
  const { now, workloads } = snapshot;
  const outlook = new Outlook(input, snapshot);
  const { freed, taken } = outlook.changed;
  const evictions = new EvictionPlan(outlook);
  const due = evictions.due();
  const { cordon, release } = planTurns(outlook);
  const ahead = planWaits(outlook);
  // More cordons free nodes sooner, and keep an evicted job from starting again on an unfinished node.
  const waitsMore = mostWaiting > maxWaiting && deadline?.isMeasured === true && evictions.isPressed;

  const warned = new Set(input.warned);
  const planned = new Map(
    [...evictions.coming(), ...due.map((job) => ({ job, at: now }))].map((one) => [one.job, one]),
  );
  const toWarn = [...planned.values()].filter(({ job }) => !warned.has(job.key));
  const before = new Map(waiting.map((node) => [node.name, node]));
  const standings = standingsIn(outlook).filter((one) =>
    [needsMove, hasNewWords].some((test) => test(one, before.get(one.name))),
  );
  const { freeAt, late } = evictions.forecast();
  const forecast = {
    /** Whether the end of a turn may change the plan. */
    wantsTurn: evictions.isPressed || outlook.all.some((node) => isAboutToLeave(node) && !outlook.next.has(node)),
    freeAt,
    late: describeAny(late),
    queueText: describeAny(outlook.queue.flatMap(({ jobs }) => jobs)),
  };

  const isUrgent = [
    input.wantsIdle && freed.length > 0,
    mayStart && ahead.length > 0 && waiting.length < Math.max(maxWaiting, 1),
    cordon.length + release.length + due.length + toWarn.length > 0,
    standings.some((one) => needsMove(one, before.get(one.name))),
    forecast.wantsTurn && !last?.wantsTurn,
    Boolean(forecast.late) !== Boolean(last?.isLate),
    now >= queueUntil,
    waitsMore,
  ].some(Boolean);
  const hasDrifted =
    !last || Math.abs(freeAt - Math.max(now, last.freeAt)) > Math.max(ESTIMATE_STEP_MS, (last.freeAt - now) / 4);
  const hasWords = standings.length > 0 || hasDrifted || last.hasText !== Boolean(forecast.queueText);

  return {
    urgency: isUrgent ? 'now' : hasWords ? 'words' : undefined,
    changesAt: changesAt(outlook),
    toWarn,
    news: {
      changed: [...freed, ...taken],
      isQueueOverdue: now >= queueUntil,
      standings,
      maxWaiting: waitsMore ? mostWaiting : maxWaiting,
      ahead,
      cordon,
      release,
      evicts: toEvicted(due),
      warned: [...input.warned.filter((key) => workloads.isRunning(key)), ...toWarn.map(({ job }) => job.key)],
      warning: toWarning(toWarn, now),
      forecast,
    },
  } as const;
}
