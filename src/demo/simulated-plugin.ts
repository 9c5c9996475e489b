// What the vendors' device plugins log and serve. NVIDIA's follows v0.17.0 and v0.20.0, as they ran on a mock of its
// library. AMD's follows the source of v1.31.0.10.
import { load } from 'js-yaml';

/** A host's GPUs and driver. */
export interface GpuHardware {
  gpus: number;
  /** By default they are NVIDIA's. */
  isAmd?: boolean;
  /** How many of them have had an Xid, by default 79. */
  unhealthy?: number;
  xid?: number;
  /** The position of a GPU that looks healthy, and fails any work. */
  badGpu?: number;
  /** How many events of a harmless Xid have followed. */
  harmlessXids?: number;
  /** MIG instances by profile, on GPUs besides `gpus`. */
  mig?: Record<string, number>;
  noDriver?: boolean;
  /** Why NVIDIA's library does not start. */
  nvmlError?: string;
  /** The library offers no health events. Releases before v0.20 then mark every device unhealthy. */
  refusesEvents?: boolean;
  /** The library cannot tell a GPU's memory, as on GB10. Releases before v0.20 then crash. */
  noMemoryQuery?: boolean;
  /** Plugin images that find no GPU. */
  brokenImages?: RegExp;
}

export interface PluginProcess {
  image: string;
  env: Record<string, string | undefined>;
  /** The text of its config file. */
  config: string | undefined;
}

export interface PluginRun {
  log: string[];
  hasExited?: boolean;
  /** The devices that it registers with the kubelet: all, and the healthy ones. */
  devices?: Record<string, [capacity: number, allocatable: number]>;
}

interface PluginConfig {
  sharing?: { timeSlicing?: { renameByDefault?: boolean; resources: { replicas: number }[] } };
}

const GPU = 'nvidia.com/gpu';
const CHAIN = 'error starting plugins: error getting plugins: unable to create plugins';
const ADVICE = [
  'You can check the prerequisites at: https://github.com/NVIDIA/k8s-device-plugin#prerequisites',
  'You can learn how to set the runtime at: https://github.com/NVIDIA/k8s-device-plugin#quick-start',
  'If this is not a GPU node, you should set up a toleration or nodeSelector to only deploy this plugin on GPU nodes',
];

const klog = (level: string) => (text: string) => `${level}0101 00:00:00.000000       1 main.go:1] ${text}`;
const [info, warning, error] = [klog('I'), klog('W'), klog('E')];
const uuidOf = (index: number) => `GPU-12345678-1234-1234-1234-${String(index).padStart(12, '0')}`;
const times = <Item>(count: number, make: (index: number) => Item) =>
  Array.from({ length: count }, (_, index) => make(index));

function startUp({ env }: PluginProcess): string[] {
  const flags = { migStrategy: env.MIG_STRATEGY ?? 'none', failOnInitError: env.FAIL_ON_INIT_ERROR !== 'false' };
  return [
    ...['"Starting NVIDIA Device Plugin"', 'Starting OS watcher.', 'Starting Plugins.', 'Loading configuration.'].map(
      info,
    ),
    'Running with config:',
    ...JSON.stringify({ version: 'v1', flags }, undefined, 2).split('\n'),
    info('Retrieving plugins.'),
  ];
}

/** Nothing if it finds its devices. */
function failToStart(hardware: GpuHardware, { image, env }: PluginProcess, isOld: boolean): PluginRun | undefined {
  const { gpus, isAmd, mig, noDriver, nvmlError, noMemoryQuery, brokenImages } = hardware;
  const exit = (lines: string[], cause: string) => ({
    log: [...lines, error(`${CHAIN}: failed to construct resource managers: ${cause}`)],
    hasExited: true,
  });
  const idleOrExit = (lines: string[], cause: string) =>
    env.FAIL_ON_INIT_ERROR === 'false'
      ? { log: [...lines, info('No devices found. Waiting indefinitely.')] }
      : exit(lines, cause);

  if ((gpus === 0 && !mig) || isAmd || noDriver || brokenImages?.test(image))
    return idleOrExit(
      ['Incompatible strategy detected auto', ...ADVICE].map(error),
      'invalid device discovery strategy',
    );
  if (nvmlError) {
    const cause = `nvml init failed: ${nvmlError}`;
    return idleOrExit([...[`Failed to initialize NVML: ${nvmlError}.`, ...ADVICE].map(error), warning(cause)], cause);
  }
  if (!noMemoryQuery || !isOld) return undefined;
  const listing =
    'error building device map from config.resources: error building GPU device map: error visiting device';
  return exit(
    [],
    `error building device map: ${listing}: error building Device: error getting device memory: Not Supported`,
  );
}

/** It looks for the driver once. Without one it keeps running, and says nothing. */
function runAmdPlugin({ gpus, isAmd, noDriver, brokenImages }: GpuHardware, { image }: PluginProcess): PluginRun {
  const start = ['AMD GPU device plugin for Kubernetes', 'Starting device plugin manager', 'Handling incoming signals'];
  if (!isAmd || gpus === 0 || noDriver || brokenImages?.test(image)) return { log: start.map(info) };
  const serving = [
    'Received new list of plugins: [gpu]',
    'gpu: Registration for endpoint amd.com_gpu',
    `Found ${gpus} AMDGPUs`,
  ];
  return { log: [...start, ...serving].map(info), devices: { 'amd.com/gpu': [gpus, gpus] } };
}

export function runPlugin(hardware: GpuHardware, process: PluginProcess): PluginRun {
  if (process.image.includes('rocm/')) return runAmdPlugin(hardware, process);
  const isOld = Number(/:v0\.(\d+)\./.exec(process.image)?.[1] ?? 0) < 20;
  const failure = failToStart(hardware, process, isOld);
  if (failure) return { ...failure, log: [...startUp(process), ...failure.log] };

  const { gpus, unhealthy = 0, xid = 79, harmlessXids = 0, mig = {}, refusesEvents } = hardware;
  const slicing = (load(process.config ?? '{}') as PluginConfig).sharing?.timeSlicing;
  const resource = slicing?.renameByDefault ? `${GPU}.shared` : GPU;
  const instances = Object.values(mig).reduce((sum, count) => sum + count, 0);
  const whole = process.env.MIG_STRATEGY === 'single' && instances > 0 ? instances : gpus;
  const shares = whole * (slicing?.resources[0]?.replicas ?? 1);
  const marksAll = Boolean(refusesEvents) && isOld;
  // An Xid costs only one share of a time-sliced GPU.
  const devices: NonNullable<PluginRun['devices']> =
    shares > 0 ? { [resource]: [shares, marksAll ? 0 : shares - unhealthy] } : {};
  for (const [profile, count] of process.env.MIG_STRATEGY === 'mixed' ? Object.entries(mig) : [])
    devices[`nvidia.com/mig-${profile}`] = [count, count];

  const marked = (index: number) => `'${resource}' device marked unhealthy: ${uuidOf(index)}`;
  const event = (code: number) => `{Device:{Handle:0x7f00} EventType:8 EventData:${code}}`;
  // It registers first, and checks its devices afterwards.
  const lines = [
    ...Object.keys(devices).map((name) => `Registered device plugin for '${name}' with Kubelet`),
    ...times(marksAll ? whole : 0, (index) => [
      `Marking device ${uuidOf(index)} as unhealthy: Not Supported`,
      marked(index),
    ]),
    ...times(unhealthy, (index) => [
      `Processing event ${event(xid)}`,
      `XidCriticalError: Xid=${xid} on Device=${uuidOf(index)}; marking device as unhealthy.`,
      marked(index),
    ]),
    ...times(harmlessXids, () => `Skipping event ${event(13)}`),
  ];
  return { log: [...startUp(process), ...lines.flat().map(info)], devices };
}
