import { formatTaint } from '../../../contracts/taints.js';
import { few } from '../../../contracts/text.js';
import { byName, type DaemonSet, type Event, isPodReady, nameOf, type Node, type Pod } from '../../../kube/objects.js';
import { isControlledTaint, taintsBlockingDaemon } from '../../../kube/scheduling.js';
import type { PluginLog } from '../../cluster/gpus/diagnose/plugin-logs.js';
import { findSign } from '../../cluster/gpus/diagnose/signs.js';
import type { NodeModules } from '../../cluster/gpus/stack/components.js';
import { labelsOf } from '../../cluster/gpus/stack/driver-modules.js';
import type { StackSpec } from '../../cluster/gpus/stack/spec-schema.js';
import { podsByNode, podsOf, podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { indexEvents, isFresh } from '../../ops/events.js';
import { quote } from '../../ops/evidence.js';
import { explainPod } from '../../ops/pod-problem.js';
import type { Blocker } from '../../runtime/progress.js';

/** Why a component is not ready. */
export interface ComponentBlocker extends Blocker {
  /** Waiting will not help. */
  isFinal?: boolean;
  /** The pod whose log may say more. */
  readLog?: Pod | undefined;
}

export interface PodEvidence {
  pods: readonly Pod[];
  events: readonly Event[];
  /** Whether a pod is of the DaemonSet's current revision. */
  isCurrent: (pod: Pod) => boolean;
  /** Older events are no reason to give up. */
  freshSince: number;
  logOf: (pod: Pod) => PluginLog;
}

/** From the worst to the mildest. */
const SEVERITIES = ['final', 'passing', 'queued'] as const;

interface NodeProblem {
  severity: (typeof SEVERITIES)[number];
  detail: string;
}

const nodeProblem = (detail: string, isFinal = false): NodeProblem => ({
  detail,
  severity: isFinal ? 'final' : 'passing',
});

function explainMissingPod(daemonSet: DaemonSet, node: Node, events: Event[], freshSince: number): NodeProblem {
  const taints = taintsBlockingDaemon(podSpecOf(daemonSet), node);
  if (taints[0])
    return nodeProblem(
      `${formatTaint(taints[0])} keeps the pod off; add the taint to tolerations`,
      !taints.every(isControlledTaint),
    );
  const refusal = events.findLast(({ reason }) => reason === 'FailedCreate');
  if (!refusal?.message) return nodeProblem('its pod has not been created yet');
  const isFinal = isFresh(refusal, daemonSet, freshSince) && /PodSecurity|quota/.test(refusal.message);
  return nodeProblem(refusal.message.replace(/pods "[^"]*"/, 'its pod'), isFinal);
}

function explainUnreadyPod(pod: Pod, events: Event[], { freshSince, logOf }: PodEvidence): NodeProblem {
  const problem = explainPod(pod, events, { freshSince, log: logOf(pod) });
  if (!problem) return nodeProblem('its readiness probe has not passed');
  // NVIDIA's runtime hook says here why a container cannot start.
  const sign = findSign(problem.crash?.message ?? '');
  return sign ? nodeProblem(sign.evidence, true) : nodeProblem(problem.detail, problem.isFinal);
}

/** Why these nodes do not all run a Ready pod of the DaemonSet's current revision. It names those with the worst problem. */
export function checkDaemonSet(
  daemonSet: DaemonSet,
  nodes: readonly Node[],
  evidence: PodEvidence,
): ComponentBlocker | undefined {
  const { isCurrent, freshSince } = evidence;
  const pods = podsByNode(podsOf(daemonSet, evidence.pods));
  const eventsOf = indexEvents(evidence.events);
  const ownEvents = eventsOf(daemonSet);

  function problemOn(node: Node): NodeProblem | undefined {
    const pod = pods.get(nameOf(node));
    if (!pod) return explainMissingPod(daemonSet, node, ownEvents, freshSince);
    if (!isCurrent(pod)) return { severity: 'queued', detail: 'its old pod waits for its turn' };
    return isPodReady(pod) ? undefined : explainUnreadyPod(pod, eventsOf(pod), evidence);
  }

  const problems = byName(nodes).flatMap((node) => {
    const problem = problemOn(node);
    return problem ? { ...problem, name: nameOf(node) } : [];
  });
  const severity = SEVERITIES.find((one) => problems.some((problem) => problem.severity === one));
  const worst = problems.filter((problem) => problem.severity === severity);
  if (!worst[0]) return undefined;
  const names = few(worst.map(({ name }) => name));
  return {
    waitReason: 'Pods',
    waitingFor: `${nameOf(daemonSet)} on ${names} (${quote(worst[0].detail)})`,
    readLog: pods.get(worst[0].name),
    isFinal: severity === 'final',
  };
}

/** A Module has no conditions. KMM labels each node where it has loaded a driver, and that may still be the old one. */
export function checkModule(
  spec: StackSpec,
  nodes: readonly Node[],
  nodeModules: readonly NodeModules[],
): ComponentBlocker | undefined {
  const { name, namespace, driver } = spec;
  const { ready, loaded } = labelsOf(spec, driver?.module);
  const module = `${name}-${driver?.module ?? 'driver'}`;
  const isOld = ({ status }: NodeModules) => {
    const image = status?.modules?.find((one) => one.name === module && one.namespace === namespace)?.config
      ?.containerImage;
    return image !== undefined && !image.startsWith(`${driver?.image}:${driver?.version}-`);
  };
  const old = new Set(nodeModules.filter(isOld).map(nameOf));
  const hasDriver = ({ metadata: { name, labels = {} } }: Node) =>
    ready in labels && !old.has(name) && (labels[loaded] || driver?.version) === driver?.version;
  const lacking = nodes.filter((node) => !hasDriver(node)).map(nameOf);
  if (lacking.length === 0) return undefined;
  return {
    waitReason: 'Driver',
    waitingFor: `KMM to load the driver on ${few(lacking)} (see the logs of KMM's worker pods; each kernel needs an image)`,
  };
}
