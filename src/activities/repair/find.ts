import { z } from 'zod';
import { digest } from '../../common/digest.js';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { objectName } from '../../contracts/names.js';
import { MOST_NEEDS } from '../../contracts/notices.js';
import { faultSearchOptions } from '../../contracts/repair.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { oneNodeChoice } from '../../contracts/selectors.js';
import { few, plural } from '../../contracts/text.js';
import { isCordoned, nameOf, type Node } from '../../kube/objects.js';
import { readCephDaemons } from '../cluster/ceph/stopping.js';
import { SLICES_QUERY } from '../cluster/gpus/census.js';
import { findStop, isOpen, readFaults, unlessRefused } from '../cluster/gpus/health/fault-log.js';
import { grownNics } from '../cluster/gpus/health/nics.js';
import { type NodeHealth, surveyHealth } from '../cluster/gpus/health/survey.js';
import { layoutOf, recordedGpus } from '../cluster/gpus/recorded-gpus.js';
import { nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { removeLeftoverMarks } from '../cluster/nodes/leftover-marks.js';
import { isInOwnTurn, timeIn } from '../cluster/nodes/maintenance-step.js';
import { describeRisks } from '../cluster/nodes/neighbours.js';
import { isServer } from '../cluster/nodes/roles.js';
import { replaceRecord } from '../cluster/nodes/series.js';
import { readSigns } from '../cluster/nodes/signs.js';
import { currentRepairRecord, findUnreadable, type StateChange, stateOf, writeState } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { nodeMark } from '../ops/node-by-node.js';
import { defineState } from '../runtime/saved-state.js';
import { type Verdict, waitUntil } from '../runtime/wait.js';
import { logSearch } from './log.js';
import {
  describePlan,
  describeShortfalls,
  describeStorm,
  type NodePlan,
  planRepair,
  toNeeds,
  toRow,
  whyRepairFailed,
} from './plan.js';

/** Enough for the logs of 500 nodes, which is the most that the brake lets through. */
const LOG_ROUNDS = 20;
/** The step's own time, on top of `faultFor`. */
const MARGIN_MS = 10 * 60_000;

const input = inputOf({
  ...faultSearchOptions,
  /** For a later round: the nodes whose repair has just failed. No other is touched. */
  failed: z.array(objectName).optional(),
  /** That round only hands those nodes over. */
  isLastRound: z.boolean().optional(),
  needsShell: z.boolean().optional(),
  /** For upkeep, which only asks whether there is work. */
  onlyLooks: z.boolean().optional(),
})
  .check(oneNodeChoice)
  .transform((given) => ({ ...given, timeout: `${toMs(given.faultFor) + MARGIN_MS}ms` }));

type Input = z.infer<typeof input>;

/** The faults that have held since the first look, at `since` on Temporal's clock. By node mark. */
export const SUSPECTS_STATE = defineState(
  'suspects',
  z.object({ since: z.number().optional(), faults: z.record(z.string(), z.string()).optional() }),
);

const needsWork = ({ move }: NodePlan) => move === 'pending' || move === 'handOver';
const nodeOf = ({ health }: NodePlan) => health.node;
const nodesOf = (health: NodeHealth[]) => health.map(({ node }) => node);

/** A fault under another boot, pod or container is another fault. */
function identityOf({ health: { node, pod } }: NodePlan): string {
  const restarts = pod?.status?.containerStatuses?.map(({ restartCount }) => restartCount);
  return digest([node.status?.nodeInfo?.bootID, pod?.metadata.uid, restarts], 8);
}

async function look(attempt: Attempt, options: Input) {
  const [health, signs, faults = []] = await Promise.all([
    surveyHealth(attempt, options, { logRounds: LOG_ROUNDS }),
    readSigns(attempt.kube),
    unlessRefused(attempt, () => readFaults(attempt)),
  ]);
  const held = new Set(
    await new NodeClaims(attempt).findAllHeld(nodesOf(health).filter((node) => !findUnreadable(node))),
  );
  const spares = !options.allowCriticalNodes && !attempt.hasFormerDefaults;
  const mayReboot = health.some(({ node, diagnosis }) => diagnosis?.fault?.action === 'reboot' || isCordoned(node));
  const cephDaemonsOn = spares && mayReboot ? await readCephDaemons(attempt.kube) : () => [];
  const rules = {
    maxAttempts: options.maxAttempts,
    areNamed: options.nodes !== undefined,
    held,
    signs,
    needsShell: options.needsShell,
    logged: new Map(faults.filter(isOpen).map((fault) => [fault.node, fault])),
    stop: findStop(faults, attempt.kube.now()),
    isSpared: (node: Node) => spares && (isServer(node) || cephDaemonsOn(node).length > 0),
    now: attempt.kube.now(),
  };
  return { health, faults, signs, plans: health.flatMap((one) => planRepair(one, rules) ?? []) };
}

type Look = Awaited<ReturnType<typeof look>>;

/** Waits until the faults of the first look have lasted or gone. One that begins later is left to the next run. */
async function awaitLasting(attempt: Attempt, options: Input, first: Look): Promise<Look & { lasting: NodePlan[] }> {
  const state = attempt.state.get(SUSPECTS_STATE, {});
  const suspects = first.plans.filter(needsWork);
  const faults = (state.faults ??= Object.fromEntries(
    suspects.map((plan) => [nodeMark(nodeOf(plan)), identityOf(plan)]),
  ));
  const endsAt = (state.since ??= attempt.clock.now()) + toMs(options.faultFor);

  function judge(found: Look, lookedAt: number): Verdict<Look & { lasting: NodePlan[] }> {
    const lasting = found.plans.filter(
      (plan) => needsWork(plan) && faults[nodeMark(nodeOf(plan))] === identityOf(plan),
    );
    const marks = new Set(lasting.map((plan) => nodeMark(nodeOf(plan))));
    for (const mark of Object.keys(faults)) if (!marks.has(mark)) delete faults[mark];
    // A node that a repair has left cordoned has waited once already.
    const young = lasting.flatMap((plan) =>
      plan.health.diagnosis && !whyRepairFailed(nodeOf(plan)) ? nodeOf(plan) : [],
    );
    if (young.length === 0 || lookedAt >= endsAt) return { done: { ...found, lasting } };
    const waitingFor = `the faults on ${few(young.map(nameOf))} to last ${options.faultFor}`;
    return { waitReason: 'Confirmation', waitingFor, recheckMs: Math.max(0, endsAt - attempt.clock.now()) };
  }

  const verdict = judge(first, -Infinity);
  if ('done' in verdict) return verdict.done;
  const queries = { nodes: nodeQuery({ nodes: suspects.map(nodeOf).map(nameOf) }), resourceSlices: SLICES_QUERY };
  return waitUntil(attempt, queries, async () => {
    const lookedAt = attempt.clock.now();
    return judge(await look(attempt, options), lookedAt);
  });
}

function recordCounts(attempt: Attempt, health: NodeHealth[]) {
  const healthy = health.filter(({ diagnosis }) => !diagnosis?.fault);
  const counts = new Map(healthy.map(({ node, sureCount = 0 }) => [nameOf(node), sureCount]));
  function changeOf(node: Node): StateChange {
    const gpus = counts.get(nameOf(node)) ?? 0;
    const [ofGpus, nics] = [gpus > recordedGpus(node) && { gpus, layout: layoutOf(node) }, grownNics(node)];
    return ofGpus || nics ? { repair: { ...currentRepairRecord(node), ...ofGpus, ...(nics && { nics }) } } : {};
  }
  return writeState(attempt, nodesOf(healthy), changeOf);
}

/** A person has uncordoned these nodes. The next cordon must not bring their old evidence back. */
function forgetAccepted(attempt: Attempt, health: NodeHealth[]) {
  function changeOf(node: Node): StateChange {
    if (isCordoned(node)) return {};
    const { repair, maintenance } = stateOf(node);
    return {
      ...(repair?.handedOver && { repair: currentRepairRecord(node) }),
      ...(maintenance?.isRepair && maintenance.state === 'failed' && replaceRecord(node, null)),
    };
  }
  return writeState(attempt, nodesOf(health), changeOf);
}

/** The evidence goes onto the Node in the same write as the cordon, which no run will lift. */
async function handOver(attempt: Attempt, plans: NodePlan[]): Promise<Node[]> {
  const claims = new NodeClaims(attempt);
  const evidence = new Map(plans.map((plan) => [nameOf(nodeOf(plan)), describePlan(plan)]));
  await claims.findHeld(plans.map(nodeOf));
  return editNodes(attempt, plans.map(nodeOf), (node) => {
    const record = currentRepairRecord(node);
    const handedOver = evidence.get(nameOf(node));
    const edit = claims.planCordon(node, {
      repair: { ...record, handedOver, handedOverAt: timeIn(attempt) },
      ...replaceRecord(node, null),
    });
    return record.handedOver || !edit ? undefined : { ...edit, detail: `hand over to a person: ${handedOver}` };
  });
}

function reportPlanned({ writer }: Attempt, plan: NodePlan): void {
  const action =
    { restartPlugin: 'restart the plugin', proof: 'test the GPUs' }[plan.need.action as string] ?? 'reboot';
  const name = nameOf(nodeOf(plan));
  writer.reportPlanned({ action: 'configured', kind: 'Node', name, detail: `${action}: ${describePlan(plan)}` });
}

export const findGpuFaults = defineActivity(input, async (attempt, options) => {
  const { failed, isLastRound, onlyLooks } = options;
  const first = await look(attempt, options);
  // A proof that could not run fails again at once, and blames no GPU. The next run tries it.
  if (failed) first.plans = first.plans.filter(({ need }) => need.action !== 'proof');
  const isOfRound = (plan: NodePlan) => needsWork(plan) && (failed?.includes(nameOf(nodeOf(plan))) ?? true);
  const waits = !attempt.dryRun && !failed && !onlyLooks;
  const found = waits
    ? await awaitLasting(attempt, options, first)
    : { ...first, lasting: first.plans.filter(isOfRound) };
  const lastedMs = waits && found.lasting.length > 0 ? toMs(options.faultFor) : 0;
  const storm = found.lasting.length > 0 && describeStorm(found.plans, found.health.length, options.maxFaulty);
  // Upkeep starts one repair to see whether a storm lasts, and not another at each pass.
  const isLogged = (plan: NodePlan) =>
    found.faults.some((fault) => isOpen(fault) && fault.node === nameOf(nodeOf(plan)));
  if (storm && (!onlyLooks || attempt.dryRun || found.lasting.every(isLogged))) {
    const logged = await logSearch(
      attempt,
      found,
      found.lasting.map((plan) => ({ ...plan, move: 'reported' })),
      lastedMs,
    );
    const [since] = logged.flatMap((fault) => (isOpen(fault) && fault.outcome === 'open' ? fault.since : [])).sort();
    throw new Failure('Unsafe', 'TooManyFaulty', storm, { needs: [{ cause: 'TooManyFaulty', message: storm, since }] });
  }

  const isDeferred = onlyLooks && !attempt.dryRun;
  const lasting = found.lasting.map((plan): NodePlan => (isLastRound ? { ...plan, move: 'handOver' } : plan));
  const toRepair = lasting.filter(({ move }) => move === 'pending' || isDeferred);
  // Upkeep starts a repair that outlives every run above it.
  if (isDeferred && toRepair.length > 0) await attempt.ancestry.requireWanted();
  if (!storm) await forgetAccepted(attempt, found.health);
  if (!storm && !failed) await removeLeftoverMarks(attempt);
  const handedOver = await handOver(
    attempt,
    lasting.filter((plan) => !toRepair.includes(plan)),
  );
  await logSearch(attempt, found, isDeferred ? [] : lasting, lastedMs);
  if (attempt.dryRun) for (const plan of toRepair) reportPlanned(attempt, plan);
  // Last, since the first run writes to every node, and no cordon should wait for that.
  if (toRepair.length === 0 && !storm) await recordCounts(attempt, found.health);

  for (const risk of describeRisks(lasting.map(nodeOf))) attempt.report.warn(risk);
  const short = describeShortfalls(found.health);
  if (short.length > 0) attempt.report.warn(`Fewer GPUs than other nodes of the same instance type: ${few(short)}`);

  // After a reset, the nodes' own runs are still at work. This run follows them to their end.
  const begun = found.plans.filter((plan) => waits && plan.move === 'leftAlone' && isInOwnTurn(attempt, nodeOf(plan)));
  const resumed = begun.map(({ why, ...plan }): NodePlan => ({ ...plan, move: 'pending' }));
  const others = found.plans.filter((plan) => !found.lasting.includes(plan) && !begun.includes(plan));
  const why = `the fault has not lasted ${options.faultFor} yet`;
  const rest = others.map((plan): NodePlan => (needsWork(plan) ? { ...plan, move: 'reported', why } : plan));
  const count = found.plans.length;
  const edited = new Map(handedOver.map((node) => [nameOf(node), node]));
  const hasKured = found.signs.kured.length > 0;
  const needs = [...lasting, ...others].flatMap((plan) => toNeeds(plan, edited.get(nameOf(nodeOf(plan))), hasKured));
  return {
    summary: `Found a fault on ${count} of ${plural(found.health.length, 'GPU node')}`,
    gpuNodes: found.health.length,
    hasKured,
    // A busy node is cordoned and claimed before its turn, which also keeps later runs off it.
    queue: [...begun, ...toRepair].map((plan) => ({ name: nameOf(nodeOf(plan)), isBusy: !begun.includes(plan) })),
    rows: [...resumed, ...lasting, ...rest.slice(0, MOST_LISTED)].map(toRow),
    needs: needs.slice(0, MOST_NEEDS),
  };
});
