import { Failure } from '../../contracts/failures.js';
import { nameOf, Secrets } from '../../kube/objects.js';
import { hasKey, readCertificates } from '../cluster/control-plane/x509.js';
import type { Attempt } from '../ops/activity.js';
import { withHostShell } from '../ops/host-shell.js';
import { readUnderLock } from '../ops/lock.js';
import { foreignOwner } from '../ops/ownership.js';
import { subjectOf } from '../runtime/change-log.js';
import { findControlPlane } from './host-pki.js';
import { leaveToOwner, requireSecret, textIn, toData, whoseIs, wouldWrite } from './secrets.js';
import { defineRotation, type RotateInput, ROTATION_WORK } from './target.js';

const READ = new URL('read-kubelet-client.sh', import.meta.url);

async function readPair(attempt: Attempt, { certificatesDir, hostTask }: RotateInput) {
  const node = nameOf((await findControlPlane(attempt)).live[0]);
  const access = { name: 'read-kubelet-client', node, mounts: [{ path: certificatesDir }] };
  const text = await withHostShell(attempt, access, hostTask, (shell) => shell(READ, certificatesDir));
  const [cert = '', key = ''] = text.split('#key\n');
  if (hasKey(readCertificates(cert)[0], key)) return { node, cert, key };
  throw new Failure(
    'Unhealthy',
    'BadCertificate',
    `apiserver-kubelet-client.crt and its key on ${node} are not a pair`,
  );
}

export const updateKubeletClientCert = defineRotation(
  'kubeletClient',
  "the kubelet client's Secret",
  async (attempt, input) => {
    async function survey() {
      const secret = await requireSecret(attempt, input.kubeletClientSecret);
      const pair = await readPair(attempt, input);
      const differs = textIn(secret, 'client.crt') !== pair.cert || textIn(secret, 'client.key') !== pair.key;
      return { ...pair, secret, differs: differs && !foreignOwner(secret) };
    }
    const { secret, node, cert, key, differs } = await readUnderLock(
      attempt,
      ROTATION_WORK,
      survey,
      (found) => found.differs,
    );
    const whose = whoseIs(secret, 'client.crt', () => true);
    if (whose) return leaveToOwner(attempt, secret, 'client.crt', whose, input.renewBefore);
    if (!differs) return attempt.report.unchanged(subjectOf(Secrets, secret));

    const detail = `a copy of apiserver-kubelet-client from ${node}`;
    if (attempt.dryRun) return wouldWrite(attempt, secret, detail);
    await attempt.writer.patch(Secrets, secret, { data: toData({ 'client.crt': cert, 'client.key': key }) }, detail);
  },
);
