// What the interference sweep knows of each workflow that may write:
// - `isTrue`, which says whether a state bears out a success. It gets that state, the final state of an undisturbed
//   run, and the result. It returns a list for separate facts, which steps report one after another;
// - `rivals`, the other workflows that meet it, besides a second run of its own;
// - `cordons`, if people's cordons and uncordons can meet it.
import { isDeepStrictEqual } from 'node:util';
import { RECORD } from '../maintenance.js';
import { GPU_LABEL } from '../stack.js';
import { addWorkload, ReplicaSets } from '../workloads.js';
import { SIMULATED } from './scenarios.js';

const gistsOf = (state, pattern) => Object.entries(state).filter(([key]) => pattern.test(key));

/** These objects are as after an undisturbed run, in the part that `pick` takes. */
const sameIn =
  (pattern, pick = () => true) =>
  (state, wanted) => {
    const partOf = (given) => Object.fromEntries(gistsOf(given, pattern).map(([key, gist]) => [key, pick(gist)]));
    return isDeepStrictEqual(partOf(state), partOf(wanted));
  };
const all =
  (...checks) =>
  (...args) =>
    checks.every((check) => check(...args));
const inTurn =
  (...checks) =>
  (...args) =>
    checks.map((check) => check(...args));

const taints = sameIn(
  /^Node /,
  ({ spec }) => spec.taints?.filter(({ key }) => /starting|gpu|control-plane/.test(key)) ?? [],
);
const cordons = sameIn(/^Node /, ({ spec }) => spec.unschedulable);
const daemonSets = sameIn(/^DaemonSet /, ({ spec }) => spec.template);
const gpus = all(
  daemonSets,
  sameIn(/^Node /, (node) => node.gpus),
);
const facts = (state, wanted) => isDeepStrictEqual(state.facts, wanted.facts);
const eachFact = (state, wanted) => wanted.facts.map((fact, index) => isDeepStrictEqual(state.facts[index], fact));

/** The reconciler's scenario ends with its status. A reconciler completes only when its stack is being removed. */
function isKept(state, wanted, status) {
  if (status.state !== 'completed') return sameIn(/^DaemonSet /)(state, wanted);
  return gistsOf(state, /^ConfigMap /).every(([, { data }]) => !data?.spec || data.removing);
}

function isDrained(state, _wanted, { summary }) {
  const names = /^Drained (.*): /.exec(summary)[1].split(', ');
  const isEmpty = (name) => gistsOf(state, new RegExp(`^Pod default/.*@${name}$`)).length === 0;
  return names.every((name) => !state[`Node /${name}`] || (state[`Node /${name}`].spec.unschedulable && isEmpty(name)));
}

/** A node that is done has no open record of this run, and has rebooted if that was asked for. */
function isMaintained(state, _wanted, { nodes }) {
  const isClosed = ({ name }) =>
    /"state":"done"/.test(state[`Node /${name}`]?.annotations?.[RECORD] ?? '"state":"done"');
  return [
    ...nodes.filter(({ outcome }) => outcome === 'done').map(isClosed),
    nodes[0].outcome === 'gone' || state.facts?.[0] !== 0,
  ];
}

function isRepaired(state, wanted, { nodes }) {
  const hasAllGpus = ({ name }) => state[`Node /${name}`]?.gpus === wanted[`Node /${name}`]?.gpus;
  return nodes.every((row) => row.outcome !== 'repaired' || hasAllGpus(row));
}

const rival = (workflow, input, more) => ({ workflow, input, ...more });
const ON_A = { nodes: ['a'] };
const SLICING = rival('deployDevicePlugin', { timeSlicing: { replicas: 2 } });
const OTHER_SLICING = rival('deployDevicePlugin', { timeSlicing: { replicas: 4 } });
const DRAIN = rival('drain', ON_A, { bothSucceed: true });
const LABEL = rival('label', { ...ON_A, set: { other: 'run' } }, { bothSucceed: true });
const STACK_REMOVAL = rival('removeGpuStack', { name: 'gpu' });
const ON_DRAINS = [
  rival('drain', ON_A, { thenCancel: true }),
  rival('cordon', ON_A, { thenCancel: true }),
  rival('uncordon', ON_A),
];

export const COMPANY = {
  bringUp: { isTrue: inTurn(gpus, taints), rivals: [OTHER_SLICING] },
  deployDevicePlugin: { isTrue: gpus, rivals: [OTHER_SLICING, rival('removeDevicePlugin', {})] },
  removeDevicePlugin: { isTrue: sameIn(/^(DaemonSet|Pod) /), rivals: [SLICING] },
  verifyGpu: { isTrue: (_state, _wanted, { passed }) => passed > 0, rivals: [DRAIN] },
  deployGpuStack: { isTrue: gpus, rivals: [DRAIN, STACK_REMOVAL] },
  reconcileGpuStack: { isTrue: isKept, rivals: [STACK_REMOVAL] },
  removeGpuStack: {
    isTrue: sameIn(/^DaemonSet /),
    rivals: [DRAIN, rival('deployGpuStack', { name: 'gpu', toolkit: { settle: '1s' } })],
  },
  untaint: { isTrue: taints, rivals: [LABEL, rival('taint', { ...ON_A, taints: ['starting:NoSchedule'] })] },
  taint: { isTrue: taints, rivals: [LABEL] },
  label: { isTrue: sameIn(/^Node /, ({ labels }) => labels.pool), rivals: [LABEL] },
  cordon: { isTrue: cordons, cordons: true, rivals: [rival('uncordon', ON_A)] },
  // A drain undoes an uncordon, so the two cannot always both succeed.
  uncordon: { isTrue: cordons, cordons: true, rivals: [rival('drain', ON_A)] },
  drain: { isTrue: isDrained, cordons: true, rivals: ON_DRAINS },
  maintainNodes: { isTrue: isMaintained, cordons: true, rivals: ON_DRAINS },
  repairGpu: { isTrue: isRepaired, cordons: true, rivals: ON_DRAINS },
  acceptNodes: { isTrue: (_state, _wanted, { rounds }) => rounds > 0, rivals: [LABEL] },
  returnNodes: { isTrue: cordons, rivals: [LABEL] },
  clearNode: { isTrue: sameIn(/^Pod /), rivals: [rival('purgeNode', { node: 'dead' })] },
  purgeNode: { isTrue: sameIn(/^Node /), cordons: true, rivals: ON_DRAINS },
  rotateCerts: { isTrue: eachFact },
  setReplication: { isTrue: sameIn(/^CephBlockPool /, ({ spec }) => spec.replicated) },
  installKarpenter: { isTrue: sameIn(/^(NodePool|Deployment) /), rivals: [rival('removeKarpenter', {})] },
  removeKarpenter: { isTrue: sameIn(/^(NodePool|Deployment) /) },
  excludeUpgrader: { isTrue: sameIn(/^Plan /, ({ spec }) => spec.nodeSelector) },
  maintainCluster: { isTrue: taints, rivals: [rival('purgeNode', { node: 'dead' })] },
  uninstall: {
    isTrue: all(
      cordons,
      sameIn(/^ConfigMap /),
      sameIn(/^Node /, ({ annotations }) => annotations?.[RECORD]),
    ),
  },
  rollOut: { isTrue: taints, rivals: [LABEL] },
  checkCerts: { isTrue: sameIn(/^Pod kube-system\/slipway/) },
  reconcileInternalLoadBalancer: { isTrue: facts },
  setKubeconfigServer: { isTrue: facts },
  reconcileStorage: { isTrue: facts },
};

/** The crash sweep's scenarios, and some with longer waits. */
export const WITH_WAITS = {
  ...SIMULATED,
  'drain, of two nodes in turn': {
    workflow: 'drain',
    kinds: [ReplicaSets],
    rivals: [rival('verifyGpu', ON_A, { bothSucceed: true })],
    async arrange(stack) {
      const [, b] = await Promise.all(['a', 'b'].map((name) => stack.addNode(name)));
      await stack.run('deployDevicePlugin', { minNodes: 2 });
      await Promise.all(
        ['a', 'b'].map((name) => addWorkload(stack, name, 1, { nodeSelector: { 'kubernetes.io/hostname': name } })),
      );
      b.stopDelayMs = 4000;
      return { nodes: ['a', 'b'] };
    },
  },
  'deployDevicePlugin, on a slow node': {
    workflow: 'deployDevicePlugin',
    async arrange(stack) {
      await stack.addNode('a', { labels: GPU_LABEL, reportDelayMs: 2000 });
      // An input without this field would keep what an earlier run has set.
      return { timeSlicing: { replicas: 3 } };
    },
  },
  'removeDevicePlugin, from a slow node': {
    workflow: 'removeDevicePlugin',
    async arrange(stack) {
      const input = await SIMULATED.removeDevicePlugin.arrange(stack);
      stack.machines[0].stopDelayMs = 4000;
      return input;
    },
  },
};
