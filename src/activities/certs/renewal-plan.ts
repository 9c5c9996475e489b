import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { isDue } from '../cluster/control-plane/x509.js';
import { externalCa, hasOtherIssuer, type HostPki, LEAVES } from './host-pki.js';

export const renewal = z.object({
  files: z.array(z.string()),
  components: z.array(z.string()),
  /** Whether a manifest has to be put back. */
  hasStrays: z.boolean(),
});

export type Renewal = z.infer<typeof renewal>;

export const hasWork = ({ files, components, hasStrays }: Renewal) => files.length + components.length > 0 || hasStrays;

/** What to renew and restart on one node. It throws if that cannot be done. */
export function planRenewal(node: string, pki: HostPki, renewBefore: string, renewNow = false): Renewal {
  const due = LEAVES.filter(
    ({ file }) =>
      pki.certificates.has(file) && (renewNow || pki.wasInterrupted || isDue(pki.certificates.get(file), renewBefore)),
  );
  // With an external etcd, its client certificate is the operator's to renew, and the rest are still kubeadm's.
  const isStacked = pki.manifests.has('etcd') || pki.strays.includes('etcd');
  const ours = due
    .filter((leaf) => !hasOtherIssuer(pki, leaf))
    .filter(({ ca }) => ca !== 'etcd/ca' || isStacked || pki.keys.includes(ca));
  const unsigned = ours.find(({ ca }) => !pki.keys.includes(ca));
  if (unsigned) throw externalCa(node, unsigned.ca);

  const components = [...new Set([...ours.flatMap(({ component }) => component ?? []), ...pki.restartsOwed])].sort();
  const lacking = components.find((one) => one !== 'etcd' && !pki.manifests.has(one) && !pki.strays.includes(one));
  const odd = lacking ?? components.find((one) => pki.odd.includes(one));
  if (odd) {
    const message = `Cannot restart ${odd} on ${node}: manifests/${odd}.yaml is missing, or is not in kubeadm's format`;
    throw new Failure('Unsupported', 'NotStaticPod', message);
  }
  return {
    files: ours.map(({ file }) => file),
    components: components.filter((one) => one !== 'etcd' || isStacked),
    hasStrays: pki.strays.length > 0,
  };
}
