import { randomUUID } from 'node:crypto';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { TASK_QUEUE } from '../../src/contracts/progress.js';
import { ROOT } from './processes.js';

Runtime.install({ logger: new DefaultLogger('ERROR'), shutdownSignals: [] });

/** Hands `use` a function that calls a public activity from a workflow of the caller's own, with the rights of `user`. */
export async function asOwnWorkflow(stack, user, use) {
  const connection = await NativeConnection.connect({ address: stack.temporal.address });
  const taskQueue = 'own';
  const worker = await Worker.create({ connection, taskQueue, workflowsPath: `${ROOT}test/support/own-workflow.ts` });
  const cluster = { kubeconfig: stack.kubeconfigOf(user) };
  const call = (name, input = {}) =>
    stack.client.workflow.execute('callActivity', {
      ...{ taskQueue, workflowId: randomUUID() },
      args: [TASK_QUEUE, name, { cluster, ...input }],
    });
  await worker.runUntil(() => use(call)).finally(() => connection.close());
}
