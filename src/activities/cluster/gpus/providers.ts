// Who serves GPUs without a DaemonSet that shows itself as a vendor's plugin.
import { few } from '../../../contracts/text.js';
import { type DaemonSet, nameOf, type Node, Nodes, type Pod, Pods } from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import type { Attempt } from '../../ops/activity.js';
import { ownerOf } from '../../ops/ownership.js';
import { Held } from '../../runtime/held.js';
import { TIMINGS } from '../../runtime/timings.js';
import { waitUntil } from '../../runtime/wait.js';
import { podSpecOf } from '../workloads/daemon-sets.js';
import { isDraDriver } from './dra.js';
import { countOf, everHadGpus, hasAllocatableGpus, hasGpuLabel, isGpuResource, isOfOtherVendor } from './inventory.js';
import { describePlugin, isPlugin, isPluginOf, mountsPluginDirectory, pluginContainer } from './plugins.js';
import type { Vendor } from './vendors/index.js';

/** The plugins of other devices, which often run on GPU nodes. */
const OTHER_DEVICES = /rdma|sr-?iov|infiniband|mellanox|[-/]efa\b|fpga|neuron|intel|kubevirt|generic-device/i;
const HOST = "the nodes' operating system";

export interface HiddenProvider {
  managedBy: string;
  /** For messages. */
  description: string;
  daemonSet?: DaemonSet | undefined;
  /** The nodes that show its GPUs. None if it is still being installed. */
  nodes: Node[];
}

/** An operator makes its plugin minutes after its config, once the driver is built. */
async function findOperator(
  { kube }: Attempt,
  { operator }: Vendor,
  anyLayer: boolean,
): Promise<HiddenProvider | undefined> {
  const { title, kinds } = operator;
  const lists = await Promise.all(kinds.map((kind) => kube.list({ kind, optional: true })));
  const config = lists.flat().find(({ spec, metadata }) => {
    const { enabled, enableDevicePlugin } = spec?.devicePlugin ?? {};
    return (anyLayer || (enabled !== false && enableDevicePlugin !== false)) && !metadata.deletionTimestamp;
  });
  return config && { managedBy: title, description: `${title}, with the ${config.kind} ${nameOf(config)}`, nodes: [] };
}

/** A removed plugin's count stays until its pod has gone and the kubelet has had its turn. Any other has a provider. */
function withLastingGpus(attempt: Attempt, vendor: Vendor, candidates: readonly Node[]): Promise<Node[]> {
  const names = new Set(candidates.map(nameOf));
  const nodes = { kind: Nodes, keep: (node: Node) => names.has(nameOf(node)) };
  const pods = {
    kind: Pods,
    keep: (pod: Pod) =>
      names.has(pod.spec?.nodeName ?? '') &&
      pluginContainer(pod.spec) !== undefined &&
      pod.metadata.deletionTimestamp !== undefined,
  };
  let podless = new Held();
  return waitUntil(attempt, { nodes, pods }, (seen) => {
    const serving = seen.nodes.filter((node) => hasAllocatableGpus(node, vendor));
    const stopping = new Set(seen.pods.map(({ spec }) => spec?.nodeName));
    podless = podless.observe(serving.map(nameOf).filter((name) => !stopping.has(name)));
    const unsure = serving.map(nameOf).filter((name) => !podless.hasHeld(name, TIMINGS.kubeletTurnMs));
    if (unsure.length === 0) return { done: serving };
    return {
      waitReason: 'Confirmation',
      waitingFor: `the kubelet to confirm the GPUs that no known plugin serves on ${few(unsure)}`,
      recheckMs: 500,
    };
  });
}

/**
 * Describes a device plugin that hands out these nodes' GPUs under a resource name of its own, as Volcano's and HAMi's do.
 * It registers with the kubelet, and either its node shows such a resource, or it runs on a GPU node and reaches for the GPUs.
 */
export function findOtherGpuPlugin(
  vendor: Vendor,
  nodes: readonly Node[],
  daemonSets: readonly DaemonSet[],
): string | undefined {
  const isOtherName = (name: string) => /\/.*gpu/i.test(name) && !isGpuResource(name) && !OTHER_DEVICES.test(name);
  const showsOtherName = (node: Node) => countOf(node.status?.allocatable, isOtherName) > 0;
  for (const daemonSet of daemonSets.filter((one) => mayServeGpus(one) && !one.metadata.deletionTimestamp)) {
    const spec = podSpecOf(daemonSet);
    const reachesGpus = new RegExp(`${vendor.name}|vgpu`, 'i').test(
      JSON.stringify([spec.runtimeClassName, spec.volumes, spec.containers]),
    );
    const isServed = (node: Node) =>
      showsOtherName(node) || (reachesGpus && hasGpuLabel(node, [vendor]) && !everHadGpus(node, vendor));
    const served = nodes.filter((node) => selectsNode(spec, node) && !isOfOtherVendor(node, vendor) && isServed(node));
    if (served.length > 0) return `The device plugin of ${few(served.map(nameOf))} is ${describePlugin(daemonSet)}`;
  }
  return undefined;
}

/** Whether it registers with the kubelet, and is neither a known GPU plugin nor one for other devices. */
function mayServeGpus(daemonSet: DaemonSet): boolean {
  const spec = podSpecOf(daemonSet);
  const registering = spec.containers.filter((container) => mountsPluginDirectory(spec, container));
  const words = [nameOf(daemonSet), ...registering.map(({ image }) => image)].join(' ');
  return registering.length > 0 && !OTHER_DEVICES.test(words) && !isPlugin(daemonSet) && !isDraDriver(daemonSet);
}

/** Looks for a provider of these nodes' GPUs that a new plugin would compete with. */
export async function findHiddenProvider(
  attempt: Attempt,
  vendor: Vendor,
  nodes: readonly Node[],
  daemonSets: readonly DaemonSet[],
  { isFirstInstall, isStack = false }: { isFirstInstall: boolean; isStack?: boolean },
): Promise<HiddenProvider | undefined> {
  const selects = (daemonSet: DaemonSet, node: Node) => selectsNode(podSpecOf(daemonSet), node);
  const plugins = daemonSets.filter((one) => isPluginOf(vendor, one));
  // An operator that has its plugin or DRA driver is known by that, and may leave some nodes alone.
  const known = [...plugins, ...daemonSets.filter((one) => isDraDriver(one, [vendor]))];
  const isOperators = (one: DaemonSet) => ownerOf(one) === vendor.operator.title;
  const isInstalling = isFirstInstall && !known.some(isOperators);
  // A stack also meets an operator's other layers. Until one of them exists, nothing tells their nodes.
  const anyLayer = isStack && !daemonSets.some(isOperators);
  const operator = isInstalling ? await findOperator(attempt, vendor, anyLayer) : undefined;
  if (operator) return operator;

  const unexplained = nodes.filter(
    (node) => hasAllocatableGpus(node, vendor) && !plugins.some((plugin) => selects(plugin, node)),
  );
  const served = unexplained.length > 0 ? await withLastingGpus(attempt, vendor, unexplained) : [];
  if (served.length === 0) return undefined;
  const daemonSet = daemonSets.find((one) => mayServeGpus(one) && served.some((node) => selects(one, node)));
  if (!daemonSet) return { managedBy: HOST, description: HOST, nodes: served };
  return { managedBy: ownerOf(daemonSet), description: describePlugin(daemonSet), daemonSet, nodes: served };
}
