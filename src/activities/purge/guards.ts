import { Failure } from '../../contracts/failures.js';
import { few, plural } from '../../contracts/text.js';
import { isNodeReady, type Node } from '../../kube/objects.js';
import type { Member } from '../cluster/control-plane/etcd.js';
import { isControlPlane, isWorker } from '../cluster/nodes/roles.js';

export const unsafe = (reason: string, message: string) => new Failure('Unsafe', reason, message);

export interface Minimums {
  node: string;
  minReadyControlPlaneNodes: number;
  minReadyWorkers: number;
}

/** Refuses a purge that leaves too little. `others` is every node but the one to purge. */
export function guardMinimums(
  { node, minReadyControlPlaneNodes, minReadyWorkers }: Minimums,
  wasControlPlane: boolean,
  others: readonly Node[],
): void {
  const controlPlane = others.filter(isControlPlane);
  if (wasControlPlane && controlPlane.length === 0)
    throw unsafe('LastControlPlaneNode', `${node} is the last control-plane node`);
  const tooFew = (ready: Node[], noun: string, minimum: number, option: string) =>
    unsafe(
      'BelowMinimum',
      `Without ${node} there would be ${plural(ready.length, `ready ${noun}`)}, and ${option} is ${minimum}. Add a node, or lower ${option}`,
    );

  const readyControlPlane = controlPlane.filter(isNodeReady);
  if (wasControlPlane && readyControlPlane.length < minReadyControlPlaneNodes) {
    throw tooFew(readyControlPlane, 'control-plane node', minReadyControlPlaneNodes, 'minReadyControlPlaneNodes');
  }
  const readyWorkers = others.filter((other) => isWorker(other) && isNodeReady(other) && !other.spec?.unschedulable);
  if (readyWorkers.length < minReadyWorkers) throw tooFew(readyWorkers, 'worker', minReadyWorkers, 'minReadyWorkers');
}

/** The removal needs a quorum to be agreed, and the members that remain need one of their own. */
export function guardQuorum(members: readonly Member[], leaving: Member): void {
  const hasQuorum = (voters: Member[]) => voters.filter(({ isHealthy }) => isHealthy).length > voters.length / 2;
  const voters = members.filter(({ isLearner }) => !isLearner);
  const remaining = voters.filter((member) => member !== leaving);
  if (hasQuorum(voters) && hasQuorum(remaining)) return;
  const down = few(remaining.filter(({ isHealthy }) => !isHealthy).map(({ name, id }) => name || id));
  const next = down ? `Bring back or purge ${down} first` : 'Add a member first';
  const healthy = remaining.filter(({ isHealthy }) => isHealthy).length;
  throw unsafe(
    'EtcdQuorum',
    `Removing ${leaving.name || leaving.id} would leave etcd ${healthy} healthy of ${plural(remaining.length, 'voting member')}, with no quorum now or after. ${next}`,
  );
}
