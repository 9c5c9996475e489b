import { catalogue, type WorkflowName } from '../contracts/catalogue.js';
import type { Cluster } from '../contracts/cluster.js';
import { Failure } from '../contracts/failures.js';
import { formatSelector, type NodeChoice } from '../contracts/selectors.js';
import { clip, kebabCase } from '../contracts/text.js';
import { validate } from '../contracts/validate.js';
import { digest } from '../credentials/documents.js';
import { loadKubeconfigFiles, toKubeconfig } from '../credentials/kubeconfig-files.js';
import type { Selection } from '../credentials/kubeconfig.js';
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
  /** The id of a run that was started before its kubeconfig existed. */
  idWithoutFile: string;
  /** Equal for equal inputs, though no two sealings of a kubeconfig are. */
  fingerprint: string;
  /** What to send. */
  input: unknown;
  /** For people. */
  summary: string;
}

export function fingerprintOf(workflow: string, input: unknown): string {
  const parsed = workflow in catalogue ? catalogue[workflow as WorkflowName].input.safeParse(input).data : undefined;
  return digest(
    [workflow, { ...(parsed ?? (input as object)), dryRun: (input as AnyInput | undefined)?.dryRun || undefined }],
    32,
  );
}

/** The path may be the worker's alone, or not written yet. */
async function readIfHere({ kubeconfig, context }: Cluster, mustBe: boolean): Promise<Selection | undefined> {
  try {
    return kubeconfig ? await loadKubeconfigFiles(kubeconfig, context, {}) : undefined;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    if (mustBe) throw new Failure('InvalidInput', error.reason, error.message);
    return undefined;
  }
}

function labelOf(cluster: Cluster, server: string | undefined): string {
  const host = server?.replace(/^https?:\/\/([^/]*@)?/, '').replace(/(:\d+)?(\/.*)?$/, '');
  const file = cluster.kubeconfig?.split('/').at(-1);
  return cluster.name ?? host ?? cluster.secret?.name ?? file ?? (cluster.inCluster ? 'in-cluster' : 'sealed');
}

/** Validates an input, seals its kubeconfig if there are keys, and derives the id under which a rerun finds the run. */
export async function prepare(
  workflow: WorkflowName,
  given: unknown,
  sealTo: readonly string[] = [],
): Promise<Prepared> {
  const { cluster, dryRun, nodes, nodeSelector, node, name } = validate(catalogue[workflow].input, given) as AnyInput;
  const selection = await readIfHere(cluster, sealTo.length > 0);
  const server = cluster.server ?? selection?.cluster.server;
  const place = selection ? { server, ca: selection.cluster['certificate-authority-data'] } : cluster;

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
  const names = {
    workflow,
    summary: `${workflow} on ${clip(label.replace(/[^\w.-]+/g, ' '), 100)}`,
    defaultId: idOf(label, place),
    idWithoutFile: idOf(labelOf(cluster, cluster.server), cluster),
  };
  if (!selection || sealTo.length === 0) return { ...names, input: given, fingerprint: fingerprintOf(workflow, given) };

  // A rerun job has the same cluster under another path, and often with a fresh credential.
  const { kubeconfig, context, ...rest } = cluster;
  const fingerprint = fingerprintOf(workflow, {
    ...(given as object),
    cluster: { ...rest, kubeconfig: digest(place, 32) },
  });
  const sealed = await seal(toKubeconfig(selection), sealTo);
  return { ...names, fingerprint, input: { ...(given as object), cluster: { ...rest, sealed } } };
}
