import { describe, expect, it } from 'vitest';
import { ON_KUBEADM, onCeph } from '../support/sweep/host-scenarios.js';
import { plantBug } from '../support/sweep/plant.js';
import { SIMULATED } from '../support/sweep/scenarios.js';
import { expectSameEnd, playUndisturbed, sweep } from '../support/sweep/sweep.js';
import { useSweepStack, WRITING_WORKFLOWS } from '../support/sweep/use-sweep-stack.js';

const stack = useSweepStack();

it('has a scenario for every workflow that may write', () => {
  const swept = Object.entries({ ...SIMULATED, ...ON_KUBEADM, ...onCeph() }).map(
    ([name, { workflow = name }]) => workflow,
  );
  expect(new Set(swept)).toEqual(new Set(WRITING_WORKFLOWS));
});

sweep(stack, SIMULATED);

describe('a planted bug, which an undisturbed run does not show,', () => {
  it.each([
    [
      'a write is not noted before it is sent',
      'ops/writer',
      'this.setup.changeLog.intend(change)',
      'cordon',
      'nodes/a',
      'is followed by kill -9',
      'the counts',
    ],
    [
      'an unfinished rotation is forgotten',
      'certs/contour',
      '|| isUnfinished(ends)',
      'rotateCerts',
      'envoycert (2)',
      'loses its answer',
      'the final state',
    ],
  ])('is caught when %s', async (_, module, right, workflow, write, fault, complaint) => {
    await plantBug(stack, module, right);
    const scenario = { workflow, ...SIMULATED[workflow] };
    const undisturbed = await playUndisturbed(stack, scenario);
    const one = undisturbed.cases.find((each) => `${each.label} (${each.nth})`.includes(write) && each.fault === fault);
    await expect(expectSameEnd(stack, scenario, undisturbed, one)).rejects.toThrow(complaint);
  });
});
