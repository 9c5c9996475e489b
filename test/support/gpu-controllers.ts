// Stand-ins for the controllers to which Slipway hands a drained node. Each does what its program does in test/peers.
import { DaemonSets, isPodReady, Nodes, Pods } from '../../src/kube/objects.js';
import { play, setMetadata, SKIP, UPGRADE_STATE } from './neighbours.js';
import { foreignPlugin } from './plugins.js';
import { until } from './processes.js';

export const MIG_CONFIG = 'nvidia.com/mig.config';
export const MIG_STATE = `${MIG_CONFIG}.state`;
export const DEPLOY_PLUGIN = 'nvidia.com/gpu.deploy.device-plugin';
export const MIG_LABELS = { [DEPLOY_PLUGIN]: 'true', 'nvidia.com/gpu.deploy.mig-manager': 'true' };
/** The devices of each layout, under the strategy "single". */
export const LAYOUTS = { 'all-disabled': 1, 'all-3g.40gb': 2, 'all-1g.10gb': 7 };
const STAYS_CORDONED = 'nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable';
const DRIVER = 'nvidia-driver-daemonset';

function addDaemon(stack, app, updateStrategy) {
  const template = { metadata: { labels: { app } }, spec: { containers: [{ name: 'main', image: `${app}:580.1` }] } };
  const spec = { selector: { matchLabels: { app } }, template, updateStrategy };
  return stack.kube.create(DaemonSets, { metadata: { namespace: 'kube-system', name: app }, spec });
}

export async function daemonOn(stack, app, node) {
  const query = { kind: Pods, labelSelector: `app=${app}`, fieldSelector: `spec.nodeName=${node}` };
  return (await stack.kube.list(query)).find(({ metadata }) => !metadata.deletionTimestamp);
}

/** The upgrade of the GPU Operator a22dbf6, without the states that pass at once. `evicted` are the jobs that it killed. */
export async function playGpuOperator(stack) {
  const operator = { version: '580.1', evicted: [], upgraded: [] };
  await addDaemon(stack, DRIVER, { type: 'OnDelete' });
  await addDaemon(stack, 'nvidia-operator-validator');

  async function nextOf({ metadata: { name, labels, annotations }, spec }) {
    const driver = await daemonOn(stack, DRIVER, name);
    const isNew = driver?.spec.containers[0].image.endsWith(operator.version);
    const state = labels[UPGRADE_STATE] ?? 'upgrade-done';
    if (state === 'upgrade-done') return { state: isNew || !driver ? state : 'upgrade-required' };
    if (state === 'upgrade-required' && labels[SKIP] !== 'true') {
      for (const pod of await stack.pods('default'))
        if (pod.spec.nodeName === name && pod.status.phase === 'Running') {
          operator.evicted.push(pod.metadata.name);
          await stack.kube.delete(Pods, pod);
        }
      if (driver && !isNew) await stack.kube.delete(Pods, driver);
      return { state: 'pod-restart-required', unschedulable: true };
    }
    if (state !== 'pod-restart-required' || !driver) return { state };
    if (operator.failsOn === name) return { state: 'upgrade-failed' };
    if (!isNew) await stack.kube.delete(Pods, driver);
    if (!isNew || !isPodReady(driver)) return { state };
    operator.upgraded.push(name);
    return { state: 'upgrade-done', unschedulable: annotations?.[STAYS_CORDONED] ? spec.unschedulable : null };
  }

  play(async () => {
    for (const node of await stack.kube.list({ kind: Nodes })) {
      const { name, labels } = node.metadata;
      const { state, ...spec } = await nextOf(node);
      if (state === labels[UPGRADE_STATE]) continue;
      const annotations = state === 'upgrade-done' ? { [STAYS_CORDONED]: null } : {};
      await stack.kube.patch(Nodes, { name }, { metadata: { labels: { [UPGRADE_STATE]: state }, annotations }, spec });
    }
  });
  async function isServed({ metadata: { name, labels } }) {
    const pods = await Promise.all([DRIVER, 'nvidia-operator-validator'].map((app) => daemonOn(stack, app, name)));
    return labels[UPGRADE_STATE] && pods.every((pod) => pod && isPodReady(pod));
  }
  for (const { metadata } of await stack.kube.list({ kind: Nodes }))
    await until(async () => isServed(await stack.node(metadata.name)), `the Operator on ${metadata.name}`);

  operator.setVersion = async (version) => {
    const spec = { template: { spec: { containers: [{ name: 'main', image: `${DRIVER}:${version}` }] } } };
    await stack.kube.patch(DaemonSets, { namespace: 'kube-system', name: DRIVER }, { spec });
    operator.version = version;
  };
  return operator;
}

/** The pods that the GPU Operator runs for MIG. The manager's pod stands for a process that runs elsewhere. */
export async function addMigPods(stack, names) {
  const plugin = foreignPlugin({ nodeSelector: { [DEPLOY_PLUGIN]: 'true' } });
  plugin.spec.template.metadata.labels.app = plugin.metadata.name;
  await stack.apply(plugin);
  await addDaemon(stack, 'nvidia-mig-manager');
  for (const name of names) await until(async () => Number(await stack.gpusOf(name)) > 0, `the GPUs of ${name}`);
}

/** The MIG manager bd7160f on one node. It answers a value once, and after one change it restores no paused label. */
export function playMigManager(stack, name, machine) {
  let process = {};
  const label = (labels) => setMetadata(stack, name, { labels });

  async function apply(config, pod) {
    if (machine.gpus === LAYOUTS[config]) return 'success';
    const fail = (cause) => {
      stack.kubelet.print(pod, [
        `level=fatal msg="${cause}"`,
        `level=info msg="Changing the '${MIG_STATE}' node label to 'failed'"`,
        'level=error msg="Error: exit status 1"',
      ]);
      return 'failed';
    };
    if (!(config in LAYOUTS)) return fail(`Error selecting MIG config: selected mig-config not present: ${config}`);
    await label({ [MIG_STATE]: 'pending', [DEPLOY_PLUGIN]: 'paused-for-mig-change' });
    await until(async () => !(await daemonOn(stack, 'nvidia-device-plugin-daemonset', name)), 'the plugin to stop');
    if (machine.migError) return fail(machine.migError);
    machine.gpus = LAYOUTS[config];
    await label({ [DEPLOY_PLUGIN]: 'true' });
    process.hasChanged = true;
    return 'success';
  }

  play(async () => {
    const pod = await daemonOn(stack, 'nvidia-mig-manager', name);
    if (!pod || !isPodReady(pod)) return;
    if (process.uid !== pod.metadata.uid) process = { uid: pod.metadata.uid };
    const config = (await stack.node(name)).metadata.labels[MIG_CONFIG];
    if (!config || config === process.config) return;
    process.config = config;
    const state = await apply(config, pod);
    await label({ [MIG_STATE]: state, ...(!process.hasChanged && { [DEPLOY_PLUGIN]: 'true' }) });
  });
}
