import type { DrainSettings } from '../../../contracts/drain.js';
import { toMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';
import { parseSelector, satisfies } from '../../../contracts/selectors.js';
import { few, groupBy } from '../../../contracts/text.js';
import {
  type Budget,
  controllerOf,
  type DaemonSet,
  fullName,
  fullNameOf,
  isFinished,
  isMirrorPod,
  type Pod,
  Pods,
} from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import { TASK_LABEL } from '../../ops/writer.js';
import type { WorkloadReader } from './read-workloads.js';
import { losesFiles } from './rule.js';
import type { Workloads } from './workloads.js';

const OBJECTIONS = {
  daemonSet: 'belong to a DaemonSet (set ignoreDaemonSets to leave them running)',
  orphan: 'belong to a DaemonSet that is gone (set allowUnmanaged to evict them)',
  emptyDir: 'have emptyDir data (set deleteEmptyDirData to evict them and lose the data)',
  unmanaged: 'have no controller to replace them (set allowUnmanaged to evict them)',
};

export interface DrainRules extends DrainSettings {
  /** For a maintenance, which knows its workloads. Without it, a drain follows kubectl. */
  reader?: WorkloadReader;
}

/** What a pod's fate depends on, besides the settings. */
export interface DrainFacts {
  daemonSets: readonly DaemonSet[];
  workloads?: Workloads | undefined;
  now: number;
}

export type Fate = 'evict' | 'leave' | 'await' | keyof typeof OBJECTIONS;

/** kubectl's filters, in kubectl's order: the first that leaves or forbids a pod settles it. */
export function classifier(settings: DrainRules, { daemonSets, workloads, now }: DrainFacts): (pod: Pod) => Fate {
  const existing = new Set(daemonSets.map(fullNameOf));
  const selector = parseSelector(settings.podSelector ?? {});
  const skipAfterMs = settings.skipWaitForDeleteTimeout ? toMs(settings.skipWaitForDeleteTimeout) : Infinity;
  return (pod) => {
    const { labels, namespace, deletionTimestamp } = pod.metadata;
    const judgement = workloads?.judge(pod);
    if (judgement?.fate === 'wait' || workloads?.goesLater(pod)) return 'await';
    if (!satisfies(labels, selector) || now - Date.parse(deletionTimestamp ?? '') > skipAfterMs) return 'leave';
    const controller = controllerOf(pod);
    const isActive = !isFinished(pod);
    // Another run's task ends by itself, and that run still needs its log.
    if (labels?.[TASK_LABEL]) return isActive ? 'await' : 'leave';
    if (isActive && controller?.kind === 'DaemonSet' && controller.apiVersion.startsWith('apps/')) {
      if (existing.has(fullName({ namespace, name: controller.name })))
        return settings.ignoreDaemonSets ? 'leave' : 'daemonSet';
      if (!settings.allowUnmanaged) return 'orphan';
    }
    if (isMirrorPod(pod) || judgement?.fate === 'stay') return 'leave';
    if (!isActive || judgement?.isOver) return 'evict';
    const hasFiles = judgement ? losesFiles(pod, judgement) : pod.spec?.volumes?.some(({ emptyDir }) => emptyDir);
    if (hasFiles && !settings.deleteEmptyDirData) return 'emptyDir';
    return controller || settings.allowUnmanaged ? 'evict' : 'unmanaged';
  };
}

/** The failure for the pods that forbid a drain, if there are any. */
export function objectionTo(pods: readonly Pod[], fateOf: (pod: Pod) => Fate): Failure | undefined {
  const groups = [...groupBy(pods, fateOf)]
    .filter(([fate]) => fate in OBJECTIONS)
    .sort(([a], [b]) => a.localeCompare(b));
  const parts = groups.map(
    ([fate, same]) => `pods that ${OBJECTIONS[fate as keyof typeof OBJECTIONS]}: ${few(same.map(fullNameOf), 5)}`,
  );
  return parts.length > 0
    ? new Failure('Unsafe', 'PodsForbidDrain', `The drain is blocked by ${parts.join('; and by ')}`)
    : undefined;
}

export function budgetsOf({ metadata }: Pod, budgets: readonly Budget[]): Budget[] {
  return budgets.filter(({ metadata: { namespace }, spec }) => {
    const { matchLabels = {}, matchExpressions = [] } = spec?.selector ?? {};
    return (
      namespace === metadata.namespace &&
      spec?.selector &&
      satisfies(metadata.labels, [...parseSelector(matchLabels), ...matchExpressions])
    );
  });
}

export function describeBudget({ metadata, status }: Budget): string {
  const { disruptionsAllowed = 0, currentHealthy = 0, desiredHealthy = 0 } = status ?? {};
  return `the budget ${fullName(metadata)} allows ${disruptionsAllowed} disruptions, with ${currentHealthy} healthy and ${desiredHealthy} needed`;
}

export function podsOn(names: readonly string[]): Query<Pod> {
  const chosen = new Set(names);
  const fieldSelector = names.length === 1 ? `spec.nodeName=${names[0]}` : undefined;
  return { kind: Pods, fieldSelector, keep: ({ spec }) => chosen.has(spec?.nodeName ?? '') };
}
