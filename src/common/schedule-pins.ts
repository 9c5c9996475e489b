import type { Client } from '@temporalio/client';
import { type Pins, PINS_MEMO, pinsIn } from '../contracts/pins.js';

/** Changes the pins that a schedule hands to each of its passes. */
export function updateSchedulePins(client: Client, id: string, change: (pins: Pins) => Pins): Promise<void> {
  return client.schedule.getHandle(id).update(({ action, ...rest }) => ({
    ...rest,
    action: { ...action, memo: { ...action.memo, [PINS_MEMO]: change(pinsIn(action.memo)) } },
  }));
}
