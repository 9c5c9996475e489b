// Gives nodes back after a test.
import { inParallel } from '../../common/async.js';
import { plural } from '../../contracts/text.js';
import { nameOf, type Node, Nodes } from '../../kube/objects.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { returnToService } from '../cluster/nodes/gate.js';
import { type AcceptanceRecord, type StateChange, stateOf, writeState } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { ACCEPTANCE, recordIn, testInput } from './groups.js';

type Change = (record: AcceptanceRecord, node: Node) => AcceptanceRecord;

/** Lifts the test's own cordons, unless the new record has a rejection. A node that a maintenance holds stays its own. */
export async function letGo(attempt: Attempt, names: readonly string[], change: Change): Promise<void> {
  const claims = new NodeClaims(attempt);
  const nodes: Node[] = [];
  // Only a single object says who last wrote its cordon.
  await inParallel(names, async (name) => {
    const node = await attempt.kube.find(Nodes, { name });
    if (node) nodes.push(node);
  });
  function recordOf(node: Node): StateChange {
    const { acceptance } = stateOf(node);
    if (!acceptance?.isTesting || acceptance.run !== attempt.run.mark) return {};
    return { acceptance: { ...change(acceptance, node), isTesting: undefined } };
  }
  const isOwn = (node: Node) => (stateOf(node).claim?.reason ?? ACCEPTANCE) === ACCEPTANCE;
  const isRejected = (node: Node) => Boolean((recordOf(node).acceptance ?? stateOf(node).acceptance)?.rejection);
  const own = nodes.filter(isOwn);
  const returning = own.filter((node) => !isRejected(node));
  const { passed } = await returnToService(attempt, returning, { grounds: 'cancelled', recordOf, claims });
  await claims.release(passed, { recordOf });
  await claims.release(own.filter(isRejected), { recordOf, forSuccessor: true });
  const ofCaller = nodes.filter((node) => !isOwn(node));
  await writeState(attempt, ofCaller, recordOf);
}

/** Clean-up after a cancel or a failure. */
export const endAcceptance = defineActivity(testInput, async (attempt, { id }) => {
  const nodes = await attempt.kube.list({ kind: Nodes, keep: (node) => Boolean(recordIn(node, id)?.isTesting) });
  await letGo(attempt, nodes.map(nameOf), (record) => record);
  return { summary: `Gave ${plural(nodes.length, 'node')} back, with no verdict` };
});
