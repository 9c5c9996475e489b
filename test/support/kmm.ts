// Stands in for Kernel Module Management, as of its commit de3f8c9: prepareNodeSchedulingData, the version label's
// action table, and UpdateNodeLabels. A node's driver is its machine's, and a device plugin holds it open.
import { setTimeout as sleep } from 'node:timers/promises';
import { Modules } from '../../src/activities/cluster/gpus/stack/components.js';
import { parseSelector, satisfies } from '../../src/contracts/selectors.js';
import { Nodes, Pods } from '../../src/kube/objects.js';
import { untoleratedTaints } from '../../src/kube/scheduling.js';

const KMM = 'kmm.node.kubernetes.io';

/** What a Module wants on a node: an image, nothing, or whatever is there. */
function wantedOn(node, { metadata, spec }, id, loaded) {
  const { version, kernelMappings } = spec.moduleLoader.container;
  const { labels } = node.metadata;
  const isTargeted =
    satisfies(labels, parseSelector(spec.selector)) && untoleratedTaints(spec.tolerations, node).length === 0;
  if (!isTargeted || metadata.deletionTimestamp) return undefined;
  const label = labels[`beta.${KMM}/version-worker-pod.${id}`];
  if (!version || label === version) return { image: kernelMappings[0].containerImage, version };
  return label === undefined ? undefined : loaded;
}

/** KMM's own copy of the version label goes when that changes, and comes back once no driver is loaded. */
function copyVersion({ metadata: { labels } }, id) {
  const key = `beta.${KMM}/version-worker-pod.${id}`;
  const wanted = labels[`${KMM}/version-module.${id}`];
  if (labels[key] !== undefined) return labels[key] === wanted ? undefined : { [key]: null };
  return wanted !== undefined && !(`${KMM}/${id}.ready` in labels) ? { [key]: wanted } : undefined;
}

/** The pod of a load that fails. It restarts for as long as the version is wanted. */
async function keepLoader(stack, { metadata: { name, uid } }, pods, isWanted) {
  const pod = pods.find(({ metadata }) => metadata.name === `kmm-worker-${name}`);
  if (pod && !isWanted) await stack.kube.delete(Pods, pod);
  if (pod || !isWanted) return;
  const owner = { apiVersion: 'kmm.sigs.x-k8s.io/v1beta1', kind: 'NodeModulesConfig', name, uid, controller: true };
  const spec = { restartPolicy: 'OnFailure', volumes: [{ name: 'tmp', emptyDir: {} }] };
  await stack.addPod(`kmm-worker-${name}`, name, { ...spec, metadata: { ownerReferences: [owner] } });
}

/** `log` has each load and unload, and each time that two drivers met. `brokenVersion` never loads. */
export function playKmm(stack) {
  const kmm = { log: [], loaded: new Map(), isStopped: false, stop: () => ((kmm.isStopped = true), running) };

  async function reconcile(node, modules, pods) {
    const { name, uid } = node.metadata;
    const own = kmm.loaded.get(uid) ?? kmm.loaded.set(uid, new Map()).get(uid);
    const byId = new Map(modules.map((module) => [`${module.metadata.namespace}.${module.metadata.name}`, module]));
    for (const id of new Set([...own.keys(), ...byId.keys()])) {
      const labels = copyVersion(node, id);
      if (labels) return stack.kube.patch(Nodes, { name }, { metadata: { labels } });
      const loaded = own.get(id);
      const wanted = byId.has(id) ? wantedOn(node, byId.get(id), id, loaded) : undefined;
      const isBroken = Boolean(kmm.brokenVersion && wanted?.image.includes(kmm.brokenVersion));
      if (kmm.brokenVersion) await keepLoader(stack, node, pods, isBroken && !loaded);
      const label = (ready, version) =>
        stack.kube.patch(
          Nodes,
          { name },
          { metadata: { labels: { [`${KMM}/${id}.ready`]: ready, [`${KMM}/${id}.version.ready`]: version } } },
        );
      if (loaded && loaded.image !== wanted?.image) {
        if (pods.some(({ spec, metadata }) => spec.nodeName === name && metadata.name.includes('device-plugin')))
          continue;
        await label(null, null);
        own.delete(id);
        kmm.log.push(`${name}: unload`);
      } else if (wanted && !loaded && !isBroken) {
        if (own.size > 0) kmm.log.push(`${name}: two drivers`);
        await label('', wanted.version ?? null);
        own.set(id, wanted);
        kmm.log.push(`${name}: load ${/:([\d.]+)-/.exec(wanted.image)[1]}`);
      }
    }
  }

  async function run() {
    for (; !kmm.isStopped; await sleep(150)) {
      const modules = await stack.kube.list({ kind: Modules });
      if (modules.length === 0 && kmm.loaded.size === 0) continue;
      const [nodes, pods] = await Promise.all([stack.kube.list({ kind: Nodes }), stack.pods()]);
      if (nodes.length === 0) kmm.loaded.clear();
      for (const node of nodes) await reconcile(node, modules, pods).catch(() => {});
    }
  }
  const running = run();
  return kmm;
}

export const driverOf = (version) => ({
  image: 'registry.example.com/kmod',
  version,
  hostCommand: ['install-libraries'],
});
