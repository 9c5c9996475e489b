// Which pods must be left to finish. Pure.
import type { JobRules } from '../../../contracts/maintenance.js';
import { parseSelector, satisfies } from '../../../contracts/selectors.js';
import { few, plural } from '../../../contracts/text.js';
import { controllerOf, fullName, isFinished, isMirrorPod, type Pod } from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import { TASK_LABEL } from '../../ops/writer.js';
import { podsOn } from './drain-plan.js';

/** KMM's pod, which restarts until it has loaded or unloaded a driver. It belongs to its node, as a DaemonSet's does. */
export const isDriverLoader = (pod: Pod) => controllerOf(pod)?.kind === 'NodeModulesConfig';

/** Tells the pods that must be left to finish. */
export function jobTest({ podSelector }: Pick<JobRules, 'podSelector'>): (pod: Pod) => boolean {
  const selector = podSelector && parseSelector(podSelector);
  return (pod) => {
    const { labels, annotations = {} } = pod.metadata;
    const neverEnds = isMirrorPod(pod) || controllerOf(pod)?.kind === 'DaemonSet' || isDriverLoader(pod);
    if (neverEnds || isFinished(pod) || labels?.[TASK_LABEL]) return false;
    return (
      ['Never', 'OnFailure'].includes(pod.spec?.restartPolicy ?? '') ||
      (annotations['karpenter.sh/do-not-disrupt'] ?? 'false') !== 'false' ||
      annotations['cluster-autoscaler.kubernetes.io/safe-to-evict'] === 'false' ||
      (selector ? satisfies(labels, selector) : false)
    );
  };
}

export function describeJobs(jobs: readonly Pod[]): string {
  const names = jobs.map((pod) => {
    const owner = controllerOf(pod);
    return `${fullName(pod.metadata)}${owner ? ` (${owner.kind} ${owner.name})` : ''}`;
  });
  return `${plural(jobs.length, 'job')} to finish: ${few(names)}`;
}

export function jobsOn(names: readonly string[], rules: Pick<JobRules, 'podSelector'>): Query<Pod> {
  const [query, isJob] = [podsOn(names), jobTest(rules)];
  return { ...query, keep: (pod) => Boolean(query.keep?.(pod)) && isJob(pod) };
}
