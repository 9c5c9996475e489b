// Who is to serve the GPUs that a deploy asks for. It writes nothing.
import { z } from 'zod';
import { Failure } from '../../../contracts/failures.js';
import { splitImage, type VendorName, vendorName } from '../../../contracts/gpu.js';
import { parseSelector, type Requirement, satisfies } from '../../../contracts/selectors.js';
import { few } from '../../../contracts/text.js';
import { type DaemonSet, DaemonSets, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import { selectorsOf, selectsNode } from '../../../kube/scheduling.js';
import { type Census, takeCensus } from '../../cluster/gpus/census.js';
import { isDraDriver } from '../../cluster/gpus/dra.js';
import {
  everHadGpus,
  hasAllocatableGpus,
  hasGpuLabel,
  isGpuNode,
  labelSelectorsOf,
} from '../../cluster/gpus/inventory.js';
import { describePlugin, picksGpuNodes } from '../../cluster/gpus/plugins.js';
import { findHiddenProvider, findOtherGpuPlugin, type HiddenProvider } from '../../cluster/gpus/providers.js';
import { chooseVendor, type Vendor, VENDORS } from '../../cluster/gpus/vendors/index.js';
import { NVIDIA } from '../../cluster/gpus/vendors/nvidia.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import type { Attempt } from '../../ops/activity.js';
import { defineState } from '../../runtime/saved-state.js';
import { exclusionsOf, planExclusions, withExclusions, withoutExclusions } from './exclusions.js';
import { pluginDaemonSet, type PluginPlan } from './manifest.js';
import { findRival, locatePlugin } from './rivals.js';

/** A retry keeps the first attempt's vendor, though other nodes may have joined. */
export const VENDOR_STATE = defineState('vendor', z.object({ name: vendorName.optional() }));

/** What a run of an earlier release installs. */
const FORMER_VERSION = 'v0.17.0';

type Options = PluginPlan & { vendor?: VendorName | undefined; namespace?: string | null | undefined };

/** What a deploy found, and what it would write. */
export interface Site {
  vendor: Vendor;
  census: Census;
  allNodes: Node[];
  /** Whether a node was asked for, whoever serves it. */
  within: (node: Node) => boolean;
  /** The vendor's DRA drivers. Nothing if the cluster shows no sign of any vendor's. */
  drivers: DaemonSet[] | undefined;
  desired: DaemonSet;
  live: DaemonSet | undefined;
  /** Set if Slipway must leave the GPUs to someone else. */
  other?:
    | { description: string; rival: DaemonSet; hidden?: undefined }
    | { description: string; hidden: HiddenProvider; rival?: undefined };
}

/** A host's own plugin will never serve the other nodes, and Slipway's must stay off its nodes. */
function refuseToShare(
  { description, daemonSet, nodes: served }: HiddenProvider,
  nodes: Node[],
  { vendor, live }: Site,
): void {
  const isLeftOut = (node: Node) => hasGpuLabel(node, [vendor]) && !everHadGpus(node, vendor);
  const leavesSome = !daemonSet && served.length > 0 && nodes.some(isLeftOut);
  // Callers of the first release know Bottlerocket by this failure.
  const isBottlerocket = served.some(({ status }) => status?.nodeInfo?.osImage.includes('Bottlerocket'));
  if (!live && !leavesSome && !isBottlerocket) return;
  const message = `The device plugin of ${few(served.map(nameOf))} is ${description}. Leave those nodes out with nodeSelector`;
  throw new Failure('Conflict', 'SecondPlugin', message);
}

/** Only the user may take GPUs from a plugin that serves them. */
function refuseToWithdraw({ vendor, live }: Pick<Site, 'vendor' | 'live'>, draNodes: Node[]): void {
  const served = draNodes.filter(
    (node) => live && selectsNode(podSpecOf(live), node) && hasAllocatableGpus(node, vendor),
  );
  if (served.length === 0) return;
  const message = `A DRA driver now serves ${few(served.map(nameOf))} too. Leave those nodes out with nodeSelector, or remove the DRA driver from them`;
  throw new Failure('Conflict', 'PluginBesideDra', message);
}

function pickVendor(attempt: Attempt, { vendor, nodeSelector }: Options, nodes: Node[], census: Census): Vendor {
  const saved = attempt.state.get(VENDOR_STATE, {});
  const selector = nodeSelector ? parseSelector(nodeSelector) : [];
  const selected = nodes.filter(({ metadata }) => satisfies(metadata.labels, selector));
  const chosen = chooseVendor(vendor ?? saved.name, selected.map(census.vendorOf));
  saved.name = chosen.name;
  return chosen;
}

function draProvider({ dra }: Vendor, daemonSet: DaemonSet | undefined): HiddenProvider {
  const managedBy = `the DRA driver ${dra.driver}`;
  return { managedBy, description: managedBy, daemonSet, nodes: [] };
}

/** A plugin's node may get such a label later, and an exclusion of it would then take the plugin away. */
function gpuLabelsLast(selector: Requirement[]): Requirement[] {
  const isGpuLabel = ({ key }: Requirement) => VENDORS.some(({ labels }) => key in labels);
  return selector.toSorted((a, b) => Number(isGpuLabel(a)) - Number(isGpuLabel(b)));
}

export async function surveySite(attempt: Attempt, options: Options): Promise<Site> {
  const listing = attempt.kube.list({ kind: DaemonSets });
  const [daemonSets, allNodes, census] = await Promise.all([
    listing,
    attempt.kube.list({ kind: Nodes }),
    takeCensus(attempt, listing),
  ]);
  const vendor = pickVendor(attempt, options, allNodes, census);
  const { identity, live } = locatePlugin(vendor, daemonSets, options.namespace);
  const isUnpinned = !live && vendor === NVIDIA && !splitImage(options.image ?? '').pin;
  const version = attempt.hasFormerDefaults && isUnpinned ? (options.version ?? FORMER_VERSION) : options.version;
  const asked = pluginDaemonSet(identity, { ...options, version }, live && withoutExclusions(live), vendor);
  const within = (node: Node) => selectsNode(podSpecOf(asked), node);

  const nodes = allNodes.filter(within);
  const isDra = (node: Node) => census.draOn(node)?.vendor === vendor;
  const isForeign = (node: Node) => !isGpuNode(node, vendor) && (census.vendorOf(node) ?? vendor) !== vendor;
  const [draNodes, foreign] = [nodes.filter(isDra), nodes.filter(isForeign)];
  const kept = nodes.filter((node) => !isDra(node) && !isForeign(node));
  const drivers = daemonSets.filter((one) => isDraDriver(one, [vendor]));
  const selectors = [
    ...(!live || draNodes.length > 0 ? drivers.flatMap((one) => selectorsOf(podSpecOf(one)).map(gpuLabelsLast)) : []),
    ...VENDORS.flatMap(labelSelectorsOf).filter((one) =>
      foreign.some(({ metadata }) => satisfies(metadata.labels, one)),
    ),
  ];
  const exclusions = planExclusions({
    kept,
    avoided: [...new Set([...draNodes, ...foreign])],
    selectors,
    earlier: exclusionsOf(live),
  });
  const usesDra = drivers.length > 0 || draNodes.length > 0;
  const showsDra = usesDra || nodes.some(census.draOn);
  const desired = withExclusions(asked, exclusions);
  const site: Site = { vendor, census, allNodes, within, drivers: showsDra ? drivers : undefined, desired, live };

  const rival = findRival(vendor, daemonSets, allNodes, desired, live);
  if (rival) return { ...site, other: { rival, description: describePlugin(rival) } };
  refuseToWithdraw(site, draNodes);
  if (usesDra && !live && !kept.some((node) => isGpuNode(node, vendor) || picksGpuNodes(asked))) {
    if (nodes.length === 0 && picksGpuNodes(asked) && !attempt.dryRun) {
      const message =
        'No chosen node has joined yet, so Slipway cannot tell whether the DRA driver will serve the nodes';
      throw new Failure('NotFound', 'NoNodes', message, { retry: 'untilDeadline' });
    }
    const hidden = draProvider(vendor, drivers[0]);
    return { ...site, other: { hidden, description: hidden.description } };
  }
  const stranger = findOtherGpuPlugin(
    vendor,
    kept.filter((node) => !live || !selectsNode(podSpecOf(live), node)),
    daemonSets,
  );
  if (stranger)
    throw new Failure(
      'Conflict',
      'SecondPlugin',
      `${stranger}. Leave those nodes out with nodeSelector, or remove that plugin`,
    );
  const hidden = await findHiddenProvider(attempt, vendor, kept, daemonSets, { isFirstInstall: !live });
  if (!hidden) return site;
  refuseToShare(hidden, kept, site);
  return { ...site, other: { hidden, description: hidden.description } };
}
