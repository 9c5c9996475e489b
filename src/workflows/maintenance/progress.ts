// How a maintenance shows its nodes. Pure.
import { isUndone, type NodeProgress, type NodesProgress, PERSON_STEP } from '../../contracts/maintenance.js';
import { stepIdOf, type StepProgress } from '../../contracts/progress.js';
import { MOST_LISTED } from '../../contracts/report.js';
import { few, plural } from '../../contracts/text.js';
import type { Wait } from '../../contracts/wait-reasons.js';
import type { QueuedNode } from './plan.js';
import { CHECK_FAULT, CHECK_NEED } from './steps.js';
import type { Active, Tally, Waiting } from './tally.js';

export const AWAIT_JOBS = { id: 'awaitJobs', title: 'Cordon, and let the jobs finish' };
const AWAIT_TURN = { id: 'awaitTurn', title: 'Wait for its turn' };
const UNDER_WAY = { id: 'maintainNode', title: 'Drain, act and verify' };

export function toProgress({ rows, queue, waiting, active, maxUnavailable }: Tally): NodesProgress {
  const undone = rows.filter(isUndone);
  const running = waiting.length + active.length;
  return {
    total: rows.length + running + queue.length,
    succeeded: rows.length - undone.length,
    failed: undone.length,
    running,
    left: queue.length,
    rows: undone.slice(0, MOST_LISTED),
    maxUnavailable,
  };
}

/** What the steps of one maintenance have in common. */
export interface Setting {
  workflowId: string;
  isRepair: boolean;
  /** When a closed window opens. */
  opensAt: string | undefined;
}

const pausedFor = (id: string, cause: string | undefined) =>
  ({ isPaused: true, waitReason: 'Person', waitingFor: `"slipway retry ${id}": ${cause}` }) as const;
const turnIn = (workflowId: string): Wait => ({ waitReason: 'Turn', waitingFor: `its turn in ${workflowId}` });

function ofWaiting({ name, startedAt, found, wait, isReady, pause }: Waiting, setting: Setting): StepProgress {
  const common = { target: name, state: 'running', startedAt } as const;
  if (isReady) return { ...AWAIT_TURN, ...common, ...turnIn(setting.workflowId) };
  const { activity, title } = setting.isRepair ? CHECK_FAULT : CHECK_NEED;
  const step = found ? AWAIT_JOBS : { id: stepIdOf(activity), title };
  return { ...step, ...common, ...(pause ? pausedFor(`${setting.workflowId}/${name}`, pause.failure.message) : wait) };
}

function ofActive({ name, runId, startedAt, step }: Active): StepProgress {
  const { isPaused, ...told } = step ?? { ...UNDER_WAY, isPaused: false };
  return {
    ...told,
    target: name,
    state: 'running',
    startedAt,
    runId,
    ...(isPaused && pausedFor(runId, step?.waitingFor)),
  };
}

function ofQueue(queue: readonly QueuedNode[], { opensAt }: Setting, jobs?: string): Wait | undefined {
  if (opensAt) return { waitReason: 'Window', waitingFor: `the window, which opens at ${opensAt}` };
  const busy = queue.flatMap(({ name, isBusy }) => (isBusy ? name : []));
  return busy.length > 0
    ? { waitReason: 'Jobs', waitingFor: `the jobs on ${few(busy)}${jobs ? `. ${jobs}` : ''}` }
    : undefined;
}

/** Every node that waits for a person is listed, since `nodeDone` and the notifications go by this. */
export function toSteps({ active, waiting }: Tally, setting: Setting): StepProgress[] {
  const steps = [...active.map(ofActive), ...waiting.map((node) => ofWaiting(node, setting))];
  return steps.filter(({ id, isPaused }, index) => index < MOST_LISTED || id === PERSON_STEP || isPaused);
}

export function toQueueStep({ queue, forecast }: Tally, setting: Setting): StepProgress[] {
  const wait = queue.length > 0 && ofQueue(queue, setting, forecast?.queueText);
  return wait
    ? [{ id: 'queue', title: `${plural(queue.length, 'node')} in the queue`, state: 'running', ...wait }]
    : [];
}

export function progressOfNode(tally: Tally, setting: Setting, name: string): NodeProgress {
  const find = <T extends { name: string }>(nodes: T[]) => nodes.find((node) => node.name === name);
  const [active, waiting, queued] = [find(tally.active), find(tally.waiting), find(tally.queue)];
  if (active) return { step: ofActive(active) };
  if (waiting) return { step: ofWaiting(waiting, setting) };
  if (!queued) return { row: find(tally.rows) };
  const wait = ofQueue([queued], setting) ?? turnIn(setting.workflowId);
  return { step: { id: 'queue', title: 'Wait in the queue', target: name, state: 'running', ...wait } };
}
