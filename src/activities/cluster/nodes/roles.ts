import type { Node } from '../../../kube/objects.js';

const ROLE = 'node-role.kubernetes.io/';
const CONTROL_PLANE_ROLES = ['control-plane', 'master', 'controlplane'];

/** Only presence counts: the value is empty on kubeadm and "true" on RKE2 and K3s. */
export function hasRole({ metadata, spec }: Node, role: string): boolean {
  return metadata.labels?.[ROLE + role] !== undefined || (spec?.taints ?? []).some(({ key }) => key === ROLE + role);
}

export function isControlPlane(node: Node): boolean {
  return CONTROL_PLANE_ROLES.some((role) => hasRole(node, role));
}

/** RKE2 and K3s name themselves in the kubelet's version. */
export function rancherProduct(nodes: readonly Node[]): 'rke2' | 'k3s' | undefined {
  const runs = (product: string) =>
    nodes.some(({ status }) => status?.nodeInfo?.kubeletVersion.includes(`+${product}`));
  return (['rke2', 'k3s'] as const).find(runs);
}

export function isWorker(node: Node): boolean {
  return hasRole(node, 'worker') || !(isControlPlane(node) || hasRole(node, 'etcd'));
}

/** These systems are managed through an API of their own. */
export const lacksShell = ({ status }: Node) => /^(Talos|Bottlerocket)/.test(status?.nodeInfo?.osImage ?? '');

export const describeNoShell = (names: string) => `The operating system of ${names} has no shell and no systemctl`;

/** On a Node: the config that its HAProxy was seen to load, and the step that saw it. */
export const HAPROXY_MARK = 'slipway.dev/haproxy';

export const isServer = (node: Node) => isControlPlane(node) || hasRole(node, 'etcd');
