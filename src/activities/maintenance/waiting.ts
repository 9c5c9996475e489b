// What each waiting node still waits for. Pure.
import type { Standing } from '../../contracts/maintenance.js';
import { few } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import { fullName } from '../../kube/objects.js';
import { isHeldBy } from '../cluster/nodes/state.js';
import { describeJobs } from '../cluster/workloads/jobs.js';
import { type BusyNode, isAboutToLeave, type Outlook, type Waiting } from './outlook.js';
import { standingOf, waitForReplicas } from './standing.js';

const MOST_REMEMBERED_JOBS = 32;

/** For a node without jobs. The pods that leave it must find every other node of their job or group cordoned. */
function waitForOthers(outlook: Outlook, own: BusyNode): Wait | undefined {
  const { workloads, nodes, next, leaving, snapshot } = outlook;
  if (!next.has(own)) return waitForReplicas(own.replicas);
  if (own.replicas.length === 0 && !outlook.hasDoomedPods(own)) return undefined;
  const evicts = workloads.evictsOn(own.name);
  const sharesJob = ({ name }: BusyNode) => Object.keys(workloads.evictsOn(name)).some((key) => key in evicts);
  const sharesGroup = (other: BusyNode) =>
    isAboutToLeave(other) &&
    other.replicas.every((one) => leaving.has(one)) &&
    other.replicas.some((one) => own.replicas.some(({ service }) => service === one.service));
  function isOpen({ name }: BusyNode): boolean {
    const node = nodes.get(name);
    return node !== undefined && !isHeldBy(node, snapshot.run);
  }
  const open = outlook.all.filter((other) => (sharesJob(other) || sharesGroup(other)) && isOpen(other));
  if (open.length === 0) return undefined;
  return { waitReason: 'Confirmation', waitingFor: `the cordon of ${few(open.map(({ name }) => name))}` };
}

function withJobs(outlook: Outlook, node: Waiting, { jobs }: BusyNode, standing: Standing): Standing {
  const { input, workloads, now } = outlook;
  const [pending] = (standing.jobs ?? []).flatMap((key) => workloads.pendingPodOf(key) ?? []);
  // The replicas that it has lost would come back.
  const isHalfDrained = Boolean(node.hasHadTurn) && jobs.some(({ isService }) => isService);
  const starves = pending !== undefined && !input.isRepair && !isHalfDrained && !outlook.mustStayCordoned(node);
  const note =
    pending &&
    `. The pod ${fullName(pending.metadata)} is Pending${starves ? ', so the node is not cordoned now' : ''}`;
  const wait: Wait = { waitReason: 'Jobs', waitingFor: describeJobs(jobs) + (note ?? '') };
  // Under evict, the plan takes the jobs instead.
  const evicts = input.jobs.onTimeout === 'evict' && !jobs.some(({ hasRestarted }) => hasRestarted);
  const isOverdue = jobs.some((job) =>
    job.isService ? now >= outlook.givesUpAt(node, job) : !evicts && now >= node.until,
  );
  return { ...standing, starves, isOverdue, wait: standing.isHeld || starves || isOverdue ? wait : undefined };
}

function standingIn(outlook: Outlook, node: Waiting, busy: BusyNode): Standing {
  const { input, nodes, workloads, snapshot, now } = outlook;
  const { name } = node;
  const standing = standingOf(name, nodes.get(name), snapshot.others.get(name), { ...input, run: snapshot.run });
  if (standing.ending) return standing;
  if (standing.wait) return { ...standing, isOverdue: now >= node.until };
  const evicts = workloads.evictsOn(name);
  const own = [...Object.keys(evicts), ...busy.jobs.map(({ key }) => key)];
  const jobs = [...new Set([...own, ...(node.jobs ?? [])])].slice(0, MOST_REMEMBERED_JOBS);
  if (busy.jobs.length > 0) return withJobs(outlook, node, busy, { ...standing, jobs });
  const wait = standing.isHeld ? waitForOthers(outlook, busy) : undefined;
  return { ...standing, jobs, wait, evicts: own.length > 0 ? evicts : undefined };
}

/** Of the waiting nodes that are watched. */
export function standingsIn(outlook: Outlook): Standing[] {
  return [...outlook.waiting].flatMap(([node, busy]) => (node.wait ? standingIn(outlook, node, busy) : []));
}
