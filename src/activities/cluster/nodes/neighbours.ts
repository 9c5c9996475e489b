// The signs by which other tools say that they have taken a node. Pure.
import { nameOf, type Node } from '../../../kube/objects.js';

const KURED = 'weave.works/kured-reboot-in-progress';
const OPERATOR_STATE = 'nvidia.com/gpu-driver-upgrade-state';
/** In the first, the node only waits for its turn, and the operator may never give it one. */
const OPERATOR_AT_REST = ['upgrade-required', 'upgrade-done', 'upgrade-failed', ''];

const NVSENTINEL = { label: 'dgxc.nvidia.com/nvsentinel-state', annotation: 'quarantineHealthEvent' };
/** The taints with which others begin to repair or replace a node. */
const REPAIRERS: Record<string, string> = {
  'amd-gpu-unhealthy': "AMD's GPU Operator",
  'karpenter.sh/disrupted': 'Karpenter',
  ToBeDeletedByClusterAutoscaler: 'the cluster autoscaler',
  'remediator.kubernetes.azure.com/unschedulable': "AKS's repair",
  'cloud.google.com/impending-node-termination': 'GKE',
  'node.cloudprovider.kubernetes.io/shutdown': 'the cloud',
};

/** Another tool that has taken the node. */
export function describeOtherTool(node: Node): string | undefined {
  const { labels = {}, annotations = {} } = node.metadata;
  if (KURED in annotations) return `kured to finish its reboot of ${nameOf(node)}`;
  if (NVSENTINEL.label in labels || NVSENTINEL.annotation in annotations)
    return `NVSentinel to finish its work on ${nameOf(node)}`;
  const taint = node.spec?.taints?.find(({ key }) => Object.hasOwn(REPAIRERS, key));
  if (taint) return `${REPAIRERS[taint.key]} to finish its work on ${nameOf(node)}`;
  const state = labels[OPERATOR_STATE] ?? '';
  return OPERATOR_AT_REST.includes(state)
    ? undefined
    : `the GPU Operator to finish its driver upgrade of ${nameOf(node)} (${state})`;
}
