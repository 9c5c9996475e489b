import type { Finding } from '../../../../contracts/findings.js';

export interface Cause {
  cause: string;
  fix: string;
  /** The same pod would meet it on any node. */
  everywhere?: true;
}

/** Every finding's code, with its words. docs/troubleshooting.md has a section for each. */
export const CAUSES = {
  NoPlugin: { cause: 'no device plugin is installed', fix: 'Run "slipway deploy-device-plugin"' },
  SecondPlugin: {
    cause: 'two device plugins compete for the same GPUs',
    fix: 'Remove one, or give them selectors that do not overlap',
  },
  PluginBesideDra: {
    cause: 'a device plugin and a DRA driver serve the same GPUs, so one GPU can be given to two pods',
    fix: 'Give them selectors that do not overlap',
  },
  DraDriverNotReady: {
    cause: "the DRA driver's pod does not serve the node's GPUs",
    fix: "Read the logs of that pod, and check the node's GPU driver",
  },
  NoDeviceClass: {
    cause: "no DeviceClass selects the DRA driver's devices",
    fix: "Install the driver's chart again, with its DeviceClasses",
    everywhere: true,
  },
  IncompletePool: {
    cause: 'the DRA driver has not published all the ResourceSlices of its pool',
    fix: "If this lasts, read the log of the driver's pod, then delete the pod",
  },
  TaintedDevices: {
    cause: 'device taints keep claims off some GPUs',
    fix: "Repair the GPU and delete the DRA driver's pod, or delete the DeviceTaintRule",
  },
  NodeNotReady: { cause: 'the node is not Ready', fix: 'Check its kubelet and network plugin' },
  SelectorMismatch: {
    cause: "the plugin's node selector does not match",
    fix: 'Label the GPU nodes, or correct nodeSelector',
  },
  UntoleratedTaint: {
    cause: "a taint keeps the plugin's pod off the node",
    fix: 'Add the taint to tolerations, or remove it from the node',
  },
  StartupTaint: {
    cause: "a temporary taint keeps the plugin's pod off the node",
    fix: "If this lasts, check the node's network plugin and cloud controller",
  },
  RuntimeClassMissing: {
    cause: "the pod's RuntimeClass does not exist",
    fix: 'Create the RuntimeClass, or correct runtimeClassName',
    everywhere: true,
  },
  PodSecurityDenied: {
    cause: 'Pod Security forbids host paths in this namespace',
    fix: 'Label the namespace pod-security.kubernetes.io/enforce=privileged',
    everywhere: true,
  },
  QuotaDenied: {
    cause: "a quota refuses the plugin's pods",
    fix: 'Give the namespace a ResourceQuota that admits system-node-critical pods, or use kube-system',
    everywhere: true,
  },
  PodRefused: {
    cause: "the API server refuses the plugin's pods",
    fix: 'Fix the cause that the evidence names',
    everywhere: true,
  },
  RuntimeHandlerMissing: {
    cause: "the container runtime has no handler for the pod's RuntimeClass",
    fix: 'Install the NVIDIA Container Toolkit and restart containerd. On a CPU node this is normal: set nodeSelector',
  },
  ImagePullFailed: {
    cause: "the plugin's image cannot be pulled",
    fix: 'Correct image or version, mirror the image, or give imagePullSecrets',
  },
  DriverVersionMismatch: {
    cause: 'the driver was upgraded, but the old kernel module is still loaded',
    fix: 'Reboot the node',
  },
  DriverNotLoaded: {
    cause: "the GPU's kernel module is not loaded",
    fix: 'Repair the driver until nvidia-smi works on the node',
  },
  NvmlUnavailable: {
    cause: "the plugin cannot find NVIDIA's library: the nvidia runtime, the driver or the GPU is missing",
    fix: 'Set runtimeClassName to nvidia, check nvidia-smi on the node, and keep the plugin to GPU nodes',
  },
  NvmlInitFailed: {
    cause: "NVIDIA's library is installed, but cannot start",
    fix: 'Run nvidia-smi on the node and repair the driver, then delete the pod',
  },
  ToolkitFailed: {
    cause: "NVIDIA's container runtime cannot start the container",
    fix: 'Repair or reinstall the NVIDIA Container Toolkit on the node',
  },
  ContainerRefused: {
    cause: 'the container runtime cannot create the container',
    fix: 'Fix the cause that the evidence names',
  },
  InotifyLimit: {
    cause: 'the node has no inotify instance left for the plugin',
    fix: 'Raise the sysctl fs.inotify.max_user_instances on the node',
  },
  PluginIdle: {
    cause: 'the plugin found no GPU when it started, and does not check again',
    fix: 'Check runtimeClassName and nvidia-smi on the node, then delete the pod. On a CPU node this is normal',
  },
  WrongPluginDirectory: {
    cause: "the plugin cannot reach the kubelet's socket",
    fix: "Make the kubelet's plugin directory available at /var/lib/kubelet/device-plugins",
  },
  BadPluginConfig: {
    cause: 'the plugin rejects its settings',
    fix: 'Correct the setting that the evidence names',
    everywhere: true,
  },
  MpsDaemonMissing: {
    cause: 'the plugin waits for an MPS control daemon',
    fix: 'Run the MPS control daemon on the node, or turn MPS off',
  },
  BadMigLayout: {
    cause: "the GPUs' MIG layout does not fit the strategy",
    fix: 'Partition the GPUs, or change migStrategy',
  },
  MixedPartitions: {
    cause: "the node's AMD GPUs are partitioned in different ways",
    fix: 'Give all GPUs of the node the same compute and memory partition',
  },
  ResourceRenamed: {
    cause: 'the GPUs are advertised under another name',
    fix: 'Request the advertised name in workloads, or change the sharing settings',
  },
  UnhealthyDevices: { cause: 'some GPUs are unhealthy', fix: 'Reset the GPU or reboot the node, then delete the pod' },
  GpuFaultReported: {
    cause: "a monitor reports a fault in the node's conditions",
    fix: 'Run "slipway repair-gpu", or follow that monitor\'s advice',
  },
  RegistrationLost: { cause: 'the plugin registered, but the kubelet shows no GPUs', fix: "Delete the plugin's pod" },
  EarlierLayerNotReady: {
    cause: "the plugin's pod waits for the driver or the container toolkit",
    fix: "Read the log of that init container, and of the driver's and toolkit's pods",
  },
  DriverUpgradeFailed: {
    cause: "the GPU Operator's driver upgrade has failed on the node",
    fix: 'Fix its cause, then set the label nvidia.com/gpu-driver-upgrade-state to upgrade-required',
  },
  DriverPodFailing: {
    cause: "the GPU Operator's driver pod crashes, or cannot pull its image",
    fix: 'Read "kubectl logs --previous" of that pod, and check that the driver version fits the kernel',
  },
  ValidatorStuck: {
    cause: "the GPU Operator's validator has not passed on the node",
    fix: "Read the log of the validator's init container that has not finished",
  },
  LabelsPaused: {
    cause: 'the GPU Operator has paused its pods on the node',
    fix: "If this lasts, delete the node's pod of the MIG manager, or of the driver. That restores the labels",
  },
  TooFewGpus: {
    cause: 'the node has fewer GPUs than expected',
    fix: 'Check nvidia-smi or amd-smi on the node, and gpusPerNode',
  },
  NicLost: {
    cause: 'the node has fewer RDMA devices than it had',
    fix: "Check the node's NICs, their cables and their device plugin",
  },
  PluginCrashing: { cause: 'the plugin keeps crashing', fix: 'Read "kubectl logs --previous" of its pod' },
  PluginStarting: { cause: 'the plugin is starting', fix: 'If this lasts, read "kubectl describe" of its pod' },
  Unknown: { cause: 'the cause is unknown', fix: 'Read "kubectl describe" and the log of the plugin\'s pod' },
} satisfies Record<string, Cause>;

export type Code = keyof typeof CAUSES;

export type GpuFault = Pick<Finding, 'gpu' | 'xid' | 'meaning'> & Required<Pick<Finding, 'action'>>;

export interface Diagnosis {
  code: Code;
  evidence: string;
  waitingHelps: boolean;
  /** In place of the code's usual one. */
  fix?: string | undefined;
  fault?: GpuFault | undefined;
}
