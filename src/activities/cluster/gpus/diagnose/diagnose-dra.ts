import { formatTaint } from '../../../../contracts/taints.js';
import { few } from '../../../../contracts/text.js';
import { type DaemonSet, type Event, fullName, type Node, type Pod } from '../../../../kube/objects.js';
import { isControlledTaint, taintsBlockingDaemon } from '../../../../kube/scheduling.js';
import { explainPod } from '../../../ops/pod-problem.js';
import { podSpecOf } from '../../workloads/daemon-sets.js';
import type { DraNode } from '../dra.js';
import { gpusOf } from '../inventory.js';
import { describePlugin } from '../plugins.js';
import type { Diagnosis } from './causes.js';
import type { PluginLog } from './plugin-logs.js';

export interface DraFacts {
  node: Node;
  dra: DraNode;
  /** The device plugins that run on the node. */
  plugins: DaemonSet[];
  /** The driver's pod, with its events and its log. */
  pod: Pod | undefined;
  events: Event[];
  log: PluginLog;
  needed: number;
}

const notReady = (evidence: string, waitingHelps = true): Diagnosis => ({
  code: 'DraDriverNotReady',
  evidence,
  waitingHelps,
});

/** A dead driver's slices stay for a while, though no claim could be prepared. */
function diagnoseDriver(driver: DaemonSet, { node, pod, events, log }: DraFacts): Diagnosis | undefined {
  const name = fullName(driver.metadata);
  if (pod) {
    const problem = explainPod(pod, events, { log });
    return problem && notReady(`${name}: ${problem.detail}`, !problem.isFinal);
  }
  const taints = taintsBlockingDaemon(podSpecOf(driver), node);
  if (taints.length === 0) return notReady(`${name} has no pod on the node yet`);
  return notReady(`${name} does not tolerate ${few(taints.map(formatTaint))}`, taints.every(isControlledTaint));
}

/** For a Ready node that a DRA driver serves, or is about to serve. */
export function diagnoseDra(facts: DraFacts): Diagnosis | undefined {
  const { node, dra, plugins, needed } = facts;
  const { vendor, driver, listed, usable, deviceClass, incompletePool, taints } = dra;
  if (plugins.length > 0 || gpusOf(node, vendor.isResource) > 0) {
    const plugin = plugins.map(describePlugin).join('; ') || `the node has ${vendor.resource}`;
    // A count without a plugin may be that of one which has just gone.
    return { code: 'PluginBesideDra', evidence: `${plugin}; ${vendor.dra.driver}`, waitingHelps: plugins.length === 0 };
  }
  const stuck = driver && diagnoseDriver(driver, facts);
  if (stuck) return stuck;
  if (incompletePool) return { code: 'IncompletePool', evidence: incompletePool, waitingHelps: true };
  if (listed === 0) return notReady(`no ResourceSlice of ${vendor.dra.driver} lists a GPU on the node`);
  if (!deviceClass) return { code: 'NoDeviceClass', evidence: `none for ${vendor.dra.driver}`, waitingHelps: false };
  if (taints.length > 0)
    return {
      code: 'TaintedDevices',
      evidence: `${usable} of ${listed} are usable: ${few(taints)}`,
      waitingHelps: false,
    };
  return usable < needed ? { code: 'TooFewGpus', evidence: `${usable} of ${needed}`, waitingHelps: false } : undefined;
}
