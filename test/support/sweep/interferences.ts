// What can happen to a run. Each gets the scene: the stack, the run, its scenario and input, and the closed gate.
// It notes there what the invariants need to know.
import { setTimeout as sleep } from 'node:timers/promises';
import { Nodes } from '../../../src/kube/objects.js';
import { ABSENCES, withSkew } from '../faulty-workers.js';
import { until } from '../processes.js';
import { addWorkload } from '../workloads.js';
import { MISSED } from './cases.js';
import { RIVAL_PATH } from './gate.js';

const TEN_MINUTES = 600_000;
/** A worker that is back has had its chance to write by then. */
const CHANCE_MS = 1500;

const cordonedNodes = (stack) => stack.kube.list({ kind: Nodes, keep: ({ spec }) => spec.unschedulable });

/** The object that the run is about to write, or else the last one that it wrote. */
async function targetOf({ stack, gate }) {
  const address = /\/apis?\/((?:[^/]+\/)?v\d\w*)\/(?:namespaces\/([^/]+)\/)?([^/?]+)(?:\/([^/?]+))?/;
  for (const { url, body } of gate.writes.toReversed()) {
    // Helm may send protobuf.
    const [, apiVersion, namespace, plural, name = /"name":"([^"]+)"/.exec(body)?.[1]] = address.exec(url);
    const object = name && (await stack.kube.find({ apiVersion, plural }, { namespace, name }));
    if (object) return { kind: { apiVersion, plural }, object };
  }
  return {};
}

function editOf({ kind, spec }) {
  if (kind === 'Node')
    return { spec: { taints: [...(spec.taints ?? []), { key: 'by-hand', effect: 'PreferNoSchedule' }] } };
  if (kind !== 'DaemonSet') return { metadata: { annotations: { 'by-hand': 'yes' } } };
  const containers = spec.template.spec.containers.map((one) => ({ ...one, image: `${one.image}-by-hand` }));
  return { spec: { template: { spec: { containers } } } };
}

export const BY_PEOPLE = {
  async 'a person relabels a node'(scene) {
    const [node] = await scene.stack.kube.list({ kind: Nodes });
    if (!node) return MISSED;
    const { name, labels } = node.metadata;
    const removed = Object.keys(labels).filter((key) => !key.includes('kubernetes.io/'));
    const patch = { metadata: { labels: Object.fromEntries(removed.map((key) => [key, null])) } };
    await scene.stack.kube.patch(Nodes, { name }, patch);
    scene.changedNodes.push(name);
  },
  async 'a person edits the object'(scene) {
    const { kind, object } = await targetOf(scene);
    if (!object) return MISSED;
    await scene.stack.kube.patch(kind, { ...object.metadata, resourceVersion: undefined }, editOf(object));
    if (object.kind === 'Node') scene.taintedByHand.push(object.metadata.name);
  },
  async 'a person deletes the object'(scene) {
    const { kind, object } = await targetOf(scene);
    if (!object) return MISSED;
    await scene.stack.kube.delete(kind, object);
    scene.deleted = `${object.kind} ${object.metadata.namespace ?? ''}/${object.metadata.name}`;
    if (object.kind === 'Node') scene.changedNodes.push(object.metadata.name);
  },
};

/** For a scenario in which a node is cordoned. */
export const ON_CORDONS = {
  async 'a person uncordons a node, and a job lands there'({ stack }) {
    const [node] = await cordonedNodes(stack);
    if (!node) return MISSED;
    await stack.setCordon(node.metadata.name, false);
    await addWorkload(stack, 'training', 1, {
      tolerations: [{ key: 'starting', operator: 'Exists' }],
      nodeSelector: { 'kubernetes.io/hostname': node.metadata.name },
    });
  },
  async 'a person sets their own cordons, and the run is cancelled'({ stack, run, scenario, heldNodes }) {
    const cordoned = await cordonedNodes(stack);
    for (const { metadata } of cordoned) {
      for (const isCordoned of [false, true]) await stack.setCordon(metadata.name, isCordoned);
      if (scenario.workflow !== 'uncordon') heldNodes.push(metadata.name);
    }
    await run.cancel().catch(() => {});
    return cordoned.length > 0 ? undefined : MISSED;
  },
};

const hasEnded = async (run) => (await run.status()).state !== 'running';

function whileAway(takeAway, end) {
  return async (scene) => {
    const { stack, run, gate } = scene;
    const lost = stack.worker;
    const bringBack = takeAway(lost);
    gate.letOthersPass();
    await end(scene);
    await scene.startWorker();
    await scene.outcome;
    await until(() => hasEnded(run), 'the end of the run');
    bringBack();
    await gate.open();
    await sleep(CHANCE_MS);
    stack.spares.keep(lost);
  };
}

export const OF_WORKERS = {
  'its worker is cut off, the run is cancelled, and the worker returns': whileAway(
    ABSENCES['cut off from Temporal'],
    ({ run }) => run.cancel().catch(() => {}),
  ),
  'its worker is frozen, another finishes the run, and the first wakes': whileAway(ABSENCES.frozen, (scene) => {
    scene.mustSucceed = scene.wasFrozen = true;
  }),
  async "the next worker's clock is ahead, and the nodes' are behind"(scene) {
    const { stack, run, gate } = scene;
    scene.mustSucceed = true;
    for (const machine of stack.machines) machine.clockSkewMs = -TEN_MINUTES;
    await stack.worker.kill();
    await stack.endAttempts(run);
    await gate.open();
    await scene.startWorker(withSkew(TEN_MINUTES));
    await scene.outcome;
    stack.spares.keep(stack.worker);
    await scene.startWorker();
  },
};

/** A check of the cluster, or of the runs above, is used for no longer than this. */
const STALE_MS = 1100;
const prefixOf = ({ url }) => /^\/k8s\/clusters\/\w+/.exec(url)?.[0];

export const OF_RERUNS = {
  async 'its address comes to lead to another cluster'({ gate }) {
    // A roll-out's other clusters have addresses of their own.
    const prefix = prefixOf(gate.writes.at(-1));
    gate.isElsewhere = (seen) => prefixOf(seen) === prefix;
    await sleep(STALE_MS);
  },
  async 'it is cancelled, and its command is repeated'(scene) {
    const { stack, run, gate, scenario, input } = scene;
    await run.cancel().catch(() => {});
    await gate.open();
    // After a success, the same command is new work.
    if ((await scene.outcome).result && !scenario.finish) return MISSED;
    scene.rival = {
      run: await stack.begin(scenario.workflow, input),
      workflow: scenario.workflow,
      input,
      isRepeat: true,
    };
  },
  async 'it is reset'(scene) {
    scene.wasReset = true;
    await scene.stack.resetToStart(scene.run);
    await sleep(STALE_MS);
  },
  'its parent is terminated': Object.assign(
    async (scene) => {
      await scene.stack.terminate(scene.parent ?? scene.run);
      await sleep(STALE_MS);
      scene.stoppedAt = Date.now();
    },
    { needsParent: true },
  ),
};

/** Starts a second run, and lets it go as far as it can while the first stands still. */
export function secondRun({ workflow, input, thenCancel = false, bothSucceed = false }) {
  return async (scene) => {
    const { stack, run } = scene;
    const server = stack.proxy.url + RIVAL_PATH;
    const given = input ?? scene.input;
    const where = given.clusters
      ? { clusters: given.clusters.map((cluster, index) => ({ ...cluster, server: `${server}-${index}` })) }
      : { cluster: { kubeconfig: stack.kubeconfigOf(workflow, { server }) } };
    const rival = await stack.begin(workflow, { ...given, ...where });
    scene.mustSucceed = bothSucceed;
    scene.rival = { run: rival, workflow, input: given };
    const isStopped = async () => {
      const { state, steps } = await rival.status();
      return state !== 'running' || steps.some(({ waitReason }) => /ClusterLock|NodeHeld|Change/.test(waitReason));
    };
    // It may also wait for something that only the first run will do.
    await until(isStopped, 'the second run', 8000, 100).catch(() => {});
    if (thenCancel) await run.cancel().catch(() => {});
  };
}
