import type { Slipway } from '../client.js';
import { digest } from '../common/digest.js';
import { localSettings, type TemporalSettings, temporalSettings } from '../connection.js';
import type { AccessPolicy } from '../credentials/policy.js';
import { joinEmbedded } from '../embedded/embedded.js';
import { doing } from './output.js';
import { movedKubeconfigs, policyFor } from './own-files.js';

const LOCAL_QUEUE = 'slipway-local-';

/** A queue of one id alone, so that a rerun of the same command resumes the run and takes no one else's. */
export const localQueue = (id: string) => LOCAL_QUEUE + digest(id, 16);
export const isLocalQueue = (taskQueue: string) => taskQueue.startsWith(LOCAL_QUEUE);

/** The Temporal server that a command talks to, and the worker that it may run itself. */
export interface Backend {
  slipway: Slipway;
  settings: TemporalSettings;
  isEmbedded: boolean;
  /** Serves a queue from this process until the command ends, with the files that `input` names. `joined` is the run's own input, where that may name them by other paths. */
  serve: (taskQueue: string, input: unknown, joined?: unknown) => Promise<void>;
}

async function startLocalWorker(settings: TemporalSettings, policy: AccessPolicy) {
  const [{ installRuntime }, { WorkerService }] = await Promise.all([
    import('../worker/runtime.js'),
    import('../worker/serve.js'),
  ]);
  installRuntime({});
  const service = new WorkerService(settings, { policy });
  const running = service.run();
  return () => {
    service.stop();
    return running;
  };
}

export async function withBackend<T>(use: (backend: Backend) => Promise<T>): Promise<T> {
  const configured = temporalSettings();
  doing(
    configured.isConfigured
      ? `Asking Temporal at ${configured.connection.address}`
      : 'Starting the embedded Temporal server',
  );
  const [embedded, { Slipway }] = await Promise.all([
    configured.isConfigured ? undefined : joinEmbedded(),
    import('../client.js'),
  ]);
  const settings = embedded ? localSettings(embedded) : configured;
  let stopWorker: (() => Promise<void>) | undefined;
  try {
    const slipway = await Slipway.connect(settings);
    const serve: Backend['serve'] = async (taskQueue, input, joined) => {
      const policy = { ...policyFor(input), movedKubeconfigs: movedKubeconfigs(joined, input) };
      stopWorker = await startLocalWorker({ ...settings, taskQueue }, policy);
    };
    const using = use({ slipway, settings, isEmbedded: embedded !== undefined, serve });
    return await (embedded ? Promise.race([using, embedded.lost]) : using);
  } finally {
    await stopWorker?.();
    await embedded?.leave();
  }
}
