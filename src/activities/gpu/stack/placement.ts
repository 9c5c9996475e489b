// The first decision of a pass: which of a config's objects to write. Pure: reconciler.ts observes and acts.
import { digest } from '../../../common/digest.js';
import { type DaemonSet, type KubeObject, nameOf, type Node, type RuntimeClass } from '../../../kube/objects.js';
import { type Claim, findOutsider, findOverlap } from '../../cluster/gpus/stack/claims.js';
import {
  DRIVER_LABEL,
  keyOfPart,
  livePartsOf,
  Modules,
  type Part,
  RUNTIME_CLASS,
  type SeenObjects,
} from '../../cluster/gpus/stack/components.js';
import { joiningLabels } from '../../cluster/gpus/stack/driver-modules.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { contentOf } from '../../ops/diff.js';
import type { StackAction } from './actions.js';
import { stackParts, stackPlacement } from './manifests.js';

export interface PlacementSnapshot extends SeenObjects {
  nodes: readonly Node[];
  daemonSets: DaemonSet[];
  runtimeClasses: readonly RuntimeClass[];
  claims: Claim[];
  hasMonitors: boolean;
}

export interface PartPlan {
  part: Part;
  /** What must be done on the nodes first. */
  preparation?: StackAction | undefined;
  /** The object, as the watch shows it. */
  seen: KubeObject | undefined;
  /** Whether that is how it was last left, so that the server need not be asked. */
  isCurrent: boolean;
}

export type PlacementDecision =
  { conflict: string } | { mustClaim: boolean; mustCreateClass: boolean; parts: PartPlan[] };

/** Changes when the wanted object or the live one does. */
export function fingerprintOf({ object }: Part, live: KubeObject): string {
  return digest([object, live.metadata.uid, contentOf(live)]);
}

function preparationFor(spec: StackSpec, part: Part, nodes: readonly Node[], isSeen: boolean): StackAction | undefined {
  // With the labels of a deleted DaemonSet still on, a new one would restart every containerd at once.
  if (part.component === 'toolkit' && !isSeen) return { type: 'unlabelIfAbsent', part };
  if (part.kind !== Modules) return undefined;
  // Labels that the Module may still select by stay: without them KMM would unload the driver.
  const needsLabel = !stackPlacement(spec).nodeSelector;
  const isWanted = (node: Node) => selects(spec, node) && (needsLabel || DRIVER_LABEL in (node.metadata.labels ?? {}));
  const isOthers = ({ metadata }: Node) => (metadata.labels?.[DRIVER_LABEL] ?? spec.name) !== spec.name;
  const labelsFor = (node: Node) => ({
    ...joiningLabels(spec, node),
    ...(!isOthers(node) && { [DRIVER_LABEL]: isWanted(node) ? spec.name : null }),
  });
  return { type: 'setLabels', nodes, labelsFor };
}

/** `fingerprints` holds that of each object as it was last left. */
export function decidePlacement(
  spec: StackSpec,
  snapshot: PlacementSnapshot,
  fingerprints: ReadonlyMap<string, string>,
): PlacementDecision {
  const { claims, nodes } = snapshot;
  const conflict = findOverlap(claims, spec, nodes) ?? findOutsider(spec, snapshot.daemonSets, nodes);
  if (conflict) return { conflict };

  const live = new Map(livePartsOf(spec, snapshot).map((part) => [keyOfPart(part), part.object]));
  const needsClass = Boolean(spec.devicePlugin ?? spec.dcgm ?? spec.dcgmExporter ?? spec.toolkit);
  return {
    // A claim of other selectors is that of a deploy, which is about to record them.
    mustClaim: !claims.some(({ name, selectors }) => name === spec.name && selectors.length > 0),
    mustCreateClass: needsClass && !snapshot.runtimeClasses.some((one) => nameOf(one) === RUNTIME_CLASS),
    parts: stackParts(spec, snapshot.hasMonitors).map((part) => {
      const seen = live.get(keyOfPart(part));
      const isCurrent = seen !== undefined && fingerprints.get(keyOfPart(part)) === fingerprintOf(part, seen);
      return { part, seen, isCurrent, preparation: preparationFor(spec, part, nodes, seen !== undefined) };
    }),
  };
}
