import { satisfies } from '../../../contracts/selectors.js';
import { type Container, type DaemonSet, fullName, type Node, type PodSpec } from '../../../kube/objects.js';
import { selectorsOf } from '../../../kube/scheduling.js';
import { ownerOf } from '../../ops/ownership.js';
import { podSpecOf } from '../workloads/daemon-sets.js';
import { NVIDIA, type Vendor, VENDORS } from './vendors/index.js';
import { NFD } from './vendors/vendor.js';

const isPciLabel = (key: string) => key.startsWith(`${NFD}/pci-`);

/** Whether a container can register with the kubelet, as every device plugin must. */
export function mountsPluginDirectory({ volumes = [] }: PodSpec, { volumeMounts = [] }: Container): boolean {
  const isMounted = (volume: string) => volumeMounts.some(({ name }) => name === volume);
  return volumes.some(({ name, hostPath }) => isMounted(name) && /\/device-plugins\/?$/.test(hostPath?.path ?? ''));
}

function containerOf(spec: PodSpec | undefined, { plugin }: Vendor): Container | undefined {
  return spec?.containers.find((container) => plugin.isContainer(container, mountsPluginDirectory(spec, container)));
}

/** AMD comes first: on a mirror, only its container's name tells its image from NVIDIA's. */
export function vendorOfPlugin(spec: PodSpec | undefined): Vendor | undefined {
  return VENDORS.findLast((vendor) => containerOf(spec, vendor));
}

export function pluginContainer(spec: PodSpec | undefined): Container | undefined {
  const vendor = vendorOfPlugin(spec);
  return vendor && containerOf(spec, vendor);
}

export function isPlugin(daemonSet: DaemonSet): boolean {
  return vendorOfPlugin(podSpecOf(daemonSet)) !== undefined;
}

export function isPluginOf(vendor: Vendor, daemonSet: DaemonSet): boolean {
  return vendorOfPlugin(podSpecOf(daemonSet)) === vendor;
}

export function describePlugin(daemonSet: DaemonSet): string {
  return `${fullName(daemonSet.metadata)}, managed by ${ownerOf(daemonSet)}`;
}

/** The operating system and the architecture say nothing of where the GPUs are. */
export const isTelling = ({ key }: { key: string }) => !/^(beta\.)?kubernetes\.io\/(os|arch)$/.test(key);

export function picksGpuNodes(daemonSet: DaemonSet): boolean {
  return selectorsOf(podSpecOf(daemonSet)).every((selector) =>
    selector.some((term) => isTelling(term) && !['NotIn', 'DoesNotExist'].includes(term.operator)),
  );
}

/** Node Feature Discovery's settings decide the form of its labels. This is the node's, if the plugin wants another. */
export function otherPciLabel(daemonSet: DaemonSet, { metadata: { labels = {} } }: Node): string | undefined {
  const missesOnlyThat = selectorsOf(podSpecOf(daemonSet)).some((selector) => {
    const unmet = selector.filter((term) => !satisfies(labels, [term]));
    return unmet.length > 0 && unmet.every(({ key }) => isPciLabel(key) && key.includes('10de') && !(key in labels));
  });
  return missesOnlyThat ? Object.keys(NVIDIA.labels).find((key) => isPciLabel(key) && key in labels) : undefined;
}
