// The common clean-up steps, and what each leaves behind if it fails.
import type { Report } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import type { StepSpec } from './run.js';

export const RELEASE_LOCK = { activity: 'slipwayReleaseLock', title: 'Release the cluster lock' } as const;
export const REMOVE_TASK_PODS = { activity: 'slipwayRemoveTaskPods', title: 'Remove the task pods' } as const;

/** The nodes whose last change was a cordon. */
function cordonedIn({ changes }: Report): string[] {
  return changes.flatMap(({ kind, name, detail = '' }) =>
    kind === 'Node' && /(?<!un)cordon$/.test(detail) ? name : [],
  );
}

/** `report` is the whole run's. */
export function describeLeftovers(
  { activity, title }: StepSpec,
  options: object,
  report: Report,
  cause: string,
): string {
  const { node, namespace } = options as { node?: string; namespace?: string };
  const cordons = `the cordon of ${node ?? (few(cordonedIn(report), 10) || "the run's nodes")}`;
  const left: Record<string, string> = {
    slipwayReleaseLock: 'the Lease kube-system/slipway, which the next run takes over',
    slipwayRemoveTaskPods: `pods with the label slipway.dev/step${namespace ? ` in ${namespace}` : ''}`,
    slipwayLiftCordons: cordons,
    slipwayGiveUpNode: cordons,
    slipwayEndAcceptance: cordons,
  };
  return `Clean-up is not complete${left[activity] ? `, and may leave ${left[activity]}` : ''}. ${title}: ${cause}`;
}
