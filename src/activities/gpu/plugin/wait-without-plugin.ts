import { DaemonSets, isNodeReady, nameOf, Nodes } from '../../../kube/objects.js';
import { CensusTaker, SLICES_QUERY } from '../../cluster/gpus/census.js';
import { OPERATOR_QUERIES, OperatorPods } from '../../cluster/gpus/diagnose/operator.js';
import { PluginLogs } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { findConcerns } from '../../cluster/gpus/gpu-nodes.js';
import { isGpuNode } from '../../cluster/gpus/inventory.js';
import { tally, unknownSharing } from '../../cluster/gpus/sharing.js';
import type { Attempt } from '../../ops/activity.js';
import { Held } from '../../runtime/held.js';
import { waitUntil } from '../../runtime/wait.js';
import { resolveNodeGoal } from './awaited-nodes.js';
import { driverPodsQuery, surveyDraNodes } from './dra-nodes.js';
import { explainWait } from './verdict.js';
import { followDriver, type GpuOutcome, type Wanted } from './wait.js';

/** Waits for the GPUs of a DRA driver, or of a provider whose pods Slipway cannot judge, so that only counts tell. */
export function waitWithoutPlugin(
  attempt: Attempt,
  { vendor, drivers, ...wanted }: Wanted,
  provider: string,
): Promise<GpuOutcome> {
  const aim = { ...wanted, sharing: unknownSharing(vendor), provider };
  const [taker, logs] = [new CensusTaker(attempt), new PluginLogs(attempt)];
  const queries = {
    nodes: { kind: Nodes, keep: wanted.within },
    resourceSlices: SLICES_QUERY,
    daemonSets: drivers && { kind: DaemonSets },
    pods: driverPodsQuery(drivers),
    ...OPERATOR_QUERIES,
  };
  let fault = new Held();

  return waitUntil(attempt, queries, async (seen, wake) => {
    const census = await taker.take(seen);
    const now = attempt.kube.now();
    const dra = surveyDraNodes(aim, {
      ...seen,
      draOn: census.draOn,
      events: [],
      runtimeClasses: [],
      logOf: (pod) => logs.get(pod),
      now,
    });
    const counted = seen.nodes.flatMap((node) => {
      const { shares, devices } = tally(node, aim.sharing);
      const isDone = isNodeReady(node) && devices >= aim.gpusPerNode && !census.draOn(node);
      return isDone ? { name: nameOf(node), gpus: shares } : [];
    });
    const gpuNodes = [...counted, ...dra.done];
    const known = [...seen.nodes.filter((node) => isGpuNode(node, vendor)), ...dra.knownNodes];
    const { minNodes, missing } = resolveNodeGoal(
      wanted,
      known,
      gpuNodes.map(({ name }) => name),
    );
    if (gpuNodes.length >= minNodes) return { done: { gpuNodes, concerns: findConcerns(seen.nodes, census, aim) } };

    logs.refresh(dra.readLogs, wake);
    const operator = new OperatorPods([...seen.ofPolicy, ...seen.ofDrivers], now);
    const done = new Set(gpuNodes.map(({ name }) => name));
    const ofOperator = seen.nodes.flatMap((node) => {
      const diagnosis = done.has(nameOf(node)) || census.draOn(node) ? undefined : operator.diagnose(node, undefined);
      return diagnosis ? { node, diagnosis } : [];
    });
    const explained = explainWait(
      { ...aim, minNodes },
      {
        done: gpuNodes.length,
        known: dra.knownNodes.length,
        down: [],
        queued: 0,
        missing: [...missing].map(nameOf),
        diagnoses: [...dra.lacking, ...ofOperator],
      },
      fault,
      now,
    );
    fault = explained.fault;
    return { ...followDriver(attempt, operator, seen.nodes, wanted), ...explained.blocker };
  });
}
