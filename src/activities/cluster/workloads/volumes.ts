import { inParallel } from '../../../common/async.js';
import {
  type Address,
  defineKind,
  fullName,
  type KubeObject,
  nameOf,
  type Node,
  type Pod,
} from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';

export type Attachment = KubeObject & { spec: { nodeName: string; source: { persistentVolumeName?: string } } };

export const Attachments = defineKind<Attachment>('storage.k8s.io/v1', 'VolumeAttachment');
const Claims = defineKind<KubeObject & { spec?: { volumeName?: string } }>('v1', 'PersistentVolumeClaim');

function claimsOf({ metadata, spec }: Pod): Address[] {
  return (spec?.volumes ?? []).flatMap(({ name, persistentVolumeClaim, ephemeral }) => {
    const claim = persistentVolumeClaim?.claimName ?? (ephemeral && `${metadata.name}-${name}`);
    return claim ? { namespace: metadata.namespace, name: claim } : [];
  });
}

/** Adds the volumes of these pods' claims to `known`. A bound claim keeps its volume, so it is read only once. */
export function readClaimVolumes(kube: KubeReader, pods: readonly Pod[], known: Map<string, string>): Promise<void> {
  const unknown = pods.flatMap(claimsOf).filter((address) => !known.has(fullName(address)));
  return inParallel(unknown, async (address) => {
    const volume = (await kube.find(Claims, address))?.spec?.volumeName;
    if (volume) known.set(fullName(address), volume);
  });
}

/** The volumes still attached to a node, but for those of the pods that stay on it. */
export function lingeringVolumes(
  node: Node,
  staying: readonly Pod[],
  { attachments, claimVolumes }: { attachments: readonly Attachment[]; claimVolumes: ReadonlyMap<string, string> },
): string[] {
  const attached = attachments.filter(({ spec }) => spec.nodeName === nameOf(node));
  const reported = (node.status?.volumesAttached ?? []).map(({ name }) => name);
  const kept = new Set(staying.flatMap(claimsOf).flatMap((claim) => claimVolumes.get(fullName(claim)) ?? []));
  const names = attached
    .map((attachment) => attachment.spec.source.persistentVolumeName ?? nameOf(attachment))
    .filter((name) => !kept.has(name));
  // The node's own list names volumes by their handles, so it can be judged only by its length.
  return names.length > 0 || reported.length <= kept.size ? names : reported;
}
