import { resolve } from 'node:path';
import { z } from 'zod';
import { Failure, messageOf } from '../contracts/failures.js';
import { isRecord } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import { parseDocument } from './documents.js';

/** Go reads null and "" as "not set". */
const text = z
  .string()
  .nullish()
  .transform((value) => value || undefined);

const list = <Item extends z.ZodType>(item: Item) =>
  z
    .array(item)
    .nullish()
    .transform((items) => items ?? []);

const clusterEntry = z.object({
  server: text,
  'certificate-authority': text,
  'certificate-authority-data': text,
  'insecure-skip-tls-verify': z.boolean().nullish(),
  'tls-server-name': text,
  'proxy-url': text,
  extensions: list(z.object({ name: text, extension: z.unknown().optional() })),
});

const execEntry = z.object({
  apiVersion: text,
  command: text,
  args: list(z.string()),
  env: list(z.object({ name: z.string(), value: text })),
  interactiveMode: text,
  provideClusterInfo: z.boolean().nullish(),
});

const userEntry = z.object({
  'client-certificate': text,
  'client-certificate-data': text,
  'client-key': text,
  'client-key-data': text,
  token: text,
  tokenFile: text,
  username: text,
  password: text,
  as: text,
  'as-uid': text,
  'as-groups': list(z.string()),
  'as-user-extra': z.record(z.string(), z.array(z.string())).nullish(),
  exec: execEntry.nullish(),
  'auth-provider': z.object({ name: text, config: z.record(z.string(), z.unknown()).nullish() }).nullish(),
});

const kubeconfig = z.object({
  'current-context': text,
  clusters: list(z.object({ name: text, cluster: clusterEntry.nullish() })),
  users: list(z.object({ name: text, user: userEntry.nullish() })),
  contexts: list(z.object({ name: text, context: z.object({ cluster: text, user: text }).nullish() })),
});

export type ClusterEntry = z.infer<typeof clusterEntry>;
export type UserEntry = z.infer<typeof userEntry>;
export type ExecEntry = z.infer<typeof execEntry>;
export type Kubeconfig = z.infer<typeof kubeconfig>;

/** One context of a kubeconfig, with its cluster and user. */
export interface Selection {
  context: string;
  /** Whether "kubectl config use-context" could choose another. */
  hasOtherContexts?: boolean;
  cluster: ClusterEntry;
  user: UserEntry;
}

/** A file that an installer is still writing looks broken for a moment, so these get a brief wait. */
export function badKubeconfig(message: string): Failure {
  return new Failure('InvalidInput', 'BadKubeconfig', message, { retry: 'briefly' });
}

/** Parses one file. Its relative paths start from `dir`. */
export function parseKubeconfig(bytes: Uint8Array, what: string, dir: string): Kubeconfig {
  let config: Kubeconfig;
  try {
    const document = parseDocument(bytes, 'it', { likeKubectl: true }) ?? {};
    if (!isRecord(document)) throw new Error('it is not a YAML map. If it is base64, decode it first');
    config = validate(kubeconfig, document);
  } catch (error) {
    throw badKubeconfig(`${what} is not a kubeconfig: ${messageOf(error)}`);
  }

  for (const section of ['clusters', 'users', 'contexts'] as const) {
    const names = config[section].map(({ name }) => name);
    if (new Set(names).size < names.length) throw badKubeconfig(`${what} has two ${section} with the same name`);
  }
  const anchor = (path: string | undefined) => path && resolve(dir, path);
  for (const { cluster } of config.clusters) {
    if (cluster) cluster['certificate-authority'] = anchor(cluster['certificate-authority']);
  }
  for (const { user } of config.users) {
    if (!user) continue;
    for (const field of ['client-certificate', 'client-key', 'tokenFile'] as const) user[field] = anchor(user[field]);
    if (user.exec?.command?.includes('/')) user.exec.command = anchor(user.exec.command);
  }
  return config;
}

export function ifPresent(files: readonly Kubeconfig[], context: string | undefined): string | undefined {
  return files.some(({ contexts }) => contexts.some(({ name }) => name === context)) ? context : undefined;
}

/** Picks a context from several files as kubectl does: the first file to set a name, or the current context, wins. */
export function selectContext(files: readonly Kubeconfig[], wanted: string | undefined, what: string): Selection {
  const contexts = files.flatMap((file) => file.contexts);
  const name = wanted ?? files.find((file) => file['current-context'])?.['current-context'];
  if (contexts.length === 0) throw badKubeconfig(`${what} is empty or has no context`);
  if (!name) throw badKubeconfig(`${what} has no current-context. Set one, or give cluster.context`);

  const context = contexts.find((entry) => entry.name === name)?.context;
  if (!context) {
    const which = wanted ? `"${wanted}"` : 'with the name in its current-context';
    throw badKubeconfig(`${what} has no context ${which}. "kubectl config get-contexts" lists them`);
  }
  const cluster = files.flatMap((file) => file.clusters).find((entry) => entry.name === context.cluster)?.cluster;
  if (!cluster?.server) throw badKubeconfig(`${what}: the context names no cluster with a server`);
  const user = files.flatMap((file) => file.users).find((entry) => entry.name === context.user);
  // Plain HTTP, as to "kubectl proxy", carries no credential. Elsewhere kubectl would ask for a password.
  if (!user && !cluster.server.startsWith('http://'))
    throw badKubeconfig(`${what}: the context names no user that the file defines`);
  const hasOtherContexts = contexts.some((entry) => entry.name !== name);
  return { context: name, hasOtherContexts, cluster, user: user?.user ?? userEntry.parse({}) };
}
