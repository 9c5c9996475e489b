import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { few } from '../../contracts/text.js';
import { fullName, fullNameOf, isFinished, type Lease, Leases, type Pod, Pods } from '../../kube/objects.js';
import { defineState } from '../runtime/saved-state.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { type Attempt, defineActivity, inputOf } from './activity.js';
import { LockQueue, withQueue } from './lock-queue.js';
import { isOpen, temporalOf } from './other-runs.js';
import { OURS } from './ownership.js';
import { AnnotationRecord } from './records.js';
import { taskPodSelector } from './task-pods.js';

export const LOCK = { namespace: 'kube-system', name: 'slipway' };
const LOCK_QUERY = {
  kind: Leases,
  namespace: LOCK.namespace,
  fieldSelector: `metadata.name=${LOCK.name}`,
};
const RENEW_MS = 60_000;
/** For a holder on another Temporal, which cannot be asked whether its run is open. */
const EXPIRY_SECONDS = 3600;
const POLL_MS = 500;

export const lockRecord = new AnnotationRecord('slipway.dev/lock', {
  /** The id of the holder's Temporal namespace. */
  temporal: z.string(),
  /** The holder's workflows that use the lock now, each with its kind of work. */
  users: z.record(z.string(), z.string()),
});

export const LOCK_STATE = defineState('lock', z.object({ isHeld: z.boolean() }));

/** Work that must not overlap even among the children of one holder. */
const EXCLUSIVE = 'purge';

/** The attempts that hold the lock, each with the function that stops its renewals. */
const renewing = new WeakMap<Attempt, () => Promise<void>>();

/** A lock that cannot be read counts as that of another Temporal, and is waited for. */
const detailsOf = (lease: Lease) => lockRecord.tryRead(lease);
const ownId = ({ context }: Attempt) => context.info.workflowExecution?.workflowId ?? context.info.activityId;

/** A pod on a dead node never finishes, so one past its own deadline no longer counts. */
function mayRun(pod: Pod, now: number): boolean {
  const endsAt =
    Date.parse(pod.metadata.creationTimestamp ?? '') + (pod.spec?.activeDeadlineSeconds ?? Infinity) * 1000;
  return !isFinished(pod) && now < endsAt;
}

/** Who keeps this run from the lock, if anyone does. */
async function obstacle(attempt: Attempt, lease: Lease, temporal: string, work: string): Promise<string | undefined> {
  const { holderIdentity: holder, renewTime = '', leaseDurationSeconds = 0 } = lease.spec ?? {};
  if (!holder) return undefined;
  const { temporal: theirs, users = {} } = detailsOf(lease) ?? {};
  const others = Object.keys(users).filter((id) => id !== ownId(attempt));
  if (theirs === temporal && holder === attempt.run.rootId) {
    const rivals = work === EXCLUSIVE ? others.filter((id) => users[id] === EXCLUSIVE) : [];
    for (const id of rivals) if (await isOpen(attempt, id)) return `${id} holds it for a ${EXCLUSIVE}`;
    return undefined;
  }

  const doing = few(Object.values(users)) || 'some work';
  // A child may outlive its parent, and a parent a child that was terminated.
  for (const id of theirs === temporal ? others : []) {
    if (await isOpen(attempt, id)) return `${id} holds it for ${doing}`;
  }
  const expiresAt = Date.parse(renewTime) + Math.max(leaseDurationSeconds, EXPIRY_SECONDS) * 1000;
  if (theirs !== temporal && attempt.kube.now() < expiresAt) {
    return `${holder}, on another Temporal server, holds it for ${doing}. If that run is gone, delete the Lease ${fullName(LOCK)}`;
  }
  const keep = (pod: Pod) => mayRun(pod, attempt.kube.now());
  const pods = await attempt.kube.list({ kind: Pods, labelSelector: taskPodSelector(holder, ...others), keep });
  return pods[0] && `${holder} has ended, but its task pod ${few(pods.map(fullNameOf))} still runs`;
}

/** The first run that has waited longer than this one, and still does. */
async function earlierWaiter(attempt: Attempt, { ahead }: LockQueue, temporal: string): Promise<string | undefined> {
  for (const { workflowId, temporal: theirs } of ahead) {
    if (theirs !== temporal || (await isOpen(attempt, workflowId))) return `${workflowId} is ahead in the queue`;
  }
  return undefined;
}

function toLease(
  { kube }: Attempt,
  live: Lease | undefined,
  holder: string | undefined,
  details: { temporal: string; users: Record<string, string> },
): Lease {
  const renewTime = new Date(kube.now()).toISOString().replace('Z', '000Z');
  return {
    metadata: { ...LOCK, ...live?.metadata, labels: OURS, annotations: lockRecord.toAnnotations(details) },
    spec: { holderIdentity: holder, renewTime, leaseDurationSeconds: EXPIRY_SECONDS },
  };
}

const queueOf = (attempt: Attempt, lease: Lease | undefined, temporal: string) =>
  new LockQueue(lease, { workflowId: ownId(attempt), temporal }, attempt.kube.now());

/** Takes or renews the lock by a guarded write. Otherwise it keeps a place in the queue, and says who is in the way. */
async function tryLock(attempt: Attempt, work: string): Promise<string | undefined> {
  const { kube, writer, run, deadline } = attempt;
  const temporal = await temporalOf(attempt);
  return writer.retryConflicts(async () => {
    const live = await kube.find(Leases, LOCK);
    const queue = queueOf(attempt, live, temporal);
    const held = live?.spec?.holderIdentity === run.rootId ? detailsOf(live) : undefined;
    const isReentry = held?.temporal === temporal;
    let blocker = live && (await obstacle(attempt, live, temporal, work));
    if (!isReentry) blocker ??= await earlierWaiter(attempt, queue, temporal);
    if (live && blocker) {
      const joined = queue.join(deadline.remainingMs);
      if (joined) await writer.bookkeep('lock', (client) => client.replace(Leases, withQueue(live, joined)));
      return blocker;
    }

    const users = isReentry ? held.users : {};
    const own = users[ownId(attempt)] === EXCLUSIVE ? EXCLUSIVE : work;
    const isFresh = kube.now() - Date.parse(live?.spec?.renewTime ?? '') < RENEW_MS / 2;
    if (users[ownId(attempt)] === own && isFresh) return undefined;
    const taken = toLease(attempt, live, run.rootId, { temporal, users: { ...users, [ownId(attempt)]: own } });
    const lease = withQueue(taken, queue.leave(isReentry ? [] : queue.ahead));
    await writer.bookkeep('lock', (client) => (live ? client.replace(Leases, lease) : client.create(Leases, lease)));
    return undefined;
  });
}

function keepRenewing(attempt: Attempt, work: string): void {
  async function renew(): Promise<void> {
    const holder = await tryLock(attempt, work);
    if (holder) attempt.abort(new Failure('Conflict', 'LockLost', `This run has lost the cluster lock: ${holder}`));
  }
  let renewal = Promise.resolve();
  const timer = setInterval(() => attempt.inBackground((renewal = renew())), RENEW_MS);
  attempt.signal.addEventListener('abort', () => clearInterval(timer));
  renewing.set(attempt, async () => {
    clearInterval(timer);
    renewing.delete(attempt);
    await Promise.allSettled([renewal]);
  });
}

/**
 * Takes the cluster lock if it is this run's turn, and renews it while the attempt lasts. Otherwise it says who is in
 * the way. The holder is the root workflow's id, so children and resets re-enter it. It is for a caller that watches
 * the cluster, and looks again before each try. Any other uses `readUnderLock`.
 */
export async function tryAcquire(attempt: Attempt, work: string): Promise<string | undefined> {
  if (attempt.dryRun || renewing.has(attempt)) return undefined;
  await attempt.requestCleanUp();
  const blocker = await tryLock(attempt, work);
  if (!blocker) keepRenewing(attempt, work);
  return blocker;
}

/** Waits for the cluster lock. Returns whether it took the lock just now. */
async function acquire(attempt: Attempt, work: string): Promise<boolean> {
  const held = attempt.dryRun && (await readLockHolder(attempt));
  if (held) attempt.report.warn(`A real run would wait for the cluster lock: ${held.holder} holds it for ${held.work}`);
  if (attempt.dryRun || renewing.has(attempt)) return false;
  // Someone else's workflow has no step that releases it.
  if (!attempt.run.isLinked) attempt.afterSuccess = () => release(attempt);
  const state = attempt.state.get(LOCK_STATE, { isHeld: false });
  async function tryOnce(): Promise<Verdict<undefined>> {
    const holder = await tryAcquire(attempt, work);
    const advice = 'Wait for that run to end, or cancel it';
    return holder
      ? { waitReason: 'ClusterLock', waitingFor: `the cluster lock: ${holder}`, advice, pollMs: POLL_MS }
      : { done: undefined };
  }
  // A lock that is free needs no watch.
  const first = await waitUntil(attempt, {}, async () => ({ done: await tryOnce() }));
  if (!('done' in first)) {
    attempt.progress.publish(first);
    await waitUntil(attempt, { leases: LOCK_QUERY }, tryOnce);
  }
  // The wait for another run must not use up the time for this one's own work.
  if (!state.isHeld) attempt.deadline.renew();
  state.isHeld = true;
  return true;
}

/**
 * The one way to take the cluster lock. It returns what `read` finds once the lock is held, since the last holder may
 * have changed it. With `needsLock` it reads first, and takes the lock only if there is disruptive work.
 */
export async function readUnderLock<T>(
  attempt: Attempt,
  work: string,
  read: () => Promise<T>,
  needsLock?: (found: T) => boolean,
): Promise<T> {
  if (!needsLock) {
    await acquire(attempt, work);
    return read();
  }
  const found = await read();
  return needsLock(found) && (await acquire(attempt, work)) ? read() : found;
}

/** Gives up this run's use of the lock and its place in the queue. With `work`, it keeps a use for other work. */
export async function release(attempt: Attempt, work?: string): Promise<void> {
  const { kube, writer } = attempt;
  await renewing.get(attempt)?.();
  await writer.retryConflicts(async () => {
    const live = await kube.find(Leases, LOCK);
    if (!live) return;
    const temporal = await temporalOf(attempt);
    const queue = queueOf(attempt, live, temporal);
    const held = detailsOf(live);
    if (held?.temporal !== temporal && !queue.hasPlace) return;

    const { [ownId(attempt)]: own, ...users } = held?.temporal === temporal ? held.users : {};
    const isUser = own !== undefined && own === (work ?? own);
    const holder = Object.keys(users).length > 0 ? live.spec?.holderIdentity : undefined;
    const waiting = queue.leave();
    const wanted = withQueue(isUser ? toLease(attempt, live, holder, { temporal, users }) : live, waiting);
    await writer.bookkeep('lock', async (client) => {
      const left = isUser || queue.hasPlace ? await client.replace(Leases, wanted) : live;
      // Only in the version just seen: another run may take a free lock at once.
      if (!left.spec?.holderIdentity && Object.keys(waiting).length === 0)
        await client.delete(Leases, left, { ifUnchanged: true });
    });
  });
}

const releaseInput = inputOf({
  /** Stored inputs have it. It has no effect. */
  ifPermitted: z.boolean().optional(),
  timeout: timeout('20s'),
});

export const releaseLock = defineActivity(releaseInput, async (attempt) => {
  await release(attempt);
  return { summary: 'This run no longer holds the cluster lock' };
});

/** The run that holds the lock. One that Temporal shows to be closed does not count. */
export async function readLockHolder(attempt: Attempt): Promise<{ holder: string; work: string } | undefined> {
  const lease = await attempt.kube.find(Leases, LOCK);
  const holder = lease?.spec?.holderIdentity;
  if (!lease || !holder) return undefined;
  const { temporal, users = {} } = detailsOf(lease) ?? {};
  const isNear = temporal === (await temporalOf(attempt));
  const open = await Promise.all(Object.keys(users).map(async (id) => !isNear || isOpen(attempt, id)));
  return isNear && !open.includes(true) ? undefined : { holder, work: few(Object.values(users)) };
}

/** Waits for a purge that is under way, for a step whose plan counts nodes. */
export async function yieldToPurge(attempt: Attempt, work: string): Promise<void> {
  const lease = await attempt.kube.find(Leases, LOCK);
  if (lease && Object.values(detailsOf(lease)?.users ?? {}).includes(EXCLUSIVE)) await acquire(attempt, work);
}
