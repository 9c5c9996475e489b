import { Failure } from '../../contracts/failures.js';
import { controllerOf, type DaemonSet, FIELD_MANAGER, type KubeObject } from '../../kube/objects.js';

export const MANAGED_BY = 'app.kubernetes.io/managed-by';
/** The label of Slipway's objects. Setting it by hand hands an object over. */
export const OURS = { [MANAGED_BY]: FIELD_MANAGER };

export const CERT_MANAGER = 'cert-manager';
export const GPU_OPERATOR = 'the GPU Operator';
export const AMD_OPERATOR = "AMD's GPU Operator";

const CONTROLLERS: Record<string, string> = {
  ClusterPolicy: GPU_OPERATOR,
  GPUCluster: GPU_OPERATOR,
  DeviceConfig: AMD_OPERATOR,
  Module: 'KMM',
};

export function isOurs({ metadata }: KubeObject): boolean {
  return metadata.labels?.[MANAGED_BY] === FIELD_MANAGER;
}

/** Whether Slipway has written the object, even if someone has removed its labels since. A list drops this evidence. */
export function wasWrittenByUs({ metadata }: KubeObject): boolean {
  return metadata.managedFields?.some(({ manager }) => manager === FIELD_MANAGER) ?? false;
}

export function helmReleaseOf({ metadata }: KubeObject): string | undefined {
  return metadata.annotations?.['meta.helm.sh/release-name'];
}

/** The tool that manages an object, if it is not Slipway and has left its mark. The first three beat our label. */
export function foreignOwner(object: KubeObject): string | undefined {
  const { labels = {}, annotations = {} } = object.metadata;
  const controller = controllerOf(object)?.kind;
  const release = helmReleaseOf(object);
  if (annotations['cert-manager.io/certificate-name']) return CERT_MANAGER;
  // A static pod names its Node, which manages nothing.
  if (controller && controller !== 'Node') return CONTROLLERS[controller] ?? controller;
  if (release) return `Helm (release ${release})`;
  if (isOurs(object)) return undefined;
  if (annotations['reconcile.external-secrets.io/data-hash']) return 'ExternalSecret';

  const { template } = (object as Partial<DaemonSet>).spec ?? {};
  if (template?.metadata?.labels?.[MANAGED_BY] === 'gpu-operator') return GPU_OPERATOR;
  if (labels['addonmanager.kubernetes.io/mode']) return "the cluster's add-on manager";
  if (annotations['argocd.argoproj.io/tracking-id'] ?? labels['argocd.argoproj.io/instance']) return 'Argo CD';
  if (labels['kustomize.toolkit.fluxcd.io/name']) return 'Flux';
  if (annotations['objectset.rio.cattle.io/id']) return "K3s, RKE2 or Rancher's Fleet";
  return labels[MANAGED_BY];
}

/** For messages. */
export function ownerOf(object: KubeObject): string {
  return foreignOwner(object) ?? (isOurs(object) ? FIELD_MANAGER : 'an unknown tool');
}

/** The refusal to change what is someone else's. It names the owner, where `object` shows one. */
export function notOurs(what: string, advice: string, object?: KubeObject): Failure {
  const owner = object && foreignOwner(object);
  const message = `${what} is not managed by Slipway${owner ? `: ${owner} manages it` : ''}. ${advice}`;
  return new Failure('Conflict', 'ManagedElsewhere', message);
}
