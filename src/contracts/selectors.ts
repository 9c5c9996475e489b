import { z } from 'zod';
import { isKey, isValue, labelKey, labelValue, objectName, parsedBy } from './names.js';
import { clip } from './text.js';

export interface Requirement {
  key: string;
  /** `In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`. */
  operator: string;
  values?: string[];
}

export type Selector = string | Record<string, string>;

const EMPTY = 'must not be empty';
const OPERATORS: Record<string, string> = { '=': 'In', '==': 'In', '!=': 'NotIn', '>': 'Gt', '<': 'Lt' };

function readTerm(term: string): Requirement {
  const [, setKey, setOperator, set] = /^(\S+)\s+(in|notin)\s*\(([^()]+)\)$/.exec(term) ?? [];
  if (setKey && set?.trim()) {
    return {
      key: setKey,
      operator: setOperator === 'in' ? 'In' : 'NotIn',
      values: set.split(',').map((v) => v.trim()),
    };
  }
  const [, key, sign = '', value = ''] = /^([^\s=!<>]+)\s*(==|!=|=|>|<)\s*(\S*)$/.exec(term) ?? [];
  if (key) return { key, operator: OPERATORS[sign] ?? 'In', values: [value] };
  if (term.startsWith('!')) return { key: term.slice(1).trim(), operator: 'DoesNotExist' };
  return { key: term, operator: 'Exists' };
}

function parseTerm(term: string): Requirement {
  const requirement = readTerm(term);
  const { key, operator, values = [] } = requirement;
  const isNumeric = operator === 'Gt' || operator === 'Lt';
  if (isKey(key) && values.every((value) => isValue(value) && (!isNumeric || /^\d+$/.test(value)))) return requirement;
  throw new SyntaxError(`"${clip(term, 80)}" is not a label selector term; write key=value, key, !key or key in (a,b)`);
}

/** Reads a label selector as kubectl writes it, or a map of labels. */
export function parseSelector(selector: Selector): Requirement[] {
  if (typeof selector !== 'string') {
    return Object.entries(selector).map(([key, value]) => ({ key, operator: 'In', values: [value] }));
  }
  if (selector.trim() === '') throw new SyntaxError(EMPTY);
  return selector.split(/,(?![^()]*\))/).map((term) => parseTerm(term.trim()));
}

export function formatRequirements(requirements: readonly Requirement[]): string {
  const terms = requirements.map(({ key, operator, values = [] }) => {
    if (operator === 'Exists') return key;
    if (operator === 'DoesNotExist') return `!${key}`;
    if (values.length > 1) return `${key} ${operator.toLowerCase()} (${values.join(',')})`;
    return `${key}${{ NotIn: '!=', Gt: '>', Lt: '<' }[operator] ?? '='}${values[0] ?? ''}`;
  });
  return terms.join(',');
}

export function formatSelector(selector: Selector): string {
  return formatRequirements(parseSelector(selector));
}

export function satisfies(labels: Record<string, string> | undefined, requirements: readonly Requirement[]): boolean {
  return requirements.every(({ key, operator, values = [] }) => {
    const value = labels && Object.hasOwn(labels, key) ? labels[key] : undefined;
    if (value === undefined) return operator === 'NotIn' || operator === 'DoesNotExist';
    if (operator === 'In') return values.includes(value);
    if (operator === 'NotIn') return !values.includes(value);
    if (operator === 'Gt') return /^\d+$/.test(value) && Number(value) > Number(values[0]);
    if (operator === 'Lt') return /^\d+$/.test(value) && Number(value) < Number(values[0]);
    if (operator === 'Gte') return /^\d+$/.test(value) && Number(value) >= Number(values[0]);
    if (operator === 'Lte') return /^\d+$/.test(value) && Number(value) <= Number(values[0]);
    return operator === 'Exists';
  });
}

export const nodeSelector = z
  .union([parsedBy(parseSelector), z.record(labelKey, labelValue).refine((map) => Object.keys(map).length > 0, EMPTY)])
  .meta({ format: 'selector' });

export const nodeChoice = {
  nodes: z.array(objectName).min(1, EMPTY).max(5000).optional().describe('Names of the nodes'),
  nodeSelector: nodeSelector.optional().describe('Label selector of the nodes'),
};

export interface NodeChoice {
  nodes?: string[] | undefined;
  nodeSelector?: Selector | undefined;
}

/** A rule for every object that holds `nodeChoice`. */
export const oneNodeChoice = z.refine<NodeChoice>((choice) => !(choice.nodes && choice.nodeSelector), {
  path: ['nodeSelector'],
  error: 'cannot be combined with nodes. Give only one of them',
});
