import { z } from 'zod';
import { target } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { type InstallOptions, installOptions } from '../../contracts/karpenter.js';
import { toPattern } from '../../contracts/taints.js';
import { clip, few } from '../../contracts/text.js';
import { type Kind, type KubeObject, nameOf, type Taint } from '../../kube/objects.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { converge, preview } from '../ops/converge.js';
import { diffObjects } from '../ops/diff.js';
import { isOurs, MANAGED_BY, notOurs, OURS } from '../ops/ownership.js';
import { waitUntil } from '../runtime/wait.js';
import { CONTROLLER_QUERY } from './controller.js';
import {
  conditionOf,
  findNodeClassKind,
  isTrue,
  NODE_CLASS,
  type NodePool,
  NodePools,
} from '../cluster/karpenter/kinds.js';

type Options = Pick<InstallOptions, 'regions' | 'nodeClass' | 'nodePools'>;

/** A requirement of the pool's own replaces the default of the same key. The vendor has Linode's regions as zones. */
function poolManifest(
  { name, labels, taints, requirements, expireAfter, ...rest }: Options['nodePools'][number],
  options: Options,
): NodePool {
  const defaults = Object.entries({
    'kubernetes.io/arch': ['amd64'],
    'kubernetes.io/os': ['linux'],
    'topology.kubernetes.io/zone': options.regions,
  })
    .filter(([key]) => !requirements.some((own) => own.key === key))
    .map(([key, values]) => ({ key, operator: 'In', values }));
  const spec = {
    requirements: [...defaults, ...requirements],
    nodeClassRef: { ...NODE_CLASS, name: options.nodeClass.name },
    expireAfter,
    taints: taints?.map((taint) => {
      const { key, value, effect } = toPattern(taint);
      return { key, value, effect } as Taint;
    }),
  };
  return { metadata: { name, labels: OURS }, spec: { template: { metadata: labels && { labels }, spec }, ...rest } };
}

/** The class first, since a pool is not ready without it. A kind that the chart has yet to install is left undefined. */
async function manifestsOf(
  { kube }: Attempt,
  options: Options,
): Promise<{ name: string; kind: Kind<KubeObject> | undefined; desired: KubeObject }[]> {
  const { name, ...spec } = options.nodeClass;
  const [classes, hasPools] = await Promise.all([findNodeClassKind(kube), kube.serves({ kind: NodePools })]);
  const nodeClass = { metadata: { name, namespace: classes?.namespace, labels: OURS }, spec };
  const poolKind = hasPools ? NodePools : undefined;
  return [
    { name: NODE_CLASS.kind, kind: classes?.kind, desired: nodeClass },
    ...options.nodePools.map((pool) => ({
      name: NodePools.kind,
      kind: poolKind,
      desired: poolManifest(pool, options),
    })),
  ];
}

async function findOurs(
  { kube }: Attempt,
  kind: Kind<KubeObject>,
  { metadata }: KubeObject,
): Promise<KubeObject | undefined> {
  const live = await kube.find(kind, metadata);
  if (!live || isOurs(live)) return live;
  const advice = `A change may replace its machines. To let Slipway manage it, label it ${MANAGED_BY}=slipway`;
  throw notOurs(`The ${kind.kind} ${metadata.name}`, advice, live);
}

export async function liveRke2Version({ kube }: Attempt, name: string): Promise<string | undefined> {
  const classes = await findNodeClassKind(kube);
  const live = classes && (await kube.find(classes.kind, { name, namespace: classes.namespace }));
  return (live as { spec?: { rke2Version?: string } } | undefined)?.spec?.rke2Version;
}

/** Asks the server, where it already has the kinds, whether it would take the class and the pools. */
export async function checkPools(attempt: Attempt, options: Options): Promise<void> {
  for (const { kind, desired } of await manifestsOf(attempt, options)) {
    const live = kind && (await findOurs(attempt, kind, desired));
    if (kind && live) await preview(attempt, kind, desired, live);
    else if (kind && !desired.metadata.namespace) await attempt.writer.preview.create(kind, desired);
  }
}

function whyPoolNotReady(pool: NodePool): string | undefined {
  if (isTrue(pool, 'Ready')) return undefined;
  const conditions = ['ValidationSucceeded', 'NodeClassReady', 'Ready'].flatMap(
    (type) => conditionOf(pool, type) ?? [],
  );
  const blocker =
    conditions.find(({ status }) => status === 'False') ?? conditions.find(({ status }) => status !== 'True');
  if (!blocker)
    return `no controller responds: none is running, or it does not know ${NODE_CLASS.kind}.${NODE_CLASS.group}`;
  return clip(
    `${blocker.type} is ${blocker.status}: ${[blocker.reason, blocker.message].filter(Boolean).join(': ')}`,
    300,
  );
}

const { regions, nodeClass, nodePools, timeout } = installOptions;

export const applyNodePools = defineActivity(
  z.strictObject({ ...target, regions, nodeClass, nodePools, timeout }),
  async (attempt, options) => {
    for (const { name, kind, desired } of await manifestsOf(attempt, options)) {
      if (kind)
        await attempt.writer.retryConflicts(async () =>
          converge(attempt, kind, desired, await findOurs(attempt, kind, desired)),
        );
      else if (attempt.dryRun)
        attempt.writer.reportPlanned({
          action: 'created',
          kind: name,
          name: nameOf(desired),
          diff: diffObjects(undefined, desired),
          unchecked: true,
        });
      else throw new Failure('NotFound', 'KindMissing', `The API server does not serve ${name}`, { retry: 'briefly' });
    }
    const names = options.nodePools.map(({ name }) => name);
    if (attempt.dryRun) return { summary: `Pools that would be applied: ${few(names)}` };

    const queries = { pools: { kind: NodePools }, controllers: CONTROLLER_QUERY };
    return waitUntil(attempt, queries, ({ pools, controllers }) => {
      // A pool keeps its last status when its controller goes.
      if (controllers.length === 0)
        throw new Failure(
          'Conflict',
          'Deleted',
          "Someone removed Karpenter's controller during this run. Run it again",
        );
      const wanted = pools.filter((pool) => names.includes(nameOf(pool)));
      if (wanted.length < names.length)
        throw new Failure('Conflict', 'Deleted', 'Someone deleted a NodePool that this run had just applied');
      const invalid = wanted.find((pool) => conditionOf(pool, 'ValidationSucceeded')?.status === 'False');
      if (invalid)
        throw new Failure(
          'InvalidInput',
          'PoolInvalid',
          `Karpenter refuses the NodePool ${nameOf(invalid)}: ${whyPoolNotReady(invalid)}`,
        );
      const lags = wanted.filter(whyPoolNotReady).map((pool) => `${nameOf(pool)} (${whyPoolNotReady(pool)})`);
      if (lags.length > 0)
        return {
          waitReason: 'Controller',
          waitingFor: `the NodePool ${few(lags)}`,
          advice: "Read the controller's log",
        };
      const left = pools.filter((pool) => isOurs(pool) && !wanted.includes(pool)).map(nameOf);
      if (left.length > 0)
        attempt.report.warn(
          `The NodePool ${few(left)} is no longer in the input. It was not deleted, because that would remove its machines`,
        );
      return { done: { summary: `Ready pools: ${few(names)}` } };
    });
  },
);
