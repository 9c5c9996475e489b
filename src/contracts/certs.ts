import { z } from 'zod';
import { timeout } from './cluster.js';
import { backupDir, execPermissions, hostTaskOptions, hostTaskPermissions, lockPermissions } from './disruption.js';
import { duration, toMs } from './duration.js';
import { nodeLeasePermissions } from './maintenance.js';
import { address, dnsLabel, hostPath, objectName } from './names.js';
import { type Permission, WATCH } from './permissions.js';

/** In the order of their rotation. The kubelet client's is a copy of one of the control plane's, so it comes last. */
export const CERT_TARGETS = ['controlPlane', 'contour', 'registry', 'kurlProxy', 'kubeletClient'] as const;
export type CertTarget = (typeof CERT_TARGETS)[number];

export const DEFAULT_CERT_TARGETS: CertTarget[] = CERT_TARGETS.filter((name) => name !== 'kubeletClient');

export const CERT_LIFETIME_MS = toMs('365d');

export const checkCertsOptions = {
  renewBefore: duration
    .refine((text) => toMs(text) < CERT_LIFETIME_MS, 'must be below 365d, or a new certificate would be due at once')
    .default('30d')
    .describe('A certificate is due for renewal when it expires within this time'),
  certificatesDir: hostPath
    .default('/etc/kubernetes/pki')
    .describe("Directory of kubeadm's certificates on each control-plane node"),
  contour: z
    .strictObject({
      namespace: dnsLabel.default('projectcontour').describe('Namespace of Contour and Envoy'),
      contourSecret: objectName.default('contourcert').describe("Name of Contour's Secret"),
      envoySecret: objectName.default('envoycert').describe("Name of Envoy's Secret"),
    })
    .prefault({})
    .describe("Where Contour's certificates are"),
  registrySecret: address('kurl', 'registry-pki', "the registry's Secret"),
  kurlProxySecret: address('default', 'kotsadm-tls', "the kURL proxy's Secret"),
  kubeletClientSecret: address('default', 'kubelet-client-cert', "the kubelet client's Secret"),
  hostTask: hostTaskOptions,
  timeout: timeout('10m', 'How long each target, and each control-plane node, may take'),
};

export const rotateCertsOptions = {
  targets: z
    .array(z.enum(CERT_TARGETS))
    .min(1, 'must not be empty')
    .optional()
    .describe(
      `Certificates to renew: some of ${CERT_TARGETS.join(', ')}. A named target must exist. Default: all except kubeletClient`,
    ),
  renewNow: z.boolean().optional().describe('Also renew certificates that are not due yet'),
  ...checkCertsOptions,
  backupDir,
};

export const stampOptions = {
  namespace: dnsLabel
    .optional()
    .describe('Namespace of the ConfigMap rotate-certs. Default: kurl if it exists, else kube-system'),
  timeout: timeout('1m'),
};

export const checkInterval = duration.default('24h').describe('Time between two certificate checks');

export const certificate = z.object({
  name: z.string(),
  where: z.string().describe('The node or Secret that holds the certificate'),
  expires: z.string().optional(),
  daysLeft: z.int().optional(),
  due: z.boolean(),
  note: z.string().optional(),
});

export type CertificateRow = z.infer<typeof certificate>;

export const checkCertsFindings = z.object({
  certificates: z.array(certificate).describe('Each certificate, with its node or Secret'),
  dueCount: z.int(),
});

export const rotateCertsFindings = z.object({
  rotated: z.array(z.enum(CERT_TARGETS)).describe('The targets in which something was changed'),
});

export const checkCertsPermissions: Permission[] = [
  ...hostTaskPermissions,
  ...nodeLeasePermissions,
  ...execPermissions,
  // The Secrets lie in several namespaces, most of which a given cluster lacks.
  { resource: 'secrets', verbs: ['get'] },
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
  { resource: 'events', verbs: ['list'] },
];

export const rotateCertsPermissions: Permission[] = [
  ...hostTaskPermissions,
  ...nodeLeasePermissions,
  ...execPermissions,
  ...lockPermissions,
  { resource: 'pods', verbs: [...WATCH, 'delete'], namespace: 'kube-system' },
  { resource: 'secrets', verbs: ['get', 'patch'] },
  { resource: 'events', verbs: ['list'] },
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
  ...['daemonsets', 'deployments', 'statefulsets'].map((kind) => ({
    resource: `apps:${kind}`,
    verbs: [...WATCH, 'patch'],
  })),
];
