// The steps that a repair adds to a node's maintenance.
import { z } from 'zod';
import { Failure } from '../../contracts/failures.js';
import { fullName, isNodeReady, Nodes, type Pod, Pods, uidOf } from '../../kube/objects.js';
import { LOG_TRIES, type NodeHealth, surveyHealth } from '../cluster/gpus/health/survey.js';
import { findHolders } from '../cluster/gpus/holders.js';
import {
  amendRecord,
  isDoneBy,
  ownRecordOf,
  requireHeld,
  requireNode,
  stepInput,
  type StepInput,
  stepOptions,
} from '../cluster/nodes/maintenance-step.js';
import { currentRepairRecord, writeState } from '../cluster/nodes/state.js';
import { type Attempt, defineActivity } from '../ops/activity.js';
import { waitUntil } from '../runtime/wait.js';
import { needOf, recentAttempts } from './plan.js';

async function examine(attempt: Attempt, { node, faultRules }: StepInput) {
  const [health] = await surveyHealth(attempt, { ...faultRules, nodes: [node] }, { logRounds: LOG_TRIES });
  const need = health && needOf(health);
  return { health, action: need?.action ?? 'none', evidence: need?.evidence ?? 'The node shows no fault now' };
}

/** The node may have waited long for its run. */
export const checkFault = defineActivity(stepInput, async (attempt, options) => {
  const node = await attempt.kube.find(Nodes, { name: options.node });
  if (!node || currentRepairRecord(node).handedOver)
    return {
      action: 'none' as const,
      gpus: 0,
      canTest: false,
      isUnused: false,
      summary: 'The node will not be repaired',
    };
  const { health, action, evidence } = await examine(attempt, options);
  const gpus = health?.wantedShares ?? 0;
  const { gpus: held } = await findHolders(attempt, { fieldSelector: `spec.nodeName=${options.node}` });
  // A node that is down, or whose plugin is, shows no fault of a GPU. It has not recovered either.
  const isInDoubt = action === 'none' && (!isNodeReady(node) || (health?.shares ?? 0) < gpus);
  // The next step tells of a repair that has ended since a reset of its parent.
  const isDone = action === 'none' && isDoneBy(node, options.series);
  return {
    action: isInDoubt || isDone ? 'proof' : action,
    gpus,
    canTest: held < gpus,
    isUnused: held === 0,
    summary: evidence,
  };
});

async function countAttempt(attempt: Attempt, { node }: NodeHealth, series: string, action: string): Promise<void> {
  const now = attempt.kube.now();
  await writeState(attempt, [node], (live) => {
    const record = currentRepairRecord(live);
    if (record.attempts.some((one) => one.series === series)) return {};
    const attempts = [...recentAttempts(record, now), { series, action, at: new Date(now).toISOString() }];
    return { repair: { ...record, attempts } };
  });
}

/** The last look before the action. A fault that has gone may only be hidden by a new plugin, so the proof still follows. */
export const confirmFault = defineActivity(stepInput, async (attempt, options) => {
  const { node: name, series, repair } = options;
  // The run was reset in the middle of its action, which knows how far it has come.
  const { hasBegun, bootId, taskRunId } = ownRecordOf(attempt, await requireNode(attempt, name));
  const awaitsPerson = Boolean(options.action.manual) && !repair?.keepsPods;
  if (hasBegun)
    return { acts: Boolean(bootId ?? taskRunId) || awaitsPerson, pod: undefined, summary: 'The action has begun' };

  const { health, action, evidence } = await examine(attempt, options);
  if (!health || action === 'none' || action === 'proof') return { acts: false, pod: undefined, summary: evidence };
  const isSpared = action === 'reboot' && options.isCritical && options.sparesCritical;
  if (action === 'person' || isSpared || (repair?.keepsPods && action !== 'restartPlugin'))
    throw new Failure('Conflict', 'FaultChanged', `${name} now has a worse fault: ${evidence}`);
  await countAttempt(attempt, health, series, action);
  const { pod } = health;
  const toRestart = pod && action === 'restartPlugin';
  const address = toRestart
    ? { namespace: pod.metadata.namespace ?? '', name: pod.metadata.name, uid: uidOf(pod) }
    : undefined;
  return { acts: true, pod: address, summary: evidence };
});

export const restartPlugin = defineActivity(
  z.strictObject({ ...stepOptions, pod: z.strictObject({ namespace: z.string(), name: z.string(), uid: z.string() }) }),
  async (attempt, { node: name, pod: metadata }) => {
    const node = await requireHeld(attempt, await requireNode(attempt, name));
    await amendRecord(attempt, node, { hasBegun: true });
    const query = {
      kind: Pods,
      namespace: metadata.namespace,
      fieldSelector: `metadata.name=${metadata.name}`,
      keep: (pod: Pod) => uidOf(pod) === metadata.uid,
    };
    const running = (await attempt.kube.list(query)).filter((pod) => !pod.metadata.deletionTimestamp);
    await attempt.writer.delete(Pods, running, { detail: 'restarted, so that it advertises its GPUs again' });
    await waitUntil(attempt, { pods: query }, ({ pods }) =>
      pods.length > 0 ? { waitReason: 'Deletion', waitingFor: `${fullName(metadata)} to stop` } : { done: undefined },
    );
    return { summary: `Restarted ${fullName(metadata)}` };
  },
);
