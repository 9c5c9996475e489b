import { executeChild } from '@temporalio/workflow';
import type { Cluster } from 'slipway';
import { bringUp, proxySlipwayActivities } from 'slipway/workflows';

// A child runs on this worker, so this bundle must export it.
export { bringUp };

const { waitForApi } = proxySlipwayActivities();

/** A team's own workflow, with one of Slipway's activities and one of its workflows. */
export async function provision(cluster: Cluster): Promise<string> {
  const { version } = await waitForApi({ cluster, minReadyNodes: 1 });
  const { devicePlugin } = await executeChild(bringUp, { args: [{ cluster }] });
  return `Kubernetes ${version} with ${devicePlugin?.gpus} GPUs`;
}
