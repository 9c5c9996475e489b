// Every workflow of the catalogue.
export { acceptNodes } from './acceptance.js';
export { waitForApi } from './api.js';
export { bringUp } from './bring-up.js';
export { checkCerts, rotateCerts } from './certs.js';
export { reconcileInternalLoadBalancer, setKubeconfigServer } from './endpoint.js';
export { rollOut } from './fleet/roll-out.js';
export { deployGpuStack, gpuStackStatus, reconcileGpuStack, removeGpuStack } from './gpu-stack.js';
export { deployDevicePlugin, diagnoseGpu, removeDevicePlugin, verifyGpu } from './gpu.js';
export { excludeUpgrader, installKarpenter, removeKarpenter } from './karpenter.js';
export { maintainNodes } from './maintenance/maintain-nodes.js';
export { returnNodes } from './maintenance/return-nodes.js';
export { clearNode, cordon, drain, label, taint, uncordon, untaint } from './nodes.js';
export { purgeNode } from './purge.js';
export { repairGpu } from './repair/repair-gpu.js';
export { clusterStatus, fleetReport } from './status.js';
export { reconcileStorage, setReplication, waitForCephFilesystem } from './storage.js';
export { uninstall } from './uninstall.js';
export { maintainCluster } from './upkeep.js';
