// The GPUs that DRA drivers serve. A node's status shows none of them. Pure: census.ts reads the objects.
import { formatTaint } from '../../../contracts/taints.js';
import { groupBy } from '../../../contracts/text.js';
import {
  type DaemonSet,
  type DeviceClass,
  type KubeObject,
  nameOf,
  type Node,
  type ResourceSlice,
  type Taint,
} from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import { podSpecOf } from '../workloads/daemon-sets.js';
import { hasGpuLabel, isForVirtualMachines } from './inventory.js';
import { picksGpuNodes } from './plugins.js';
import { type Vendor, VENDORS } from './vendors/index.js';

type Device = NonNullable<ResourceSlice['spec']['devices']>[number];

export type DeviceTaintRule = KubeObject & {
  spec: { deviceSelector?: { driver?: string; pool?: string; device?: string }; taint: Taint };
};

export interface DraObjects {
  resourceSlices: readonly ResourceSlice[];
  deviceClasses: readonly DeviceClass[];
  taintRules: readonly DeviceTaintRule[];
  daemonSets: readonly DaemonSet[];
}

/** A node that a DRA driver serves, or is about to serve. */
export interface DraNode {
  vendor: Vendor;
  driver: DaemonSet | undefined;
  /** False for a node that may have no GPU, since the driver runs on every node. */
  isKnown: boolean;
  /** The devices in the newest generation of its pools. */
  listed: number;
  /** Those that the scheduler can allocate. */
  usable: number;
  /** The class to claim them by. Nothing if there is none. */
  deviceClass: string | undefined;
  /** A pool that lacks some of its slices. */
  incompletePool: string | undefined;
  /** The taints that block devices, each with its device. */
  taints: string[];
}

export type DraIndex = (node: Node) => DraNode | undefined;

export const NO_DRA: DraIndex = () => undefined;

export const vendorOfDriver = (name: string) => VENDORS.find(({ dra }) => dra.driver === name);

export function isDraDriver(daemonSet: DaemonSet, vendors: readonly Vendor[] = VENDORS): boolean {
  return podSpecOf(daemonSet).containers.some(({ name, image, command = [], args = [] }) =>
    vendors.some(({ dra }) => dra.container.test([name, image, ...command, ...args].join(' '))),
  );
}

function typeOf({ attributes = {} }: Device, driver: string): string | undefined {
  return (attributes.type ?? attributes[`${driver}/type`])?.string;
}

/** A MIG device that uses counters is only one way to cut a GPU that is listed too. */
function isGpu(device: Device, driver: string): boolean {
  const type = typeOf(device, driver);
  return type !== 'vfio' && !(type === 'mig' && device.consumesCounters?.length);
}

function blockingTaints(
  device: Device,
  { driver, pool }: ResourceSlice['spec'],
  rules: DraObjects['taintRules'],
): Taint[] {
  const identity = { driver, pool: pool.name, device: device.name };
  // A rule with no selector matches no device.
  const matching = rules.filter(
    ({ spec: { deviceSelector: wanted } }) =>
      wanted &&
      (['driver', 'pool', 'device'] as const).every((part) => !wanted[part] || wanted[part] === identity[part]),
  );
  const taints = [...(device.taints ?? []), ...matching.map(({ spec }) => spec.taint)];
  return taints.filter(({ effect }) => effect === 'NoSchedule' || effect === 'NoExecute');
}

/** The usual class of such devices, or else one that someone has made for the driver. */
function classFor(driver: string, type: string | undefined, classes: DraObjects['deviceClasses']): string | undefined {
  const usual = type === 'mig' ? driver.replace(/^gpu/, 'mig') : driver;
  if (classes.some((one) => nameOf(one) === usual)) return usual;
  const own = classes.find(({ spec }) => {
    const expressions = (spec.selectors ?? []).map(({ cel }) => cel?.expression).join();
    return (
      expressions.includes(driver) &&
      !expressions.includes('vfio') &&
      /['"]mig['"]/.test(expressions) === (type === 'mig')
    );
  });
  return own && nameOf(own);
}

/** As the scheduler does, it goes by each pool's highest generation, and allocates nothing from one that is incomplete. */
function surveySlices(slices: ResourceSlice[], driver: string, { deviceClasses, taintRules }: DraObjects) {
  let incompletePool: string | undefined;
  const devices = [...groupBy(slices, ({ spec }) => spec.pool.name).values()].flatMap((pool) => {
    const generation = Math.max(...pool.map(({ spec }) => spec.pool.generation));
    const newest = pool.map(({ spec }) => spec).filter((spec) => spec.pool.generation === generation);
    return newest.flatMap((spec) => {
      const { name, resourceSliceCount } = spec.pool;
      const isComplete = newest.length >= resourceSliceCount;
      if (!isComplete)
        incompletePool = `generation ${generation} of ${name} has ${newest.length} of ${resourceSliceCount} slices`;
      return (spec.devices ?? [])
        .filter((device) => isGpu(device, driver))
        .map((device) => ({
          isComplete,
          deviceClass: classFor(driver, typeOf(device, driver), deviceClasses),
          taints: blockingTaints(device, spec, taintRules).map((taint) => `${device.name} has ${formatTaint(taint)}`),
        }));
    });
  });
  const usable = devices.filter(
    ({ isComplete, deviceClass, taints }) => isComplete && deviceClass && taints.length === 0,
  );
  return {
    listed: devices.length,
    usable: usable.length,
    deviceClass: (usable[0] ?? devices.find(({ deviceClass }) => deviceClass))?.deviceClass,
    incompletePool,
    taints: devices.flatMap(({ taints }) => taints),
  };
}

export function indexDra(objects: DraObjects): DraIndex {
  const slicesByNode = groupBy(objects.resourceSlices, ({ spec }) => `${spec.driver} ${spec.nodeName}`);
  const drivers = VENDORS.map((vendor) => objects.daemonSets.filter((one) => isDraDriver(one, [vendor])));
  if (slicesByNode.size === 0 && drivers.flat().length === 0) return NO_DRA;
  return (node) => {
    if (isForVirtualMachines(node)) return undefined;
    const found = VENDORS.flatMap((vendor, index) => {
      const slices = slicesByNode.get(`${vendor.dra.driver} ${nameOf(node)}`) ?? [];
      const driver = drivers[index]?.find((one) => selectsNode(podSpecOf(one), node));
      if (!driver && slices.length === 0) return [];
      const survey = surveySlices(slices, vendor.dra.driver, objects);
      const isKnown = !driver || survey.listed > 0 || hasGpuLabel(node, [vendor]) || picksGpuNodes(driver);
      return { vendor, driver, isKnown, ...survey };
    });
    return found.find(({ isKnown }) => isKnown) ?? found[0];
  };
}
