// An API server stops with its node's etcd member, and takes with it whoever has no other address.
import { lookup } from 'node:dns/promises';
import { networkInterfaces } from 'node:os';
import { type ConfigMap, nameOf, type Node } from '../../kube/objects.js';
import { bareHost } from '../../kube/proxy.js';
import { controlPlaneEndpoint } from '../cluster/control-plane/kubeadm-config.js';
import { unsafe } from './guards.js';

const isLoopback = (address: string) => address.startsWith('127.') || address === '::1';

/** A name that this machine cannot resolve may still be the node's own. */
async function addressesOf(endpoint: string): Promise<string[]> {
  const url = endpoint.includes('://') ? endpoint : `https://${endpoint}`;
  if (!URL.canParse(url)) return [];
  const host = bareHost(new URL(url));
  const resolved = await lookup(host, { all: true }).catch(() => []);
  return [host, ...resolved.map(({ address }) => address)];
}

/** For a control-plane node that is alive. */
export async function guardOwnServer(node: Node, server: string, config: ConfigMap | undefined): Promise<void> {
  const own = (node.status?.addresses ?? []).map(({ address }) => address).filter((address) => !isLoopback(address));
  const isOwn = (addresses: string[]) => addresses.some((address) => own.includes(address));
  const used = await addressesOf(server);
  // Loopback is the node's API server if this Temporal worker runs on that node.
  const local = used.some(isLoopback) ? Object.values(networkInterfaces()).flatMap((list) => list ?? []) : [];
  if (isOwn([...used, ...local.map(({ address }) => address)]))
    throw unsafe(
      'OwnServer',
      `Slipway reaches the cluster through ${nameOf(node)} (${server}), so the purge would cut Slipway's own connection. Set cluster.server to another control-plane node`,
    );
  const endpoint = controlPlaneEndpoint(config);
  if (endpoint && isOwn(await addressesOf(endpoint)))
    throw unsafe(
      'OwnServer',
      `kubeadm's controlPlaneEndpoint ${endpoint} is ${nameOf(node)}, so every kubelet would lose the API. Give the kubelets another address with setKubeconfigServer, and change the endpoint in kubeadm-config`,
    );
}
