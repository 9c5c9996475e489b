// dcgm-exporter keeps a GPU's last Xid after its recovery, so its metrics only add to other evidence.
import { Failure } from '../../../../contracts/failures.js';
import { few } from '../../../../contracts/text.js';
import { fullName, isPodReady, Pods, type PodSpec } from '../../../../kube/objects.js';
import { objectPath } from '../../../../kube/paths.js';
import type { KubeReader } from '../../../../kube/reader.js';

const PORT = 9400;
const TIMEOUT_MS = 1000;

export const isExporter = (spec: PodSpec | undefined) =>
  spec?.containers.some(({ image }) => image?.includes('dcgm-exporter')) ?? false;

/** What the exporter's page says of failed GPUs. */
export function describeMetrics(page: string): string | undefined {
  const samples = page.matchAll(/^DCGM_FI_DEV_(XID_ERRORS|ROW_REMAP_FAILURE)\{(.*)\} +([1-9]\d*)\b/gm);
  const facts = [...samples].map(([, metric, labels = '', value]) => {
    const gpu = /\bUUID="([\w-]+)"/.exec(labels)?.[1] ?? 'a GPU';
    return metric === 'XID_ERRORS'
      ? `the last Xid of ${gpu} was ${value}`
      : `${gpu} could not replace a row of its memory`;
  });
  return facts.length > 0 ? `dcgm-exporter: ${few(facts, 2)}` : undefined;
}

/** Nothing where there is no exporter, no permission, or no route from the API server to pods. */
export async function readMetrics(kube: KubeReader, node: string): Promise<string | undefined> {
  const pods = await kube.list({ kind: Pods, fieldSelector: `spec.nodeName=${node}`, keep: isPodReady });
  const exporter = pods.find(({ spec }) => isExporter(spec));
  if (!exporter) return undefined;
  const path = `${objectPath(Pods, exporter.metadata)}:${PORT}/proxy/metrics`;
  try {
    const action = `read the metrics of ${fullName(exporter.metadata)}`;
    return describeMetrics(await kube.text({ path, action, timeoutMs: TIMEOUT_MS }));
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}
