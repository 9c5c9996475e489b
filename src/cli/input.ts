import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import type { WorkflowName } from '../contracts/catalogue.js';
import type { Cluster } from '../contracts/cluster.js';
import { isRecord } from '../contracts/text.js';
import { decodeText } from '../credentials/documents.js';
import { splitPaths } from '../credentials/kubeconfig-files.js';
import { listSetting } from '../credentials/policy.js';
import { badInput } from './exit.js';
import { fieldsOf, hasFlag } from './fields.js';
import { readArgumentFile, readMapFile } from './files.js';
import { addFleet } from './fleet.js';
import { flagOf, valueOf } from './flags.js';

export interface InputFlags extends Record<string, unknown> {
  file?: string;
  kubeconfig?: string;
  context?: string;
  server?: string;
  clusterName?: string;
  secret?: string;
  sealed?: string;
  inCluster?: true;
  clusters?: string;
  inputFile?: string;
  reset?: string[];
  sealTo?: string[];
}

type Draft = Record<string, unknown>;

export function sealKeys(given: string[] | undefined): string[] | undefined {
  return given ?? listSetting(process.env.SLIPWAY_SEAL_TO, /[\s,]+/);
}

function assign(draft: Draft, [key = '', ...rest]: readonly string[], value: unknown, flag: string): void {
  if (rest.length === 0) {
    // A bare section flag must not wipe what the file says about that section.
    if (!isRecord(value) || !isRecord(draft[key])) draft[key] = value;
    return;
  }
  if (draft[key] === false) throw badInput(`--${flag} has no effect, since ${key} is turned off`);
  if (!isRecord(draft[key])) draft[key] = {};
  assign(draft[key] as Draft, rest, value, flag);
}

function absolute(list: string): string {
  // Left as it is, an empty or pasted value is refused by name.
  return list.trim() === '' || list.includes('\n') ? list.trim() : splitPaths(list).join(delimiter);
}

async function sourceOf({ kubeconfig, secret, sealed, inCluster }: InputFlags): Promise<Cluster> {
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

/** The input that the file and the flags give together, and whether its kubeconfig is a path on this machine. */
export async function buildInput(
  workflow: WorkflowName,
  flags: InputFlags,
): Promise<{ input: Draft; isLocalPath: boolean }> {
  const input = flags.file === undefined ? {} : await readMapFile(flags.file);
  const fields = fieldsOf(workflow).filter(hasFlag);
  for (const field of fields) {
    const value = valueOf(field, flags);
    if (value !== undefined) assign(input, field.path, value, flagOf(field));
  }
  for (const name of flags.reset ?? []) {
    const field = fields.find((one) => one.canBeNull && [flagOf(one), one.path.join('.')].includes(name));
    if (!field)
      throw badInput(
        `--reset takes ${fields
          .filter((one) => one.canBeNull)
          .map(flagOf)
          .join(', ')}`,
      );
    assign(input, field.path, null, 'reset');
  }

  if (workflow === 'rollOut') return { input, isLocalPath: await addFleet(input, flags) };
  if (input.cluster !== undefined && !isRecord(input.cluster)) return { input, isLocalPath: false };
  const { kubeconfig, secret, sealed, inCluster, ...described } = input.cluster ?? {};
  const fromFile = Object.fromEntries(
    Object.entries({ kubeconfig, secret, sealed, inCluster }).filter(([, value]) => value !== undefined),
  );
  const standard = { kubeconfig: absolute(process.env.KUBECONFIG || join(homedir(), '.kube', 'config')) };
  const source = [await sourceOf(flags), fromFile].find((one) => Object.keys(one).length > 0) ?? standard;
  const given = Object.entries({ name: flags.clusterName, context: flags.context, server: flags.server });
  input.cluster = { ...source, ...described, ...Object.fromEntries(given.filter(([, value]) => value !== undefined)) };
  if (source === standard) requireStandard(standard.kubeconfig);
  return { input, isLocalPath: source !== fromFile && 'kubeconfig' in source };
}

/** A named kubeconfig may be yet to come. One that nobody named must exist. */
function requireStandard(list: string): void {
  if (splitPaths(list).some(existsSync)) return;
  throw badInput(
    `No cluster is given, and ${list} does not exist. Give --kubeconfig, --secret, --sealed or --in-cluster`,
  );
}
