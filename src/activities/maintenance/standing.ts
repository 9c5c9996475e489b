// What keeps a node from its turn.
import type { NodeEnding, Standing } from '../../contracts/maintenance.js';
import { groupBy } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { nameOf, type Node, type Pod } from '../../kube/objects.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { wasTakenBack } from '../cluster/nodes/maintenance-step.js';
import { describeOtherTool } from '../cluster/nodes/other-tools.js';
import { describeFinished } from '../cluster/nodes/series.js';
import { isHeldBy, stateOf } from '../cluster/nodes/state.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { Attempt } from '../ops/activity.js';

export const GONE: NodeEnding = { outcome: 'gone', detail: 'someone deleted the Node' };
export const UNCORDONED: NodeEnding = { outcome: 'skipped', detail: 'someone uncordoned it' };

/** Why a node's maintenance ends before it has begun. */
export function endingOf(node: Node, series: string, run: string): NodeEnding | undefined {
  const detail = describeFinished(node, series);
  if (detail) return { outcome: 'done', detail };
  return wasTakenBack(node, run) ? UNCORDONED : undefined;
}

export async function findOtherWork(attempt: Attempt, node: Node): Promise<Wait | undefined> {
  const held = await new NodeClaims(attempt).findHeld([node]);
  if (held) return { waitReason: 'NodeHeld', waitingFor: `the node ${nameOf(node)}: ${held.holder}` };
  const waitingFor = describeOtherTool(node);
  return waitingFor ? { waitReason: 'OtherTool', waitingFor } : undefined;
}

/** Whether the node's own run of this maintenance, from before a reset or a terminate, has begun its turn. */
export function isInOwnTurn({ run }: Attempt, node: Node): boolean {
  const { claim, maintenance, isCordoned } = stateOf(node);
  return isCordoned && maintenance?.state === 'active' && claim?.workflowId === `${run.workflowId}/${nameOf(node)}`;
}

/** The busy nodes, each with what it waits for. */
export async function findBusy(attempt: Attempt, nodes: Node[], running: Pod[]): Promise<Map<Node, string>> {
  const held = new Set(await new NodeClaims(attempt).findAllHeld(nodes.filter((node) => !isInOwnTurn(attempt, node))));
  const jobsByNode = groupBy(running, ({ spec }) => spec?.nodeName ?? '');
  return new Map(
    nodes.flatMap((node): [Node, string][] => {
      const own = jobsByNode.get(nameOf(node));
      const what = held.has(node)
        ? 'another run to release the node'
        : (describeOtherTool(node) ?? (own && describeJobs(own)));
      return what ? [[node, what]] : [];
    }),
  );
}

export interface WaitRules {
  name: string;
  series: string;
  isRepair: boolean;
  /** On Temporal's clock. */
  until: number;
}

/** Where a node stands that the parent means to cordon, or has. `jobs` are those that its action must wait for. */
export async function standingOf(
  attempt: Attempt,
  node: Node | undefined,
  jobs: Pod[],
  rules: WaitRules,
): Promise<Standing> {
  const { name, series, isRepair, until } = rules;
  const ending = node ? endingOf(node, series, attempt.run.mark) : GONE;
  if (!node || ending) return { name, ending };
  const isHeld = isHeldBy(node, attempt.run.mark);
  const other = await findOtherWork(attempt, node);
  // Whoever has taken a faulty node is repairing it.
  if (other && isRepair && !isHeld)
    return { name, ending: { outcome: 'skipped', detail: `it would have to wait for ${other.waitingFor}` } };
  const ofJobs: Wait | undefined =
    isHeld && jobs.length > 0 ? { waitReason: 'Jobs', waitingFor: describeJobs(jobs) } : undefined;
  const wait = other ?? ofJobs;
  return { name, isHeld, wait, isOverdue: wait && attempt.clock.now() >= until };
}

/** No watch announces the end of a run that holds a node. */
export const HOLDER_POLL_MS = 5000;
/** A wait for jobs ends by itself, this long before the step's deadline. */
export const MARGIN_MS = 5 * 60_000;
