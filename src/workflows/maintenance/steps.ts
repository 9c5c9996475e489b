// The steps that both a maintenance and a node's own run take.
import type { z } from 'zod';
import { nodeRun } from '../../contracts/catalogue.js';
import { type NodeNeed, showsItsEffect } from '../../contracts/maintenance.js';
import { pick } from '../../contracts/text.js';
import type { ActivityName, OptionsOf, ResultOf, StepSpec } from '../engine/run.js';

export const CHECK_NEED = { activity: 'slipwayCheckNeed', title: 'Check whether the node needs the action' } as const;
export const CHECK_FAULT = { activity: 'slipwayCheckFault', title: 'Check which repair the GPUs need' } as const;
export const TAKE = { activity: 'slipwayTakeNode', title: 'Take the node out of service' } as const;
export const GIVE_UP = { activity: 'slipwayGiveUpNode', title: 'Release the node' } as const;

export type NodeInput = z.output<typeof nodeRun.input>;

/** What every step of a node gets. */
export type StepOptions = OptionsOf<'slipwayReboot'> & Pick<NodeInput, 'action' | 'hostTask' | 'timeout'>;

/** What goes unchanged from a maintenance's input to each step. */
export const SETTINGS = [
  'action',
  'expect',
  'jobs',
  'drain',
  'hostTask',
  'timeout',
  'faultRules',
  'obeysBrake',
  'sparesCritical',
] as const;

export function toStepOptions(input: NodeInput): StepOptions {
  return pick(input, [...SETTINGS, 'node', 'series', 'work', 'isCritical']);
}

type TakeStep = <Name extends ActivityName>(spec: StepSpec<Name>, options: OptionsOf<Name>) => Promise<ResultOf<Name>>;

/** It comes before the cordon, so that a node that needs nothing gets none. */
export async function checkNeed(input: NodeInput, step: TakeStep): Promise<NodeNeed> {
  const options = toStepOptions(input);
  if (input.faultRules) {
    const { action, gpus, canTest: hasFreeGpu, isUnused } = await step(CHECK_FAULT, options);
    // DCGM never runs beside a job.
    const canTest = input.verify && input.verify.dcgmLevel ? isUnused : hasFreeGpu;
    // Where pods hold every GPU, the node is emptied for its test.
    const repair = { gpus, keepsPods: action !== 'reboot' && (canTest || !input.verify) };
    return { need: action === 'none' ? 'none' : 'action', repair };
  }
  const { reboot } = input.action;
  if (!input.expect && !showsItsEffect(input.action) && !(reboot && reboot.onlyIfRequired)) return { need: 'action' };
  return { need: (await step(CHECK_NEED, options)).need };
}
