import { z } from 'zod';
import { inParallel } from '../../common/async.js';
import { digest } from '../../common/digest.js';
import { Failure } from '../../contracts/failures.js';
import { groupBy } from '../../contracts/text.js';
import { byName, isLinux, isReporting, nameOf, type Node, Nodes } from '../../kube/objects.js';
import { defineState } from '../runtime/saved-state.js';
import type { Attempt } from './activity.js';

/** Stands for a node in records that must stay small at 5,000 nodes. */
export function nodeMark(node: Node): string {
  return digest(nameOf(node), 10);
}

/** Where a node stands in some work that takes the nodes a few at a time. */
export type Stage = 'waiting' | 'active' | 'done';

export interface NodeWindow<T> {
  /** At work already. They fill the window even beyond its limit. */
  active: T[];
  /** Their turn begins now. */
  starting: T[];
  queued: T[];
}

/** Gives the free places of a window to the waiting nodes, in their order. */
export function planWindow<T>(nodes: readonly T[], stageOf: (node: T) => Stage, limit: number): NodeWindow<T> {
  const byStage = groupBy(nodes, stageOf);
  const active = byStage.get('active') ?? [];
  const waiting = byStage.get('waiting') ?? [];
  const free = Math.max(0, limit - active.length);
  return { active, starting: waiting.slice(0, free), queued: waiting.slice(free) };
}

/** The deadline of each node in the window, by its mark. */
export const turnsState = (work: string) => defineState(`turns of ${work}`, z.record(z.string(), z.number()));

/** Gives each node the step's whole timeout, from the start of its turn. A retry finds the same deadlines. */
export class NodeTurns {
  private readonly deadlines: Record<string, number>;
  /** The first release kept one deadline for the whole window, and an upgrade must not reset it. */
  private inherited: number | undefined;

  constructor(
    private readonly attempt: Attempt,
    work: string,
    /** What happens to a node that runs out of time: it fails the step, or the caller gives it a verdict. */
    private readonly onTimeout: 'fail' | 'report' = 'fail',
  ) {
    this.deadlines = attempt.state.get(turnsState(work), {});
    this.inherited = attempt.state.isUnversioned ? attempt.deadline.time : undefined;
  }

  has(node: Node): boolean {
    return nodeMark(node) in this.deadlines;
  }

  remainingMs(node: Node): number {
    return (this.deadlines[nodeMark(node)] ?? Infinity) - this.attempt.clock.now();
  }

  /** Takes the nodes whose turn it is now. */
  update(window: readonly Node[]): void {
    this.keep(window.map(nodeMark));
  }

  begin(node: Node): void {
    this.keep([...Object.keys(this.deadlines), nodeMark(node)]);
  }

  end(node: Node): void {
    this.keep(Object.keys(this.deadlines).filter((mark) => mark !== nodeMark(node)));
  }

  private keep(marks: readonly string[]): void {
    const { deadlines } = this;
    const { deadline, clock } = this.attempt;
    const wanted = new Set(marks);
    const ended = Object.keys(deadlines).filter((mark) => !wanted.has(mark));
    const begun = marks.filter((mark) => !(mark in deadlines));
    if (ended.length + begun.length === 0) return;
    for (const mark of ended) delete deadlines[mark];
    for (const mark of begun) deadlines[mark] = this.inherited ?? clock.now() + deadline.timeoutMs;
    this.inherited = undefined;

    const times = Object.values(deadlines);
    if (times.length === 0) deadline.renew();
    else deadline.moveTo(this.onTimeout === 'fail' ? Math.min(...times) : Math.max(...times));
  }
}

/** How far the step has come through the names. It stays small at any number of nodes. */
export const POSITION_STATE = defineState(
  'progress',
  z.object({
    last: z.string(),
    /** The node that began last. */
    current: z.string(),
    /** Nodes before `last` that are not done. */
    missed: z.record(z.string(), z.literal(true)),
  }),
);

export interface HostWork {
  /** The kind under which the report lists each node. */
  kind: string;
  /** The first node always goes alone, so that a fault that no check can see costs that one only. */
  run: (node: Node, isFirst: boolean) => Promise<void>;
  /** Whether a node needs no work. Without it, a retry goes on from the saved position. */
  isDone?: (node: Node) => boolean;
  maxParallel?: number;
  /** Lower ranks go first. It needs `isDone`, since the saved position follows the names. */
  rankOf?: (node: Node) => number;
  /** A node whose kubelet dies during its task is skipped, and does not fail the step. */
  skipsDyingNodes?: boolean;
}

const WHY_SKIPPED = { dead: 'its kubelet does not report', notLinux: 'not Linux', gone: 'its Node was deleted' };

/** Works on hosts in the order of their names. Returns those that cannot run a task, which it reports as skipped. */
export async function forEachHost(
  attempt: Attempt,
  nodes: readonly Node[],
  work: HostWork,
): Promise<Record<keyof typeof WHY_SKIPPED, string[]>> {
  const { kind, maxParallel = 1, rankOf = () => 0 } = work;
  const turns = new NodeTurns(attempt, kind);
  const position = attempt.state.get(POSITION_STATE, { last: '', current: '', missed: {} });
  const isPassed = ({ metadata: { name, creationTimestamp = '' } }: Node) =>
    name <= position.last && !position.missed[name] && Date.parse(creationTimestamp) < attempt.startedAtInCluster;
  const { isDone = isPassed } = work;
  const { current, last } = position;
  // A node that is at work may be silent because of that work.
  const isAtWork = (node: Node) =>
    turns.has(node) || (nameOf(node) === current && current > last && attempt.state.isUnversioned);
  const skipped = { dead: [] as string[], notLinux: [] as string[], gone: [] as string[] };

  function skip(name: string, why: keyof typeof skipped): void {
    skipped[why].push(name);
    if (why === 'dead' && !work.isDone) position.missed[name] = true;
    attempt.report.skipped({ kind, name }, WHY_SKIPPED[why]);
  }

  let done = 0;
  async function take(node: Node): Promise<void> {
    const name = nameOf(node);
    position.missed[name] = true;
    // Hours may have passed since the list.
    const [live] = isAtWork(node)
      ? [node]
      : await attempt.kube.list({ kind: Nodes, fieldSelector: `metadata.name=${name}` });
    if (!live || !(isReporting(live) || isAtWork(node))) return skip(name, live ? 'dead' : 'gone');
    position.current = name;
    turns.begin(node);
    try {
      await work.run(node, done === 0);
      done++;
      delete position.missed[name];
      if (name > position.last) position.last = name;
    } catch (error) {
      if (!work.skipsDyingNodes || !(error instanceof Failure) || error.reason !== 'NodeDown') throw error;
      skip(name, 'dead');
    }
    turns.end(node);
  }

  const due: Node[] = [];
  for (const node of byName(nodes).sort((a, b) => rankOf(a) - rankOf(b))) {
    const name = nameOf(node);
    if (!isLinux(node)) skip(name, 'notLinux');
    else if (!isReporting(node) && !isAtWork(node)) skip(name, 'dead');
    else if (isDone(node)) attempt.report.unchanged({ kind, name });
    else due.push(node);
  }
  turns.update(due.filter((node) => turns.has(node)));
  while (due[0] && done === 0) await take(due.shift() as Node);
  await inParallel(due, take, maxParallel);
  return skipped;
}
