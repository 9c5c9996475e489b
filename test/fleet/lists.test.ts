import { resolve } from 'node:path';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { stringify } from 'yaml';
import { parseClusterList } from '../../src/cli/cluster-list.js';
import { formatBar } from '../../src/contracts/fleet.js';

const read = (text) => parseClusterList(Buffer.from(text), '/fleet/list');

it('reads the same clusters from lines, YAML and JSON, however they were saved', () => {
  const paths = fc.array(fc.stringMatching(/^\/?[a-z0-9][a-z0-9 ._-]{0,10}[a-z0-9]$/), { minLength: 1 });
  fc.assert(
    fc.property(paths, fc.constantFrom('\n', '\r\n'), fc.constantFrom('', '\uFEFF'), (paths, end, mark) => {
      const expected = paths.map((path) => ({ kubeconfig: resolve('/fleet', path) }));
      const forms = [
        `# ours: all\n${paths.join('\n\n')}`,
        stringify(paths),
        JSON.stringify(paths, null, 1),
        stringify({ clusters: expected }),
      ];
      for (const text of forms) expect(read(mark + text.replaceAll('\n', end))).toEqual(expected);
    }),
  );
});

it('takes each context of a kubeconfig, and refuses any other map', () => {
  expect(read('clusters: []\ncontexts: [{ name: a }, { name: b }]')).toEqual(
    ['a', 'b'].map((context) => ({ kubeconfig: '/fleet/list', context })),
  );
  expect(() => read('a: b')).toThrow('must hold a list of clusters');
});

it('draws a bar of one width, that is full only at the end', () => {
  fc.assert(
    fc.property(
      fc.nat(300),
      fc.nat(300),
      fc.nat(300),
      fc.integer({ min: 1, max: 300 }),
      (succeeded, failed, running, left) => {
        const [bar] = formatBar({ total: succeeded + failed + running + left, succeeded, failed, running, left }).split(
          ' ',
        );
        expect([bar.length, bar.at(-1)]).toEqual([30, '░']);
      },
    ),
  );
});
