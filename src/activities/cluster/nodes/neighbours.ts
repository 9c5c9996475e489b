// The other tools that take nodes: how to see that one has a node, and how to keep it off. Pure.
import { few } from '../../../contracts/text.js';
import { fullNameOf, nameOf, type Node } from '../../../kube/objects.js';
import type { Signs } from './signs.js';

/** `cordon` is any cordon of Slipway's, `work` a maintenance or a repair, and `handsOn` the turn of a command or a person. */
export type Scope = 'cordon' | 'work' | 'handsOn';

/** A label or an annotation of a Node that keeps a tool off. */
export interface Mark {
  field: 'labels' | 'annotations';
  key: string;
  value: string;
  scope: Scope;
  /** An annotation in which the tool notes a cordon, and which must go with that cordon. */
  cordonNote?: string;
}

interface Work {
  what: string;
  /** For work that has stopped for good: what a person must do. */
  advice?: string | undefined;
  /** The tool is done, but may still lift a cordon. */
  isOver?: boolean;
  /** A maintenance has asked for this work, so its retry need not wait for it. */
  isAsked?: boolean;
}

interface Neighbour {
  name: string;
  workOn?: (node: Node, signs: Signs) => Work | false | undefined;
  /** The taints with which it takes a node. */
  taints?: string[];
  mark?: Mark;
  /** For a tool that deletes nodes: whether a node's machine is its own, and the source of its Events. */
  deletion?: { owns?: (node: Node) => boolean; source?: string };
  /** What it may do to these nodes, whatever Slipway sets. */
  risk?: { applies: (node: Node) => boolean; what: string };
}

const labelOf = ({ metadata }: Node, key: string) => metadata.labels?.[key];
const annotationOf = ({ metadata }: Node, key: string) => metadata.annotations?.[key];
const hasLabelLike = (pattern: RegExp) => (node: Node) =>
  Object.keys(node.metadata.labels ?? {}).some((key) => pattern.test(key));
const isOn = (cloud: string) => (node: Node) => node.spec?.providerID?.startsWith(`${cloud}://`) ?? false;
const isOfKarpenter = (node: Node) => labelOf(node, 'karpenter.sh/nodepool') !== undefined;
const isOfClusterApi = (node: Node) => annotationOf(node, 'cluster.x-k8s.io/machine') !== undefined;

export const UPGRADE = 'nvidia.com/gpu-driver-upgrade';
export const STAYS_CORDONED = `${UPGRADE}.node-initial-state.unschedulable`;
export const DRIVER_HOLD = 'slipway.dev/driver-hold';
/** In the first, the node only waits for its turn, and the operator may never give it one. */
const UPGRADE_AT_REST = ['upgrade-required', 'upgrade-done', 'upgrade-failed', ''];
const NVSENTINEL_STATE = 'dgxc.nvidia.com/nvsentinel-state';

/** docs/neighbours.md has the same table for users. */
export const NEIGHBOURS: readonly Neighbour[] = [
  {
    name: 'Karpenter',
    taints: ['karpenter.sh/disrupted'],
    mark: { field: 'annotations', key: 'karpenter.sh/do-not-disrupt', value: 'true', scope: 'work' },
    deletion: { owns: isOfKarpenter, source: 'karpenter' },
    risk: { applies: isOfKarpenter, what: "deletes a node at its pool's expireAfter, or if node repair is on" },
  },
  {
    name: 'the cluster autoscaler',
    taints: ['ToBeDeletedByClusterAutoscaler'],
    mark: {
      field: 'annotations',
      key: 'cluster-autoscaler.kubernetes.io/scale-down-disabled',
      value: 'true',
      scope: 'work',
    },
    deletion: { source: 'cluster-autoscaler' },
  },
  {
    name: 'the GPU Operator',
    workOn(node) {
      const state = labelOf(node, `${UPGRADE}-state`) ?? '';
      const isAsked = [DRIVER_HOLD, STAYS_CORDONED].every((key) => annotationOf(node, key));
      return !UPGRADE_AT_REST.includes(state) && { what: `its driver upgrade (${state})`, isAsked };
    },
    // Any cordon starts a pending upgrade, which evicts the node's jobs.
    mark: {
      field: 'labels',
      key: `${UPGRADE}.skip`,
      value: 'true',
      scope: 'cordon',
      cordonNote: STAYS_CORDONED,
    },
    risk: {
      applies: (node) =>
        labelOf(node, 'nvidia.com/gpu.deploy.driver') === 'true' && annotationOf(node, `${UPGRADE}-enabled`) !== 'true',
      what: 'uncordons a node after each boot while autoUpgrade is off. To stop that, set ENABLE_GPU_POD_EVICTION=false on its driver manager',
    },
  },
  {
    name: "NVIDIA's MIG manager",
    workOn: (node) =>
      ['pending', 'rebooting'].includes(labelOf(node, 'nvidia.com/mig.config.state') ?? '') && {
        what: 'its change of the layout',
      },
  },
  { name: "AMD's GPU Operator", taints: ['amd-gpu-unhealthy', 'amd-gpu-driver-upgrade', 'amd-dcm'] },
  {
    name: 'NVSentinel',
    workOn(node) {
      const state = labelOf(node, NVSENTINEL_STATE);
      if (state === undefined) return annotationOf(node, 'quarantineHealthEvent') !== undefined && { what: 'its work' };
      const isFinal = ['drain-failed', 'remediation-failed'].includes(state);
      return { what: `its work (${state})`, advice: isFinal ? 'Cancel its quarantine of the node' : undefined };
    },
    mark: { field: 'labels', key: 'k8saas.nvidia.com/ManagedByNVSentinel', value: 'false', scope: 'handsOn' },
  },
  {
    name: 'Medik8s',
    workOn(node, { leaseHolders }) {
      const holder = leaseHolders.get(nameOf(node));
      return holder !== undefined && { what: `the work of ${holder}` };
    },
    mark: { field: 'labels', key: 'remediation.medik8s.io/exclude-from-remediation', value: 'true', scope: 'work' },
  },
  {
    // It annotates a node that only waits for the lock too, so the annotation tells nothing. See kured.ts.
    name: 'kured',
    workOn: (node, { kuredHolders }) => kuredHolders.has(nameOf(node)) && { what: 'its reboot' },
  },
  {
    name: 'system-upgrade-controller',
    workOn(node, { upgradeJobs }) {
      const jobs = upgradeJobs.get(nameOf(node));
      if (!jobs) return undefined;
      const names = few(jobs.map(fullNameOf));
      const isOver = jobs.every(({ status }) =>
        status?.conditions?.some(({ type, status }) => ['Complete', 'Failed'].includes(type) && status === 'True'),
      );
      return {
        what: isOver ? `its removal of the ended Job ${names}` : `the Job ${names}`,
        isOver,
      };
    },
    risk: {
      applies: hasLabelLike(/^plan\.upgrade\.cattle\.io\//),
      what: 'may start a new Job on a node, and drain it. Change no Plan during a maintenance',
    },
  },
  {
    name: 'KMM',
    risk: {
      // A GPU stack's Modules end in these names, and tolerate the cordon.
      applies: hasLabelLike(/^kmm\.node\.kubernetes\.io\/.*(?<!-driver|-kmod|\.version)\.ready$/),
      what: 'unloads a Module that does not tolerate the cordon, also under a job. Add that toleration to each Module',
    },
  },
  {
    name: "OpenShift's machine config operator",
    workOn(node) {
      const state = annotationOf(node, 'machineconfiguration.openshift.io/state') ?? 'Done';
      const isFinal = ['Degraded', 'Unreconcilable'].includes(state);
      const advice = isFinal ? "Fix the node's MachineConfig" : undefined;
      return state !== 'Done' && { what: `its update (${state})`, advice };
    },
  },
  {
    name: 'Cluster API',
    deletion: { owns: isOfClusterApi },
    risk: {
      applies: isOfClusterApi,
      what: 'deletes a machine that fails its health check, often after 5 minutes. To stop that, annotate the Machine with cluster.x-k8s.io/skip-remediation',
    },
  },
  {
    name: "AKS's repair",
    taints: ['remediator.kubernetes.azure.com/unschedulable'],
    risk: { applies: isOn('azure'), what: 'reboots, and then reimages, a node that is not Ready for 5 minutes' },
  },
  {
    name: 'GKE',
    taints: ['cloud.google.com/impending-node-termination'],
    risk: { applies: isOn('gce'), what: 'recreates a node that is not Ready for 10 minutes, if auto-repair is on' },
  },
  {
    name: 'EKS',
    risk: {
      applies: isOn('aws'),
      what: 'replaces a node that is not Ready for 30 minutes, or has a GPU fault for 10, if node repair is on',
    },
  },
  { name: 'the cloud', taints: ['node.cloudprovider.kubernetes.io/shutdown'] },
  // It deletes the Node of a machine that no longer exists, as after a cloud's repair.
  { name: "the cloud's controller", deletion: { source: 'cloud-node-lifecycle-controller' } },
];

export interface NeighbourWork extends Work {
  tool: string;
  waitingFor: string;
}

const hasTainted = ({ taints = [] }: Neighbour, node: Node) =>
  node.spec?.taints?.some(({ key }) => taints.includes(key)) ?? false;

/** The work of another tool that has taken the node. Work that is over comes last. */
export function findNeighbourWork(node: Node, signs: Signs): NeighbourWork | undefined {
  const found = NEIGHBOURS.flatMap((neighbour): NeighbourWork | [] => {
    const work = hasTainted(neighbour, node) ? { what: 'its work' } : neighbour.workOn?.(node, signs);
    if (!work) return [];
    return { ...work, tool: neighbour.name, waitingFor: `${neighbour.name} to finish ${work.what} on ${nameOf(node)}` };
  });
  return found.find(({ isOver, isAsked }) => !isOver && !isAsked) ?? found.find(({ isOver }) => isOver) ?? found[0];
}

/** For work that has stopped for good. */
export function describeEndlessWait({ waitingFor, advice }: Pick<NeighbourWork, 'waitingFor' | 'advice'>): string {
  return `A wait for ${waitingFor} would never end. ${advice}`;
}

/** The tool that has begun to remove the node, although the Node is not being deleted yet. */
export const findEvictor = (node: Node) => NEIGHBOURS.find((one) => one.deletion && hasTainted(one, node))?.name;

/** The tool that is behind it if this Node is deleted. */
export function findOwner(node: Node): string | undefined {
  return findEvictor(node) ?? NEIGHBOURS.find(({ deletion }) => deletion?.owns?.(node))?.name;
}

/** What Slipway cannot keep off these nodes. */
export function describeRisks(nodes: readonly Node[]): string[] {
  return NEIGHBOURS.flatMap(({ name, risk }) => {
    const names = risk ? nodes.filter(risk.applies).map(nameOf) : [];
    return names.length > 0 ? `Slipway cannot keep ${name} off ${few(names)}. It ${risk?.what}` : [];
  });
}
