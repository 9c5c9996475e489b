import fc from 'fast-check';
import { expect, it } from 'vitest';
import { LineCounter, parseDocument, stringify } from 'yaml';
import { lineFinder } from '../../src/cli/lines.js';

const key = fc.stringMatching(/^[a-z]{1,3}[A-Z]?$/);
const { map } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(key, fc.nat(), fc.constant(null)),
    fc.array(tie('map'), { maxLength: 3 }),
    tie('map'),
  ),
  map: fc.dictionary(key, tie('value'), { minKeys: 1, maxKeys: 4, noNullPrototype: true }),
}));
const STYLES = [
  stringify,
  (value) => `# a comment\n---\n${stringify(value, { indentSeq: false })}`,
  (value) => stringify(value, { collectionStyle: 'flow', lineWidth: 30 }),
  (value) => JSON.stringify(value, null, 2),
];

/** The path and the offset of every key, as a second parser sees them. */
const keysIn = (node, path) =>
  (node?.items ?? []).flatMap((item, index) =>
    item.key
      ? [[[...path, item.key.value], item.key.range[0]], ...keysIn(item.value, [...path, item.key.value])]
      : keysIn(item, [...path, index]),
  );

it('finds the line of every field, in each style of YAML and in JSON', () => {
  fc.assert(
    fc.property(map, fc.constantFrom(...STYLES), (value, write) => {
      const [text, lineCounter] = [write(value), new LineCounter()];
      const lineOf = lineFinder(Buffer.from(text));
      for (const [path, offset] of keysIn(parseDocument(text, { lineCounter }).contents, []))
        expect(lineOf(path), `${path} in\n${text}`).toBe(lineCounter.linePos(offset).line);
    }),
  );
});

it('gives the section of a field that is missing, and the line of an item', () => {
  const lineOf = lineFinder(Buffer.from('a: 1\n\njobs:\n  nodes:\n    - x\n    - y\n'));
  expect([['jobs', 'timeout'], ['jobs', 'nodes', 1], ['other']].map(lineOf)).toEqual([3, 6, undefined]);
});
