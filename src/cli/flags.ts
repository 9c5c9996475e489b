import { Option } from 'commander';
import { kebabCase } from '../contracts/text.js';
import type { Field } from './fields.js';

export function flagOf({ path }: Field): string {
  const flag = path.map(kebabCase).join('-');
  // --server is every command's way to reach the cluster.
  return flag === 'server' ? 'new-server' : flag;
}

/** Lists take commas or a repeated flag. A command's words may hold commas, so it takes only the repeat. */
function collect({ path }: Field) {
  return (text: string, earlier: string[] = []) => [
    ...earlier,
    ...(path.at(-1) === 'command' ? [text] : text.split(',')),
  ];
}

export function optionsOf(field: Field): Option[] {
  const { kind, placeholder, description, standard, canBeFalse, canBeNull, path } = field;
  const flag = flagOf(field);
  const help = standard === undefined ? description : `${description} (default: ${JSON.stringify(standard)})`;
  const options = [];
  if (kind === 'switch' || (kind === 'section' && canBeFalse)) options.push(new Option(`--${flag}`, help));
  else if (kind !== 'section')
    options.push(new Option(`--${flag} <${kind === 'map' ? 'key=value,…' : placeholder}>`, help));
  else if (canBeNull) options.push(new Option(`--${flag}`, help).hideHelp());
  if (kind === 'list' || kind === 'map') options[0]?.argParser(collect(field));
  if (canBeFalse) {
    const isWorthShowing = kind !== 'switch' || canBeNull || standard === true;
    options.push(new Option(`--no-${flag}`, `Set ${path.join('.')} to false`).hideHelp(!isWorthShowing));
  }
  return options;
}

/** What the flag gave, as the input wants it. Text that is no number stays, for validation to name its field. */
export function valueOf(field: Field, flags: Record<string, unknown>): unknown {
  const given = flags[new Option(`--${flagOf(field)}`).attributeName()];
  if (field.kind === 'map' && Array.isArray(given)) {
    return Object.fromEntries(given.map((pair: string) => /^([^=]*)=(.*)$/s.exec(pair)?.slice(1) ?? [pair, null]));
  }
  if (field.kind === 'section') return given === true ? {} : given;
  return field.kind === 'number' && typeof given === 'string' && /^-?\d+(\.\d+)?$/.test(given) ? Number(given) : given;
}
