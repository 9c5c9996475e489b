import fc from 'fast-check';
import { expect, it } from 'vitest';
import { planTaints } from '../../src/activities/cluster/nodes/taint-plan.js';

it('a taint plan changes only what it names, and needs no second pass', () => {
  const taint = fc.record({
    key: fc.constantFrom('a', 'b', 'c'),
    value: fc.constantFrom(undefined, 'x'),
    effect: fc.constantFrom('NoSchedule', 'NoExecute'),
  });
  const taints = fc.uniqueArray(taint, { selector: ({ key, effect }) => key + effect });
  fc.assert(
    fc.property(taints, taints, (live, wanted) => {
      const changes = { add: wanted.filter(({ key }) => key === 'a'), remove: [{ key: 'b' }], overwrite: true };
      const after = planTaints({ spec: { taints: live } }, changes)?.patch.spec.taints ?? live;
      expect(after.filter(({ key }) => key !== 'a')).toEqual(live.filter(({ key }) => key === 'c'));
      expect(after).toEqual(expect.arrayContaining(changes.add));
      expect(planTaints({ spec: { taints: after } }, changes)).toBeUndefined();
    }),
  );
});
