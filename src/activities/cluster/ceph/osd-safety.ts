import { z } from 'zod';
import { few, plural } from '../../../contracts/text.js';
import type { Ceph, OsdMap, TreeNode } from './ceph.js';

const rules = z.array(
  z.object({
    rule_id: z.int(),
    steps: z.array(z.object({ op: z.string(), item_name: z.string().optional(), type: z.string().optional() })),
  }),
);
const groups = z.array(z.object({ pgid: z.string(), state: z.string(), acting: z.array(z.int()) }));
const groupDump = z.union([groups, z.object({ pg_stats: groups.default([]) }).transform(({ pg_stats }) => pg_stats)]);

export interface Layout extends OsdMap {
  tree: TreeNode[];
  rules: z.infer<typeof rules>;
  groups: z.infer<typeof groups>;
}

export async function readLayout(ceph: Ceph): Promise<Layout> {
  const [map, tree, found, placed] = await Promise.all([
    ceph.map(),
    ceph.tree(),
    ceph.read(rules, 'osd', 'crush', 'rule', 'dump'),
    ceph.read(groupDump, 'pg', 'dump', 'pgs_brief'),
  ]);
  return { ...map, tree, rules: found, groups: placed };
}

function descendants(tree: readonly TreeNode[], top: TreeNode | undefined): TreeNode[] {
  return top
    ? [top, ...tree.filter(({ id }) => top.children.includes(id)).flatMap((child) => descendants(tree, child))]
    : [];
}

const hasClass = ({ id, device_class }: TreeNode, deviceClass: string | undefined) =>
  id >= 0 && (!deviceClass || device_class === deviceClass);

function countPlaces(
  tree: readonly TreeNode[],
  among: readonly TreeNode[],
  domain: string | undefined,
  counts: (osd: TreeNode) => boolean,
) {
  return among.filter((node) => node.type === domain && descendants(tree, node).some(counts)).length;
}

/** How many failure domains have OSDs that are up and in, by `DOMAIN/CLASS`. An empty class stands for any. */
export function placesIn(tree: readonly TreeNode[]): Record<string, number> {
  const domains = new Set(tree.map(({ type }) => type));
  const classes = [...new Set(['', ...tree.flatMap(({ device_class }) => device_class ?? [])])];
  return Object.fromEntries(
    [...domains].flatMap((domain) =>
      classes.map((one) => [
        `${domain}/${one}`,
        countPlaces(tree, tree, domain, (node) => hasClass(node, one) && node.status !== 'down' && node.reweight !== 0),
      ]),
    ),
  );
}

/** Where a pool's rule may put copies. Nothing for a rule with several roots. */
export function reachOf({ tree, rules }: Layout, pool: Layout['pools'][number]) {
  const steps = rules.find(({ rule_id }) => rule_id === pool.crush_rule)?.steps ?? [];
  const [take, another] = steps.filter(({ op }) => op === 'take');
  if (!take || another) return undefined;
  const domain = steps.findLast(({ op }) => op.startsWith('choose'))?.type;
  const [root, deviceClass] = take.item_name?.split('~') ?? [];
  const nodes = descendants(
    tree,
    tree.find(({ name }) => name === root),
  );
  const osds = nodes.filter((node) => hasClass(node, deviceClass)).map(({ id }) => id);
  const places = (counts: (id: number) => boolean) =>
    countPlaces(tree, nodes, domain, ({ id }) => osds.includes(id) && counts(id));
  return { domain, osds, places };
}

/** A pool whose rule could not place all its copies without the leaving OSDs. */
function shortage(layout: Layout, pool: Layout['pools'][number], leaving: readonly number[]): string | undefined {
  const reach = reachOf(layout, pool);
  if (!reach?.osds.some((id) => leaving.includes(id))) return undefined;
  const left = reach.places((id) => !leaving.includes(id) && layout.osds.some((osd) => osd.osd === id && osd.in));
  return left < pool.size
    ? `${pool.pool_name} needs ${plural(pool.size, reach.domain ?? 'place')} and would have ${left}`
    : undefined;
}

/**
 * Placement groups that are not whole without these OSDs. Ceph's own verdict is not enough: it overlooks stale groups,
 * and just after "osd out" it has forgotten what an OSD stores, and calls it safe while objects are still degraded.
 */
export function unsettledGroups({ groups }: Layout, leaving: readonly number[]): Layout['groups'] {
  return groups.filter(({ state, acting }) => {
    const flags = state.split('+');
    return (
      !flags.includes('active') ||
      !flags.includes('clean') ||
      flags.includes('stale') ||
      acting.some((id) => leaving.includes(id))
    );
  });
}

/** Why these OSDs can never become safe to destroy, as the cluster is. */
export function whyNeverSafe(layout: Layout, leaving: readonly number[]): string | undefined {
  const down = layout.osds.filter(({ up }) => !up).map(({ osd }) => osd);
  const isLost = ({ state, acting }: Layout['groups'][number]) =>
    /down|incomplete/.test(state)
      ? leaving.some((id) => down.includes(id)) && down.every((id) => leaving.includes(id))
      : acting.length > 0 && acting.every((id) => leaving.includes(id) && down.includes(id));
  const lost = layout.pools.filter(({ pool }) =>
    layout.groups.some((group) => group.pgid.startsWith(`${pool}.`) && isLost(group)),
  );
  if (lost.length > 0)
    return `they are down, and hold the only copy of data in ${few(lost.map(({ pool_name }) => pool_name))}. Bring the node back`;
  const shortages = layout.pools.flatMap((pool) => shortage(layout, pool, leaving) ?? []);
  return shortages.length > 0 ? `${few(shortages)}. Add a storage node, or lower the replication` : undefined;
}

/** The unsettled groups that waiting cannot help. Accepting a loss gives up these, and no others. */
export function hopelessGroups(layout: Layout, leaving: readonly number[]): Layout['groups'] {
  const short = layout.pools.filter((pool) => shortage(layout, pool, leaving)).map(({ pool }) => String(pool));
  const running = layout.osds.filter(({ osd, up }) => up && leaving.includes(osd));
  const lostStates = running.length === 0 ? /stale|down|incomplete|unknown/ : /stale|down|incomplete/;
  return unsettledGroups(layout, leaving).filter(({ pgid, state }) => {
    if (running.length < leaving.length && lostStates.test(state)) return true;
    const isMoving = /peering|activating|recover(ing|y_wait)|backfill(ing|_wait)|unknown/.test(state);
    return !isMoving && short.includes(pgid.split('.')[0] ?? '');
  });
}
