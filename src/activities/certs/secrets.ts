import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { CertificateRow } from '../../contracts/certs.js';
import { type Address, fullName, type Secret, Secrets } from '../../kube/objects.js';
import { commonName, expiryOf, isDue, readCertificates, toRow } from '../cluster/control-plane/x509.js';
import type { Attempt } from '../ops/activity.js';
import { CERT_MANAGER, foreignOwner } from '../ops/ownership.js';
import { subjectOf } from '../runtime/change-log.js';
import { defineState } from '../runtime/saved-state.js';
import { NotRotatable, type RotateInput, warnOfDue } from './target.js';

/** In a pod template: the certificate that its pods must have read. */
export const CERTIFICATE_MARK = 'slipway.dev/certificate';

export const markOf = (pem: string) => createHash('sha256').update(pem).digest('hex').slice(0, 16);

export function textIn({ data }: Secret, key: string): string {
  return Buffer.from(data?.[key] ?? '', 'base64').toString();
}

export const certificatesIn = (secret: Secret, key: string) => readCertificates(textIn(secret, key));

export function toData(texts: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(texts).map(([key, text]) => [key, Buffer.from(text).toString('base64')]));
}

export function secretRow(name: string, secret: Secret, key: string, renewBefore: string): CertificateRow {
  return toRow(name, `Secret ${fullName(secret.metadata)}`, certificatesIn(secret, key)[0], renewBefore);
}

/** A Secret that Slipway may rotate. */
export async function requireSecret({ kube }: Attempt, address: Address): Promise<Secret> {
  const secret = await kube.find(Secrets, address);
  const what = `The Secret ${fullName(address)}`;
  if (!secret) throw new NotRotatable('NotFound', 'SecretMissing', `${what} does not exist`);
  if (foreignOwner(secret) === CERT_MANAGER)
    throw new NotRotatable('Conflict', 'ManagedElsewhere', `${what} is managed and renewed by cert-manager`);
  return secret;
}

/** Says whose a Secret is, unless it is nobody's and `isOwnIssuer` knows the issuer of its certificate. */
export function whoseIs(secret: Secret, key: string, isOwnIssuer: (issuer: string) => boolean): string | undefined {
  const [owner, [leaf]] = [foreignOwner(secret), certificatesIn(secret, key)];
  if (owner) return `managed by ${owner}`;
  return leaf && !isOwnIssuer(leaf.issuer) ? `issued by ${commonName(leaf.issuer) || 'another CA'}` : undefined;
}

/** Its clients may trust only its issuer, and its owner would undo a change. */
export function leaveToOwner(attempt: Attempt, secret: Secret, key: string, whose: string, renewBefore: string): void {
  const [leaf] = certificatesIn(secret, key);
  attempt.report.skipped(subjectOf(Secrets, secret), whose);
  if (leaf && isDue(leaf, renewBefore))
    warnOfDue(
      attempt,
      `the Secret ${fullName(secret.metadata)} is ${whose}, and expires at ${expiryOf(leaf)}. Renew it there`,
    );
}

export const FIRST_SEEN_STATE = defineState('firstSeen', z.object({ mark: z.string() }));

/** `renewNow` means the certificate that the step first saw, so that a retry does not renew its successor. */
export function isAskedFor({ state }: Attempt, pem: string, { renewNow = false }: RotateInput): boolean {
  return state.get(FIRST_SEEN_STATE, { mark: markOf(pem) }).mark === markOf(pem) && renewNow;
}

/** A dry run makes no keys, so its patch is empty and checks only the right to send one. */
export async function wouldWrite(attempt: Attempt, secret: Secret, detail: string): Promise<void> {
  await attempt.writer.patch(Secrets, secret, {}, detail);
}
