// A node of a maintenance has the id ID/NODE from the start, but a run of its own only from its turn.
import type { Client, WorkflowExecutionDescription } from '@temporalio/client';
import {
  CANCEL_NODE_SIGNAL,
  isUndone,
  MAINTENANCES,
  NODE_QUERY,
  NODE_WORKFLOW,
  type NodeProgress,
  type NodeRow,
  RETRY_NODE_SIGNAL,
} from '../contracts/maintenance.js';
import { emptyReport } from '../contracts/report.js';
import { canonical } from '../contracts/text.js';
import { RunCancelledError, RunFailedError } from './errors.js';
import { narrowedToNode, nothingLeft, stillRunning } from './retrying.js';
import { QUERY_TIMEOUT_MS, Run, type RunStatus } from './run.js';
import { findRun, launchOf, startOrJoin } from './starting.js';
import { Temporal } from './temporal.js';

function toEndState({ outcome, detail = outcome }: NodeRow): Pick<RunStatus, 'state' | 'failure'> {
  if (outcome === 'failed')
    return { state: 'failed', failure: { type: 'Unhealthy', reason: 'NodesFailed', message: detail } };
  return { state: outcome === 'cancelled' || outcome === 'pending' ? 'cancelled' : 'completed' };
}

/** A closed run may be from an earlier run with the parent's id, or from a turn that the node gave back. */
function hasLastWord(
  own: WorkflowExecutionDescription,
  parent: WorkflowExecutionDescription,
  row: NodeRow | undefined,
): boolean {
  if (own.startTime < parent.startTime) return false;
  const isRetry = own.type !== NODE_WORKFLOW;
  return isRetry || !row || !isUndone(row) || own.status.name !== 'COMPLETED';
}

/** What the parent knows of the node, or the node's own run if that says more. */
type Look = (NodeProgress & { own?: undefined; parent: RunStatus }) | { own: Run };

/** Stands for a node's run while only its parent knows of the node. */
class NodeRun<Result> extends Run<Result> {
  private readonly parent: Run;

  constructor(
    temporal: Temporal,
    { workflowId, runId }: WorkflowExecutionDescription,
    private readonly node: string,
  ) {
    super(temporal, `${workflowId}/${node}`, runId, true);
    this.parent = new Run(temporal, workflowId, runId, true);
  }

  override get url(): string {
    return this.parent.url;
  }

  override async status(): Promise<RunStatus> {
    const look = await this.look();
    if (look.own) return look.own.status();
    const {
      step,
      row,
      parent: { taskQueue, stalled },
    } = look;
    const state = row ? toEndState(row) : ({ state: step?.isPaused ? 'paused' : 'running' } as const);
    const warnings = row?.detail && row.outcome !== 'failed' ? [`${row.name} ${row.outcome}: ${row.detail}`] : [];
    const about = { id: this.id, taskQueue, workflow: NODE_WORKFLOW, ...(stalled && { stalled }) };
    return { ...about, ...state, steps: step ? [step] : [], ...emptyReport(), warnings };
  }

  override async *progress(): AsyncGenerator<RunStatus> {
    const changes = this.parent.progress();
    try {
      for (let last: RunStatus | undefined, isOver = false; !isOver;) {
        isOver = (await changes.next()).done ?? false;
        const { own } = await this.look();
        if (own) {
          yield* own.progress();
          return;
        }
        const status = await this.status();
        if (canonical(status) !== canonical(last)) yield (last = status);
        isOver ||= status.state !== 'running' && status.state !== 'paused';
      }
    } finally {
      await changes.return(undefined);
    }
  }

  override async result(): Promise<Result> {
    let last: RunStatus | undefined;
    for await (last of this.progress());
    const look = await this.look();
    if (look.own) return look.own.result() as Promise<Result>;
    if (last?.failure) throw new RunFailedError(last.failure);
    const { row } = look;
    if (!row || last?.state !== 'completed') throw new RunCancelledError(this.id);
    const summary = `${row.name} ${row.outcome}${row.detail ? `: ${row.detail}` : ''}`;
    return {
      summary,
      row,
      dryRun: false,
      attention: row.outcome === 'skipped' ? [summary] : [],
      ...emptyReport(),
    } as Result;
  }

  override async cancel(): Promise<boolean> {
    const look = await this.look();
    if (look.own) return look.own.cancel();
    if (!look.row) await this.signal(CANCEL_NODE_SIGNAL);
    return !look.row;
  }

  override launch() {
    return this.parent.launch();
  }

  override origin() {
    return this.parent.origin();
  }

  override nodeDone(node: string): Promise<void> {
    return this.parent.nodeDone(node);
  }

  override async retry(): Promise<Run<Result>> {
    const look = await this.look();
    if (look.own) return look.own.retry() as Promise<Run<Result>>;
    if (look.row && !isUndone(look.row)) throw nothingLeft(this.id);
    if (look.row) {
      const again = narrowedToNode(await launchOf(this.temporal, this.parent.id), this.id, {
        node: this.node,
        maxUnavailable: look.parent.nodes?.maxUnavailable,
      });
      const { runId, joined } = await startOrJoin(this.temporal, again);
      return new Run(this.temporal, this.id, runId, joined);
    }
    if (look.step && !look.step.isPaused) throw stillRunning(this.id);
    await this.signal(RETRY_NODE_SIGNAL);
    return this;
  }

  async look(): Promise<Look> {
    const { temporal, node } = this;
    const parent = await this.parent.status();
    const isOpen = parent.state === 'running' || parent.state === 'paused';
    const { step, row }: NodeProgress = isOpen
      ? await this.ask()
      : { row: parent.nodes?.rows.find(({ name }) => name === node) };
    const [own, whole] = await Promise.all([
      findRun(temporal, step?.runId ?? this.id),
      findRun(temporal, this.parent.id),
    ]);
    if (own && (own.status.name === 'RUNNING' || (!step && whole && hasLastWord(own, whole, row))))
      return { own: new Run(temporal, own.workflowId, own.runId, true) };
    return { step, row, parent };
  }

  /** A parent of format version 2 has no such query, and without a worker none responds. */
  private ask(): Promise<NodeProgress> {
    const query = (client: Client) =>
      client.workflow.getHandle(this.parent.id).query<NodeProgress, [string]>(NODE_QUERY, this.node);
    return this.temporal.call(query, QUERY_TIMEOUT_MS).catch(() => ({}));
  }

  private signal(name: string): Promise<void> {
    return this.temporal.call((client) => client.workflow.getHandle(this.parent.id).signal(name, { node: this.node }));
  }
}

/** The node that `id` names, if a maintenance has it and no run of its own stands for it. */
export async function attachToNode<Result>(temporal: Temporal, id: string): Promise<Run<Result> | undefined> {
  const [, parentId, node] = /^(.+)\/([^/]+)$/s.exec(id) ?? [];
  const parent = parentId && node && (await findRun(temporal, parentId));
  if (!parent || !MAINTENANCES.includes(parent.type)) return undefined;
  const run = new NodeRun<Result>(temporal, parent, node);
  const look = await run.look();
  if (look.own) return look.own as Run<Result>;
  const isSurveying = look.parent.state === 'running' && !look.parent.nodes;
  return (look.step ?? look.row ?? look.parent.stalled) || isSurveying ? run : undefined;
}
