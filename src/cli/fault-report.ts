// A fault report as tables, for a terminal, a ticket or a spreadsheet.
import { stringify } from 'csv-stringify/sync';
import { type FaultReport, faultReport } from '../contracts/fault-report.js';
import { escapeMarkdown, isRecord, kebabCase } from '../contracts/text.js';
import { type Layout, table } from './output.js';

type Row = Record<string, string | number | undefined>;

const FAULT_COLUMNS = ['node', 'since', 'until', 'gpu', 'serial', 'evidence', 'action', 'outcome', 'gpuHours'];

/** Of `fleetReport`, or of its roll-out. */
export function reportIn(result: unknown): FaultReport | undefined {
  return faultReport.safeParse(isRecord(result) ? (result.faultReport ?? result) : result).data;
}

function toCells(rows: Row[], columns: string[]) {
  const shown = rows.some(({ cluster }) => cluster) ? ['cluster', ...columns] : columns;
  return { header: shown.map(kebabCase), cells: rows.map((row) => shown.map((column) => row[column])) };
}

function toMarkdownTable(header: string[], cells: Row[string][][]): string {
  const line = (texts: string[]) => `| ${texts.join(' | ')} |`;
  const body = cells.map((row) => line(row.map((cell) => escapeMarkdown(String(cell ?? '')))));
  return [line(header), line(header.map(() => '---')), ...body].join('\n');
}

export function formatFaultReport(
  { waiting, faults, gpuHoursLost, repeatOffenders }: FaultReport,
  layout?: Layout,
): string {
  if (layout === 'csv') {
    const { header, cells } = toCells(faults, FAULT_COLUMNS);
    return stringify([header, ...cells], { escape_formulas: true, eof: false });
  }
  const sections: [string, Row[], string[]][] = [
    ['Waiting for a person', waiting, ['node', 'since', 'why', 'next']],
    ['Faults', faults, FAULT_COLUMNS],
    ['Nodes that keep failing', repeatOffenders, ['node', 'faults']],
  ];
  const blocks = sections.flatMap(([title, rows, columns]) => {
    if (rows.length === 0) return [];
    const { header, cells } = toCells(rows, columns);
    return layout
      ? `## ${title}\n\n${toMarkdownTable(header, cells)}`
      : `${title}:\n${table(
          header.map((name) => name.toUpperCase()),
          cells,
        )}`;
  });
  return [...blocks, `GPU-hours lost: ${gpuHoursLost}`].join('\n\n');
}
