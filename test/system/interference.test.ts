import { describe, expect, it } from 'vitest';
import { COMPANY, WITH_WAITS } from '../support/sweep/company.js';
import { expectInvariants, findPoints, interferenceSweep } from '../support/sweep/interference.js';
import { plantBug } from '../support/sweep/plant.js';
import { useSweepStack, WRITING_WORKFLOWS } from '../support/sweep/use-sweep-stack.js';

const stack = useSweepStack();

it('knows what a success means for every workflow that may write', () => {
  expect(new Set(Object.keys(COMPANY))).toEqual(new Set(WRITING_WORKFLOWS));
});

interferenceSweep(stack, WITH_WAITS, { every: 2 });

describe('a planted bug, which an undisturbed run does not show,', () => {
  it.each([
    [
      'a reboot does not read its node first',
      ['ops/hand-over', 'await task.precondition()', 'await Promise.resolve()'],
      ['maintainNodes', /^before POST pods\/slipway-reboot/, 'a person uncordons a node'],
      'or actions on one',
    ],
    [
      "a cancel takes a person's cordon for the run's own",
      ['cluster/nodes/claims', '&& !wasCordonedAgain(node)'],
      ['drain', /^before .*eviction/, 'a person sets their own cordons'],
      'lifted cordons that another actor holds',
    ],
  ])('is caught when %s', async (_, bug, [workflow, point, fault], complaint) => {
    await plantBug(stack, ...bug);
    const scenario = { workflow, ...WITH_WAITS[workflow] };
    const undisturbed = await findPoints(stack, scenario, {});
    const one = undisturbed.cases.find((each) => point.test(each.label) && each.fault.startsWith(fault));
    await expect(expectInvariants(stack, scenario, undisturbed, one)).rejects.toThrow(complaint);
  });
});
