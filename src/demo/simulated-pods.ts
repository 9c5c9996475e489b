import { type ContainerStatus, controllerOf, type Pod } from '../kube/objects.js';
import { type GpuHardware, type PluginRun, runPlugin } from './simulated-plugin.js';
import { isSpeedTest, linesOf, type Speed } from './simulated-speed.js';

/** The host behind a simulated node. */
export interface Machine extends GpuHardware, Speed {
  /** What a plugin that is no pod serves. */
  hostDevices?: PluginRun['devices'];
  /** The container runtime has no `nvidia` handler. */
  noHandler?: boolean;
  /** Its kubelet admits only critical pods. */
  hasDiskPressure?: boolean;
  /** Images that cannot be pulled. */
  missingImages?: RegExp;
  /** Pods stay pending, as during a slow pull. */
  isPulling?: boolean;
  /** What a pod that computes on a GPU prints before it fails. */
  cudaError?: string;
  /** Pods that ask for a GPU keep running. */
  slowGpuWork?: boolean;
  /** The API server cannot reach this kubelet. */
  noLogs?: boolean;
  /** How long after a change the kubelet reports its devices. A real one takes up to ten seconds. */
  reportDelayMs?: number;
  /** How far its clock is ahead. */
  clockSkewMs?: number;
  /** How long a running pod with a GPU takes to become Ready. */
  loadMs?: number;
  /** How long a pod takes to pass its start-up probe. */
  probeMs?: number;
  /** How long a pod takes to stop. */
  stopDelayMs?: number;
  bootId?: string;
  kernel?: string;
  /** How often it has rebooted, and how long it is then away. */
  reboots?: number;
  bootMs?: number;
  /** What is different after its next boot. */
  afterBoot?: Partial<Machine>;
  /** Its distribution's sentinel, which a boot removes. */
  requiresReboot?: boolean;
  /** How many of a user's tasks have run. */
  commands?: number;
  /** Those that ran on the host itself. */
  hostCommands?: { id: string; try: string | undefined; command: string[]; exitCode: number }[];
  /** What a user's task prints before it fails. */
  taskError?: string;
  /** What `dcgmi diag` prints, and how it ends. */
  dcgm?: { output: string; exitCode: number };
}

/** What a pod does on a machine. */
export interface Fate {
  phase: 'Pending' | 'Running' | 'Succeeded' | 'Failed';
  container: Pick<ContainerStatus, 'state' | 'lastState'> & { restartCount?: number };
  /** Its first init container runs, and `log` is that container's. */
  isInitialising?: boolean;
  event?: { type: string; reason: string; message: string };
  log?: string[];
  devices?: PluginRun['devices'];
  /** Why the kubelet has not admitted it. */
  rejection?: { reason: string; message: string };
  /** It has asked the host to reboot. */
  reboots?: boolean;
  isCommand?: boolean;
  /** It succeeds after this long. */
  runsForMs?: number;
  /** It becomes Ready after this long. */
  loadsForMs?: number | undefined;
  /** Only this container ends as `container` says. The others succeed. */
  onlyContainer?: number;
  /** How its init container has ended. */
  init?: { output: string; exitCode: number };
}

const BAD_GPU = 'Failed to copy vector C from device to host (error code uncorrectable ECC error encountered)!';
const BANNER = '[Vector addition of 50000 elements]';

/** From the init container of NVIDIA's DRA driver. */
const DRA_WITHOUT_DRIVER = [
  '2026-01-01T00:00:00Z  /driver-root (/ on host): nvidia-smi: not found, libnvidia-ml.so.1: not found',
  'Check failed. Has the NVIDIA GPU driver been set up?',
];

const waiting = (reason: string, event: Fate['event'], message?: string): Fate => ({
  phase: 'Pending',
  container: { state: { waiting: { reason, message } } },
  event,
});

export function missingConfig(name: string): Fate {
  const message = `MountVolume.SetUp failed for volume "config" : configmap "${name}" not found`;
  return waiting('ContainerCreating', { type: 'Warning', reason: 'FailedMount', message });
}

export const timeOn = ({ clockSkewMs = 0 }: Machine) => new Date(Date.now() + clockSkewMs).toISOString();

const running = (machine: Machine, log: string[] = []): Fate => ({
  phase: 'Running',
  container: { state: { running: { startedAt: timeOn(machine) } } },
  log,
});

function playPlugin(pod: Pod, machine: Machine, config: string | undefined): Fate {
  const { image = '', env = [] } = pod.spec?.containers[0] ?? {};
  const variables = Object.fromEntries(env.map(({ name, value }) => [name, value]));
  const { log, hasExited, devices } = runPlugin(machine, { image, env: variables, config });
  if (!hasExited) return { ...running(machine, log), devices };
  const lastState = { terminated: { exitCode: 1, reason: 'Error' } };
  const container = { state: { waiting: { reason: 'CrashLoopBackOff' } }, lastState, restartCount: 1 };
  return { phase: 'Running', container, log };
}

function runGpuWork({ spec }: Pod, { badGpu = Infinity, dcgm, ...machine }: Machine): Fate {
  const init = spec?.initContainers && (dcgm ?? { output: 'Unable to connect to host engine.', exitCode: 235 });
  if (init?.exitCode)
    return { phase: 'Failed', container: { state: { waiting: { reason: 'PodInitializing' } } }, init };
  const meetsBadGpu = badGpu < (spec?.containers.length ?? 0);
  const cudaError = machine.cudaError ?? (meetsBadGpu ? BAD_GPU : undefined);
  return {
    init,
    onlyContainer: meetsBadGpu && !machine.cudaError ? badGpu : undefined,
    phase: cudaError ? 'Failed' : 'Succeeded',
    container: { state: { terminated: { exitCode: cudaError ? 1 : 0, reason: cudaError ? 'Error' : 'Completed' } } },
    // The error goes to stderr, which is not buffered.
    log: cudaError ? [cudaError, BANNER] : [BANNER, 'Test PASSED', 'Done'],
  };
}

export const ended = (exitCode: number, message?: string): Fate => ({
  phase: exitCode ? 'Failed' : 'Succeeded',
  container: { state: { terminated: { exitCode, reason: exitCode ? 'Error' : 'Completed', message } } },
});

/** As on a real host, a command runs again only after a failure, and for a new try. */
function playHostCommand([id = '', thisTry, , , ...command]: string[], machine: Machine): Fate {
  const last = (machine.hostCommands ??= []).findLast((one) => one.id === id);
  const isNew = !last || (last.exitCode !== 0 && last.try !== thisTry);
  const run = isNew ? { id, try: thisTry, command, exitCode: machine.taskError ? 1 : 0 } : last;
  if (isNew) {
    machine.hostCommands.push(run);
    machine.commands = (machine.commands ?? 0) + 1;
  }
  return ended(0, JSON.stringify({ outcome: 'exited', exitCode: run.exitCode }));
}

/** Plays the scripts of activities/maintenance, and "sleep SECONDS". */
function playCommand({ metadata, spec }: Pod, machine: Machine): Fate | undefined {
  const [program, seconds, , , bootId] = spec?.containers[0]?.command ?? [];
  const isTask = (name: string) => metadata.name.startsWith(`slipway-${name}-`);
  if (program === 'sleep') return { ...running(machine), runsForMs: Number(seconds) * 1000 };
  if (isTask('reboot')) return bootId === machine.bootId ? { ...running(machine), reboots: true } : ended(0);
  if (isTask('check-reboot')) return ended(0, JSON.stringify({ required: machine.requiresReboot ?? false }));
  if (isTask('pull-driver')) return ended(0);
  if (isTask('run') && spec?.hostPID) return playHostCommand(spec.containers[0]?.command?.slice(4) ?? [], machine);
  return isTask('run') ? { ...ended(machine.taskError ? 1 : 0, machine.taskError), isCommand: true } : undefined;
}

/** Plays a pod, with the states, events and log lines that a real kubelet and NVIDIA's programs give. */
export function fateOf(pod: Pod, machine: Machine, pluginConfig: string | undefined): Fate {
  const { image = '', resources, volumeMounts = [] } = pod.spec?.containers[0] ?? {};
  if (machine.hasDiskPressure && pod.spec?.priorityClassName !== 'system-node-critical') {
    const rejection = { reason: 'Evicted', message: 'Pod was rejected: The node had condition: [DiskPressure]. ' };
    return { phase: 'Failed', container: {}, rejection };
  }
  if (machine.noHandler && pod.spec?.runtimeClassName) {
    const message = `Failed to create pod sandbox: rpc error: code = Unknown desc = failed to get sandbox runtime: no runtime for "${pod.spec.runtimeClassName}" is configured`;
    return waiting('ContainerCreating', { type: 'Warning', reason: 'FailedCreatePodSandBox', message });
  }
  if (machine.missingImages?.test(image)) {
    const cause = `rpc error: code = NotFound desc = failed to pull and unpack image "${image}": ${image}: not found`;
    return waiting(
      'ErrImagePull',
      { type: 'Warning', reason: 'Failed', message: `Failed to pull image "${image}": ${cause}` },
      cause,
    );
  }
  if (machine.isPulling) {
    return waiting('ContainerCreating', { type: 'Normal', reason: 'Pulling', message: `Pulling image "${image}"` });
  }
  if (isSpeedTest(pod)) return running(machine, linesOf(machine, undefined));
  const played = playCommand(pod, machine);
  if (played) return played;
  // The GPU Operator's plugin.
  if (machine.noDriver && pod.metadata.labels?.app === 'nvidia-device-plugin-daemonset')
    return { ...waiting('PodInitializing', undefined), isInitialising: true };
  if (volumeMounts.some(({ mountPath }) => mountPath.endsWith('/device-plugins')))
    return playPlugin(pod, machine, pluginConfig);
  if (machine.noDriver && pod.spec?.containers.some(({ name }) => name === 'gpus'))
    return { ...waiting('PodInitializing', undefined), isInitialising: true, log: DRA_WITHOUT_DRIVER };
  const wantsGpu =
    resources?.claims ?? Object.keys(resources?.limits ?? {}).some((name) => /^(nvidia|amd)\.com\//.test(name));
  const isJob = pod.spec?.restartPolicy === 'Never' && !controllerOf(pod);
  if (wantsGpu && isJob && !machine.slowGpuWork) return runGpuWork(pod, machine);
  const probeMs = pod.spec?.containers[0]?.startupProbe && machine.probeMs;
  return { ...running(machine), loadsForMs: wantsGpu ? machine.loadMs : probeMs };
}

export const addressOf = ({ metadata: { uid = '' } }: Pod) =>
  `10.${[...Buffer.from(uid.slice(0, 6), 'hex')].join('.')}`;

export function toPodStatus(pod: Pod, fate: Fate, machine: Machine): Pod['status'] {
  const { phase, container, isInitialising, onlyContainer, init } = fate;
  if (fate.rejection) return { phase, ...fate.rejection };
  const containerAt = (index: number) => (index === (onlyContainer ?? index) ? container : ended(0).container);
  const ready = container.state?.running !== undefined;
  const statusOf = ({ name, image = '' }: { name: string; image?: string }) => ({
    name,
    image,
    imageID: '',
    restartCount: 0,
  });
  const pending = isInitialising ? { running: {} } : { waiting: { reason: 'PodInitializing' } };
  const initialised = phase === 'Pending' ? pending : { terminated: { exitCode: init?.exitCode ?? 0 } };
  return {
    phase,
    podIP: isSpeedTest(pod) ? addressOf(pod) : undefined,
    startTime: pod.status?.startTime ?? timeOn(machine),
    conditions: [
      // A kubelet keeps the condition that the API server set at the binding.
      pod.status?.conditions?.find(({ type }) => type === 'PodScheduled') ?? { type: 'PodScheduled', status: 'True' },
      { type: 'Ready', status: ready && !fate.loadsForMs ? 'True' : 'False' },
    ],
    initContainerStatuses: pod.spec?.initContainers?.map((one) => ({ ...statusOf(one), ready, state: initialised })),
    containerStatuses: pod.spec?.containers.map((one, index) => ({
      ...statusOf(one),
      ready,
      started: ready,
      ...containerAt(index),
    })),
  };
}
