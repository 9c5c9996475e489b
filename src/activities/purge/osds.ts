import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import type { Change } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { Deployments } from '../../kube/objects.js';
import { Ceph, lastWords, type OsdMap, parseCephJson } from '../cluster/ceph/ceph.js';
import { hopelessGroups, type Layout, readLayout, unsettledGroups, whyNeverSafe } from '../cluster/ceph/osd-safety.js';
import { crushHostOf, findOsds, neverSafe, osdDeploymentsOn, osdNames } from '../cluster/ceph/osd-survey.js';
import { editCephCluster } from '../cluster/ceph/rook.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { assess, lockAndAssess, type PurgeInput, purgeInput } from './assess.js';
import { unsafe } from './guards.js';
import { rememberPurge } from './purged-nodes.js';

const POLL_MS = 1000;
const REASSESS_MS = 15_000;
const safeList = z.object({ safe_to_destroy: z.array(z.int()) });

const hostOf = ({ identity, node }: PurgeInput) => identity?.hostname ?? node;
const osdChange = (id: number, detail?: string): Change => ({
  action: 'deleted',
  kind: 'Osd',
  name: `osd.${id}`,
  detail,
});

/** Ceph hands a purged OSD's id to the next new one, so only its UUID tells that it is still the same. */
function remaining({ osds }: OsdMap, { identity }: PurgeInput) {
  return osds.filter(({ uuid }) => identity?.osds.some((known) => known.uuid === uuid));
}

/** Why the OSDs are not safe to destroy yet. An exit code of 0 alone does not say that they are. */
async function whyNotYet(
  ceph: Ceph,
  layout: Layout,
  ids: number[],
  givenUp: Layout['groups'] | undefined,
): Promise<string | undefined> {
  const hopeless = new Set(givenUp);
  const unsettled = unsettledGroups(layout, ids).filter((group) => !hopeless.has(group));
  if (unsettled.length > 0)
    return `${unsettled.length} of ${layout.groups.length} placement groups are not clean without them (${few(unsettled.map(({ state }) => state))})`;
  if (givenUp) return undefined;
  const answer = await ceph.ask('osd', 'safe-to-destroy', ...ids.map(String));
  const safe = safeList.safeParse(parseCephJson(answer.stdout)).data?.safe_to_destroy;
  return answer.exitCode === 0 && ids.every((id) => safe?.includes(id))
    ? undefined
    : `Ceph does not confirm it yet (${lastWords(answer)})`;
}

/** The entry goes first, or Rook would put the Deployments back. */
async function removeFromRook(attempt: Attempt, options: PurgeInput): Promise<void> {
  const hostname = hostOf(options);
  await editCephCluster(attempt, options.rook, ({ spec: { storage } }) => {
    const nodes = storage?.nodes?.filter(({ name }) => name !== hostname && name !== options.node);
    if (storage?.useAllNodes && storage.scheduleAlways && options.identity?.wasAlive)
      attempt.report.warn(
        `useAllNodes and scheduleAlways are on, so Rook may create new OSDs on ${hostname} while its Node exists`,
      );
    return nodes?.length === storage?.nodes?.length
      ? undefined
      : { spec: { storage: { nodes } }, detail: `remove ${hostname} from its storage` };
  });
  await attempt.writer.delete(Deployments, await osdDeploymentsOn(attempt.kube, hostname));
}

/** One look, and the next move. It is the same after a crash, since Ceph's state says how far the removal has come. */
async function advance(attempt: Attempt, options: PurgeInput): Promise<Verdict<{ ceph: Ceph; layout: Layout }>> {
  const hostname = hostOf(options);
  const ceph = await Ceph.open(attempt.kube, options.rook);
  const layout = await readLayout(ceph);
  const osds = remaining(layout, options);
  const ids = osds.map(({ osd }) => osd);
  const added = findOsds(layout, hostname, await osdDeploymentsOn(attempt.kube, hostname)).filter(
    ({ id }) => !ids.includes(id),
  );
  if (added.length > 0)
    throw unsafe(
      'NodeHoldsOsds',
      `${osdNames(added.map(({ id }) => id))} appeared on ${hostname} after the purge began. Purge the node again`,
    );
  if (ids.length === 0) return { done: { ceph, layout } };

  const never = whyNeverSafe(layout, ids);
  if (never && !options.acceptDataLoss) throw neverSafe(hostname, ids, never);
  const advice =
    'The OSDs stay out, and Ceph continues to move their data. Run this again, or raise osdTimeout. To give up placement groups that are down, set acceptDataLoss';
  if (osds.some((osd) => osd.in)) {
    await attempt.writer.bookkeep('preparation', (client) => ceph.change(client, 'osd', 'out', ...ids.map(String)));
    return { waitReason: 'Ceph', waitingFor: `Ceph to move the data of ${osdNames(ids)}`, advice, recheckMs: 0 };
  }
  const hopeless = hopelessGroups(layout, ids);
  const isForced = options.acceptDataLoss && (never !== undefined || hopeless.length > 0);
  const notYet = await whyNotYet(ceph, layout, ids, isForced ? hopeless : undefined);
  if (notYet)
    return {
      waitReason: 'Ceph',
      waitingFor: `${osdNames(ids)} to be safe to destroy: ${notYet}`,
      advice,
      pollMs: POLL_MS,
    };

  const { node, isAlive } = await assess(attempt, options);
  // Rook makes new OSDs from the old disks of a node that it can schedule on. A cordon evicts nothing.
  if (node && isAlive) await new NodeClaims(attempt).take([node], 'purge');
  await removeFromRook(attempt, options);
  const running = osds.filter(({ up }) => up).map(({ osd }) => osd);
  if (running.length > 0)
    return {
      waitReason: 'Deletion',
      waitingFor: `${osdNames(running)} to stop`,
      advice: `Shut ${hostname} down`,
      pollMs: POLL_MS,
    };
  if (isForced)
    attempt.report.warn(`${osdNames(ids)} was destroyed although Ceph still needed it, because acceptDataLoss is set`);
  // Unless it is forced, Ceph itself checks the safety once more.
  for (const id of ids)
    await attempt.writer.perform(osdChange(id), (client) =>
      ceph.change(client, 'osd', 'purge', String(id), ...(isForced ? ['--yes-i-really-mean-it'] : [])),
    );
  return { waitReason: 'Ceph', waitingFor: `Ceph to confirm that ${osdNames(ids)} is gone`, recheckMs: 0 };
}

export const removeOsds = defineActivity(purgeInput, async (attempt, options) => {
  await lockAndAssess(attempt, options);
  await rememberPurge(attempt, options.node);
  const hostname = hostOf(options);
  const ids = options.identity?.osds.map(({ id }) => id) ?? [];
  const summary = `${osdNames(ids) || `The storage of ${hostname}`} ${attempt.dryRun ? 'would be' : 'is'} gone`;
  if (attempt.dryRun) {
    for (const id of ids)
      attempt.writer.reportPlanned(osdChange(id, `would run ceph osd out, safe-to-destroy and purge ${id}`));
    await removeFromRook(attempt, options);
    return { summary };
  }

  let assessedAt = Date.now();
  const { ceph, layout } = await waitUntil(attempt, {}, async () => {
    // A node that comes back should keep its data.
    if (Date.now() - assessedAt > REASSESS_MS) {
      await assess(attempt, options);
      assessedAt = Date.now();
    }
    return advance(attempt, options);
  });
  await removeFromRook(attempt, options);
  const bucket = crushHostOf(layout.tree, hostname);
  if (bucket) {
    await attempt.writer.perform({ action: 'deleted', kind: 'CrushHost', name: bucket.name }, (client) =>
      ceph.change(client, 'osd', 'crush', 'rm', bucket.name),
    );
    if (crushHostOf(await ceph.tree(), hostname))
      throw new Failure('Unhealthy', 'CephRefused', `Ceph still has the host ${bucket.name}`, { retry: 'briefly' });
  }
  return { summary };
});

/** After a cancel, or the node's return. An OSD that is down stays out: Ceph would mark it so itself. */
export const restoreOsds = defineActivity(purgeInput, async (attempt, options) => {
  const ceph = await Ceph.open(attempt.kube, options.rook);
  const wasIn = (uuid: string) => options.identity?.osds.some((known) => known.uuid === uuid && known.wasIn);
  const ids = remaining(await ceph.map(), options).flatMap((osd) =>
    osd.up && !osd.in && wasIn(osd.uuid) ? osd.osd : [],
  );
  if (ids.length > 0)
    await attempt.writer.bookkeep('rollback', (client) => ceph.change(client, 'osd', 'in', ...ids.map(String)));
  return { summary: ids.length > 0 ? `Marked ${osdNames(ids)} in again` : 'No running OSD needed to be marked in' };
});
