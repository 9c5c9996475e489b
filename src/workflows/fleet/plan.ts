// What a roll-out does next. Pure.
import type { ParsedInput } from '../../contracts/catalogue.js';
import type { Tally } from './tally.js';

type Rules = Pick<ParsedInput<'rollOut'>, 'canary' | 'maxParallel' | 'maxFailures' | 'approveAfterCanary'> & {
  clusters: readonly unknown[];
};

export type RollOutPlan =
  | 'start'
  | 'wait'
  | 'awaitApproval'
  /** In these three, no further cluster starts. */
  | 'canaryFailed'
  | 'tooManyFailed'
  | 'allStarted';

export const isFinal = (plan: RollOutPlan) => !['start', 'wait', 'awaitApproval'].includes(plan);

/** A window slides over the clusters, so that one that hangs takes up one place in it and no more. */
export function planRollOut(
  rules: Rules,
  { next, succeeded, failed, isApproved }: Tally,
  running: number,
): RollOutPlan {
  const canaries = Math.min(rules.canary, rules.clusters.length);
  if (failed.length > 0 && next <= canaries) return 'canaryFailed';
  if (failed.length > rules.maxFailures) return 'tooManyFailed';
  if (next === rules.clusters.length) return 'allStarted';
  const havePassed = succeeded >= canaries;
  if (havePassed && rules.approveAfterCanary && !isApproved) return 'awaitApproval';
  return (next < canaries || havePassed) && running < rules.maxParallel ? 'start' : 'wait';
}
