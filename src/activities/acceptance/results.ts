// The figures in a test pod's log. Pure.
import { z } from 'zod';
import { parseJson } from '../../common/json.js';
import { clip } from '../../contracts/text.js';
import type { RoundResult } from '../cluster/nodes/state.js';
import { own } from './scores.js';

type Figures = RoundResult['figures'];

/** So that a node's record stays small. */
const MOST_TESTS = 20;

const word = z.union([z.string(), z.number()]).transform((given) => clip(String(given), 40));
const line = z.object({
  test: word.pipe(z.string().min(1)),
  scope: z.enum(['node', 'pair']),
  device: word.nullish(),
  value: z.number().min(0),
  unit: word.nullish(),
});

/** Each test's figure is that of its slowest device. A launcher may put a prefix before each line. */
export function parseResults(log: string): { figures: Figures; unreadable: number } {
  const texts = [...log.matchAll(/slipway-result: *(.*)/g)].map(([, text = '']) => text);
  const lines = texts.flatMap((text) => line.safeParse(parseJson(text.trim())).data ?? []);
  const ofNode = new Set(lines.flatMap(({ test, scope }) => (scope === 'node' ? test : [])));
  const figures = new Map<string, Figures[string]>();
  for (const { test, scope, device, value, unit } of lines) {
    const name = scope === 'pair' && ofNode.has(test) ? `${test}/pair` : test;
    if (value < (figures.get(name)?.value ?? Infinity))
      figures.set(name, { value, unit: unit ?? '', device: device ?? undefined, isOfPair: scope === 'pair' });
  }
  return { figures: Object.fromEntries([...figures].slice(0, MOST_TESTS)), unreadable: texts.length - lines.length };
}

/** A pair's figure is that of its slower rank, and often only one rank prints it. A node with no partner has no such figure. */
export function withPartner(figures: Figures, partner: Figures | undefined): Figures {
  const ofPair = Object.entries(partner ?? {}).filter(
    ([name, { isOfPair, value }]) => isOfPair && value < (own(figures, name)?.value ?? Infinity),
  );
  const ofNode = Object.entries(figures).filter(([, { isOfPair }]) => partner !== undefined || !isOfPair);
  return Object.fromEntries([...ofNode, ...ofPair]);
}

/** NCCL says so with NCCL_DEBUG=INFO. */
export const usesTcp = (log: string) => log.includes('Using network Socket');
