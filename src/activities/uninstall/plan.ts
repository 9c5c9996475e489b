// What an uninstall removes from a node, and what it leaves in a cluster. Pure.
import type { Result } from '../../contracts/catalogue.js';
import { clip, few } from '../../contracts/text.js';
import { type DaemonSet, fullName, type KubeObject, nameOf, type Node } from '../../kube/objects.js';
import { isPluginOf } from '../cluster/gpus/plugins.js';
import { STACK_LABEL } from '../cluster/gpus/stack/components.js';
import { AMD } from '../cluster/gpus/vendors/index.js';
import { changesNothing, type NodeEdit } from '../cluster/nodes/edit-nodes.js';
import { diffMarks, hasMarks, MARKED } from '../cluster/nodes/keep-off.js';
import { findUnreadable, STATE_KEYS, type StateChange, stateOf, toPatch } from '../cluster/nodes/state.js';

export type Leftover = Result<'uninstall'>['left'][number];

const NO_STATE: StateChange = Object.fromEntries(Object.keys(STATE_KEYS).map((part) => [part, null]));

/** The gate needs the records of a node that is out of service, and its marks keep other tools off. */
export function whyKept(node: Node): Leftover | undefined {
  const name = nameOf(node);
  const { isCordoned, claim, cordonedBy, maintenance, repair, acceptance, driverHold } = stateOf(node);
  const kept = (why: string, command: string) => ({ what: `Node ${name}`, why: clip(why, 300), command });
  if (isCordoned) {
    const unfinished = maintenance && maintenance.state !== 'done' ? maintenance : undefined;
    const fault = repair?.handedOver ?? unfinished?.reason;
    if (fault ?? unfinished ?? findUnreadable(node))
      return kept(
        `It stays cordoned: ${fault ?? 'its maintenance has not ended well'}`,
        `slipway return-nodes ${name}`,
      );
    if (acceptance?.rejection)
      return kept(`It stays cordoned: ${acceptance.rejection}`, `slipway accept-nodes ${name}`);
    if (claim ?? cordonedBy ?? hasMarks(node)) return kept('Slipway has cordoned it', `slipway uncordon ${name}`);
  }
  if (!driverHold || node.metadata.labels?.[MARKED] !== 'true') return undefined;
  const why = "Without its hold, the GPU Operator would upgrade its driver, and may evict the node's jobs";
  return kept(why, `slipway maintain-nodes ${name} --action-gpu-operator-driver`);
}

export function planRemoval(node: Node): NodeEdit | undefined {
  const metadata = toPatch(node, NO_STATE);
  if (whyKept(node) || changesNothing(node, metadata)) return undefined;
  return { patch: { metadata }, detail: "remove Slipway's records", diff: diffMarks(node, metadata) };
}

/** What Slipway has installed, and the cluster now depends on. */
export function findInstalled(stacks: string[], daemonSets: DaemonSet[], pools: KubeObject[]): Leftover[] {
  const why = 'It serves GPUs';
  const plugins = daemonSets.filter(({ metadata }) => !metadata.labels?.[STACK_LABEL]);
  const ofPools = { what: `NodePool ${few(pools.map(nameOf))}`, why: 'Its machines may run jobs' };
  return [
    ...stacks.map((name) => ({ what: `GPU stack ${name}`, why, command: `slipway remove-gpu-stack --name ${name}` })),
    ...plugins.map((plugin) => ({
      what: `DaemonSet ${fullName(plugin.metadata)}`,
      why,
      command: `slipway remove-device-plugin${isPluginOf(AMD, plugin) ? ' --vendor amd' : ''}`,
    })),
    ...(pools.length > 0 ? [{ ...ofPools, command: 'slipway remove-karpenter' }] : []),
  ];
}
