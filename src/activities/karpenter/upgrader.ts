import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { upgraderOptions } from '../../contracts/karpenter.js';
import { formatRequirements, parseSelector, type Requirement, satisfies } from '../../contracts/selectors.js';
import { few } from '../../contracts/text.js';
import { defineKind, fullName, type KubeObject, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { subjectOf } from '../runtime/change-log.js';
import { Held } from '../runtime/held.js';
import { defineState } from '../runtime/saved-state.js';
import { waitForEffect } from '../runtime/wait.js';
import { isKarpenterNode, POOL_LABEL } from '../cluster/karpenter/kinds.js';

export interface Plan extends KubeObject {
  spec: { nodeSelector?: { matchLabels?: Record<string, string>; matchExpressions?: Requirement[] } };
}

export const Plans = defineKind<Plan>('upgrade.cattle.io/v1', 'Plan');
export const UPGRADER = { namespace: 'cattle-system', name: 'system-agent-upgrader' };
/** The strategy whose term Slipway added. A term that was there before is not recorded, and so never removed. */
const ADDED = 'slipway.dev/upgrader-strategy';

export const EXCLUSION_STATE = defineState('exclusion', z.object({ hasWritten: z.boolean() }));

const TERMS = {
  nodePool: { key: POOL_LABEL, operator: 'DoesNotExist' },
  instanceType: { key: 'node.kubernetes.io/instance-type', operator: 'In', values: ['rke2'] },
} satisfies Record<string, Requirement>;

type Strategy = keyof typeof TERMS;

const describe = (term: Requirement) => formatRequirements([term]);
const termsOf = ({ spec }: Plan) => spec.nodeSelector?.matchExpressions ?? [];
const hasTerm = (plan: Plan, term: Requirement) => termsOf(plan).some((one) => describe(one) === describe(term));

function addedTerm({ metadata }: Plan): Requirement | undefined {
  return Object.entries(TERMS).find(([strategy]) => strategy === metadata.annotations?.[ADDED])?.[1];
}

function othersTerms(plan: Plan): Requirement[] {
  const added = addedTerm(plan);
  return termsOf(plan).filter((term) => !added || describe(term) !== describe(added));
}

/** The selector's new terms, or nothing if it has them. It throws if they would select the wrong nodes. */
export function planExclusion(plan: Plan, nodes: readonly Node[], strategy: Strategy): Requirement[] | undefined {
  // Without a selector the Plan runs nowhere, and one term would turn it on.
  if (!plan.spec.nodeSelector) return undefined;
  const term = TERMS[strategy];
  const labels = parseSelector(plan.spec.nodeSelector.matchLabels ?? {});
  const without = othersTerms(plan).filter((one) => describe(one) !== describe(term));
  const selects = (node: Node, terms: Requirement[]) => satisfies(node.metadata.labels, [...labels, ...terms]);
  const refuse = (reason: string, what: string) =>
    new Failure(
      'Unsafe',
      reason,
      `With the term ${describe(term)}, the Plan ${fullName(UPGRADER)} ${what}. Use the other strategy`,
    );

  const dropped = nodes.filter((node) => !isKarpenterNode(node) && selects(node, without) && !selects(node, [term]));
  if (dropped.length > 0) throw refuse('DropsRancherNodes', `would not upgrade ${few(dropped.map(nameOf))}`);
  const kept = nodes.filter((node) => isKarpenterNode(node) && selects(node, [...without, term]));
  if (kept.length > 0) throw refuse('SelectsKarpenterNodes', `would still run on ${few(kept.map(nameOf))}`);
  return hasTerm(plan, term) ? undefined : [...othersTerms(plan), term];
}

export async function checkExclusion({ kube }: Attempt, nodes: readonly Node[], strategy: Strategy): Promise<void> {
  const plan = await kube.findOptional(Plans, UPGRADER);
  if (plan) planExclusion(plan, nodes, strategy);
}

/** The selector is atomic, so an apply would drop Rancher's own terms. */
function setTerms(
  attempt: Attempt,
  plan: Plan,
  matchExpressions: Requirement[],
  strategy: Strategy | null,
  detail: string,
) {
  return attempt.writer.patch(
    Plans,
    plan,
    { metadata: { annotations: { [ADDED]: strategy } }, spec: { nodeSelector: { matchExpressions } } },
    detail,
  );
}

export const excludeUpgrader = defineActivity(inputOf(upgraderOptions), async (attempt, { strategy, settle }) => {
  const term = TERMS[strategy];
  const state = attempt.state.get(EXCLUSION_STATE, { hasWritten: false });
  const skipped = await attempt.writer.retryConflicts(async () => {
    const [plan, nodes] = await Promise.all([
      attempt.kube.findOptional(Plans, UPGRADER),
      attempt.kube.list({ kind: Nodes }),
    ]);
    if (!plan)
      return `The Plan ${fullName(UPGRADER)} does not exist. This is normal if Rancher did not provision the cluster`;
    if (!plan.spec.nodeSelector) return `The Plan ${fullName(UPGRADER)} has no selector, so it runs on no node`;
    const terms = planExclusion(plan, nodes, strategy);
    if (!terms) {
      attempt.report.unchanged(subjectOf(Plans, plan));
      return undefined;
    }
    const earlier = addedTerm(plan);
    if (earlier && !hasTerm(plan, earlier))
      attempt.report.warn(
        `The term ${describe(earlier)} had been reverted, probably by Rancher. maintainCluster's upgrader section keeps it in place`,
      );
    state.hasWritten = true;
    await setTerms(attempt, plan, terms, strategy, `add the term ${describe(term)}`);
    return undefined;
  });
  if (skipped) {
    attempt.gaps.unchecked(skipped);
    return { summary: skipped, skipped: true };
  }

  const settleMs = Math.min(toMs(settle), attempt.deadline.remainingMs / 2);
  let kept = new Held();
  const plans = { kind: Plans, namespace: UPGRADER.namespace, fieldSelector: `metadata.name=${UPGRADER.name}` };
  if (state.hasWritten) {
    await waitForEffect(attempt, { plans }, ({ plans: [plan] }) => {
      if (!plan || !hasTerm(plan, term)) {
        const message = `The term ${describe(term)} was reverted immediately, probably by Rancher. Set upgrader: false, and give each pool the label plan.upgrade.cattle.io/${UPGRADER.name}: disabled`;
        throw new Failure('Conflict', 'Reverted', message);
      }
      kept = kept.observe([strategy]);
      const recheckMs = kept.remainingMs(strategy, settleMs);
      return recheckMs > 0
        ? { waitReason: 'Confirmation', waitingFor: `${settle} without a revert`, recheckMs }
        : { done: undefined };
    });
  }
  return { summary: `The upgrader ${attempt.dryRun ? 'would have' : 'has'} the term ${describe(term)}` };
});

export const restoreUpgrader = defineActivity(inputOf({ timeout: timeout('2m') }), (attempt) =>
  attempt.writer.retryConflicts(async () => {
    const plan = await attempt.kube.findOptional(Plans, UPGRADER);
    const added = plan && addedTerm(plan);
    if (plan && added) await setTerms(attempt, plan, othersTerms(plan), null, `remove the term ${describe(added)}`);
    else if (plan) attempt.report.unchanged(subjectOf(Plans, plan));
    return { summary: `The upgrader ${attempt.dryRun ? 'would have' : 'has'} no term that Slipway added` };
  }),
);
