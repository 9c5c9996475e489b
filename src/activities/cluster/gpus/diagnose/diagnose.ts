import { formatRequirements } from '../../../../contracts/selectors.js';
import { formatTaint } from '../../../../contracts/taints.js';
import { few, groupBy } from '../../../../contracts/text.js';
import {
  controllerOf,
  type DaemonSet,
  type Event,
  isNodeReady,
  type KubeObject,
  nameOf,
  type Node,
  type Pod,
  type RuntimeClass,
} from '../../../../kube/objects.js';
import { isControlledTaint, selectorsOf, selectsNode, taintsBlockingDaemon } from '../../../../kube/scheduling.js';
import { podTime } from '../../../ops/cluster-time.js';
import { indexEvents, isFresh } from '../../../ops/events.js';
import { findLine } from '../../../ops/evidence.js';
import { TIMINGS } from '../../../runtime/timings.js';
import { podsByNode, podSpecOf, runsOn } from '../../workloads/daemon-sets.js';
import type { DraIndex, DraNode } from '../dra.js';
import { expectedGpus } from '../gpu-nodes.js';
import {
  advertisedResources,
  countOf,
  gpusOf,
  hasBuiltInPlugin,
  isForVirtualMachines,
  vendorOfNode,
} from '../inventory.js';
import { describePlugin, isPlugin, isPluginOf, otherPciLabel, vendorOfPlugin } from '../plugins.js';
import { implies, type Sharing, sharingOf, tally } from '../sharing.js';
import { NVIDIA, type Vendor } from '../vendors/index.js';
import type { Helper } from '../vendors/vendor.js';
import type { Diagnosis } from './causes.js';
import { diagnoseDra } from './diagnose-dra.js';
import { diagnosePod } from './diagnose-pod.js';
import { helpersOf, INSTALL_MS } from './helpers.js';
import { type PluginLog, pluginStatus, registeredResources } from './plugin-logs.js';
import { findDeviceFault, fixForPlugin, REGISTRATIONS } from './signs.js';

/** What the API shows. */
export interface Evidence {
  /** The nodes to judge. */
  nodes: readonly Node[];
  daemonSets: readonly DaemonSet[];
  /** The pods of the device plugins and DRA drivers. */
  pods: readonly Pod[];
  events: readonly Event[];
  runtimeClasses: readonly RuntimeClass[];
  draOn: DraIndex;
  logOf: (pod: Pod) => PluginLog;
  now: number;
  /** An older event may tell of a fault that has been fixed since, so it is no reason to give up. */
  freshSince?: number;
  /** Without `wanted`: how many GPUs a node needs, unless its labels say more. */
  gpusPerNode?: number | undefined;
  /** What the caller waits for. */
  wanted?: { plugin: DaemonSet; sharing: Sharing; devices: (node: Node) => number };
}

export interface NodeDiagnosis {
  node: Node;
  plugin?: DaemonSet | undefined;
  diagnosis?: Diagnosis | undefined;
}

export function describeSelector(plugin: DaemonSet): string {
  return selectorsOf(podSpecOf(plugin)).map(formatRequirements).join(' or ');
}

class Examiner {
  private readonly plugins: DaemonSet[];
  private readonly eventsOf: (object: KubeObject) => Event[];
  private readonly pods: Map<string, Map<string, Pod>>;
  private readonly isComing: ReturnType<typeof helpersOf>;

  constructor(private readonly evidence: Evidence) {
    this.plugins = evidence.daemonSets.filter(isPlugin);
    this.eventsOf = indexEvents(evidence.events);
    const byOwner = groupBy(evidence.pods, (pod) => controllerOf(pod)?.uid ?? '');
    this.pods = new Map([...byOwner].map(([uid, pods]) => [uid, podsByNode(pods)]));
    this.isComing = helpersOf(evidence);
  }

  examine(node: Node): NodeDiagnosis {
    const { wanted, draOn } = this.evidence;
    const dra = draOn(node);
    const running = this.plugins.filter((plugin) => runsOn(plugin, node) || this.podOf(plugin, node));
    const vendor =
      wanted?.sharing.vendor ??
      vendorOfNode(node) ??
      dra?.vendor ??
      vendorOfPlugin(running[0]?.spec.template.spec) ??
      NVIDIA;
    const own = this.plugins.filter((plugin) => isPluginOf(vendor, plugin));
    const serving = running.filter((plugin) => own.includes(plugin));
    const isDra = dra?.vendor === vendor;
    const selecting = own.find((plugin) => selectsNode(podSpecOf(plugin), node));
    const plugin = isDra ? dra.driver : (wanted?.plugin ?? serving[0] ?? selecting ?? own[0]);

    if (isForVirtualMachines(node)) return { node, plugin };
    if (!isNodeReady(node)) {
      const { message, reason } = node.status?.conditions?.find(({ type }) => type === 'Ready') ?? {};
      const evidence = message ?? reason ?? 'the node has not reported yet';
      return { node, plugin, diagnosis: { code: 'NodeNotReady', evidence, waitingHelps: true } };
    }
    const diagnosis = isDra ? this.diagnoseDra(node, dra, serving) : this.diagnose(node, vendor, plugin, serving);
    return { node, plugin, diagnosis };
  }

  private diagnoseDra(node: Node, dra: DraNode, plugins: DaemonSet[]): Diagnosis | undefined {
    const { logOf, gpusPerNode } = this.evidence;
    const pod = dra.driver && this.podOf(dra.driver, node);
    const needed = expectedGpus(node, gpusPerNode);
    return diagnoseDra({
      node,
      dra,
      plugins,
      pod,
      events: pod ? this.eventsOf(pod) : [],
      log: pod && logOf(pod),
      needed,
    });
  }

  private diagnose(
    node: Node,
    vendor: Vendor,
    plugin: DaemonSet | undefined,
    serving: DaemonSet[],
  ): Diagnosis | undefined {
    if (serving.length > 1) {
      return { code: 'SecondPlugin', evidence: serving.map(describePlugin).sort().join('; '), waitingHelps: false };
    }
    const hasGpus = gpusOf(node, vendor.isResource) > 0 || hasBuiltInPlugin(node);
    const pod = plugin && this.podOf(plugin, node);
    if (!plugin || !pod) {
      // Some node images serve their GPUs with no pod.
      if (hasGpus && !this.evidence.wanted && serving.length === 0)
        return this.diagnoseCounts(node, vendor, undefined, undefined);
      if (plugin) return this.diagnoseAbsence(node, plugin);
      return { code: 'NoPlugin', evidence: `no DaemonSet runs ${vendor.title}'s device plugin`, waitingHelps: false };
    }

    const log = this.evidence.logOf(pod);
    const events = this.eventsOf(pod);
    const isComing = (helper: Helper) => this.isComing(node, helper);
    return (
      diagnosePod({ pod, node, log, events, isComing, freshSince: this.evidence.freshSince }) ??
      this.diagnoseCounts(node, vendor, pod, log)
    );
  }

  private diagnoseAbsence(node: Node, plugin: DaemonSet): Diagnosis {
    const spec = podSpecOf(plugin);
    if (!selectsNode(spec, node)) {
      const label = otherPciLabel(plugin, node);
      const evidence = `the plugin needs ${describeSelector(plugin)}${label ? `, and the node has ${label}` : ''}`;
      return { code: 'SelectorMismatch', evidence, waitingHelps: !label && this.isComing(node, 'labels') };
    }
    const taints = taintsBlockingDaemon(spec, node);
    if (taints.length > 0) {
      const evidence = few(taints.map(formatTaint));
      const waitingHelps = taints.every(isControlledTaint);
      return { code: waitingHelps ? 'StartupTaint' : 'UntoleratedTaint', evidence, waitingHelps };
    }

    const refusal = this.eventsOf(plugin).findLast(({ reason }) => reason === 'FailedCreate');
    // Each refusal names a pod that never came to be.
    const evidence = refusal?.message?.replace(/^Error creating: (pods "[^"]*" is forbidden: )?/, '') ?? '';
    const waitingHelps = !refusal || !isFresh(refusal, plugin, this.evidence.freshSince);
    if (spec.runtimeClassName && !this.evidence.runtimeClasses.some((one) => nameOf(one) === spec.runtimeClassName)) {
      const isYoung = this.evidence.now - Date.parse(node.metadata.creationTimestamp ?? '') < INSTALL_MS;
      const shipsIt = isYoung && /k3s|rke2/.test(node.status?.nodeInfo?.kubeletVersion ?? '');
      const missing = `RuntimeClass "${spec.runtimeClassName}" not found`;
      return { code: 'RuntimeClassMissing', evidence: missing, waitingHelps: shipsIt };
    }
    if (/violates PodSecurity/i.test(evidence)) return { code: 'PodSecurityDenied', evidence, waitingHelps };
    if (/insufficient quota|exceeded quota|failed quota/i.test(evidence))
      return { code: 'QuotaDenied', evidence, waitingHelps };
    if (refusal && !evidence.includes('RuntimeClass')) return { code: 'PodRefused', evidence, waitingHelps: true };
    return { code: 'PluginStarting', evidence: 'its pod has not been created yet', waitingHelps: true };
  }

  /** For a pod that runs and reports no fault, or a node that needs no pod. */
  private diagnoseCounts(node: Node, vendor: Vendor, pod: Pod | undefined, log: PluginLog): Diagnosis | undefined {
    const { wanted, now, gpusPerNode } = this.evidence;
    const sharing = wanted?.sharing ?? { ...sharingOf(pod ?? {}), vendor, resource: undefined };
    const { shares, devices } = tally(node, sharing);
    const capacity = countOf(node.status?.capacity, (name) => implies(sharing, name) && advertises(node, name, log));
    const isNew =
      pod !== undefined && now - podTime(pod, pluginStatus(pod)?.state?.running?.startedAt) < TIMINGS.reportDelayMs;
    const names = advertisedResources(node).filter(vendor.isResource);

    const fault = findDeviceFault(log);
    if (shares < capacity && (fault ?? (shares > 0 || !isNew))) {
      const evidence = `${shares} of ${capacity} are allocatable${fault ? `: ${fault}` : ''}`;
      return {
        code: 'UnhealthyDevices',
        evidence,
        fix: fault && pod && fixForPlugin(fault, pod),
        waitingHelps: !fault,
      };
    }
    const needed = wanted?.devices(node) ?? expectedGpus(node, gpusPerNode, pod);
    if (shares > 0 && devices < needed)
      return { code: 'TooFewGpus', evidence: `${devices} of ${needed}`, waitingHelps: isNew };
    if (names.length > 0 && (wanted ? shares === 0 : !names.includes(vendor.resource))) {
      return { code: 'ResourceRenamed', evidence: few(names), waitingHelps: Boolean(wanted) && isNew };
    }
    if (shares > 0) return undefined;

    const registration = findLine(log ?? '', ...REGISTRATIONS);
    if (isNew)
      return {
        code: 'PluginStarting',
        evidence: 'the pod is running, but the node reports no GPUs yet',
        waitingHelps: true,
      };
    if (registration) return { code: 'RegistrationLost', evidence: registration, waitingHelps: false };
    const unread = log === null ? 'its log cannot be read' : 'its log was not read';
    const evidence = `the pod runs with no GPUs; ${log ? `its log ends: ${findLine(log, /\S/)}` : log === '' ? 'its log is empty' : unread}`;
    return { code: 'Unknown', evidence, waitingHelps: true };
  }

  private podOf(plugin: DaemonSet, node: Node): Pod | undefined {
    return this.pods.get(plugin.metadata.uid ?? '')?.get(nameOf(node));
  }
}

/** A name that the plugin no longer serves keeps its capacity for five minutes. */
function advertises(node: Node, name: string, log: PluginLog): boolean {
  const registered = log ? registeredResources(log) : undefined;
  const names = registered?.length ? registered : advertisedResources(node);
  return names.length === 0 || names.includes(name);
}

/** Says for each node why its GPUs are missing, if they are. Pure. */
export function diagnose(evidence: Evidence): NodeDiagnosis[] {
  const examiner = new Examiner(evidence);
  return evidence.nodes.map((node) => examiner.examine(node));
}
