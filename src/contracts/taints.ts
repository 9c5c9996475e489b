import { z } from 'zod';
import { isKey, isValue, KEY_RULE, labelKey, labelValue, parsedBy, VALUE_RULE } from './names.js';
import { clip } from './text.js';

export const EFFECTS = ['NoSchedule', 'PreferNoSchedule', 'NoExecute'] as const;

export const CONTROL_PLANE_TAINTS = [
  'node-role.kubernetes.io/control-plane:NoSchedule',
  'node-role.kubernetes.io/master:NoSchedule',
];

/** A taint, or without its effect, that key under every effect. A taint's identity is its key and effect. */
export interface TaintPattern {
  key: string;
  value?: string | undefined;
  effect?: string | undefined;
}

/** Reads kubectl's grammar: `key[=value]:Effect` or `key`, with a trailing `-` for a removal. */
export function parseTaint(text: string): TaintPattern & { remove: boolean } {
  const refuse = (why: string) => new SyntaxError(`"${clip(text, 80)}" is not a taint: ${why}`);
  const remove = text.endsWith('-');
  const [pair = '', effect, ...moreEffects] = (remove ? text.slice(0, -1) : text).split(':');
  const [key = '', value, ...moreValues] = pair.split('=');

  if (moreEffects.length + moreValues.length > 0) throw refuse('write key=value:Effect, with one "=" and one ":"');
  if (!isKey(key)) throw refuse(`its key must be ${KEY_RULE}`);
  if (value !== undefined && !isValue(value)) throw refuse(`its value must be ${VALUE_RULE}`);
  if (value !== undefined && effect === undefined) throw refuse(`a value needs an effect, as in ${pair}:NoSchedule`);
  if (effect !== undefined && !EFFECTS.some((known) => known === effect)) {
    const meant = EFFECTS.find((known) => known.toLowerCase() === effect.toLowerCase()) ?? 'NoSchedule';
    throw refuse(`its effect must be one of ${EFFECTS.join(', ')}, as in ${pair}:${meant}`);
  }
  return { key, ...(value ? { value } : {}), ...(effect ? { effect } : {}), remove };
}

export function toPattern(taint: string | TaintPattern): TaintPattern {
  return typeof taint === 'string' ? parseTaint(taint) : taint;
}

export function formatTaint({ key, value, effect }: TaintPattern): string {
  return `${key}${value ? `=${value}` : ''}${effect ? `:${effect}` : ''}`;
}

export function matchesTaint(pattern: TaintPattern, taint: TaintPattern): boolean {
  return pattern.key === taint.key && (pattern.effect === undefined || pattern.effect === taint.effect);
}

export const effect = z.enum(EFFECTS, {
  error: ({ input }) =>
    typeof input === 'string' && input.endsWith('-')
      ? 'has a trailing "-", which belongs only to the text form: write "key:NoSchedule-" to remove a taint, or the effect "NoSchedule"'
      : `must be one of ${EFFECTS.join(', ')}`,
});

export const taintPatterns = z
  .array(
    z.union([
      parsedBy(parseTaint),
      z.strictObject({ key: labelKey, value: labelValue.optional(), effect: effect.optional() }),
    ]),
  )
  .min(1, 'must name at least one taint')
  .max(100);

const toleration = z
  .strictObject({
    key: labelKey.optional(),
    operator: z.enum(['Exists', 'Equal']).optional(),
    value: labelValue.optional(),
    effect: effect.optional(),
    tolerationSeconds: z.int().optional(),
  })
  .refine(({ key, operator }) => key !== undefined || operator === 'Exists', 'without a key, operator must be Exists')
  .refine(({ value, operator }) => !value || operator !== 'Exists', 'with operator Exists, leave value out')
  .refine(
    (given) => given.tolerationSeconds === undefined || given.effect === 'NoExecute',
    'tolerationSeconds needs the effect NoExecute',
  );

export const tolerations = z.array(z.union([parsedBy(parseTaint), toleration])).max(100);

/** Sorts kubectl's arguments into additions and removals. An object is an addition. */
export function splitTaints(taints: readonly (string | TaintPattern)[]): {
  add: TaintPattern[];
  remove: TaintPattern[];
} {
  const parsed = taints.map((taint) => (typeof taint === 'string' ? parseTaint(taint) : { ...taint, remove: false }));
  const pick = (wanted: boolean) => parsed.flatMap(({ remove, ...taint }) => (remove === wanted ? taint : []));
  return { add: pick(false), remove: pick(true) };
}

function contradictionIn(taints: readonly (string | TaintPattern)[]): string | undefined {
  const { add, remove } = splitTaints(taints);
  for (const taint of add) {
    const text = formatTaint(taint);
    if (!taint.effect)
      return `${text} needs an effect: write ${text}:NoSchedule to add it, or ${taint.key}- to remove it`;
    if (add.some((other) => other !== taint && matchesTaint(other, taint))) return `${text} is added twice`;
    if (remove.some((pattern) => matchesTaint(pattern, taint))) return `${text} is both added and removed`;
  }
  return undefined;
}

export const taintChanges = taintPatterns.superRefine(
  (taints, context) => {
    const message = contradictionIn(taints);
    if (message) context.addIssue({ code: 'custom', message });
  },
  { when: ({ issues }) => issues.length === 0 },
);
