import { z } from 'zod';
import { toMs } from '../../../contracts/duration.js';
import { Failure } from '../../../contracts/failures.js';
import { verifyOptions } from '../../../contracts/gpu.js';
import { MOST_LISTED } from '../../../contracts/report.js';
import { oneNodeChoice } from '../../../contracts/selectors.js';
import { taintPatterns, toPattern } from '../../../contracts/taints.js';
import { few, plural } from '../../../contracts/text.js';
import {
  type DaemonSet,
  DaemonSets,
  Events,
  nameOf,
  type Node,
  ResourceClaims,
  ResourceClaimTemplates,
} from '../../../kube/objects.js';
import { tolerationOf, toToleration } from '../../../kube/scheduling.js';
import { Census, CensusTaker, SLICES_QUERY, takeCensus } from '../../cluster/gpus/census.js';
import { isDraDriver } from '../../cluster/gpus/dra.js';
import { hasGpuLabel, labelledNumber } from '../../cluster/gpus/inventory.js';
import { isPlugin, isPluginOf } from '../../cluster/gpus/plugins.js';
import { timeSlicingOf } from '../../cluster/gpus/sharing.js';
import { Stragglers } from '../../cluster/gpus/stragglers.js';
import { targetOn, usesMig } from '../../cluster/gpus/test-target.js';
import { chooseVendor } from '../../cluster/gpus/vendors/index.js';
import { chooseNodes, nodeQuery } from '../../cluster/nodes/choose-nodes.js';
import { hasTaint } from '../../cluster/nodes/taint-plan.js';
import { podSpecOf, runsOn } from '../../cluster/workloads/daemon-sets.js';
import { type Attempt, defineActivity, inputOf } from '../../ops/activity.js';
import { nodeMark } from '../../ops/node-by-node.js';
import { TaskPods } from '../../ops/task-pods.js';
import { waitUntil } from '../../runtime/wait.js';
import { standardTolerations, uniqueTolerations } from '../plugin/manifest.js';
import { DCGM_TIMES } from './dcgm.js';
import { type PlannedTest, type Tests, TESTS_STATE, Verification } from './verification.js';
import { isVendorsImage, obstacleOn, verifyPodSpec } from './verify-pod.js';

const input = inputOf({
  ...verifyOptions,
  tolerateTaints: taintPatterns.optional(),
  /** For a repair: a failed test that blames no GPU has a reason of its own. */
  tellsCause: z.boolean().optional(),
  /** For a caller that judges busy nodes itself. */
  mayTestNone: z.boolean().optional(),
  /** For a caller that first wants to act on the nodes that passed: returns a failure in place of throwing it. */
  deferFailure: z.boolean().optional(),
})
  .check(oneNodeChoice)
  .transform((given) =>
    given.dcgmLevel
      ? { ...given, timeout: `${toMs(given.timeout) + toMs(DCGM_TIMES[given.dcgmLevel] ?? '')}ms` }
      : given,
  );

type Input = z.infer<typeof input>;

/** Only tested nodes will be opened, so those that are moments behind the first get a short while to show their GPUs. */
function awaitStragglers(attempt: Attempt, options: Input): Promise<undefined> {
  const closedBy = (options.tolerateTaints ?? []).map(toPattern);
  const stragglers = new Stragglers(attempt.deadline);
  const taker = new CensusTaker(attempt);
  return waitUntil(attempt, { nodes: nodeQuery(options), resourceSlices: SLICES_QUERY }, async ({ nodes, ...seen }) => {
    const { hasWorkingGpus } = await taker.take(seen);
    const late = nodes.filter((node) => !hasWorkingGpus(node) && hasTaint(node, closedBy));
    return stragglers.check(nodes.filter(hasWorkingGpus).length, late) ?? { done: undefined };
  });
}

/** A user's own test is made for one vendor's GPUs. */
function ofOneVendor(
  { report, gaps }: Attempt,
  { image, command, runtimeClassName }: Input,
  nodes: Node[],
  census: Census,
) {
  if (!(image ?? command ?? runtimeClassName)) return nodes;
  const vendorOf = (node: Node) => targetOn(node, census).vendor;
  const vendor = chooseVendor(undefined, nodes.map(vendorOf));
  const others = nodes.filter((node) => vendorOf(node) !== vendor).map(nameOf);
  for (const name of others) report.skipped({ kind: 'Node', name }, 'its GPUs are from another vendor');
  if (others.length > 0)
    gaps.unchecked(
      `Not tested, because their GPUs are from another vendor: ${few(others)}. To test them, choose them with nodeSelector`,
    );
  return nodes.filter((node) => vendorOf(node) === vendor);
}

function nodesToTest(attempt: Attempt, options: Input, chosen: Node[], census: Census): Node[] {
  if (options.nodes ?? options.nodeSelector) return chosen;
  const { hasWorkingGpus, draOn } = census;
  // A node that an earlier attempt took on stays in, or its failure would vanish with its GPUs.
  const begun = attempt.state.get(TESTS_STATE, {});
  const isIn = (node: Node) => hasWorkingGpus(node) || nodeMark(node) in begun;
  const nodes = chosen.filter(isIn);
  const untested = chosen.filter((node) => (hasGpuLabel(node) || draOn(node)?.isKnown) && !isIn(node)).map(nameOf);
  for (const name of untested) attempt.report.skipped({ kind: 'Node', name }, 'it has no GPU to test');
  if (untested.length > 0) attempt.gaps.unchecked(`Labelled as GPU nodes, but with no GPU to test: ${few(untested)}`);
  const noGpus = 'No Ready node has an allocatable GPU. "slipway diagnose-gpu" says why';
  if (nodes.length === 0 && !attempt.dryRun) throw new Failure('Unhealthy', 'NoGpus', noGpus);
  // In a bring-up, an earlier step would have served the GPUs.
  if (nodes.length === 0 && !options.mayTestNone) attempt.gaps.undone(noGpus);
  return ofOneVendor(attempt, options, nodes, census);
}

/** GKE's time-sharing and MPS allow a container one share. Another tool's time-slicing may, too. */
function limitsShares(node: Node, plugin: DaemonSet | undefined): boolean {
  const slicing = plugin && timeSlicingOf(plugin.spec.template);
  return slicing ? (slicing.failRequestsGreaterThanOne ?? false) : labelledNumber(node, 'replicas') > 1;
}

/** A test pod runs as the plugin or the DRA driver of its node does. A claim needs no RuntimeClass. */
function planTest(attempt: Attempt, node: Node, census: Census, providers: DaemonSet[], options: Input): PlannedTest {
  const target = targetOn(node, census);
  const plugin = target.resource
    ? providers.find((one) => isPluginOf(target.vendor, one) && runsOn(one, node))
    : undefined;
  const provider = plugin ?? census.draOn(node)?.driver;
  const tolerations = uniqueTolerations([
    ...standardTolerations(target.vendor),
    tolerationOf({ key: 'node.kubernetes.io/unschedulable' }),
    ...((provider && podSpecOf(provider).tolerations) ?? []),
    ...(options.tolerations ?? []).map(toToleration),
    ...(options.tolerateTaints ?? []).map((taint) => tolerationOf(toPattern(taint))),
  ]);
  const runtimeClassName = options.runtimeClassName ?? (plugin && podSpecOf(plugin).runtimeClassName);
  const dcgmLevel = options.dcgmLevel && !usesMig(node) ? options.dcgmLevel : undefined;
  if (options.dcgmLevel && !dcgmLevel)
    attempt.report.warn('DCGM does not run on the nodes that use MIG. They get only the test pod');
  const takesOneShare = limitsShares(node, plugin);
  if (dcgmLevel && takesOneShare)
    attempt.gaps.unchecked('Where a container may have only one share, DCGM tests only one GPU of the node');
  const spec = verifyPodSpec(node, target, { ...options, dcgmLevel }, runtimeClassName || undefined, tolerations);
  return {
    target: { ...target, takesOneShare },
    spec,
    takesAllGpus: Boolean(options.allGpus) || options.dcgmLevel !== undefined,
    keepsLog: Boolean(options.command) || !isVendorsImage(target.vendor, options.image),
  };
}

function present(attempt: Attempt, nodes: Node[], tests: Tests) {
  const rows = nodes.flatMap((node) => {
    const { outcome, detail = '', dcgm } = tests[nodeMark(node)] ?? {};
    return outcome ? { name: nameOf(node), outcome, detail, ...(dcgm && { dcgm }) } : [];
  });
  const [failures = [], busy = [], passed = []] = ['failed', 'busy', 'passed'].map((outcome) =>
    rows.filter((row) => row.outcome === outcome),
  );
  for (const { name, detail } of busy) attempt.report.skipped({ kind: 'Node', name }, detail);
  if (busy.length > 0)
    attempt.gaps.unchecked(`Not tested, because all their GPUs are in use: ${few(busy.map(({ name }) => name))}`);
  const partial = nodes.filter(
    (node) => tests[nodeMark(node)]?.outcome === 'passed' && tests[nodeMark(node)]?.isPartial,
  );
  if (partial.length > 0)
    attempt.gaps.unchecked(`Only the free GPUs were tested on ${few(partial.map(nameOf))}. The others are in use`);

  const tested = passed.length + failures.length;
  const isUntested = tested === 0;
  const summary = [
    isUntested ? 'No node was tested' : `The GPU test passed on ${passed.length} of ${plural(tested, 'tested node')}`,
    ...(busy.length > 0 ? [`skipped ${plural(busy.length, 'busy node')}`] : []),
  ].join(', ');
  const causes = few(failures.map(({ name, detail }) => `${name} (${detail})`));
  return {
    summary,
    skipped: isUntested,
    attention: isUntested && !attempt.dryRun ? ['The GPU test ran on no node'] : undefined,
    failure: failures.length > 0 ? `${summary}. The test failed on ${causes}. Repair or cordon those nodes` : undefined,
    passed: passed.length,
    busy: busy.length,
    failed: failures.length,
    nodes: [...failures, ...busy, ...passed].slice(0, MOST_LISTED),
  };
}

export const verifyGpu = defineActivity(input, async (attempt, options) => {
  if (options.deferFailure && !attempt.dryRun) await awaitStragglers(attempt, options);
  const listing = attempt.kube.list({ kind: DaemonSets, keep: (one) => isPlugin(one) || isDraDriver(one) });
  const [chosen, providers, census] = await Promise.all([
    chooseNodes(attempt.kube, options),
    listing,
    takeCensus(attempt, listing),
  ]);
  const nodes = nodesToTest(attempt, options, chosen, census);
  const plans = new Map(nodes.map((node) => [node, planTest(attempt, node, census, providers, options)]));
  const tasks = new TaskPods(attempt, options.namespace);
  if (attempt.dryRun) {
    const summary = `A dry run starts no test pod. A real run would test ${plural(nodes.length, 'node')}`;
    return { ...present(attempt, nodes, {}), summary, verifiedNodes: undefined };
  }

  await tasks.removeLeftovers();
  const verification = new Verification(attempt, tasks, plans, options.maxParallel);
  const { tests } = verification;
  for (const [node, { target, spec }] of plans) {
    const obstacle = tests[nodeMark(node)] ? undefined : obstacleOn(node, target, spec);
    if (obstacle) verification.settle(node, obstacle);
  }
  const events = { kind: Events, namespace: options.namespace, fieldSelector: 'involvedObject.kind=Pod' };
  const usesDra = [...plans.values()].some(({ target }) => target.deviceClass);
  const claims = usesDra ? { ...tasks.query, kind: ResourceClaims } : undefined;
  const templates = usesDra ? { ...tasks.query, kind: ResourceClaimTemplates } : undefined;
  await waitUntil(attempt, { pods: tasks.query, events, claims, templates }, (watched) =>
    verification.advance(watched.pods, watched.events, [...watched.claims, ...watched.templates]),
  );

  const result = present(attempt, nodes, tests);
  if (result.failure && (!options.deferFailure || result.passed === 0)) {
    const isSetUp = options.tellsCause && !Object.values(tests).some(({ blamesGpu }) => blamesGpu);
    throw new Failure('Unhealthy', isSetUp ? 'GpuTestNotRun' : 'GpuTestFailed', result.failure);
  }
  if (result.skipped && !(options.mayTestNone ?? options.tellsCause ?? attempt.hasFormerDefaults))
    throw new Failure('Unhealthy', 'GpuTestNotRun', `${result.summary}. Run the test again when a GPU is free`);
  const passed = Object.keys(tests).filter((mark) => tests[mark]?.outcome === 'passed');
  return { ...result, verifiedNodes: options.deferFailure ? passed : undefined };
});
