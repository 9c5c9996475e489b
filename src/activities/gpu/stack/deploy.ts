import { z } from 'zod';
import { formatMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';
import { lateStackPermissions, nodeAccessPermissions, stackOptions } from '../../../contracts/gpu-stack.js';
import { driverUpgradePermissions } from '../../../contracts/maintenance.js';
import { objectName } from '../../../contracts/names.js';
import { taintPatterns } from '../../../contracts/taints.js';
import { canonical, few } from '../../../contracts/text.js';
import { type DaemonSet, DaemonSets, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import { Census, takeCensus } from '../../cluster/gpus/census.js';
import { NO_DRA } from '../../cluster/gpus/dra.js';
import { findConcerns } from '../../cluster/gpus/gpu-nodes.js';
import { refuseWhileInUse } from '../../cluster/gpus/in-use.js';
import { everHadGpus, hasAllocatableGpus } from '../../cluster/gpus/inventory.js';
import { findHiddenProvider, findOtherGpuPlugin } from '../../cluster/gpus/providers.js';
import { sharingOf, takesGpusAway, unknownSharing } from '../../cluster/gpus/sharing.js';
import { claimNodes, findOutsider, readClaims } from '../../cluster/gpus/stack/claims.js';
import { metadataOf, Modules, TOOLKIT_LABEL } from '../../cluster/gpus/stack/components.js';
import { isOutdated, losesDriver, withModules } from '../../cluster/gpus/stack/driver-modules.js';
import {
  asksFor,
  CONFLICT,
  findRecord,
  present,
  saveSpec,
  saveStatus,
  type StackRecord,
  type StackStatus,
  toConditions,
} from '../../cluster/gpus/stack/record.js';
import { selects, type StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { NVIDIA } from '../../cluster/gpus/vendors/index.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { type Attempt, defineActivity, inputOf } from '../../ops/activity.js';
import { ensureNamespace } from '../../ops/converge.js';
import { release } from '../../ops/lock.js';
import { requirePermissions } from '../../ops/permissions.js';
import { waitUntil } from '../../runtime/wait.js';
import { pluginDaemonSet } from '../plugin/manifest.js';
import { CONFIRM_MS } from '../plugin/verdict.js';
import type { PassStatus } from './decide.js';
import { keepOnPrevious, listModules, requireNodeByNode } from './driver-upgrade.js';
import { setNodeAccess } from './node-access.js';
import { Reconciler, stackQueries } from './reconciler.js';
import { resolveSpec } from './spec.js';

const POLL_MS = 250;
/** The last moments are kept for recording why time ran out. */
const RECORDING_MS = 700;

const input = inputOf({
  ...stackOptions,
  tolerateTaints: taintPatterns.optional(),
  /** For a scheduled pass, which does not fail for any other node. */
  newNodes: z.array(objectName).optional(),
  /** For a caller that upgrades the driver of `outdatedNodes` itself. Any other is refused a new driver. */
  nodeByNode: z.boolean().optional(),
  /** That caller has deployed this input already. If another run has recorded its own since, that one stands. */
  isAfterUpgrade: z.boolean().optional(),
});

type Input = z.infer<typeof input>;

const overtakenBy = ({ name }: StackSpec) =>
  new Failure('Conflict', 'RecordChanged', `Another run changed or removed ${name} during this one`);

async function requireKmm(attempt: Attempt, { namespace }: StackSpec): Promise<void> {
  if (await attempt.kube.serves({ kind: Modules, namespace })) return;
  const message =
    'A driver image needs Kernel Module Management (KMM), which is not installed. Install KMM, or leave driver out to use a preinstalled driver';
  throw new Failure('Unsupported', 'KmmMissing', message);
}

/** Refuses to take the driver, the toolkit or the plugin from under GPU pods. It goes by the live objects, since a record can be lost. */
async function guardLayers(attempt: Attempt, spec: StackSpec, { allowInUse }: Input) {
  if (allowInUse) return;
  const [modules, [plugin]] = await Promise.all([
    listModules(attempt, spec),
    attempt.kube.list({
      kind: DaemonSets,
      namespace: spec.namespace,
      fieldSelector: `metadata.name=${metadataOf(spec, 'device-plugin').name}`,
    }),
  ]);
  const wanted =
    spec.devicePlugin && pluginDaemonSet({ name: spec.name, namespace: spec.namespace }, spec.devicePlugin, undefined);
  const keepsPlugin =
    plugin && wanted && !takesGpusAway(sharingOf(plugin.spec.template), sharingOf(wanted.spec.template));
  await refuseWhileInUse(attempt, NVIDIA, (node) => {
    if (plugin && selectsNode(podSpecOf(plugin), node) && !(keepsPlugin && selects(spec, node))) return true;
    const losesToolkit = node.metadata.labels?.[TOOLKIT_LABEL] === spec.name && !(spec.toolkit && selects(spec, node));
    return losesToolkit || modules.some((live) => losesDriver(spec, live, node));
  });
}

/** The GPU Operator would install every layer a second time. Any other provider only conflicts with the plugin. */
async function findHiddenOutsider(
  attempt: Attempt,
  spec: StackSpec,
  daemonSets: DaemonSet[],
  nodes: Node[],
  live: StackRecord | undefined,
) {
  const wanted = spec.devicePlugin ? nodes.filter((node) => selects(spec, node)) : [];
  const { draOn } = await takeCensus(attempt, daemonSets);
  const byDra = wanted.filter((node) => draOn(node)?.vendor === NVIDIA).map(nameOf);
  if (byDra.length > 0) return `A DRA driver serves ${few(byDra)}. Set devicePlugin: false, or narrow nodeSelector`;
  const stranger = findOtherGpuPlugin(
    NVIDIA,
    wanted.filter((node) => !live || !selects(live.spec, node)),
    daemonSets,
  );
  if (stranger) return `${stranger}. Remove it, or narrow nodeSelector`;
  const provider = await findHiddenProvider(attempt, NVIDIA, wanted, daemonSets, {
    isFirstInstall: !live,
    isStack: true,
  });
  const served = few(provider?.nodes.map(nameOf) ?? []) || 'these nodes';
  return provider && `The device plugin of ${served} is ${provider.description}. Remove it, or narrow nodeSelector`;
}

/** Checks all that can be checked, claims the nodes, and records the spec. No component is written before this. */
async function admit(attempt: Attempt, options: Input): Promise<StackRecord> {
  const { kube } = attempt;
  const [claims, nodes, daemonSets] = await Promise.all([
    readClaims(kube),
    kube.list({ kind: Nodes }),
    kube.list({ kind: DaemonSets }),
  ]);
  const earlier = claims.find(({ name }) => name === options.name);
  const namespace = options.namespace ?? earlier?.namespace ?? 'kube-system';
  const live = await findRecord(kube, { name: options.name, namespace });
  const given = resolveSpec(options, namespace, nodes, process.env, live?.spec);
  const modules = given.driver ? await listModules(attempt, given) : [];
  const spec = withModules(given, modules, nodes);
  if (live?.isRemoving)
    throw new Failure(
      'Conflict',
      'StackRemoving',
      `${spec.name} is being removed. Finish the removal with removeGpuStack first`,
    );
  const withoutModules = ({ driver, ...rest }: StackSpec) => canonical([rest, driver?.image, driver?.version]);
  if (options.isAfterUpgrade && (!live || withoutModules(live.spec) !== withoutModules(spec))) throw overtakenBy(spec);
  const isUpgrade = spec.driver?.previous !== undefined || nodes.some((node) => isOutdated(spec, node));
  if (isUpgrade) requireNodeByNode(spec, options.nodeByNode);
  const isNewVersion = isUpgrade && live?.spec.driver?.version !== spec.driver?.version;
  if (isNewVersion && options.newNodes && !attempt.hasFormerDefaults) {
    const message = `The stack ${spec.name} has the driver ${live?.spec.driver?.version}, but this input has ${spec.driver?.version}. A maintenance pass drains no node for a driver. Change the driver with "slipway deploy-gpu-stack", or give the pass the stack's version`;
    throw new Failure('Unsafe', 'DriverChange', message);
  }
  if (isNewVersion && !spec.driver?.hostCommand && !attempt.hasFormerDefaults) {
    const message =
      "driver.hostCommand: is required with a new driver.version. KMM changes only the kernel module, and the host's libraries and firmware must be of the same release";
    throw new Failure('InvalidInput', 'BadField', message);
  }
  const permissions = [
    ...lateStackPermissions,
    ...(spec.driverExporter ? nodeAccessPermissions : []),
    ...(isUpgrade ? driverUpgradePermissions : []),
  ];
  await requirePermissions(attempt, permissions, spec.namespace);
  if (spec.driver) await requireKmm(attempt, spec);
  await guardLayers(attempt, spec, options);

  const outsider =
    findOutsider(spec, daemonSets, nodes) ?? (await findHiddenOutsider(attempt, spec, daemonSets, nodes, live));
  const conflict = outsider ?? (await claimNodes(attempt, spec, nodes));
  if (!live && !outsider) await ensureNamespace(attempt, spec.namespace);
  if (!conflict) {
    await keepOnPrevious(attempt, spec, modules, nodes);
    return saveSpec(attempt, spec, live);
  }

  // A config that runs keeps its record when a change to it is refused.
  const status = { state: 'Errored', reason: CONFLICT, message: conflict } as const;
  attempt.progress.conditions = toConditions(status, []);
  if (!outsider && !earlier?.selectors.length) await saveStatus(attempt, await saveSpec(attempt, spec, live), status);
  throw new Failure('Conflict', CONFLICT, conflict);
}

function toFailure({ reason = 'Unknown', message, refusal }: PassStatus): Failure {
  const isConflict = reason === CONFLICT || refusal?.type === 'Conflict';
  return new Failure(isConflict ? 'Conflict' : 'Unhealthy', reason, `${reason}: ${message}`);
}

/** What the record says of a pass, and the failure if the step ends with it. */
function conclude({ deadline, dryRun }: Attempt, status: PassStatus): { recorded: StackStatus; failure?: Failure } {
  if (status.state === 'Errored') return { recorded: status, failure: toFailure(status) };
  if (status.state === 'Ready' || dryRun) return { recorded: status };
  if (deadline.remainingMs >= RECORDING_MS)
    return { recorded: { state: 'Progressing', message: `Waiting for ${status.message}` } };

  const { blame } = status;
  const message = `Gave up after ${formatMs(deadline.timeoutMs)} of waiting for ${status.message}`;
  return {
    recorded: { state: blame ? 'Errored' : 'Progressing', reason: blame, message },
    failure: new Failure('TimedOut', blame ?? 'Deadline', `${message}. Fix the cause, or raise timeout`),
  };
}

/** A pass that has changed a component must see that change through on every node. */
function servesNewNodes({ report }: Attempt, { newNodes }: Input, nodes: Node[]): boolean {
  const hasChanged = () => report.settle().changes.some(({ kind }) => kind !== Nodes.kind);
  const isServed = (node: Node) => !newNodes?.includes(nameOf(node)) || hasAllocatableGpus(node, NVIDIA);
  return newNodes !== undefined && nodes.every(isServed) && !hasChanged();
}

export const deployGpuStack = defineActivity(input, async (attempt, options) => {
  const { kube, writer } = attempt;
  let record = await writer.retryConflicts(() => admit(attempt, options));
  const { spec } = record;
  await writer.retryConflicts(() => setNodeAccess(attempt, spec, spec.driverExporter !== undefined));
  const overtaken = overtakenBy(spec);
  const reconciler = new Reconciler(attempt, spec, CONFIRM_MS, () => guardLayers(attempt, spec, options));

  const { nodes, outdatedNodes, leftOver } = await waitUntil(attempt, stackQueries(spec), async (watched, wake) => {
    const status = await reconciler.pass(spec, watched, wake).catch((error: unknown) => {
      throw error instanceof Failure && error.reason === overtaken.reason ? overtaken : error;
    });
    const { recorded, failure } = conclude(attempt, status);
    record = await writer.retryConflicts(async (isRetry) => {
      const current = isRetry ? await findRecord(kube, spec) : record;
      if (!asksFor(current, spec)) throw overtaken;
      return saveStatus(attempt, current, recorded);
    });

    const { outdatedNodes } = status;
    if (outdatedNodes) requireNodeByNode(spec, options.nodeByNode);
    const isOfOldNodes = outdatedNodes !== undefined && options.newNodes !== undefined && !attempt.hasFormerDefaults;
    const isOfNodes = failure ? !status.refusal && failure.type !== 'Conflict' : status.waitReason === 'Gpus';
    if (isOfOldNodes || (isOfNodes && servesNewNodes(attempt, options, watched.nodes))) {
      await release(attempt);
      // Missing GPUs are reported for each node.
      const leftOver =
        status.waitReason === 'Gpus' ? [] : [failure?.message ?? `The stack waits for ${status.message}`];
      return { done: { nodes: watched.nodes, outdatedNodes: undefined, leftOver } };
    }
    if (!failure && (status.state === 'Ready' || attempt.dryRun || outdatedNodes))
      return { done: { nodes: watched.nodes, outdatedNodes, leftOver: [] } };
    return {
      waitReason: status.waitReason,
      waitingFor: status.message,
      findings: status.findings,
      failure,
      pollMs: POLL_MS,
    };
  });
  if (outdatedNodes) {
    attempt.report.warn(
      `A node that joins gets the driver ${spec.driver?.version} without driver.hostCommand. Put its libraries into the machine image`,
    );
    return { ...present(record), outdatedNodes };
  }
  const { gpusPerNode = 1, timeSlicing } = spec.devicePlugin ?? {};
  const census = spec.devicePlugin ? new Census(NO_DRA) : await takeCensus(attempt);
  // Without the stack's plugin, a node that nothing serves yet is no concern.
  const isServed = (node: Node) => Boolean(spec.devicePlugin ?? census.draOn(node)) || everHadGpus(node, NVIDIA);
  const own = attempt.dryRun ? [] : nodes.filter((node) => selects(spec, node) && isServed(node));
  const sharing = { ...unknownSharing(NVIDIA), replicas: timeSlicing?.replicas ?? 1 };
  const attention = [...leftOver, ...findConcerns(own, census, { sharing, gpusPerNode })];
  for (const concern of attention) attempt.report.warn(concern);
  return { ...present(record), attention };
});
