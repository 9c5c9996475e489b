// Brings the log of faults up to what a search has found.
import { clip } from '../../contracts/text.js';
import { isCordoned, nameOf, type ResourceSlice, uidOf } from '../../kube/objects.js';
import { SLICES_QUERY } from '../cluster/gpus/census.js';
import { type Fault, isOpen, updateFaults } from '../cluster/gpus/health/fault-log.js';
import type { NodeHealth } from '../cluster/gpus/health/survey.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { timeIn } from '../cluster/nodes/maintenance-step.js';
import type { Attempt } from '../ops/activity.js';
import type { NodePlan } from './plan.js';

interface Search {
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
      return {
        ...fault,
        goneAt: undefined,
        uid: uidOf(plan.health.node),
        outcome: isWithPerson(plan) ? 'handedOver' : fault.outcome,
      };
    // A technician may take days to register a node again.
    if (gone.has(fault.node) && fault.outcome === 'handedOver') return { ...fault, goneAt: fault.goneAt ?? now };
    if (gone.has(fault.node)) return { ...fault, outcome: 'gone', until: now };
    if (!well.has(fault.node)) return fault;
    return { ...fault, outcome: fault.outcome === 'open' ? 'recovered' : 'returned', until: now };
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

export interface Found {
  health: NodeHealth[];
  plans: NodePlan[];
  /** The log, as the search has read it. */
  faults: Fault[];
}

/** `lasting` are the faults that have lasted, for `lastedMs`. Returns the log as it is then. */
export async function logSearch(
  attempt: Attempt,
  { health, faults, plans }: Found,
  lasting: NodePlan[],
  lastedMs: number,
): Promise<Fault[]> {
  const { kube } = attempt;
  const faulty = [...lasting, ...plans.filter(({ move }) => move === 'handedOver')];
  const open = faults.filter(isOpen).map(({ node }) => node);
  if (faulty.length + open.length === 0) return faults;
  const seen = new Set(health.map(({ node }) => nameOf(node)));
  const unseen = open.filter((name) => !seen.has(name));
  const existing = new Set(unseen.length > 0 ? (await kube.list(nodeQuery({ nodes: unseen }))).map(nameOf) : []);
  const isHarmless = ({ need, health }: NodePlan) => need.action === 'none' && health.shares >= health.wantedShares;
  const unwell = new Set(plans.flatMap((plan) => (isHarmless(plan) ? [] : plan.health.node)));
  const search = {
    faulty,
    well: new Set(health.flatMap(({ node }) => (unwell.has(node) || isCordoned(node) ? [] : nameOf(node)))),
    gone: new Set(unseen.filter((name) => !existing.has(name))),
    slices: faulty.some(({ health }) => !open.includes(nameOf(health.node))) ? await kube.list(SLICES_QUERY) : [],
    since: new Date(kube.now() - lastedMs).toISOString(),
    now: timeIn(attempt),
  };
  let logged = faults;
  await updateFaults(attempt, (live) => (logged = withSearch(live, search)));
  return logged;
}
