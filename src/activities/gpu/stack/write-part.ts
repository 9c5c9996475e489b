import { Failure } from '../../../contracts/failures.js';
import { formatObject } from '../../../contracts/report.js';
import { canonical } from '../../../contracts/text.js';
import { type DaemonSet, DaemonSets, type KubeObject, type Node } from '../../../kube/objects.js';
import { type Part, STACK_LABEL } from '../../cluster/gpus/stack/components.js';
import type { Attempt } from '../../ops/activity.js';
import { converge, preview } from '../../ops/converge.js';
import { wasWrittenByUs } from '../../ops/ownership.js';
import { subjectOf } from '../../runtime/change-log.js';
import { guardUpgrade } from '../plugin/upgrade.js';
import type { ToolkitLock } from './toolkit-lock.js';

const RESTARTED_AT = 'kubectl.kubernetes.io/restartedAt';

/** "kubectl rollout restart" is no drift. Undoing it would roll the pods a second time. */
function keepRestart(desired: DaemonSet, live: DaemonSet): DaemonSet {
  const restartedAt = live.spec.template.metadata?.annotations?.[RESTARTED_AT];
  const kept = structuredClone(desired);
  const metadata = (kept.spec.template.metadata ??= {});
  if (restartedAt) metadata.annotations = { ...metadata.annotations, [RESTARTED_AT]: restartedAt };
  return kept;
}

function requireOurs({ kind, object }: Part, live: KubeObject): void {
  const holder = live.metadata.labels?.[STACK_LABEL];
  if (holder ? holder === object.metadata.labels?.[STACK_LABEL] : wasWrittenByUs(live)) return;
  const message = `${formatObject(subjectOf(kind, live))} exists, and does not belong to this stack. Remove it, or choose another name`;
  throw new Failure('Conflict', 'NameTaken', message);
}

/** Makes one object of a config as wanted. `nodes` are the config's, for the record of a plugin's upgrade. */
export function writePart(
  attempt: Attempt,
  part: Part,
  nodes: readonly Node[],
  lock: ToolkitLock,
): Promise<KubeObject> {
  const { kind, component, object } = part;
  return attempt.writer.retryConflicts(async () => {
    const live = await attempt.kube.find(kind, object.metadata);
    if (live) requireOurs(part, live);
    if (kind !== DaemonSets) return converge(attempt, kind, object, live);

    const liveSet = live as DaemonSet | undefined;
    const desired = liveSet ? keepRestart(object as DaemonSet, liveSet) : (object as DaemonSet);
    if (component !== 'device-plugin' && component !== 'toolkit')
      return converge(attempt, DaemonSets, desired, liveSet);
    // Only with the server's defaults filled in can two templates be compared.
    const { spec } = liveSet ? await preview(attempt, DaemonSets, desired, liveSet) : desired;
    if (component === 'toolkit') {
      // A new template makes the controller restart each node's containerd in turn.
      if (liveSet && canonical(spec.template) !== canonical(liveSet.spec.template)) await lock.take();
      return converge(attempt, DaemonSets, desired, liveSet);
    }
    return converge(attempt, DaemonSets, guardUpgrade({ metadata: desired.metadata, spec }, liveSet, nodes), liveSet);
  });
}
