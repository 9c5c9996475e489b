import type { GpuFault } from '../diagnose/causes.js';
import { explainXid, GPU_ACTIONS, type GpuAction, type XidActions } from '../../../../contracts/xids.js';

const costOf = (action: GpuAction) => GPU_ACTIONS.indexOf(action);

export function worstOf<T>(items: readonly T[], faultOf: (item: T) => GpuFault | undefined): T | undefined {
  const cost = (item: T) => costOf(faultOf(item)?.action ?? 'none');
  return items.toSorted((a, b) => cost(b) - cost(a))[0];
}

export const ofXid = (xid: string, gpu: string | undefined, own: XidActions): GpuFault => ({
  gpu,
  xid: Number(xid),
  ...explainXid(Number(xid), own),
});
