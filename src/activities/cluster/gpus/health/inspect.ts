// What the gate needs to know of a node's hardware. Pure.
import type { XidActions } from '../../../../contracts/xids.js';
import { controllerOf, isFinished, type Node, type Pod } from '../../../../kube/objects.js';
import type { GpuFacts } from '../../nodes/gate.js';
import type { Census } from '../census.js';
import { pluginContainer } from '../plugins.js';
import { reportedFaults } from './conditions.js';
import { promisedShares } from './counts.js';
import { describeFault } from './faults.js';
import { describeLostNics } from './nics.js';
import { worstOf } from './worst.js';

export interface FaultRules {
  gpusPerNode?: number | undefined;
  xidActions?: XidActions;
}

export const isPluginPod = (pod: Pod) =>
  controllerOf(pod)?.kind === 'DaemonSet' && !isFinished(pod) && pluginContainer(pod.spec) !== undefined;

/** `pods` has the node's plugin, if that has a pod. It is searched, so give only the node's own pods. */
export function inspectNode(
  node: Node,
  pods: readonly Pod[],
  census: Census,
  { gpusPerNode, xidActions }: FaultRules = {},
): GpuFacts {
  const pod = pods.find((one) => one.spec?.nodeName === node.metadata.name && isPluginPod(one));
  const worst = worstOf(reportedFaults({ node, pod, xidActions }), ({ fault }) => fault);
  return {
    usable: census.gpusOf(node),
    promised: promisedShares(node, pod, census, gpusPerNode),
    lostNics: describeLostNics(node),
    fault: worst && worst.fault?.action !== 'none' ? describeFault(worst) : undefined,
  };
}
