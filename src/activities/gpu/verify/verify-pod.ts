import type { z } from 'zod';
import { resolveImages } from '../../../contracts/gpu-images.js';
import { type DcgmResult, VENDOR_IMAGES, type verifyOptions } from '../../../contracts/gpu.js';
import { formatTaint } from '../../../contracts/taints.js';
import { clip, few, groupBy } from '../../../contracts/text.js';
import { isNodeReady, type Node, type Pod, type PodSpec, type Toleration } from '../../../kube/objects.js';
import { isControlledTaint, untoleratedTaints } from '../../../kube/scheduling.js';
import { CLAIM, numbered, pinnedTo, type TestTarget } from '../../cluster/gpus/test-target.js';
import { NVIDIA, type Vendor, VENDORS } from '../../cluster/gpus/vendors/index.js';
import { pickEvidence, quote } from '../../ops/evidence.js';
import { whereToRead } from '../../ops/task-pods.js';
import { dcgmContainer } from './dcgm.js';

export type VerifyOptions = z.infer<z.ZodObject<typeof verifyOptions>>;

export interface TestOutcome {
  outcome: 'passed' | 'busy' | 'failed';
  detail: string;
  /** Whether the test ran on a GPU and failed there, so that the set-up is not the cause. */
  blamesGpu?: boolean | undefined;
  dcgm?: DcgmResult[] | undefined;
}

export const failed = (detail: string): TestOutcome => ({ outcome: 'failed', detail: quote(detail, 400) });

/** A container's reasons, and a shell's exit codes for a program that it cannot start. */
const NOT_OF_THE_GPU = new Set<unknown>(['StartError', 'OOMKilled', 126, 127]);

/** A claim takes 32 requests. Shares of time-sliced GPUs are spread evenly, so 64 reach every GPU. */
export const mostGpusOf = ({ deviceClass }: TestTarget) => (deviceClass ? 32 : 64);

/**
 * Gives the pod a GPU for each name in `resources`. A test program uses only the first GPU that it sees, so each gets a container of its own.
 * An init container gets them all, if it may. A claim's template has the pod's name.
 */
export function withGpus(
  spec: PodSpec,
  { deviceClass, takesOneShare }: TestTarget,
  resources: string[],
  podName: string,
): PodSpec {
  const limitsOf = (names: string[]) =>
    Object.fromEntries([...groupBy(names, (name) => name)].map(([name, { length }]) => [name, String(length)]));
  const resourcesOf = (names: string[], request?: string) =>
    deviceClass ? { claims: [{ name: CLAIM, request }] } : { limits: limitsOf(names) };
  return {
    ...spec,
    initContainers: spec.initContainers?.map((one) => ({
      ...one,
      resources: resourcesOf(takesOneShare ? resources.slice(0, 1) : resources),
    })),
    containers: spec.containers.flatMap((one) =>
      resources.map((resource, index) => ({
        ...one,
        name: numbered(one.name, index),
        resources: resourcesOf([resource], resources.length > 1 ? numbered(CLAIM, index) : undefined),
      })),
    ),
    resourceClaims: deviceClass ? [{ name: CLAIM, resourceClaimTemplateName: podName }] : undefined,
  };
}

export function isVendorsImage({ name }: Vendor, image: string | undefined): boolean {
  const { test } = VENDOR_IMAGES[name];
  return (image ?? test).endsWith(test.slice(test.lastIndexOf('/')));
}

export function verifyPodSpec(
  node: Node,
  { vendor }: TestTarget,
  { image, command, imagePullSecrets, dcgmLevel, dcgmImage }: VerifyOptions,
  runtimeClassName: string | undefined,
  tolerations: Toleration[],
): PodSpec {
  const dcgm = dcgmLevel && dcgmContainer(dcgmImage ?? resolveImages({}, process.env).dcgm ?? '', dcgmLevel);
  // A mirror of the vendor's test image needs its command too.
  const { test } = VENDOR_IMAGES[vendor.name];
  const own = isVendorsImage(vendor, image) ? vendor.test : undefined;
  const securityContext = {
    allowPrivilegeEscalation: false,
    capabilities: { drop: ['ALL'] },
    runAsUser: own?.runAsUser,
  };
  return {
    affinity: pinnedTo(node),
    tolerations,
    runtimeClassName,
    imagePullSecrets: imagePullSecrets?.map((name) => ({ name })),
    initContainers: dcgm ? [dcgm] : undefined,
    containers: [{ name: 'verify', image: image ?? test, command: command ?? own?.command, securityContext }],
  };
}

/** Why no test pod can run on this node, if that is plain without trying. */
export function obstacleOn(
  node: Node,
  { count, vendor }: TestTarget,
  { tolerations = [], initContainers }: PodSpec,
): TestOutcome | undefined {
  if (!isNodeReady(node)) return failed('the node is not Ready');
  if (count === 0) return failed('the node has no allocatable GPU; "slipway diagnose-gpu" says why');
  if (initContainers && vendor !== NVIDIA) return failed("DCGM tests only NVIDIA's GPUs; leave dcgmLevel out");
  const taints = untoleratedTaints(tolerations, node).filter((taint) => !isControlledTaint(taint));
  if (taints.length > 0)
    return failed(`${few(taints.map(formatTaint))} keeps the test pod off; add the taint to tolerations`);
  return undefined;
}

/** The container whose log tells the outcome: the first that failed. */
export function containerToJudge({ status }: Pod) {
  const containers = status?.containerStatuses ?? [];
  return containers.find(({ state }) => state?.terminated?.exitCode) ?? containers[0];
}

/** Without `quotes`, the log only chooses a hint. */
export function testOutcomeOf(pod: Pod, log: string | undefined, { quotes = true } = {}): TestOutcome {
  const lines = (log ?? '').split('\n').filter((line) => line.trim());
  const count = pod.spec?.containers.length ?? 1;
  if (pod.status?.phase === 'Succeeded') {
    const words = clip(lines.find((line) => quotes && line.includes('PASSED')) ?? 'exit code 0', 100);
    return { outcome: 'passed', detail: count > 1 ? `${count} GPUs passed` : words };
  }
  const ending = containerToJudge(pod)?.state?.terminated;
  const isHidden = !quotes && ending && ending.reason !== 'StartError';
  const words = isHidden
    ? whereToRead(pod, containerToJudge(pod)?.name)
    : (pickEvidence(log) ?? pickEvidence(ending?.message) ?? pod.status?.message ?? pod.status?.reason ?? 'no output');
  const hint = VENDORS.flatMap(({ test }) => test.hints).find(([sign]) => sign.test(log ?? words))?.[1];
  const failures = pod.status?.containerStatuses?.filter(({ state }) => state?.terminated?.exitCode).length;
  const share = count > 1 && failures ? `${failures} of ${count} GPUs, ` : '';
  const outcome = failed(`${share}${ending ? `exit code ${ending.exitCode}: ` : ''}${words}${hint ? `. ${hint}` : ''}`);
  const hasRun = ending && !NOT_OF_THE_GPU.has(ending.reason) && !NOT_OF_THE_GPU.has(ending.exitCode);
  return hasRun && !hint ? { ...outcome, blamesGpu: true } : outcome;
}
