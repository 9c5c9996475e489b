import type { X509Certificate } from 'node:crypto';
import { Failure } from '../../contracts/failures.js';
import { fullName, nameOf, type Secret, Secrets } from '../../kube/objects.js';
import { readRootCas } from '../cluster/control-plane/certificate-rows.js';
import { expiryOf, isDue, isSignedBy, readCertificates } from '../cluster/control-plane/x509.js';
import { roll, type Workload } from '../cluster/workloads/controllers.js';
import type { Attempt } from '../ops/activity.js';
import { withHostShell } from '../ops/host-shell.js';
import { readUnderLock } from '../ops/lock.js';
import { subjectOf } from '../runtime/change-log.js';
import { externalCa, findControlPlane } from './host-pki.js';
import type { Pair } from './issue.js';
import {
  CERTIFICATE_MARK,
  certificatesIn,
  isAskedFor,
  leaveToOwner,
  markOf,
  requireSecret,
  textIn,
  toData,
  whoseIs,
  wouldWrite,
} from './secrets.js';
import { defineRotation, type RotateInput, ROTATION_WORK } from './target.js';

/** Written together with the certificate, so that no crash can come between the two. */
const ROLL_OWED = 'slipway.dev/roll-owed';
const DETAIL = "a new key, and a certificate from the cluster's CA";
const SIGN = new URL('sign-with-ca.sh', import.meta.url);

/** The new key never leaves the worker but for the Secret, and the CA's never leaves its node. */
function signOnNode(attempt: Attempt, node: string, old: X509Certificate, input: RotateInput): Promise<Pair> {
  const pki = input.certificatesDir;
  return withHostShell(
    attempt,
    { name: 'sign', node, mounts: [{ path: pki }], entersHost: true },
    input.hostTask,
    async (shell) => {
      const [ca] = readCertificates(await shell(SIGN, pki));
      if (!ca) throw externalCa(node, 'ca');
      if (isDue(ca, input.renewBefore))
        attempt.report.warn(
          `The cluster's CA expires at ${expiryOf(ca)}. The certificates that it has signed expire then too`,
        );
      const { reissue, remoteIssuer } = await import('./issue.js');
      const sign = async (bytes: Buffer) => {
        const signature = Buffer.from(await shell(SIGN, pki, bytes.toString('base64')), 'base64');
        if (signature.length > 0) return signature;
        throw new Failure('Unhealthy', 'BadCaKey', `OpenSSL on ${node} cannot sign with ${pki}/ca.key`);
      };
      const pair = await reissue(remoteIssuer(ca, sign), old);
      if (isSignedBy(readCertificates(pair.cert)[0], ca)) return pair;
      throw new Failure('Unhealthy', 'BadCaKey', `${pki}/ca.key on ${node} is not the key of ca.crt`);
    },
  );
}

function certificateOf(secret: Secret): X509Certificate {
  const [certificate] = certificatesIn(secret, 'registry.crt');
  if (certificate) return certificate;
  const message = `registry.crt in the Secret ${fullName(secret.metadata)} is not a certificate, so the registry's host names are unknown`;
  throw new Failure('Unhealthy', 'BadCertificate', message);
}

export const rotateRegistryCert = defineRotation('registry', "the registry's certificate", async (attempt, input) => {
  const roots = await readRootCas(attempt.kube);
  const whoseOf = (found: Secret) =>
    whoseIs(found, 'registry.crt', (issuer) => roots.some(({ subject }) => subject === issuer));
  const needsRenewal = (found: Secret) =>
    isAskedFor(attempt, textIn(found, 'registry.crt'), input) || isDue(certificateOf(found), input.renewBefore);
  const hasWork = (found: Secret) =>
    !whoseOf(found) && (needsRenewal(found) || Boolean(found.metadata.annotations?.[ROLL_OWED]));
  let secret = await readUnderLock(attempt, ROTATION_WORK, () => requireSecret(attempt, input.registrySecret), hasWork);
  const whose = whoseOf(secret);
  if (whose) return leaveToOwner(attempt, secret, 'registry.crt', whose, input.renewBefore);
  const old = certificateOf(secret);
  const rollRegistry = (mark: string) =>
    roll(attempt, {
      namespace: input.registrySecret.namespace,
      what: 'app=registry',
      matches: ({ spec }: Workload) => spec.template.metadata?.labels?.app === 'registry',
      annotations: { [CERTIFICATE_MARK]: mark },
    });

  if (needsRenewal(secret)) {
    const [node] = (await findControlPlane(attempt)).live;
    if (attempt.dryRun) {
      await wouldWrite(attempt, secret, DETAIL);
      return rollRegistry('new');
    }
    const { cert, key } = await signOnNode(attempt, nameOf(node), old, input);
    const patch = {
      metadata: { annotations: { [ROLL_OWED]: 'true' } },
      data: toData({ 'registry.crt': cert, 'registry.key': key }),
    };
    secret = await attempt.writer.patch(Secrets, secret, patch, DETAIL);
  } else attempt.report.unchanged(subjectOf(Secrets, secret));
  if (!secret.metadata.annotations?.[ROLL_OWED]) return;
  await rollRegistry(markOf(textIn(secret, 'registry.crt')));
  await attempt.writer.patch(
    Secrets,
    secret,
    { metadata: { annotations: { [ROLL_OWED]: null } } },
    'finish its rolling restart',
  );
});
