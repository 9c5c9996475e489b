import { styleText } from 'node:util';
import { toYaml } from '../common/yaml.js';

export type Colour = 'red' | 'green' | 'yellow' | 'cyan' | 'dim' | 'bold';

/** A terminal that reports no size, as some job runners' do, cannot be redrawn. */
export const isTerminal = () => process.stderr.rows > 0 && process.env.TERM !== 'dumb' && !process.env.CI;

export function paint(colour: Colour, text: string): string {
  return isTerminal() && process.stdout.isTTY && !process.env.NO_COLOR ? styleText(colour, text) : text;
}

/** From the start of the process. */
const LONGEST_SILENCE_MS = 1000;
let isSilent = true;
let silenceTimer: NodeJS.Timeout | undefined;

function breakSilence(): void {
  isSilent = false;
  clearTimeout(silenceTimer);
}

/** Names what the command does now. That is said only if the command has had nothing else to say for a second. */
export function doing(work: string): void {
  if (!isSilent) return;
  clearTimeout(silenceTimer);
  const tell = () => process.stderr.write(`${work}…\n`);
  const leftMs = LONGEST_SILENCE_MS - performance.now();
  // Loading a library blocks every timer.
  if (leftMs <= 0) tell();
  else silenceTimer = setTimeout(tell, leftMs).unref();
}

/** For people. Standard output carries results alone. */
export function say(line: string): void {
  breakSilence();
  process.stderr.write(`${line}\n`);
}

export function print(text: string): void {
  breakSilence();
  process.stdout.write(`${text}\n`);
}

export const FORMATS = ['json', 'yaml'] as const;
export type Format = (typeof FORMATS)[number];

/** Only a fault report has these. */
export const LAYOUTS = ['csv', 'markdown'] as const;
export type Layout = (typeof LAYOUTS)[number];

export interface OutputFlags {
  output?: Format | undefined;
}

/** The format that a command line asks for, even if the line cannot be parsed. */
export function formatIn(args: readonly string[]): Format | undefined {
  const line = ` ${args.join(' ')} `;
  return FORMATS.find((format) => new RegExp(` (--|-o[ =]?|--output[ =])${format} `).test(line));
}

export function printData(format: Format, value: unknown): void {
  const json = JSON.stringify(value, null, 2);
  print(format === 'json' ? json : toYaml(JSON.parse(json)).trimEnd());
}

export function table(header: readonly string[], rows: readonly (readonly (string | number | undefined)[])[]): string {
  const cells = [header, ...rows].map((row) => row.map((cell) => String(cell ?? '-')));
  const widths = header.map((_, column) => Math.max(...cells.map((row) => row[column]?.length ?? 0)));
  return cells
    .map((row) =>
      row
        .map((cell, column) => cell.padEnd(widths[column] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}
