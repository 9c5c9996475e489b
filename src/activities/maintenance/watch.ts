// The parent's one view of the nodes that have yet to get their turn, and of their jobs.
import { toMs } from '../../contracts/duration.js';
import { few, plural } from '../../contracts/text.js';
import { isCordoned, nameOf } from '../../kube/objects.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { Deleters } from '../cluster/nodes/deletion.js';
import { isInOwnTurn } from '../cluster/nodes/maintenance-step.js';
import { SIGN_QUERIES, toSigns } from '../cluster/nodes/signs.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { defineActivity } from '../ops/activity.js';
import { waitUntil } from '../runtime/wait.js';
import { findOtherWork, HOLDER_POLL_MS, MARGIN_MS } from './standing.js';
import { warnJobs } from './warn-jobs.js';
import { decideWatch } from './watch-decide.js';
import { watchInput } from './watch-input.js';

/** A wait that has only new words ends the watch no sooner than this, since each new watch lists the pods again. */
const REWORD_MS = 5000;

/** It returns at the first change that matters. Its only writes are the warnings before an eviction. */
export const watchNodes = defineActivity(
  // It returns by itself, a margin before its deadline. Even with a short jobs.timeout, that must take a while.
  watchInput.transform((given) => ({ ...given, timeout: `${toMs(given.jobs.timeout) + 2 * MARGIN_MS}ms` })),
  (attempt, input) => {
    const { idle, busy, waiting, active } = input;
    const names = [...idle, ...busy, ...waiting.map(({ name }) => name)];
    const [queued, inTurn] = [new Set([...idle, ...busy]), new Set(active)];
    const reader = new WorkloadReader(attempt, input);
    const deleters = new Deleters(attempt);
    for (const { name, owner } of waiting) deleters.note(name, owner);
    const queries = {
      nodes: deleters.watching(nodeQuery({ nodes: [...names, ...active] })),
      pods: reader.queryFor(names),
      ...SIGN_QUERIES,
    };

    return waitUntil(attempt, queries, async ({ nodes, pods, ...seen }) => {
      // The nodes that wait would stay cordoned for a parent that has ended.
      await attempt.ancestry.requireWanted();
      const asked = nodes.filter(
        (node) => !inTurn.has(nameOf(node)) && !(queued.has(nameOf(node)) && isInOwnTurn(attempt, node)),
      );
      const signs = toSigns(seen, attempt.kube.now());
      const [others, workloads] = await Promise.all([findOtherWork(attempt, asked, signs), reader.of(pods)]);
      const now = attempt.clock.now();
      const { news, toWarn, urgency, changesAt } = decideWatch(input, {
        nodes,
        workloads,
        others,
        run: attempt.run.mark,
        now,
      });
      const dueAt = Math.min(
        attempt.deadline.time - MARGIN_MS,
        urgency === 'words' ? attempt.startedAt + REWORD_MS : Infinity,
      );
      if (urgency === 'now' || now >= dueAt) {
        await warnJobs(attempt, toWarn);
        for (const one of news.standings) one.ending = await deleters.explain(one.name, one.ending);
        return { done: { ...news, summary: `${plural(news.changed.length + news.standings.length, 'node')} changed` } };
      }
      const mustPoll =
        attempt.ancestry.hasAncestors || asked.some((node) => isCordoned(node) && !isHeldBy(node, attempt.run.mark));
      return {
        waitReason: 'Jobs',
        waitingFor: `the jobs on ${few([...waiting.map(({ name }) => name), ...busy])}`,
        recheckMs: Math.min(dueAt, changesAt) - now,
        pollMs: reader.pollMs ?? (mustPoll ? HOLDER_POLL_MS : signs.pollMs),
      };
    });
  },
);
