import { setTimeout as sleep } from 'node:timers/promises';
import { NativeConnection, Runtime } from '@temporalio/worker';
import type { TemporalSettings } from '../connection.js';
import { messageOf } from '../contracts/failures.js';
import { createWorker, type SlipwayWorkerOptions } from '../worker.js';
import { checkSettings } from './plugin.js';

const FIRST_PAUSE_MS = 250;
const LAST_PAUSE_MS = 5000;
const PING_TIMEOUT_MS = 2000;

export type ServiceOptions = Pick<
  SlipwayWorkerOptions,
  'policy' | 'workerDeploymentOptions' | 'dataConverter' | 'interceptors'
>;

/** A worker that outlives Temporal's outages, at its start or later. */
export class WorkerService {
  private readonly stopping = new AbortController();
  private connection: NativeConnection | undefined;
  private isPolling = false;

  constructor(
    private readonly settings: TemporalSettings,
    private readonly options: ServiceOptions,
  ) {
    // A bad setting must fail now, and not be retried as an outage.
    checkSettings();
  }

  /** Resolves after `stop`, once the running activities have handed their work on. */
  async run(): Promise<void> {
    const { signal } = this.stopping;
    for (let pauseMs = FIRST_PAUSE_MS; !signal.aborted; pauseMs = Math.min(pauseMs * 2, LAST_PAUSE_MS)) {
      try {
        await this.serve();
      } catch (error) {
        const { address } = this.settings.connection;
        Runtime.instance().logger.warn('Cannot connect to Temporal or poll it. Retrying', {
          address,
          error: messageOf(error),
        });
        await sleep(pauseMs, undefined, { signal }).catch(() => {});
      }
    }
  }

  stop(): void {
    this.stopping.abort();
  }

  /** Whether it polls, and Temporal responds now. */
  async isReady(): Promise<boolean> {
    if (!this.isPolling || !this.connection) return false;
    const ping = this.connection.workflowService.getSystemInfo({}).then(() => true);
    return Promise.race([ping, sleep(PING_TIMEOUT_MS, false, { ref: false })]).catch(() => false);
  }

  private async serve(): Promise<void> {
    const { namespace, taskQueue, uiUrl } = this.settings;
    const { signal } = this.stopping;
    // The SDK's gzip takes a buffer of 300 KB for each small message, which fragments the heap by hundreds of MB.
    const grpcCompression = { codec: 'none' } as const;
    const connection = await NativeConnection.connect({ ...this.settings.connection, grpcCompression });
    this.connection = connection;
    try {
      const worker = await createWorker({ ...this.options, connection, namespace, taskQueue, uiUrl });
      const running = worker.run();
      const shutDown = () => {
        if (worker.getState() === 'RUNNING') worker.shutdown();
      };
      signal.addEventListener('abort', shutDown);
      if (signal.aborted) shutDown();
      this.isPolling = true;
      Runtime.instance().logger.info('Worker ready', {
        address: this.settings.connection.address,
        namespace,
        taskQueue,
      });
      await running.finally(() => signal.removeEventListener('abort', shutDown));
    } finally {
      this.isPolling = false;
      await connection.close().catch(() => {});
    }
  }
}
