/** Stable codes for what a step waits for. docs/troubleshooting.md explains each. */
export const WAIT_REASONS = [
  'Boot',
  'Ceph',
  'Certificates',
  'Change',
  'ChildRun',
  'ClusterLock',
  'Confirmation',
  'Controller',
  'Deletion',
  'DisruptionBudget',
  'Driver',
  'Etcd',
  'Eviction',
  'Gpus',
  'GpuTest',
  'Helm',
  'HostTask',
  'Inhibitor',
  'Jobs',
  'LoadBalancer',
  'NodeHeld',
  'NodeJoin',
  'NodeReady',
  'OtherTool',
  'Person',
  'Pods',
  'SafeToStop',
  'Turn',
  'VolumeDetach',
  'Window',
] as const;

export type WaitReason = (typeof WAIT_REASONS)[number];

/** What a step waits for, as a code and in words. */
export interface Wait {
  waitReason: WaitReason;
  waitingFor: string;
}
