// The technician's way back into service.
import { z } from 'zod';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { objectName } from '../../contracts/names.js';
import { returnOptions } from '../../contracts/return-nodes.js';
import { few, groupBy, plural } from '../../contracts/text.js';
import { isCordoned, nameOf, type Node, uidOf } from '../../kube/objects.js';
import { CensusTaker, takeCensus } from '../cluster/gpus/census.js';
import { amendFaults, isOpen, readFaults, unlessRefused } from '../cluster/gpus/health/fault-log.js';
import { type FaultRules, inspectNode } from '../cluster/gpus/health/inspect.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { confirmEdits } from '../cluster/nodes/edit-nodes.js';
import { describeRefusal, returnToService, whyNotInService } from '../cluster/nodes/gate.js';
import { replaceRecord } from '../cluster/nodes/series.js';
import { toSigns } from '../cluster/nodes/signs.js';
import { rejectionOf, type StateChange, stateOf } from '../cluster/nodes/state.js';
import { nodeOf } from '../cluster/workloads/jobs.js';
import { Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { nodeMark } from '../ops/node-by-node.js';
import { waitUntil } from '../runtime/wait.js';
import { gateQueries, WAIT_REASON_OF } from './await-gate.js';

const { verify, ...options } = returnOptions;
/** The wait ends by itself, this long before the step's deadline. */
const MARGIN_MS = 60_000;

const withMargin = <Given extends { timeout: string }>(given: Given) => ({
  ...given,
  timeout: `${toMs(given.timeout) + MARGIN_MS}ms`,
});

/** What the log of faults asks of each node. It knows a node that was reinstalled, whose own records are gone. */
async function readDemands(attempt: Attempt, { gpusPerNode, xidActions }: FaultRules) {
  const open = ((await unlessRefused(attempt, () => readFaults(attempt))) ?? []).filter(isOpen);
  return (node: Node) => {
    const fault = open.find((one) => one.node === nameOf(node));
    return {
      xidActions,
      gpusPerNode: Math.max(gpusPerNode ?? 0, fault?.gpus ?? 0) || undefined,
      needsTest: isCordoned(node) || (fault !== undefined && fault.uid !== uidOf(node)),
    };
  };
}

/** Waits for the nodes to be fit for their test. Those that are not, by `timeout`, hold up no other. */
export const checkReturn = defineActivity(inputOf(options).transform(withMargin), async (attempt, input) => {
  const names = (await new NodeClaims(attempt).awaitFree(await chooseNodes(attempt.kube, input))).map(nameOf);
  const [taker, demandsOn] = [new CensusTaker(attempt), await readDemands(attempt, input)];
  return waitUntil(attempt, gateQueries(names), async ({ nodes, pods, ...seen }) => {
    const census = await taker.take(seen);
    const signs = toSigns(seen, attempt.kube.now());
    const byNode = groupBy(pods, nodeOf);
    const obstacleOf = (node: Node) =>
      whyNotInService(
        stateOf(node),
        node,
        inspectNode(node, byNode.get(nameOf(node)) ?? [], census, demandsOn(node)),
        'returned',
        signs,
      );
    const obstacles = nodes.flatMap((node) => obstacleOf(node) ?? []);
    const recheckMs = attempt.deadline.remainingMs - MARGIN_MS;
    const lasting = obstacles.find(({ advice }) => !advice);
    if (lasting && recheckMs > 0 && !attempt.dryRun) {
      const waitingFor = few(obstacles.map(({ detail }) => detail));
      return {
        waitReason: WAIT_REASON_OF[lasting.code],
        waitingFor,
        recheckMs,
        pollMs: census.pollMs ?? signs.pollMs,
      };
    }
    const toTest = nodes.filter((node) => demandsOn(node).needsTest && census.gpusOf(node) > 0 && !obstacleOf(node));
    const taints = new Set(toTest.flatMap(({ spec }) => spec?.taints ?? []).map(({ key }) => key));
    const summary = `${nodes.length - obstacles.length} of ${plural(names.length, 'node')} show no fault`;
    return { done: { summary, names, toTest: toTest.map(nameOf), taints: [...taints].map((key) => ({ key })) } };
  });
});

/** The counts stay, since the gate has just confirmed them. */
function freshRecords(node: Node): StateChange {
  const { repair, maintenance } = stateOf(node);
  const { gpus, layout, nics } = repair ?? {};
  return {
    ...(repair && { repair: { gpus, layout, nics, attempts: [] } }),
    ...(maintenance && maintenance.state !== 'done' && replaceRecord(node, null)),
  };
}

const input = inputOf({
  ...options,
  nodes: z.array(objectName),
  /** The marks of the nodes that have passed their test. Without it, no test was asked for. */
  verifiedNodes: z.array(z.string()).optional(),
  testFailure: z.string().optional(),
  testsSpeed: z.boolean().optional(),
});

export const returnNodes = defineActivity(input.transform(withMargin), async (attempt, options) => {
  const { verifiedNodes, testFailure, testsSpeed } = options;
  const claims = new NodeClaims(attempt);
  const nodes = await claims.awaitFree(await chooseNodes(attempt.kube, { nodes: options.nodes }));
  const [pods, census] = await Promise.all([attempt.kube.list(gateQueries(options.nodes).pods), takeCensus(attempt)]);
  const byNode = groupBy(pods, nodeOf);
  const demandsOn = await readDemands(attempt, options);
  function whySlow(node: Node): string | undefined {
    const rejection = rejectionOf(node);
    if (!testsSpeed) return rejection && `${rejection}. To test it again, set verify.speed`;
    return attempt.dryRun ? undefined : rejection;
  }
  function gpusOf(node: Node) {
    const facts = inspectNode(node, byNode.get(nameOf(node)) ?? [], census, demandsOn(node));
    return {
      ...facts,
      fault: facts.fault ?? whySlow(node),
      lacksTest: demandsOn(node).needsTest && facts.usable > 0 && verifiedNodes?.includes(nodeMark(node)) === false,
    };
  }
  const { passed, refused } = await returnToService(attempt, nodes, {
    grounds: 'returned',
    gpusOf,
    claims,
    recordOf: freshRecords,
  });
  const returned = await confirmEdits(attempt, passed, (node) => !isCordoned(node));
  await amendFaults(attempt, returned.map(nameOf), (_, until) => ({ until, outcome: 'returned' }));
  const summary = `${returned.length} of ${plural(nodes.length, 'node')} ${attempt.dryRun ? 'would be' : 'are'} in service`;
  if (refused.size === 0) return { summary, returnedNodes: returned.length };
  const causes = [...refused.values()].slice(0, 5).map(describeRefusal);
  const message = [`Cannot return ${few(refused.keys())}`, ...causes, testFailure, summary].filter(Boolean).join('. ');
  throw new Failure('Unhealthy', 'GateRefused', message);
});
