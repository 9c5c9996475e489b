import { ApplicationFailure, Context } from '@temporalio/activity';
import { notifyUrl, runUrl, temporalSettings } from '../../connection.js';
import { codeOf } from '../../contracts/failures.js';
import type { Delivery, NoticeEvent } from '../../contracts/notices.js';

const TIMEOUT_MS = 10_000;

const HEADLINES: Record<NoticeEvent, string> = {
  failed: 'failed',
  paused: 'is paused, and waits for',
  'waiting-for-person': 'waits for a person',
  'needs-attention': 'needs attention',
};

/** Text from users and clusters must not become a mention or a link. */
const escapeForSlack = (text: string) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');

export function toMessage(delivery: Delivery, ui: { uiUrl: string; namespace: string }) {
  const { event, cluster, message, dryRun, workflow, workflowId, runId } = delivery;
  const url = runUrl(ui, workflowId, runId);
  const subject = `${workflow}${dryRun ? ' (dry run)' : ''}${cluster ? ` on ${cluster}` : ''}`;
  const text = `${escapeForSlack(`${subject} ${HEADLINES[event]}: ${message}`)}\n${url}`;
  return { text, ...delivery, url };
}

/** Says what went wrong, if anything did. */
async function send(url: URL, body: string): Promise<string | undefined> {
  const { EnvHttpProxyAgent, request } = await import('undici');
  const dispatcher = new EnvHttpProxyAgent();
  try {
    const headers = { 'content-type': 'application/json' };
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const { statusCode } = await request(url, { method: 'POST', headers, body, dispatcher, signal });
    return statusCode < 300 ? undefined : `HTTP ${statusCode}`;
  } catch (error) {
    return codeOf(error) ?? 'no response';
  } finally {
    await dispatcher.destroy();
  }
}

/** Every error is retried, since a wrong URL is fixed on the worker, and the notice should arrive then. */
export const postNotice = (uiUrl: string | undefined) => async (delivery: Delivery) => {
  const { info, log } = Context.current();
  const url = notifyUrl();
  const message = toMessage(delivery, { uiUrl: uiUrl ?? temporalSettings().uiUrl, namespace: info.namespace });
  const cause = url ? await send(url, JSON.stringify(message)) : 'this Temporal worker has no SLIPWAY_NOTIFY_URL';
  if (!cause) return;
  log.warn('Cannot post a notification', { cause });
  throw ApplicationFailure.create({ type: 'Unreachable', message: `Cannot post a notification: ${cause}` });
};
