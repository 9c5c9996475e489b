import { delimiter, dirname, resolve } from 'node:path';
import { Failure } from '../contracts/failures.js';
import { decodeText, readSmallFile } from './documents.js';
import {
  badKubeconfig,
  ifPresent,
  type Kubeconfig,
  parseKubeconfig,
  selectContext,
  type Selection,
} from './kubeconfig.js';
import { type AccessPolicy, ANY_PATH, confine, forbidden } from './policy.js';

export function splitPaths(list: string): string[] {
  return [...new Set(list.split(delimiter).flatMap((path) => (path ? resolve(path) : [])))];
}

/** A file with several contexts can stand for several clusters. */
function whereNow({ movedKubeconfigs = [] }: AccessPolicy, list: string, context: string | undefined) {
  const moves = movedKubeconfigs.filter(({ from }) => from.list === list);
  const move =
    moves.find(({ from }) => from.context === context) ?? moves.find(({ from }) => from.context === undefined);
  return move?.to ?? { list, context };
}

interface LoadOptions {
  /** Spares a second parse. */
  parsed?: Map<string, Kubeconfig> | undefined;
  /** Takes the current context if the files lack the given one. */
  orCurrent?: boolean | undefined;
}

/** Loads a path, or a list like KUBECONFIG's, into one context that names no file. */
export async function loadKubeconfigFiles(
  givenList: string,
  givenContext: string | undefined,
  given: AccessPolicy,
  { parsed = new Map(), orCurrent }: LoadOptions = {},
): Promise<Selection> {
  const { list, context } = whereNow(given, givenList, givenContext);
  const paths = splitPaths(list);
  const trusted = given.trustedKubeconfigs?.filter((one) => one.paths.join() === paths.join()) ?? [];
  const policy = trusted.length > 0 ? ANY_PATH : given;
  const files: Kubeconfig[] = [];
  let missing: Failure | undefined;
  for (const path of paths) {
    const what = `The kubeconfig ${path}`;
    try {
      const read = async () => readSmallFile(await confine(path, policy, `the path ${path}`), what);
      const file = parsed.get(path) ?? parseKubeconfig(await read(), what, dirname(path));
      parsed.set(path, file);
      files.push(file);
    } catch (error) {
      if (!(error instanceof Failure && error.reason === 'FileMissing')) throw error;
      missing ??= error;
    }
  }
  if (missing && files.length === 0) throw missing;
  const usable = (name: string | undefined) => (orCurrent ? ifPresent(files, name) : name);
  const select = (name: string | undefined) => selectContext(files, usable(name), `The kubeconfig ${list}`);
  const selection = select(context ?? trusted[0]?.context);
  const isTrusted = (one: (typeof trusted)[number]) =>
    one.anyContext ?? selection.context === (usable(one.context) ?? select(undefined).context);
  if (trusted.length > 0 && !trusted.some(isTrusted)) {
    throw forbidden('another context of that kubeconfig', 'run the command with that --context');
  }
  return { ...selection, ...(await inlineFiles(selection, policy)) };
}

export function namesFiles({ cluster, user }: Selection): boolean {
  return Boolean(
    cluster['certificate-authority'] ?? user['client-certificate'] ?? user['client-key'] ?? user.tokenFile,
  );
}

/** Replaces each file that the context names with its content. */
export async function inlineFiles({ context, cluster, user }: Selection, policy: AccessPolicy): Promise<Selection> {
  const read = async (field: string, path: string) =>
    readSmallFile(await confine(path, policy, `the kubeconfig's ${field}`), `The kubeconfig's ${field} file`);

  async function data(field: string, path: string | undefined, inline: string | undefined) {
    if (path && inline) throw badKubeconfig(`The kubeconfig has both ${field} and ${field}-data. Keep one`);
    return path ? (await read(field, path)).toString('base64') : inline;
  }

  async function token() {
    if (!user.tokenFile) return user.token;
    try {
      const fromFile = decodeText(await read('tokenFile', user.tokenFile)).trim();
      if (!fromFile) throw badKubeconfig("The kubeconfig's tokenFile is empty");
      return fromFile;
    } catch (error) {
      // kubectl falls back to the inline token too.
      if (user.token && error instanceof Failure && error.reason !== 'WorkerPolicy') return user.token;
      throw error;
    }
  }

  const ca = 'certificate-authority';
  const [certificate, key] = ['client-certificate', 'client-key'] as const;
  return {
    context,
    cluster: { ...cluster, [ca]: undefined, [`${ca}-data`]: await data(ca, cluster[ca], cluster[`${ca}-data`]) },
    user: {
      ...user,
      [certificate]: undefined,
      [`${certificate}-data`]: await data(certificate, user[certificate], user[`${certificate}-data`]),
      [key]: undefined,
      [`${key}-data`]: await data(key, user[key], user[`${key}-data`]),
      tokenFile: undefined,
      token: await token(),
    },
  };
}

/** A kubeconfig that holds this context and none of the other credentials of its files. */
export function toKubeconfig({ context, cluster, user }: Selection): string {
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': context,
    contexts: [{ name: context, context: { cluster: context, user: context } }],
    clusters: [{ name: context, cluster }],
    users: [{ name: context, user }],
  });
}
