import { Context } from '@temporalio/activity';
import { inParallel } from '../../common/async.js';
import { isRunNotFound } from '../../contracts/failures.js';
import { CHILD_ID_PREFIX } from '../../contracts/progress.js';

interface Order {
  isPaused: boolean;
  workflow: string;
  /** The children that the caller tells itself. */
  takenUp: string[];
  isRerun: boolean;
}

/** Pauses or resumes the children that the caller had before a reset. */
export async function pauseChildren({ isPaused, workflow, takenUp, isRerun }: Order): Promise<void> {
  if (!isRerun) return;
  const { client, info } = Context.current();
  const { workflowId: parent = '' } = info.workflowExecution ?? {};
  const prefix = JSON.stringify(parent.slice(0, CHILD_ID_PREFIX));
  const query = `WorkflowId STARTS_WITH ${prefix} AND WorkflowType = ${JSON.stringify(workflow)} AND ExecutionStatus = "Running"`;
  const children: string[] = [];
  for await (const { workflowId, parentExecution } of client.workflow.list({ query }))
    if (parentExecution?.workflowId === parent && !takenUp.includes(workflowId)) children.push(workflowId);
  await inParallel(children, (id) =>
    client.workflow
      .getHandle(id)
      .signal(isPaused ? 'pause' : 'resume')
      .catch((error: unknown) => {
        if (!isRunNotFound(error)) throw error;
      }),
  );
}
