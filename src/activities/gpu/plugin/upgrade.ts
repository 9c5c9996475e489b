import { Failure } from '../../../contracts/failures.js';
import { formatTaint } from '../../../contracts/taints.js';
import { canonical, few } from '../../../contracts/text.js';
import { type Address, ConfigMaps, type DaemonSet, DaemonSets, nameOf, type Node } from '../../../kube/objects.js';
import { isControlledTaint, taintsBlockingDaemon } from '../../../kube/scheduling.js';
import { hasAllocatableGpus } from '../../cluster/gpus/inventory.js';
import { CONFIG_LABEL, sharingOf, unknownSharing } from '../../cluster/gpus/sharing.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import type { Attempt } from '../../ops/activity.js';
import { converge, deleteUnused } from '../../ops/converge.js';
import {
  addToRecord,
  readInFlight,
  readUpgrade,
  UPGRADE_ANNOTATION,
  withoutRecord,
  withRecord,
} from './upgrade-record.js';

/** A pod outlives a NoSchedule taint that came after it, but no new pod would take its place. */
function refuseStranding(desired: DaemonSet, nodes: readonly Node[]): void {
  const taintsOf = (node: Node) =>
    taintsBlockingDaemon(podSpecOf(desired), node).filter((taint) => !isControlledTaint(taint));
  const { vendor } = sharingOf(desired.spec.template);
  const stranded = nodes.filter((node) => hasAllocatableGpus(node, vendor) && taintsOf(node).length > 0);
  if (stranded.length === 0) return;
  const taints = few(stranded.flatMap(taintsOf).map(formatTaint));
  const message = `${few(stranded.map(nameOf))} would lose their GPUs: ${taints} keeps a new pod off. Add the taint to tolerations`;
  throw new Failure('Unsafe', 'UntoleratedTaint', message);
}

/** Adds the upgrade record wherever an earlier pod's count could pass for the new pod's. */
export function guardUpgrade(desired: DaemonSet, live: DaemonSet | undefined, nodes: readonly Node[]): DaemonSet {
  const record = readUpgrade(live);
  const isChanging = canonical(live?.spec.template) !== canonical(desired.spec.template);
  if (!record && !isChanging && live?.spec.updateStrategy?.type !== 'OnDelete') return desired;
  if (record && !isChanging) return withRecord(desired, record, readInFlight(live));

  if (live) refuseStranding(desired, nodes);
  // A count that a removed plugin has left may be of shares or MIG devices, so it implies no number of GPUs.
  const sharing = live
    ? { ...sharingOf(live.spec.template), resource: undefined }
    : { ...unknownSharing(sharingOf(desired.spec.template).vendor), mig: 'unknown' };
  const owed = addToRecord(record, nodes, () => sharing);
  return live || Object.keys(owed).length > 0 ? withRecord(desired, owed, readInFlight(live)) : desired;
}

/** Deletes the settings that a plugin no longer names. */
export async function removeOldConfigs(
  attempt: Attempt,
  { name, namespace }: Address,
  isLeaving: (plugin: DaemonSet) => boolean = () => false,
): Promise<void> {
  const { kube } = attempt;
  const configs = await kube.list({ kind: ConfigMaps, namespace, labelSelector: `${CONFIG_LABEL}=${name}` });
  await deleteUnused(attempt, ConfigMaps, configs, async (config) => {
    const plugins = await kube.list({ kind: DaemonSets, namespace, fieldSelector: `metadata.name=${name}` });
    const mounts = (plugin: DaemonSet) =>
      podSpecOf(plugin).volumes?.some(({ configMap }) => configMap?.name === nameOf(config));
    return plugins.filter((plugin) => !isLeaving(plugin) && mounts(plugin));
  });
}

/** Hands the DaemonSet back to its controller. The record goes last, since it is what brings a retry here. */
export async function finishUpgrade(attempt: Attempt, plugin: DaemonSet): Promise<void> {
  const identity = plugin.metadata;
  await removeOldConfigs(attempt, identity);
  await attempt.writer.retryConflicts(async () => {
    const live = await attempt.kube.find(DaemonSets, identity);
    // Another run may have begun the next upgrade, and then the record is its own.
    if (!live || canonical(live.spec.template) !== canonical(plugin.spec.template)) return;
    await converge(attempt, DaemonSets, withoutRecord(live), live, [UPGRADE_ANNOTATION]);
  });
}
