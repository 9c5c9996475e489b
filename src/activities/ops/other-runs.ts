// What the cluster lock and node claims ask Temporal about their holders.
import { askTemporal, describeRun } from '../runtime/ask-temporal.js';
import type { Attempt } from './activity.js';

const namespaceIds = new WeakMap<Attempt, string>();

/** The id of the attempt's Temporal namespace, which no other installation shares. */
export async function temporalOf(attempt: Attempt): Promise<string> {
  const { client, info } = attempt.context;
  const describe = () => client.workflowService.describeNamespace({ namespace: info.namespace });
  const id = namespaceIds.get(attempt) ?? (await askTemporal(attempt, describe)).namespaceInfo?.id ?? '';
  namespaceIds.set(attempt, id);
  return id;
}

export async function isOpen(attempt: Attempt, workflowId: string): Promise<boolean> {
  return (await describeRun(attempt, workflowId))?.status.name === 'RUNNING';
}
