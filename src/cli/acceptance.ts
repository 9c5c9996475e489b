// The verdicts of a test of speed, with a small chart of each test.
import type { Acceptance, Spread } from '../contracts/acceptance.js';
import { groupBy, plural } from '../contracts/text.js';
import { paint, table } from './output.js';

const BARS = '▁▂▃▄▅▆▇█';
const MOST_PASSED = 10;

/** How many nodes have each speed, from slow to fast. A "!" stands for nodes under the limit. */
function chart({ bins, min, max, limit }: Spread): string {
  const tallest = Math.max(...bins);
  const step = (max - min) / bins.length;
  const draw = (count: number, bin: number) => {
    if (count === 0) return '·';
    return min + (bin + 0.5) * step < limit ? '!' : BARS[Math.ceil((count / tallest) * BARS.length) - 1];
  };
  return bins.map(draw).join('');
}

function formatSpreads(group: string, spreads: Spread[]): string {
  const rows = spreads.map((one) => [
    one.test,
    `${one.reference} ${one.unit}`,
    one.limit,
    `${chart(one)} ${one.min} to ${one.max}`,
    one.outliers.map(({ node, value }) => `${node} ${value}`).join(', ') || undefined,
  ]);
  return `${paint('bold', group)}\n${table(['TEST', 'REFERENCE', 'LIMIT', 'SPREAD', 'OUTLIERS'], rows)}\n`;
}

export function formatAcceptance({ nodes, tests, slowRacks }: Acceptance): string {
  const passed = nodes.filter(({ verdict }) => verdict === 'passed');
  const shown = nodes.slice(0, nodes.length - (passed.length > MOST_PASSED ? passed.length : 0));
  const rows = shown.map(({ name, verdict, detail, test, value, unit, reference }) => [
    name,
    verdict,
    detail ?? (test && `its weakest test is ${test}, with ${value} of ${reference} ${unit}`),
  ]);
  return [
    ...[...groupBy(tests, ({ group }) => group)].map(([group, spreads]) => formatSpreads(group, spreads)),
    rows.length > 0 && table(['NODE', 'VERDICT', 'EVIDENCE'], rows),
    shown.length < nodes.length && `${plural(passed.length, 'node')} passed`,
    ...slowRacks.map(({ rack, detail }) => `Rack ${rack}: ${detail}`),
  ]
    .filter(Boolean)
    .join('\n');
}
