import { createPrivateKey, X509Certificate } from 'node:crypto';
import { basename, join } from 'node:path';
import { type Cluster, KubeConfig, type User } from '@kubernetes/client-node';
import { Failure } from '../contracts/failures.js';
import { decodeText, readSmallFile } from '../credentials/documents.js';
import { badKubeconfig, type Selection, type UserEntry } from '../credentials/kubeconfig.js';
import type { AccessPolicy } from '../credentials/policy.js';
import { runCredentialPlugin } from './credential-plugin.js';
import { proxyFor } from './proxy.js';

/** Every API server's certificate has this name. */
export const STOCK_NAME = 'kubernetes';

const NAME = 'slipway';

/** client-node impersonates by name alone, which would drop the rest of the identity. */
export type Impersonation = Pick<UserEntry, 'as-uid' | 'as-groups' | 'as-user-extra'>;

/** What client-node's model of a connection lacks. */
export interface ConnectionDetails {
  impersonation?: Impersonation;
  /** Also accept the name that every API server's certificate has, for an address that the certificate lacks. */
  acceptsStockName?: boolean;
  /** When the credential expires. */
  expiresAt?: number | undefined;
  /** Tells the credential's source that the server refused it. */
  onRefused?: (() => void) | undefined;
}

/** No `exec` and no `authProvider`: client-node would run their commands without asking the worker's policy. */
type StaticUser = Pick<User, 'token' | 'username' | 'password' | 'certData' | 'keyData' | 'impersonateUser'>;

/** A KubeConfig of one API server and one user, whose credential is already resolved. */
export class Connection extends KubeConfig {
  readonly server: URL;

  constructor(
    readonly cluster: Omit<Cluster, 'name' | 'caFile'>,
    readonly user: StaticUser,
    readonly details: ConnectionDetails = {},
  ) {
    super();
    this.server = new URL(cluster.server);
    this.loadFromClusterAndUser({ ...cluster, name: NAME }, { ...user, name: NAME });
    this.addAuthenticator({
      isAuthProvider: () => true,
      applyAuthentication(_user, options) {
        Object.assign((options.headers ??= {}), impersonationHeaders(details.impersonation));
        return Promise.resolve();
      },
    });
  }

  override exportConfig(): string {
    const config = JSON.parse(super.exportConfig()) as { users: { user: object }[] };
    for (const { user } of config.users) Object.assign(user, this.details.impersonation);
    return JSON.stringify(config);
  }
}

export function impersonationHeaders(impersonation: Impersonation | undefined): Record<string, string[]> {
  const headers: Record<string, string[]> = {};
  if (!impersonation) return headers;
  if (impersonation['as-uid']) headers['Impersonate-Uid'] = [impersonation['as-uid']];
  if (impersonation['as-groups'].length > 0) headers['Impersonate-Group'] = impersonation['as-groups'];
  for (const [key, values] of Object.entries(impersonation['as-user-extra'] ?? {})) {
    headers[`Impersonate-Extra-${encodeURIComponent(key)}`] = values;
  }
  return headers;
}

const toBase64 = (text: string | undefined) => text && Buffer.from(text).toString('base64');

/** Go tries each form of key, whatever the PEM label says. OpenSSL goes by the label. */
function withRightLabel(keyData: string | undefined): string | undefined {
  const pem = Buffer.from(keyData ?? '', 'base64').toString();
  const key = Buffer.from(/-----BEGIN (?:[^-]+ )?PRIVATE KEY-----([^-]+)-----END/.exec(pem)?.[1] ?? '', 'base64');
  for (const type of ['pkcs8', 'pkcs1', 'sec1'] as const) {
    try {
      return toBase64(
        createPrivateKey({ key, format: 'der', type }).export({ format: 'pem', type: 'pkcs8' }).toString(),
      );
    } catch {
      // It has another form.
    }
  }
  return keyData;
}

function parseServer(server: string, field: string): URL {
  const url = /^https?:\/\//.test(server) ? server : `https://${server}`;
  if (!URL.canParse(url)) throw badKubeconfig(`${field} is not a URL`);
  return new URL(url);
}

/** A bare host keeps the kubeconfig's port and path prefix; a URL replaces all. */
function serverOf({ cluster }: Selection, override: string | undefined): URL {
  const original = parseServer(cluster.server ?? '', "The kubeconfig's server");
  if (!override) return original;
  const server = parseServer(override, 'cluster.server');
  if (override.startsWith('https://')) return server;
  if (!/:\d+(\/|$)/.test(override)) server.port = original.port;
  if (server.pathname === '/') server.pathname = original.pathname;
  return server;
}

export function displayServer(server: URL): string {
  return `${server.origin}${server.pathname.replace(/\/+$/, '')}`;
}

function impersonationOf(user: UserEntry): Impersonation {
  const impersonation = {
    'as-uid': user['as-uid'],
    'as-groups': user['as-groups'],
    'as-user-extra': user['as-user-extra'],
  };
  const values = Object.values(impersonationHeaders(impersonation)).flat();
  if (!user.as && values.length > 0) {
    throw badKubeconfig('The kubeconfig impersonates a uid, groups or extras without a user. Add "as"');
  }
  if ([user.as ?? '', ...values].some((value) => /[^\t -~\x80-\xff]/.test(value))) {
    throw badKubeconfig('The kubeconfig impersonates a name with a character that no HTTP header can carry');
  }
  return impersonation;
}

function staticCredential(user: UserEntry): StaticUser | undefined {
  const { token, username, password = '' } = user;
  if (token && (username ?? password))
    throw badKubeconfig("The kubeconfig's user has both a token and a password. Keep one");
  if (token) return { token };
  if (username) return { username, password };

  const provider = user['auth-provider'];
  if (!provider) return undefined;
  const idToken = provider.config?.['id-token'];
  if (provider.name === 'oidc' && typeof idToken === 'string') return { token: idToken };
  const message =
    "The kubeconfig uses an auth-provider, which kubectl no longer supports either. Use the provider's exec plugin instead";
  throw new Failure('Unsupported', 'AuthProvider', message);
}

function checkToken(token: string | undefined): void {
  if (token && /[^ -~]/.test(token)) throw badKubeconfig('The token has a line break or a character outside ASCII');
}

function checkTrust(caData: string | undefined, insecure: boolean, override: string | undefined): void {
  if (caData && insecure) throw badKubeconfig('The kubeconfig has both a CA and insecure-skip-tls-verify. Keep the CA');
  if (override && !caData) {
    const message =
      'cluster.server needs a kubeconfig with its own CA. Without a CA, the credential could be sent to the wrong server';
    throw new Failure('InvalidInput', 'ServerWithoutCa', message);
  }
  try {
    if (caData) new X509Certificate(Buffer.from(caData, 'base64').toString());
  } catch {
    throw badKubeconfig("The kubeconfig's certificate authority is not a PEM certificate");
  }
}

/** Connects as a context whose files are inlined, and runs its credential plugin if it needs one. */
export async function connectionOf(selection: Selection, override: string | undefined): Promise<Connection> {
  const { cluster: entry, user } = selection;
  const server = serverOf(selection, override);
  const cluster = {
    server: displayServer(server),
    caData: entry['certificate-authority-data'],
    skipTLSVerify: entry['insecure-skip-tls-verify'] ?? false,
    tlsServerName: entry['tls-server-name'],
    proxyUrl: proxyFor(server, entry['proxy-url'], process.env),
  };
  const impersonateUser = user.as;
  const details = { impersonation: impersonationOf(user), acceptsStockName: override !== undefined };
  // As with kubectl, no credential travels in the clear. client-node allows plain HTTP only with skipTLSVerify.
  if (server.protocol === 'http:') {
    return new Connection({ ...cluster, caData: undefined, skipTLSVerify: true }, { impersonateUser }, details);
  }

  checkTrust(cluster.caData, cluster.skipTLSVerify, override);
  const certData = user['client-certificate-data'];
  const keyData = certData && withRightLabel(user['client-key-data']);
  if (certData && !keyData) throw badKubeconfig("The kubeconfig's user has a client certificate but no key");
  const given = staticCredential(user);
  checkToken(given?.token);
  if (given || certData || !user.exec) {
    return new Connection(cluster, { ...given, certData, keyData, impersonateUser }, details);
  }

  const { token, cert, key, expiresAt, forget } = await runCredentialPlugin(user.exec, entry);
  checkToken(token);
  const issued = { token, certData: toBase64(cert), keyData: withRightLabel(toBase64(key)), impersonateUser };
  return new Connection(cluster, issued, { ...details, expiresAt, onRefused: forget });
}

/** Connects to the worker's own cluster, as its service account. */
export async function inClusterConnection({ serviceAccountDir }: AccessPolicy): Promise<Connection> {
  if (!process.env.KUBERNETES_SERVICE_HOST) {
    const message = 'The Temporal worker does not run in a pod: KUBERNETES_SERVICE_HOST is unset';
    throw new Failure('Unsupported', 'NotInCluster', message);
  }
  const config = new KubeConfig();
  config.loadFromCluster();
  const { server, caFile = '' } = config.getCurrentCluster() as Cluster;
  const { tokenFile } = (config.getCurrentUser()?.authProvider as { config: { tokenFile: string } }).config;

  async function read(path: string): Promise<string> {
    const file = basename(path);
    const what = `The Temporal worker's service account ${file}`;
    return decodeText(await readSmallFile(serviceAccountDir ? join(serviceAccountDir, file) : path, what)).trim();
  }
  const token = await read(tokenFile);
  checkToken(token);
  // On some ports client-node would send the token in the clear, and it has no default port.
  const address = server.replace(/^http:/, 'https:').replace(/:undefined$/, '');
  return new Connection({ server: address, caData: toBase64(await read(caFile)), skipTLSVerify: false }, { token });
}
