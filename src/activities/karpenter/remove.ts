import { Failure } from '../../contracts/failures.js';
import { RELEASE, removeOptions } from '../../contracts/karpenter.js';
import type { Change } from '../../contracts/report.js';
import { few } from '../../contracts/text.js';
import { fullNameOf, type KubeObject, nameOf, Nodes, type Pod } from '../../kube/objects.js';
import type { KubeWriter } from '../../kube/writer.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { isOurs, MANAGED_BY, notOurs } from '../ops/ownership.js';
import { type Queries, waitForEffect } from '../runtime/wait.js';
import { helm, helmTimeout, withScratch } from './helm.js';
import { findNodeClassKind, isKarpenterNode, NodeClaims, NodePools } from '../cluster/karpenter/kinds.js';
import { findRevision, recoverRelease, RELEASE_SUBJECT, requireAdopted, type Revision } from './release.js';

const input = inputOf(removeOptions);

const WORK = 'the removal of Karpenter';

const present = <T extends KubeObject>(objects: T[]) => objects.filter(({ metadata }) => !metadata.deletionTimestamp);

async function findWorkOn(attempt: Attempt, nodes: string[]): Promise<Pod[]> {
  const pods = present(await attempt.kube.list(podsOn(nodes)));
  const workloads = await new WorkloadReader(attempt, {}).of(pods);
  return pods.filter((pod) => workloads.judge(pod).fate !== 'stay' && !workloads.judge(pod).isOver);
}

async function survey(attempt: Attempt, allowInUse = false) {
  const { kube } = attempt;
  const [pools, nodes, classKind, revision] = await Promise.all([
    kube.list({ kind: NodePools, optional: true }),
    kube.list({ kind: Nodes, keep: isKarpenterNode }),
    findNodeClassKind(kube),
    findRevision(kube),
  ]);
  requireAdopted(revision);
  const foreign = pools.filter((pool) => !isOurs(pool));
  if (foreign.length > 0) {
    const advice = `Without the controller, its machines would keep costing money. Delete it, or label it ${MANAGED_BY}=slipway`;
    throw notOurs(`The NodePool ${few(foreign.map(nameOf))}`, advice, foreign[0]);
  }
  const names = new Set(nodes.map(nameOf));
  const isGuarded = !allowInUse && names.size > 0 && present(pools).length > 0;
  const pods = isGuarded ? await findWorkOn(attempt, [...names]) : [];
  if (pods.length > 0) {
    const message = `Karpenter's nodes run ${few(pods.map(fullNameOf))}. Move them, or set allowInUse`;
    throw new Failure('Unsafe', 'InUse', message);
  }
  const classes = classKind ? await kube.list({ ...classKind, keep: isOurs }) : [];
  return { pools, classKind, classes, hasWork: pools.length + classes.length > 0 || revision !== undefined };
}

function untilGone(attempt: Attempt, queries: Queries, what: string): Promise<void> {
  return waitForEffect(attempt, queries, (seen) => {
    const left = Object.values(seen).flat().map(nameOf);
    const advice =
      "Read the controller's log. The controller stays installed until these objects are gone, so that no paid machine is left behind";
    return left.length > 0
      ? { waitReason: 'Deletion', waitingFor: `Karpenter to remove ${what}: ${few(left)}`, advice }
      : { done: undefined };
  });
}

export const removeNodePools = defineActivity(input, async (attempt, { allowInUse }) => {
  const { pools, classKind, classes } = await readUnderLock(
    attempt,
    WORK,
    () => survey(attempt, allowInUse),
    ({ hasWork }) => hasWork,
  );
  // The uninstall must not fail for this after the pools have gone.
  if (await findRevision(attempt.kube)) await withScratch(() => Promise.resolve());
  await attempt.writer.delete(NodePools, present(pools));
  const machines = { pools: { kind: NodePools, optional: true }, claims: { kind: NodeClaims, optional: true } };
  await untilGone(attempt, machines, 'the machines');
  if (classKind) {
    await attempt.writer.delete(classKind.kind, present(classes));
    await untilGone(attempt, { classes: { ...classKind, keep: isOurs } }, 'the node class');
  }
  return { summary: `No pool, machine or class ${attempt.dryRun ? 'would be' : 'is'} left` };
});

async function uninstall(attempt: Attempt, permit: KubeWriter, revision: Revision): Promise<void> {
  for (const kind of [NodeClaims, NodePools]) {
    const found = await attempt.kube.list<KubeObject>({ kind, optional: true });
    if (found.length === 0) continue;
    const message = `The ${kind.kind} ${few(found.map(nameOf))} has appeared, and needs the controller. Run this again`;
    throw new Failure('Unsafe', 'InUse', message);
  }
  // Helm can uninstall a first revision that is pending, and dropping that one would orphan its objects.
  if (revision.number > 1) await recoverRelease(attempt);
  await helm(attempt, { args: ['uninstall', RELEASE.name, helmTimeout(attempt)], permit });
  if (await findRevision(attempt.kube)) {
    throw new Failure('Unhealthy', 'HelmFailed', 'Helm reported success, but the release still exists', {
      retry: 'untilDeadline',
    });
  }
}

export const uninstallChart = defineActivity(input, async (attempt) => {
  const revision = await readUnderLock(attempt, WORK, () => findRevision(attempt.kube), Boolean);
  if (revision) {
    const change: Change = { action: 'deleted', ...RELEASE_SUBJECT, detail: 'helm uninstall' };
    await attempt.writer.perform(change, (permit) => uninstall(attempt, permit, revision), {
      inDryRun: { detail: 'would run helm uninstall' },
    });
  }
  return { summary: `Karpenter ${attempt.dryRun ? 'would be' : 'is'} removed. Its CRDs and its namespace stay` };
});
