import type { X509Certificate } from 'node:crypto';
import { type Secret, Secrets } from '../../kube/objects.js';
import { commonName, expiryOf, isDue } from '../cluster/control-plane/x509.js';
import { readUnderLock } from '../ops/lock.js';
import { foreignOwner } from '../ops/ownership.js';
import { subjectOf } from '../runtime/change-log.js';
import {
  certificatesIn,
  isAskedFor,
  leaveToOwner,
  requireSecret,
  textIn,
  toData,
  whoseIs,
  wouldWrite,
} from './secrets.js';
import { defineRotation, ROTATION_WORK, warnOfDue } from './target.js';

const HOST = 'kotsadm.default.svc.cluster.local';
const DETAIL = 'a new self-signed certificate and key';

/** Whether kURL made it. Any other is a user's own. */
export function isKurlsOwn(leaf: X509Certificate | undefined): boolean {
  const issuer = commonName(leaf?.issuer);
  return commonName(leaf?.subject).startsWith(HOST) && (issuer === '' || issuer.startsWith(HOST));
}

export const rotateKurlProxyCert = defineRotation('kurlProxy', "the proxy's certificate", async (attempt, input) => {
  const needsRenewal = (found: Secret) => {
    const [current] = certificatesIn(found, 'tls.crt');
    return (
      isKurlsOwn(current) &&
      !foreignOwner(found) &&
      (isAskedFor(attempt, textIn(found, 'tls.crt'), input) || isDue(current, input.renewBefore))
    );
  };
  const secret = await readUnderLock(
    attempt,
    ROTATION_WORK,
    () => requireSecret(attempt, input.kurlProxySecret),
    needsRenewal,
  );
  const whose = whoseIs(secret, 'tls.crt', () => true);
  if (whose) return leaveToOwner(attempt, secret, 'tls.crt', whose, input.renewBefore);
  const [leaf] = certificatesIn(secret, 'tls.crt');
  if (!isKurlsOwn(leaf)) {
    if (leaf && isDue(leaf, input.renewBefore))
      warnOfDue(
        attempt,
        `the proxy's certificate was supplied by a user, and expires at ${expiryOf(leaf)}. Upload a new one`,
      );
    return attempt.report.skipped(subjectOf(Secrets, secret), 'a certificate that a user supplied');
  }
  if (!needsRenewal(secret)) return attempt.report.unchanged(subjectOf(Secrets, secret));
  if (attempt.dryRun) return wouldWrite(attempt, secret, DETAIL);

  const { issueLeaf, throwawayIssuer } = await import('./issue.js');
  const now = Math.floor(Date.now() / 1000);
  const issuer = await throwawayIssuer(`${HOST}-ca@${now}`);
  const { cert, key } = await issueLeaf(issuer, `${HOST}@${now}`, [HOST], leaf);
  await attempt.writer.patch(
    Secrets,
    secret,
    { data: toData({ 'tls.crt': cert + issuer.pem, 'tls.key': key }) },
    DETAIL,
  );
});
