// What a purge cannot remove through the Kubernetes API, so that a person must.
import { nameOf, type Node } from '../../kube/objects.js';
import { rancherEtcd } from '../cluster/control-plane/rancher.js';
import { isControlPlane } from '../cluster/nodes/roles.js';

/** The command that removes a member, where the distribution runs etcd outside any pod. */
export function memberRemovalOn(nodes: readonly Node[]): string | undefined {
  const infos = nodes.map(({ status }) => status?.nodeInfo);
  if (infos.some((info) => info?.kubeletVersion.includes('+k0s'))) return 'k0s etcd leave --peer-address ADDRESS';
  return infos.some((info) => info?.osImage.startsWith('Talos')) ? 'talosctl etcd remove-member ID' : undefined;
}

export function leftoversOf(node: Node, isAlive: boolean): string[] {
  const name = nameOf(node);
  const command = isControlPlane(node) ? memberRemovalOn([node]) : undefined;
  const rejoins = isAlive && rancherEtcd(node)?.product === 'k3s';
  const machine = node.metadata.labels?.['rke.cattle.io/machine'];
  return [
    command && `The etcd member of ${name} stays, and counts against the quorum. Run "${command}"`,
    rejoins &&
      `systemd restarts K3s on ${name} when its member is removed. K3s may then join again, or start an empty cluster. Run "systemctl disable --now k3s" on ${name}`,
    machine &&
      `Rancher keeps the Machine of ${name}. Delete the Machine in Rancher now. If you delete it later, Rancher also deletes any new node with that name`,
  ].flatMap((leftover) => leftover || []);
}
