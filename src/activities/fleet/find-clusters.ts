import { z } from 'zod';
import { type Cluster, target, timeout } from '../../contracts/cluster.js';
import { clusterApiSource } from '../../contracts/cluster-api.js';
import { Failure, hasStatus } from '../../contracts/failures.js';
import { formatSelector } from '../../contracts/selectors.js';
import { few, groupBy, plural } from '../../contracts/text.js';
import { type AccessPolicy, requireSecretsOf } from '../../credentials/policy.js';
import { defineKind, type KubeObject, nameOf } from '../../kube/objects.js';
import { type Attempt, defineActivity } from '../ops/activity.js';

const GROUP = 'cluster.x-k8s.io';

interface ManagedCluster extends KubeObject {
  spec?: { paused?: boolean };
  status?: { conditions?: { type: string; status: string }[] };
}

const input = z.strictObject({
  ...target,
  // No input can turn this activity on another cluster.
  cluster: z.unknown().transform((): Cluster => ({ inCluster: true })),
  ...clusterApiSource.shape,
  /** For a workflow that waits for a cluster's API by itself. */
  takesNew: z.boolean().optional(),
  timeout: timeout('1m'),
});

/** Pure. */
function whyLeftOut({ metadata, spec, status }: ManagedCluster, takesNew = false): string | undefined {
  if (metadata.deletionTimestamp) return 'being deleted';
  if (spec?.paused || metadata.annotations?.[`${GROUP}/paused`] !== undefined) return 'paused';
  const initialized = status?.conditions?.find(({ type }) => type === 'ControlPlaneInitialized');
  return initialized && initialized.status !== 'True' && !takesNew ? 'without a control plane so far' : undefined;
}

async function findKind({ kube }: Attempt) {
  try {
    const request = { path: `/apis/${GROUP}`, action: `find the version of ${GROUP}` };
    const { preferredVersion } = await kube.json<{ preferredVersion: { groupVersion: string } }>(request);
    return defineKind<ManagedCluster>(preferredVersion.groupVersion, 'Cluster');
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
    const message =
      "Cluster API is not installed in the Temporal worker's own cluster. Run the worker in the management cluster";
    throw new Failure('Unsupported', 'NoClusterApi', message);
  }
}

const find = defineActivity(input, async (attempt, { namespace, selector, except = [], takesNew }) => {
  requireSecretsOf(namespace, attempt.policy);
  const objects = await attempt.kube.list({
    kind: await findKind(attempt),
    namespace,
    labelSelector: selector && formatSelector(selector),
  });
  const wanted = objects.filter((object) => !except.includes(nameOf(object)));
  const byCause = groupBy(wanted, (object) => whyLeftOut(object, takesNew) ?? '');
  for (const [cause, left] of byCause)
    if (cause) attempt.gaps.unchecked(`Left out, as Cluster API shows them ${cause}: ${few(left.map(nameOf))}`);
  const names = (byCause.get('') ?? []).map(nameOf);
  return {
    names,
    matched: objects.length,
    summary: `Found ${plural(names.length, 'cluster')} in the namespace ${namespace}`,
  };
});

/** Whoever may use a namespace's kubeconfigs may know its clusters, also where `inCluster` is forbidden. */
export const findClusters = (policy: AccessPolicy) => find({ ...policy, allowInCluster: true });
