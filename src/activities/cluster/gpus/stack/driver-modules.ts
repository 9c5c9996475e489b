// How a config's driver maps to KMM's Modules and node labels. Pure.
//
// A Module with a `version` loads it only on nodes whose version label has that value, and leaves the others as they
// are. The first release's Module has no `version`, and KMM lets no Module gain one. So at its first upgrade a second
// Module comes beside it, and the old one keeps each node by a label until that node's turn.
import { parseSelector, satisfies } from '../../../../contracts/selectors.js';
import { canonical } from '../../../../contracts/text.js';
import { type KubeObject, nameOf, type Node } from '../../../../kube/objects.js';
import { unfinishedRecordOf } from '../../nodes/state.js';
import type { StackAddress } from './components.js';
import { selects, type StackSpec } from './spec-schema.js';

type Driver = NonNullable<StackSpec['driver']>;
export type KernelMappings = NonNullable<Driver['previous']>;

export type Module = KubeObject & {
  spec: {
    selector: Record<string, string>;
    moduleLoader?: { container?: { version?: string; kernelMappings?: KernelMappings } };
  };
};

/** Has the config's name on the nodes that the old Module selects, and `LEAVING` while KMM unloads it. */
export const PREVIOUS_LABEL = 'slipway.dev/previous-driver';
export const LEAVING = 'LEAVING';
/** Keeps the stack's own pods off a node, since they hold the driver open. */
export const UPGRADE_TAINT = { key: 'slipway.dev/driver-upgrade', effect: 'NoSchedule' };

const KMM = 'kmm.node.kubernetes.io';

/** The node labels of one Module: the version that it should have, and what KMM has loaded. */
export function labelsOf({ name, namespace }: StackAddress, module: Driver['module'] = 'driver') {
  const id = `${namespace}.${name}-${module}`;
  return {
    wanted: `${KMM}/version-module.${id}`,
    /** KMM copies `wanted` here, but only once the last driver is unloaded. */
    accepted: `beta.${KMM}/version-worker-pod.${id}`,
    ready: `${KMM}/${id}.ready`,
    /** From KMM 2.5. */
    loaded: `${KMM}/${id}.version.ready`,
  };
}

export function mappingsOf({ image, version, kernelRegexp }: Driver): KernelMappings {
  return [{ regexp: kernelRegexp, containerImage: `${image}:${version}-\${KERNEL_FULL_VERSION}` }];
}

const containerOf = ({ spec }: Module) => spec.moduleLoader?.container ?? {};
const hasMappings = (module: Module, mappings: KernelMappings) =>
  canonical(containerOf(module).kernelMappings) === canonical(mappings);

export const runsOnNode = ({ spec }: Module, { metadata }: Node) =>
  satisfies(metadata.labels, parseSelector(spec.selector));

export const findUnversioned = (modules: readonly Module[]) => modules.find((one) => !containerOf(one).version);

/** Says which Modules the config's driver uses. It goes by the live objects, since a record can be lost. */
export function withModules(spec: StackSpec, modules: readonly Module[], nodes: readonly Node[]): StackSpec {
  const { driver, name } = spec;
  if (!driver) return spec;
  const old = findUnversioned(modules);
  const hasMoved = modules.some((one) => nameOf(one) === `${name}-kmod`);
  if (!old) return { ...spec, driver: { ...driver, module: hasMoved ? 'kmod' : 'driver' } };
  if (!hasMoved && hasMappings(old, mappingsOf(driver))) return spec;
  const isInUse = !(PREVIOUS_LABEL in old.spec.selector) || nodes.some((node) => isOnPrevious(spec, node));
  const previous = isInUse ? containerOf(old).kernelMappings : undefined;
  return { ...spec, driver: { ...driver, module: 'kmod', previous } };
}

/** Whether the first release's Module still selects the node, or has yet to unload its driver there. */
export function isOnPrevious(stack: StackAddress, { metadata: { labels = {} } }: Node): boolean {
  return [stack.name, LEAVING].includes(labels[PREVIOUS_LABEL] ?? '') || labelsOf(stack).ready in labels;
}

export const hasUpgradeTaint = ({ spec }: Node) => spec?.taints?.some(({ key }) => key === UPGRADE_TAINT.key) ?? false;

/** Whether the node has another driver than the config's, or its upgrade has not ended with a proof. */
export function isOutdated(spec: StackSpec, node: Node): boolean {
  const { module, version } = spec.driver ?? {};
  if (!module || !selects(spec, node)) return false;
  const wanted = node.metadata.labels?.[labelsOf(spec, module).wanted] ?? version;
  const isUnproved = unfinishedRecordOf(node)?.driverOf === spec.name;
  return wanted !== version || hasUpgradeTaint(node) || isUnproved || (module === 'kmod' && isOnPrevious(spec, node));
}

/** A node that joins gets the config's version. Only an upgrade changes the version of a node that has one. */
export function joiningLabels(spec: StackSpec, node: Node): Record<string, string | null> {
  const { module, version = '' } = spec.driver ?? {};
  if (!module) return {};
  const { wanted } = labelsOf(spec, module);
  if (!selects(spec, node)) return leavingLabels(spec, node);
  return isOutdated(spec, node) ? {} : { [wanted]: version };
}

export function leavingLabels(stack: StackAddress, { metadata }: Node): Record<string, null> {
  const own = [labelsOf(stack, 'driver').wanted, labelsOf(stack, 'kmod').wanted];
  if (metadata.labels?.[PREVIOUS_LABEL] === stack.name) own.push(PREVIOUS_LABEL);
  return Object.fromEntries(own.map((label) => [label, null]));
}

/** Whether writing the spec makes KMM unload this Module's driver from the node at once. */
export function losesDriver(spec: StackSpec, live: Module, node: Node): boolean {
  const { driver } = spec;
  if (!runsOnNode(live, node)) return false;
  if (!driver || !selects(spec, node)) return true;
  const { version, kernelMappings = [] } = containerOf(live);
  if (!version) return !driver.module && !hasMappings(live, mappingsOf(driver));
  // KMM looks at the kernel before the version label.
  if (kernelMappings[0]?.regexp !== driver.kernelRegexp && !runsKernel(node, driver.kernelRegexp)) return true;
  if (node.metadata.labels?.[labelsOf(spec, driver.module).wanted] !== driver.version) return false;
  return version === driver.version && !hasMappings(live, mappingsOf(driver));
}

export function runsKernel({ status }: Node, regexp: string): boolean {
  try {
    return new RegExp(regexp).test(status?.nodeInfo?.kernelVersion ?? '');
  } catch {
    // Go's syntax has more. The safe reading is that the node loses its driver.
    return false;
  }
}

/** Whether the node serves with its old driver, so that the layers above can be judged there. */
export function servesOldDriver(spec: StackSpec, { metadata: { labels = {} }, spec: own }: Node): boolean {
  return !own?.unschedulable && [labelsOf(spec, 'driver'), labelsOf(spec, 'kmod')].some(({ ready }) => ready in labels);
}
