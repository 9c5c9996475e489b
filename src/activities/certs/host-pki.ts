import type { X509Certificate } from 'node:crypto';
import { Failure } from '../../contracts/failures.js';
import { few } from '../../contracts/text.js';
import { byName, ConfigMaps, isReporting, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { KUBEADM_CONFIG } from '../cluster/control-plane/kubeadm-config.js';
import { readCertificates } from '../cluster/control-plane/x509.js';
import { isControlPlane, rancherProduct } from '../cluster/nodes/roles.js';
import type { Attempt } from '../ops/activity.js';
import { withHostShell } from '../ops/host-shell.js';
import { type CheckInput, NotRotatable } from './target.js';

export const KUBERNETES_DIR = '/etc/kubernetes';

/** kubeadm's certificates by file, each with its signer and the component that reads it. */
export const LEAVES: { file: string; ca: string; component?: string }[] = [
  { file: 'admin.conf', ca: 'ca' },
  { file: 'super-admin.conf', ca: 'ca' },
  { file: 'apiserver', ca: 'ca', component: 'kube-apiserver' },
  { file: 'apiserver-etcd-client', ca: 'etcd/ca', component: 'kube-apiserver' },
  { file: 'apiserver-kubelet-client', ca: 'ca', component: 'kube-apiserver' },
  { file: 'front-proxy-client', ca: 'front-proxy-ca', component: 'kube-apiserver' },
  { file: 'controller-manager.conf', ca: 'ca', component: 'kube-controller-manager' },
  { file: 'scheduler.conf', ca: 'ca', component: 'kube-scheduler' },
  { file: 'etcd/server', ca: 'etcd/ca', component: 'etcd' },
  { file: 'etcd/peer', ca: 'etcd/ca', component: 'etcd' },
  { file: 'etcd/healthcheck-client', ca: 'etcd/ca' },
];

export const CAS = [...new Set(LEAVES.map(({ ca }) => ca))];

export interface HostPki {
  /** By file. One that exists but cannot be read is there without a value. */
  certificates: Map<string, X509Certificate | undefined>;
  keys: string[];
  /** Each component that has a manifest, with the restart that it last asked for. */
  manifests: Map<string, string>;
  /** Manifests in a form that cannot be edited line by line. */
  odd: string[];
  /** Manifests that another tool's restart moved out and never put back. */
  strays: string[];
  restartsOwed: string[];
  /** The node went down in the middle of a renewal. */
  wasInterrupted: boolean;
}

export function parseHostPki(text: string): HostPki {
  const lines = text.split('\n').map((line) => line.trim().split(' '));
  const facts = (kind: string) =>
    lines.filter(([first]) => first === kind).map(([, name = '', value = '']) => [name, value] as const);
  const names = (kind: string) => [...new Set(facts(kind).map(([name]) => name))];
  return {
    certificates: new Map(
      facts('cert').map(([file, data]) => [file, readCertificates(Buffer.from(data, 'base64').toString())[0]]),
    ),
    keys: names('key'),
    manifests: new Map(facts('manifest')),
    odd: names('odd'),
    strays: names('stray'),
    restartsOwed: names('owed'),
    wasInterrupted: facts('interrupted').length > 0,
  };
}

export async function readHostPki(
  attempt: Attempt,
  node: string,
  { certificatesDir, hostTask }: CheckInput,
): Promise<HostPki> {
  const access = { name: 'read-certs', node, mounts: [{ path: KUBERNETES_DIR }, { path: certificatesDir }] };
  const script = new URL('read-pki.sh', import.meta.url);
  const pki = parseHostPki(await withHostShell(attempt, access, hostTask, (shell) => shell(script, certificatesDir)));
  if (pki.certificates.has('apiserver')) return pki;
  // On kubeadm, a skip would let every node's certificates run out.
  const isKubeadm = pki.manifests.has('kube-apiserver') || (await attempt.kube.find(ConfigMaps, KUBEADM_CONFIG));
  throw new (isKubeadm ? Failure : NotRotatable)(
    'NotFound',
    'NoKubeadmPki',
    `${node} has no apiserver.crt in ${certificatesDir}. Set certificatesDir`,
  );
}

/** Whether another issuer than the node's CA made the certificate. By name, so that a new key of the same CA is no other issuer. */
export function hasOtherIssuer({ certificates }: HostPki, { file, ca }: (typeof LEAVES)[number]): boolean {
  const [leaf, issuer] = [certificates.get(file), certificates.get(ca)];
  return leaf !== undefined && issuer !== undefined && leaf.issuer !== issuer.subject;
}

export function externalCa(node: string, ca: string): Failure {
  const message = `${node} has no ${ca}.key, so the CA is external. Run "kubeadm certs generate-csr", and have your CA sign the requests`;
  return new Failure('Unsupported', 'ExternalCa', message);
}

function rancherAdvice(product: 'rke2' | 'k3s'): string {
  const service = product === 'rke2' ? 'rke2-server' : 'k3s';
  return `${product} manages its own certificates. On each server, run "systemctl stop ${service}; ${product} certificate rotate; systemctl start ${service}"`;
}

/** kubeadm's control-plane nodes, by name. */
export async function findControlPlane({ kube }: Attempt): Promise<{ live: [Node, ...Node[]]; dead: Node[] }> {
  const nodes = await kube.list({ kind: Nodes });
  const product = rancherProduct(nodes);
  if (product) throw new NotRotatable('Unsupported', 'NotKubeadm', rancherAdvice(product));
  const all = byName(nodes.filter(isControlPlane));
  if (all.length === 0)
    throw new NotRotatable(
      'NotFound',
      'NoControlPlaneNode',
      'No node has the control-plane role. This is normal in a managed cluster',
    );
  const [first, ...others] = all.filter(isReporting);
  if (!first)
    throw new Failure(
      'Unhealthy',
      'NodeDown',
      `No control-plane node has a kubelet that reports: ${few(all.map(nameOf))}`,
    );
  return { live: [first, ...others], dead: all.filter((node) => !isReporting(node)) };
}
