import { Context } from '@temporalio/activity';
import { inParallel } from '../../common/async.js';

/** What the ids of a run's children keep of a long id. */
const SHARED_PREFIX = 150;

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
  const prefix = JSON.stringify(parent.slice(0, SHARED_PREFIX));
  const query = `WorkflowId STARTS_WITH ${prefix} AND WorkflowType = ${JSON.stringify(workflow)} AND ExecutionStatus = "Running"`;
  const children: string[] = [];
  for await (const { workflowId, parentExecution } of client.workflow.list({ query }))
    if (parentExecution?.workflowId === parent && !takenUp.includes(workflowId)) children.push(workflowId);
  await inParallel(children, (id) =>
    client.workflow
      .getHandle(id)
      .signal(isPaused ? 'pause' : 'resume')
      .catch((error: unknown) => {
        if (!(error instanceof Error && error.name === 'WorkflowNotFoundError')) throw error;
      }),
  );
}
