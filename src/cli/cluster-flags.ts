// The cluster reference that the flags and the input file give together.
import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import type { Cluster } from '../contracts/cluster.js';
import { withoutUndefined } from '../contracts/text.js';
import { decodeText } from '../credentials/documents.js';
import { splitPaths } from '../credentials/kubeconfig-files.js';
import { badInput } from './exit.js';
import { readArgumentFile } from './files.js';
import type { FleetFlags } from './fleet-file.js';

export interface ClusterFlags {
  kubeconfig?: string;
  context?: string;
  server?: string;
  clusterName?: string;
  secret?: string;
  sealed?: string;
  inCluster?: true;
}

function absolute(list: string): string {
  // Left as it is, an empty or pasted value is refused by name.
  return list.trim() === '' || list.includes('\n') ? list.trim() : splitPaths(list).join(delimiter);
}

async function sourceOf({ kubeconfig, secret, sealed, inCluster }: ClusterFlags): Promise<Cluster> {
  const [, namespace, name, key] = /^([^/]+)\/([^/:]+)(?::(.+))?$/.exec(secret ?? '') ?? [];
  if (secret !== undefined && !(namespace && name))
    throw badInput('--secret must be NAMESPACE/NAME or NAMESPACE/NAME:KEY');
  return {
    ...(kubeconfig === undefined ? {} : { kubeconfig: absolute(kubeconfig) }),
    ...(namespace && name ? { secret: { namespace, name, key } } : {}),
    ...(sealed === undefined ? {} : { sealed: decodeText(await readArgumentFile(sealed)).trim() }),
    ...(inCluster ? { inCluster } : {}),
  };
}

export interface ChosenCluster {
  cluster: Record<string, unknown>;
  /** The fields that flags gave. */
  fromFlags: string[];
  /** Whether its kubeconfig is a path on this machine. */
  isLocalPath: boolean;
  /** The default kubeconfig, if nothing names a cluster. */
  standard?: string | undefined;
}

export async function chooseCluster(flags: ClusterFlags, inFile: Record<string, unknown>): Promise<ChosenCluster> {
  const { kubeconfig, secret, sealed, inCluster, ...described } = inFile;
  const [fromFlags, fromFile] = [await sourceOf(flags), withoutUndefined({ kubeconfig, secret, sealed, inCluster })];
  const standard = { kubeconfig: absolute(process.env.KUBECONFIG || join(homedir(), '.kube', 'config')) };
  const source = [fromFlags, fromFile].find((one) => Object.keys(one).length > 0) ?? standard;
  const given = withoutUndefined({ name: flags.clusterName, context: flags.context, server: flags.server });
  return {
    cluster: { ...source, ...described, ...given },
    fromFlags: Object.keys({ ...fromFlags, ...given }),
    isLocalPath: source !== fromFile && 'kubeconfig' in source,
    standard: source === standard ? standard.kubeconfig : undefined,
  };
}

/** A named kubeconfig may be written later. One that nobody named must exist. */
export function requireStandard(list: string): void {
  if (splitPaths(list).some(existsSync)) return;
  throw badInput(
    `No cluster is given, and ${list} does not exist. Give --kubeconfig, --secret, --sealed or --in-cluster`,
  );
}

const quote = (word: string) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** The flags that lead another command to the same cluster, whatever the current context is by then. */
export function repeatClusterFlags(flags: ClusterFlags & FleetFlags, cluster: Cluster | undefined): string {
  const { kubeconfig, context, secret, inCluster, server } = cluster ?? {};
  const own = {
    kubeconfig: kubeconfig ?? flags.kubeconfig,
    context: context ?? flags.context,
    secret: secret && `${secret.namespace}/${secret.name}${secret.key ? `:${secret.key}` : ''}`,
    sealed: flags.sealed,
    server,
  };
  const values = flags.cluster === undefined ? own : { fleet: flags.fleet, cluster: flags.cluster };
  const words = Object.entries(values).flatMap(([name, value]) => (value ? [`--${name}`, quote(value)] : []));
  return [...words, ...(inCluster && flags.cluster === undefined ? ['--in-cluster'] : [])].join(' ');
}
