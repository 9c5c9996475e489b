import { formatRequirements, parseSelector } from '../../../contracts/selectors.js';
import { groupBy } from '../../../contracts/text.js';
import { controllerOf, type DaemonSet, type Node, type Pod, Pods, type PodSpec } from '../../../kube/objects.js';
import { nodeNameOf, selectsNode, taintsBlockingDaemon } from '../../../kube/scheduling.js';

export function podSpecOf(daemonSet: DaemonSet): PodSpec {
  return daemonSet.spec.template.spec ?? { containers: [] };
}

/** Whether the DaemonSet wants a pod on this node. */
export function runsOn(daemonSet: DaemonSet, node: Node): boolean {
  const spec = podSpecOf(daemonSet);
  return selectsNode(spec, node) && taintsBlockingDaemon(spec, node).length === 0;
}

/** Other DaemonSets may carry the same labels, so a pod belongs to the one that owns it. */
export function podQuery({ metadata, spec: { selector } }: DaemonSet) {
  const requirements = [...parseSelector(selector.matchLabels ?? {}), ...(selector.matchExpressions ?? [])];
  return {
    kind: Pods,
    namespace: metadata.namespace,
    labelSelector: formatRequirements(requirements),
    keep: (pod: Pod) => controllerOf(pod)?.uid === metadata.uid,
  };
}

/** Each node's pod. While one replaces another, it is the one that stays. */
export function podsByNode(pods: readonly Pod[]): Map<string, Pod> {
  const groups = [...groupBy(pods, (pod) => nodeNameOf(pod) ?? '')];
  return new Map(
    groups.map(([node, own]) => [node, (own.find((pod) => !pod.metadata.deletionTimestamp) ?? own[0]) as Pod]),
  );
}

export function podsOf({ metadata }: DaemonSet, pods: readonly Pod[]): Pod[] {
  return pods.filter((pod) => controllerOf(pod)?.uid === metadata.uid);
}
