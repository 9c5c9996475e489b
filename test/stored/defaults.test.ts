import { describe, expect, it } from 'vitest';
import { z } from 'zod';
import { changedDefault, FORMAT_VERSION, withDefaultsOf } from '../../src/contracts/defaults.js';
import { ROOT } from '../support/processes.js';
import { defaultsIn, readStored, schemasOf } from '../support/stored.js';

it('gives a run of 0.2.0 exactly the defaults that the release had', async () => {
  const released = JSON.parse(readStored('0.2.0', 'defaults.json'));
  const now = defaultsIn(await schemasOf(`${ROOT}src`), (schema) => withDefaultsOf(2, schema));
  // A difference here needs `changedDefault` on the field. So does a new field that has a default.
  expect(Object.fromEntries(Object.keys(released).map((name) => [name, now[name]]))).toEqual(released);
});

describe('a changed default', () => {
  const twice = changedDefault(z.int().default(3), {
    until: 2,
    former: changedDefault(z.int().default(2), { until: 1, former: z.int().default(1) }),
  });
  const section = z.strictObject({ count: twice.describe('A count') });
  const schema = z
    .strictObject({
      implied: section.prefault({}),
      optional: z.union([section, z.literal(false)]).optional(),
      list: z.array(section).optional(),
      added: changedDefault(z.boolean().default(true), { until: 2, former: z.boolean().optional() }),
      dropped: changedDefault(z.int().optional(), { until: 2, former: z.int().default(7) }),
    })
    .refine(({ dropped }) => dropped !== 0, 'no zero')
    .transform((given) => ({ ...given, double: 2 * given.implied.count }));

  it.each([
    [1, 1, { dropped: 7 }],
    [2, 2, { dropped: 7 }],
    [FORMAT_VERSION, 3, { added: true }],
  ])('is the one of version %i, at any depth', (version, count, others) => {
    expect(withDefaultsOf(version, schema).parse({ optional: {}, list: [{}, { count: 9 }] })).toEqual({
      implied: { count },
      optional: { count },
      list: [{ count }, { count: 9 }],
      double: 2 * count,
      ...others,
    });
  });

  it('keeps the checks, and turns no section on', () => {
    const former = withDefaultsOf(2, schema);
    expect(former.parse({}).optional).toBeUndefined();
    for (const input of [{ dropped: 0 }, { unknown: 1 }]) expect(former.safeParse(input).success).toBe(false);
  });
});
