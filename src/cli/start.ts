import { setTimeout as sleep } from 'node:timers/promises';
import { prepare } from '../client/identity.js';
import { localQueue } from '../common/task-queues.js';
import { temporalSettings } from '../connection.js';
import type { WorkflowName } from '../contracts/catalogue.js';
import type { Cluster } from '../contracts/cluster.js';
import { duration, toMs } from '../contracts/duration.js';
import { Failure } from '../contracts/failures.js';
import { loadKubeconfigFiles } from '../credentials/kubeconfig-files.js';
import { ANY_PATH } from '../credentials/policy.js';
import { type Backend, withBackend } from './backend.js';
import { repeatClusterFlags } from './cluster-flags.js';
import { badInput } from './exit.js';
import { announce, follow } from './follow.js';
import { buildInput, type InputFlags, sealKeys } from './input.js';
import { type Layout, type OutputFlags, print, printData, say } from './output.js';
import { makePathsAbsolute } from './own-files.js';

export interface StartFlags extends InputFlags, OutputFlags {
  layout?: Layout;
  id?: string;
  detach?: boolean;
  localWorker?: boolean;
  waitForWorker: string;
}

function checkFlags({ id, detach, waitForWorker }: StartFlags, servesItself: boolean): void {
  if (id !== undefined && !/^[^\p{Cc}]{1,200}$/u.test(id.trim()))
    throw badInput('--id must be one line of 1 to 200 characters');
  if (!duration.safeParse(waitForWorker).success) throw badInput('--wait-for-worker must be a duration, such as 30s');
  if (detach && servesItself) {
    throw badInput(
      '--detach needs a separate Temporal worker. Set TEMPORAL_ADDRESS, run "slipway worker", and leave --local-worker out',
    );
  }
}

/** The context that the run will use. A broken kubeconfig is refused at once, and one that is not there yet is waited for. */
async function contextOf({ kubeconfig, context }: Cluster): Promise<string | undefined> {
  try {
    return kubeconfig ? (await loadKubeconfigFiles(kubeconfig, context, ANY_PATH)).context : context;
  } catch (error) {
    if (!(error instanceof Failure) || error.type === 'InvalidInput') throw error;
    return context;
  }
}

async function awaitWorker({ slipway, settings }: Backend, { detach, waitForWorker }: StartFlags): Promise<void> {
  if (await slipway.hasWorker()) return;
  const missing = `No Temporal worker polls the task queue ${settings.taskQueue} at ${settings.connection.address}`;
  const remedy = 'Start "slipway worker", or pass --local-worker';
  say(
    `${missing}. ${remedy}. ${detach ? 'The run begins when a worker starts' : `Waiting up to ${waitForWorker} for a worker`}`,
  );
  if (detach) return;
  for (const deadline = Date.now() + toMs(waitForWorker); Date.now() < deadline; await sleep(250)) {
    if (await slipway.hasWorker()) return;
  }
  throw new Failure('Unreachable', 'NoWorker', `${missing}, so nothing was started. ${remedy}`);
}

export async function start(asked: WorkflowName, flags: StartFlags): Promise<void> {
  const servesItself = Boolean(flags.localWorker) || !temporalSettings().isConfigured;
  checkFlags(flags, servesItself);
  // Bad input is refused before any server is started or asked.
  const { workflow, input, isLocalPath } = await buildInput(asked, flags);
  if (flags.layout && workflow === 'rollOut' && input.workflow !== 'fleetReport')
    throw badInput(`-o ${flags.layout} is only for a roll-out of fleet-report`);
  const sealTo = isLocalPath && !servesItself ? sealKeys(flags.sealTo) : undefined;
  if (servesItself) makePathsAbsolute(input);
  const prepared = await prepare(workflow, input, sealTo);
  const cluster = input.cluster as Cluster | undefined;
  const context = servesItself && cluster ? await contextOf(cluster) : undefined;

  async function startAndFollow(backend: Backend): Promise<void> {
    const id = flags.id ?? (await backend.slipway.idOfPrepared(prepared));
    const taskQueue = servesItself ? localQueue(id) : undefined;
    if (!taskQueue) await awaitWorker(backend, flags);
    const run = await backend.slipway.startPrepared(prepared, { id, taskQueue });
    if (taskQueue)
      await backend.serve(
        run,
        { ...(prepared.input as object), cluster: cluster && { ...cluster, context } },
        { taskQueue, isRepeat: run.joined },
      );
    announce(run, run.joined ? 'Joined' : 'Started');
    if (!flags.detach)
      process.exitCode = await follow(run, {
        output: flags.output,
        layout: flags.layout,
        servesItself,
        isReport: workflow !== asked,
        clusterFlags: repeatClusterFlags(
          flags,
          cluster && { context: prepared.context, ...(prepared.input as { cluster: Cluster }).cluster },
        ),
      });
    else if (flags.output) printData(flags.output, { id, url: run.url, joined: run.joined });
    else print(id);
  }
  await withBackend(startAndFollow, { willServe: servesItself });
}
