import { setTimeout as sleep } from 'node:timers/promises';
import { inParallel } from '../../../../common/async.js';
import type { NodeChoice } from '../../../../contracts/selectors.js';
import { groupBy } from '../../../../contracts/text.js';
import type { XidActions } from '../../../../contracts/xids.js';
import {
  controllerOf,
  type DaemonSet,
  DaemonSets,
  Events,
  isPodRunning,
  nameOf,
  type Node,
  type Pod,
  RuntimeClasses,
} from '../../../../kube/objects.js';
import type { Query } from '../../../../kube/reader.js';
import { nodeNameOf } from '../../../../kube/scheduling.js';
import type { Attempt } from '../../../ops/activity.js';
import { chooseNodes } from '../../nodes/choose-nodes.js';
import { podQuery, podsByNode, podSpecOf } from '../../workloads/daemon-sets.js';
import { type Census, takeCensus } from '../census.js';
import { diagnose, type NodeDiagnosis } from '../diagnose/diagnose.js';
import { isOfOperator, OPERATOR_QUERIES, OperatorPods } from '../diagnose/operator.js';
import { PluginLogs, pluginStatus } from '../diagnose/plugin-logs.js';
import { isDraDriver } from '../dra.js';
import { knownGpuNodes } from '../gpu-nodes.js';
import { countOf, gpusOf, hasBuiltInPlugin, isForVirtualMachines } from '../inventory.js';
import { isPlugin } from '../plugins.js';
import { countsOf } from './counts.js';
import { judgeHealth } from './faults.js';
import { isExporter, readMetrics } from './metrics.js';

const MOST_METRIC_READS = 10;
const LOG_ROUND_MS = 1000;
/** Without its log a harmless fault looks like one that needs a reboot. */
export const LOG_TRIES = 4;

export interface HealthRules extends NodeChoice {
  gpusPerNode?: number | undefined;
  xidActions?: XidActions;
}

export interface NodeHealth extends NodeDiagnosis {
  /** Of its plugin or DRA driver. */
  pod: Pod | undefined;
  /** What it can allocate now, as the scheduler counts. */
  shares: number;
  /** The same before sharing, where only a fault or a change of the node's labels can lower that. */
  sureCount: number | undefined;
  /** What it would allocate with every GPU back. */
  wantedShares: number;
  /** The same before sharing. */
  wantedGpus: number;
}

/** The nodes that labels or any plugin's selector point at; where nothing does, all. */
function likelyGpuNodes(nodes: Node[], plugins: DaemonSet[], { draOn }: Census): Node[] {
  const known = new Set([
    ...[undefined, ...plugins].flatMap((plugin) => knownGpuNodes(nodes, plugin)),
    ...nodes.filter((node) => draOn(node)?.isKnown ?? isForVirtualMachines(node)),
  ]);
  return known.size > 0 ? nodes.filter((node) => known.has(node) || gpusOf(node) > 0 || hasBuiltInPlugin(node)) : nodes;
}

/** The pods of nodes that lack GPUs, taking turns between kinds of fault, so that capped reads sample each kind. */
function suspects(nodes: Node[], pods: Pod[], { gpusOf }: Census): Pod[] {
  const lacking = nodes.filter((node) => gpusOf(node) < Math.max(1, countOf(node.status?.capacity)));
  const counts = new Map(lacking.map((node) => [nameOf(node), gpusOf(node)]));
  const kindOf = (pod: Pod) => {
    const { state, lastState } = pluginStatus(pod) ?? {};
    return [Object.keys(state ?? {}), lastState?.terminated?.exitCode, counts.get(nodeNameOf(pod) ?? '')].join();
  };
  const suspect = pods.filter((pod) => counts.has(nodeNameOf(pod) ?? ''));
  const turns = [...groupBy(suspect, kindOf).values()].flatMap((kind) => kind.map((pod, turn) => ({ pod, turn })));
  return turns.sort((a, b) => a.turn - b.turn).map(({ pod }) => pod);
}

interface SurveyOptions {
  /** One round reads 25 logs. */
  logRounds?: number;
  /** The chosen nodes, if the caller lists them anyway. */
  nodes?: Promise<Node[]>;
}

/** Diagnoses the chosen nodes, or all that seem to have GPUs. */
export async function surveyHealth(
  attempt: Attempt,
  rules: HealthRules,
  { logRounds = 1, nodes: listed }: SurveyOptions = {},
): Promise<NodeHealth[]> {
  const { kube } = attempt;
  const { gpusPerNode, xidActions } = rules;
  const listing = kube.list({ kind: DaemonSets });
  const [chosen, daemonSets, runtimeClasses, census] = await Promise.all([
    chooseNodes(kube, rules, listed),
    listing,
    kube.list({ kind: RuntimeClasses }),
    takeCensus(attempt, listing),
  ]);
  const plugins = daemonSets.filter(isPlugin);
  for (const name of chosen.filter(isForVirtualMachines).map(nameOf))
    attempt.report.skipped({ kind: 'Node', name }, 'its GPUs are for virtual machines');
  const candidates = (rules.nodes ?? rules.nodeSelector) ? chosen : likelyGpuNodes(chosen, plugins, census);
  const nodes = candidates.filter((node) => !isForVirtualMachines(node));
  const providers = [...plugins, ...daemonSets.filter((one) => isDraDriver(one))];
  const listAll = async (queries: Query<Pod>[]) => (await Promise.all(queries.map((one) => kube.list(one)))).flat();
  const [pods, ofOperator] = await Promise.all([
    listAll(providers.map(podQuery)),
    listAll(daemonSets.some(isOfOperator) ? Object.values(OPERATOR_QUERIES) : []),
  ]);
  const operator = new OperatorPods(ofOperator, kube.now());

  const logs = new PluginLogs(attempt);
  const suspect = suspects(nodes, pods, census);
  async function readLogs(): Promise<void> {
    for (let round = 1; ; round++) {
      logs.refresh(suspect);
      await logs.settled();
      const isOwed = (pod: Pod) => logs.get(pod) === undefined || (logs.get(pod) === null && round < LOG_TRIES);
      if (round >= logRounds || !suspect.filter(isPodRunning).some(isOwed)) return;
      await sleep(LOG_ROUND_MS, undefined, { signal: attempt.signal });
    }
  }
  // Events only say why a pod does not run, and a large cluster has many.
  const lacksGpus = nodes.some((node) => census.gpusOf(node) === 0) || !pods.every(isPodRunning);
  const namespaces = new Set(lacksGpus ? providers.map(({ metadata }) => metadata.namespace) : []);
  const [eventLists] = await Promise.all([
    Promise.all([...namespaces].map((namespace) => kube.list({ kind: Events, namespace }))),
    readLogs(),
  ]);

  const { draOn } = census;
  const logOf = (pod: Pod) => logs.get(pod);
  const evidence = { nodes, daemonSets, pods, events: eventLists.flat(), runtimeClasses, draOn, logOf, gpusPerNode };
  const byOwner = groupBy(pods, (pod) => controllerOf(pod)?.uid ?? '');
  const podsOn = new Map([...byOwner].map(([uid, own]) => [uid, podsByNode(own)]));
  const health = diagnose({ ...evidence, now: kube.now() }).map(({ node, plugin, diagnosis }): NodeHealth => {
    const pod = podsOn.get(plugin?.metadata.uid ?? '')?.get(nameOf(node));
    const judged = judgeHealth({ node, diagnosis, pod, log: pod && logOf(pod), dra: draOn(node), xidActions });
    const needsRepair = (judged?.fault?.action ?? 'none') !== 'none';
    const found = needsRepair ? judged : operator.diagnose(node, judged);
    return { node, plugin, pod, diagnosis: found, ...countsOf(node, pod, census, gpusPerNode, kube.now()) };
  });

  const failed = health.filter(({ diagnosis }) => (diagnosis?.fault?.action ?? 'none') !== 'none');
  const hasExporter = daemonSets.some((one) => isExporter(podSpecOf(one)));
  await inParallel(hasExporter ? failed.slice(0, MOST_METRIC_READS) : [], async ({ node, diagnosis }) => {
    const metrics = await readMetrics(kube, nameOf(node));
    if (diagnosis && metrics) diagnosis.evidence += `; ${metrics}`;
  });
  return health;
}
