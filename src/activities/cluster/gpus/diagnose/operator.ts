// What NVIDIA's GPU Operator shows of its own work on a node. Pure.
import { parseSelector, satisfies } from '../../../../contracts/selectors.js';
import { few } from '../../../../contracts/text.js';
import {
  type DaemonSet,
  fullName,
  isPodReady,
  nameOf,
  type Node,
  type Pod,
  Pods,
  statusesOf,
} from '../../../../kube/objects.js';
import { podTime } from '../../../ops/cluster-time.js';
import { explainPod, MOST_RESTARTS } from '../../../ops/pod-problem.js';
import { findNeighbourWork, UPGRADE } from '../../nodes/neighbours.js';
import { NO_SIGNS } from '../../nodes/signs.js';
import { podsByNode } from '../../workloads/daemon-sets.js';
import type { Code, Diagnosis } from './causes.js';
import { INSTALL_MS } from './helpers.js';

/** No reboot or restart helps. */
const fault = { action: 'none' } as const;
const VALIDATOR = 'nvidia-operator-validator';

/** The pods of an NVIDIADriver have only the second label. */
export const OPERATOR_QUERIES = {
  ofPolicy: { kind: Pods, labelSelector: `app in (nvidia-driver-daemonset,${VALIDATOR})` },
  ofDrivers: { kind: Pods, labelSelector: 'app.kubernetes.io/component=nvidia-driver' },
};

const hasOperatorLabels = (labels: Record<string, string> | undefined) =>
  Object.values(OPERATOR_QUERIES).some(({ labelSelector }) => satisfies(labels, parseSelector(labelSelector)));

export const isOfOperator = ({ spec }: DaemonSet) => hasOperatorLabels(spec.template.metadata?.labels);
export const isOperatorPod = ({ metadata }: Pod) => hasOperatorLabels(metadata.labels);
export const isValidator = ({ metadata }: Pod) => metadata.labels?.app === VALIDATOR;

/** The labels by which the Operator has taken its pods off a node. */
export const pausedLabelsOf = ({ metadata }: Node) =>
  Object.entries(metadata.labels ?? {}).flatMap(([key, value]) =>
    key.startsWith('nvidia.com/gpu.deploy.') && value.includes('paused-for-') ? `${key}=${value}` : [],
  );

/** A driver runs for minutes between two crashes, and a reboot ends it with another reason. */
function whyFailing(pod: Pod): Pick<Diagnosis, 'evidence' | 'waitingHelps'> | undefined {
  if (isPodReady(pod) || pod.metadata.deletionTimestamp) return undefined;
  const statuses = statusesOf(pod);
  const crashed = statuses.find(({ ready, lastState }) => !ready && lastState?.terminated?.reason === 'Error');
  const problem = explainPod(pod, []);
  if (!crashed && problem?.cause !== 'Crashing' && problem?.cause !== 'ImagePull') return undefined;
  const detail = problem?.detail ?? `exit code ${crashed?.lastState?.terminated?.exitCode}`;
  const isFinal = Boolean(problem?.isFinal) || (crashed?.restartCount ?? 0) >= MOST_RESTARTS;
  return { evidence: `${fullName(pod.metadata)}: ${detail}`, waitingHelps: !isFinal };
}

/** Whether a driver's pod is still within the time that its start-up probe gives it. */
function isLoading(pod: Pod, now: number): boolean {
  if (isValidator(pod) || isPodReady(pod) || whyFailing(pod)?.waitingHelps === false) return false;
  const { name, startupProbe } = pod.spec?.containers.find((container) => container.startupProbe) ?? {};
  const { initialDelaySeconds = 0, periodSeconds = 0, failureThreshold = 0 } = startupProbe ?? {};
  const { running } = pod.status?.containerStatuses?.find((one) => one.name === name)?.state ?? {};
  const since = running ? podTime(pod, running.startedAt) : Date.parse(pod.metadata.creationTimestamp ?? '');
  return now < since + (initialDelaySeconds + periodSeconds * failureThreshold) * 1000;
}

const readyChangedAt = (pod: Pod) =>
  podTime(pod, pod.status?.conditions?.find(({ type }) => type === 'Ready')?.lastTransitionTime) ||
  Date.parse(pod.metadata.creationTimestamp ?? '');

/** These say more of a node than any state of the Operator. */
const OWN_CAUSES: readonly Code[] = [
  'NodeNotReady',
  'SecondPlugin',
  'UnhealthyDevices',
  'TaintedDevices',
  'TooFewGpus',
];

export class OperatorPods {
  private readonly drivers: Map<string, Pod>;
  private readonly validators: Map<string, Pod>;

  constructor(
    pods: readonly Pod[],
    private readonly now: number,
  ) {
    this.drivers = podsByNode(pods.filter((pod) => !isValidator(pod)));
    this.validators = podsByNode(pods.filter(isValidator));
  }

  isLoadingOn(node: Node): boolean {
    const driver = this.drivers.get(nameOf(node));
    return driver !== undefined && isLoading(driver, this.now);
  }

  /** A node's diagnosis, given the one that its plugin and its counts lead to. */
  diagnose(node: Node, own: Diagnosis | undefined): Diagnosis | undefined {
    if (own && OWN_CAUSES.includes(own.code)) return own;
    const driver = this.drivers.get(nameOf(node));
    const failing = driver && whyFailing(driver);
    if (node.metadata.labels?.[`${UPGRADE}-state`] === 'upgrade-failed') {
      const evidence = [`${UPGRADE}-state is upgrade-failed`, failing?.evidence].filter(Boolean).join('; ');
      return { code: 'DriverUpgradeFailed', evidence, waitingHelps: false, fault };
    }
    if (failing) return { code: 'DriverPodFailing', ...failing, fault };
    const isLoading = this.isLoadingOn(node);
    const paused = pausedLabelsOf(node);
    if (paused.length > 0) {
      const waitingHelps = isLoading || findNeighbourWork(node, NO_SIGNS) !== undefined;
      return { code: 'LabelsPaused', evidence: few(paused), waitingHelps, fault };
    }
    if (isLoading) return own && { ...own, waitingHelps: true };
    const ofValidator = this.diagnoseValidator(node, driver);
    return ofValidator?.waitingHelps ? (own ?? ofValidator) : (ofValidator ?? own);
  }

  private diagnoseValidator(node: Node, driver: Pod | undefined): Diagnosis | undefined {
    const pod = this.validators.get(nameOf(node));
    if (!pod || isPodReady(pod) || pod.metadata.deletionTimestamp) return undefined;
    // It also fails for a while after the driver has come, until the toolkit has.
    const since = Math.max(readyChangedAt(pod), driver ? readyChangedAt(driver) : 0);
    const evidence = `${fullName(pod.metadata)}: ${explainPod(pod, [])?.detail ?? 'its pod is not Ready'}`;
    return { code: 'ValidatorStuck', evidence, waitingHelps: this.now - since < INSTALL_MS, fault };
  }
}
