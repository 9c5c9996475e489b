// Brings the log of faults up to what a search has found. Pure.
import { toMs } from '../../contracts/duration.js';
import { type FaultOutcome, KEPT_FOR } from '../../contracts/fault-report.js';
import { clip } from '../../contracts/text.js';
import { nameOf, type ResourceSlice, uidOf } from '../../kube/objects.js';
import { type Fault, isOpen } from '../cluster/gpus/health/fault-log.js';
import type { NodePlan } from './plan.js';

export interface Search {
  /** The nodes with a fault that has lasted, or that a run or a person has. */
  faulty: NodePlan[];
  /** The nodes that are in service, with no fault. */
  well: ReadonlySet<string>;
  /** The nodes that no longer exist. */
  gone: ReadonlySet<string>;
  slices: readonly ResourceSlice[];
  /** When the search first saw the faults, and the time now. */
  since: string;
  now: string;
}

/** A DRA driver knows a GPU by a name of its own, and publishes the rest. */
function identify(
  { health: { node, diagnosis } }: NodePlan,
  slices: readonly ResourceSlice[],
): Pick<Fault, 'gpu' | 'serial'> {
  const gpu = diagnosis?.fault?.gpu;
  const devices = slices.flatMap(({ spec }) => (spec.nodeName === nameOf(node) ? (spec.devices ?? []) : []));
  const { attributes = {} } =
    devices.find(({ name, attributes }) => gpu && [name, attributes?.uuid?.string].includes(gpu)) ?? {};
  return { gpu: attributes.uuid?.string ?? gpu, serial: (attributes.serialNumber ?? attributes.serial)?.string };
}

const isWithPerson = ({ move }: NodePlan) => move === 'handOver' || move === 'handedOver';

export function withSearch(faults: readonly Fault[], { faulty, well, gone, slices, since, now }: Search): Fault[] {
  const plans = new Map(faulty.map((plan) => [nameOf(plan.health.node), plan]));
  function update(fault: Fault): Fault {
    const plan = plans.get(fault.node);
    plans.delete(fault.node);
    if (plan)
      return { ...fault, uid: uidOf(plan.health.node), outcome: isWithPerson(plan) ? 'handedOver' : fault.outcome };
    // A technician may take days to register a node again.
    const hasGone =
      gone.has(fault.node) &&
      (fault.outcome !== 'handedOver' || Date.parse(now) - Date.parse(fault.since) > toMs(KEPT_FOR));
    if (!well.has(fault.node) && !hasGone) return fault;
    const outcome: FaultOutcome = hasGone ? 'gone' : fault.outcome === 'open' ? 'recovered' : 'returned';
    return { ...fault, outcome, until: now };
  }
  const updated = faults.map((fault) => (isOpen(fault) ? update(fault) : fault));
  const added = [...plans].map(([node, plan]): Fault => ({
    node,
    uid: uidOf(plan.health.node),
    since,
    evidence: clip(plan.need.evidence, 300),
    ...identify(plan, slices),
    gpus: plan.health.wantedGpus,
    actions: [],
    outcome: isWithPerson(plan) ? 'handedOver' : 'open',
  }));
  return [...updated, ...added];
}
