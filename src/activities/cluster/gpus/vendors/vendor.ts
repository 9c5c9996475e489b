import type { PluginSettings, VendorName } from '../../../../contracts/gpu.js';
import type { Container, Kind, KubeObject, PodSpec } from '../../../../kube/objects.js';
import type { Code } from '../diagnose/causes.js';

export const NFD = 'feature.node.kubernetes.io';

/** What is still being set up on a node, and so may fix a fault. */
export type Helper = 'driver' | 'toolkit' | 'mig' | 'mps' | 'labels';

/** A line of a program's output that shows a fault. */
export interface Sign {
  code: Code;
  line: RegExp;
  /** For a fault that shows only by what the output lacks. */
  silence?: { without: RegExp; evidence: string };
  helpers?: Helper[];
  fix?: string;
}

export type OperatorConfig = KubeObject & {
  spec?: { devicePlugin?: { enabled?: boolean; enableDevicePlugin?: boolean } };
};

/** All that differs between the makers of GPUs. */
export interface Vendor {
  name: VendorName;
  title: string;
  /** The resource of whole GPUs. */
  resource: string;
  isResource: (name: string) => boolean;
  /** Labels that show such a GPU. `true` accepts any value. */
  labels: Record<string, string | true>;
  plugin: {
    name: string;
    /** Whether a DaemonSet of that name, which no tool has marked, becomes Slipway's. */
    adoptsUnmarked: boolean;
    /** Its pod before any setting, without its image and its socket's directory. */
    pod: PodSpec;
    unsupportedSettings: (keyof PluginSettings)[];
    /** The image's tag for a release. Nothing if the vendor has no release of that form. */
    tagOf: (version: string) => string | undefined;
    /** `canRegister` says that the container mounts the kubelet's plugin directory. */
    isContainer: (container: Container, canRegister: boolean) => boolean;
    /** The line of a registration, and the resource that its first group stands for. */
    registration: { line: RegExp; resourceOf: (logged: string) => string };
  };
  /** In order: the lines of an earlier entry come together with those of later ones. */
  signs: Sign[];
  /** The objects that tell its operator to serve GPUs. */
  operator: { title: string; kinds: Kind<OperatorConfig>[] };
  /** Its DRA driver's name, and what the name, image and command of that driver's container say. */
  dra: { driver: string; container: RegExp };
  /** For its test image. The hints are errors with their likely causes. */
  test: { command?: string[]; runAsUser?: number; hints: [RegExp, string][] };
}
