import { type ContainerStatus, type Event, type Pod, statusesOf } from '../../kube/objects.js';
import { indexEvents, isFresh } from './events.js';
import { pickEvidence, quote } from './evidence.js';

const FINAL_PULL_ERROR =
  /not ?found|manifest unknown|unauthorized|denied|forbidden|\b40[134]\b|invalid reference|no match for platform/i;
/** The kubelet repeats these at each try, and they stop nothing. */
const HARMLESS = /^(MissingClusterDNS|DNSConfigForming|FailedToRetrieveImagePullSecret)$/;
/** In the words of containerd, CRI-O and cri-dockerd. */
const NO_HANDLER = /no runtime for .* is configured|failed to find runtime handler|RuntimeHandler .* not supported/i;
/** A container gets this many restarts to recover by itself. */
export const MOST_RESTARTS = 2;

export type PodCause =
  | 'Terminating'
  | 'Unschedulable'
  | 'ImagePull'
  | 'InitContainer'
  | 'RuntimeHandler'
  | 'HostPath'
  | 'ContainerRefused'
  | 'Warning'
  | 'Starting'
  | 'Crashing';

/** Why a pod is not running. */
export interface PodProblem {
  cause: PodCause;
  /** The line that carries the cause. That of a crash can quote the container's output. */
  detail: string;
  /** Waiting will not help. */
  isFinal: boolean;
  /** How the container last ended, for a crash. */
  crash?: NonNullable<ContainerStatus['state']>['terminated'];
}

export interface PodContext {
  /** The container to explain. By default it is the first that is not running. */
  container?: ContainerStatus | undefined;
  /** Events from before this time are no reason to give up. */
  freshSince?: number | undefined;
  /** The log of the container that `containerToRead` names. */
  log?: string | null | undefined;
}

const problem = (cause: PodCause, detail: string, isFinal = false): PodProblem => ({
  cause,
  detail: quote(detail),
  isFinal,
});

function findWaiting(pod: Pod, reason: RegExp) {
  return statusesOf(pod)
    .map(({ state }) => state?.waiting)
    .find((state) => reason.test(state?.reason ?? ''));
}

function explainPull(pod: Pod, events: readonly Event[]): PodProblem | undefined {
  const waiting = findWaiting(pod, /Image/);
  if (!waiting) return undefined;
  const failure = events.findLast(({ message }) => message?.startsWith('Failed to pull'))?.message;
  const detail = failure ?? waiting.message ?? waiting.reason ?? '';
  return problem(
    'ImagePull',
    detail,
    /InvalidImageName|NeverPull/.test(waiting.reason ?? '') || FINAL_PULL_ERROR.test(detail),
  );
}

/** The scheduler's whole message. */
export function whyUnschedulable(pod: Pod): string | undefined {
  return pod.status?.conditions?.find(({ type, status }) => type === 'PodScheduled' && status === 'False')?.message;
}

/** The init container that holds the pod up. After a reboot they all run again. */
function blockingInit({ spec, status }: Pod): ContainerStatus | undefined {
  const isSidecar = (name: string) =>
    spec?.initContainers?.some((one) => one.name === name && one.restartPolicy === 'Always');
  const init = status?.initContainerStatuses?.find(({ name, state, started }) =>
    isSidecar(name) ? !started : state?.terminated?.exitCode !== 0,
  );
  return init && (init.state?.running ?? init.state?.terminated ?? init.lastState?.terminated) ? init : undefined;
}

/** The container whose log may say why a pod is not running. */
export function containerToRead(pod: Pod, main?: ContainerStatus): ContainerStatus | undefined {
  return (main?.state?.running ? undefined : blockingInit(pod)) ?? main;
}

function explainInit({ name, state, lastState }: ContainerStatus, log: PodContext['log']): PodProblem {
  const crash = state?.running ? undefined : (state?.terminated ?? lastState?.terminated);
  const evidence = pickEvidence(crash?.message) ?? pickEvidence(log ?? undefined);
  const what = `init container ${name} ${crash?.exitCode ? 'fails' : 'has not finished'}`;
  return problem('InitContainer', evidence ? `${what}: ${evidence}` : what);
}

/** For a pod whose container has not started. */
function explainPending(pod: Pod, events: readonly Event[], freshSince: number | undefined): PodProblem {
  const refusal = whyUnschedulable(pod);
  if (refusal) return problem('Unschedulable', refusal);

  // A pull begins only once the sandbox stands, so it outdates the warnings about the sandbox and the volumes.
  const pull = events.findLast(({ reason }) => reason === 'Pulling' || reason === 'Pulled');
  const warning = events.findLast(({ type, reason = '' }) => type === 'Warning' && !HARMLESS.test(reason));
  const { message = 'its pod is pending' } = warning ?? {};
  if (pull?.reason === 'Pulled' && warning?.reason === 'Failed' && !/pull/i.test(message))
    return problem('ContainerRefused', message);
  if (pull || !warning) return problem('Starting', pull?.message ?? 'its pod is pending');
  if (NO_HANDLER.test(message)) return problem('RuntimeHandler', message, isFresh(warning, pod, freshSince));
  if (/hostPath type check failed/i.test(message))
    return problem('HostPath', message, isFresh(warning, pod, freshSince));
  return problem('Warning', message);
}

/** The one account of why a pod is not running. Nothing if it runs, or if it is a task that has ended. */
export function explainPod(pod: Pod, allEvents: readonly Event[], context: PodContext = {}): PodProblem | undefined {
  if (pod.metadata.deletionTimestamp) return problem('Terminating', 'its pod is terminating');
  const events = indexEvents(allEvents)(pod);
  const pull = explainPull(pod, events);
  if (pull) return pull;

  const statuses = pod.status?.containerStatuses ?? [];
  const container = context.container ?? statuses.find(({ state }) => !state?.running) ?? statuses[0];
  if (container?.state?.running) return undefined;
  const refusal = findWaiting(pod, /^CreateContainer/)?.message;
  if (refusal) return problem('ContainerRefused', refusal);
  // The main container still shows how it ended before a reboot.
  const init = blockingInit(pod);
  if (init) return explainInit(init, context.log);

  const crash = container?.state?.terminated ?? container?.lastState?.terminated;
  if (!container || !crash) return explainPending(pod, events, context.freshSince);
  if (pod.spec?.restartPolicy === 'Never') return undefined;
  const lastWords =
    pickEvidence(crash.message) ?? pickEvidence(context.log ?? undefined) ?? crash.reason ?? 'no output';
  return {
    ...problem('Crashing', `exit code ${crash.exitCode}: ${lastWords}`, container.restartCount >= MOST_RESTARTS),
    crash,
  };
}

export function describeProblem(problem: PodProblem | undefined): string {
  return problem?.detail ?? 'its pod is running';
}

/** For a container that knows secrets, whose output must not be quoted. */
export function describeWithoutOutput(problem: PodProblem | undefined): string {
  if (problem?.cause === 'InitContainer') return 'an init container has not finished';
  return problem?.cause === 'Crashing' ? 'it keeps crashing' : describeProblem(problem);
}
