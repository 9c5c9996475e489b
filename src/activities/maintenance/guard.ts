// Between the drain and the gate, other tools may uncordon a node or delete it, and a technician may reinstall it.
import { z } from 'zod';
import { isCordoned, type Node } from '../../kube/objects.js';
import { jobsOn } from '../cluster/nodes/action-guards.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { Deleters, describeDeletion, isGone } from '../cluster/nodes/deletion.js';
import {
  amendRecord,
  claimNode,
  describeTakeBack,
  isDoneBy,
  type StepInput,
  stepOptions,
  takeBack,
} from '../cluster/nodes/maintenance-step.js';
import { stateOf } from '../cluster/nodes/state.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';

/** The Node of a reinstalled machine is new, has no record, and is open for work. */
export async function reclaimIfNew(attempt: Attempt, node: Node, input: StepInput): Promise<void> {
  const { maintenance } = stateOf(node);
  const claimed = maintenance ? node : await claimNode(attempt, node, input, 'active', input.promised ?? 0);
  const record = claimed && stateOf(claimed).maintenance;
  if (claimed && record?.run === attempt.run.mark && !record.hasBegun)
    await amendRecord(attempt, claimed, { hasBegun: true, awaitsPerson: !input.isCritical });
}

/** What the guard has met. */
export interface GuardNews {
  summary: string;
  /** The Node is gone for good. */
  deletion?: string;
  /** A person has taken the node with "slipway uncordon". */
  isOverruled?: boolean;
  /** The jobs that landed before Slipway had cordoned the node again. */
  lateJobs?: string | undefined;
}

/** An Event may come a moment after its deletion. */
const EVENT_POLL_MS = 5000;

/** Runs beside a node's steps, until it has news or is cancelled. With `hasTold`, a further uncordon is no news. */
export const guardNode = defineActivity(
  z
    .strictObject({ ...stepOptions, hasTold: z.boolean().optional() })
    .transform((given) => ({ ...given, timeout: '365d' })),
  (attempt, input) => {
    const { node: name, action, series, owner, hasTold } = input;
    const deleters = new Deleters(attempt);
    deleters.note(name, owner);
    const watching = { waitReason: 'Change', waitingFor: `a change of ${name}` } as const;
    const queries = { nodes: deleters.watching(nodeQuery({ nodes: [name] })) };
    return waitUntil(attempt, queries, async ({ nodes: [node] }): Promise<Verdict<GuardNews>> => {
      if (!node || isGone(node)) {
        const tool = await deleters.find(name);
        const deletion = describeDeletion(name, tool);
        // A technician may delete the Node for a reinstall.
        return action.manual && !tool
          ? { ...watching, pollMs: EVENT_POLL_MS }
          : { done: { summary: deletion, deletion } };
      }
      const { claim, maintenance } = stateOf(node);
      if (action.manual && !maintenance) await reclaimIfNew(attempt, node, input);
      if (!maintenance || isDoneBy(node, series)) return watching;
      if (claim?.run !== attempt.run.mark) return { done: { summary: `${name} was taken back`, isOverruled: true } };
      const taken = await takeBack(attempt, node);
      if (!stateOf(taken).maintenance?.wasUncordoned) return watching;
      const jobs = isCordoned(node) && hasTold ? [] : await jobsOn(attempt, input);
      if (hasTold && jobs.length === 0) return watching;
      attempt.report.warn(describeTakeBack(name));
      return {
        done: { summary: `${name} is cordoned again`, lateJobs: jobs.length > 0 ? describeJobs(jobs) : undefined },
      };
    });
  },
);
