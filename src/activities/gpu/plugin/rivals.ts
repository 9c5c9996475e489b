import { Failure } from '../../../contracts/failures.js';
import { PLUGIN_NAMESPACE } from '../../../contracts/gpu.js';
import { type DaemonSet, fullName, nameOf, type Node } from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import { isPluginOf, picksGpuNodes } from '../../cluster/gpus/plugins.js';
import type { Vendor } from '../../cluster/gpus/vendors/index.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { foreignOwner, isOurs } from '../../ops/ownership.js';

export function isOurPlugin({ plugin }: Vendor, daemonSet: DaemonSet): boolean {
  return nameOf(daemonSet) === plugin.name && isOurs(daemonSet) && !foreignOwner(daemonSet);
}

/** Where the plugin belongs, and what stands there now. `null` asks for the first namespace again. */
export function locatePlugin(vendor: Vendor, daemonSets: readonly DaemonSet[], given: string | null | undefined) {
  const { name } = vendor.plugin;
  const ours = daemonSets.filter((one) => isOurPlugin(vendor, one));
  const [elsewhere] = ours;
  const namespace = given ?? (given === null ? undefined : elsewhere?.metadata.namespace) ?? PLUGIN_NAMESPACE;
  const live = daemonSets.find(({ metadata }) => metadata.name === name && metadata.namespace === namespace);
  if (elsewhere && !(live && ours.includes(live))) {
    const message = `Slipway's plugin is ${fullName(elsewhere.metadata)}. To move it to ${namespace}, run removeDevicePlugin first`;
    throw new Failure('Conflict', 'PluginElsewhere', message);
  }
  if (live?.metadata.deletionTimestamp) {
    throw new Failure('Conflict', 'PluginTerminating', `${fullName(live.metadata)} is being deleted`, {
      retry: 'untilDeadline',
    });
  }
  return { identity: { name, namespace }, live };
}

/** Another plugin that `desired` would overwrite, or would compete with on some node now or as labels arrive. */
export function findRival(
  vendor: Vendor,
  daemonSets: readonly DaemonSet[],
  nodes: readonly Node[],
  desired: DaemonSet,
  live: DaemonSet | undefined,
): DaemonSet | undefined {
  if (live && (foreignOwner(live) || !(isOurs(live) || vendor.plugin.adoptsUnmarked))) return live;
  const ourNodes = nodes.filter((node) => selectsNode(podSpecOf(desired), node));
  const shared = (other: DaemonSet) => ourNodes.filter((node) => selectsNode(podSpecOf(other), node)).length;
  const others = daemonSets.filter(
    (other) => other !== live && isPluginOf(vendor, other) && !other.metadata.deletionTimestamp,
  );
  const [rival] = others.sort((a, b) => shared(b) - shared(a));
  const isApart =
    rival && shared(rival) === 0 && (live !== undefined || (picksGpuNodes(desired) && ourNodes.length > 0));
  return isApart ? undefined : rival;
}
