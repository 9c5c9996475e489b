import { gunzipSync } from 'node:zlib';
import { parseJson } from '../../common/json.js';
import { Failure } from '../../contracts/failures.js';
import { RELEASE } from '../../contracts/karpenter.js';
import { canonical, isRecord } from '../../contracts/text.js';
import { fullName, type Secret, Secrets, uidOf } from '../../kube/objects.js';
import type { KubeReader } from '../../kube/reader.js';
import type { Attempt } from '../ops/activity.js';
import { notOurs } from '../ops/ownership.js';
import { Held } from '../runtime/held.js';
import { waitUntil } from '../runtime/wait.js';
import { HELM_GONE_MS } from './helm.js';

/** Helm hands a revision's labels on to the next, whoever makes it. So ours names the one revision that it is about. */
const MADE_LABEL = 'slipway.dev/revision';
const CHART_LABEL = 'slipway.dev/chart';

const revisions = { kind: Secrets, namespace: RELEASE.namespace, labelSelector: `owner=helm,name=${RELEASE.name}` };

export const RELEASE_SUBJECT = { kind: 'HelmRelease', ...RELEASE };

export interface Revision {
  secret: Secret;
  number: number;
  status: string;
  isOurs: boolean;
  /** Whether Slipway made this revision or any before it. */
  isAdopted: boolean;
}

function latestOf(secrets: readonly Secret[]): Revision | undefined {
  const all = secrets.map((secret) => {
    const { version, status = '', [MADE_LABEL]: made } = secret.metadata.labels ?? {};
    return { secret, number: Number(version), status, isOurs: made === version, isAdopted: made !== undefined };
  });
  return all.sort((a, b) => b.number - a.number)[0];
}

export const isPending = (revision: Revision | undefined) => revision?.status.startsWith('pending') ?? false;

/** The newest revision. It throws if someone else's Helm has that one in hand. */
export async function findRevision(kube: KubeReader): Promise<Revision | undefined> {
  return refuseOthers(latestOf(await kube.list(revisions)));
}

function refuseOthers(revision: Revision | undefined): Revision | undefined {
  if (!revision || !isPending(revision) || revision.isOurs) return revision;
  const message = `Revision ${revision.number} of the release ${fullName(RELEASE)} is ${revision.status}, and Slipway did not create it. If the Helm process that created it has ended, delete the Secret ${fullName(revision.secret.metadata)}`;
  throw new Failure('Conflict', 'ReleasePending', message);
}

export function requireAdopted(revision: Revision | undefined): void {
  if (!revision || revision.isAdopted) return;
  const advice = `To let Slipway manage it, run installKarpenter with takeOver and the release's values ("helm get values")`;
  throw notOurs(`The release ${fullName(RELEASE)}`, advice);
}

export function labelsFor(number: number, chartDigest: string): string {
  return `--labels=${MADE_LABEL}=${number},${CHART_LABEL}=${chartDigest}`;
}

/** The values are compared where Helm keeps them: a digest of secrets in a label could be guessed at. */
export function isCurrent(revision: Revision | undefined, chartDigest: string, values: object): boolean {
  const isDeployed = revision?.status === 'deployed' && revision.isOurs;
  const hasChart = revision?.secret.metadata.labels?.[CHART_LABEL] === chartDigest;
  return isDeployed && hasChart && canonical(valuesIn(revision)) === canonical(values);
}

export function valuesToKeep(revision: Revision | undefined): Record<string, unknown> {
  const values = revision?.isAdopted ? valuesIn(revision) : {};
  if (values) return values;
  const message = `Cannot read the values of the release ${fullName(RELEASE)} from Helm's record, so an upgrade would lose them. Give values`;
  throw new Failure('Unsupported', 'UnknownRecord', message);
}

/** Nothing if Helm's record cannot be read. */
function valuesIn({ secret }: Revision): Record<string, unknown> | undefined {
  try {
    const packed = Buffer.from(Buffer.from(secret.data?.release ?? '', 'base64').toString(), 'base64');
    const values = parseJson(gunzipSync(packed).toString())?.config;
    return isRecord(values) ? values : undefined;
  } catch {
    return undefined;
  }
}

/** A pending revision is Helm's lock, and never expires. Call this with the cluster lock, which rules out other runs. */
export async function recoverRelease(attempt: Attempt): Promise<Revision | undefined> {
  let pending = new Held();
  return waitUntil(attempt, { secrets: revisions }, async ({ secrets }) => {
    const revision = refuseOthers(latestOf(secrets));
    if (!revision || !isPending(revision) || attempt.dryRun) return { done: revision };
    const waitingFor = `Slipway's earlier Helm process to end: it left revision ${revision.number} ${revision.status}`;
    const uid = uidOf(revision.secret);
    pending = pending.observe([uid]);
    if (!pending.hasHeld(uid, HELM_GONE_MS)) return { waitReason: 'Helm', waitingFor, recheckMs: 500 };
    if (
      await attempt.writer.bookkeep('rollback', (client) =>
        client.delete(Secrets, revision.secret, { ifUnchanged: true }),
      )
    )
      attempt.report.warn(
        `A Helm process was killed, and left revision ${revision.number} ${revision.status}. Slipway has deleted that revision`,
      );
    return { waitReason: 'Helm', waitingFor };
  });
}
