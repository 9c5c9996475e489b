// What the API itself shows of certificates, where the nodes' files are not kubeadm's or cannot be reached.
import type { CertificateRow } from '../../../contracts/certs.js';
import { toMs } from '../../../contracts/duration.js';
import { MOST_LISTED } from '../../../contracts/report.js';
import { clip, groupBy } from '../../../contracts/text.js';
import { ConfigMaps, type Event, Events } from '../../../kube/objects.js';
import { KubeReader } from '../../../kube/reader.js';
import type { Attempt } from '../../ops/activity.js';
import { readCertificates, rowAt, toRow } from './x509.js';

/** A CA that ends within a leaf's lifetime takes that leaf with it, and replacing one takes planning. */
const CA_WARNING_DAYS = toMs('365d') / toMs('1d');
/** RKE2 and K3s report twice an hour, and once at their start if all is well. */
const REPORT = /^(CA)?CertificateExpiration(Warning|OK)$/;

export function caRow(attempt: Attempt, row: CertificateRow): CertificateRow {
  if (row.daysLeft !== undefined && row.daysLeft < CA_WARNING_DAYS)
    attempt.report.warn(
      `The CA ${row.name} expires at ${row.expires}. Slipway does not renew CAs, so plan its replacement`,
    );
  return { ...row, note: row.note ?? 'a CA, which Slipway does not renew' };
}

/** Each node's last warning of each kind, unless it has since said that all is well. Its own clock stamps them all. */
function currentWarnings(events: readonly Event[]): Event[] {
  const ordered = events.toSorted((a, b) => (a.lastTimestamp ?? '').localeCompare(b.lastTimestamp ?? ''));
  return [...groupBy(ordered, ({ involvedObject }) => involvedObject.name ?? '').values()].flatMap((own) => {
    const since = own.slice(own.findLastIndex(({ reason }) => reason?.endsWith('OK')) + 1);
    return [...new Map(since.map((event) => [event.reason, event])).values()];
  });
}

function rowOfWarning(
  attempt: Attempt,
  { involvedObject, reason = '', message = '' }: Event,
  renewBefore: string,
): CertificateRow {
  attempt.report.warn(`${involvedObject.name}: ${clip(message, 500)}`);
  const [earliest] = (message.match(/(?<= at )\d{4}-[\d-]+T[\d:]+Z/g) ?? []).sort();
  const isCa = reason.startsWith('CA');
  const row = { name: isCa ? 'CAs' : 'node certificates', where: `Node ${involvedObject.name}`, due: true };
  const dated = earliest ? rowAt(row.name, row.where, earliest, renewBefore) : row;
  return isCa
    ? { ...dated, note: 'a CA, which Slipway does not renew' }
    : {
        ...dated,
        due: dated.due || message.includes('is not valid before'),
        note: "restart the node's service to renew them",
      };
}

export async function readRootCas(kube: KubeReader) {
  return readCertificates(
    (await kube.find(ConfigMaps, { namespace: 'kube-system', name: 'kube-root-ca.crt' }))?.data?.['ca.crt'],
  );
}

export async function apiRows(attempt: Attempt, renewBefore: string): Promise<CertificateRow[]> {
  const { kube } = attempt;
  const [serving, roots, events] = await Promise.all([
    kube.servingCertificate(),
    readRootCas(kube),
    kube.list({ kind: Events, namespace: 'default', keep: ({ reason }) => REPORT.test(reason ?? '') }),
  ]);
  const isProxied = new URL(kube.server).pathname !== '/';
  const note = isProxied ? { note: 'belongs to a proxy such as Rancher, not to the cluster' } : {};
  return [
    ...(serving ? [{ ...toRow('serving certificate', kube.server, serving, renewBefore), ...note }] : []),
    ...roots.map((ca) => caRow(attempt, toRow('ca', 'ConfigMap kube-system/kube-root-ca.crt', ca, renewBefore))),
    ...currentWarnings(events)
      .slice(0, MOST_LISTED)
      .map((event) => rowOfWarning(attempt, event, renewBefore)),
  ];
}

/** When this certificate expires, every run and schedule on the cluster stops. */
export async function ownCertificateRows({ kube }: Attempt, renewBefore: string): Promise<CertificateRow[]> {
  const [own] = readCertificates(await kube.clientCertificate());
  const note = 'Slipway does not renew it';
  return own ? [{ ...toRow("Slipway's client certificate", 'the kubeconfig', own, renewBefore), note }] : [];
}
