import { z } from 'zod';
import { Failure } from '../../../contracts/failures.js';
import { PLUGIN_NAMESPACE, removeDevicePluginOptions, type VendorName } from '../../../contracts/gpu.js';
import { few, plural } from '../../../contracts/text.js';
import {
  controllerOf,
  type DaemonSet,
  DaemonSets,
  fullName,
  isNodeReady,
  nameOf,
  Nodes,
  type Pod,
  Pods,
} from '../../../kube/objects.js';
import { nodeNameOf, selectsNode } from '../../../kube/scheduling.js';
import { refuseWhileInUse, removeRuntimeClasses } from '../../cluster/gpus/in-use.js';
import { vendorOfNode } from '../../cluster/gpus/inventory.js';
import { describePlugin, isPlugin } from '../../cluster/gpus/plugins.js';
import { chooseVendor, NVIDIA, type Vendor, VENDORS } from '../../cluster/gpus/vendors/index.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { type Attempt, defineActivity, inputOf } from '../../ops/activity.js';
import { subjectOf } from '../../runtime/change-log.js';
import { defineState } from '../../runtime/saved-state.js';
import { waitForEffect } from '../../runtime/wait.js';
import { VENDOR_STATE } from './provider.js';
import { isOurPlugin } from './rivals.js';
import { removeOldConfigs } from './upgrade.js';

/** Once the DaemonSet is gone, only this tells a retry whose pods to wait for. */
export const REMOVED_STATE = defineState(
  'removed',
  z.object({ uid: z.string().optional(), namespace: z.string().optional() }),
);

function redeployed({ metadata }: DaemonSet): Failure {
  const message = `Another run deployed ${fullName(metadata)} during this removal, so the plugin was left in place. Find out who started that run, then run this again`;
  return new Failure('Conflict', 'PluginChanged', message);
}

/** Waits for pods to go. A node that is not Ready cannot end its pod, so that one is only reported. */
async function waitForPodsGone(attempt: Attempt, namespace: string, keep: (pod: Pod) => boolean): Promise<void> {
  await waitForEffect(attempt, { pods: { kind: Pods, namespace, keep }, nodes: { kind: Nodes } }, ({ pods, nodes }) => {
    const ready = new Set(nodes.filter(isNodeReady).map(nameOf));
    const names = pods.map((pod) => nodeNameOf(pod) ?? '');
    const stopping = names.filter((name) => ready.has(name));
    if (stopping.length > 0)
      return { waitReason: 'Deletion', waitingFor: `${plural(stopping.length, 'pod')} to stop on ${few(stopping)}` };
    if (names.length > 0)
      attempt.gaps.unchecked(
        `These nodes are not Ready, so their plugin pods stop only when the nodes return: ${few(names)}`,
      );
    return { done: undefined };
  });
}

/** An earlier run may have deleted the DaemonSet, and ended before its pods did. */
async function findEarlierRemoval({ kube }: Attempt, vendor: Vendor, namespace: string | undefined, live: DaemonSet[]) {
  function isLeftOver(pod: Pod): boolean {
    const { kind, name, uid } = controllerOf(pod) ?? {};
    return (
      kind === DaemonSets.kind && name === vendor.plugin.name && !live.some(({ metadata }) => metadata.uid === uid)
    );
  }
  const [pod] = await kube.list({ kind: Pods, namespace, keep: isLeftOver });
  return pod && { uid: controllerOf(pod)?.uid, namespace: pod.metadata.namespace };
}

/** With no vendor given, NVIDIA's plugin on AMD's nodes is still found. */
async function pickVendor(attempt: Attempt, given: VendorName | undefined, plugins: DaemonSet[]): Promise<Vendor> {
  const saved = attempt.state.get(VENDOR_STATE, {});
  const hasOthers = plugins.some((one) => VENDORS.some((vendor) => vendor !== NVIDIA && isOurPlugin(vendor, one)));
  const nodes = hasOthers ? await attempt.kube.list({ kind: Nodes }) : [];
  const vendor = chooseVendor(given ?? saved.name, nodes.map(vendorOfNode));
  saved.name = vendor.name;
  return vendor;
}

export const removeDevicePlugin = defineActivity(
  inputOf(removeDevicePluginOptions),
  async (attempt, { vendor: given, namespace, allowInUse }) => {
    const ownerVendor = (one: DaemonSet) => VENDORS.find((vendor) => isOurPlugin(vendor, one));
    const plugins = await attempt.kube.list({
      kind: DaemonSets,
      namespace,
      keep: (one) => ownerVendor(one) !== undefined || isPlugin(one),
    });
    const vendor = await pickVendor(attempt, given, plugins);
    const ours = plugins.find((one) => isOurPlugin(vendor, one));
    for (const other of plugins.filter((plugin) => plugin !== ours)) {
      const itsVendor = ownerVendor(other)?.name;
      attempt.report.skipped(
        subjectOf(DaemonSets, other),
        itsVendor ? `to remove it, set vendor: ${itsVendor}` : 'Slipway does not manage it',
      );
      attempt.report.warn(`Left in place: ${describePlugin(other)}`);
    }

    const removed = attempt.state.get(REMOVED_STATE, {});
    if (ours && removed.uid && ours.metadata.uid !== removed.uid) throw redeployed(ours);
    if (ours) {
      if (!allowInUse) await refuseWhileInUse(attempt, vendor, (node) => selectsNode(podSpecOf(ours), node));
      Object.assign(removed, { uid: ours.metadata.uid, namespace: ours.metadata.namespace });
      await attempt.writer.delete(DaemonSets, [ours]);
    }
    if (!removed.uid && !attempt.dryRun)
      Object.assign(removed, await findEarlierRemoval(attempt, vendor, namespace, plugins));
    const isLeaving = (user: Pod | DaemonSet) =>
      removed.uid !== undefined && [user.metadata.uid, controllerOf(user)?.uid].includes(removed.uid);
    if (removed.namespace) await waitForPodsGone(attempt, removed.namespace, isLeaving);

    const home = { name: vendor.plugin.name, namespace: removed.namespace ?? namespace ?? PLUGIN_NAMESPACE };
    await removeOldConfigs(attempt, home, isLeaving);
    await removeRuntimeClasses(attempt, isLeaving);
    const isNew = (one: DaemonSet) => isOurPlugin(vendor, one) && !isLeaving(one);
    const [successor] = await attempt.kube.list({ kind: DaemonSets, namespace, keep: isNew });
    if (successor) throw redeployed(successor);
    if (!removed.uid)
      return { summary: `Slipway has no device plugin ${plugins.some(ownerVendor) ? `for ${vendor.title} ` : ''}here` };
    return { summary: `The device plugin ${attempt.dryRun ? 'would be' : 'is'} removed` };
  },
);
