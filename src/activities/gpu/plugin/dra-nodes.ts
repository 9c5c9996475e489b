// The part of a wait for GPUs that concerns the nodes of a DRA driver.
import {
  controllerOf,
  type DaemonSet,
  isPodRunning,
  nameOf,
  type Node,
  type Pod,
  Pods,
  uidOf,
} from '../../../kube/objects.js';
import { nodeNameOf } from '../../../kube/scheduling.js';
import { diagnose, type Evidence } from '../../cluster/gpus/diagnose/diagnose.js';
import type { Sharing } from '../../cluster/gpus/sharing.js';
import { podQuery } from '../../cluster/workloads/daemon-sets.js';

/** With these, a node's other GPUs still work. */
const PARTIAL: readonly string[] = ['TaintedDevices', 'TooFewGpus'];

export function driverPodsQuery(drivers: readonly DaemonSet[] = []) {
  const [first, ...others] = drivers;
  if (others.length === 0) return first && podQuery(first);
  const uids = drivers.map(uidOf);
  return { kind: Pods, keep: (pod: Pod) => uids.includes(controllerOf(pod)?.uid ?? '') };
}

export function surveyDraNodes(
  {
    sharing,
    within,
    gpusPerNode,
  }: { sharing: Sharing; gpusPerNode: number; within?: ((node: Node) => boolean) | undefined },
  evidence: Evidence,
) {
  const { draOn } = evidence;
  const served = evidence.nodes.filter((node) => draOn(node)?.vendor === sharing.vendor && (within?.(node) ?? true));
  const known = served.filter((node) => draOn(node)?.isKnown);
  const verdicts =
    served.length > 0 ? diagnose({ ...evidence, nodes: known.length > 0 ? known : served, gpusPerNode }) : [];
  const rows = verdicts.map((verdict) => {
    const gpus = draOn(verdict.node)?.usable ?? 0;
    const works = !verdict.diagnosis || PARTIAL.includes(verdict.diagnosis.code);
    return { verdict, name: nameOf(verdict.node), gpus, isDone: works && gpus >= gpusPerNode };
  });
  const lacking = rows.filter(({ isDone }) => !isDone);
  const names = new Set<string | undefined>(lacking.map(({ name }) => name));
  return {
    done: rows.filter(({ isDone }) => isDone).map(({ name, gpus }) => ({ name, gpus })),
    knownNodes: known,
    lacking: lacking.map(({ verdict }) => verdict),
    readLogs: evidence.pods.filter((pod) => names.has(nodeNameOf(pod)) && !isPodRunning(pod)),
  };
}
