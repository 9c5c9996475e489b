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
  isFinished,
  type Pod,
  Pods,
} from '../../../kube/objects.js';
import type { Query } from '../../../kube/reader.js';
import { TASK_LABEL } from '../../ops/writer.js';

const OBJECTIONS = {
  daemonSet: 'belong to a DaemonSet (set ignoreDaemonSets to leave them running)',
  orphan: 'belong to a DaemonSet that is gone (set allowUnmanaged to evict them)',
  emptyDir: 'have emptyDir data (set deleteEmptyDirData to evict them and lose the data)',
  unmanaged: 'have no controller to replace them (set allowUnmanaged to evict them)',
};

export interface DrainRules extends DrainSettings {
  /** Pods that are waited for, and never evicted. */
  isJob?: ((pod: Pod) => boolean) | undefined;
  stays?: (pod: Pod) => boolean;
}

export type Fate = 'evict' | 'leave' | 'await' | keyof typeof OBJECTIONS;

/** kubectl's filters, in kubectl's order: the first that leaves or forbids a pod settles it. */
export function classifier(settings: DrainRules, daemonSets: readonly DaemonSet[], now: number): (pod: Pod) => Fate {
  const existing = new Set(daemonSets.map(({ metadata }) => fullName(metadata)));
  const selector = parseSelector(settings.podSelector ?? {});
  const skipAfterMs = settings.skipWaitForDeleteTimeout ? toMs(settings.skipWaitForDeleteTimeout) : Infinity;
  return (pod) => {
    const { labels, annotations, namespace, deletionTimestamp } = pod.metadata;
    if (settings.isJob?.(pod)) return 'await';
    if (settings.stays?.(pod)) return 'leave';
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
    if (annotations?.['kubernetes.io/config.mirror'] !== undefined) return 'leave';
    if (isActive && !settings.deleteEmptyDirData && pod.spec?.volumes?.some(({ emptyDir }) => emptyDir))
      return 'emptyDir';
    return isActive && !controller && !settings.allowUnmanaged ? 'unmanaged' : 'evict';
  };
}

/** The failure for the pods that forbid a drain, if there are any. */
export function objectionTo(pods: readonly Pod[], fateOf: (pod: Pod) => Fate): Failure | undefined {
  const groups = [...groupBy(pods, fateOf)]
    .filter(([fate]) => fate in OBJECTIONS)
    .sort(([a], [b]) => a.localeCompare(b));
  const parts = groups.map(
    ([fate, same]) =>
      `pods that ${OBJECTIONS[fate as keyof typeof OBJECTIONS]}: ${few(
        same.map(({ metadata }) => fullName(metadata)),
        5,
      )}`,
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
