import { Failure } from '../../../contracts/failures.js';
import { few } from '../../../contracts/text.js';
import { DaemonSets, fullNameOf, isCordoned, isFinished, Nodes, type Pod } from '../../../kube/objects.js';
import { Attempt } from '../../ops/activity.js';
import { classifier, type DrainRules, objectionTo, podsOn } from './drain-plan.js';
import { describeToleration } from './latecomers.js';

async function classifyPods({ kube }: Attempt, names: string[], settings: DrainRules) {
  const [pods, daemonSets] = await Promise.all([kube.list(podsOn(names)), kube.list({ kind: DaemonSets })]);
  const workloads = await settings.reader?.withReplicas(pods);
  return { pods, fateOf: classifier(settings, { daemonSets, workloads, now: kube.now() }) };
}

/** Reads the nodes' pods from the server, and refuses if any forbids the drain. Returns those that must go. */
export async function surveyDrain(attempt: Attempt, names: string[], settings: DrainRules): Promise<Pod[]> {
  const { pods, fateOf } = await classifyPods(attempt, names, settings);
  const objection = objectionTo(pods, fateOf);
  if (objection) throw objection;
  return pods.filter((pod) => fateOf(pod) === 'evict');
}

/** The pods that have come to a node since its drain, and that are no jobs. */
export async function findArrivals(attempt: Attempt, name: string, settings: DrainRules) {
  const { pods, fateOf } = await classifyPods(attempt, [name], settings);
  const isArrival = (pod: Pod) =>
    !['leave', 'await'].includes(fateOf(pod)) && !isFinished(pod) && !describeToleration(pod);
  return { arrived: pods.filter(isArrival), fateOf };
}

const afterDrain = (reason: string, what: string) =>
  new Failure('Conflict', reason, `Someone ${what} after its drain. Find out who, then run again`);

export const podsArrived = (name: string, pods: Pod[]) =>
  afterDrain('PodsArrived', `put ${few(pods.map(fullNameOf))} on ${name}`);

/** For a later step that would end whatever runs on a drained node. */
export async function requireDrained(attempt: Attempt, name: string, settings: DrainRules): Promise<void> {
  const { arrived } = await findArrivals(attempt, name, settings);
  const node = await attempt.kube.find(Nodes, { name });
  if (node && !isCordoned(node)) throw afterDrain('Uncordoned', `uncordoned ${name}`);
  if (node && arrived.length > 0) throw podsArrived(name, arrived);
}
