import { duration } from '../../../contracts/duration.js';
import { isRecord } from '../../../contracts/text.js';
import { parseDocument } from '../../../credentials/documents.js';
import type { ConfigMap } from '../../../kube/objects.js';

export const KUBEADM_CONFIG = { namespace: 'kube-system', name: 'kubeadm-config' };

function section(config: ConfigMap | undefined, key: string): Record<string, unknown> {
  const document = parseDocument(Buffer.from(config?.data?.[key] ?? ''), `${key} in kubeadm-config`);
  return isRecord(document) ? document : {};
}

export function hasStackedEtcd(config: ConfigMap | undefined): boolean {
  const { etcd } = section(config, 'ClusterConfiguration');
  return isRecord(etcd) && etcd.local !== undefined && etcd.external === undefined;
}

export function controlPlaneEndpoint(config: ConfigMap | undefined): string | undefined {
  const { controlPlaneEndpoint: endpoint } = section(config, 'ClusterConfiguration');
  return typeof endpoint === 'string' ? endpoint : undefined;
}

/** Before 1.22, kubeadm listed the control-plane nodes here, and a stale entry breaks the next join. */
export function statusEntry(
  config: ConfigMap | undefined,
  node: string,
): { address: unknown; rest: object } | undefined {
  const status = section(config, 'ClusterStatus');
  if (!isRecord(status.apiEndpoints) || !Object.hasOwn(status.apiEndpoints, node)) return undefined;
  const { [node]: entry, ...apiEndpoints } = status.apiEndpoints;
  return { address: isRecord(entry) ? entry.advertiseAddress : undefined, rest: { ...status, apiEndpoints } };
}

/** How long kubeadm makes a certificate last, where the cluster sets that. */
export function certificateLifetime(config: ConfigMap | undefined): string | undefined {
  return duration.safeParse(section(config, 'ClusterConfiguration').certificateValidityPeriod).data;
}
