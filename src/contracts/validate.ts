import type { z } from 'zod';
import { Failure } from './failures.js';
import { nearest } from './suggest.js';
import { clip } from './text.js';

const MOST_PROBLEMS = 5;
export const REQUIRED = 'is required';
export const UNKNOWN_FIELD = 'unknown field';

type Issue = z.core.$ZodIssue;

/** What is wrong with one field. */
export interface Problem {
  path: readonly PropertyKey[];
  message: string;
}

export function fieldName(path: readonly PropertyKey[]): string {
  const parts = path.map((part) => (typeof part === 'number' ? `[${part}]` : `.${clip(String(part), 64)}`));
  return parts.join('').replace(/^\./, '') || 'input';
}

/** For `safeParse`. Only here is a schema's list of fields at hand, so unknown fields get one line each. */
export const PLAIN_ERRORS: z.core.ParseContext<Issue> = {
  error(issue) {
    if (issue.code === 'unrecognized_keys') {
      const known = Object.keys((issue.inst as z.ZodObject).shape);
      const meant = issue.keys.map((key, index) => index < MOST_PROBLEMS && nearest(key, known));
      return meant.map((name) => (name ? `${UNKNOWN_FIELD}. Did you mean ${name}?` : UNKNOWN_FIELD)).join('\n');
    }
    if (issue.code === 'too_small' && issue.origin === 'number') return `must be at least ${issue.minimum}`;
    if (issue.code === 'too_big' && issue.origin === 'number') return `must be at most ${issue.maximum}`;
    if (issue.code !== 'invalid_type') return undefined;
    if (issue.input === undefined) return REQUIRED;
    if (issue.expected === 'boolean') return 'must be true or false';
    if (issue.expected === 'object') return 'must be a map of fields';
    const isUnquoted = issue.expected === 'string' && ['number', 'boolean'].includes(typeof issue.input);
    return isUnquoted ? `must be text, not a ${typeof issue.input}. Put the value in quotes` : undefined;
  },
};

/** Whether a branch of a union failed only because the value was meant for another branch. */
function isOtherBranch([issue, ...others]: Issue[]): boolean {
  return others.length === 0 && issue?.path.length === 0 && ['invalid_type', 'invalid_value'].includes(issue.code);
}

function expectation(issue: Issue | undefined): string {
  if (issue?.code === 'invalid_value') return issue.values.map(String).join(' or ');
  return issue?.code === 'invalid_type' ? issue.expected.replace('record', 'map') : 'another value';
}

function explain(issue: Issue, parent: readonly PropertyKey[]): Problem[] {
  const path = [...parent, ...issue.path];
  if (issue.code === 'unrecognized_keys') {
    const lines = issue.message.split('\n');
    return issue.keys.map((key, index) => ({ path: [...path, key], message: lines[index] ?? UNKNOWN_FIELD }));
  }
  if (issue.code === 'invalid_key') return issue.issues.flatMap((inner) => explain(inner, path));
  if (issue.code === 'invalid_union') {
    if (issue.errors.some(([first]) => first?.message === REQUIRED && first.path.length === 0))
      return [{ path, message: REQUIRED }];
    const meant = issue.errors.find((branch) => !isOtherBranch(branch));
    if (meant) return meant.flatMap((inner) => explain(inner, path));
    return [{ path, message: `expected ${issue.errors.map(([first]) => expectation(first)).join(' or ')}` }];
  }
  return [{ path, message: issue.message.replace(/^Invalid input: /, '') }];
}

export function problemsOf(schema: z.ZodType, value: unknown): Problem[] {
  return schema.safeParse(value, PLAIN_ERRORS).error?.issues.flatMap((issue) => explain(issue, [])) ?? [];
}

/**
 * Checks a value against a schema, or throws `InvalidInput` naming each wrong field.
 * `describe` lets a caller name a field as its user gave it, on a line of its own.
 */
export function validate<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  describe?: (problem: Problem) => string,
): z.output<Schema> {
  const result = schema.safeParse(value, PLAIN_ERRORS);
  if (result.success) return result.data;

  const problems = result.error.issues.flatMap((issue) => explain(issue, []));
  const more = problems.length > MOST_PROBLEMS ? [`and ${problems.length - MOST_PROBLEMS} more`] : [];
  const shown = problems.slice(0, MOST_PROBLEMS);
  const message = describe
    ? [...shown.map(describe).sort(new Intl.Collator('en', { numeric: true }).compare), ...more].join('\n')
    : [...shown.map(({ path, message }) => `${fieldName(path)}: ${message}`), ...more].join('; ');
  throw new Failure('InvalidInput', 'BadField', message);
}
