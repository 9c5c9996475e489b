import { isNodeReady, type Lease, Leases, nameOf, type Node } from '../../../kube/objects.js';
import type { KubeReader } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { writeTime } from '../../ops/cluster-time.js';
import { waitUntil } from '../../runtime/wait.js';
import { nodeQuery } from './choose-nodes.js';

/** Why a node counts as alive. A kubelet that reports "not ready" still runs its pods. */
function signOfLife(node: Node, lease: Lease | undefined, now: number): string | undefined {
  const ready = node.status?.conditions?.find(({ type }) => type === 'Ready')?.status;
  if (ready === 'True') return 'it is Ready';
  if (ready === 'False') return 'its kubelet still reports, although the node is not Ready';
  const { leaseDurationSeconds = 40 } = lease?.spec ?? {};
  return lease && now < writeTime(lease) + leaseDurationSeconds * 1000
    ? 'its kubelet has just renewed its Lease'
    : undefined;
}

export async function findSignOfLife(kube: KubeReader, node: Node): Promise<string | undefined> {
  return signOfLife(node, await kube.find(Leases, { namespace: 'kube-node-lease', name: nameOf(node) }), kube.now());
}

const leaseQuery = (name: string) => ({
  kind: Leases,
  namespace: 'kube-node-lease',
  fieldSelector: `metadata.name=${name}`,
});

/** Waits until the node is Ready and its kubelet has renewed its Lease. A node that is down looks Ready for a minute. */
export async function awaitSignOfLife(attempt: Attempt, name: string): Promise<void> {
  const versionOf = ([lease]: Lease[]) => lease?.metadata.resourceVersion;
  const first = versionOf(await attempt.kube.list(leaseQuery(name)));
  await waitUntil(attempt, { nodes: nodeQuery({ nodes: [name] }), leases: leaseQuery(name) }, ({ nodes, leases }) =>
    nodes.some(isNodeReady) && (versionOf(leases) ?? first) !== first
      ? { done: undefined }
      : {
          waitReason: 'NodeReady',
          waitingFor:
            nodes.length > 0
              ? `${name} to be Ready, and to renew its Lease`
              : `${name} to register again, since someone deleted its Node`,
          advice: 'Check the machine and its kubelet',
        },
  );
}
