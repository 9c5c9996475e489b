import { z } from 'zod';
import { acceptFindings, acceptOptions, acceptPermissions } from './acceptance.js';
import { apiFindings, apiOptions, apiPermissions } from './api.js';
import { bringUpFindings, bringUpOptions, oneGpuSection } from './bring-up.js';
import * as certs from './certs.js';
import { runOptions } from './cluster.js';
import * as drain from './drain.js';
import * as endpoint from './endpoint.js';
import { Failure } from './failures.js';
import { faultReport, reportOptions, reportPermissions } from './fault-report.js';
import { rollOutFindings, rollOutInput } from './fleet.js';
import * as stack from './gpu-stack.js';
import * as gpu from './gpu.js';
import * as karpenter from './karpenter.js';
import * as maintenance from './maintenance.js';
import * as nodes from './nodes.js';
import { isWrite, type Permission } from './permissions.js';
import * as purge from './purge.js';
import * as repair from './repair.js';
import { report } from './report.js';
import { returnFindings, returnOptions, returnPermissions } from './return-nodes.js';
import { oneNodeChoice } from './selectors.js';
import * as status from './status.js';
import * as storage from './storage.js';
import { nearest } from './suggest.js';
import { clip } from './text.js';
import { uninstallFindings, uninstallOptions, uninstallPermissions } from './uninstall.js';
import * as upkeep from './upkeep.js';

const input = <Options extends z.ZodRawShape>(options: Options) => z.strictObject({ ...runOptions, ...options });

const attention = z.array(z.string()).describe('Problems that remain although the run has succeeded');

const unchecked = z.array(z.string()).optional().describe('What the run could not check, if anything');
const result = <Findings extends z.ZodRawShape>(findings: Findings) =>
  z.object({ summary: z.string(), dryRun: z.boolean(), attention, unchecked, ...report.shape, ...findings });

export interface Entry {
  description: string;
  input: z.ZodType;
  result: z.ZodType;
  /** The least permissions in the target cluster. The tests run each workflow with exactly these. */
  permissions: readonly Permission[];
  /** Arguments for the command's help. */
  examples: readonly string[];
}

const onOneCluster = {
  bringUp: {
    description: 'Make a new cluster ready for GPU work',
    input: input(bringUpOptions).check(oneGpuSection),
    result: result(bringUpFindings.shape),
    permissions: [...apiPermissions, ...stack.deployStackPermissions, ...acceptPermissions],
    examples: [
      '--kubeconfig gpu-1.yaml --dry-run',
      '--kubeconfig gpu-1.yaml',
      '--device-plugin-min-nodes 4 --device-plugin-gpus-per-node 8 --verify --strict',
    ],
  },
  waitForApi: {
    description: 'Wait until the Kubernetes API is ready',
    input: input(apiOptions),
    result: result(apiFindings.shape),
    permissions: apiPermissions,
    examples: ['--min-ready-nodes 3 --timeout 10m'],
  },
  clusterStatus: {
    description: "Show a cluster's nodes, GPUs, certificates and locks",
    input: input(status.statusOptions),
    result: result(status.statusFindings.shape),
    permissions: status.statusPermissions,
    examples: ['', '-o json'],
  },
  fleetReport: {
    description: 'Show faults, repairs and who waits for a person. Also: report',
    input: input(reportOptions),
    result: result(faultReport.shape),
    permissions: reportPermissions,
    examples: ['--since 24h', '--since 7d -o csv'],
  },
  deployDevicePlugin: {
    description: 'Install or upgrade the GPU device plugin, and wait for GPUs',
    input: input(gpu.devicePluginOptions).check(gpu.oneVersion),
    result: result(gpu.devicePluginFindings.shape),
    permissions: gpu.devicePluginPermissions,
    examples: ['-l pool=gpu --gpus-per-node 8', '--version v0.17.4', '--time-slicing-replicas 4'],
  },
  removeDevicePlugin: {
    description: "Remove Slipway's device plugin",
    input: input(gpu.removeDevicePluginOptions),
    result: result({}),
    permissions: gpu.removeDevicePluginPermissions,
    examples: ['--dry-run'],
  },
  diagnoseGpu: {
    description: 'Explain why nodes have no GPUs, and how to fix them',
    input: input(gpu.diagnoseOptions).check(oneNodeChoice),
    result: result(gpu.diagnosis.shape),
    permissions: gpu.healthPermissions,
    examples: ['', 'gpu-1 gpu-2 -o json'],
  },
  verifyGpu: {
    description: 'Test the GPUs with a pod on each node',
    input: input(gpu.verifyOptions).check(oneNodeChoice),
    result: result(gpu.verification.shape),
    permissions: gpu.verifyPermissions,
    examples: ['', '--image nvcr.io/nvidia/cuda:12.5.0-base-ubuntu22.04 --command nvidia-smi'],
  },
  acceptNodes: {
    description: 'Find the nodes, NICs and racks that are slower than their peers',
    input: input(acceptOptions).check(oneNodeChoice),
    result: result(acceptFindings.shape),
    permissions: acceptPermissions,
    examples: ['-l pool=new', '-l pool=new --taints example.com/starting --floors nic-all-reduce=40'],
  },
  repairGpu: {
    description: 'Find failed GPUs, repair them, and test them',
    input: input(repair.repairOptions).check(oneNodeChoice),
    result: result(repair.repairFindings.shape),
    permissions: repair.repairPermissions,
    examples: ['--dry-run', '--gpus-per-node 8 --verify-dcgm-level 2', '--xid-actions 74=person --reboot-manual'],
  },
  returnNodes: {
    description: 'Check and test repaired nodes, and uncordon those that pass',
    input: input(returnOptions).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(returnFindings.shape),
    permissions: returnPermissions,
    examples: ['gpu-7', 'gpu-7 gpu-8 --verify-dcgm-level 2'],
  },
  deployGpuStack: {
    description: 'Deploy or upgrade the driver, toolkit, plugin and monitoring',
    input: input(stack.stackOptions),
    result: result(stack.stackFindings.shape),
    permissions: stack.deployStackPermissions,
    examples: [
      '--name gpu',
      '--name a100 -l pool=a100 --no-dcgm --images-mirror registry.example.com',
      '--name gpu --driver-image registry.example.com/driver --driver-version 580.65.06',
    ],
  },
  reconcileGpuStack: {
    description: 'Undo unwanted changes to a GPU stack, until it is removed',
    input: input(stack.reconcileStackOptions),
    result: result(stack.stackFindings.shape),
    permissions: stack.stackPermissions,
    examples: ['--name gpu'],
  },
  gpuStackStatus: {
    description: 'Show whether a GPU stack is ready',
    input: input(stack.stackStatusOptions),
    result: result(stack.stackFindings.shape),
    permissions: stack.stackStatusPermissions,
    examples: ['--name gpu -o json'],
  },
  removeGpuStack: {
    description: 'Remove a GPU stack',
    input: input(stack.removeStackOptions),
    result: result({}),
    permissions: stack.removeStackPermissions,
    examples: ['--name gpu --dry-run'],
  },
  untaint: {
    description: 'Remove taints from nodes, and report those that remain',
    input: input(nodes.untaintOptions).check(oneNodeChoice, nodes.explicitTaintsForGpuReady),
    result: result(nodes.untaintFindings.shape),
    permissions: [...nodes.nodeEditPermissions, ...gpu.draPermissions],
    examples: ['', '--taints example.com/starting:NoSchedule --only-gpu-ready'],
  },
  taint: {
    description: 'Add and remove taints, as kubectl does',
    input: input(nodes.taintOptions).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(nodes.editFindings.shape),
    permissions: nodes.nodeEditPermissions,
    examples: ['nodes gpu-1 gpu-2 nvidia.com/gpu=present:NoSchedule', '-l pool=gpu dedicated-'],
  },
  label: {
    description: 'Set and remove labels on nodes',
    input: input(nodes.labelOptions).check(oneNodeChoice, nodes.requiredNodeChoice, nodes.oneLabelChange),
    result: result(nodes.editFindings.shape),
    permissions: nodes.nodeEditPermissions,
    examples: ['nodes gpu-1 gpu-2 pool=gpu spare-'],
  },
  cordon: {
    description: 'Mark nodes as unschedulable',
    input: input(nodes.chosenNodes).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(nodes.editFindings.shape),
    permissions: nodes.nodeEditPermissions,
    examples: ['gpu-1 gpu-2', '-l pool=old'],
  },
  uncordon: {
    description: 'Mark nodes as schedulable',
    input: input(nodes.chosenNodes).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(nodes.editFindings.shape),
    permissions: nodes.nodeEditPermissions,
    examples: ['gpu-1 gpu-2', '-l pool=old'],
  },
  drain: {
    description: 'Cordon nodes and evict their pods',
    input: input(drain.drainOptions).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(drain.drainFindings.shape),
    permissions: drain.drainPermissions,
    examples: [
      'gpu-1 gpu-2 --ignore-daemonsets --delete-emptydir-data',
      '-l pool=old --max-parallel 2 --wait-for-volumes',
    ],
  },
  maintainNodes: {
    description: 'Reboot or change nodes a few at a time, after their jobs end',
    input: input(maintenance.maintenanceOptions).check(oneNodeChoice, nodes.requiredNodeChoice),
    result: result(maintenance.maintenanceFindings.shape),
    permissions: maintenance.maintenancePermissions,
    examples: [
      '-l pool=gpu --action-reboot --max-unavailable 10% --dry-run',
      '-l pool=gpu --action-reboot-only-if-required',
      "-l pool=gpu --action-reboot --expect-kernel-version '>=6.8.0-52' --finish-by 3d",
      'gpu-1 --action-manual',
    ],
  },
  clearNode: {
    description: 'Force-delete the pods that are stuck on a dead node',
    input: input(drain.clearOptions),
    result: result(drain.clearFindings.shape),
    permissions: drain.clearPermissions,
    examples: ['gpu-1', 'gpu-1 --powered-off'],
  },
  purgeNode: {
    description: 'Remove a lost node with its etcd member and Ceph OSDs',
    input: input(purge.purgeOptions),
    result: result(purge.purgeFindings.shape),
    permissions: purge.purgePermissions,
    examples: ['cp-3 --dry-run', 'gpu-1 --drain'],
  },
  checkCerts: {
    description: 'List the certificates and their expiry dates',
    input: input(certs.checkCertsOptions),
    result: result(certs.checkCertsFindings.shape),
    permissions: certs.checkCertsPermissions,
    examples: ['', '--renew-before 90d -o json'],
  },
  rotateCerts: {
    description: 'Renew the certificates that expire soon',
    input: input(certs.rotateCertsOptions),
    result: result(certs.rotateCertsFindings.shape),
    permissions: certs.rotateCertsPermissions,
    examples: ['--dry-run', '--targets controlPlane,kubeletClient --renew-now'],
  },
  reconcileInternalLoadBalancer: {
    description: 'Run HAProxy on every node, in front of all API servers',
    input: input(endpoint.balancerOptions),
    result: result(endpoint.balancerFindings.shape),
    permissions: endpoint.balancerPermissions,
    examples: ['', '--rewrite'],
  },
  setKubeconfigServer: {
    description: 'Change the API address that kubelets use, with a rollback',
    input: input(endpoint.repointOptions).check(oneNodeChoice, nodes.requiredNodeChoice, endpoint.timeToRollBack),
    result: result(endpoint.repointFindings.shape),
    permissions: endpoint.repointPermissions,
    examples: ['-l kubernetes.io/os=linux --new-server https://127.0.0.1:6444'],
  },
  reconcileStorage: {
    description: 'Add nodes to the Rook storage cluster, and raise replication',
    input: input(storage.reconcileStorageOptions).check(oneNodeChoice, storage.replicationRange),
    result: result(storage.storageFindings.shape),
    permissions: storage.storagePermissions,
    examples: ['--dry-run', '-l storage=ceph --max-replication 2'],
  },
  setReplication: {
    description: 'Set the replication level of Ceph pools',
    input: input(storage.setReplicationOptions),
    result: result({}),
    permissions: storage.replicationPermissions,
    examples: ['--level 3', '--level 2 --block-pools replicapool --allow-lowering'],
  },
  waitForCephFilesystem: {
    description: 'Wait until a Ceph filesystem is active',
    input: input(storage.filesystemOptions),
    result: result(storage.filesystemFindings.shape),
    permissions: storage.toolboxPermissions,
    examples: ['--name rook-shared-fs'],
  },
  installKarpenter: {
    description: 'Install Karpenter for Linode on a Rancher cluster',
    input: input(karpenter.installOptions).check(karpenter.knownPool),
    result: result(karpenter.installFindings.shape),
    permissions: karpenter.helmPermissions,
    examples: ['-f karpenter.yaml --dry-run', '-f karpenter.yaml --verify'],
  },
  removeKarpenter: {
    description: 'Remove Karpenter and its machines',
    input: input(karpenter.removeOptions),
    result: result({}),
    permissions: karpenter.helmPermissions,
    examples: ['--dry-run'],
  },
  excludeUpgrader: {
    description: "Keep Rancher's system agent upgrader off Karpenter's nodes",
    input: input(karpenter.upgraderOptions),
    result: result({}),
    permissions: karpenter.upgraderPermissions,
    examples: ['', '--strategy instanceType'],
  },
  maintainCluster: {
    description: 'Run the enabled maintenance tasks once',
    input: input(upkeep.upkeepOptions).check(upkeep.oneDuty),
    result: result(upkeep.upkeepFindings.shape),
    permissions: upkeep.upkeepPermissions,
    examples: ['--dead-nodes --certs --monitoring', '--storage --window-from 02:00 --window-to 05:00'],
  },
  uninstall: {
    description: "Remove Slipway's records, lock and task pods from a cluster",
    input: input(uninstallOptions),
    result: result(uninstallFindings.shape),
    permissions: uninstallPermissions,
    examples: ['--dry-run', ''],
  },
} satisfies Record<string, Entry>;

// A roll-out would wait for ever for the one workflow that does not end.
const { reconcileGpuStack, ...ending } = onOneCluster;

/** Every workflow. The client's types, the commands and their flags, the schemas and the reference come from here. */
export const catalogue = {
  ...onOneCluster,
  rollOut: {
    description: 'Run a workflow on many clusters, canaries first',
    input: rollOutInput<keyof typeof ending>(ending),
    result: result(rollOutFindings.shape),
    permissions: [],
    examples: [
      '--clusters fleet/ --workflow cluster-status --max-failures 100',
      '--fleet fleet.yaml --cluster-selector env=prod --workflow rotate-certs',
      '--clusters fleet/ --workflow maintain-nodes -l pool=gpu --action-reboot --dry-run',
      '--clusters fleet/ --workflow bring-up --input-file input.yaml --canary 2 --approve-after-canary',
    ],
  } satisfies Entry,
};

/** What `maintainNodes` gives each node's run, and gets back. */
export const nodeRun = { input: input(maintenance.nodeRunOptions), result: result(maintenance.nodeRunFindings.shape) };

export type WorkflowName = keyof typeof catalogue;
export type Input<Name extends WorkflowName> = z.input<(typeof catalogue)[Name]['input']>;
export type ParsedInput<Name extends WorkflowName> = z.output<(typeof catalogue)[Name]['input']>;
export type Result<Name extends WorkflowName> = z.output<(typeof catalogue)[Name]['result']>;

export const WORKFLOW_NAMES = Object.keys(catalogue) as WorkflowName[];

export function isWorkflowName(name: string): name is WorkflowName {
  return Object.hasOwn(catalogue, name);
}

/** Also of a node's own run. */
export function permissionsOf(workflow: string): readonly Permission[] {
  return catalogue[isWorkflowName(workflow) ? workflow : 'maintainNodes'].permissions;
}

/** Whether a workflow changes a cluster. A check leaves it as it was, even one that starts pods. */
export function changesCluster(workflow: WorkflowName): boolean {
  return !['checkCerts', 'verifyGpu'].includes(workflow) && permissionsOf(workflow).some(isWrite);
}

export function unknownWorkflow(given: string): Failure {
  const meant = nearest(given, WORKFLOW_NAMES);
  const advice = meant ? `Did you mean ${meant}?` : `The workflow must be one of ${WORKFLOW_NAMES.join(', ')}`;
  return new Failure('InvalidInput', 'UnknownWorkflow', `"${clip(given, 60)}" is not a workflow. ${advice}`);
}

export function jsonSchemaOf(name: WorkflowName, part: 'input' | 'result'): z.core.JSONSchema.JSONSchema {
  const { description, [part]: schema } = catalogue[name];
  return { title: `${name} ${part}`, description, ...z.toJSONSchema(schema, { io: 'input' }) };
}
