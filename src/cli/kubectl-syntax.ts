// Forms that kubectl accepts and Commander does not.
import type { Option } from 'commander';
import { badInput } from './exit.js';

/** Each takes a value. */
const LEADING_FLAG = /^(--kubeconfig|--context|--fleet|--cluster|--server|--namespace|--output|-n|-o)(=|$)/;

/** Moves flags such as --kubeconfig from before the command's name to after it. */
export function moveLeadingFlags(args: readonly string[]): string[] {
  let end = 0;
  for (let match; (match = LEADING_FLAG.exec(args[end] ?? ''));) end += match[2] ? 1 : 2;
  return [...args.slice(end, end + 1), ...args.slice(0, end), ...args.slice(end + 1)];
}

function readSwitch(flag: string, value: string): string {
  const isDryRun = flag === '--dry-run';
  if (value === 'true' || (isDryRun && value === 'server')) return flag;
  if (value === 'false' || (isDryRun && value === 'none')) return flag.replace('--', '--no-');
  if (!isDryRun) throw badInput(`${flag} takes no value, or true or false`);
  throw badInput("--dry-run takes server or none. Slipway's dry run always asks the API server");
}

/** Rewrites `-o=json`, `--dry-run=server` and `--flag=false`. The value of another flag stays as it is. */
export function rewriteEqualSigns(args: readonly string[], options: readonly Option[]): string[] {
  const optionOf = (flag: string | undefined) =>
    options.find(({ long, short }) => flag && [long, short].includes(flag));
  let isValue = false;
  return args.flatMap((word) => {
    const [, flag = '', value = ''] = (isValue ? null : /^(-[^=]+)=(.*)$/s.exec(word)) ?? [];
    const option = optionOf(flag);
    isValue = !isValue && Boolean(optionOf(word)?.required);
    if (!option) return word;
    return option.required ? [flag, value] : readSwitch(flag, value);
  });
}
