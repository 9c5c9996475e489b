import { randomUUID } from 'node:crypto';
import { bundleWorkflowCode, DefaultLogger, NativeConnection, Worker } from '@temporalio/worker';
import { TASK_QUEUE } from '../../src/contracts/progress.js';
import { ROOT } from './processes.js';
import './runtime.js';

let bundling;

/** Runs `use` while a worker of the caller's own serves a task queue, with `activities` and the test's workflows. */
export async function withOwnWorker(stack, { activities = undefined, taskQueue = `own-${randomUUID()}` }, use) {
  const workflowBundle = await (bundling ??= bundleWorkflowCode({
    workflowsPath: `${ROOT}test/support/own-workflow.ts`,
    logger: new DefaultLogger('ERROR'),
  }));
  const connection = await NativeConnection.connect({ address: stack.temporal.address });
  const worker = await Worker.create({
    connection,
    taskQueue,
    workflowBundle,
    activities,
    maxHeartbeatThrottleInterval: '1s',
  });
  return worker.runUntil(() => use(taskQueue)).finally(() => connection.close());
}

/** Hands `use` a function that calls an activity from a workflow of the caller's own, with the permissions of `user`. */
export function asOwnWorkflow(stack, user, use, activities = undefined) {
  const cluster = { kubeconfig: stack.kubeconfigOf(user) };
  return withOwnWorker(stack, { activities }, (taskQueue) =>
    use((name, input = {}, workflowId = randomUUID()) =>
      stack.client.workflow.execute('callActivity', {
        taskQueue,
        workflowId,
        args: [activities ? taskQueue : TASK_QUEUE, name, { cluster, ...input }],
      }),
    ),
  );
}
