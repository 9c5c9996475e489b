// What a maintenance says before it begins.
import { formatTime } from '../../contracts/duration.js';
import { Failure } from '../../contracts/failures.js';
import { isHandsOn, type Limits, type NodeAction, type NodeRow } from '../../contracts/maintenance.js';
import { clip, few, plural } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import {
  DaemonSets,
  defineKind,
  isCordoned,
  nameOf,
  type Node,
  type ResourceSlice,
  ResourceSlices,
} from '../../kube/objects.js';
import { NodeClaims } from '../cluster/nodes/claims.js';
import { editNodes } from '../cluster/nodes/edit-nodes.js';
import { driverVersionOf } from '../cluster/nodes/expectations.js';
import { describeRisks } from '../cluster/nodes/neighbours.js';
import { classifier, objectionTo } from '../cluster/workloads/drain-plan.js';
import { forbidsDrain, type Job } from '../cluster/workloads/jobs.js';
import { Workloads } from '../cluster/workloads/workloads.js';
import type { Attempt } from '../ops/activity.js';
import { changeOf } from './actions.js';
import { waitForJobs, waitForReplicas } from './standing.js';
import type { SurveyInput } from './survey.js';

/** Of all rows together, so that a result stays small at 5,000 nodes. */
const MOST_DETAIL_LENGTH = 1_000_000;

const exceeds = ({ nodes }: Job, { maxWaiting }: Limits) => nodes.length > Math.max(1, maxWaiting);

export function describeWaits(name: string, workloads: Workloads, other: Wait | undefined, limits: Limits): string[] {
  const [jobs, replicas] = [workloads.jobsOn(name), workloads.replicasOn(name)];
  const wide = jobs.find((job) => exceeds(job, limits));
  const waits = [
    other,
    jobs.length > 0 ? waitForJobs(jobs) : undefined,
    replicas.length > 0 ? waitForReplicas(replicas) : undefined,
  ];
  return [
    ...waits.flatMap((wait) => (wait ? `waits for ${wait.waitingFor}` : [])),
    ...(wide ? [`is cordoned with all ${wide.nodes.length} nodes of that job, which exceeds jobs.maxWaiting`] : []),
  ];
}

/** Says what the input would lead to that its author may not expect. */
export function checkPlan(
  attempt: Attempt,
  options: SurveyInput,
  nodes: Node[],
  workloads: Workloads,
  limits: Limits,
): void {
  const { report, dryRun, clock, pinning } = attempt;
  const { finishAt = Infinity, expect, drain } = options;
  const jobs = [...new Set(nodes.flatMap((node) => workloads.jobsOn(nameOf(node))))];
  const namesOf = (some: Job[]) => few(some.map(({ name }) => name));
  const evicts = options.jobs.onTimeout === 'evict';
  if (evicts && jobs.length > 0 && finishAt <= clock.now() && !pinning.pins.isRerun) {
    const message = `finishBy is ${formatTime(finishAt)}, which has passed, so ${namesOf(jobs)} would be evicted at once. Give a later time`;
    throw new Failure('InvalidInput', 'DeadlinePassed', message);
  }
  const unknown = expect?.driverVersion ? nodes.filter((node) => !driverVersionOf(node)) : [];
  if (unknown.length > 0)
    report.warn(
      `No label shows the driver version of ${few(unknown.map(nameOf))}. Such a node fails unless GPU Feature Discovery labels it after its action`,
    );
  const forbidding = evicts ? jobs.filter((job) => !job.isService && forbidsDrain(job, drain)) : [];
  if (forbidding.length > 0)
    report.warn(`Cannot evict ${namesOf(forbidding)}: a pod has no controller, or has emptyDir data on disk`);
  const wide = dryRun ? jobs.filter((job) => exceeds(job, limits)) : [];
  if (wide.length > 0)
    report.warn(
      `The nodes of one job are cordoned together, so one job at a time exceeds jobs.maxWaiting (${limits.maxWaiting}): ${few(wide.map(({ name, nodes }) => `${name} on ${nodes.length} nodes`))}`,
    );
}

/** Before Kubernetes 1.34, DRA has only these. */
const BETA_SLICES = ['v1beta2', 'v1beta1'].map((version) =>
  defineKind<ResourceSlice>(`resource.k8s.io/${version}`, 'ResourceSlice'),
);

async function usesBetaDra({ kube }: Attempt, node: Node): Promise<boolean> {
  const fieldSelector = `spec.nodeName=${nameOf(node)}`;
  if (await kube.serves({ kind: ResourceSlices, fieldSelector })) return false;
  const lists = await Promise.all(BETA_SLICES.map((kind) => kube.list({ kind, optional: true })));
  return lists.flat().length > 0;
}

/** Says what other tools may do to these nodes meanwhile, and what Slipway cannot see of them. */
export async function warnOfNeighbours(
  attempt: Attempt,
  { action, dcgmLevel = 0 }: SurveyInput,
  nodes: Node[],
  cephDaemonsOn: (node: Node) => unknown[],
): Promise<void> {
  const { report, gaps } = attempt;
  for (const risk of describeRisks(nodes)) report.warn(risk);
  const ofCeph = action.manual || dcgmLevel >= 3 ? nodes.filter((node) => cephDaemonsOn(node).length > 0) : [];
  if (ofCeph.length > 0)
    report.warn(
      `This work may keep ${few(ofCeph.map(nameOf))} away for long. Rook replaces a monitor after 10 minutes, and lets Ceph move an OSD's data after 30`,
    );
  if (nodes[0] && (await usesBetaDra(attempt, nodes[0])))
    gaps.unchecked('This cluster has only the beta API of DRA, so the GPUs that a DRA driver serves are not tested');
}

function describeCondition({ reboot, driver, gpuOperatorDriver, mig }: NodeAction): string | undefined {
  if (gpuOperatorDriver) return 'only if the GPU Operator has an upgrade for it';
  if (mig) return 'only if it lacks that layout';
  if (driver) return 'only if it lacks that driver';
  return reboot && reboot.onlyIfRequired ? 'only if it requires a reboot' : undefined;
}

export async function rehearse(
  attempt: Attempt,
  options: SurveyInput,
  nodes: Node[],
  workloads: Workloads,
  notesOn: (node: Node) => string[],
) {
  const claims = new NodeClaims(attempt);
  const { action } = options;
  const maintenance = {
    workflowId: attempt.run.workflowId,
    series: '',
    state: 'active',
    isHandsOn: isHandsOn(action),
  } as const;
  await editNodes(attempt, nodes, (node) => (isCordoned(node) ? undefined : claims.planCordon(node, { maintenance })));
  const daemonSets = await attempt.kube.list({ kind: DaemonSets });
  const fateOf = classifier(options.drain, { daemonSets, workloads, now: workloads.now });
  const detailLength = Math.min(600, MOST_DETAIL_LENGTH / nodes.length);
  return nodes.map((node): NodeRow => {
    const own = workloads.podsOn(nameOf(node));
    const evicted = own.filter((pod) => fateOf(pod) === 'evict' || workloads.goesLater(pod)).length;
    const objection = objectionTo(own, fateOf)?.message;
    if (objection) attempt.gaps.undone(`${nameOf(node)} would fail. ${objection}`);
    attempt.writer.reportPlanned(changeOf(nameOf(node), options.action));
    const notes = [
      describeCondition(options.action),
      ...notesOn(node),
      objection ? 'its pods block the drain' : evicted > 0 && `evicts ${plural(evicted, 'pod')}`,
    ];
    return {
      name: nameOf(node),
      outcome: 'pending',
      detail: clip(notes.filter(Boolean).join('; '), detailLength) || 'idle',
    };
  });
}
