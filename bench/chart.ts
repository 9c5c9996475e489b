// npx tsx bench/chart.ts: draws the rows of docs/performance.md that have peers, so that each figure stands once.
import { readFileSync, writeFileSync } from 'node:fs';
import { ROOT } from '../test/support/processes.js';

const [LEFT, WIDEST, LINE] = [190, 470, 19];
const rows = readFileSync(`${ROOT}docs/performance.md`, 'utf8')
  .split('## Each workflow')[0]
  .split('\n')
  .map((line) => line.split('|').map((cell) => cell.trim().replaceAll('`', '')))
  .filter((cells) => /^\d/.test(cells[4] ?? ''));

let y = 6;
const shapes = rows.flatMap(([, , work, , median, , peers]) => {
  const bars = [[median, 'Slipway'], ...peers.split('; ').map((peer) => /^(.+?) \((.+)\)$/.exec(peer).slice(1))];
  const longest = Math.max(...bars.map(([figure]) => parseFloat(figure)));
  const title = `<text x="10" y="${(y += LINE + 8)}" font-weight="bold">${work}</text>`;
  return [
    title,
    ...bars.map(([figure, name], index) => {
      const width = Math.round((parseFloat(figure) / longest) * WIDEST);
      return [
        `<text x="${LEFT - 8}" y="${(y += LINE)}" text-anchor="end">${name}</text>`,
        `<rect x="${LEFT}" y="${y - 12}" width="${width}" height="14" fill="${index === 0 ? '#0b6bcb' : '#b4bcc4'}"/>`,
        `<text x="${LEFT + width + 6}" y="${y}">${figure}</text>`,
      ].join('');
    }),
  ];
});
writeFileSync(
  `${ROOT}docs/images/speed.svg`,
  `<svg xmlns="http://www.w3.org/2000/svg" width="740" height="${y + 16}" font-family="sans-serif" font-size="13"><rect width="100%" height="100%" fill="#fff"/>${shapes.join('')}</svg>\n`,
);
