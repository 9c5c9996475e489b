// Brings a cluster up from a script: npx tsx examples/client.ts KUBECONFIG
import { resolve } from 'node:path';
import { RunFailedError, Slipway } from 'slipway';

const slipway = await Slipway.connect();
try {
  const run = await slipway.start('bringUp', { cluster: { kubeconfig: resolve(process.argv[2] ?? 'kubeconfig') } });
  console.log(run.url);
  for await (const { steps } of run.progress()) {
    const step = steps.find(({ state }) => state === 'running');
    if (step) console.log(`${step.title}: ${step.waitingFor ?? 'working'}`);
  }
  console.log(`${(await run.result()).devicePlugin?.gpus} GPUs are ready`);
} catch (error) {
  if (!(error instanceof RunFailedError)) throw error;
  console.error(`${error.type} in ${error.step}: ${error.message}`);
  process.exitCode = 1;
} finally {
  await slipway.close();
}
