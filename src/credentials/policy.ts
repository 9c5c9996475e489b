import { realpath } from 'node:fs/promises';
import { basename, delimiter, dirname, isAbsolute, join, resolve, sep } from 'node:path';
import { Failure } from '../contracts/failures.js';

/** What of the worker's own the callers of workflows may use. */
export interface AccessPolicy {
  /** Paths must lie in these directories, links resolved. Without the list, no path is opened. */
  allowedDirs?: string[] | undefined;
  /** Kubeconfigs that may be used wherever they lie, with the files that they name: each only in its context, else its current one. */
  trustedKubeconfigs?:
    { paths: string[]; context?: string | undefined; /** @internal */ anyContext?: true | undefined }[] | undefined;
  /** @internal For a command that serves a run which another command started: its own kubeconfigs, in place of that one's. */
  movedKubeconfigs?: Record<'from' | 'to', { list: string; context: string | undefined }>[] | undefined;
  allowInCluster?: boolean | undefined;
  /** Namespaces of the worker's own cluster whose Secrets may be referenced. */
  secretNamespaces?: string[] | undefined;
  /** Whether a sealed or Secret kubeconfig may run an `exec` plugin. */
  allowKubeconfigExec?: boolean | undefined;
  /** Whether a sealed or Secret kubeconfig may name files. */
  allowKubeconfigFiles?: boolean | undefined;
  /** Files of age identities that open sealed values. */
  sealKeyFiles?: string[] | undefined;
  /** Where the worker's own service account is mounted. */
  serviceAccountDir?: string | undefined;
}

/** For a process that opens its own user's files. */
export const ANY_PATH: AccessPolicy = { allowedDirs: [sep] };

/** For another program. Slipway's, Temporal's and OpenTelemetry's settings may hold secrets. */
export function ordinaryEnv(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(SLIPWAY|TEMPORAL|OTEL)_/.test(name)));
}

export function listSetting(value: string | undefined, separator: string | RegExp = delimiter): string[] | undefined {
  const items = (value ?? '').split(separator).flatMap((item) => item.trim() || []);
  return items.length > 0 ? items : undefined;
}

function switchSetting(env: NodeJS.ProcessEnv, name: string): boolean {
  const value = env[name]?.trim().toLowerCase() ?? '';
  if (['true', '1'].includes(value)) return true;
  if (['false', '0', ''].includes(value)) return false;
  throw new Failure('InvalidInput', 'BadSetting', `${name} must be true or false`);
}

export function policyFromEnv(env: NodeJS.ProcessEnv = process.env): AccessPolicy {
  return {
    allowedDirs: listSetting(env.SLIPWAY_ALLOWED_DIRS),
    allowInCluster: switchSetting(env, 'SLIPWAY_ALLOW_IN_CLUSTER'),
    secretNamespaces: listSetting(env.SLIPWAY_SECRETS_NAMESPACES, ','),
    allowKubeconfigExec: switchSetting(env, 'SLIPWAY_ALLOW_KUBECONFIG_EXEC'),
    allowKubeconfigFiles: switchSetting(env, 'SLIPWAY_ALLOW_KUBECONFIG_FILES'),
    sealKeyFiles: listSetting(env.SLIPWAY_SEAL_KEY_FILE),
    serviceAccountDir: env.SLIPWAY_SERVICE_ACCOUNT_DIR || undefined,
  };
}

export function forbidden(what: string, setting: string): Failure {
  return new Failure(
    'AccessDenied',
    'WorkerPolicy',
    `This Temporal worker does not allow ${what}. The worker's operator can ${setting}`,
  );
}

export function requireSecretsOf(namespace: string, { secretNamespaces }: AccessPolicy): void {
  if (!secretNamespaces?.includes(namespace))
    throw forbidden(`Secrets of the namespace ${namespace}`, 'add it to SLIPWAY_SECRETS_NAMESPACES');
}

/** Resolves links as far as the path exists, so that a missing file is judged by the folder that it would be in. */
async function resolveLinks(path: string): Promise<string> {
  try {
    return await realpath(path);
  } catch {
    return dirname(path) === path ? path : join(await resolveLinks(dirname(path)), basename(path));
  }
}

/** Returns the path to open: the very one that was checked. */
export async function confine(path: string, { allowedDirs }: AccessPolicy, what: string): Promise<string> {
  if (!allowedDirs) throw forbidden(what, 'name its directory in SLIPWAY_ALLOWED_DIRS');
  const real = await resolveLinks(isAbsolute(path) ? path : resolve(path));
  const roots = await Promise.all(allowedDirs.map((dir) => resolveLinks(resolve(dir))));
  if (roots.some((root) => real === root || real.startsWith(root.endsWith(sep) ? root : root + sep))) return real;
  throw forbidden(`${what}, which is outside SLIPWAY_ALLOWED_DIRS`, 'add its directory to that setting');
}
