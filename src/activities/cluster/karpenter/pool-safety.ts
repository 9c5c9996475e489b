// The settings of a NodePool under which Karpenter evicts running jobs. Pure.
import { few } from '../../../contracts/text.js';
import { nameOf } from '../../../kube/objects.js';
import { type NodeClaim, type NodePool, POOL_LABEL, type PoolBudget } from './kinds.js';

const NO_DRIFT: PoolBudget = { nodes: '0', reasons: ['Drifted'] };
/** Karpenter's own default, which any other budget replaces. */
const STANDARD_BUDGET: PoolBudget = { nodes: '10%' };

export const SAFE = { expireAfter: 'Never', consolidationPolicy: 'WhenEmpty', budgets: [NO_DRIFT, STANDARD_BUDGET] };

/** Whether a budget forbids this kind of disruption at all times. */
export function forbids({ spec }: NodePool, reason: 'Drifted' | 'Underutilized'): boolean {
  return (spec.disruption?.budgets ?? []).some(
    ({ nodes, schedule, reasons }) => Number.parseInt(nodes) === 0 && !schedule && (reasons?.includes(reason) ?? true),
  );
}

/** With the command that fixes it. That is one write, since a new expireAfter without the budget would drift every node. */
export function describeUnsafePool(pool: NodePool): string | undefined {
  const { consolidationPolicy, consolidateAfter, budgets = [STANDARD_BUDGET] } = pool.spec.disruption ?? {};
  const { expireAfter = '720h' } = pool.spec.template.spec;
  const consolidates =
    consolidationPolicy !== SAFE.consolidationPolicy && consolidateAfter !== 'Never' && !forbids(pool, 'Underutilized');
  const causes = [
    consolidates && 'to consolidate nodes',
    expireAfter !== SAFE.expireAfter && `when a node is ${expireAfter} old`,
    !forbids(pool, 'Drifted') && 'when the pool changes',
  ].filter(Boolean);
  if (causes.length === 0) return undefined;
  const disruption = {
    consolidationPolicy: SAFE.consolidationPolicy,
    budgets: forbids(pool, 'Drifted') ? undefined : [NO_DRIFT, ...budgets],
  };
  const patch = JSON.stringify({ spec: { disruption, template: { spec: { expireAfter: SAFE.expireAfter } } } });
  return `The NodePool ${nameOf(pool)} can evict running jobs: ${causes.join(', ')}. To stop that, run: kubectl patch nodepool ${nameOf(pool)} --type merge -p '${patch}'`;
}

/** A machine keeps the expireAfter that its pool had at its launch. */
export function describeExpiring(pool: NodePool, claims: readonly NodeClaim[]): string | undefined {
  const expiring = claims.filter(
    ({ metadata, spec }) => metadata.labels?.[POOL_LABEL] === nameOf(pool) && spec?.expireAfter !== SAFE.expireAfter,
  );
  if (expiring.length === 0 || pool.spec.template.spec.expireAfter !== SAFE.expireAfter) return undefined;
  const names = few(expiring.map((claim) => claim.status?.nodeName ?? nameOf(claim)));
  return `Older machines of the NodePool ${nameOf(pool)} still expire, even under a job: ${names}. When such a node is idle, replace it with "kubectl delete node"`;
}
