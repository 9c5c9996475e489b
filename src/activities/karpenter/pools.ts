import { Failure } from '../../contracts/failures.js';
import { type InstallOptions, installOptions } from '../../contracts/karpenter.js';
import { canonical, clip, few } from '../../contracts/text.js';
import { type Address, type Kind, type KubeObject, nameOf, Nodes } from '../../kube/objects.js';
import {
  conditionOf,
  findNodeClassKind,
  isTrue,
  NODE_CLASS,
  NodeClaims,
  type NodePool,
  NodePools,
  POOL_LABEL,
} from '../cluster/karpenter/kinds.js';
import { describeUnsafePool } from '../cluster/karpenter/pool-safety.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { converge, preview } from '../ops/converge.js';
import { diffObjects } from '../ops/diff.js';
import { isOurs, MANAGED_BY, notOurs, OURS } from '../ops/ownership.js';
import { waitUntil } from '../runtime/wait.js';
import { CONTROLLER_QUERY } from './controller.js';
import { describeKeptZones, planDrift, poolManifest, type PoolOptions } from './pool-plan.js';

interface Manifest {
  name: string;
  /** Nothing for a kind that the chart has yet to install. */
  kind: Kind<KubeObject> | undefined;
  live: KubeObject | undefined;
  desired: KubeObject;
}

async function findOurs<T extends KubeObject>({ kube }: Attempt, kind: Kind<T> | undefined, address: Address) {
  const live = kind && (await kube.find(kind, address));
  if (!live || isOurs(live)) return live;
  const advice = `A change may replace its machines. To let Slipway manage it, label it ${MANAGED_BY}=slipway`;
  throw notOurs(`The ${kind.kind} ${address.name}`, advice, live);
}

type GivenPools = Pick<InstallOptions, keyof PoolOptions>;

/** Another class would make Karpenter replace a pool's machines. */
async function classNameOf({ kube }: Attempt, { nodeClass, nodePools }: GivenPools): Promise<string> {
  if (nodeClass.name) return nodeClass.name;
  const ours = await kube.list({ kind: NodePools, optional: true, keep: isOurs });
  const named = ours.filter((live) => nodePools.some(({ name }) => name === nameOf(live)));
  const classes = new Set((named[0] ? named : ours).flatMap(({ spec }) => spec.template.spec.nodeClassRef?.name ?? []));
  if (classes.size <= 1) return [...classes][0] ?? 'default';
  throw new Failure('InvalidInput', 'BadField', `nodeClass.name: is required, since the pools have ${few(classes)}`);
}

/** The class first, since a pool is not ready without it. */
async function manifestsOf(attempt: Attempt, input: GivenPools): Promise<Manifest[]> {
  const { kube } = attempt;
  const options = { ...input, nodeClass: { ...input.nodeClass, name: await classNameOf(attempt, input) } };
  const { name, ...given } = options.nodeClass;
  const [classes, hasPools] = await Promise.all([findNodeClassKind(kube), kube.serves({ kind: NodePools })]);
  const metadata = { name, namespace: classes?.namespace, labels: OURS };
  const liveClass = await findOurs(attempt, classes?.kind, metadata);
  const nodeClass = { metadata, spec: { privateIP: true, ...liveClass?.spec, ...given } };
  const manifests: Manifest[] = [{ name: NODE_CLASS.kind, kind: classes?.kind, live: liveClass, desired: nodeClass }];
  const kind = hasPools ? NodePools : undefined;
  for (const pool of options.nodePools) {
    const live = await findOurs(attempt, kind, pool);
    const desired = poolManifest(pool, options, live);
    const warning = describeKeptZones(live, desired, options.regions);
    if (warning) attempt.report.warn(warning);
    manifests.push({ name: NodePools.kind, kind, live, desired });
  }
  const isClassChanged = liveClass !== undefined && canonical(liveClass.spec) !== canonical(nodeClass.spec);
  // A run of an earlier release has no allowInUse, and must not stop half-way.
  if (hasPools && !options.allowInUse && !attempt.hasFormerDefaults)
    await refuseDrift(attempt, options, isClassChanged);
  return manifests;
}

/** A class also serves the pools that the input does not name. */
async function refuseDrift(attempt: Attempt, options: PoolOptions, isClassChanged: boolean): Promise<void> {
  const { kube } = attempt;
  const [pools, nodes, claims] = await Promise.all([
    kube.list({ kind: NodePools }),
    kube.list({ kind: Nodes, labelSelector: POOL_LABEL }),
    kube.list({ kind: NodeClaims, optional: true, keep: (claim) => isTrue(claim, 'Drifted') }),
  ]);
  const drifted = new Set(claims.map(({ status }) => status?.nodeName));
  const names = pools.flatMap((live) => {
    const input = options.nodePools.find(({ name }) => name === nameOf(live));
    const next = input ? poolManifest(input, options, live) : live;
    const drifts = planDrift(live, next, (node) => drifted.has(nameOf(node)));
    const hasNewClass = isClassChanged && live.spec.template.spec.nodeClassRef?.name === options.nodeClass.name;
    const own = nodes.filter(({ metadata }) => metadata.labels?.[POOL_LABEL] === nameOf(live));
    return own.filter((node) => hasNewClass || drifts(node)).map(nameOf);
  });
  if (names.length === 0) return;
  const workloads = await new WorkloadReader(attempt, {}).ofNodes(names);
  const busy = names.filter((name) => workloads.jobsOn(name).length > 0);
  if (busy.length === 0) return;
  const jobs = few(new Set(busy.flatMap((name) => workloads.jobsOn(name).map((job) => job.name))));
  const message = `This change makes Karpenter mark ${few(busy)} as drifted, to be replaced, and jobs run there: ${jobs}. Let them finish, or set allowInUse`;
  throw new Failure('Unsafe', 'NodesInUse', message);
}

export async function liveRke2Version(attempt: Attempt, options: GivenPools): Promise<string | undefined> {
  const [classes, name] = await Promise.all([findNodeClassKind(attempt.kube), classNameOf(attempt, options)]);
  const live = classes && (await attempt.kube.find(classes.kind, { name, namespace: classes.namespace }));
  return (live as { spec?: { rke2Version?: string } } | undefined)?.spec?.rke2Version;
}

/** Asks the server, where it already has the kinds, whether it would take the class and the pools. */
export async function checkPools(attempt: Attempt, options: GivenPools): Promise<void> {
  for (const { kind, live, desired } of await manifestsOf(attempt, options)) {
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

async function apply(attempt: Attempt, { name, kind, live, desired }: Manifest): Promise<void> {
  if (kind) return void (await converge(attempt, kind, desired, live));
  if (!attempt.dryRun)
    throw new Failure('NotFound', 'KindMissing', `The API server does not serve ${name}`, { retry: 'briefly' });
  const diff = diffObjects(undefined, desired);
  attempt.writer.reportPlanned({ action: 'created', kind: name, name: nameOf(desired), diff, unchecked: true });
}

const { regions, nodeClass, nodePools, allowInUse, timeout } = installOptions;

export const applyNodePools = defineActivity(
  inputOf({ regions, nodeClass, nodePools, allowInUse, timeout }),
  async (attempt, options) => {
    await attempt.writer.retryConflicts(async () => {
      for (const manifest of await manifestsOf(attempt, options)) await apply(attempt, manifest);
    });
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
      for (const warning of wanted.flatMap((pool) => describeUnsafePool(pool) ?? [])) attempt.report.warn(warning);
      const left = pools.filter((pool) => isOurs(pool) && !wanted.includes(pool)).map(nameOf);
      if (left.length > 0)
        attempt.report.warn(
          `The NodePool ${few(left)} is no longer in the input. It was not deleted, because that would remove its machines`,
        );
      return { done: { summary: `Ready pools: ${few(names)}` } };
    });
  },
);
