import { splitImage } from '../../contracts/gpu.js';
import { formatRequirements, parseSelector } from '../../contracts/selectors.js';
import { groupBy } from '../../contracts/text.js';
import {
  type Container,
  controllerOf,
  type DaemonSet,
  fullName,
  isOurs,
  MANAGED_BY,
  type Node,
  type Pod,
  Pods,
  type PodSpec,
} from '../../kube/objects.js';
import { nodeNameOf, selectorsOf, selectsNode, taintsBlockingDaemon } from '../../kube/scheduling.js';

export const PLUGIN_NAME = 'nvidia-device-plugin-daemonset';
export const PLUGIN_CONTAINER = 'nvidia-device-plugin-ctr';

const PLUGIN_IMAGE = /(^|\/)(k8s-device-plugin|nvidia-(gpu-|k8s-)?device-plugin)$/;
/** NVIDIA's image also runs these, and AMD's has the same name. */
const NOT_THE_PLUGIN = /gpu-feature-discovery|mps-control-daemon|config-manager|(^|\/)rocm\//;

export function podSpecOf(daemonSet: DaemonSet): PodSpec {
  return daemonSet.spec.template.spec ?? { containers: [] };
}

export function pluginContainer(spec: PodSpec | undefined): Container | undefined {
  return spec?.containers.find(({ name, image = '', command = [] }) => {
    if (NOT_THE_PLUGIN.test([image, ...command].join(' '))) return false;
    return (
      name === PLUGIN_CONTAINER || name === 'nvidia-device-plugin' || PLUGIN_IMAGE.test(splitImage(image).repository)
    );
  });
}

export function isPlugin(daemonSet: DaemonSet): boolean {
  return pluginContainer(podSpecOf(daemonSet)) !== undefined;
}

/** The tool that manages an object, if it is not Slipway and has left its mark. */
export function foreignOwner(daemonSet: DaemonSet): string | undefined {
  const { labels = {}, annotations = {} } = daemonSet.metadata;
  const controller = controllerOf(daemonSet);
  const release = annotations['meta.helm.sh/release-name'];
  if (controller) return { ClusterPolicy: 'the GPU Operator', Module: 'KMM' }[controller.kind] ?? controller.kind;
  if (release) return `Helm (release ${release})`;
  if (isOurs(daemonSet)) return undefined;
  if (daemonSet.spec.template.metadata?.labels?.[MANAGED_BY] === 'gpu-operator') return 'the GPU Operator';
  if (labels['addonmanager.kubernetes.io/mode']) return "the cluster's add-on manager";
  if (annotations['argocd.argoproj.io/tracking-id'] ?? labels['argocd.argoproj.io/instance']) return 'Argo CD';
  if (labels['kustomize.toolkit.fluxcd.io/name']) return 'Flux';
  if (annotations['objectset.rio.cattle.io/id']) return "K3s, RKE2 or Rancher's Fleet";
  return labels[MANAGED_BY];
}

export function ownerOf(daemonSet: DaemonSet): string {
  return foreignOwner(daemonSet) ?? (isOurs(daemonSet) ? 'slipway' : 'an unknown tool');
}

export function describePlugin(daemonSet: DaemonSet): string {
  return `${fullName(daemonSet.metadata)}, managed by ${ownerOf(daemonSet)}`;
}

/** Whether the DaemonSet wants a pod on this node. */
export function runsOn(daemonSet: DaemonSet, node: Node): boolean {
  const spec = podSpecOf(daemonSet);
  return selectsNode(spec, node) && taintsBlockingDaemon(spec, node).length === 0;
}

/** A selector by operating system or architecture alone says nothing of where the GPUs are. */
export function picksGpuNodes(daemonSet: DaemonSet): boolean {
  const isTelling = ({ key }: { key: string }) => !/^(beta\.)?kubernetes\.io\/(os|arch)$/.test(key);
  return selectorsOf(podSpecOf(daemonSet)).every((selector) =>
    selector.some((term) => isTelling(term) && !['NotIn', 'DoesNotExist'].includes(term.operator)),
  );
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
