import { type AccessPolicy, policyFromEnv } from '../credentials/policy.js';
import { concludeAcceptance } from './acceptance/conclude.js';
import { endAcceptance } from './acceptance/let-go.js';
import { runRound } from './acceptance/round.js';
import { takeNodesToTest } from './acceptance/take.js';
import { waitForApi } from './api/wait-for-api.js';
import { checkCerts } from './certs/check.js';
import { rotateContourCerts } from './certs/contour.js';
import { rotateControlPlaneCerts } from './certs/control-plane.js';
import { updateKubeletClientCert } from './certs/kubelet-client.js';
import { rotateKurlProxyCert } from './certs/kurl-proxy.js';
import { rotateRegistryCert } from './certs/registry.js';
import { checkRotateCertsDue, stampCertRotation } from './certs/stamp.js';
import { reconcileInternalLoadBalancer } from './endpoint/balancer.js';
import { setKubeconfigServer } from './endpoint/repoint.js';
import { awaitRun } from './fleet/await-run.js';
import { findClusters } from './fleet/find-clusters.js';
import { pauseChildren } from './fleet/pause-children.js';
import { diagnoseGpu } from './gpu/diagnose-gpu.js';
import { deployDevicePlugin } from './gpu/plugin/deploy.js';
import { removeDevicePlugin } from './gpu/plugin/remove.js';
import { deployGpuStack } from './gpu/stack/deploy.js';
import { loadDriver } from './gpu/stack/driver-upgrade.js';
import { keepGpuStack } from './gpu/stack/keep.js';
import { removeGpuStack } from './gpu/stack/remove.js';
import { gpuStackStatus } from './gpu/stack/status.js';
import { verifyGpu } from './gpu/verify/verify-gpu.js';
import { waitForKarpenter } from './karpenter/controller.js';
import { installChart } from './karpenter/install.js';
import { applyNodePools } from './karpenter/pools.js';
import { removeNodePools, uninstallChart } from './karpenter/remove.js';
import { excludeUpgrader, restoreUpgrader } from './karpenter/upgrader.js';
import { verifyKarpenter } from './karpenter/verify.js';
import { checkNeed, checkNode, handOverNode, reboot, runTask } from './maintenance/actions.js';
import { closeSeries } from './maintenance/close-series.js';
import { askController } from './maintenance/controllers/ask.js';
import { awaitDriverVersion, endDriverHold, holdDriverUpgrade } from './maintenance/controllers/driver-hold.js';
import { cordonAhead } from './maintenance/cordon-ahead.js';
import { emptyNode } from './maintenance/empty.js';
import { guardNode } from './maintenance/guard.js';
import { clearLatePods } from './maintenance/late-pods.js';
import { lockKured } from './maintenance/lock-kured.js';
import { checkOutcome } from './maintenance/outcome.js';
import { awaitIdleNodes, awaitJobs } from './maintenance/released.js';
import { giveUpNode, proveNode, reopenNode } from './maintenance/reopen.js';
import { checkReturn, returnNodes } from './maintenance/return-nodes.js';
import { surveyNodes } from './maintenance/survey.js';
import { takeNode } from './maintenance/take.js';
import { watchNodes } from './maintenance/watch.js';
import { clearNode } from './nodes/clear.js';
import { drain, liftCordons, releaseClaims } from './nodes/drain.js';
import { cordon, label, taint, uncordon } from './nodes/marks.js';
import { untaint } from './nodes/untaint.js';
import { queueNotices } from './notices/queue.js';
import { postNotice } from './notices/webhook.js';
import { releaseLock } from './ops/lock.js';
import { removeTaskPods } from './ops/task-pods.js';
import { readWindowAt } from './ops/window.js';
import { removeOsds, restoreOsds } from './purge/osds.js';
import {
  checkPurge,
  deleteNode,
  editKubeadmConfig,
  recheckPurge,
  removeEtcdMember,
  snapshotEtcd,
} from './purge/steps.js';
import { findGpuFaults } from './repair/find.js';
import { checkFault, confirmFault, restartPlugin } from './repair/steps.js';
import { cancelIdleSteps } from './runtime/cancel-idle.js';
import { readServiceFacts } from './runtime/service-facts.js';
import { clusterStatus } from './status/cluster-status.js';
import { reportFaults } from './status/report.js';
import { reconcileMgrCount, reconcileMonCount } from './storage/daemon-counts.js';
import { cephFilesystemOk, waitForCephFilesystem } from './storage/filesystem.js';
import { setManagerPoolReplication } from './storage/manager-pool.js';
import { prioritizeRook } from './storage/priority.js';
import { setReplication } from './storage/replication.js';
import { useNodesForStorage } from './storage/storage-nodes.js';
import { uninstall } from './uninstall/uninstall.js';
import { scaleMonitoring } from './upkeep/monitoring.js';
import { confirmGpuNodes, surveyCluster } from './upkeep/survey.js';

export { kubeConfigFor, type KubeConfigOptions } from './runtime/kube-config.js';
export type { AccessPolicy };

/** The activities for a worker. Those whose names start with `slipway` serve Slipway's own workflows only. */
export function createActivities(
  policy: AccessPolicy = policyFromEnv(),
  { uiUrl }: { uiUrl?: string | undefined } = {},
) {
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
    slipwayReportFaults: reportFaults(policy),
    slipwayReadService: readServiceFacts,
    slipwayQueueNotices: queueNotices,
    slipwayPostNotice: postNotice(uiUrl),
    slipwayFindClusters: findClusters(policy),
    slipwayUninstall: uninstall(policy),
    slipwayAwaitRun: awaitRun,
    slipwayPauseChildren: pauseChildren,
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
    slipwayGuardNode: guardNode(policy),
    slipwayAskController: askController(policy),
    slipwayHoldDriverUpgrade: holdDriverUpgrade(policy),
    slipwayAwaitDriverVersion: awaitDriverVersion(policy),
    slipwayEndDriverHold: endDriverHold(policy),
    slipwayClearLatePods: clearLatePods(policy),
    slipwayLockKured: lockKured(policy),
    slipwayCheckReturn: checkReturn(policy),
    slipwayReturnNodes: returnNodes(policy),
    slipwayProveNode: proveNode(policy),
    slipwayReopenNode: reopenNode(policy),
    slipwayGiveUpNode: giveUpNode(policy),
    slipwayReadWindow: readWindowAt,
    slipwayTakeNodesToTest: takeNodesToTest(policy),
    slipwayRunRound: runRound(policy),
    slipwayConcludeAcceptance: concludeAcceptance(policy),
    slipwayEndAcceptance: endAcceptance(policy),
    slipwayFindGpuFaults: findGpuFaults(policy),
    slipwayCheckFault: checkFault(policy),
    slipwayConfirmFault: confirmFault(policy),
    slipwayRestartPlugin: restartPlugin(policy),
  };
}

export type Activities = ReturnType<typeof createActivities>;
