import { type AccessPolicy, policyFromEnv } from '../credentials/policy.js';
import { waitForApi } from './api/index.js';
import {
  checkCerts,
  checkRotateCertsDue,
  rotateContourCerts,
  rotateControlPlaneCerts,
  rotateKurlProxyCert,
  rotateRegistryCert,
  stampCertRotation,
  updateKubeletClientCert,
} from './certs/index.js';
import { reconcileInternalLoadBalancer, setKubeconfigServer } from './endpoint/index.js';
import { awaitRun } from './fleet/index.js';
import {
  deployDevicePlugin,
  deployGpuStack,
  diagnoseGpu,
  gpuStackStatus,
  keepGpuStack,
  loadDriver,
  removeDevicePlugin,
  removeGpuStack,
  verifyGpu,
} from './gpu/index.js';
import {
  applyNodePools,
  excludeUpgrader,
  installChart,
  removeNodePools,
  restoreUpgrader,
  uninstallChart,
  verifyKarpenter,
  waitForKarpenter,
} from './karpenter/index.js';
import { closeSeries } from './maintenance/close-series.js';
import {
  awaitIdleNodes,
  awaitJobs,
  checkNeed,
  checkNode,
  checkOutcome,
  cordonAhead,
  emptyNode,
  giveUpNode,
  handOverNode,
  proveNode,
  readWindowAt,
  reboot,
  reopenNode,
  runTask,
  surveyNodes,
  takeNode,
  watchNodes,
} from './maintenance/index.js';
import {
  clearNode,
  cordon,
  drain,
  label,
  liftCordons,
  releaseClaims,
  taint,
  uncordon,
  untaint,
} from './nodes/index.js';
import { releaseLock } from './ops/lock.js';
import { removeTaskPods } from './ops/task-pods.js';
import {
  checkPurge,
  deleteNode,
  editKubeadmConfig,
  recheckPurge,
  removeEtcdMember,
  removeOsds,
  restoreOsds,
  snapshotEtcd,
} from './purge/index.js';
import { checkFault, confirmFault, findGpuFaults, restartPlugin } from './repair/index.js';
import { cancelIdleSteps } from './runtime/cancel-idle.js';
import { readServiceFacts } from './runtime/service-facts.js';
import { clusterStatus } from './status/index.js';
import {
  cephFilesystemOk,
  prioritizeRook,
  reconcileMgrCount,
  reconcileMonCount,
  setManagerPoolReplication,
  setReplication,
  useNodesForStorage,
  waitForCephFilesystem,
} from './storage/index.js';
import { confirmGpuNodes, scaleMonitoring, surveyCluster } from './upkeep/index.js';

export type { AccessPolicy };
export { kubeConfigFor, type KubeConfigOptions } from './runtime/kube-config.js';

/** The activities for a worker. Those whose names start with `slipway` serve Slipway's own workflows only. */
export function createActivities(policy: AccessPolicy = policyFromEnv()) {
  return {
    waitForApi: waitForApi(policy),
    deployDevicePlugin: deployDevicePlugin(policy),
    removeDevicePlugin: removeDevicePlugin(policy),
    diagnoseGpu: diagnoseGpu(policy),
    verifyGpu: verifyGpu(policy),
    deployGpuStack: deployGpuStack(policy),
    gpuStackStatus: gpuStackStatus(policy),
    removeGpuStack: removeGpuStack(policy),
    untaint: untaint(policy),
    taint: taint(policy),
    label: label(policy),
    cordon: cordon(policy),
    uncordon: uncordon(policy),
    checkCerts: checkCerts(policy),
    checkRotateCertsDue: checkRotateCertsDue(policy),
    stampCertRotation: stampCertRotation(policy),
    rotateControlPlaneCerts: rotateControlPlaneCerts(policy),
    rotateContourCerts: rotateContourCerts(policy),
    rotateRegistryCert: rotateRegistryCert(policy),
    rotateKurlProxyCert: rotateKurlProxyCert(policy),
    updateKubeletClientCert: updateKubeletClientCert(policy),
    reconcileInternalLoadBalancer: reconcileInternalLoadBalancer(policy),
    setKubeconfigServer: setKubeconfigServer(policy),
    useNodesForStorage: useNodesForStorage(policy),
    reconcileMonCount: reconcileMonCount(policy),
    reconcileMgrCount: reconcileMgrCount(policy),
    setReplication: setReplication(policy),
    setManagerPoolReplication: setManagerPoolReplication(policy),
    cephFilesystemOk: cephFilesystemOk(policy),
    waitForCephFilesystem: waitForCephFilesystem(policy),
    prioritizeRook: prioritizeRook(policy),
    slipwaySurveyCluster: surveyCluster(policy),
    slipwayConfirmGpuNodes: confirmGpuNodes(policy),
    slipwayScaleMonitoring: scaleMonitoring(policy),
    slipwayRemoveOsds: removeOsds(policy),
    slipwayRestoreOsds: restoreOsds(policy),
    excludeUpgrader: excludeUpgrader(policy),
    slipwayRestoreUpgrader: restoreUpgrader(policy),
    slipwayInstallChart: installChart(policy),
    slipwayWaitForKarpenter: waitForKarpenter(policy),
    slipwayApplyNodePools: applyNodePools(policy),
    slipwayVerifyKarpenter: verifyKarpenter(policy),
    slipwayRemoveNodePools: removeNodePools(policy),
    slipwayUninstallChart: uninstallChart(policy),
    slipwayClusterStatus: clusterStatus(policy),
    slipwayReadService: readServiceFacts,
    slipwayAwaitRun: awaitRun,
    slipwayCancelIdleSteps: cancelIdleSteps,
    slipwayDrain: drain(policy),
    slipwayLiftCordons: liftCordons(policy),
    slipwayReleaseClaims: releaseClaims(policy),
    slipwayClearNode: clearNode(policy),
    slipwayCheckPurge: checkPurge(policy),
    slipwayRecheckPurge: recheckPurge(policy),
    slipwaySnapshotEtcd: snapshotEtcd(policy),
    slipwayRemoveEtcdMember: removeEtcdMember(policy),
    slipwayEditKubeadmConfig: editKubeadmConfig(policy),
    slipwayDeleteNode: deleteNode(policy),
    slipwayReleaseLock: releaseLock(policy),
    slipwayKeepGpuStack: keepGpuStack(policy),
    slipwayRemoveTaskPods: removeTaskPods(policy),
    slipwaySurveyNodes: surveyNodes(policy),
    slipwayCloseSeries: closeSeries(policy),
    slipwayAwaitIdleNodes: awaitIdleNodes(policy),
    slipwayWatchNodes: watchNodes(policy),
    slipwayCordonAhead: cordonAhead(policy),
    slipwayCheckNeed: checkNeed(policy),
    slipwayAwaitJobs: awaitJobs(policy),
    slipwayTakeNode: takeNode(policy),
    slipwayEmptyNode: emptyNode(policy),
    slipwayCheckNode: checkNode(policy),
    slipwayRunTask: runTask(policy),
    slipwayReboot: reboot(policy),
    slipwayLoadDriver: loadDriver(policy),
    slipwayHandOverNode: handOverNode(policy),
    slipwayCheckOutcome: checkOutcome(policy),
    slipwayProveNode: proveNode(policy),
    slipwayReopenNode: reopenNode(policy),
    slipwayGiveUpNode: giveUpNode(policy),
    slipwayReadWindow: readWindowAt,
    slipwayFindGpuFaults: findGpuFaults(policy),
    slipwayCheckFault: checkFault(policy),
    slipwayConfirmFault: confirmFault(policy),
    slipwayRestartPlugin: restartPlugin(policy),
  };
}

export type Activities = ReturnType<typeof createActivities>;
