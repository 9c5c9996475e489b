import { Failure } from '../../../contracts/failures.js';
import { isNodeReady, nameOf, type Node, Nodes } from '../../../kube/objects.js';
import type { Attempt } from '../../ops/activity.js';
import { NodeClaims } from '../nodes/claims.js';
import { isServer } from '../nodes/roles.js';
import { isInManualWork } from '../nodes/state.js';

/**
 * A wait for a person holds no lock, and its server looks healthy until the person turns it off. This fails and does not
 * wait, because that maintenance needs the caller's lock to end.
 */
export async function requireNoServerInManualWork(attempt: Attempt, work: string): Promise<void> {
  const keep = (node: Node) => isServer(node) && isNodeReady(node) && isInManualWork(node);
  const held = await new NodeClaims(attempt).findHeld(await attempt.kube.list({ kind: Nodes, keep }));
  if (!held) return;
  const message = `Cannot ${work} while a person works on ${nameOf(held.node)}: ${held.holder}. Run this again afterwards`;
  throw new Failure('Conflict', 'NodeClaimed', message);
}
