import { isIP } from 'node:net';
import { setFlagsFromString } from 'node:v8';
import type { WorkerDeploymentOptions } from '@temporalio/worker';
import { temporalSettings } from '../connection.js';
import { messageOf } from '../contracts/failures.js';
import { policyFromEnv } from '../credentials/policy.js';
import { serveHealth } from '../worker/health.js';
import { installRuntime } from '../worker/runtime.js';
import { WorkerService } from '../worker/serve.js';
import { startTracing } from '../worker/tracing.js';
import { badInput } from './exit.js';
import { VERSION } from './version.js';

const LOG_LEVELS = ['DEBUG', 'INFO', 'WARN', 'ERROR'] as const;

function listenAddress(setting: string): { host: string; port: number; text: string } | undefined {
  const text = process.env[setting];
  if (!text) return undefined;
  const [, host = '', port] = /^\[?(.*?)\]?:(\d{1,5})$/.exec(text) ?? [];
  if (!isIP(host) || Number(port) > 65_535) throw badInput(`${setting} must be IP:PORT, such as 127.0.0.1:9464`);
  return { host, port: Number(port), text };
}

/** The two TEMPORAL_ names are those that Temporal's worker controller sets. */
function deploymentOptions(env = process.env): WorkerDeploymentOptions | undefined {
  const setting = env.SLIPWAY_WORKER_VERSIONING;
  if (!setting) return undefined;
  if (setting !== 'auto-upgrade' && setting !== 'pinned')
    throw badInput('SLIPWAY_WORKER_VERSIONING must be auto-upgrade or pinned');
  return {
    useWorkerVersioning: true,
    defaultVersioningBehavior: setting === 'pinned' ? 'PINNED' : 'AUTO_UPGRADE',
    version: {
      deploymentName: env.TEMPORAL_DEPLOYMENT_NAME || 'slipway',
      buildId: env.TEMPORAL_WORKER_BUILD_ID || VERSION,
    },
  };
}

export async function runWorker(): Promise<void> {
  const logLevel = LOG_LEVELS.find((level) => level === (process.env.SLIPWAY_LOG_LEVEL || 'info').toUpperCase());
  if (!logLevel) throw badInput('SLIPWAY_LOG_LEVEL must be debug, info, warn or error');
  const [settings, policy] = [temporalSettings(), policyFromEnv()];
  const [health, metrics] = ['SLIPWAY_HEALTH_ADDRESS', 'SLIPWAY_METRICS_ADDRESS'].map(listenAddress);
  const service = new WorkerService(settings, { policy, workerDeploymentOptions: deploymentOptions() });

  // By default, V8 lets the heap grow to four times its live objects before it collects.
  setFlagsFromString('--heap-growing-percent=50');
  const { logger } = installRuntime({ logLevel, metricsAddress: metrics?.text });
  logger.info('Worker starting');
  if (health) {
    await serveHealth(health.host, health.port, () => service.isReady()).catch((error: unknown) => {
      throw badInput(`SLIPWAY_HEALTH_ADDRESS cannot be used: ${messageOf(error)}`);
    });
  }
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => service.stop());
  const stopTracing = await startTracing();
  await service.run();
  await stopTracing();
  logger.info('Worker stopped');
}
