import { createLogUpdate } from 'log-update';
import wrapAnsi from 'wrap-ansi';
import type { RunStatus } from '../client.js';
import { formatMs } from '../contracts/duration.js';
import { formatFinding } from '../contracts/findings.js';
import { formatBar, formatFailureGroup } from '../contracts/fleet.js';
import { describeForecast, describeUndone } from '../contracts/maintenance.js';
import type { StepProgress, StepState } from '../contracts/progress.js';
import { countWrites, formatCounts } from '../contracts/report.js';
import { few } from '../contracts/text.js';
import { type Colour, isTerminal, paint, say } from './output.js';

const SPINNER = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏';
const FRAME_MS = 100;

const MARKS: Record<Exclude<StepState, 'running'>, [Colour, string]> = {
  pending: ['dim', '○'],
  paused: ['yellow', '‖'],
  completed: ['green', '✔'],
  skipped: ['yellow', '↷'],
  failed: ['red', '✖'],
  cancelled: ['yellow', '■'],
};

export interface View {
  update: (status: RunStatus) => void;
  /** A line that stays. */
  note: (line: string) => void;
  close: () => void;
}

function elapsed({ startedAt, endedAt }: StepProgress): string {
  return startedAt ? formatMs(Math.max(0, (endedAt ? Date.parse(endedAt) : Date.now()) - Date.parse(startedAt))) : '';
}

/** The reason for a failure or a skip follows the list once, in the error or in the report. */
function notesOf({ state, waitingFor, findings = [], outcome }: StepProgress, { changes }: RunStatus): string[] {
  const followsLater = state === 'failed' || (state === 'skipped' && changes.some(({ detail }) => detail === outcome));
  if (state !== 'running') return outcome && !followsLater ? [outcome] : [];
  return [...(waitingFor ? [`Waiting: ${waitingFor}`] : []), ...findings.slice(0, 3).map(formatFinding)];
}

function describeCancel({ steps, fleet }: RunStatus): string | undefined {
  if (fleet?.running) return 'The cancel waits for each running cluster to finish an action that has begun';
  const finishing = steps.filter(({ mustFinish }) => mustFinish).map(({ target }) => target ?? 'this node');
  if (finishing.length === 0) return undefined;
  return `The cancel waits for ${few(finishing)}: the action has begun, so it finishes and is checked first. Nothing new begins`;
}

function remarksOf(status: RunStatus): string[] {
  const { id, stalled, isCancelling, pausedUntil, fleet, nodes } = status;
  const { awaits } = fleet ?? nodes ?? {};
  return [
    stalled,
    isCancelling && describeCancel(status),
    pausedUntil && `Paused until ${pausedUntil}. "slipway retry ${id}" tries the step again`,
    ...(fleet?.failures.map(formatFailureGroup) ?? []),
    ...(nodes ? [...describeUndone(nodes), ...describeForecast(nodes)] : []),
    awaits && `Waiting for "slipway ${awaits} ${id}"`,
  ].filter((line): line is string => Boolean(line));
}

function indent(note: string): string {
  const wrapped = isTerminal() ? wrapAnsi(note, Math.max(20, process.stderr.columns - 5), { hard: true }) : note;
  return wrapped.replace(/^/gm, '    ');
}

export function formatSteps(status: RunStatus, spinner = '…'): string {
  const titleOf = ({ title, target }: StepProgress) => (target ? `${target}: ${title}` : title);
  const width = Math.max(...status.steps.map((step) => titleOf(step).length));
  const lines = status.steps.flatMap((step) => {
    const mark = step.state === 'running' ? paint('cyan', spinner) : paint(...MARKS[step.state]);
    const counts = step.counts && countWrites(step.counts) > 0 ? formatCounts(step.counts) : '';
    const head = `${mark} ${titleOf(step).padEnd(width)}  ${paint('dim', `${elapsed(step).padStart(6)}  ${counts}`.trimEnd())}`;
    return [
      head.trimEnd(),
      ...notesOf(step, status).map((note) => indent(paint(step.state === 'running' ? 'yellow' : 'dim', note))),
    ];
  });
  if (status.nodes) lines.push(formatBar(status.nodes));
  if (status.fleet)
    lines.push(formatBar(status.fleet), ...status.fleet.oldestRuns.map((id) => paint('dim', `${spinner} ${id}`)));
  return [...lines, ...remarksOf(status).map((line) => paint('yellow', line))].join('\n');
}

/** For a terminal: the list of steps, redrawn in place. */
export class LiveView implements View {
  private readonly screen = createLogUpdate(process.stderr, { showCursor: true });
  private readonly timer = setInterval(() => this.draw(), FRAME_MS);
  private status: RunStatus | undefined;
  private isClosed = false;

  update(status: RunStatus): void {
    this.status = status;
    this.draw();
  }

  note(line: string): void {
    this.screen.clear();
    say(line);
    this.draw();
  }

  close(): void {
    clearInterval(this.timer);
    this.isClosed = true;
    this.screen.done();
  }

  private draw(): void {
    const frame = SPINNER[Math.floor(Date.now() / FRAME_MS) % SPINNER.length];
    if (this.status && !this.isClosed) this.screen(formatSteps(this.status, frame));
  }
}

/** For a log: one line for each change. */
export class LogView implements View {
  private shown = new Set<string>();

  update(status: RunStatus): void {
    const lines = status.steps.flatMap((step) => {
      const name = step.target ? `${step.id} ${step.target}` : step.id;
      const notes = notesOf(step, status);
      if (step.state === 'pending') return [];
      if (step.state === 'running') return ['running', ...notes].map((text) => `${name}: ${text}`);
      const after = step.startedAt ? ` after ${elapsed(step)}` : '';
      return [[`${name}: ${step.state}${after}`, ...notes].join(': ')];
    });
    const tally = status.fleet ?? status.nodes;
    lines.push(...(tally ? [formatBar(tally)] : []), ...remarksOf(status));
    for (const line of lines) if (!this.shown.has(line)) this.note(line);
    this.shown = new Set(lines);
  }

  note(line: string): void {
    say(`${new Date().toISOString().slice(11, 19)} ${line}`);
  }

  close(): void {}
}
