// What the lines of the vendors' programs and of container runtimes mean.
import type { Node, Pod } from '../../../../kube/objects.js';
import { findLine } from '../../../ops/evidence.js';
import { pluginContainer } from '../plugins.js';
import { VENDORS } from '../vendors/index.js';
import type { Sign } from '../vendors/vendor.js';

const SIGNS = VENDORS.flatMap(({ signs }) => signs);

export const REGISTRATIONS = VENDORS.map(({ plugin }) => plugin.registration.line);

/** The most telling first. The last line says which device, and never why. */
export const DEVICE_FAULTS = [/XidCriticalError: Xid=/, /Marking .*unhealthy/i, /device marked unhealthy/i];

export const findDeviceFault = (log: string | null | undefined) => findLine(log ?? '', ...DEVICE_FAULTS);

function evidenceOf({ line, silence }: Sign, output: string): string | undefined {
  const found = findLine(output, line);
  if (!found || !silence) return found;
  return silence.without.test(output) ? undefined : silence.evidence;
}

export function isIdle(log: string | null | undefined): boolean {
  return SIGNS.some((sign) => sign.code === 'PluginIdle' && evidenceOf(sign, log ?? ''));
}

/** The fault that one of the known lines shows. */
export function findSign(output: string) {
  for (const sign of SIGNS) {
    const { code, helpers = [], fix } = sign;
    const evidence = evidenceOf(sign, output);
    if (evidence) return { code, evidence, helpers, fix };
  }
  return undefined;
}

/** What came before the last registration is over. */
export function sinceRegistration(log: string): string {
  const lines = log.split('\n');
  return lines.slice(lines.findLastIndex((line) => REGISTRATIONS.some((sign) => sign.test(line))) + 1).join('\n');
}

/** The fix for an error that the plugin's release or its privileges cause. */
export function fixForPlugin(evidence: string, { spec }: Pod): string | undefined {
  const { image = '', securityContext } = pluginContainer(spec) ?? {};
  const isOld = Number(/:v0\.(\d+)\./.exec(image)?.[1] ?? 0) < 20;
  if (isOld && /(device memory|as unhealthy): .*Not.Supported/i.test(evidence))
    return 'This release of the plugin does not support these GPUs. Set version: v0.20.0';
  if (!securityContext?.privileged && /Insufficient Permissions/i.test(evidence))
    return 'With MIG, the plugin must be privileged. Deploy the plugin again, and give migStrategy';
  return undefined;
}

/** The fix for a missing handler, where the node does not run a plain containerd. */
export function fixForRuntime(evidence: string, { status }: Node): string | undefined {
  const { containerRuntimeVersion = '', kubeletVersion = '' } = status?.nodeInfo ?? {};
  if (containerRuntimeVersion.startsWith('cri-o') || evidence.includes('failed to find runtime handler'))
    return "Set runtimeClassName: false, since CRI-O usually runs NVIDIA's hook without a handler. Or add the handler to CRI-O";
  if (containerRuntimeVersion.startsWith('docker') || evidence.includes('not supported'))
    return "Make nvidia Docker's default runtime, and set runtimeClassName: false";
  const service = /\+(k3s|rke2)/.exec(kubeletVersion)?.[1];
  return (
    service &&
    `Install the NVIDIA Container Toolkit and restart ${service}. On a CPU node this is normal: set nodeSelector`
  );
}
