import { isWorkflowName, type Result, type WorkflowName } from '../contracts/catalogue.js';
import type { Finding } from '../contracts/findings.js';
import {
  type Action,
  type Change,
  formatCounts,
  formatObject,
  needsAttention,
  type Report,
} from '../contracts/report.js';
import { few, isRecord, kebabCase } from '../contracts/text.js';
import { formatAcceptance } from './acceptance.js';
import { formatClusterStatus } from './cluster-status.js';
import { formatFaultReport, reportIn } from './fault-report.js';
import { fieldsOf, hasFlag } from './fields.js';
import { flagHints } from './flags.js';
import { type Colour, paint, table } from './output.js';

const SIGNS: Record<Action, [Colour, string]> = {
  created: ['green', '+'],
  configured: ['yellow', '~'],
  deleted: ['red', '-'],
  unchanged: ['dim', '='],
  skipped: ['dim', '↷'],
};

function formatChange(change: Change, withDiff: boolean): string[] {
  const { action, detail, diff = [], unchecked } = change;
  const remarks = [detail, unchecked && 'the server could not check it yet'].filter(Boolean).join('; ');
  const head = `${paint(...SIGNS[action])} ${formatObject(change)} ${action}${remarks && `: ${remarks}`}`;
  return [head, ...(withDiff ? diff : []).map((line) => `    ${paint(line.startsWith('-') ? 'red' : 'green', line)}`)];
}

/** Blank lines set these apart, also in a log without colours. */
export function formatAlerts(label: string, texts: readonly string[]): string[] {
  const lines = texts.map((text) => paint('yellow', `${paint('bold', `${label}:`)} ${text}`));
  return lines.length > 0 ? [['', ...lines, ''].join('\n')] : [];
}

export function formatReport({ changes, truncated, counts, warnings }: Report, withDiff = false): string {
  return [
    ...changes.flatMap((change) => formatChange(change, withDiff)),
    ...(truncated ? [`  and more; in all: ${formatCounts(counts)}`] : []),
    ...formatAlerts('Warning', warnings),
  ].join('\n');
}

function formatFindingBlock({ code, nodes, nodeCount, cause, evidence, fix, waitingHelps, ...fault }: Finding): string {
  const xid =
    fault.xid === undefined ? '' : `\n    Xid ${fault.xid}${fault.gpu ? ` on ${fault.gpu}` : ''}: ${fault.meaning}`;
  const action = (fault.action ?? 'none') === 'none' ? '' : `\n    Action of repair-gpu: ${fault.action}`;
  const where = nodeCount > nodes.length ? `${nodeCount} nodes` : few(nodes, nodes.length);
  const wait = waitingHelps ? ' (waiting may help)' : '';
  return `${paint('bold', code)} on ${where}: ${cause}${wait}\n    Evidence: ${evidence}${xid}\n    Fix: ${fix}${action}`;
}

/** A result's `nodes` is its table. */
export function formatRows(rows: unknown): string {
  if (!Array.isArray(rows) || rows.length === 0 || !rows.every(isRecord)) return '';
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row).filter((key) => !Array.isArray(row[key]))))];
  const cells = rows.map((row) => columns.map((column) => row[column] as string | number | undefined));
  return table(
    columns.map((column) => kebabCase(column).toUpperCase()),
    cells,
  );
}

/** A pasted command must not reach the current context instead. */
function formatLeftover({ what, why, command }: Result<'uninstall'>['left'][number], clusterFlags: string | undefined) {
  const flags = command.startsWith('slipway schedule') ? '' : ` ${clusterFlags || '--kubeconfig FILE'}`;
  return `Left: ${what}. ${why}\n    ${command}${flags}`;
}

export function formatResult(result: Result<WorkflowName>, clusterFlags?: string): string {
  const { dryRun, summary, counts } = result;
  const findings = 'findings' in result ? result.findings : [];
  const unsaid =
    findings.length > 0 ? [] : result.attention.filter((one) => ![summary, ...result.warnings].includes(one));
  const ending = dryRun ? `Dry run, so nothing was changed. Planned: ${formatCounts(counts) || 'nothing'}` : summary;
  const report = reportIn(result);
  return [
    report && formatFaultReport(report),
    'slowRacks' in result ? formatAcceptance(result) : formatRows('nodes' in result && result.nodes),
    'speed' in result && result.speed && formatAcceptance(result.speed),
    'nodeCounts' in result ? formatClusterStatus(result) : formatRows('certificates' in result && result.certificates),
    formatRows('clusters' in result && result.clusters),
    ...('left' in result ? result.left.map((one) => formatLeftover(one, clusterFlags)) : []),
    formatRows('duties' in result && result.duties),
    formatRows('conditions' in result && result.conditions.map(({ message, ...row }) => row)),
    ...findings.map(formatFindingBlock),
    formatReport(result, dryRun),
    ...formatAlerts('Needs attention', unsaid),
    paint(needsAttention(result) ? 'yellow' : 'green', ending),
  ]
    .filter(Boolean)
    .join('\n');
}

/** Where to look a failure up, and the flags of the fields that its message names. */
export function formatAdvice({ reason, message }: { reason: string; message: string }, workflow: string): string {
  const hints = isWorkflowName(workflow) ? flagHints(message, fieldsOf(workflow).filter(hasFlag)) : [];
  const flags = hints.length > 0 ? `. As flags: ${hints.join(', ')}` : '';
  return paint('dim', `Reason: ${reason} (see Slipway's docs/troubleshooting.md)${flags}`);
}
