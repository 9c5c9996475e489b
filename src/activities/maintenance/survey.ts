import { z } from 'zod';
import { target, timeout } from '../../contracts/cluster.js';
import { Failure } from '../../contracts/failures.js';
import { maintenanceOptions, type NodeAction, type NodeRow } from '../../contracts/maintenance.js';
import { requiredNodeChoice } from '../../contracts/nodes.js';
import { nodeChoice, oneNodeChoice } from '../../contracts/selectors.js';
import { clip, few, groupBy, plural } from '../../contracts/text.js';
import { byName, DaemonSets, isCordoned, isLinux, nameOf, type Node, type Pod } from '../../kube/objects.js';
import { readCephDaemons } from '../cluster/ceph/stopping.js';
import { isServer } from '../cluster/control-plane/stopping.js';
import { checkDriverUpgrade } from '../cluster/gpus/stack/driver-need.js';
import { chooseNodes, missingNodes, nodeQuery } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { whyUnproved } from '../cluster/nodes/gate.js';
import { drainRulesOf, isDoneBy } from '../cluster/nodes/maintenance-step.js';
import { describeFinished, findUnfinishedSeries, visitOf } from '../cluster/nodes/series.js';
import { classifier, objectionTo, podsOn } from '../cluster/workloads/drain-plan.js';
import { jobTest } from '../cluster/workloads/jobs.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { checkHostTask } from '../ops/host-task.js';
import { changeOf, rebootTask, userTask } from './actions.js';
import { findBusy, isInOwnTurn } from './standing.js';

const { skipMissing, action, jobs, drain, hostTask } = maintenanceOptions;
const input = z
  .strictObject({
    ...target,
    ...nodeChoice,
    skipMissing,
    action,
    jobs,
    drain,
    hostTask,
    series: maintenanceOptions.series,
    work: z.string().optional(),
    timeout: timeout('5m'),
  })
  .check(oneNodeChoice, requiredNodeChoice);

type Input = z.infer<typeof input>;

/** Finds what would fail on every node, before any is cordoned. */
async function checkAction(attempt: Attempt, nodes: Node[], { action, hostTask }: Input): Promise<void> {
  if (action.driver) return checkDriverUpgrade(attempt, action.driver.stack, nodes);
  if (action.manual) return;
  const others = nodes.filter((node) => !isLinux(node)).map(nameOf);
  if (others.length > 0) {
    const message = `This action runs only on Linux, so it cannot run on ${few(others)}. Leave those nodes out, or use the action manual`;
    throw new Failure('Unsupported', 'NotLinux', message);
  }
  const first = nameOf(nodes[0] as Node);
  if (action.run) await checkHostTask(attempt, userTask(first, action.run, ''), hostTask);
  if (action.reboot || action.run?.reboot) await checkHostTask(attempt, rebootTask(first, ''), hostTask);
}

function describeCondition({ reboot, driver }: NodeAction): string | undefined {
  if (driver) return 'only if it lacks that driver';
  return reboot && reboot.onlyIfRequired ? 'only if it requires a reboot' : undefined;
}

async function rehearse(
  attempt: Attempt,
  options: Input,
  nodes: Node[],
  pods: Pod[],
  notesOn: (node: Node) => string[],
) {
  const claims = new NodeClaims(attempt);
  await editNodes(attempt, nodes, (node) => (isCordoned(node) ? undefined : claims.planCordon(node)));
  const rules = drainRulesOf({ ...options, evictsJobs: false });
  const fateOf = classifier(rules, await attempt.kube.list({ kind: DaemonSets }), attempt.kube.now());
  const podsByNode = groupBy(pods, ({ spec }) => spec?.nodeName ?? '');
  return nodes.map((node): NodeRow => {
    const own = podsByNode.get(nameOf(node)) ?? [];
    const evicted = own.filter((pod) => fateOf(pod) === 'evict').length;
    const objection = objectionTo(own, fateOf)?.message;
    if (objection) attempt.report.warn(`${nameOf(node)} would fail. ${objection}`);
    attempt.writer.reportPlanned(changeOf(nameOf(node), options.action));
    const notes = [
      describeCondition(options.action),
      ...notesOn(node),
      objection ? 'its pods block the drain' : evicted > 0 && `evicts ${plural(evicted, 'pod')}`,
    ];
    return { name: nameOf(node), outcome: 'pending', detail: clip(notes.filter(Boolean).join('; '), 200) || 'idle' };
  });
}

/** Settles the run's series, once. */
function chooseSeries(
  { pinning: { pins }, kube }: Attempt,
  nodes: Node[],
  { series: given, work }: Input,
): string | undefined {
  const { lineage, isNewWork, partOf } = pins;
  if (lineage === undefined) return given;
  pins.work ??= work;
  const isSettled = (given ?? lineage) !== lineage || nodes.some((node) => visitOf(node, lineage));
  const unfinished =
    pins.work && !isSettled && !isNewWork && findUnfinishedSeries(nodes, pins.work, kube.now(), partOf === 'rollOut');
  return (pins.series ??= unfinished || (given ?? lineage));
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
    return detail ? [{ name: nameOf(node), outcome: 'done', detail }] : [];
  });
  const nodes = chosen.filter((node) => !series || !isDoneBy(node, series));
  if (finished.length > 0)
    attempt.report.warn(
      `This run continues the series ${series}, and skips the nodes that are done: ${few(finished.map(({ name, detail }) => `${name} (${detail})`))}. To act on them again, give a new series`,
    );
  if (nodes.length > 0) await checkAction(attempt, nodes, options);
  const [pods, cephDaemonsOn] = await Promise.all([
    attempt.kube.list(podsOn(nodes.map(nameOf))),
    readCephDaemons(attempt.kube),
  ]);
  const busy = await findBusy(attempt, nodes, pods.filter(jobTest(options.jobs)));
  const critical = new Set(nodes.filter((node) => isServer(node) || cephDaemonsOn(node).length > 0));
  // A node that failed goes first, so that the same fault reaches no further node.
  const rank = (node: Node) =>
    whyUnproved(node) || isInOwnTurn(attempt, node) ? -1 : 2 * Number(critical.has(node)) + Number(busy.has(node));
  const ordered = nodes.toSorted((a, b) => rank(a) - rank(b));

  const notesOn = (node: Node) => [
    ...(busy.has(node) ? [`waits for ${busy.get(node)}`] : []),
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
    finished,
    hasTestedNode: chosen.some((node) => series && visitOf(node, series)?.isDone),
    plan: attempt.dryRun ? await rehearse(attempt, options, ordered, pods, notesOn) : undefined,
  };
});
