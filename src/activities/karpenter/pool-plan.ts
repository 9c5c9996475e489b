// A NodePool's next spec, and which nodes that makes Karpenter replace. Pure.
import type { InstallOptions } from '../../contracts/karpenter.js';
import { type Requirement, satisfies } from '../../contracts/selectors.js';
import { toPattern } from '../../contracts/taints.js';
import { canonical, withoutUndefined } from '../../contracts/text.js';
import type { Node, Taint } from '../../kube/objects.js';
import { NODE_CLASS, type NodePool } from '../cluster/karpenter/kinds.js';
import { forbids, SAFE } from '../cluster/karpenter/pool-safety.js';
import { OURS } from '../ops/ownership.js';

export type PoolOptions = Pick<InstallOptions, 'regions' | 'nodeClass' | 'nodePools' | 'allowInUse'> & {
  nodeClass: { name: string };
};
type PoolInput = PoolOptions['nodePools'][number];

/** The vendor has Linode's regions as zones. */
const ZONE = 'topology.kubernetes.io/zone';
/** The input's regions at the last install. Unless they change, a pool keeps zones of its own. */
const REGIONS = 'slipway.dev/regions';

/** Without a capacity type, Karpenter asks only for spot machines when it replaces a node. */
const STANDARD = {
  'kubernetes.io/arch': 'amd64',
  'kubernetes.io/os': 'linux',
  'karpenter.sh/capacity-type': 'on-demand',
};

const oneOf = (key: string, values: string[]): Requirement => ({ key, operator: 'In', values });

/** A requirement of the pool's own replaces the default of the same key. */
function requirementsOf(given: PoolInput['requirements'], regions: string[], live: NodePool | undefined) {
  const current = live?.spec.template.spec.requirements ?? [
    ...Object.entries(STANDARD).map(([key, value]) => oneOf(key, [value])),
    oneOf(ZONE, regions),
  ];
  const hasNewRegions = (live?.metadata.annotations?.[REGIONS] ?? regions.join()) !== regions.join();
  const kept = current.map((one) => (one.key === ZONE && hasNewRegions ? oneOf(ZONE, regions) : one));
  if (!given) return kept;
  const isDefault = ({ key }: Requirement) =>
    (key in STANDARD || key === ZONE) && !given.some((own) => own.key === key);
  return [...kept.filter(isDefault), ...given];
}

/** A pool from before that annotation does not show whether its zones are its own. */
export function describeKeptZones(live: NodePool | undefined, next: NodePool, regions: string[]): string | undefined {
  const { values = regions } = next.spec.template.spec.requirements?.find(({ key }) => key === ZONE) ?? {};
  if (!live || live.metadata.annotations?.[REGIONS] || values.join() === regions.join()) return undefined;
  return `The NodePool ${live.metadata.name} keeps its zones ${values.join(', ')}, which differ from regions. To change them, give it a requirement for ${ZONE}`;
}

function toTaints(given: PoolInput['taints']): Taint[] | undefined {
  return given?.map((taint) => {
    const { key, value, effect } = toPattern(taint);
    return { key, value, effect } as Taint;
  });
}

/** What the input leaves out keeps its live value. On a new pool, it gets one that evicts no job. */
export function poolManifest(input: PoolInput, { regions, nodeClass }: PoolOptions, live?: NodePool): NodePool {
  const { name, labels, taints, startupTaints, requirements, expireAfter, disruption, ...rest } = input;
  const { consolidationPolicy, budgets } = SAFE;
  const base = live?.spec ?? {
    template: { spec: { expireAfter: SAFE.expireAfter } },
    disruption: { consolidationPolicy, consolidateAfter: '2m', budgets },
  };
  const spec = {
    ...base.template.spec,
    ...withoutUndefined({ expireAfter, taints: toTaints(taints), startupTaints: toTaints(startupTaints) }),
    requirements: requirementsOf(requirements, regions, live),
    nodeClassRef: { ...NODE_CLASS, name: nodeClass.name },
  };
  const metadata = labels ? { ...base.template.metadata, labels } : base.template.metadata;
  return {
    metadata: { name, labels: OURS, annotations: { [REGIONS]: regions.join() } },
    spec: {
      ...base,
      ...withoutUndefined(rest),
      template: { metadata, spec },
      disruption: { ...base.disruption, ...withoutUndefined(disruption) },
    },
  };
}

/** Karpenter's hash of a template leaves out the requirements, the order of lists, and whatever is empty. */
function hashedPartOf({ spec: { template } }: NodePool, leftOut?: string): string {
  const fields = Object.entries({ ...template.metadata, ...template.spec }).flatMap(([key, value]) => {
    const text = canonical(Array.isArray(value) ? value.map(canonical).sort() : value);
    return ['requirements', leftOut].includes(key) || value === undefined || ['[]', '{}'].includes(text)
      ? []
      : [[key, text]];
  });
  return canonical(Object.fromEntries(fields));
}

/** Tells the pool's nodes that the change drifts. `hasDrifted` are those that only a budget has kept so far. */
export function planDrift(live: NodePool, next: NodePool, hasDrifted: (node: Node) => boolean) {
  // The way to a safe pool must stay open while it runs jobs.
  const endsExpiry = next.spec.template.spec.expireAfter === SAFE.expireAfter && forbids(next, 'Drifted');
  const [before, after] = [live, next].map((pool) => hashedPartOf(pool, endsExpiry ? 'expireAfter' : undefined));
  const liftsBudget = forbids(live, 'Drifted') && !forbids(next, 'Drifted');
  const known = new Set(live.spec.template.spec.requirements?.map(canonical));
  const added = (next.spec.template.spec.requirements ?? []).filter((one) => !known.has(canonical(one)));
  return (node: Node) =>
    before !== after || !satisfies(node.metadata.labels, added) || (liftsBudget && hasDrifted(node));
}
