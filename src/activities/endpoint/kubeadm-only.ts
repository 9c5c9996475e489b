import { Failure } from '../../contracts/failures.js';
import type { Node } from '../../kube/objects.js';
import { rancherProduct } from '../cluster/nodes/roles.js';

export function refuseRancher(nodes: readonly Node[]): void {
  const product = rancherProduct(nodes);
  if (!product) return;
  const message = `${product} agents have a load balancer of their own. Change "server" in /etc/rancher/${product}/config.yaml instead`;
  throw new Failure('Unsupported', 'NotKubeadm', message);
}
