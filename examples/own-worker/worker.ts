// A team's own worker: SLIPWAY_ALLOWED_DIRS=/etc/slipway npx tsx examples/own-worker/worker.ts
import { fileURLToPath } from 'node:url';
import { NativeConnection, Worker } from '@temporalio/worker';
import { slipwayPlugin } from 'slipway/worker';

const worker = await Worker.create({
  connection: await NativeConnection.connect({ address: process.env.TEMPORAL_ADDRESS }),
  taskQueue: 'provisioning',
  workflowsPath: fileURLToPath(new URL('workflows.ts', import.meta.url)),
  plugins: [slipwayPlugin()],
});
await worker.run();
