// The Temporal workers that a command runs itself.
import type { Client } from '@temporalio/client';
import type { ActivityInterceptorsFactory } from '@temporalio/worker';
import { setTimeout as sleep } from 'node:timers/promises';
import { deliveryQueue } from '../common/task-queues.js';
import { notifyUrl, type TemporalSettings } from '../connection.js';
import { plural } from '../contracts/text.js';
import { installRuntime } from '../worker/runtime.js';
import { type ServiceOptions, WorkerService } from '../worker/serve.js';
import { say } from './output.js';

/** How long a command stays for its notifications. */
const DELIVERY_MS = 5000;

function start(settings: TemporalSettings, options: ServiceOptions) {
  const service = new WorkerService(settings, options);
  const running = service.run();
  return () => {
    service.stop();
    return running;
  };
}

const onlyPosts: ActivityInterceptorsFactory = ({ info }) => ({
  inbound: {
    execute: (call, next) =>
      info.activityType === 'slipwayPostNotice'
        ? next(call)
        : Promise.reject(new Error('This Temporal worker only posts notifications')),
  },
});

/** Waits for this command's deliveries, and for those that earlier commands have left. */
async function awaitDeliveries(client: Client, taskQueue: string, own: readonly string[]): Promise<void> {
  const open = new Set(own);
  const query = `TaskQueue = "${taskQueue}" AND ExecutionStatus = "Running"`;
  for await (const { workflowId } of client.workflow.list({ query })) open.add(workflowId);
  const over = new AbortController();
  const delivered = [...open].map((id) =>
    client.withAbortSignal(over.signal, () => client.workflow.getHandle(id).result()).then(() => open.delete(id)),
  );
  await Promise.race([Promise.allSettled(delivered), sleep(DELIVERY_MS, undefined, { ref: false })]);
  over.abort();
  if (open.size > 0)
    say(
      `The webhook has not yet accepted ${plural(open.size, 'notification')}. The next command that runs a workflow with this SLIPWAY_NOTIFY_URL tries again`,
    );
}

/** Returns the function that stops it. `signed` is the converter that accepts only what this user's commands have sent. */
export function startLocalWorker(
  client: Client,
  settings: TemporalSettings,
  options: ServiceOptions,
  signed: ServiceOptions['dataConverter'],
): () => Promise<void> {
  installRuntime({});
  const webhook = notifyUrl();
  if (!webhook) return start(settings, options);

  // A list of runs may lag, so the command notes which deliveries it has started.
  const queued: string[] = [];
  const noteQueued: ActivityInterceptorsFactory = ({ info }) => ({
    inbound: {
      async execute(call, next) {
        const result = await next(call);
        if (info.activityType === 'slipwayQueueNotices') queued.push(...(result as string[]));
        return result;
      },
    },
  });
  const activity = [...(options.interceptors?.activity ?? []), noteQueued];
  const stopWorker = start(settings, { ...options, interceptors: { activity } });
  const taskQueue = deliveryQueue(settings.taskQueue, webhook);
  const stopCourier = start(
    { ...settings, taskQueue },
    { policy: options.policy, dataConverter: signed, interceptors: { activity: [onlyPosts] } },
  );
  return async () => {
    await stopWorker();
    // Temporal may be the reason why the command ends.
    await client
      .withDeadline(Date.now() + 2 * DELIVERY_MS, () => awaitDeliveries(client, taskQueue, queued))
      .catch(() => {});
    await stopCourier();
  };
}
