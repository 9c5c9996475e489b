// Turns the parser's errors into ones that say what to type.
import type { Command, Option } from 'commander';
import type { Failure } from '../contracts/failures.js';
import { nearest } from '../contracts/suggest.js';
import { clip } from '../contracts/text.js';
import { badInput } from './exit.js';
import { fullNameOf } from './help.js';

/** The flags that switch a safety check off. */
const OVERRIDE =
  /(allow-unmanaged|accept-data-loss|allow-in-use|allow-lowering|take-over|overwrite|powered-off|renew-now)$/;
const LONG_FORMS: Record<string, string> = {
  '-l': '--node-selector',
  '--selector': '--node-selector',
  '-n': '--namespace',
};

function adviseOnForce(options: Option[]): string {
  const overrides = options.filter(({ long = '' }) => OVERRIDE.test(long) && !long.startsWith('--no-'));
  const lines = overrides.slice(0, 4).map(({ long, description }) => `\n  ${long}: ${description}`);
  return lines.length > 0 ? `Each override has its own name:${lines.join('')}` : 'It has no check to override';
}

function adviseOnFlag(command: Command, flag: string): string {
  const options = command.options.filter(({ hidden }) => !hidden);
  const known = options.flatMap(({ long }) => long ?? []);
  if (flag === '--force') return adviseOnForce(options);
  if (flag === '--all' && known.includes('--node-selector'))
    return 'To choose every node, give -l kubernetes.io/hostname';
  const inSections = known.filter(
    (one) => one.endsWith((LONG_FORMS[flag] ?? flag).slice(1)) && !one.startsWith('--no-'),
  );
  const meant =
    inSections.length > 0
      ? inSections
          .toSorted((a, b) => a.length - b.length)
          .slice(0, 4)
          .join(' or ')
      : nearest(flag, known);
  if (meant) return `Did you mean ${meant}?`;
  if (command.name() === 'roll-out') return "For a workflow's own flags, give --workflow NAME too";
  return `"${fullNameOf(command)} --help-all" lists the flags`;
}

export function explainUsageError(command: Command, code: string, message: string): Failure {
  const quoted = clip(/'(.*)'/s.exec(message)?.[1] ?? '', 80);
  if (code === 'commander.unknownOption') {
    const flag = quoted.replace(/=.*/, '');
    return badInput(`${command.name()} has no flag ${flag}. ${adviseOnFlag(command, flag)}`);
  }
  if (code === 'commander.unknownCommand') {
    const meant = nearest(
      quoted,
      command.commands.map((one) => one.name()),
    );
    return badInput(
      `There is no command ${quoted}. ${meant ? `Did you mean ${meant}?` : '"slipway --help" lists the commands'}`,
    );
  }
  const problem = message.replace(/^error: (.)/, (_, first: string) => first.toUpperCase()).replace(/\.$/, '');
  return badInput(`${problem}. Usage: ${fullNameOf(command)} ${command.usage()}`);
}
