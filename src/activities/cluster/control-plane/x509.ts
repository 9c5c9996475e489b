import { createPrivateKey, X509Certificate } from 'node:crypto';
import type { CertificateRow } from '../../../contracts/certs.js';
import { toMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';

const DAY_MS = toMs('1d');

/** The certificates of a PEM bundle, in order. Whatever else it holds is ignored. */
export function readCertificates(pem: string | undefined): X509Certificate[] {
  const blocks = pem?.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
  return blocks.flatMap((block) => {
    try {
      return [new X509Certificate(block)];
    } catch {
      return [];
    }
  });
}

const msLeft = (certificate: X509Certificate) => Date.parse(certificate.validTo) - Date.now();

/** What cannot be read is due as well. */
export function isDue(certificate: X509Certificate | undefined, renewBefore: string): boolean {
  return !certificate || msLeft(certificate) <= toMs(renewBefore);
}

export function isSignedBy(leaf: X509Certificate | undefined, issuer: X509Certificate | undefined): boolean {
  return issuer !== undefined && leaf?.issuer === issuer.subject && leaf.verify(issuer.publicKey);
}

export function hasKey(certificate: X509Certificate | undefined, keyPem: string | undefined): boolean {
  try {
    return certificate?.checkPrivateKey(createPrivateKey(keyPem ?? '')) ?? false;
  } catch {
    return false;
  }
}

export function commonName(distinguishedName: string | undefined): string {
  return /^CN=(.*)$/m.exec(distinguishedName ?? '')?.[1] ?? '';
}

export const expiryOf = (certificate: X509Certificate) =>
  new Date(certificate.validTo).toISOString().replace('.000', '');

export function toRow(
  name: string,
  where: string,
  certificate: X509Certificate | undefined,
  renewBefore: string,
): CertificateRow {
  if (!certificate) return { name, where, due: true, note: 'unreadable' };
  return rowAt(name, where, expiryOf(certificate), renewBefore);
}

export function rowAt(name: string, where: string, expires: string, renewBefore: string): CertificateRow {
  const leftMs = Date.parse(expires) - Date.now();
  return { name, where, expires, daysLeft: Math.floor(leftMs / DAY_MS), due: leftMs <= toMs(renewBefore) };
}

/** A renewal that leaves a certificate due would be repeated for ever. */
export function requireFresh(what: string, certificate: X509Certificate | undefined, renewBefore: string): void {
  if (!isDue(certificate, renewBefore)) return;
  const expiry = certificate ? `expires at ${expiryOf(certificate)}` : 'cannot be read';
  const message = `The renewed ${what} ${expiry}, so it is still due. Lower renewBefore, or raise kubeadm's certificateValidityPeriod`;
  throw new Failure('Unhealthy', 'StillDue', message);
}
