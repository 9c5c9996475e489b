// Leads the GPU Operator's own driver upgrade through one drained node. Pure.
import { Failure } from '../../../contracts/failures.js';
import { few } from '../../../contracts/text.js';
import { isPodReady, nameOf, type Node, uidOf } from '../../../kube/objects.js';
import { CAUSES } from '../../cluster/gpus/diagnose/causes.js';
import { isOperatorPod, isValidator, OperatorPods } from '../../cluster/gpus/diagnose/operator.js';
import { MARKED } from '../../cluster/nodes/keep-off.js';
import { STAYS_CORDONED, UPGRADE } from '../../cluster/nodes/neighbours.js';
import { stateOf } from '../../cluster/nodes/state.js';
import type { Facts, Move, Protocol } from './protocol.js';

const STATE = `${UPGRADE}-state`;
/** The Operator looks every two minutes, and when a node's skip label changes. */
const NUDGE_MS = 5000;

const upgradeStateOf = ({ metadata }: Node) => metadata.labels?.[STATE] ?? '';

export const hasPendingUpgrade = (node: Node) => !['upgrade-done', ''].includes(upgradeStateOf(node));

export const isServed = (node: Node) =>
  upgradeStateOf(node) !== '' || node.metadata.annotations?.[`${UPGRADE}-enabled`] === 'true';

function check(nodes: readonly Node[]): void {
  const others = nodes.filter((node) => !isServed(node)).map(nameOf);
  if (others.length === 0) return;
  const message = `The GPU Operator does not upgrade the driver of ${few(others)}. Leave those nodes out, or turn driver.upgradePolicy.autoUpgrade on`;
  throw new Failure('Unsupported', 'NoController', message);
}

function plan({ node, pods, request, now }: Facts): Move {
  const [name, state] = [nameOf(node), upgradeStateOf(node)];
  const hold = stateOf(node).driverHold;
  const own = pods.filter((pod) => isOperatorPod(pod) && !pod.metadata.deletionTimestamp);
  const [driver, validator] = [own.find((pod) => !isValidator(pod)), own.find(isValidator)];
  if (!request && hasPendingUpgrade(node)) {
    // Without the annotation, the Operator would uncordon the node. Nothing but this label resets a failure.
    const marks = {
      labels: { [STATE]: 'upgrade-required' },
      annotations: { [STAYS_CORDONED]: 'true' },
    };
    const detail = 'let the GPU Operator upgrade the driver';
    return { do: 'ask', detail, marks, oldPod: driver, state: { driverHold: { ...hold, isLifted: true } } };
  }

  // The Operator also calls a node done whose validator has never passed.
  const isDone = state === 'upgrade-done';
  if (isDone && [driver, validator].every((pod) => pod && isPodReady(pod)))
    return {
      do: 'finish',
      summary: `The GPU Operator has upgraded the driver of ${name}`,
      state: { driverHold: { ...hold, isLifted: undefined } },
    };

  // The old pods' faults may be what this upgrade fixes.
  const isNew = isDone || state === 'upgrade-failed' || (driver !== undefined && uidOf(driver) !== request?.oldPod);
  const diagnosis = new OperatorPods(own, now).diagnose(node, undefined);
  if (isNew && diagnosis && !diagnosis.waitingHelps && diagnosis.code !== 'LabelsPaused') {
    const message = `On ${name}, ${CAUSES[diagnosis.code].cause} (${diagnosis.evidence}). Fix the cause, or go back to the old version. Then retry`;
    return { do: 'fail', failure: new Failure('Unhealthy', diagnosis.code, message) };
  }
  const what = isDone ? "the GPU Operator's driver and validator to be Ready" : `the GPU Operator's upgrade (${state})`;
  const wait = {
    waitReason: 'Driver',
    waitingFor: `${what} on ${name}${diagnosis ? `: ${diagnosis.evidence}` : ''}`,
    advice: "Read the logs of the GPU Operator, and of its driver's pod on the node",
    recheckMs: NUDGE_MS,
  } as const;
  const nudge = request && !isDone ? { [MARKED]: Math.floor(now / NUDGE_MS) % 2 === 0 ? null : 'false' } : undefined;
  return { do: 'wait', wait, nudge };
}

export const GPU_OPERATOR_DRIVER: Protocol = {
  check,
  isNeeded: hasPendingUpgrade,
  whyNotNeeded: 'has no pending upgrade of the GPU Operator',
  plan,
};
