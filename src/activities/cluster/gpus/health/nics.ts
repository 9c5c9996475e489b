// A node that has lost a NIC slows every job that spans nodes. Pure.
import { few } from '../../../../contracts/text.js';
import type { Node } from '../../../../kube/objects.js';
import { currentRepairRecord } from '../../nodes/state.js';
import { countOf } from '../inventory.js';

/** The names that the RDMA, SR-IOV and EFA device plugins are usually given. */
const RDMA_RESOURCE = /^rdma\/|^mellanox\.com\/|\/(efa|hostdev)$|\/.*(rdma|roce|infiniband|mlnx)/;

export const allocatableOf = ({ status }: Node, resource: string) =>
  countOf(status?.allocatable, (name) => name === resource);

export const rdmaResourcesOf = (node: Node) =>
  Object.keys(node.status?.allocatable ?? {}).filter(
    (name) => RDMA_RESOURCE.test(name) && allocatableOf(node, name) > 0,
  );

/** A new name means that someone has changed the plugin's settings, so the old counts promise nothing. */
function recordedNics(node: Node): Record<string, number> {
  const { nics = {} } = currentRepairRecord(node);
  return rdmaResourcesOf(node).every((name) => name in nics) ? nics : {};
}

/** The counts to record, if the node has more than its record says. */
export function grownNics(node: Node): Record<string, number> | undefined {
  const nics = recordedNics(node);
  const grown = rdmaResourcesOf(node).filter((name) => allocatableOf(node, name) > (nics[name] ?? 0));
  return grown.length > 0
    ? { ...nics, ...Object.fromEntries(grown.map((name) => [name, allocatableOf(node, name)])) }
    : undefined;
}

export function describeLostNics(node: Node): string | undefined {
  const lost = Object.entries(recordedNics(node)).filter(([name, count]) => allocatableOf(node, name) < count);
  return lost.length > 0
    ? few(lost.map(([name, count]) => `${allocatableOf(node, name)} of ${count} ${name}`))
    : undefined;
}
