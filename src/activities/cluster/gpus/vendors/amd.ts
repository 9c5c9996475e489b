import { type Container, defineKind } from '../../../../kube/objects.js';
import { AMD_OPERATOR } from '../../../ops/ownership.js';
import { NFD, type OperatorConfig, type Vendor } from './vendor.js';

export const DeviceConfigs = defineKind<OperatorConfig>('amd.com/v1alpha1', 'DeviceConfig');

const CONTAINER = 'amdgpu-dp-cntr';
const LOAD_DRIVER = 'Load the amdgpu driver until /dev/kfd exists on the node, then delete the pod';

/** It opens the GPU through ROCm's runtime. AMD publishes no small image that computes. */
const TEST = `out=$(/opt/rocm/bin/rocminfo 2>&1) && echo "$out" | grep -q 'Device Type: *GPU' && echo 'Test PASSED' && exit
echo 'rocminfo could not find a GPU'; echo "$out" | head -n 10; exit 1`;

function isContainer({ name, image = '', command = [] }: Container): boolean {
  const isAmds = /^amd-?gpu-dp-cntr/.test(name) || /(^|\/)rocm\/k8s-device-plugin\b/.test(image);
  // The node labeller is in the same repository.
  return isAmds && !/labeller/.test([name, image, ...command].join(' '));
}

export const AMD: Vendor = {
  name: 'amd',
  title: 'AMD',
  resource: 'amd.com/gpu',
  // Partitions have names such as cpx_nps4.
  isResource: (name) => /^amd\.com\/(gpu|[a-z]px_nps\d)$/.test(name),
  // The PCI classes are those of accelerators, since many CPUs have an AMD display adapter.
  labels: {
    [`${NFD}/amd-gpu`]: 'true',
    [`${NFD}/amd-vgpu`]: 'true',
    [`${NFD}/pci-0380_1002.present`]: 'true',
    [`${NFD}/pci-1200_1002.present`]: 'true',
    'amd.com/gpu.family': true,
    'amd.com/gpu.product-name': true,
    'beta.amd.com/gpu.family': true,
    'karpenter.k8s.aws/instance-gpu-manufacturer': 'amd',
  },
  plugin: {
    name: 'amdgpu-device-plugin-daemonset',
    adoptsUnmarked: false,
    pod: {
      nodeSelector: { 'kubernetes.io/arch': 'amd64' },
      containers: [
        { name: CONTAINER, securityContext: { privileged: true }, volumeMounts: [{ name: 'sys', mountPath: '/sys' }] },
      ],
      volumes: [{ name: 'sys', hostPath: { path: '/sys', type: '' } }],
    },
    unsupportedSettings: ['timeSlicing', 'migStrategy', 'failOnInitError'],
    tagOf: (version) => /^v?(\d+(\.\d+){3})$/.exec(version)?.[1],
    isContainer,
    registration: { line: /Registration for endpoint amd\.com_(\w+)/, resourceOf: (name) => `amd.com/${name}` },
  },
  signs: [
    { code: 'DriverNotLoaded', line: /amdgpu driver unavailable/, helpers: ['driver'], fix: LOAD_DRIVER },
    { code: 'MixedPartitions', line: /Partitions of different styles/ },
    {
      code: 'PluginIdle',
      line: /AMD GPU device plugin for Kubernetes/,
      // It looks for the driver once, and says nothing if there is none.
      silence: {
        without: /list of plugins|Registration|^[EF]\d{4} /m,
        evidence: 'the plugin has started, but has logged no GPU',
      },
      fix: `${LOAD_DRIVER}. On a CPU node this is normal`,
    },
  ],
  operator: { title: AMD_OPERATOR, kinds: [DeviceConfigs] },
  dra: { driver: 'gpu.amd.com', container: /rocm\/k8s-gpu-dra-driver/ },
  test: {
    command: ['/bin/sh', '-c', TEST],
    // The image's user is not in the host's group for /dev/kfd.
    runAsUser: 0,
    hints: [[/ROCk module is NOT loaded|Unable to open \/dev\/kfd/, 'Check the amdgpu driver on the node']],
  },
};
