import type { z } from 'zod';
import { Failure } from './failures.js';
import { clip } from './text.js';

const MOST_PROBLEMS = 5;

type Issue = z.core.$ZodIssue;

function fieldName(path: readonly PropertyKey[]): string {
  const parts = path.map((part) => (typeof part === 'number' ? `[${part}]` : `.${clip(String(part), 64)}`));
  return parts.join('').replace(/^\./, '') || 'input';
}

/** Whether a branch of a union failed only because the value was meant for another branch. */
function isOtherBranch([issue, ...others]: Issue[]): boolean {
  return others.length === 0 && issue?.path.length === 0 && ['invalid_type', 'invalid_value'].includes(issue.code);
}

function expectation(issue: Issue | undefined): string {
  if (issue?.code === 'invalid_value') return issue.values.map(String).join(' or ');
  return issue?.code === 'invalid_type' ? issue.expected.replace('record', 'map') : 'another value';
}

function explain(issue: Issue, parent: readonly PropertyKey[]): string[] {
  const path = [...parent, ...issue.path];
  if (issue.code === 'unrecognized_keys') return issue.keys.map((key) => `${fieldName([...path, key])}: unknown field`);
  if (issue.code === 'invalid_key') return issue.issues.flatMap((inner) => explain(inner, path));
  if (issue.code === 'invalid_union') {
    const meant = issue.errors.find((branch) => !isOtherBranch(branch));
    if (meant) return meant.flatMap((inner) => explain(inner, path));
    return [`${fieldName(path)}: expected ${issue.errors.map(([first]) => expectation(first)).join(' or ')}`];
  }
  const message = issue.message.endsWith('received undefined') ? 'is required' : issue.message;
  return [`${fieldName(path)}: ${message.replace(/^Invalid input: /, '')}`];
}

/** Checks a value against a schema, or throws `InvalidInput` naming each wrong field. */
export function validate<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  const result = schema.safeParse(value);
  if (result.success) return result.data;

  const problems = result.error.issues.flatMap((issue) => explain(issue, []));
  const more = problems.length > MOST_PROBLEMS ? [`and ${problems.length - MOST_PROBLEMS} more`] : [];
  throw new Failure('InvalidInput', 'BadField', [...problems.slice(0, MOST_PROBLEMS), ...more].join('; '));
}
