import { type DaemonSet, nameOf, type Node } from '../../../../kube/objects.js';
import { podSpecOf, runsOn } from '../../workloads/daemon-sets.js';
import type { Helper } from '../vendors/vendor.js';

/** Installers have no readiness probes, so a Ready one that is this young may still be at work. */
export const INSTALL_MS = 5 * 60_000;

const HELPERS: Record<Helper, RegExp> = {
  driver: /(nvidia|amdgpu).*driver|driver.*nvidia/,
  toolkit: /container-toolkit/,
  mig: /mig-manager/,
  mps: /mps-control-daemon/,
  labels: /node-feature-discovery|gpu-feature-discovery/,
};

/** Tells whether something that could fix a fault on a node is still being set up. */
export function helpersOf({ daemonSets, now }: { daemonSets: readonly DaemonSet[]; now: number }) {
  const isYoung = ({ metadata }: DaemonSet | Node) => now - Date.parse(metadata.creationTimestamp ?? '') < INSTALL_MS;
  const described = daemonSets.map((daemonSet) => {
    const containers = podSpecOf(daemonSet).containers.flatMap(({ image, command = [] }) => [image, ...command]);
    return { daemonSet, words: [nameOf(daemonSet), ...containers].join('\n') };
  });
  return (node: Node, helper: Helper) =>
    described.some(({ daemonSet, words }) => {
      if (!HELPERS[helper].test(words) || /driver-exporter|kubelet-plugin/.test(words) || !runsOn(daemonSet, node))
        return false;
      const { numberReady = 0, desiredNumberScheduled = 1 } = daemonSet.status ?? {};
      return helper === 'mps' || numberReady < desiredNumberScheduled || isYoung(daemonSet) || isYoung(node);
    });
}
