import { z } from 'zod';
import { timeout } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import {
  type EvictedJobs,
  maintenanceOptions,
  needsShell,
  type NodeRow,
  numberOrPercentage,
  resolveLimits,
} from '../../contracts/maintenance.js';
import { requiredNodeChoice } from '../../contracts/nodes.js';
import { nodeChoice, oneNodeChoice } from '../../contracts/selectors.js';
import { few, plural } from '../../contracts/text.js';
import { byName, isLinux, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { readCephDaemons } from '../cluster/ceph/stopping.js';
import { checkDriverUpgrade } from '../cluster/gpus/stack/driver-need.js';
import { chooseNodes, missingNodes, nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { findMismatch } from '../cluster/nodes/expectations.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { removeLeftoverMarks } from '../cluster/nodes/leftover-marks.js';
import { isDoneBy, isInOwnTurn } from '../cluster/nodes/maintenance-step.js';
import { describeNoShell, isServer, lacksShell } from '../cluster/nodes/roles.js';
import { describeFinished, findUnfinishedSeries, visitOf } from '../cluster/nodes/series.js';
import { readSigns } from '../cluster/nodes/signs.js';
import { WorkloadReader } from '../cluster/workloads/read-workloads.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { checkHostTask } from '../ops/host-task.js';
import { rebootTask, userTask } from './actions.js';
import { protocolOf } from './controllers/ask.js';
import { checkPlan, describeWaits, rehearse, warnOfNeighbours } from './rehearse.js';
import { findOtherWork, isAsExpected, isIdle } from './standing.js';

const { skipMissing, action, expect, jobs, drain, hostTask } = maintenanceOptions;
const input = inputOf({
  ...nodeChoice,
  skipMissing,
  action,
  expect,
  maxUnavailable: numberOrPercentage.optional(),
  /** `finishBy`, on Temporal's clock. */
  finishAt: z.number().optional(),
  jobs,
  drain,
  hostTask,
  series: maintenanceOptions.series,
  work: z.string().optional(),
  dcgmLevel: z.int().optional(),
  timeout: timeout('5m'),
}).check(oneNodeChoice, requiredNodeChoice);

export type SurveyInput = z.infer<typeof input>;

/** Finds what would fail on every node, before any is cordoned. */
async function checkAction(attempt: Attempt, nodes: Node[], { action, hostTask }: SurveyInput): Promise<void> {
  if (action.driver) return checkDriverUpgrade(attempt, action.driver.stack, nodes);
  const protocol = protocolOf(action);
  if (protocol) return protocol.check(nodes);
  if (action.manual) return;
  const others = nodes.filter((node) => !isLinux(node)).map(nameOf);
  if (others.length > 0) {
    const message = `This action runs only on Linux, so it cannot run on ${few(others)}. Leave those nodes out, or use the action manual`;
    throw new Failure('Unsupported', 'NotLinux', message);
  }
  const shellless = needsShell(action) ? nodes.filter(lacksShell).map(nameOf) : [];
  if (shellless.length > 0)
    throw new Failure(
      'Unsupported',
      'NoShell',
      `${describeNoShell(few(shellless))}. Use the action manual, and reboot with "talosctl reboot" or the system's own API`,
    );
  const first = nameOf(nodes[0] as Node);
  if (action.run) await checkHostTask(attempt, userTask(first, action.run), hostTask);
  if (action.reboot || action.run?.reboot) await checkHostTask(attempt, rebootTask(first, ''), hostTask);
}

/** Settles the run's series, once. */
function chooseSeries(
  { pinning: { pins }, kube }: Attempt,
  nodes: Node[],
  { series: given, work }: SurveyInput,
): string | undefined {
  const { lineage, isNewWork, partOf } = pins;
  if (lineage === undefined) return given;
  pins.work ??= work;
  const isSettled = (given ?? lineage) !== lineage || nodes.some((node) => visitOf(node, lineage));
  const unfinished =
    pins.work && !isSettled && !isNewWork && findUnfinishedSeries(nodes, pins.work, kube.now(), partOf === 'rollOut');
  return (pins.series ??= unfinished || (given ?? lineage));
}

/** Within its series a node gets no second action, even if the first has not had the expected effect. */
function toFinishedRow(node: Node, detail: string, expect: SurveyInput['expect']): NodeRow {
  const mismatch = expect && findMismatch(node, expect);
  return {
    name: nameOf(node),
    outcome: mismatch ? 'skipped' : 'done',
    detail: mismatch ? `${mismatch.detail}, although ${detail.replace(/^by/, 'it was done by')}` : detail,
  };
}

/** Also from the nodes that a retry has left out. */
async function findEvicted({ kube }: Attempt, series: string): Promise<EvictedJobs> {
  const nodes = await kube.list({ kind: Nodes, keep: (node) => visitOf(node, series)?.evicted !== undefined });
  return Object.fromEntries(nodes.flatMap((node) => Object.entries(visitOf(node, series)?.evicted ?? {})));
}

export const surveyNodes = defineActivity(input, async (attempt, options) => {
  const chosen = byName(
    await (options.skipMissing && options.nodes
      ? attempt.kube.list(nodeQuery(options))
      : chooseNodes(attempt.kube, options)),
  );
  // A parent of an earlier release leaves the finished nodes to their own runs.
  const series = options.work === undefined ? undefined : chooseSeries(attempt, chosen, options);
  const finished = chosen.flatMap((node): NodeRow[] => {
    const detail = series && describeFinished(node, series);
    return detail ? [toFinishedRow(node, detail, options.expect)] : [];
  });
  const left = chosen.filter((node) => !series || !isDoneBy(node, series));
  const signs = await readSigns(attempt.kube);
  const due = left.filter((node) => !isAsExpected(node, options.expect));
  const others = await findOtherWork(
    attempt,
    due.filter((node) => !isInOwnTurn(attempt, node)),
    signs,
  );
  const endingOf = (node: Node) => (options.work === undefined ? undefined : others.get(nameOf(node))?.ending);
  const stuck = due.flatMap((node): NodeRow[] => {
    const ending = endingOf(node);
    return ending ? [{ name: nameOf(node), ...ending }] : [];
  });
  const nodes = due.filter((node) => !endingOf(node));
  const matching = left.flatMap((node): NodeRow[] =>
    isAsExpected(node, options.expect) ? [{ name: nameOf(node), outcome: 'notNeeded' }] : [],
  );
  if (finished.length > 0)
    attempt.report.warn(
      `This run continues the series ${series}, and skips the nodes that are done: ${few(finished.map(({ name, detail }) => `${name} (${detail})`))}. To act on them again, give a new series`,
    );
  if (nodes.length > 0) await checkAction(attempt, nodes, options);
  const evicts = series && options.jobs.onTimeout === 'evict' ? await findEvicted(attempt, series) : {};
  const [workloads, cephDaemonsOn] = await Promise.all([
    new WorkloadReader(attempt, { ...options, evicts }).ofNodes(nodes.map(nameOf)),
    readCephDaemons(attempt.kube),
  ]);
  const busy = new Set(nodes.filter((node) => others.has(nameOf(node)) || !isIdle(workloads, nameOf(node))));
  const limits = resolveLimits({ ...options, maxUnavailable: options.maxUnavailable ?? 1 }, chosen.length);
  checkPlan(attempt, options, nodes, workloads, limits);
  await warnOfNeighbours(attempt, options, nodes, cephDaemonsOn);
  await removeLeftoverMarks(attempt);
  const critical = new Set(nodes.filter((node) => isServer(node) || cephDaemonsOn(node).length > 0));
  // A node that failed goes first, so that the same fault reaches no further node.
  const rank = (node: Node) =>
    whyUnproved(node) || isInOwnTurn(attempt, node) ? -1 : 2 * Number(critical.has(node)) + Number(busy.has(node));
  const ordered = nodes.toSorted((a, b) => rank(a) - rank(b));

  const notesOn = (node: Node) => [
    ...describeWaits(nameOf(node), workloads, others.get(nameOf(node)), limits),
    ...(critical.has(node) ? ['is maintained alone, when etcd and Ceph can work without it'] : []),
  ];
  return {
    summary: `${plural(nodes.length, 'node')}, ${busy.size} of them busy`,
    queue: ordered.map((node) => ({
      name: nameOf(node),
      isBusy: busy.has(node) || undefined,
      isCritical: critical.has(node) || undefined,
    })),
    gone: missingNodes(options, chosen),
    finished: [...finished, ...matching, ...stuck],
    hasKured: signs.kured.length > 0,
    limits,
    evicts,
    hasTestedNode: chosen.some((node) => series && visitOf(node, series)?.isDone),
    plan: attempt.dryRun ? await rehearse(attempt, options, ordered, workloads, notesOn) : undefined,
  };
});
