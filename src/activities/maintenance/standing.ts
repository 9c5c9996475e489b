// What keeps a node from its turn.
import type { NodeEnding, Standing } from '../../contracts/maintenance.js';
import type { Expectation } from '../../contracts/outcome.js';
import { few, pick } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { nameOf, type Node } from '../../kube/objects.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { isGone } from '../cluster/nodes/deletion.js';
import { findMismatch } from '../cluster/nodes/expectations.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { isInOwnTurn, wasTakenBack } from '../cluster/nodes/maintenance-step.js';
import { describeEndlessWait, findNeighbourWork } from '../cluster/nodes/neighbours.js';
import { describeFinished } from '../cluster/nodes/series.js';
import type { Signs } from '../cluster/nodes/signs.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { describeJobs, type Job } from '../cluster/workloads/jobs.js';
import type { Replica } from '../cluster/workloads/services.js';
import { Workloads } from '../cluster/workloads/workloads.js';
import { Attempt } from '../ops/activity.js';

export const GONE: NodeEnding = { outcome: 'gone', detail: 'someone deleted the Node' };
export const UNCORDONED: NodeEnding = { outcome: 'skipped', detail: 'someone uncordoned it' };

/** Why a node's maintenance ends before it has begun. */
export function endingOf(node: Node, series: string, run: string): NodeEnding | undefined {
  const detail = describeFinished(node, series);
  if (detail) return { outcome: 'done', detail };
  if (isGone(node)) return GONE;
  return wasTakenBack(node, run) ? UNCORDONED : undefined;
}

/** A node that an earlier run left unproved still needs its proof. */
export function isAsExpected(node: Node, expect: Expectation | undefined): boolean {
  return expect !== undefined && !findMismatch(node, expect) && !whyUnproved(node);
}

/** With an `ending` if the wait would never end. With `isOwn`, it is this run's work from before a reset. */
export type OtherWork = Wait & { ending?: NodeEnding; isOwn?: boolean };

/** What other runs and tools are doing to these nodes. */
export async function findOtherWork(
  attempt: Attempt,
  nodes: readonly Node[],
  signs: Signs,
): Promise<Map<string, OtherWork>> {
  const claims = new NodeClaims(attempt);
  const held = new Set(await claims.findAllHeld(nodes));
  const waits = new Map<string, OtherWork>();
  for (const node of nodes) {
    const name = nameOf(node);
    const work = findNeighbourWork(node, signs);
    if (held.has(node))
      waits.set(name, {
        waitReason: 'NodeHeld',
        waitingFor: `the node ${name}: ${claims.describeHolder(node)}`,
        ...(isInOwnTurn(attempt, node) && { isOwn: true }),
      });
    else if (work?.advice)
      waits.set(name, {
        waitReason: 'OtherTool',
        waitingFor: work.waitingFor,
        ending: { outcome: 'skipped', detail: describeEndlessWait(work) },
      });
    else if (work && !work.isAsked) waits.set(name, { waitReason: 'OtherTool', waitingFor: work.waitingFor });
  }
  return waits;
}

export const waitForJobs = (jobs: readonly Job[]): Wait => ({ waitReason: 'Jobs', waitingFor: describeJobs(jobs) });

export function waitForReplicas(replicas: readonly Replica[]): Wait {
  return {
    waitReason: 'Jobs',
    waitingFor: `its turn among the replicas of ${few(replicas.map(({ service }) => service))}`,
  };
}

/** Whether a node can go straight from the queue to its turn. */
export function isIdle(workloads: Workloads, name: string): boolean {
  return (
    workloads.jobsOn(name).length + workloads.replicasOn(name).length + Object.keys(workloads.evictsOn(name)).length ===
    0
  );
}

export interface WaitRules {
  series: string;
  expect?: Expectation | undefined;
  isRepair: boolean;
  /** The parent's mark. */
  run: string;
}

/** Where a node stands that the parent means to cordon, or has, apart from its pods. */
export function standingOf(
  name: string,
  node: Node | undefined,
  other: OtherWork | undefined,
  rules: WaitRules,
): Standing {
  const { series, expect, isRepair, run } = rules;
  const ending = node ? endingOf(node, series, run) : GONE;
  if (!node || ending) return { name, ending };
  if (isAsExpected(node, expect)) return { name, ending: { outcome: 'notNeeded' } };
  if (other?.ending) return { name, ending: other.ending };
  const isHeld = isHeldBy(node, run);
  // Whoever has taken a faulty node is repairing it.
  if (other && isRepair && !isHeld && !other.isOwn)
    return { name, ending: { outcome: 'skipped', detail: `it would have to wait for ${other.waitingFor}` } };
  return { name, isHeld, wait: other && pick(other, ['waitReason', 'waitingFor']) };
}

/** No watch announces the end of a run that holds a node. */
export const HOLDER_POLL_MS = 5000;
/** A wait for jobs ends by itself, this long before the step's deadline. */
export const MARGIN_MS = 5 * 60_000;
