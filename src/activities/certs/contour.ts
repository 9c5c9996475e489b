import type { CertificateRow } from '../../contracts/certs.js';
import type { Change } from '../../contracts/report.js';
import { nameOf, OURS, type Secret, Secrets } from '../../kube/objects.js';
import { roll, type Workload } from '../step/rollout.js';
import type { Step } from '../step/step.js';
import { subjectOf } from '../step/writes.js';
import {
  CERTIFICATE_MARK,
  certificatesIn,
  lockIfDue,
  markOf,
  requireSecret,
  secretRow,
  textIn,
  toData,
  wouldWrite,
} from './secrets.js';
import { defineRotation } from './target.js';
import { hasKey, isDue, isSignedBy, toRow } from './x509.js';

/** Holds the whole new set while a rotation lasts. As long as it exists, a run has that rotation to finish. */
const STAGED = 'slipway-contour-rotation';
const ENDS = ['contour', 'envoy'] as const;
const DETAIL = 'a new CA, certificate and key';

type Ends = Record<(typeof ENDS)[number], Secret>;

const changeOf = (secret: Secret): Change => ({ action: 'configured', ...subjectOf(Secrets, secret), detail: DETAIL });

/** Each end is judged by the other's trust, since that is what a handshake does. */
export function contourRows(ends: Ends, renewBefore: string): CertificateRow[] {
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

async function stage(step: Step, namespace: string, ends: Ends): Promise<Secret> {
  const { issueLeaf, throwawayIssuer } = await import('./issue.js');
  const issuer = await throwawayIssuer('Project Contour');
  const old = new Set(ENDS.flatMap((end) => certificatesIn(ends[end], 'ca.crt').map(String)));
  const texts: Record<string, string> = { 'ca.crt': issuer.pem, 'old-ca.crt': [...old].join('') };
  for (const end of ENDS) {
    const service = `${end}.${namespace}`;
    const names = [end, service, `${service}.svc`, `${service}.svc.cluster.local`];
    const { cert, key } = await issueLeaf(issuer, end, names, certificatesIn(ends[end], 'tls.crt')[0]);
    Object.assign(texts, { [`${end}.crt`]: cert, [`${end}.key`]: key });
  }
  await step.intend(ENDS.map((end) => changeOf(ends[end])));
  return step.kube.create(Secrets, { metadata: { namespace, name: STAGED, labels: OURS }, data: toData(texts) });
}

export const rotateContourCerts = defineRotation('contour', "Contour's certificates", async (step, input) => {
  const { namespace, contourSecret, envoySecret } = input.contour;
  const read = async (): Promise<Ends> => ({
    contour: await requireSecret(step, { namespace, name: contourSecret }),
    envoy: await requireSecret(step, { namespace, name: envoySecret }),
  });
  const findStaged = () => step.kube.find(Secrets, { namespace, name: STAGED });
  const hasWork = async (ends: Ends) => {
    const isAnyDue = contourRows(ends, input.renewBefore).some(({ due }) => due) || (await findStaged()) !== undefined;
    return lockIfDue(step, ends.contour, textIn(ends.contour, 'tls.crt'), isAnyDue, input.renewNow);
  };
  const rollEnvoy = (mark: string) => {
    const mountsIt = ({ spec }: Workload) =>
      spec.template.spec?.volumes?.some(({ secret }) => secret?.secretName === envoySecret);
    const matches = (workload: Workload) => nameOf(workload) === 'envoy' || Boolean(mountsIt(workload));
    return roll(step, { namespace, what: 'Envoy', matches, annotations: { [CERTIFICATE_MARK]: mark } });
  };

  let ends = await read();
  // The run that held the lock may have done this very work.
  if (!(await hasWork(ends)) || !(await hasWork((ends = await read()))))
    return step.ledger.record({ action: 'unchanged', ...subjectOf(Secrets, ends.envoy) });
  if (step.dryRun) {
    for (const end of ENDS) await wouldWrite(step, ends[end], DETAIL);
    return rollEnvoy('new');
  }

  const staged = (await findStaged()) ?? (await stage(step, namespace, ends));
  const kube = step.uninterruptible();
  async function write(textsOf: (end: string) => Record<string, string>): Promise<void> {
    for (const end of ENDS) {
      const data = toData(textsOf(end));
      if (Object.entries(data).some(([key, value]) => ends[end].data?.[key] !== value))
        ends[end] = await kube.patch(Secrets, ends[end].metadata, { data });
      step.ledger.record(changeOf(ends[end]));
    }
  }
  // After every single write, each end still trusts the other.
  const hasNewLeaves = ENDS.every((end) => textIn(ends[end], 'tls.crt') === textIn(staged, `${end}.crt`));
  if (!hasNewLeaves) await write(() => ({ 'ca.crt': textIn(staged, 'ca.crt') + textIn(staged, 'old-ca.crt') }));
  await write((end) => ({ 'tls.crt': textIn(staged, `${end}.crt`), 'tls.key': textIn(staged, `${end}.key`) }));
  await rollEnvoy(markOf(textIn(staged, 'envoy.crt')));
  await write(() => ({ 'ca.crt': textIn(staged, 'ca.crt') }));
  await kube.delete(Secrets, staged);
});
