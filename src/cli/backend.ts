import type { Run, Slipway } from '../client.js';
import { localSettings, type TemporalSettings, temporalSettings } from '../connection.js';
import { Failure } from '../contracts/failures.js';
import { joinEmbedded } from '../embedded/embedded.js';
import { onlyWorkOf, Signer } from '../embedded/signing.js';
import { stateDir } from '../programs/dirs.js';
import { doing } from './output.js';
import { movedKubeconfigs, policyFor } from './own-files.js';
import { preloadLibraries } from './preload.js';

/** The Temporal server that a command talks to, and the worker that it may run itself. */
export interface Backend {
  slipway: Slipway;
  settings: TemporalSettings;
  isEmbedded: boolean;
  /** Serves a run from this process until the command ends, with the files that `input` names. */
  serve: (run: Run, input: unknown, options?: { taskQueue?: string; isRepeat?: boolean }) => Promise<void>;
}

/** Only a run of an earlier release is unsigned, and it is served as that release served it. */
async function signedWork(signer: Signer, run: Run, launch: { workflow: string; input: unknown }) {
  const { workflowId, startTime, payloads, name } = await run.origin();
  const isStrict = startTime >= signer.since;
  const context = { type: 'workflow', namespace: 'default', workflowId: workflowId } as const;
  const isNamed = name && Buffer.from(name.data ?? []).toString() === JSON.stringify(launch.workflow);
  const isSigned =
    isNamed && payloads.length > 0 && [payloads, [name]].every((part) => signer.hasSigned(part, context));
  if (isStrict && !isSigned) {
    const message = `None of your commands has started ${run.id}, so it gets no kubeconfig. Terminate it in the Temporal UI: ${run.url}`;
    throw new Failure('AccessDenied', 'Unsigned', message);
  }
  return {
    dataConverter: { payloadCodecs: [signer.codec({ isStrict })] },
    interceptors: { activity: [onlyWorkOf(workflowId, launch)] },
  };
}

async function loadLocalWorker() {
  await preloadLibraries();
  return import('./local-worker.js');
}

/** With `willServe`, the worker's code loads while the embedded server starts. */
export async function withBackend<T>(use: (backend: Backend) => Promise<T>, { willServe = false } = {}): Promise<T> {
  const configured = temporalSettings();
  doing(
    configured.isConfigured
      ? `Asking Temporal at ${configured.connection.address}`
      : 'Starting the embedded Temporal server',
  );
  const [embedded, { Slipway }] = await Promise.all([
    configured.isConfigured ? undefined : joinEmbedded(),
    import('../client.js'),
    willServe && loadLocalWorker(),
  ]);
  const settings = embedded ? localSettings(embedded) : configured;
  let stopWorker: (() => Promise<void>) | undefined;
  try {
    const signer = embedded && (await Signer.open(stateDir()));
    const slipway = await Slipway.connect({
      ...settings,
      dataConverter: signer && { payloadCodecs: [signer.codec({ isStrict: false })] },
    });
    const serve: Backend['serve'] = async (run, input, { taskQueue, isRepeat } = {}) => {
      const launch = await run.launch();
      const moved = isRepeat ? movedKubeconfigs(launch.input, input) : [];
      // A run of an earlier release knows its context only itself, and its files may have another current one by now.
      const policy = { ...policyFor(input, { anyContext: signer && true }), movedKubeconfigs: moved };
      const signed = signer && (await signedWork(signer, run, launch));
      const { startLocalWorker } = await loadLocalWorker();
      stopWorker = startLocalWorker(
        slipway.temporalClient,
        { ...settings, taskQueue: taskQueue ?? launch.taskQueue },
        { policy, ...signed },
        signer && { payloadCodecs: [signer.codec({ isStrict: true })] },
      );
    };
    const using = use({ slipway, settings, isEmbedded: embedded !== undefined, serve });
    return await (embedded ? Promise.race([using, embedded.lost]) : using);
  } finally {
    await stopWorker?.();
    await embedded?.leave();
  }
}
