// What help shows first.
import type { Option } from 'commander';
import type { WorkflowName } from '../contracts/catalogue.js';
import type { Field } from './fields.js';
import { BRIEF_GROUPS } from './help.js';

const BRING_UP = 'GPU bring-up:';
const HEALTH = 'Health and repair:';
const NODES = 'Nodes:';
const CLUSTER = BRIEF_GROUPS.cluster;
export const FLEET = 'Fleets and schedules:';

/** Without --cluster, these take the whole fleet. */
export const FLEET_WIDE: readonly WorkflowName[] = ['clusterStatus', 'fleetReport'];

/** In the order of the top-level help. */
export const TOPICS: Record<WorkflowName, string> = {
  bringUp: BRING_UP,
  waitForApi: BRING_UP,
  deployDevicePlugin: BRING_UP,
  removeDevicePlugin: BRING_UP,
  untaint: BRING_UP,
  deployGpuStack: BRING_UP,
  reconcileGpuStack: BRING_UP,
  gpuStackStatus: BRING_UP,
  removeGpuStack: BRING_UP,
  clusterStatus: HEALTH,
  fleetReport: HEALTH,
  diagnoseGpu: HEALTH,
  verifyGpu: HEALTH,
  acceptNodes: HEALTH,
  repairGpu: HEALTH,
  returnNodes: HEALTH,
  maintainNodes: NODES,
  drain: NODES,
  cordon: NODES,
  uncordon: NODES,
  taint: NODES,
  label: NODES,
  clearNode: NODES,
  purgeNode: NODES,
  checkCerts: CLUSTER,
  rotateCerts: CLUSTER,
  reconcileInternalLoadBalancer: CLUSTER,
  setKubeconfigServer: CLUSTER,
  reconcileStorage: CLUSTER,
  setReplication: CLUSTER,
  waitForCephFilesystem: CLUSTER,
  installKarpenter: CLUSTER,
  removeKarpenter: CLUSTER,
  excludeUpgrader: CLUSTER,
  rollOut: FLEET,
  maintainCluster: FLEET,
  uninstall: FLEET,
};

/** The flags on the short help page, besides --dry-run. Other workflows show every field that is not in a section. */
export const COMMON_FLAGS: Partial<Record<WorkflowName, string>> = {
  bringUp: `api-min-ready-nodes api-timeout device-plugin-node-selector device-plugin-min-nodes device-plugin-gpus-per-node
    device-plugin-version device-plugin-timeout gpu-stack-name verify untaint no-untaint strict`,
  deployDevicePlugin: `vendor version image node-selector tolerations time-slicing-replicas namespace min-nodes
    gpus-per-node timeout`,
  repairGpu: `node-selector gpus-per-node xid-actions fault-for max-faulty max-attempts max-unavailable reboot-manual
    verify-dcgm-level`,
  acceptNodes: 'node-selector taints floors rack-label test-image test-command test-timeout',
  returnNodes: 'node-selector gpus-per-node no-verify verify-dcgm-level verify-speed timeout',
  deployGpuStack: `name namespace node-selector driver-image driver-version driver-upgrade-max-unavailable no-toolkit
    no-dcgm no-dcgm-exporter images-mirror timeout`,
  maintainNodes: `node-selector action-reboot action-reboot-only-if-required action-run-command action-run-on-host
    action-manual expect-kernel-version finish-by max-unavailable max-failures jobs-timeout jobs-on-timeout
    jobs-evict-selector drain-delete-emptydir-data drain-allow-unmanaged no-verify`,
  drain: `node-selector ignore-daemonsets delete-emptydir-data allow-unmanaged disable-eviction grace-period pod-selector
    wait-for-volumes timeout max-parallel`,
  purgeNode: 'drain accept-data-loss min-ready-control-plane-nodes min-ready-workers snapshot-dir osd-timeout timeout',
  rotateCerts: 'targets renew-now renew-before backup-dir timeout',
  installKarpenter: 'chart linode-token-file root-password-file regions node-class-image-name take-over verify timeout',
  maintainCluster: `dead-nodes dead-nodes-purge storage certs internal-load-balancer monitoring gpu gpu-repair
    gpu-repair-gpus-per-node acceptance upgrader window-from window-to`,
};

export function isCommonFlag(workflow: WorkflowName, { path }: Field, option: Option): boolean {
  if (path[0] === 'dryRun') return true;
  const listed = COMMON_FLAGS[workflow]?.split(/\s+/);
  return listed?.includes(option.name()) ?? (path.length === 1 && path[0] !== 'pauseOnFailure');
}
