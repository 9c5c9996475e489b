import type { Cluster, SecretReference } from '../contracts/cluster.js';
import { Failure } from '../contracts/failures.js';
import { readSmallFile } from '../credentials/documents.js';
import { inlineFiles, loadKubeconfigFiles, namesFiles } from '../credentials/kubeconfig-files.js';
import { ifPresent, parseKubeconfig, selectContext, type Selection } from '../credentials/kubeconfig.js';
import { type AccessPolicy, confine, forbidden, requireSecretsOf } from '../credentials/policy.js';
import { unseal } from '../credentials/sealing.js';
import { Connection, connectionOf, inClusterConnection, STOCK_NAME } from './connection.js';
import { fullName, Secrets } from './objects.js';
import { KubeReader } from './reader.js';
import { type Admission, Session } from './session.js';

/** Cluster API and Rancher keep a kubeconfig under this key. */
const DEFAULT_SECRET_KEY = 'value';
const MOST_SUPPLIED_BYTES = 64 * 1024;

async function readSecret(
  { key = DEFAULT_SECRET_KEY, ...address }: NonNullable<SecretReference['secret']>,
  policy: AccessPolicy,
  signal: AbortSignal,
): Promise<Uint8Array> {
  requireSecretsOf(address.namespace, policy);
  const secret = await new KubeReader(new Session(() => inClusterConnection(policy), signal)).find(Secrets, address);
  const what = `The Secret ${fullName(address)}`;
  if (!secret) throw new Failure('NotFound', 'SecretMissing', `${what} does not exist`, { retry: 'untilDeadline' });
  const data = secret.data && Object.hasOwn(secret.data, key) ? secret.data[key] : undefined;
  if (data === undefined)
    throw new Failure('NotFound', 'KeyMissing', `${what} has no key "${key}"`, { retry: 'briefly' });
  return Buffer.from(data, 'base64');
}

/** The one place where a reference in an input becomes a secret, within what the worker allows. */
export async function resolveSecret(
  { env, file, secret, sealed }: SecretReference,
  policy: AccessPolicy,
  signal: AbortSignal,
): Promise<Uint8Array> {
  if (sealed) return unseal(sealed, policy.sealKeyFiles);
  if (secret) return readSecret(secret, policy, signal);
  if (file) return readSmallFile(await confine(file, policy, `the path ${file}`), `The file ${file}`);
  if (!env?.startsWith('SLIPWAY_SECRET_')) throw forbidden(`the variable ${env}`, 'give it the prefix SLIPWAY_SECRET_');
  const value = process.env[env];
  if (!value) throw new Failure('NotFound', 'VariableMissing', `${env} is not set on the Temporal worker`);
  return Buffer.from(value);
}

/** A kubeconfig that a caller supplies could run programs and read files on the worker, so both are off by default. */
async function loadSupplied(
  cluster: Cluster,
  policy: AccessPolicy,
  signal: AbortSignal,
  orCurrent = false,
): Promise<Selection> {
  const what = cluster.secret ? `The kubeconfig in the Secret ${fullName(cluster.secret)}` : 'The sealed kubeconfig';
  const bytes = await resolveSecret(cluster, policy, signal);
  // Parsing blocks the worker, and with it every other run's heartbeats.
  if (bytes.length > MOST_SUPPLIED_BYTES)
    throw new Failure('InvalidInput', 'FileTooLarge', `${what} is larger than 64 KiB`);
  const file = parseKubeconfig(bytes, what, process.cwd());
  const selection = selectContext([file], orCurrent ? ifPresent([file], cluster.context) : cluster.context, what);
  if (selection.user.exec && !policy.allowKubeconfigExec) {
    throw forbidden('exec in a sealed or Secret kubeconfig', 'set SLIPWAY_ALLOW_KUBECONFIG_EXEC=true');
  }
  if (namesFiles(selection) && !policy.allowKubeconfigFiles) {
    throw forbidden('file paths in a sealed or Secret kubeconfig', 'set SLIPWAY_ALLOW_KUBECONFIG_FILES=true');
  }
  return inlineFiles(selection, policy);
}

export interface ConnectOptions {
  /** Keeps the context that was first chosen: a "kubectl config use-context" must not move a run to another cluster. */
  pin?: { context?: string | undefined };
  /** Whether the current context may stand in for one that the kubeconfig no longer has. */
  mayChangeContext?: () => boolean;
  onWarning?: (warning: string) => void;
  admit?: Admission | undefined;
}

/** A caller often gives a path on its own machine. A command that serves its own run has that machine's files. */
function withSealingAdvice(error: unknown, policy: AccessPolicy): unknown {
  const isUnseen = error instanceof Failure && ['FileMissing', 'WorkerPolicy'].includes(error.reason);
  if (!isUnseen || policy.trustedKubeconfigs) return error;
  const advice = `If the file is not on the Temporal worker's machine, seal it: set SLIPWAY_SEAL_TO, or use "slipway seal"`;
  return new Failure(error.type, error.reason, `${error.message}. ${advice}`, { retry: error.retry });
}

/** A session with a cluster. Nothing is read before the first request, and credentials are read again as they age. */
export function connect(
  cluster: Cluster,
  policy: AccessPolicy,
  signal: AbortSignal,
  { pin = {}, mayChangeContext, onWarning, admit }: ConnectOptions = {},
): Session {
  async function resolve(): Promise<Connection> {
    if (cluster.inCluster) {
      if (!policy.allowInCluster) throw forbidden('inCluster', 'set SLIPWAY_ALLOW_IN_CLUSTER=true');
      return inClusterConnection(policy);
    }
    const context = pin.context ?? cluster.context;
    const orCurrent = mayChangeContext?.();
    const selection = cluster.kubeconfig
      ? await loadKubeconfigFiles(cluster.kubeconfig, context, policy, { orCurrent }).catch((error: unknown) => {
          throw withSealingAdvice(error, policy);
        })
      : await loadSupplied({ ...cluster, context }, policy, signal, orCurrent);
    // A sealed one cannot change, and its names stay out of the history with the rest of it.
    if (!cluster.sealed) pin.context = selection.context;
    return connectionOf(selection, cluster.server);
  }

  return new Session(resolve, signal, onWarning, admit);
}

/** The session's connection for a client that is not ours: Helm, or client-node's own. */
export async function exportConnection(session: Session): Promise<Connection> {
  const { cluster, user, details } = await session.connection();
  // They accept one name in the certificate, so the stock name is chosen here if the server has it.
  const certificate = details.acceptsStockName ? await new KubeReader(session).servingCertificate() : undefined;
  const tlsServerName = cluster.tlsServerName ?? certificate?.checkHost(STOCK_NAME);
  return new Connection({ ...cluster, tlsServerName }, user, details);
}
