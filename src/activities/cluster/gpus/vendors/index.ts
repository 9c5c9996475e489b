import type { VendorName } from '../../../../contracts/gpu.js';
import { AMD } from './amd.js';
import { NVIDIA } from './nvidia.js';
import type { Vendor } from './vendor.js';

export { AMD, NVIDIA, type Vendor };

export const VENDORS = [NVIDIA, AMD];

/** The named vendor. Else the one whose GPUs all the known GPU nodes have, or NVIDIA. */
export function chooseVendor(name: VendorName | undefined, ofNodes: readonly (Vendor | undefined)[]): Vendor {
  const [only = NVIDIA, ...others] = new Set(ofNodes.flatMap((vendor) => vendor ?? []));
  return VENDORS.find((vendor) => vendor.name === name) ?? (others.length === 0 ? only : NVIDIA);
}
