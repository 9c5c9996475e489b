// Help pages: examples first, then the flags that most users need.
import { type Command, Help, type Option } from 'commander';
import { groupBy } from '../contracts/text.js';

const WIDTH = 100;
/** A longer term gets a line of its own. */
const WIDEST_TERM = 38;
/** The short page lists only the names of these groups' commands. */
export const BRIEF_GROUPS = {
  cluster: 'Certificates, API endpoint, storage and Karpenter:',
  runs: 'Runs:',
  tools: 'Service and tools:',
};

export interface Page extends Command {
  examples: readonly string[];
  notes: readonly string[];
  advanced: ReadonlySet<Option>;
}

interface Row {
  group: string;
  term: string;
  text: string;
}

const wrap = (text: string, indent: number) =>
  new Help().boxWrap(text, WIDTH - indent).replaceAll('\n', `\n${' '.repeat(indent)}`);

/** Breaks a long command before a flag, as a shell allows. */
function formatExample(example: string): string {
  const lines = [' '];
  for (const part of example.split(/ (?=-)/)) {
    const line = `${lines.pop()}`;
    lines.push(...(line.length + part.length + 3 > WIDTH ? [`${line} \\`, `      ${part}`] : [`${line} ${part}`]));
  }
  return lines.join('\n');
}

function formatRows(rows: readonly Row[], showsAll: boolean): string[] {
  const width = Math.max(0, ...rows.map(({ term }) => term.length).filter((length) => length <= WIDEST_TERM));
  const formatRow = ({ term, text }: Row) =>
    `  ${term.length > width ? `${term}\n${' '.repeat(width + 2)}` : term.padEnd(width)}  ${wrap(text, width + 4)}`;
  return [...groupBy(rows, ({ group }) => group)].map(([group, own]) => {
    const isBrief = !showsAll && Object.values(BRIEF_GROUPS).includes(group);
    const lines = isBrief ? [`  ${wrap(own.map(({ term }) => term).join(', '), 2)}`] : own.map(formatRow);
    return [group, ...lines].join('\n');
  });
}

/** Such as "slipway schedule list". */
export const fullNameOf = (command: Command): string =>
  command.parent ? `${fullNameOf(command.parent)} ${command.name()}` : command.name();

export function formatHelp(page: Page, showsAll: boolean): string {
  const options = page.options.filter(({ hidden }) => !hidden);
  const shown = options.filter((option) => showsAll || !page.advanced.has(option));
  const rows: Row[] = [
    ...page.commands.map((one) => ({ group: one.helpGroup(), term: one.name(), text: one.description() })),
    ...page.registeredArguments.map((one) => ({ group: 'Arguments:', term: one.name(), text: one.description })),
    ...shown.map(({ helpGroupHeading: group = 'Flags:', flags, description }) => ({
      group,
      term: flags,
      text: description,
    })),
  ];
  const name = fullNameOf(page);
  const more = page.parent && shown.length < options.length;
  const ending = [
    ...page.notes,
    ...(more ? [`"${name} --help-all" shows ${options.length - shown.length} more flags.`] : []),
  ];
  const parts = [
    wrap(page.description(), 0),
    page.examples.length > 0 && ['Examples:', ...page.examples.map(formatExample)].join('\n'),
    `Usage: ${name} ${page.usage()}`,
    ...formatRows(rows, showsAll),
    ending.map((line) => wrap(line, 0)).join('\n'),
  ];
  return `${parts.filter(Boolean).join('\n\n')}\n`;
}
