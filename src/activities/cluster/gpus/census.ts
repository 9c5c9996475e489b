// Which GPUs each node has, whether a device plugin or a DRA driver serves them.
import {
  type DaemonSet,
  defineKind,
  DeviceClasses,
  isNodeReady,
  type Kind,
  type KubeObject,
  type Node,
  type ResourceSlice,
  ResourceSlices,
} from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { type DeviceTaintRule, type DraIndex, type DraObjects, indexDra, NO_DRA, vendorOfDriver } from './dra.js';
import { gpusOf, vendorOfNode } from './inventory.js';
import type { Vendor } from './vendors/index.js';

/** The kind has another version in each few releases of Kubernetes. */
const TAINT_RULES = ['v1', 'v1beta2', 'v1alpha3'].map((version) =>
  defineKind<DeviceTaintRule>(`resource.k8s.io/${version}`, 'DeviceTaintRule'),
);
const RULES_FRESH_MS = 2000;

export const SLICES_QUERY = {
  kind: ResourceSlices,
  keep: ({ spec }: ResourceSlice) => vendorOfDriver(spec.driver) !== undefined,
  optional: true,
};

/** A look at one node need not list the slices of thousands. */
export const slicesOn = (names: readonly string[]) => ({
  ...SLICES_QUERY,
  fieldSelector: names.length === 1 ? `spec.nodeName=${names[0]}` : undefined,
});

export class Census {
  constructor(
    readonly draOn: DraIndex,
    /** For a wait, since no watch announces a changed class or taint rule. */
    readonly pollMs?: number,
  ) {}

  readonly gpusOf = (node: Node): number => gpusOf(node) || (this.draOn(node)?.usable ?? 0);

  readonly hasWorkingGpus = (node: Node): boolean => isNodeReady(node) && this.gpusOf(node) > 0;

  readonly vendorOf = (node: Node): Vendor | undefined => {
    const dra = this.draOn(node);
    return vendorOfNode(node) ?? (dra?.isKnown ? dra.vendor : undefined);
  };
}

/** Counts only what a Node's own status shows. */
export const STATUS_ONLY = new Census(NO_DRA);

/** Takes a census as often as a wait needs one. A cluster with no slices of GPUs costs it no further request. */
export class CensusTaker {
  private rules: (Pick<DraObjects, 'deviceClasses' | 'taintRules'> & { readAt: number }) | undefined;
  private ruleKinds = TAINT_RULES;

  constructor(private readonly attempt: Pick<Attempt, 'kube'>) {}

  /** Without `daemonSets` it does not know the nodes that a driver is only about to serve. */
  async take(seen: { resourceSlices: ResourceSlice[]; daemonSets?: DaemonSet[] }): Promise<Census> {
    const { resourceSlices, daemonSets = [] } = seen;
    if (resourceSlices.length === 0)
      return new Census(indexDra({ resourceSlices, daemonSets, deviceClasses: [], taintRules: [] }));
    if (!this.rules || performance.now() - this.rules.readAt >= RULES_FRESH_MS) this.rules = await this.readRules();
    return new Census(indexDra({ resourceSlices, daemonSets, ...this.rules }), RULES_FRESH_MS);
  }

  private async readRules() {
    const read = <T extends KubeObject>(kind: Kind<T>) => this.attempt.kube.snapshot({ kind, optional: true });
    const [classes, rules] = await Promise.all([read(DeviceClasses), Promise.all(this.ruleKinds.map(read))]);
    this.ruleKinds = this.ruleKinds.filter((_, index) => rules[index]?.version !== undefined).slice(0, 1);
    return {
      deviceClasses: classes.items,
      taintRules: rules.find(({ version }) => version !== undefined)?.items ?? [],
      readAt: performance.now(),
    };
  }
}

export async function takeCensus(attempt: Attempt, daemonSets?: DaemonSet[] | Promise<DaemonSet[]>): Promise<Census> {
  const [resourceSlices, seen] = await Promise.all([attempt.kube.list(SLICES_QUERY), daemonSets]);
  return new CensusTaker(attempt).take({ resourceSlices, daemonSets: seen });
}
