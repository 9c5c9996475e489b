import { z } from 'zod';
import { digest } from '../common/digest.js';
import { catalogue, isWorkflowName, type WorkflowName } from '../contracts/catalogue.js';
import type { Cluster } from '../contracts/cluster.js';
import { FORMAT_VERSION, withDefaultsOf } from '../contracts/defaults.js';
import { Failure } from '../contracts/failures.js';
import { clusterLabel, clusterOf, type Member } from '../contracts/fleet.js';
import type { Pins } from '../contracts/pins.js';
import { displayName } from '../contracts/run-brief.js';
import { formatSelector, type NodeChoice } from '../contracts/selectors.js';
import { clip, kebabCase, plural } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import { loadKubeconfigFiles, toKubeconfig } from '../credentials/kubeconfig-files.js';
import type { Kubeconfig, Selection } from '../credentials/kubeconfig.js';
import { ANY_PATH } from '../credentials/policy.js';
import { seal } from '../credentials/sealing.js';

interface AnyInput extends NodeChoice {
  cluster: Cluster;
  dryRun?: boolean | undefined;
  node?: string;
  name?: string;
}

export interface Prepared {
  workflow: WorkflowName;
  defaultId: string;
  /** The ids that the same work may have in Temporal: from an earlier release, or from before its kubeconfig existed. */
  storedIds: string[];
  pins?: Pins;
  /** Equal for equal inputs, whatever the path, the credential or the sealing of their kubeconfigs. */
  fingerprint: string;
  /** What a run with this input has stored, if it started with the defaults of that format version. */
  storedFingerprints: (defaults: number) => string[];
  /** What to send. */
  input: unknown;
  /** The context that the client has chosen. A sealed input no longer names it. */
  context?: string | undefined;
  /** For people. */
  summary: string;
  /** Nothing where only the worker can read the cluster's context. */
  clusterName?: string | undefined;
}

export function fingerprintOf(workflow: string, input: unknown, defaults = FORMAT_VERSION): string {
  const schema: z.ZodType<object> | undefined = isWorkflowName(workflow) ? catalogue[workflow].input : undefined;
  const parsed = schema && withDefaultsOf(defaults, schema).safeParse(input).data;
  return digest(
    [workflow, { ...(parsed ?? (input as object)), dryRun: (input as AnyInput | undefined)?.dryRun || undefined }],
    32,
  );
}

/** Format version 1 took the fingerprint of the input as it was given, with its paths. */
function fingerprints(workflow: string, compared: object, given: unknown) {
  return {
    fingerprint: fingerprintOf(workflow, compared),
    storedFingerprints: (defaults: number) =>
      [compared, given].map((input) => fingerprintOf(workflow, input, defaults)),
  };
}

/** The path may be the worker's alone, or not written yet. */
export async function readIfHere(
  { kubeconfig, context }: Cluster,
  mustBe: boolean,
  parsed?: Map<string, Kubeconfig>,
): Promise<Selection | undefined> {
  try {
    return kubeconfig ? await loadKubeconfigFiles(kubeconfig, context, ANY_PATH, { parsed }) : undefined;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if (mustBe) throw new Failure('InvalidInput', error.reason, error.message);
    return undefined;
  }
}

function placeOf({ server }: Cluster, { cluster }: Selection) {
  return { server: server ?? cluster.server, ca: cluster['certificate-authority-data'] };
}

/** A rerun job has the same cluster under another path, and often with a fresh credential. */
function withoutPath(cluster: Cluster, selection: Selection | undefined): Cluster {
  if (!selection) return cluster;
  // Behind a gateway such as Teleport's, only the context tells two clusters apart.
  return { ...cluster, kubeconfig: digest(placeOf(cluster, selection), 32), context: selection.context };
}

function labelOf(cluster: Cluster, server: string | undefined): string {
  const host = server?.replace(/^https?:\/\/([^/]*@)?/, '').replace(/(:\d+)?(\/.*)?$/, '');
  return cluster.name ?? host ?? clusterLabel({ ...cluster, context: undefined });
}

async function sealCluster(
  { kubeconfig, context, ...rest }: Cluster,
  selection: Selection,
  keys: readonly string[],
): Promise<Cluster> {
  return { ...rest, sealed: await seal(toKubeconfig(selection), keys) };
}

async function prepareRollOut(given: unknown, sealTo: readonly string[]): Promise<Prepared> {
  const { input: schema } = catalogue.rollOut;
  const { workflow, clusters, clusterApi, dryRun = false } = validate(schema, given);
  function idOf(members: Member[]): string {
    const fleet = [...members.map(clusterOf), ...(clusterApi ? [clusterApi] : [])];
    return `roll-out-${kebabCase(workflow)}${dryRun ? '-dry-run' : ''}-${digest(fleet, 10)}`;
  }
  const parsed = new Map<string, Kubeconfig>();
  const places: Cluster[] = [];
  const sent: Cluster[] = [];
  let lacksFile = false;
  for (const cluster of clusters) {
    const selection = await readIfHere(cluster, sealTo.length > 0, parsed);
    places.push(withoutPath(cluster, selection));
    lacksFile ||= Boolean(cluster.kubeconfig) && !selection;
    // Its label must not change with its context or its sealing.
    const named = { ...cluster, name: clusterLabel(cluster) };
    if (selection && sealTo.length > 0) sent.push(await sealCluster(named, selection, sealTo));
    else sent.push(selection && !cluster.context ? { ...named, context: selection.context } : cluster);
  }
  // It has grown.
  const input = { ...(given as object), clusters: sent };
  validate(schema, input);
  const summary = `${workflow} on ${clusterApi ? "Cluster API's clusters" : plural(clusters.length, 'cluster')}`;
  return {
    workflow: 'rollOut',
    defaultId: idOf(lacksFile ? clusters : places),
    storedIds: [idOf(clusters)],
    ...fingerprints('rollOut', { ...(given as object), clusters: places }, given),
    input,
    summary,
  };
}

/** Validates an input, seals its kubeconfig if there are keys, and derives the id under which a rerun finds the run. */
export async function prepare(
  workflow: WorkflowName,
  given: unknown,
  sealTo: readonly string[] = [],
): Promise<Prepared> {
  if (workflow === 'rollOut') return prepareRollOut(given, sealTo);
  const { cluster, dryRun, nodes, nodeSelector, node, name } = validate(catalogue[workflow].input, given) as AnyInput;
  const selection = await readIfHere(cluster, sealTo.length > 0);
  const server = cluster.server ?? selection?.cluster.server;
  const place = selection ? placeOf(cluster, selection) : cluster;

  const chosen = [
    nodes && [...new Set(nodes)].sort(),
    nodeSelector && formatSelector(nodeSelector).split(',').sort(),
    node,
    name,
  ];
  function idOf(label: string, where: unknown): string {
    const words = [kebabCase(workflow), label.replace(/[^\w.-]+/g, '-').slice(0, 40), ...(dryRun ? ['dry-run'] : [])];
    return `${words.join('-')}-${digest([workflow, cluster.name ?? where, chosen, dryRun ?? false], 10)}`;
  }
  const label = labelOf(cluster, server);
  const sealed = selection && sealTo.length > 0 && (await sealCluster(cluster, selection, sealTo));
  // Stored fingerprints of sealed runs have no context.
  const compared = { ...withoutPath(cluster, selection), ...(sealed && { context: undefined }) };
  const shown = displayName({ ...cluster, context: selection?.context ?? cluster.context });
  return {
    workflow,
    summary: `${workflow} on ${clip(shown.replace(/[^\w.-]+/g, ' '), 100)}`,
    clusterName: (selection ?? cluster.name) ? shown : undefined,
    // Behind a gateway, only the context tells two clusters apart.
    defaultId: idOf(label, selection ? { ...place, context: selection.context } : place),
    storedIds: [idOf(label, place), idOf(labelOf(cluster, cluster.server), cluster)],
    context: selection?.context,
    pins: { isContextImplied: (selection && !sealed && !cluster.context) || undefined },
    ...fingerprints(workflow, { ...(given as object), cluster: compared }, given),
    input: selection ? { ...(given as object), cluster: sealed || { ...cluster, context: selection.context } } : given,
  };
}
