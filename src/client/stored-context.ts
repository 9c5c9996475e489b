import { decodeFirst } from '../common/payloads.js';
import type { StepNews } from '../contracts/progress.js';
import type { Launched } from './starting.js';
import { Temporal } from './temporal.js';

/** A run of an earlier release has its kubeconfig's context only in what its steps have reported. */
export async function findStoredContext(temporal: Temporal, { id, runId }: Launched): Promise<string | undefined> {
  const { events } = await temporal.call((client) => client.workflow.getHandle(id, runId).fetchHistory(), null);
  const { namespace } = temporal.settings;
  for (const event of events ?? []) {
    const ofActivity =
      event.activityTaskCompletedEventAttributes?.result ??
      event.activityTaskFailedEventAttributes?.failure?.applicationFailureInfo?.details ??
      event.activityTaskCanceledEventAttributes?.details;
    const payloads = (ofActivity ?? event.workflowExecutionSignaledEventAttributes?.input)?.payloads;
    const about = ofActivity ? ({ type: 'activity', isLocal: false } as const) : ({ type: 'workflow' } as const);
    const news = await decodeFirst<Partial<StepNews> | null>(temporal.client, payloads, {
      ...about,
      namespace,
      workflowId: id,
    });
    if (news?.context) return news.context;
  }
  return undefined;
}
