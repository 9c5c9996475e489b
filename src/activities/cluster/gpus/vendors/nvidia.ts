import { splitImage } from '../../../../contracts/gpu.js';
import { type Container, defineKind } from '../../../../kube/objects.js';
import { GPU_OPERATOR } from '../../../ops/ownership.js';
import { NFD, type OperatorConfig, type Sign, type Vendor } from './vendor.js';

export const GPU = 'nvidia.com/gpu';
export const SHARED_GPU = `${GPU}.shared`;
export const UNPRIVILEGED = { allowPrivilegeEscalation: false, capabilities: { drop: ['ALL'] } };

export const ClusterPolicies = defineKind<OperatorConfig>('nvidia.com/v1', 'ClusterPolicy', 'clusterpolicies');
const GpuClusters = defineKind<OperatorConfig>('nvidia.com/v1alpha1', 'GPUCluster');

/** Since v0.18 the plugin ignores this Xid, although the GPU then fails every job. */
export const CHECK_XID_109 = { name: 'DP_ENABLE_HEALTHCHECKS', value: '109' };

const CONTAINER = 'nvidia-device-plugin-ctr';
const PLUGIN_IMAGE = /(^|\/)(k8s-device-plugin|nvidia-(gpu-|k8s-)?device-plugin)$/;
/** NVIDIA's image also runs these, and AMD's has the same name. */
const NOT_THE_PLUGIN = /gpu-feature-discovery|mps-control-daemon|config-manager|kubevirt|(^|\/)rocm\//;

export const isMigResource = (name: string) => name.startsWith('nvidia.com/mig-');

/** Whether a container asks NVIDIA's runtime for all GPUs, or is told their resource's name. */
function handlesGpus({ env = [], command = [], args = [] }: Container): boolean {
  const seesAll = env.some(({ name, value }) => /^NVIDIA_(VISIBLE|MIG_MONITOR)_DEVICES$/.test(name) && value === 'all');
  return seesAll || [...command, ...args].some((word) => word.endsWith(GPU) || word.endsWith('nvidia-device-plugin'));
}

function isContainer(container: Container, canRegister: boolean): boolean {
  const { name, image = '', command = [] } = container;
  if (NOT_THE_PLUGIN.test([image, ...command].join(' '))) return false;
  const isNvidias =
    [CONTAINER, 'nvidia-device-plugin'].includes(name) || PLUGIN_IMAGE.test(splitImage(image).repository);
  return isNvidias || (canRegister && handlesGpus(container));
}

const SIGNS: Sign[] = [
  { code: 'DriverVersionMismatch', line: /driver\/library version mismatch/i },
  {
    code: 'DriverNotLoaded',
    line: /driver[ _]not[ _]loaded|driver (rpc )?error: (timed out|failed to process request)/i,
    helpers: ['driver'],
  },
  {
    code: 'BadMigLayout',
    line: /invalid MIG configuration|same migEnabled value|more than one MIG device type|has no MIG devices/i,
    helpers: ['mig'],
  },
  { code: 'BadPluginConfig', line: /unable to load config|unable to validate flags/i },
  { code: 'InotifyLimit', line: /failed to create FS watcher.*too many open files/i },
  {
    code: 'NvmlInitFailed',
    line: /Failed to initialize NVML: (?!.*(LIBRARY_NOT_FOUND|could not load))\w/i,
    helpers: ['driver'],
  },
  { code: 'PluginIdle', line: /No devices found\. Waiting indefinitely/i },
  {
    code: 'NvmlUnavailable',
    line: /Incompatible (platform|strategy) detected|could not load NVML library|invalid device discovery strategy|ERROR_LIBRARY_NOT_FOUND/i,
    helpers: ['driver', 'toolkit'],
  },
  { code: 'MpsDaemonMissing', line: /error waiting for MPS daemon/i, helpers: ['mps'] },
  {
    code: 'ToolkitFailed',
    line: /unresolvable CDI devices/,
    helpers: ['driver', 'toolkit'],
    fix: 'Run "nvidia-ctk cdi generate" on the node',
  },
  {
    code: 'ToolkitFailed',
    line: /nvidia-container-cli(\.real)?: [\w ]+error|nvidia-container-runtime\S* (no such file|executable file not found)/,
    helpers: ['driver', 'toolkit'],
  },
];

export const NVIDIA: Vendor = {
  name: 'nvidia',
  title: 'NVIDIA',
  resource: GPU,
  isResource: (name) => name === GPU || name === SHARED_GPU || isMigResource(name),
  labels: {
    [`${NFD}/pci-10de.present`]: 'true',
    [`${NFD}/pci-0300_10de.present`]: 'true',
    [`${NFD}/pci-0302_10de.present`]: 'true',
    'nvidia.com/gpu.present': 'true',
    'nvidia.com/gpu.product': true,
    'cloud.google.com/gke-accelerator': true,
    'kubernetes.azure.com/accelerator': 'nvidia',
    'karpenter.k8s.aws/instance-gpu-manufacturer': 'nvidia',
  },
  plugin: {
    name: 'nvidia-device-plugin-daemonset',
    adoptsUnmarked: true,
    pod: {
      runtimeClassName: 'nvidia',
      containers: [
        {
          name: CONTAINER,
          env: [{ name: 'FAIL_ON_INIT_ERROR', value: 'false' }, CHECK_XID_109],
          securityContext: UNPRIVILEGED,
        },
      ],
    },
    unsupportedSettings: [],
    tagOf: (version) => (version.startsWith('v') ? version : undefined),
    isContainer,
    registration: { line: /Registered device plugin for '([^']+)'/i, resourceOf: (name) => name },
  },
  signs: SIGNS,
  operator: { title: GPU_OPERATOR, kinds: [ClusterPolicies, GpuClusters] },
  // The same DaemonSet may serve only compute domains, beside a device plugin.
  dra: { driver: 'gpu.nvidia.com', container: /\bgpu-kubelet-plugin\b|^gpus \S*dra/ },
  test: {
    hints: [
      [/driver version is insufficient/, 'Check runtimeClassName, then the driver'],
      [/system not yet initialized/, 'The likely cause is that nvidia-fabricmanager does not run on the node'],
      [/busy or unavailable/, 'Check for an exclusive compute mode, as MPS sets it, and for MIG mode with no instance'],
      [/error code unknown error/, 'Check that the module nvidia_uvm is loaded, and that /dev/nvidia-uvm exists'],
    ],
  },
};
