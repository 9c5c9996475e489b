import { Failure } from '../../../contracts/failures.js';
import { type PluginSettings, splitImage, type TimeSlicing, VENDOR_IMAGES } from '../../../contracts/gpu.js';
import { parseSelector } from '../../../contracts/selectors.js';
import { CONTROL_PLANE_TAINTS, type TaintPattern, toPattern } from '../../../contracts/taints.js';
import { canonical } from '../../../contracts/text.js';
import { type Container, type DaemonSet, fullName, type PodSpec, type Toleration } from '../../../kube/objects.js';
import { placementOf, tolerationOf, toToleration } from '../../../kube/scheduling.js';
import { pluginContainer } from '../../cluster/gpus/plugins.js';
import { configMapFor, TIME_SLICING_ANNOTATION } from '../../cluster/gpus/sharing.js';
import { NVIDIA, type Vendor } from '../../cluster/gpus/vendors/index.js';
import { UNPRIVILEGED } from '../../cluster/gpus/vendors/nvidia.js';
import { OURS } from '../../ops/ownership.js';

const SOCKET_DIR = '/var/lib/kubelet/device-plugins';
const CONFIG = { volume: 'slipway-config', dir: '/config' };

export function standardTolerations({ resource }: Vendor): Toleration[] {
  return [`${resource}:NoSchedule`, ...CONTROL_PLANE_TAINTS].map((taint) => tolerationOf(toPattern(taint)));
}

type Template = DaemonSet['spec']['template'] & { spec: PodSpec };

export interface PluginPlan extends PluginSettings {
  /** Taints that the same run removes later. */
  tolerateTaints?: (string | TaintPattern)[] | undefined;
}

function firstSpec({ plugin }: Vendor, labels: Record<string, string>): DaemonSet['spec'] {
  return { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: plugin.pod } };
}

/** Refuses what the vendor's plugin does not have, which can be known only once the vendor is. */
function refuseUnsupported({ title, name, plugin }: Vendor, plan: PluginSettings): void {
  const setting = plugin.unsupportedSettings.find((key) => plan[key] && plan[key] !== 'none');
  const refuse = (field: string, why: string) =>
    new Failure(
      'InvalidInput',
      'BadField',
      `${field}: ${title}'s plugin ${why}. For another vendor's plugin, set vendor`,
    );
  if (setting) throw refuse(setting, 'has no such setting');
  if (plan.version && !plugin.tagOf(plan.version))
    throw refuse('version', `has no release ${plan.version}; its releases look like ${VENDOR_IMAGES[name].version}`);
}

/** Replaces the item of that name in place, so that an unchanged list keeps its order. */
function put<T extends { name: string }>(items: T[] | undefined, name: string, fields: Omit<T, 'name'> | undefined) {
  const item = fields ? [{ name, ...fields } as T] : [];
  const has = items?.some((other) => other.name === name);
  const next = has
    ? (items ?? []).flatMap((other) => (other.name === name ? item : other))
    : [...(items ?? []), ...item];
  return next.length > 0 ? next : undefined;
}

function setEnv(container: Container, name: string, value: string | undefined): void {
  container.env = put(container.env, name, value === undefined ? undefined : { value });
}

function chooseImage(vendor: Vendor, current: string | undefined, { image, version }: PluginSettings): string {
  const first = VENDOR_IMAGES[vendor.name];
  const live = splitImage(current ?? `${first.repository}:${first.version}`);
  const given = image ? splitImage(image) : undefined;
  const repository = image === null ? first.repository : (given?.repository ?? live.repository);
  const pin = version === undefined ? live.pin : `:${vendor.plugin.tagOf(version ?? first.version)}`;
  return repository + (given?.pin || pin);
}

export function uniqueTolerations(tolerations: readonly Toleration[]): Toleration[] {
  return [...new Map(tolerations.map((toleration) => [canonical(toleration), toleration])).values()];
}

function chooseTolerations(
  vendor: Vendor,
  live: Toleration[],
  { tolerations, tolerateTaints = [] }: PluginPlan,
): Toleration[] {
  const wanted = uniqueTolerations([
    ...(tolerations === undefined ? live : []),
    ...standardTolerations(vendor),
    ...(tolerations ?? []).map(toToleration),
    ...tolerateTaints.map((taint) => tolerationOf(toPattern(taint))),
  ]);
  const asSet = (list: Toleration[]) => canonical(uniqueTolerations(list).map(canonical).sort());
  return asSet(wanted) === asSet(live) ? live : wanted;
}

function place(spec: PodSpec, selector: PluginSettings['nodeSelector']): void {
  const placement = selector ? placementOf(parseSelector(selector)) : {};
  const { nodeAffinity, ...podAffinities } = spec.affinity ?? {};
  const affinity = { ...podAffinities, ...placement.affinity };
  spec.nodeSelector = placement.nodeSelector;
  spec.affinity = Object.keys(affinity).length > 0 ? affinity : undefined;
}

function setMigStrategy(container: Container, strategy: string): void {
  const usesMig = strategy !== 'none';
  const usedMig = container.env?.some(({ name, value }) => name === 'MIG_STRATEGY' && value !== 'none');
  setEnv(container, 'MIG_STRATEGY', usesMig ? strategy : undefined);
  setEnv(container, 'NVIDIA_MIG_MONITOR_DEVICES', usesMig ? 'all' : undefined);
  // Toolkits 1.18 to 1.20 ignore the variable above, so only a privileged plugin can read MIG devices.
  if (usesMig) container.securityContext = { privileged: true };
  else if (usedMig || !container.securityContext?.privileged) container.securityContext = UNPRIVILEGED;
}

function setTimeSlicing(template: Template, container: Container, slicing: TimeSlicing | null, owner: Identity): void {
  const { [TIME_SLICING_ANNOTATION]: current, ...others } = template.metadata?.annotations ?? {};
  if (!current && !slicing) return;
  if (!current && container.env?.some(({ name }) => name === 'CONFIG_FILE')) {
    const message = `${fullName(owner)} has a config file of its own. Configure sharing in that file, or remove the variable CONFIG_FILE`;
    throw new Failure('Conflict', 'ForeignPluginConfig', message);
  }
  const stored = slicing && canonical(Object.fromEntries(Object.entries(slicing).filter(([, value]) => value)));
  const annotations = { ...others, ...(stored ? { [TIME_SLICING_ANNOTATION]: stored } : {}) };
  template.metadata = {
    ...template.metadata,
    annotations: Object.keys(annotations).length > 0 ? annotations : undefined,
  };

  const volume = slicing && { configMap: { name: configMapFor(slicing, owner).metadata.name, defaultMode: 0o644 } };
  const mount = slicing && { mountPath: CONFIG.dir, readOnly: true };
  template.spec.volumes = put(template.spec.volumes, CONFIG.volume, volume ?? undefined);
  container.volumeMounts = put(container.volumeMounts, CONFIG.volume, mount ?? undefined);
  setEnv(container, 'CONFIG_FILE', slicing ? `${CONFIG.dir}/config.yaml` : undefined);
}

export interface Identity {
  name: string;
  namespace: string;
}

/** The DaemonSet that these settings ask for. It starts from the live one, so what they omit stays. */
export function pluginDaemonSet(
  identity: Identity,
  plan: PluginPlan,
  live: DaemonSet | undefined,
  vendor = NVIDIA,
): DaemonSet {
  refuseUnsupported(vendor, plan);
  const { pod: first, unsupportedSettings } = vendor.plugin;
  const spec = structuredClone(live?.spec ?? firstSpec(vendor, { name: identity.name.replace(/daemonset$/, 'ds') }));
  const template = spec.template as Template;
  const pod = template.spec;
  const container = (pluginContainer(pod) ?? pod.containers[0]) as Container;
  const supported: PluginPlan = { ...plan, ...Object.fromEntries(unsupportedSettings.map((key) => [key, undefined])) };
  const { imagePullSecrets, nodeSelector, runtimeClassName, failOnInitError, migStrategy, timeSlicing } = supported;

  pod.priorityClassName ??= 'system-node-critical';
  if (!container.volumeMounts?.some(({ mountPath }) => mountPath === SOCKET_DIR)) {
    container.volumeMounts = put(container.volumeMounts, 'device-plugin', { mountPath: SOCKET_DIR });
    pod.volumes = put(pod.volumes, 'device-plugin', { hostPath: { path: SOCKET_DIR, type: '' } });
  }
  container.image = chooseImage(vendor, container.image, plan);
  pod.tolerations = chooseTolerations(vendor, pod.tolerations ?? [], plan);
  if (imagePullSecrets !== undefined) {
    pod.imagePullSecrets = imagePullSecrets?.length
      ? [...new Set(imagePullSecrets)].map((name) => ({ name }))
      : undefined;
  }
  if (nodeSelector !== undefined) place(pod, nodeSelector ?? first.nodeSelector);
  if (runtimeClassName !== undefined) {
    pod.runtimeClassName = (runtimeClassName ?? first.runtimeClassName) || undefined;
  }
  if (failOnInitError !== undefined) setEnv(container, 'FAIL_ON_INIT_ERROR', String(failOnInitError ?? false));
  if (migStrategy !== undefined) setMigStrategy(container, migStrategy ?? 'none');
  if (timeSlicing !== undefined) setTimeSlicing(template, container, timeSlicing, identity);

  const liveLimit = plan.maxUnavailable === undefined ? spec.updateStrategy?.rollingUpdate?.maxUnavailable : undefined;
  const maxUnavailable = plan.maxUnavailable ?? (liveLimit || 1);
  spec.updateStrategy = { type: 'RollingUpdate', rollingUpdate: { maxUnavailable, maxSurge: 0 } };
  return { metadata: { ...identity, labels: OURS }, spec };
}
