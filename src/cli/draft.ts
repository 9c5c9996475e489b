// An input that is still being put together.
import { isRecord } from '../contracts/text.js';
import { badInput } from './exit.js';
import type { Field } from './fields.js';

export type Draft = Record<string, unknown>;

export function assign(draft: Draft, [key = '', ...rest]: readonly string[], value: unknown, flag: string): void {
  if (rest.length === 0) {
    // A flag adds to a section or a map of the file.
    draft[key] = isRecord(value) && isRecord(draft[key]) ? { ...draft[key], ...value } : value;
    return;
  }
  if (draft[key] === false) throw badInput(`${flag} has no effect, because ${key} is turned off`);
  if (!isRecord(draft[key])) draft[key] = {};
  assign(draft[key] as Draft, rest, value, flag);
}

/** In a file, `verify: true` and a bare `verify:` turn a section on. Where null resets a section, null stays. */
export function expandSections(input: Draft, fields: readonly Field[]): void {
  for (const { path, canBeNull } of fields.filter(({ kind }) => kind === 'section')) {
    const value = path.reduce<unknown>((holder, key) => (isRecord(holder) ? holder[key] : undefined), input);
    if (value === true || (value === null && !canBeNull)) assign(input, path, {}, 'The file');
  }
}
