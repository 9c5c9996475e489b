import type { CertificateRow } from '../../contracts/certs.js';
import type { Change } from '../../contracts/report.js';
import { nameOf, type Secret, Secrets } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { commonName, hasKey, isDue, isSignedBy, toRow } from '../cluster/control-plane/x509.js';
import { roll, type Workload } from '../cluster/workloads/controllers.js';
import { readUnderLock } from '../ops/lock.js';
import { subjectOf } from '../runtime/change-log.js';
import {
  CERTIFICATE_MARK,
  certificatesIn,
  isAskedFor,
  leaveToOwner,
  markOf,
  requireSecret,
  secretRow,
  textIn,
  toData,
  whoseIs,
  wouldWrite,
} from './secrets.js';
import { defineRotation, ROTATION_WORK } from './target.js';

/** On the Secrets from a rotation's first write to its last, so that any later run finishes it. */
const UNFINISHED = 'slipway.dev/rotating';
const ENDS = ['contour', 'envoy'] as const;
const DETAIL = 'a new CA, certificate and key';

type End = (typeof ENDS)[number];
type Ends = Record<End, Secret>;
type Write = (end: End, texts: Record<string, string>, annotations?: Record<string, string | null>) => Promise<void>;

const isUnfinished = (ends: Ends) => ENDS.some((end) => ends[end].metadata.annotations?.[UNFINISHED]);

const changeOf = (secret: Secret): Change => ({ action: 'configured', ...subjectOf(Secrets, secret), detail: DETAIL });

const ISSUER = 'Project Contour';

/** The two ends must trust each other, so another's end keeps both as they are. */
function whoseAre(ends: Ends): string | undefined {
  return ENDS.map((end) => whoseIs(ends[end], 'tls.crt', (issuer) => commonName(issuer) === ISSUER)).find(Boolean);
}

/** Each end is judged by the other's trust, since that is what a handshake does. */
export function contourRows(ends: Ends, renewBefore: string): CertificateRow[] {
  const whose = whoseAre(ends);
  if (whose)
    return ENDS.map((end) => ({
      ...secretRow(end, ends[end], 'tls.crt', renewBefore),
      note: `${whose}, so Slipway does not renew it`,
    }));
  return ENDS.flatMap((end) => {
    const [own, peer] = [ends[end], ends[end === 'contour' ? 'envoy' : 'contour']];
    const [leaf] = certificatesIn(own, 'tls.crt');
    const row = secretRow(end, own, 'tls.crt', renewBefore);
    const ca = certificatesIn(peer, 'ca.crt').find((one) => isSignedBy(leaf, one));
    if (!ca) return [{ ...row, due: true, note: `${nameOf(peer)} does not trust it` }];
    if (!hasKey(leaf, textIn(own, 'tls.key'))) return [{ ...row, due: true, note: 'its key does not match' }];
    const isWorthARow = end === 'contour' || isDue(ca, renewBefore);
    return isWorthARow
      ? [toRow(`${end} CA`, `Secret ${own.metadata.namespace}/${nameOf(peer)}`, ca, renewBefore), row]
      : [row];
  });
}

/** Both ends first trust the new CA beside every old one, so that a handshake works after each single write. */
async function issue(namespace: string, ends: Ends, write: Write): Promise<void> {
  const { issueLeaf, throwawayIssuer } = await import('./issue.js');
  const issuer = await throwawayIssuer(ISSUER);
  const trusted = new Set([issuer.pem, ...ENDS.flatMap((end) => certificatesIn(ends[end], 'ca.crt').map(String))]);
  for (const end of ENDS) await write(end, { 'ca.crt': [...trusted].join('') }, { [UNFINISHED]: 'true' });
  for (const end of ENDS) {
    const service = `${end}.${namespace}`;
    const names = [end, service, `${service}.svc`, `${service}.svc.cluster.local`];
    const { cert, key } = await issueLeaf(issuer, end, names, certificatesIn(ends[end], 'tls.crt')[0]);
    await write(end, { 'tls.crt': cert, 'tls.key': key });
  }
}

export const rotateContourCerts = defineRotation('contour', "Contour's certificates", async (attempt, input) => {
  const { namespace, contourSecret, envoySecret } = input.contour;
  const read = async (): Promise<Ends> => ({
    contour: await requireSecret(attempt, { namespace, name: contourSecret }),
    envoy: await requireSecret(attempt, { namespace, name: envoySecret }),
  });
  const hasWork = (ends: Ends) => {
    const isAnyDue = contourRows(ends, input.renewBefore).some(({ due }) => due) || isUnfinished(ends);
    return !whoseAre(ends) && (isAskedFor(attempt, textIn(ends.contour, 'tls.crt'), input) || isAnyDue);
  };
  const rollEnvoy = (mark: string) => {
    const mountsIt = ({ spec }: Workload) =>
      spec.template.spec?.volumes?.some(({ secret }) => secret?.secretName === envoySecret);
    const matches = (workload: Workload) => nameOf(workload) === 'envoy' || Boolean(mountsIt(workload));
    return roll(attempt, { namespace, what: 'Envoy', matches, annotations: { [CERTIFICATE_MARK]: mark } });
  };

  const ends = await readUnderLock(attempt, ROTATION_WORK, read, hasWork);
  if (!hasWork(ends)) {
    const whose = whoseAre(ends);
    for (const end of ENDS) {
      if (whose) leaveToOwner(attempt, ends[end], 'tls.crt', whose, input.renewBefore);
      else attempt.report.unchanged(subjectOf(Secrets, ends[end]));
    }
    return;
  }

  async function rotate(client: KubeWriter): Promise<void> {
    const write: Write = async (end, texts, annotations = {}) => {
      ends[end] = await client.patch(Secrets, ends[end].metadata, { metadata: { annotations }, data: toData(texts) });
    };
    const newestCa = () => certificatesIn(ends.contour, 'ca.crt')[0];
    const hasNewLeaf = (end: End) => isSignedBy(certificatesIn(ends[end], 'tls.crt')[0], newestCa());
    if (!isUnfinished(ends) || !ENDS.every(hasNewLeaf)) await issue(namespace, ends, write);
    await rollEnvoy(markOf(textIn(ends.envoy, 'tls.crt')));
    for (const end of ENDS) await write(end, { 'ca.crt': String(newestCa()) }, { [UNFINISHED]: null });
  }
  async function check(): Promise<void> {
    for (const end of ENDS) await wouldWrite(attempt, ends[end], DETAIL);
    await rollEnvoy('new');
  }
  const changes = ENDS.map((end) => changeOf(ends[end]));
  await attempt.writer.perform(changes, rotate, { mustFinish: true, inDryRun: { check } });
});
