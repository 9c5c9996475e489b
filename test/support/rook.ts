import {
  CephBlockPools,
  CephClusters,
  CephFilesystems,
  CephObjectStores,
} from '../../src/activities/cluster/ceph/rook.js';
import { installKind } from './crds.js';
import { BUSYBOX, IDLE } from './real-node/images.js';

export const ROOK = 'rook-ceph';
export const ROOK_KINDS = [CephClusters, CephBlockPools, CephFilesystems, CephObjectStores];

export async function installRook(stack) {
  await stack.namespace(ROOK);
  for (const kind of ROOK_KINDS) await installKind(stack, kind, 'rook-ceph.yaml');
}

export async function putRook(stack, kind, name, spec) {
  const live = await stack.kube.find(kind, { namespace: ROOK, name });
  return stack.kube[live ? 'replace' : 'create'](kind, {
    metadata: { namespace: ROOK, name, ...live?.metadata },
    spec,
  });
}

export const specOf = async (stack, kind, name) => (await stack.kube.find(kind, { namespace: ROOK, name })).spec;

export const replicated = (size, more = {}) => ({ replicated: { size, requireSafeReplicaSize: size > 1 }, ...more });

/** The three resources of kURL's Rook, under ekco's default names. */
export async function addPools(stack, size = 1) {
  const pools = { metadataPool: replicated(size) };
  await putRook(stack, CephBlockPools, 'replicapool', replicated(size));
  await putRook(stack, CephFilesystems, 'rook-shared-fs', {
    ...pools,
    dataPools: [replicated(size)],
    metadataServer: { activeCount: 1 },
  });
  await putRook(stack, CephObjectStores, 'replicated', { ...pools, dataPool: replicated(size) });
}

/** A Deployment with the labels that Rook's operator gives it. Its pod only idles. */
export function addDaemon(
  stack,
  daemon,
  id,
  { namespace = ROOK, host = undefined, replicas = 1, image = BUSYBOX, ...pod } = {},
) {
  const own = { osd: { 'ceph-osd-id': id }, mds: { rook_file_system: 'rook-shared-fs' } }[daemon];
  const labels = { app: `rook-ceph-${daemon}`, ceph_daemon_id: id ?? '', ...own };
  const spec = {
    containers: [{ name: 'main', image, command: ['sh', '-c', IDLE] }],
    nodeSelector: host && { 'kubernetes.io/hostname': host },
    ...pod,
  };
  return stack.apply({
    apiVersion: 'apps/v1',
    kind: 'Deployment',
    metadata: { namespace, name: `rook-ceph-${daemon}${id ? `-${id}` : ''}`, labels },
    spec: { replicas, selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  });
}
