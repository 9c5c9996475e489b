import { median } from './measure.js';

export const HEADINGS = ['WORK', 'RUNS', 'MEDIAN', 'WORST', 'TARGET', '', 'PEER (MEDIAN)'];

export const isMiss = (row) => row.includes('MISSED');

export function toRow({ work, samples, target, unit = 's', peers = {} }) {
  const format = (value) => `${value.toFixed(value >= 100 || !unit ? 0 : 2)} ${unit}`.trim();
  const worst = Math.max(...samples);
  const verdict = target === undefined ? ['', ''] : [format(target), worst <= target ? 'met' : 'MISSED'];
  const beside = Object.entries(peers).map(([name, theirs]) => `${format(median(theirs))} (${name})`);
  return [work, samples.length, format(median(samples)), format(worst), ...verdict, beside.join('; ')];
}
