// A team's own worker: npx tsx examples/own-worker/worker.ts
import { fileURLToPath } from 'node:url';
import { NativeConnection, Worker } from '@temporalio/worker';
import { createActivities } from 'slipway/activities';
import { WORKER_TUNING } from 'slipway/worker';

const worker = await Worker.create({
  ...WORKER_TUNING,
  connection: await NativeConnection.connect({ address: process.env.TEMPORAL_ADDRESS }),
  taskQueue: 'provisioning',
  workflowsPath: fileURLToPath(new URL('workflows.ts', import.meta.url)),
  activities: createActivities(),
});
await worker.run();
