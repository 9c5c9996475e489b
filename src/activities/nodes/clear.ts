import { clearOptions } from '../../contracts/drain.js';
import { toMs } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { few, plural } from '../../contracts/text.js';
import { controllerOf, fullName, fullNameOf, type Node, type Pod, Pods } from '../../kube/objects.js';
import { chooseNodes } from '../cluster/nodes/choose-nodes.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { findSignOfLife } from '../cluster/nodes/liveness.js';
import { planTaints } from '../cluster/nodes/taint-plan.js';
import { podsOn } from '../cluster/workloads/drain-plan.js';
import { type Attempt, defineActivity, inputOf } from '../ops/activity.js';
import { readUnderLock } from '../ops/lock.js';
import { subjectOf } from '../runtime/change-log.js';
import { waitUntil } from '../runtime/wait.js';

const OUT_OF_SERVICE = { key: 'node.kubernetes.io/out-of-service', value: 'nodeshutdown', effect: 'NoExecute' };
const SHUTDOWN = 'node.cloudprovider.kubernetes.io/shutdown';
const FORCE = { gracePeriodSeconds: 0, detail: 'force-deleted from a dead node' };
/** A pod is waited for only if it becomes stuck this long before the deadline. */
const MARGIN_MS = 5000;

async function requireDead({ kube }: Attempt, name: string): Promise<Node> {
  const [node] = (await chooseNodes(kube, { nodes: [name] })) as [Node];
  const sign = await findSignOfLife(kube, node);
  if (!sign) return node;
  throw new Failure('Unsafe', 'NodeAlive', `${name} is alive (${sign}), so its pods may still run. Drain it instead`);
}

const planTaint = (node: Node) =>
  node.spec?.taints?.some(({ key }) => key === OUT_OF_SERVICE.key)
    ? undefined
    : planTaints(node, { add: [OUT_OF_SERVICE] });

/** Forcing has done all it can for such a pod. */
const isHeld = ({ metadata }: Pod) => metadata.deletionGracePeriodSeconds === 0 && Boolean(metadata.finalizers?.length);

/** If the machine is only cut off, such a pod still runs, and its replacement would be a second writer. */
function hasState({ metadata, spec }: Pod): boolean {
  const hasIdentity =
    controllerOf({ metadata })?.kind.endsWith('StatefulSet') === true || Boolean(spec?.hostname && spec.subdomain);
  return hasIdentity || Boolean(spec?.volumes?.some((volume) => volume.persistentVolumeClaim ?? volume.ephemeral));
}

/** A person or the cloud provider has said so. */
const isKnownOff = ({ spec }: Node) =>
  spec?.taints?.some(({ key }) => [OUT_OF_SERVICE.key, SHUTDOWN].includes(key)) ?? false;

function conclude(attempt: Attempt, name: string, left: Pod[], isSpared: (pod: Pod) => boolean) {
  const spared = left.filter(isSpared).map(fullNameOf);
  const advice = 'When the machine is off, run clearNode with poweredOff';
  const attention =
    spared.length > 0 ? [`${few(spared)} may still run on ${name}, with a volume or a stable identity. ${advice}`] : [];
  for (const sentence of attention) attempt.report.warn(sentence);
  const held = left.filter((pod) => pod.metadata.finalizers?.length && !isSpared(pod));
  for (const pod of left) {
    const detail = held.includes(pod)
      ? `held by the finalizers ${few(pod.metadata.finalizers ?? [])}`
      : isSpared(pod)
        ? 'it has a volume or a stable identity'
        : 'its grace period has not ended';
    attempt.writer.retract(subjectOf(Pods, pod), detail);
  }
  const finalizers = held.map(({ metadata }) => ({ pod: fullName(metadata), finalizers: metadata.finalizers ?? [] }));
  if (held.length > 0)
    attempt.report.warn(
      `Finalizers block the deletion of ${few(finalizers.map(({ pod }) => pod))}. Their controllers must remove the finalizers`,
    );
  const summary = `Cleared ${plural(attempt.report.settle().counts.deleted, 'pod')} from ${name}${left.length > 0 ? `; ${left.length} left` : ''}`;
  return { summary, attention, finalizers: finalizers.slice(0, MOST_LISTED) };
}

export const clearNode = defineActivity(
  inputOf(clearOptions),
  async (attempt, { node: name, poweredOff, stuckFor }) => {
    const query = { ...podsOn([name]), keep: ({ metadata }: Pod) => metadata.deletionTimestamp !== undefined };
    // Nothing runs on a machine that is off, so there is no grace to wait out.
    const stuckInMs = ({ metadata }: Pod) =>
      poweredOff ? 0 : Date.parse(metadata.deletionTimestamp ?? '') + toMs(stuckFor) - attempt.kube.now();
    let isOff = Boolean(poweredOff);
    const isSpared = (pod: Pod) => !isOff && hasState(pod);
    const isInReach = (pod: Pod) =>
      !isHeld(pod) && !isSpared(pod) && stuckInMs(pod) < Math.max(1, attempt.deadline.remainingMs - MARGIN_MS);

    async function survey() {
      const node = await requireDead(attempt, name);
      isOff = Boolean(poweredOff) || isKnownOff(node);
      return { node, listed: await attempt.kube.list(query) };
    }
    const { node, listed } = await readUnderLock(
      attempt,
      'clear',
      survey,
      (found) => found.listed.some(isInReach) || Boolean(poweredOff && planTaint(found.node)),
    );
    if (poweredOff) {
      await editNodes(attempt, [node], planTaint);
      attempt.report.warn(
        `Remove the taint ${OUT_OF_SERVICE.key} from ${name} after the machine has been power-cycled. Nothing removes it automatically`,
      );
    }
    if (attempt.dryRun) {
      await attempt.writer.delete(Pods, listed.filter(isInReach), FORCE);
      const staying = listed.filter((pod) => !isInReach(pod) || pod.metadata.finalizers?.length);
      return conclude(attempt, name, staying, isSpared);
    }

    const forced = new Set<string | undefined>();
    const left = await waitUntil(attempt, { pods: query }, async ({ pods }) => {
      const open = pods.filter(isInReach);
      const stuck = open.filter((pod) => stuckInMs(pod) <= 0 && !forced.has(pod.metadata.uid));
      if (stuck.length > 0) {
        await readUnderLock(attempt, 'clear', () => requireDead(attempt, name));
        await attempt.writer.delete(Pods, stuck, FORCE);
        for (const { metadata } of stuck) forced.add(metadata.uid);
      }
      const names = few(open.map(fullNameOf));
      return open.length > 0
        ? { waitReason: 'Confirmation', waitingFor: `${names} to be stuck for ${stuckFor}`, recheckMs: 500 }
        : { done: pods };
    });
    return conclude(attempt, name, left, isSpared);
  },
);
