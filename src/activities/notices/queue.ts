import { Context } from '@temporalio/activity';
import { inParallel } from '../../common/async.js';
import { deliveryQueue } from '../../common/task-queues.js';
import { notifyUrl } from '../../connection.js';
import { isAlreadyStarted } from '../../contracts/failures.js';
import type { Delivery, Notice } from '../../contracts/notices.js';
import { WORKFLOW_TASK_TIMEOUT } from '../../contracts/progress.js';

/** Starts a delivery for each notice that has had none. Returns the ids of those that it has started. */
export async function queueNotices({
  notices,
  deliverer,
}: {
  notices: Notice[];
  deliverer: string;
}): Promise<string[]> {
  const { client, info } = Context.current();
  const { workflowType: workflow = '', workflowExecution: { workflowId = '', runId = '' } = {} } = info;
  const url = notifyUrl();
  const started: string[] = [];
  if (!url) return started;
  await inParallel(notices, async (notice) => {
    try {
      await client.workflow.start(deliverer, {
        workflowId: notice.id,
        workflowIdReusePolicy: 'ALLOW_DUPLICATE_FAILED_ONLY',
        taskQueue: deliveryQueue(info.taskQueue, url),
        workflowTaskTimeout: WORKFLOW_TASK_TIMEOUT,
        staticSummary: 'Post a notification',
        args: [{ ...notice, workflow, workflowId, runId } satisfies Delivery],
      });
      started.push(notice.id);
    } catch (error) {
      if (!isAlreadyStarted(error)) throw error;
    }
  });
  return started;
}
