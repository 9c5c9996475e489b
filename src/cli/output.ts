import { styleText } from 'node:util';

export type Colour = 'red' | 'green' | 'yellow' | 'cyan' | 'dim' | 'bold';

/** A terminal that reports no size, as some job runners' do, cannot be redrawn. */
export const isTerminal = () => process.stderr.rows > 0 && process.env.TERM !== 'dumb' && !process.env.CI;

export function paint(colour: Colour, text: string): string {
  return isTerminal() && process.stdout.isTTY && !process.env.NO_COLOR ? styleText(colour, text) : text;
}

/** For people. Standard output carries results alone. */
export function say(line: string): void {
  process.stderr.write(`${line}\n`);
}

export function print(text: string): void {
  process.stdout.write(`${text}\n`);
}

export function printJson(value: unknown): void {
  print(JSON.stringify(value, null, 2));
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
