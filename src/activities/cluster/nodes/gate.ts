// The one way back into service. No other module lifts a cordon or a start-up taint.
import { clip, few, plural } from '../../../contracts/text.js';
import { isCordoned, isNodeReady, nameOf, type Node } from '../../../kube/objects.js';
import { Attempt } from '../../ops/activity.js';
import { advertisedResources, countOf, gpusOf as allocatableGpus } from '../gpus/inventory.js';
import { NodeClaims } from './claims.js';
import { changesNothing, editNodes, type NodeEdit } from './edit-nodes.js';
import { diffMarks } from './keep-off.js';
import { describeEndlessWait, findNeighbourWork } from './neighbours.js';
import { NO_SIGNS, readSigns, type Signs } from './signs.js';
import { type NodeState, rejectionOf, type StateChange, stateOf, toPatch } from './state.js';
import { planTaints, type TaintChanges } from './taint-plan.js';

/** On what grounds a caller wants a node back in service. */
export type Grounds =
  /** A maintenance has acted on the node and tested it. */
  | 'verified'
  /** A technician has fixed the node, and asks for it to be judged. */
  | 'returned'
  /** A maintenance ends before its action. */
  | 'unchanged'
  /** A drain or a purge was cancelled. */
  | 'cancelled'
  /** A new node shows its GPUs. */
  | 'gpusReady'
  /** A person has asked, by `uncordon`, `untaint` or `taint`. */
  | 'override';

/** What the caller knows of a node's GPUs. */
export interface GpuFacts {
  usable: number;
  /** By its capacity, its label or its record. */
  promised?: number;
  lostNics?: string | undefined;
  /** What a monitor reports now, if that needs an action. */
  fault?: string | undefined;
  /** A test was asked for, and the node has not passed it. */
  lacksTest?: boolean | undefined;
}

export interface Obstacle {
  code: 'Unverified' | 'OtherTool' | 'NodeReady' | 'Fault' | 'Gpus' | 'Nics' | 'GpuTest';
  /** What the node waits for. For `Unverified` and `Fault`, a sentence on what happened to it. */
  detail: string;
  /** For a wait that would never end: what a person must do. */
  advice?: string | undefined;
}

/** Why a node that an earlier run has changed must be verified before it returns. */
export function whyUnverified({ isCordoned, maintenance }: NodeState): string | undefined {
  if (!isCordoned || !maintenance || maintenance.state === 'done') return undefined;
  const { hasBegun, reason, workflowId } = maintenance;
  return reason ?? (hasBegun ? `${workflowId} ended before it had verified the node` : undefined);
}

export const whyUnproved = (node: Node) => (isCordoned(node) ? whyUnverified(stateOf(node, 'maintenance')) : undefined);

const CHECKS: Record<Grounds, Obstacle['code'][]> = {
  verified: ['OtherTool', 'NodeReady', 'Fault', 'Gpus', 'Nics'],
  returned: ['OtherTool', 'NodeReady', 'Fault', 'Gpus', 'Nics', 'GpuTest'],
  unchanged: ['Unverified', 'OtherTool'],
  gpusReady: ['NodeReady', 'Gpus', 'GpuTest'],
  cancelled: [],
  override: [],
};

/** Why a node may not take work again. Pure. */
export function whyNotInService(
  state: NodeState,
  node: Node,
  gpus: GpuFacts,
  grounds: Grounds,
  signs: Signs,
): Obstacle | undefined {
  const name = nameOf(node);
  const other = CHECKS[grounds].includes('OtherTool') ? findNeighbourWork(node, signs) : undefined;
  const record = state.isCordoned && state.maintenance?.state !== 'done' ? state.maintenance : undefined;
  const wanted = Math.max(grounds === 'gpusReady' ? 1 : (record?.gpus ?? 0), gpus.promised ?? 0);
  const details = {
    // A timeout, a cancel and a pause are no evidence of health.
    Unverified: whyUnverified(state) ?? (record?.isRepair && `The repair ended before it had cured ${name}`),
    Fault: gpus.fault && `${name} still has a fault: ${gpus.fault}`,
    Nics: gpus.lostNics && `${name} to have its NICs again (it has ${gpus.lostNics})`,
    OtherTool: !other?.isOver && other?.waitingFor,
    NodeReady: !isNodeReady(node) && `${name} to be Ready`,
    Gpus: gpus.usable < wanted && `${name} to have ${plural(wanted, 'GPU')} again (it has ${gpus.usable})`,
    GpuTest: gpus.lacksTest && `${name} to pass its GPU test`,
  };
  const code = CHECKS[grounds].find((one) => details[one]);
  return code && { code, detail: String(details[code]), advice: code === 'OtherTool' ? other?.advice : undefined };
}

export function describeRefusal({ code, detail, advice }: Obstacle): string {
  if (advice) return describeEndlessWait({ waitingFor: detail, advice });
  return code === 'Fault' ? detail : `The gate waits for ${detail}`;
}

export interface ReturnRequest {
  grounds: Grounds;
  /** Changes these taints. Without them, it lifts the cordon. */
  taints?: TaintChanges;
  gpusOf?: (node: Node) => GpuFacts;
  /** The caller's own records, which change in the same write as the cordon. */
  recordOf?: (node: Node) => StateChange;
  /** Where the caller has already found out which claims belong to closed runs. */
  claims?: NodeClaims;
}

/** What speaks against a node, as far as the Node itself shows it. */
function describeDoubt(node: Node): string | undefined {
  const state = stateOf(node);
  const [usable, capacity] = [
    allocatableGpus(node),
    countOf(node.status?.capacity, (name) => advertisedResources(node).includes(name)),
  ];
  const shortage = usable < capacity ? `${usable} of ${capacity} GPUs are allocatable` : undefined;
  return (
    (state.isCordoned ? state.repair?.handedOver : undefined) ?? whyUnverified(state) ?? rejectionOf(node) ?? shortage
  );
}

/**
 * A run lifts only its own cordon, and none of a node that is rejected for its speed.
 * A person's request lifts any that no open run holds.
 */
function planUncordon(attempt: Attempt, claims: NodeClaims, node: Node, request: ReturnRequest): NodeEdit | undefined {
  const isAsked = request.grounds === 'override' || request.grounds === 'returned';
  if (isAsked && !attempt.dryRun) claims.requireFree(node);
  const isOpen = !isCordoned(node) && changesNothing(node, toPatch(node, claims.withoutMarks(node)));
  if (isAsked ? isOpen : !claims.ownsCordon(node)) return undefined;
  const change = { ...claims.withoutMarks(node), ...request.recordOf?.(node) };
  if (!isAsked && (change.acceptance ?? stateOf(node).acceptance)?.rejection) return undefined;
  const metadata = toPatch(node, change, false);
  return {
    patch: { metadata, spec: { unschedulable: null } },
    detail: 'uncordon',
    diff: [...(isCordoned(node) ? ['- spec.unschedulable: true'] : []), ...diffMarks(node, metadata)],
  };
}

/**
 * Lifts the cordon or the taints of each node that may return. A node is judged in the version that the write is
 * guarded by. `passed` has those nodes as they are afterwards. To lift a run's own cordon, they must come from `find`.
 */
export async function returnToService(attempt: Attempt, nodes: readonly Node[], request: ReturnRequest) {
  const { grounds, taints, gpusOf = () => ({ usable: 0 }), claims = new NodeClaims(attempt) } = request;
  const signs = CHECKS[grounds].includes('OtherTool') ? await readSigns(attempt.kube) : NO_SIGNS;
  const refused = new Map<string, Obstacle>();
  function mayReturn(node: Node): boolean {
    const obstacle = whyNotInService(stateOf(node), node, gpusOf(node), grounds, signs);
    if (obstacle) refused.set(nameOf(node), obstacle);
    return !obstacle;
  }
  const overridden = new Set<string>();
  const edited = await editNodes(attempt, nodes.filter(mayReturn), (node) => {
    if (!mayReturn(node)) return undefined;
    const edit = taints ? planTaints(node, taints) : planUncordon(attempt, claims, node, request);
    const doubt = edit && grounds === 'override' && (!taints || taints.remove?.length) && describeDoubt(node);
    if (doubt) overridden.add(`${nameOf(node)} (${clip(doubt, 300)})`);
    return edit;
  });
  if (overridden.size > 0)
    attempt.report.warn(`This overrides the gate for ${few(overridden)}. "slipway return-nodes" checks a node first`);
  return { passed: edited.filter((node) => !refused.has(nameOf(node))), refused };
}
