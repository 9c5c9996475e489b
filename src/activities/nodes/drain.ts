import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { timeout } from '../../contracts/cluster.js';
import { drainOptions } from '../../contracts/drain.js';
import { Failure } from '../../contracts/failures.js';
import { requiredNodeChoice } from '../../contracts/nodes.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { few, plural } from '../../contracts/text.js';
import { isCordoned, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { chooseNodes, nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { returnToService } from '../cluster/nodes/gate.js';
import { hasMarkOf, stateOf } from '../cluster/nodes/state.js';
import { DRAIN_STATE, NodeEmptier, type SavedDrain } from '../cluster/workloads/empty-nodes.js';
import { Evictions } from '../cluster/workloads/evictions.js';
import { surveyDrain } from '../cluster/workloads/survey-drain.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { nodeMark } from '../ops/node-by-node.js';

const DRAIN = 'drain';

const input = inputOf({
  ...drainOptions,
  /** For a purge, which keeps the claims, and may still be cancelled and then lift the cordons. */
  keepMarks: z.boolean().optional(),
}).check(oneNodeChoice, requiredNodeChoice);
type Options = z.infer<typeof input>;

async function namesOf({ kube }: Attempt, options: Options, { chosen }: SavedDrain): Promise<string[]> {
  if (!chosen) return (await chooseNodes(kube, options)).map(nameOf);
  if (options.nodes) return [...new Set(options.nodes)];
  const marks = new Set(chosen);
  return (await kube.list({ kind: Nodes, keep: (node) => marks.has(nodeMark(node)) })).map(nameOf);
}

/** Cordons and claims the nodes. There is no work if they were drained already, which needs neither the lock nor a claim. */
async function takeNodes(attempt: Attempt, given: string[], options: Options, saved: SavedDrain) {
  const claims = new NodeClaims(attempt);
  let names = given;
  async function survey() {
    const [nodes, pods] = await Promise.all([
      attempt.kube.list(nodeQuery({ nodes: names })),
      surveyDrain(attempt, names, options),
    ]);
    return { nodes, pods };
  }

  /** A node that has left the selector during the wait is no longer asked for. */
  async function surveyChosen() {
    if (options.nodeSelector && !saved.chosen) {
      const chosen = new Set((await chooseNodes(attempt.kube, options)).map(nameOf));
      for (const name of names.filter((one) => !chosen.has(one)))
        attempt.report.skipped({ kind: 'Node', name }, 'it no longer matches nodeSelector');
      names = names.filter((name) => chosen.has(name));
      if (names.length === 0)
        throw new Failure('NotFound', 'NodeNotFound', 'The chosen nodes no longer match nodeSelector');
    }
    return survey();
  }
  const first = await survey();
  // Another drain only keeps the node as this one wants it. Any other holder may reboot or reopen it.
  const isAtRest = (node: Node) => isCordoned(node) && (stateOf(node).claim?.reason ?? DRAIN) === DRAIN;
  const isDrained = first.pods.length === 0 && first.nodes.length === names.length && first.nodes.every(isAtRest);
  if (isDrained && !options.keepMarks) {
    await claims.findHeld(first.nodes);
    if ((await claims.keepCordons(first.nodes)).every(isCordoned)) {
      await editNodes(attempt, first.nodes, () => undefined);
      return { names, hasWork: false };
    }
  }

  // First the claims: a run that holds one may still need the lock.
  await claims.awaitFree(first.nodes);
  // A dry run waits for nothing, so its first survey still holds.
  const { nodes, pods } = await readUnderLock(
    attempt,
    DRAIN,
    attempt.dryRun ? () => Promise.resolve(first) : surveyChosen,
  );
  const free = await claims.awaitFree(nodes);
  saved.chosen ??= names.map((name) => nodeMark({ metadata: { name } }));
  // All first, so that no pod moves to a node whose turn is next.
  await claims.take(free, options.keepMarks ? 'purge' : DRAIN);
  saved.isCordoned = true;
  if (attempt.dryRun) await new Evictions(attempt, options).rehearse(pods);
  return { names, hasWork: true };
}

export const drain = defineActivity(input, async (attempt, options) => {
  const saved = attempt.state.get(DRAIN_STATE, { finished: [], stopped: [] });
  const found = await namesOf(attempt, options, saved);
  const isResumed = saved.isCordoned ?? false;
  if (isResumed) await readUnderLock(attempt, DRAIN, () => Promise.resolve());
  const { names: chosen, hasWork } = isResumed
    ? { names: found, hasWork: true }
    : await takeNodes(attempt, found, options, saved);
  let names = chosen;

  if (hasWork && !attempt.dryRun) {
    const emptier = new NodeEmptier(attempt, names, options, saved);
    await emptier.run();
    const nodes = await emptier.conclude();
    // Without its claims, only the saved state tells a retry that the nodes are finished.
    await attempt.checkpoint();
    const kept = options.keepMarks ? nodes : await new NodeClaims(attempt).keepCordons(nodes);
    names = (kept.every(isCordoned) ? kept : await emptier.conclude()).map(nameOf);
  }

  const evictedPods = attempt.report.settle().counts.deleted;
  const drained = new Set(names);
  const lost = chosen.filter((name) => !drained.has(name));
  const attention = lost.length > 0 ? [`No longer drained: ${few(lost)}`] : undefined;
  if (attention) attempt.gaps.undone(`${attention.join()}. Run the drain again`);
  return {
    drainedNodes: names.length,
    evictedPods,
    attention,
    summary: attempt.dryRun
      ? `Would drain ${few(names)}, and evict ${plural(evictedPods, 'pod')}`
      : `Drained ${few(names)}: evicted ${plural(evictedPods, 'pod')}`,
  };
});

const cleanUpInput = inputOf({ timeout: timeout('30s') });

function markedNodes({ kube, run }: Attempt): Promise<Node[]> {
  return kube.list({ kind: Nodes, keep: (node) => hasMarkOf(node, run.mark) });
}

/** After a cancel. The mark went onto the node in the same write as the cordon, so no crash can part them. */
export const liftCordons = defineActivity(cleanUpInput, async (attempt) => {
  const claims = new NodeClaims(attempt);
  // Only a single object says who last wrote its cordon.
  const whole: Node[] = [];
  await inParallel(await markedNodes(attempt), async ({ metadata }) => {
    const node = await attempt.kube.find(Nodes, metadata);
    if (node) whole.push(node);
  });
  const ours = whole.filter((node) => claims.ownsCordon(node));
  const { passed: lifted } = await returnToService(attempt, ours, { grounds: 'cancelled' });
  await claims.release([...whole.filter((node) => !ours.includes(node)), ...lifted]);
  const names = lifted.filter((node) => !isCordoned(node)).map(nameOf);
  return { summary: names.length > 0 ? `Uncordoned ${few(names.sort())}` : 'This run had no cordon to remove' };
});

/** After a failure, which leaves the cordons. */
export const releaseClaims = defineActivity(cleanUpInput, async (attempt) => {
  await new NodeClaims(attempt).release(await markedNodes(attempt));
  return { summary: 'This run has no claim on any node' };
});
