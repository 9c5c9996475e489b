import { z } from 'zod';
import { devicePluginOptions, GPU_WAIT, oneVersion } from '../../../contracts/gpu.js';
import { objectName } from '../../../contracts/names.js';
import { MOST_LISTED } from '../../../contracts/report.js';
import { taintPatterns } from '../../../contracts/taints.js';
import { few, plural } from '../../../contracts/text.js';
import { ConfigMaps, type DaemonSet, DaemonSets, fullName, nameOf, RuntimeClasses } from '../../../kube/objects.js';
import { selectsNode } from '../../../kube/scheduling.js';
import { refuseWhileInUse } from '../../cluster/gpus/in-use.js';
import { gpusOf } from '../../cluster/gpus/inventory.js';
import { pluginContainer } from '../../cluster/gpus/plugins.js';
import { configMapFor, sharingOf, takesGpusAway, timeSlicingOf } from '../../cluster/gpus/sharing.js';
import { podSpecOf } from '../../cluster/workloads/daemon-sets.js';
import { type Attempt, defineActivity, inputOf } from '../../ops/activity.js';
import { converge, createIfAbsent, ensureNamespace } from '../../ops/converge.js';
import { isOurs, OURS, ownerOf } from '../../ops/ownership.js';
import { subjectOf } from '../../runtime/change-log.js';
import { type Site, surveySite } from './provider.js';
import { readUpgrade } from './upgrade-record.js';
import { finishUpgrade, guardUpgrade } from './upgrade.js';
import { waitWithoutPlugin } from './wait-without-plugin.js';
import { type GpuOutcome, requireUnchanged, waitForGpus } from './wait.js';

const input = inputOf({
  ...devicePluginOptions,
  tolerateTaints: taintPatterns.optional(),
  /** For a scheduled pass: without minNodes, it waits only for these. */
  newNodes: z.array(objectName).optional(),
})
  .check(oneVersion)
  .transform((given) => ({ ...given, timeout: given.timeout ?? GPU_WAIT, followsDriver: given.timeout === undefined }));

/** What the plugin's pods cannot start without. */
async function writeDependencies(attempt: Attempt, desired: DaemonSet): Promise<void> {
  const { runtimeClassName: name } = podSpecOf(desired);
  const slicing = timeSlicingOf(desired.spec.template);
  if (name) await createIfAbsent(attempt, RuntimeClasses, { metadata: { name, labels: OURS }, handler: name });
  if (slicing) {
    const config = configMapFor(slicing, desired.metadata);
    await converge(attempt, ConfigMaps, config, await attempt.kube.find(ConfigMaps, config.metadata));
  }
}

async function writePlugin(attempt: Attempt, desired: DaemonSet, live: DaemonSet | undefined): Promise<DaemonSet> {
  if (!live) await ensureNamespace(attempt, desired.metadata.namespace ?? '');
  await writeDependencies(attempt, desired);
  if (live && !isOurs(live)) {
    attempt.report.warn(`Adopting ${fullName(live.metadata)}, because no other tool manages it`);
  }
  const written = await converge(attempt, DaemonSets, desired, live);
  // Until the DaemonSet named them, another run may have taken them for unused.
  if (written !== live && !attempt.dryRun) await writeDependencies(attempt, desired);
  return written;
}

/** Returns Slipway's plugin, unless someone else is to serve the GPUs. */
async function install(
  attempt: Attempt,
  { vendor, allNodes, desired, live, other }: Site,
  allowInUse = false,
): Promise<DaemonSet | undefined> {
  if (other) {
    const detail = `the GPUs are served by ${other.description}`;
    attempt.report.skipped(subjectOf(DaemonSets, desired), detail);
    attempt.report.warn(`Slipway did not apply your plugin settings, because ${detail}`);
    return undefined;
  }
  const nodes = new Set(allNodes.filter((node) => selectsNode(podSpecOf(desired), node)));
  const dropped = allNodes.filter(
    (node) => live && selectsNode(podSpecOf(live), node) && !nodes.has(node) && gpusOf(node, vendor.isResource) > 0,
  );
  const isReshared = live && takesGpusAway(sharingOf(live.spec.template), sharingOf(desired.spec.template));
  const losing = new Set((isReshared ? [...nodes, ...dropped] : dropped).map(nameOf));
  if (losing.size > 0 && !allowInUse) await refuseWhileInUse(attempt, vendor, (node) => losing.has(nameOf(node)));
  if (dropped.length > 0)
    attempt.report.warn(`With the new nodeSelector, ${few(dropped.map(nameOf))} will no longer have allocatable GPUs`);
  return writePlugin(attempt, guardUpgrade(desired, live, [...nodes]), live);
}

function present(
  { vendor, other }: Site,
  ours: DaemonSet | undefined,
  { gpuNodes, concerns }: GpuOutcome,
  dryRun: boolean,
) {
  const gpus = gpuNodes.reduce((sum, node) => sum + node.gpus, 0);
  const plugin = ours ?? other?.rival ?? other?.hidden.daemonSet;
  const managedBy = other?.hidden?.managedBy ?? (other?.rival ? ownerOf(other.rival) : 'slipway');
  const found = `${plural(gpus, 'GPU')} allocatable on ${plural(gpuNodes.length, 'node')}`;
  const spec = plugin && podSpecOf(plugin);
  return {
    summary: `${found}${other ? `, served by ${managedBy}` : ''}${dryRun ? ' now. A dry run does not wait for more' : ''}`,
    attention: concerns,
    vendor: vendor.name,
    daemonSet: plugin && fullName(plugin.metadata),
    managedBy,
    image: (pluginContainer(spec) ?? spec?.containers[0])?.image,
    gpus,
    gpuNodeCount: gpuNodes.length,
    gpuNodes: gpuNodes.sort((a, b) => a.name.localeCompare(b.name)).slice(0, MOST_LISTED),
  };
}

export const deployDevicePlugin = defineActivity(input, async (attempt, options) => {
  const { site, ours } = await attempt.writer.retryConflicts(async () => {
    const site = await surveySite(attempt, options);
    return { site, ours: await install(attempt, site, options.allowInUse) };
  });
  const { vendor, census, within, drivers, other } = site;
  if (attempt.dryRun) {
    const nodes = site.allNodes.filter(
      (node) => within(node) && census.vendorOf(node) === vendor && census.hasWorkingGpus(node),
    );
    const gpuNodes = nodes.map((node) => ({ name: nameOf(node), gpus: census.gpusOf(node) }));
    return present(site, ours, { gpuNodes, concerns: [] }, true);
  }

  // Wait even when nothing changed: an earlier attempt may have died between its write and its wait.
  const { minNodes, newNodes, gpusPerNode, followsDriver } = options;
  const wanted = { vendor, within, drivers, minNodes, newNodes, gpusPerNode, followsDriver };
  const plugin = ours ?? other?.rival;
  const outcome = await (plugin
    ? waitForGpus(attempt, { ...wanted, plugin, isOurs: plugin === ours })
    : waitWithoutPlugin(attempt, wanted, other?.description ?? ''));
  if (ours && readUpgrade(ours)) await finishUpgrade(attempt, ours);
  // The nodes' watch may have shown another run's GPUs before the DaemonSets' watch showed its change.
  if (ours) requireUnchanged(ours, await attempt.kube.find(DaemonSets, ours.metadata), true);
  for (const concern of outcome.concerns) attempt.report.warn(concern);
  return present(site, ours, outcome, false);
});
