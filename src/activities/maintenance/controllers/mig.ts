// Has NVIDIA's MIG manager give one drained node a layout. Pure.
import { Failure } from '../../../contracts/failures.js';
import { few } from '../../../contracts/text.js';
import { nameOf, type Node, uidOf } from '../../../kube/objects.js';
import { pausedLabelsOf } from '../../cluster/gpus/diagnose/operator.js';
import type { Facts, Move, Protocol } from './protocol.js';

const CONFIG = 'nvidia.com/mig.config';
const STATE = `${CONFIG}.state`;

function check(nodes: readonly Node[]): void {
  const isServed = ({ metadata: { labels = {} } }: Node) =>
    STATE in labels ||
    labels['nvidia.com/gpu.deploy.mig-manager'] === 'true' ||
    labels['nvidia.com/mig.capable'] === 'true';
  const others = nodes.filter((node) => !isServed(node)).map(nameOf);
  if (others.length > 0)
    throw new Failure('Unsupported', 'NoController', `No MIG manager serves ${few(others)}. Leave those nodes out`);
}

function hasLayout(node: Node, config: string): boolean {
  const { labels = {} } = node.metadata;
  return labels[CONFIG] === config && labels[STATE] === 'success' && pausedLabelsOf(node).length === 0;
}

function plan({ node, pods, request }: Facts, config: string): Move {
  const name = nameOf(node);
  const { [CONFIG]: asked, [STATE]: state } = node.metadata.labels ?? {};
  const manager = pods.find(
    ({ metadata }) => metadata.labels?.app === 'nvidia-mig-manager' && !metadata.deletionTimestamp,
  );
  const isAtWork = state === 'pending' || state === 'rebooting';
  // The manager answers only a new value, and after one change of a layout it restores no labels. A new pod does both.
  const staysPaused = state === 'success' && pausedLabelsOf(node).length > 0 && !request?.oldPod && manager;
  if (request ? staysPaused : !isAtWork) {
    // With no state, the next one is the answer. The new layout has its own count of devices.
    const marks = { labels: { [CONFIG]: config, [STATE]: null } };
    const oldPod = asked === config ? manager : undefined;
    return { do: 'ask', detail: `set the MIG layout ${config}`, marks, oldPod, record: { gpus: 1 } };
  }
  if (request && asked !== config)
    return {
      do: 'fail',
      failure: new Failure('Conflict', 'Reverted', `Someone changed the label ${CONFIG} of ${name} to ${asked}`),
    };
  if (manager && uidOf(manager) === request?.oldPod) return { do: 'restart', pod: manager };
  if (request && hasLayout(node, config)) return { do: 'finish', summary: `${name} has the MIG layout ${config}` };
  if (request && state === 'failed') {
    const failure = new Failure(
      'Unhealthy',
      'MigFailed',
      `The MIG manager could not give ${name} the layout ${config}`,
    );
    return { do: 'fail', failure, logOf: manager };
  }
  const waitingFor = `the MIG manager to give ${name} the layout ${config} (${state ?? 'no answer yet'})`;
  return {
    do: 'wait',
    wait: { waitReason: 'Controller', waitingFor, advice: "Read the log of the MIG manager's pod on the node" },
  };
}

export const migLayout = (config: string): Protocol => ({
  check,
  isNeeded: (node) => !hasLayout(node, config),
  whyNotNeeded: 'has that layout already',
  plan: (facts) => plan(facts, config),
});
