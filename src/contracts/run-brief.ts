// Where a run stands, in the few words that lists, search attributes and notifications show.
import type { Cluster } from './cluster.js';
import { PERSON_STEP } from './maintenance.js';
import type { Progress, StepProgress } from './progress.js';
import type { Counts } from './report.js';
import { clip } from './text.js';

/** The memo that holds a run's brief. A list reads it with no query, and so with no worker. */
export const BRIEF_MEMO = 'slipwayBrief';

export const OPEN_STATES = ['working', 'blocked', 'paused'] as const;
export const LISTED_STATES = [...OPEN_STATES, 'needs-attention', 'completed', 'failed', 'cancelled'] as const;
export type ListedState = (typeof LISTED_STATES)[number];

export interface RunBrief {
  /** A roll-out has none. */
  cluster?: string | undefined;
  state: ListedState;
  /** A stable code: a finding's, a failure's or a wait's, or the signal that the run waits for. */
  reason?: string | undefined;
  /** What it waits for, why it failed, or what needs attention. */
  detail?: string | undefined;
  counts: Counts;
  /** Set if the counts are only planned. */
  dryRun?: true | undefined;
}

/** What installers call every cluster, and every kubeconfig. */
const STOCK_CONTEXT = /^(default|local|kubernetes-admin@kubernetes|admin@kubernetes)$/;
const STOCK_FILE = /^(config|kubeconfig|admin|rke2|k3s)$/;

function fileName(list: string): string {
  const [folder, file = ''] = ['', ...(list.split(':')[0] ?? '').split('/')].slice(-2);
  const stem = file.replace(/\.(ya?ml|json|conf|kubeconfig)$/, '') || file;
  return STOCK_FILE.test(stem) && folder ? `${folder}/${stem}` : stem;
}

/** A cluster's name for people: the given one, else a context that says something, else its Secret or file. */
export function displayName({ name, context, secret, kubeconfig, server, inCluster }: Cluster): string {
  const ownContext = context && !STOCK_CONTEXT.test(context) ? context : undefined;
  const place = secret ? `${secret.namespace}/${secret.name}` : (ownContext ?? (kubeconfig && fileName(kubeconfig)));
  return clip(name ?? place ?? server ?? (inCluster ? 'in-cluster' : 'sealed'), 100);
}

/** The running steps that only a person can end. */
export function stepsAwaitingPerson({ steps }: Progress): StepProgress[] {
  return steps.filter(({ id, state, isPaused }) => state === 'running' && (id === PERSON_STEP || isPaused));
}

type Standing = Pick<RunBrief, 'state' | 'reason' | 'detail'>;

const describe = ({ target, waitingFor, outcome }: StepProgress) =>
  `${target ? `${target}: ` : ''}${waitingFor ?? outcome}`;

function ofOpenRun(progress: Progress): Standing {
  const { steps, conditions = [], fleet, nodes, attention } = progress;
  const awaits = fleet?.awaits ?? nodes?.awaits;
  if (awaits) return { state: 'paused', reason: awaits, detail: `the signal ${awaits}` };
  const failed = steps.find(({ state }) => state === 'paused');
  if (failed) return { state: 'paused', reason: 'retry', detail: `the signal retry. ${describe(failed)}` };
  const [manual] = stepsAwaitingPerson(progress);
  if (manual) return { state: 'paused', reason: manual.isPaused ? 'retry' : 'nodeDone', detail: describe(manual) };

  if (attention) return { state: 'needs-attention', reason: 'NeedsAttention', detail: attention.join('. ') };
  if (nodes?.atRisk) return { state: 'blocked', reason: 'DeadlineAtRisk', detail: nodes.atRisk };

  // A reconciler's whole work is to wait.
  const holding = progress.workflow === 'reconcileGpuStack' && conditions.find(({ status }) => status === 'True');
  if (holding && holding.type === 'Ready') return { state: 'working' };
  if (holding) return { state: 'needs-attention', reason: holding.reason, detail: holding.message };
  const waiting = steps.find(({ state, waitingFor }) => state === 'running' && waitingFor);
  if (!waiting) return { state: 'working' };
  // A step that 0.1.0 reported last has no reason.
  const reason = waiting.findings?.[0]?.code ?? waiting.waitReason ?? waiting.id;
  return { state: 'blocked', reason, detail: describe(waiting) };
}

function ofClosedRun({ state, failure, steps, attention = [] }: Progress): Standing {
  if (state === 'failed') return { state, reason: failure?.reason, detail: failure?.message };
  if (state === 'cancelled') return { state };
  if (attention.length === 0) return { state: 'completed' };
  const reason = steps.flatMap(({ findings = [] }) => findings)[0]?.code ?? 'NeedsAttention';
  return { state: 'needs-attention', reason, detail: attention.join('. ') };
}

export function briefOf(progress: Progress): RunBrief {
  const isOpen = progress.state === 'running' || progress.state === 'paused';
  const { detail, ...standing } = isOpen ? ofOpenRun(progress) : ofClosedRun(progress);
  return { ...standing, detail: detail && clip(detail, 600), counts: progress.counts };
}
