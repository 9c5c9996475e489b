import { z } from 'zod';
import type { DaemonSet, Node } from '../../../kube/objects.js';
import { type Sharing, tally } from '../../cluster/gpus/sharing.js';
import { nodeMark } from '../../ops/node-by-node.js';
import { AnnotationRecord } from '../../ops/records.js';

export const UPGRADE_ANNOTATION = 'slipway.dev/upgrade';

/** What a node advertised before: its devices and shares, and the replicas and MIG strategy behind them. */
const before = z.tuple([z.number(), z.number(), z.number(), z.string()]);
export const upgradeRecord = new AnnotationRecord(UPGRADE_ANNOTATION, {
  nodes: z.record(z.string(), before),
  /** The nodes whose pods were deleted last. One that is then not Ready stops the upgrade, in any later run too. */
  inFlight: z.array(z.string()).optional(),
});

export type Before = z.infer<typeof before>;

/**
 * The nodes that had GPUs when the pods began to change. It is written to the DaemonSet together with the new
 * template, so that a retry, a reset or another run still knows a node that has lost its GPUs from a CPU node.
 */
export type UpgradeRecord = Record<string, Before>;

export function readUpgrade(daemonSet: DaemonSet | undefined): UpgradeRecord | undefined {
  return upgradeRecord.read(daemonSet)?.nodes;
}

export function readInFlight(daemonSet: DaemonSet | undefined): string[] | undefined {
  return upgradeRecord.read(daemonSet)?.inFlight;
}

export function addToRecord(
  record: UpgradeRecord | undefined,
  nodes: readonly Node[],
  sharingOn: (node: Node) => Sharing,
): UpgradeRecord {
  const entries = nodes.flatMap((node): [string, Before][] => {
    const sharing = sharingOn(node);
    const { devices, shares } = tally(node, sharing);
    return shares > 0 ? [[nodeMark(node), [devices, shares, sharing.replicas, sharing.mig]]] : [];
  });
  return { ...Object.fromEntries(entries), ...record };
}

/**
 * Holds the controller back while Slipway replaces the pods itself. A rolling update would do no better than the
 * pods' readiness: it would run on through nodes that lose their GPUs, and stall on CPU nodes whose pod cannot start.
 */
export function withRecord(daemonSet: DaemonSet, nodes: UpgradeRecord, inFlight?: string[]): DaemonSet {
  const { metadata, spec } = daemonSet;
  const annotations = { ...metadata.annotations, ...upgradeRecord.toAnnotations({ nodes, inFlight }) };
  const updateStrategy = { ...spec.updateStrategy, type: 'OnDelete' };
  return { metadata: { ...metadata, annotations }, spec: { ...spec, updateStrategy } };
}

export function withoutRecord({ metadata: { name, namespace, labels }, spec }: DaemonSet): DaemonSet {
  const updateStrategy = { ...spec.updateStrategy, type: 'RollingUpdate' };
  return { metadata: { name, namespace, labels }, spec: { ...spec, updateStrategy } };
}
