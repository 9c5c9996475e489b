import type { CertificateRow } from '../../contracts/certs.js';
import { few, plural } from '../../contracts/text.js';
import { type Address, nameOf, Secrets } from '../../kube/objects.js';
import { apiRows, caRow, ownCertificateRows } from '../cluster/control-plane/certificate-rows.js';
import { toRow } from '../cluster/control-plane/x509.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { contourRows } from './contour.js';
import { CAS, findControlPlane, LEAVES, readHostPki } from './host-pki.js';
import { isKurlsOwn } from './kurl-proxy.js';
import { findRancherCluster, RANCHER_CAS, type RancherCluster, readAllNodes, reportUnread } from './rancher-pki.js';
import { certificatesIn, secretRow } from './secrets.js';
import { type CheckInput, checkInput, NotRotatable } from './target.js';

const MOST_ROWS = 500;

async function nodeRows(attempt: Attempt, input: CheckInput): Promise<CertificateRow[]> {
  const { live, dead } = await findControlPlane(attempt);
  if (dead.length > 0)
    attempt.gaps.unchecked(
      `The certificates on ${few(dead.map(nameOf))} were not checked, because the kubelet does not report`,
    );
  for (const name of dead.map(nameOf))
    attempt.report.skipped({ kind: 'Certificates', name }, 'its kubelet does not report');
  const rows: CertificateRow[] = [];
  for (const node of live.map(nameOf)) {
    const { certificates, restartsOwed } = await readHostPki(attempt, node, input);
    const rowsOf = (files: string[]) =>
      files
        .filter((file) => certificates.has(file))
        .map((file) => toRow(file, `Node ${node}`, certificates.get(file), input.renewBefore));
    rows.push(...rowsOf(LEAVES.map(({ file }) => file)), ...rowsOf(CAS).map((row) => caRow(attempt, row)));
    if (restartsOwed.length > 0)
      attempt.report.warn(
        `${few(restartsOwed, 4)} on ${node} may still use old certificates. Run rotateCerts to restart them`,
      );
  }
  return rows;
}

/** A node that cannot be read still has its own warning in the API, if it has given one. */
async function rancherRows(attempt: Attempt, cluster: RancherCluster, input: CheckInput) {
  const { found, missed } = await readAllNodes(attempt, cluster, input);
  const unread = reportUnread(attempt, missed);
  const rows = cluster.nodes.flatMap((node) =>
    [...(found.get(node) ?? [])].map(([file, certificate]) => {
      const row = toRow(file, `Node ${nameOf(node)}`, certificate, input.renewBefore);
      return RANCHER_CAS.includes(file) ? caRow(attempt, row) : row;
    }),
  );
  const read = new Set(rows.map(({ where }) => where));
  const others = (await apiRows(attempt, input.renewBefore)).filter(({ where }) => !read.has(where));
  return { rows: [...others, ...rows], unread };
}

async function controlPlaneRows(attempt: Attempt, input: CheckInput) {
  const rancher = await findRancherCluster(attempt);
  if (rancher) return rancherRows(attempt, rancher, input);
  const rows = await nodeRows(attempt, input).catch((error: unknown) => {
    if (!(error instanceof NotRotatable)) throw error;
    attempt.report.skipped({ kind: 'Certificates', name: 'on the nodes' }, error.message);
    attempt.gaps.unchecked(`The certificates on the nodes were not read: ${error.message}`);
    return apiRows(attempt, input.renewBefore);
  });
  return { rows, unread: [] };
}

/** In a large cluster, those that expire first. */
function bounded(attempt: Attempt, rows: CertificateRow[]): CertificateRow[] {
  if (rows.length <= MOST_ROWS) return rows;
  attempt.report.warn(`The result lists only the ${MOST_ROWS} certificates that expire first`);
  return rows.toSorted((a, b) => (a.expires ?? '').localeCompare(b.expires ?? '')).slice(0, MOST_ROWS);
}

async function secretRows({ kube }: Attempt, input: CheckInput): Promise<CertificateRow[]> {
  const {
    renewBefore,
    contour: { namespace, contourSecret, envoySecret },
  } = input;
  const addresses: Address[] = [
    { namespace, name: contourSecret },
    { namespace, name: envoySecret },
    input.registrySecret,
    input.kurlProxySecret,
    input.kubeletClientSecret,
  ];
  const [contour, envoy, registry, proxy, client] = await Promise.all(
    addresses.map((address) => kube.find(Secrets, address)),
  );
  const note =
    proxy && !isKurlsOwn(certificatesIn(proxy, 'tls.crt')[0])
      ? { note: 'supplied by a user, so Slipway does not renew it' }
      : {};
  return [
    ...(contour && envoy ? contourRows({ contour, envoy }, renewBefore) : []),
    ...(registry ? [secretRow('registry', registry, 'registry.crt', renewBefore)] : []),
    ...(proxy ? [{ ...secretRow('kurlProxy', proxy, 'tls.crt', renewBefore), ...note }] : []),
    ...(client ? [secretRow('kubeletClient', client, 'client.crt', renewBefore)] : []),
  ];
}

export const checkCerts = defineActivity(checkInput, async (attempt, input) => {
  const { rows, unread } = await controlPlaneRows(attempt, input);
  const certificates = [
    ...rows,
    ...(await secretRows(attempt, input)),
    ...(await ownCertificateRows(attempt, input.renewBefore)),
  ];
  const due = certificates.filter((row) => row.due).map(({ name }) => name);
  const dueCount = due.length;
  const attention = [...(dueCount > 0 ? [`Certificates that are due for renewal: ${few(due, 10)}`] : []), ...unread];
  return {
    certificates: bounded(attempt, certificates),
    dueCount,
    attention,
    summary: `${dueCount} of ${plural(certificates.length, 'certificate')} due for renewal`,
  };
});
