import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { z } from 'zod';
import { digest } from '../common/digest.js';
import { codeOf, Failure } from '../contracts/failures.js';
import { badKubeconfig, type ClusterEntry, type ExecEntry } from '../credentials/kubeconfig.js';
import { ordinaryEnv } from '../credentials/policy.js';

const V1 = 'client.authentication.k8s.io/v1';
const PLUGIN_TIMEOUT_MS = 30_000;
const MOST_CACHED = 2000;

const execCredential = z.object({
  apiVersion: z.string(),
  kind: z.literal('ExecCredential'),
  status: z.object({
    token: z.string().nullish(),
    clientCertificateData: z.string().nullish(),
    clientKeyData: z.string().nullish(),
    expirationTimestamp: z.string().nullish(),
  }),
});

export interface IssuedCredential {
  token: string | undefined;
  cert: string | undefined;
  key: string | undefined;
  expiresAt: number;
  forget: () => void;
}

/** Promises, so that parallel requests share one run of a plugin. */
const issued = new Map<string, Promise<IssuedCredential>>();

/** What a plugin prints may hold a credential, so none of it is quoted. */
function pluginFailed(what: string): Failure {
  const message = `The kubeconfig's exec plugin ${what}. To see the plugin's output, run "kubectl version" with this kubeconfig on the Temporal worker`;
  return new Failure('AccessDenied', 'CredentialPluginFailed', message, { retry: 'briefly' });
}

function checkEntry({ apiVersion, command, interactiveMode }: ExecEntry): string {
  if (!command) throw badKubeconfig("The kubeconfig's exec plugin has no command");
  if (apiVersion !== V1 && apiVersion !== `${V1}beta1`) {
    throw badKubeconfig(`The apiVersion of the kubeconfig's exec plugin must be ${V1} or v1beta1`);
  }
  if (apiVersion === V1 && !interactiveMode) throw badKubeconfig("The kubeconfig's exec plugin needs interactiveMode");
  if (interactiveMode === 'Always') {
    const message = "The kubeconfig's exec plugin has interactiveMode Always, but a Temporal worker has no terminal";
    throw new Failure('Unsupported', 'InteractivePlugin', message);
  }
  return command;
}

function execInfo(exec: ExecEntry, cluster: ClusterEntry): string {
  const { extensions, ...connection } = cluster;
  const config = extensions.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension;
  const spec = { interactive: false, ...(exec.provideClusterInfo ? { cluster: { ...connection, config } } : {}) };
  return JSON.stringify({ kind: 'ExecCredential', apiVersion: exec.apiVersion, spec });
}

async function issue(exec: ExecEntry, cluster: ClusterEntry): Promise<Omit<IssuedCredential, 'forget'>> {
  const env = {
    ...ordinaryEnv(),
    ...Object.fromEntries(exec.env.map(({ name, value }) => [name, value ?? ''])),
    KUBERNETES_EXEC_INFO: execInfo(exec, cluster),
  };
  const options = { env, timeout: PLUGIN_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
  const running = promisify(execFile)(checkEntry(exec), exec.args, options);
  running.child.stdin?.end();
  const { stdout } = await running.catch((error: unknown) => {
    if (codeOf(error) === 'ENOENT') throw pluginFailed('is not installed on the Temporal worker');
    const { killed, exitCode } = running.child;
    throw pluginFailed(killed ? 'did not respond in 30s' : `failed (${codeOf(error) ?? `exit code ${exitCode}`})`);
  });

  let answer: z.infer<typeof execCredential>;
  try {
    answer = execCredential.parse(JSON.parse(stdout));
  } catch {
    throw pluginFailed('did not print an ExecCredential');
  }
  const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = answer.status;
  if (answer.apiVersion !== exec.apiVersion)
    throw pluginFailed('responded with an apiVersion other than the configured one');
  if (!token && !(cert && key)) throw pluginFailed('gave neither a token nor a certificate and key');
  const expiresAt = Date.parse(expirationTimestamp ?? '') || Infinity;
  return { token: token || undefined, cert: cert || undefined, key: key || undefined, expiresAt };
}

/** Runs an `exec` plugin as kubectl does: once, until its credential expires or is refused. */
export async function runCredentialPlugin(exec: ExecEntry, cluster: ClusterEntry): Promise<IssuedCredential> {
  const id = digest([exec, cluster], 64);
  const cached = issued.get(id);
  if (cached) {
    const credential = await cached;
    if (credential.expiresAt > Date.now()) return credential;
    credential.forget();
  }

  const shared = issued.get(id);
  if (shared) return shared;
  if (issued.size >= MOST_CACHED) issued.clear();
  const forget = () => {
    if (issued.get(id) === pending) issued.delete(id);
  };
  const pending: Promise<IssuedCredential> = issue(exec, cluster).then((credential) => ({ ...credential, forget }));
  issued.set(id, pending);
  pending.catch(forget);
  return pending;
}
