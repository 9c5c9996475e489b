// A setting that an input omits keeps its value in the stack's record, and `null` resets it. Pure.
import { pinnedImage } from '../../../contracts/gpu-images.js';
import type { StackOptions } from '../../../contracts/gpu-stack.js';
import { splitImage } from '../../../contracts/gpu.js';
import { isRecord } from '../../../contracts/text.js';
import type { StackSpec } from '../../cluster/gpus/stack/spec-schema.js';

type WithoutNull<T> = T extends readonly unknown[]
  ? T
  : T extends object
    ? { [Key in keyof T]: WithoutNull<Exclude<T[Key], null>> }
    : T;

/** With `selectors` in place of an omitted `nodeSelector`. */
export type StackSettings = WithoutNull<StackOptions> & {
  selectors?: StackSpec['selectors'] | undefined;
  checksXid109?: boolean | undefined;
};

const COMPONENTS = ['driver', 'toolkit', 'devicePlugin', 'dcgm', 'dcgmExporter', 'driverExporter'] as const;
const NVIDIA_REGISTRY = 'nvcr.io';

/** JSON Merge Patch, for which `undefined` is no value. */
function merge(live: unknown, given: unknown): unknown {
  if (given === undefined) return live;
  if (!isRecord(given)) return given ?? undefined;
  const base = isRecord(live) ? live : {};
  const keys = new Set([...Object.keys(base), ...Object.keys(given)]);
  return Object.fromEntries(
    [...keys].map((key) => [key, merge(base[key], given[key])]).filter(([, value]) => value !== undefined),
  );
}

/** A record without `mirror` shows it only in its images. */
function mirrorOf({ mirror, validation }: StackSpec): string | undefined {
  const registry = /^(.+)\/nvidia\/gpu-operator[:@]/.exec(validation.toolkit)?.[1];
  return mirror ?? (registry === NVIDIA_REGISTRY ? undefined : registry);
}

function imagesOf(live: StackSpec, given: StackOptions) {
  const mirror = mirrorOf(live);
  const wanted = given.images?.mirror;
  /** As it was before the mirror, where that can be told. */
  function original(image: string | undefined): string | undefined {
    const path = mirror && wanted !== undefined && image?.startsWith(`${mirror}/`) && image.slice(mirror.length + 1);
    return path && (wanted !== null || path.startsWith('nvidia/')) ? `${NVIDIA_REGISTRY}/${path}` : image;
  }
  const isKept = (name: (typeof COMPONENTS)[number]) => given[name] !== null && (given[name] || {}).image !== null;
  return {
    ...Object.fromEntries(COMPONENTS.filter(isKept).map((name) => [name, original(live[name]?.image)])),
    driverValidation: original(live.validation.driver),
    toolkitValidation: original(live.validation.toolkit),
    mirror,
    pullSecrets: live.pullSecrets,
  };
}

/** Paths belong together, so a new distribution or config file brings the others with it. */
function toolkitOf({ toolkit }: StackSpec, given: StackOptions) {
  if (!toolkit) return false;
  const { distribution, containerdConfig } = given.toolkit || {};
  const paths = {
    containerdConfig: toolkit.config,
    containerdSocket: toolkit.socket,
    containerdDropIn: containerdConfig === undefined ? toolkit.dropIn : undefined,
  };
  // Only K3s and RKE2 have no drop-in.
  const kept = distribution === undefined && { ...paths, distribution: toolkit.dropIn ? 'kubeadm' : 'k3s' };
  return { settle: `${toolkit.settleSeconds}s`, ...kept };
}

function settingsOf(live: StackSpec, given: StackOptions) {
  const { driver, devicePlugin, dcgm, dcgmExporter, driverExporter } = live;
  const { image, checksXid109, ...plugin } = devicePlugin ?? {};
  return {
    tolerations: live.tolerations,
    minNodes: live.minNodes,
    images: imagesOf(live, given),
    driver: live.validation.driver !== undefined && {
      version: driver?.version,
      kernelRegexp: driver?.kernelRegexp,
      hostCommand: driver?.hostCommand,
    },
    toolkit: toolkitOf(live, given),
    devicePlugin: devicePlugin !== undefined && plugin,
    dcgm: dcgm !== undefined && {},
    dcgmExporter: dcgmExporter !== undefined && { kubeletRoot: dcgmExporter.kubeletRoot },
    driverExporter: driverExporter ? { port: driverExporter.port } : given.images?.driverExporter ? undefined : false,
  };
}

export function withLiveSettings(given: StackOptions, live: StackSpec | undefined): StackSettings {
  const { nodeSelector, devicePlugin } = given;
  const merged = merge(live ? settingsOf(live, given) : {}, given) as StackSettings;
  const version =
    devicePlugin && devicePlugin.version === null && splitImage(pinnedImage('devicePlugin') ?? '').pin.slice(1);
  return {
    ...merged,
    ...(version && live && { devicePlugin: { ...(merged.devicePlugin || {}), version } }),
    selectors: nodeSelector === undefined ? live?.selectors : undefined,
    checksXid109: live?.devicePlugin ? live.devicePlugin.checksXid109 : true,
  };
}
