import { z } from 'zod';
import { speed } from './acceptance.js';
import { orFalse, timeout } from './cluster.js';
import { hostTaskOptions, hostTaskPermissions } from './disruption.js';
import { drainPermissions, drainSettings } from './drain.js';
import { diagnoseOptions, image, verifyOptions, verifyPermissions } from './gpu.js';
import { commandWords, labelValue, objectName } from './names.js';
import { expect, finishBy } from './outcome.js';
import { neighbourPermissions, type Permission, WATCH, workloadPermissions } from './permissions.js';
import type { StepProgress } from './progress.js';
import { nodeChoice, nodeSelector } from './selectors.js';
import type { Wait } from './wait-reasons.js';
import { timeWindow } from './window.js';

/** The child workflow that takes one node. */
export const NODE_WORKFLOW = 'slipwayMaintainNode';
/** Its parents. */
export const MAINTENANCES: readonly string[] = ['maintainNodes', 'repairGpu'];
export const NODE_DONE_SIGNAL = 'nodeDone';
/** With `{ node }`, for a node that has no run of its own yet. */
export const CANCEL_NODE_SIGNAL = 'cancelNode';
export const RETRY_NODE_SIGNAL = 'retryNode';
export const NODE_QUERY = 'slipwayNode';
/** From a node's run to its parent. Not for callers. */
export const NODE_NEWS_SIGNAL = 'slipwayNodeNews';
/** The id of the step in which a node waits for `nodeDone`. */
export const PERSON_STEP = 'awaitPerson';

/** Temporal lets a run have 2,000 children at a time. */
const MOST_AT_ONCE = 500;
const SHARE = `must be a number from 1 to ${MOST_AT_ONCE}, or a percentage such as "10%". Write a number without quotes`;

export const numberOrPercentage = z.union(
  [z.int().min(1, SHARE).max(MOST_AT_ONCE, SHARE), z.string().regex(/^([1-9]\d?|100)%$/, SHARE)],
  SHARE,
);

/** A percentage is of the chosen nodes, rounded down, and at least one. */
export function resolveShare(share: number | string, nodeCount: number): number {
  if (typeof share === 'number') return share;
  return Math.min(MOST_AT_ONCE, Math.max(1, Math.floor((Number.parseInt(share) * nodeCount) / 100)));
}

const task = z.strictObject({
  image: image.optional().describe('Image of the pod. Default: hostTask.image'),
  command: commandWords.describe('The command and its arguments'),
  onHost: z.boolean().optional().describe("Run the command on the host itself, with the host's programs and files"),
  privileged: z
    .boolean()
    .optional()
    .describe("Give the container access to the node's devices, as firmware tools need"),
  imagePullSecrets: verifyOptions.imagePullSecrets,
  reboot: z.boolean().optional().describe('Reboot the node afterwards'),
});

export type UserTask = z.infer<typeof task>;

export const ACTIONS = {
  reboot: orFalse(
    z.strictObject({
      onlyIfRequired: z.boolean().optional().describe('Reboot only the nodes whose operating system requires it'),
    }),
  ).describe('Reboot the node'),
  run: task.optional().describe('Run your own pod on the node, once'),
  manual: orFalse(z.strictObject({})).describe('Wait while a person does the work. The signal nodeDone ends the wait'),
  driver: z
    .strictObject({ stack: objectName.describe('Name of the GPU stack whose driver version the nodes get') })
    .optional()
    .describe('Load the driver version of a GPU stack, as deployGpuStack does'),
  gpuOperatorDriver: orFalse(z.strictObject({})).describe("Have NVIDIA's GPU Operator upgrade the node's driver"),
  mig: z
    .strictObject({
      config: labelValue.min(1, 'must not be empty').describe("Name of a layout in the MIG manager's config"),
    })
    .optional()
    .describe("Have NVIDIA's MIG manager change the node's layout"),
};

const ONE_ACTION = `must have exactly one of ${Object.keys(ACTIONS).join(', ')}`;

export const action = z
  .strictObject(ACTIONS, { error: ({ input }) => (input === undefined ? ONE_ACTION : undefined) })
  .refine((given) => Object.values(given).filter(Boolean).length === 1, ONE_ACTION)
  .describe('What to do on each node');

export type NodeAction = z.infer<typeof action>;

/** Whether the cluster itself shows that a node has had the action. */
export const showsItsEffect = ({ driver, gpuOperatorDriver, mig }: NodeAction) =>
  [driver, gpuOperatorDriver, mig].some(Boolean);

export const isHandsOn = ({ run, manual }: NodeAction) => Boolean(run ?? manual);

/** Whether the action runs the host's own programs. */
export const needsShell = ({ reboot, run }: NodeAction) => [reboot, run?.onHost, run?.reboot].some(Boolean);

const jobs = z
  .strictObject({
    podSelector: nodeSelector.optional().describe('Also treat the pods with these labels as jobs, and wait for them'),
    evictSelector: nodeSelector
      .optional()
      .describe('Do not wait for the pods with these labels. They never end, and may be evicted'),
    timeout: timeout('24h', "How long to wait for a node's jobs"),
    onTimeout: z
      .enum(['skip', 'fail', 'evict'])
      .default('skip')
      .describe(
        "What to do when a node's jobs do not end in time. skip: uncordon the node unchanged. fail: leave it cordoned. evict: evict the jobs",
      ),
    maxWaiting: z
      .int()
      .min(0)
      .max(MOST_AT_ONCE)
      .optional()
      .describe(
        'How many busy nodes to cordon before their turn. Default: twice maxUnavailable, up to 30% of the nodes. Near finishBy, 30%. In a repair, all',
      ),
  })
  .prefault({})
  .describe("How to wait for a node's jobs");

export type JobRules = z.infer<typeof jobs>;

/** docs/performance.md has the figures behind these. */
const WAITING_PER_TURN = 2;
const MOST_WAITING_SHARE = '30%';

export interface Limits {
  maxUnavailable: number;
  maxWaiting: number;
  /** What `maxWaiting` becomes when the deadline is near. */
  mostWaiting?: number;
}

export function resolveLimits(
  given: { maxUnavailable: number | string; jobs: Pick<JobRules, 'maxWaiting'> },
  nodeCount: number,
): Limits {
  const maxUnavailable = resolveShare(given.maxUnavailable, nodeCount);
  const mostWaiting = given.jobs.maxWaiting ?? Math.max(maxUnavailable, resolveShare(MOST_WAITING_SHARE, nodeCount));
  return {
    maxUnavailable,
    maxWaiting: given.jobs.maxWaiting ?? Math.min(WAITING_PER_TURN * maxUnavailable, mostWaiting),
    mostWaiting,
  };
}

/**
 * The jobs that a maintenance has chosen to evict, by key. Each has the second in which its newest pod was created.
 * A later pod belongs to a new start of the job, and is waited for.
 */
export const evictedJobs = z.record(z.string(), z.number());
export type EvictedJobs = z.infer<typeof evictedJobs>;

const { nodes, nodeSelector: verifySelector, maxParallel, ...verifySettings } = verifyOptions;

const allGpus = z.boolean().default(true).describe('Test every free GPU');

/** How each node is taken out of service, and proved. */
export const nodeSettings = {
  jobs,
  drain: z.strictObject(drainSettings).prefault({}).describe('How to drain a node'),
  verify: z
    .union([z.strictObject({ ...verifySettings, allGpus, speed }), z.literal(false)])
    .prefault({})
    .describe('Run a test pod on a GPU node before the node is uncordoned'),
  timeout: timeout('30m', "How long a node's action may take. Its GPUs get the same time to return"),
};

/** How the run goes through the nodes. */
export const paceSettings = {
  maxUnavailable: numberOrPercentage
    .default(1)
    .describe(
      'How many nodes may be in maintenance at a time, including those of other runs. A number or a percentage',
    ),
  maxFailures: z.int().min(0).default(0).describe('Start no more nodes when more than this many have failed'),
  window: timeWindow.optional(),
};

export const maintenanceOptions = {
  ...nodeChoice,
  action,
  expect,
  finishBy,
  ...paceSettings,
  ...nodeSettings,
  hostTask: hostTaskOptions,
  series: labelValue
    .min(1, 'must not be empty')
    .optional()
    .describe(
      'Skip only the nodes that a run of this series has finished. Default: continue the same work if it is unfinished',
    ),
  skipMissing: z.boolean().optional().describe('Skip a named node that no longer exists. A retry sets this field'),
};

/** What counts as a fault, and what it needs. */
export const faultRules = { gpusPerNode: diagnoseOptions.gpusPerNode, xidActions: diagnoseOptions.xidActions };

export const repairNeed = z.strictObject({
  /** How many GPUs the node must have, since it has lost some already. */
  gpus: z.number(),
  /** A restart of the plugin touches no other pod, so nothing is waited for or drained. */
  keepsPods: z.boolean(),
});

/** What a node needs: the action, only its verification, or nothing. */
const nodeNeed = z.strictObject({ need: z.enum(['action', 'proof', 'none']), repair: repairNeed.optional() });

export type NodeNeed = z.infer<typeof nodeNeed>;

export const nodeRunOptions = {
  node: objectName,
  series: z.string(),
  work: z.string().optional(),
  action,
  expect,
  ...nodeSettings,
  hostTask: hostTaskOptions,
  maxUnavailable: z.int().min(1),
  /** It runs the control plane, etcd or Ceph. */
  isCritical: z.boolean().optional(),
  /** Only a parent of format version 2 gives this. */
  hasTurn: z.boolean().optional(),
  /** The first run id of the parent, whose cordon the node's run takes over. */
  parentRunId: z.string().optional(),
  /** For a node that was cordoned before its turn: what the parent found then, and the jobs to evict. */
  afterWait: nodeNeed.extend({ evicts: evictedJobs.optional(), owner: z.string().optional() }).optional(),
  /** For a repair, whose `action` is taken only if the node's fault needs a reboot. */
  faultRules: z.strictObject(faultRules).optional(),
  /** For a repair that has not named its nodes. It takes none while repairs are stopped. */
  obeysBrake: z.boolean().optional(),
  /** For a repair that may not reboot a critical node. */
  sparesCritical: z.boolean().optional(),
};

export const NODE_OUTCOMES = ['done', 'notNeeded', 'gone', 'skipped', 'failed', 'cancelled', 'pending'] as const;

const nodeRow = z.object({
  name: z.string(),
  outcome: z.enum(NODE_OUTCOMES),
  detail: z.string().optional(),
});

export type NodeRow = z.infer<typeof nodeRow>;

/** Whether a retry must take the node. */
export const isUndone = ({ outcome }: NodeRow) => !['done', 'notNeeded', 'gone'].includes(outcome);

export const maintenanceFindings = z.object({
  nodes: z
    .array(nodeRow)
    .describe('A row for each node, in the order in which the nodes ended. In a dry run, in the planned order'),
});

/** `pending` gives the turn back, since the node must wait for something after all. */
export const nodeRunFindings = z.object({ row: nodeRow });

export type NodeEnding = Omit<NodeRow, 'name'>;

/** Where a node stands that has left the queue, and waits for its turn. */
export interface Standing {
  name: string;
  /** Its maintenance ends before it has begun. */
  ending?: NodeEnding | undefined;
  /** Whether this run has cordoned and claimed it. Only then are its jobs looked at. */
  isHeld?: boolean;
  wait?: Wait | undefined;
  /** The tool whose machine it is, and that would be behind its deletion. */
  owner?: string | undefined;
  /** The time for its wait is up. */
  isOverdue?: boolean | undefined;
  /** One of its jobs has a pod that finds no node, so it must not be cordoned now. */
  starves?: boolean;
  /** The keys of the jobs that it has had while it waited. */
  jobs?: string[];
  /** The jobs that its turn evicts. */
  evicts?: EvictedJobs | undefined;
}

/** The response to `NODE_QUERY`. It is empty for a node that the run does not have. */
export interface NodeProgress {
  /** Until the node has ended. */
  step?: StepProgress | undefined;
  row?: NodeRow | undefined;
}

/** What holds a node's run up, as it tells its parent. */
export interface NodeNews {
  node: string;
  /** Its report comes only at its end, which may be days away. */
  warnings?: string[];
  /** The jobs that have landed on the node during its turn. */
  lateJobs?: string | undefined;
  /** Only a node's run of format version 2 asks. */
  wantsTurn?: boolean;
  step?: Pick<StepProgress, 'id' | 'title' | 'waitingFor' | 'waitReason' | 'isPaused'> | undefined;
}

/** Where a maintenance stands. Each node that is under way is a step. */
export interface NodesProgress {
  total: number;
  succeeded: number;
  /** Also those that were skipped or cancelled. */
  failed: number;
  running: number;
  left: number;
  /** The first nodes that ended undone. Once the run has ended, every node. */
  rows: NodeRow[];
  /** The signal that it waits for. */
  awaits?: 'resume' | undefined;
  /** When the last node is likely to be done. */
  estimatedEnd?: string | undefined;
  /** `finishBy`, as an instant. */
  finishBy?: string | undefined;
  /** Why the run may not be done by then. */
  atRisk?: string | undefined;
  /** @internal As a number. A retry of a few nodes must not take a percentage of those few. */
  maxUnavailable?: number;
}

/** A line for each of the first nodes that ended undone. */
export function describeUndone({ rows }: Pick<NodesProgress, 'rows'>, most = 10): string[] {
  const undone = rows.filter((row) => isUndone(row) && row.outcome !== 'pending').slice(0, most);
  return undone.map(({ name, outcome, detail }) => `${name} ${outcome}${detail ? `: ${detail}` : ''}`);
}

/** The lines on when a maintenance ends. */
export function describeForecast({ estimatedEnd, atRisk }: NodesProgress): string[] {
  return [estimatedEnd ? `Estimated end: ${estimatedEnd.replace(/:\d\d(\.\d+)?Z/, 'Z')}` : [], atRisk ?? []].flat();
}

/** A kubelet that renews its Lease is back. */
export const nodeLeasePermissions: Permission[] = [
  { resource: 'coordination.k8s.io:leases', verbs: WATCH, namespace: 'kube-node-lease' },
];

export const driverUpgradePermissions: Permission[] = [
  ...drainPermissions,
  ...verifyPermissions,
  ...nodeLeasePermissions,
  ...hostTaskPermissions,
  ...workloadPermissions,
  ...neighbourPermissions,
  // For kured's lock.
  { resource: 'apps:daemonsets', verbs: ['patch'], namespace: 'kube-system' },
  { resource: 'apps:daemonsets', verbs: ['patch'], namespace: 'own' },
  // For the tool that has deleted a node.
  { resource: 'events', verbs: ['list'], namespace: 'default' },
  // For the warning before an eviction.
  { resource: 'events', verbs: ['create'] },
  // For etcd's and Ceph's own word on a node.
  { resource: 'apps:deployments', verbs: ['list'] },
  { resource: 'pods/exec', verbs: ['get', 'create'], namespace: 'kube-system' },
  { resource: 'pods/exec', verbs: ['get', 'create'], namespace: 'own' },
  // For a GPU stack's record.
  { resource: 'configmaps', verbs: ['get'], namespace: 'kube-system' },
  { resource: 'configmaps', verbs: ['get'], namespace: 'own' },
];

/** With the logs of the MIG manager, which say why it has failed. */
export const maintenancePermissions: Permission[] = [
  ...driverUpgradePermissions,
  { resource: 'pods/log', verbs: ['get'] },
];
