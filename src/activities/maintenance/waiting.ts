// The parent's side of a wait for jobs: it cordons busy nodes before their turn, and watches them all.
import { z } from 'zod';
import { target } from '../../contracts/cluster.js';
import { toMs } from '../../contracts/duration.js';
import { nodeSettings, type Standing } from '../../contracts/maintenance.js';
import { objectName } from '../../contracts/names.js';
import { few, groupBy, plural } from '../../contracts/text.js';
import { isCordoned, nameOf, Nodes } from '../../kube/objects.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { claimNode, drainRulesOf, stepOptions } from '../cluster/nodes/maintenance-step.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { jobsOn, jobTest } from '../cluster/workloads/jobs.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { defineActivity } from '../ops/activity.js';
import { waitUntil } from '../runtime/wait.js';
import { findBusy, HOLDER_POLL_MS, MARGIN_MS, standingOf, UNCORDONED } from './standing.js';
import { gpusOn } from './take.js';

/** A wait that has only new words ends the watch no sooner than this, since each new watch lists the pods again. */
const REWORD_MS = 5000;

export const cordonAhead = defineActivity(
  z.strictObject({ ...stepOptions, until: z.number() }),
  async (attempt, input) => {
    const { node: name, series, repair, until } = input;
    async function look() {
      const [node, pods] = await Promise.all([attempt.kube.find(Nodes, { name }), attempt.kube.list(podsOn([name]))]);
      const jobs = repair?.keepsPods ? [] : pods.filter(jobTest(input.jobs));
      const standing = await standingOf(attempt, node, jobs, { name, series, isRepair: repair !== undefined, until });
      const isFree = !standing.ending && !standing.wait && !standing.isHeld;
      return { standing, free: isFree ? node : undefined };
    }

    let { standing, free } = await look();
    if (free) {
      // A faulty node must take no new work, even if its pods then forbid the drain.
      if (!repair) await surveyDrain(attempt, [name], drainRulesOf(input));
      await claimNode(attempt, free, input, 'waiting', await gpusOn(attempt, free));
      // A job may have landed before the cordon.
      ({ standing, free } = await look());
      if (free) standing = { name, ending: UNCORDONED };
    }
    return { standing, summary: standing.ending?.detail ?? `${name} is ${standing.isHeld ? '' : 'not '}cordoned` };
  },
);

const watchInput = z
  .strictObject({
    ...target,
    series: z.string(),
    jobs: nodeSettings.jobs,
    isRepair: z.boolean(),
    /** The nodes of the queue, as they were last seen. */
    idle: z.array(objectName),
    busy: z.array(objectName),
    /** Whether to return when a busy one becomes idle. */
    wantsIdle: z.boolean(),
    queueUntil: z.number().optional(),
    waiting: z.array(
      z.strictObject({
        name: objectName,
        wait: z.strictObject({ waitReason: z.string(), waitingFor: z.string() }),
        until: z.number(),
        keepsPods: z.boolean().optional(),
      }),
    ),
  })
  // It returns by itself, a margin before its deadline. Even with a short jobs.timeout, that must take a while.
  .transform((given) => ({ ...given, timeout: `${toMs(given.jobs.timeout) + 2 * MARGIN_MS}ms` }));

/** Watches every node that has yet to get its turn, and the jobs on it. It returns at the first change that matters. */
export const watchNodes = defineActivity(watchInput, (attempt, input) => {
  const { idle, busy, waiting, wantsIdle, queueUntil = Infinity, series, isRepair } = input;
  const names = [...idle, ...busy, ...waiting.map(({ name }) => name)];
  const queued = new Set([...idle, ...busy]);
  const endsAt = Math.min(queueUntil, ...waiting.map(({ until }) => until), attempt.deadline.time - MARGIN_MS);

  return waitUntil(
    attempt,
    { nodes: nodeQuery({ nodes: names }), jobs: jobsOn(names, input.jobs) },
    async ({ nodes, jobs }) => {
      // It writes nothing, and the nodes that wait would stay cordoned for a parent that has ended.
      await attempt.ancestry.requireWanted();
      const ofQueue = nodes.filter((node) => queued.has(nameOf(node)));
      const isBusy = new Set([...(await findBusy(attempt, ofQueue, jobs)).keys()].map(nameOf));
      const freed = busy.filter((name) => !isBusy.has(name));
      const nodesByName = new Map(nodes.map((node) => [nameOf(node), node]));
      const jobsByNode = groupBy(jobs, ({ spec }) => spec?.nodeName ?? '');
      const standings: Standing[] = [];
      let hasNews = wantsIdle && freed.length > 0;
      for (const { name, wait, until, keepsPods } of waiting) {
        const own = keepsPods ? [] : (jobsByNode.get(name) ?? []);
        const standing = await standingOf(attempt, nodesByName.get(name), own, { name, series, isRepair, until });
        if (standing.isOverdue || standing.wait?.waitingFor !== wait.waitingFor) standings.push(standing);
        hasNews ||= standing.wait?.waitReason !== wait.waitReason;
      }

      const now = attempt.clock.now();
      const dueAt = standings.length > 0 ? Math.min(endsAt, attempt.startedAt + REWORD_MS) : endsAt;
      if (hasNews || now >= dueAt) {
        const changed = [...freed, ...idle.filter((name) => isBusy.has(name))];
        const summary = `${plural(changed.length + standings.length, 'node')} changed`;
        return { done: { summary, changed, standings, isQueueOverdue: now >= queueUntil } };
      }
      const mustPoll =
        attempt.ancestry.hasAncestors || nodes.some((node) => isCordoned(node) && !isHeldBy(node, attempt.run.mark));
      const waitingFor = `the jobs on ${few([...waiting.map(({ name }) => name), ...busy])}`;
      return { waitReason: 'Jobs', waitingFor, recheckMs: dueAt - now, pollMs: mustPoll ? HOLDER_POLL_MS : undefined };
    },
  );
});
