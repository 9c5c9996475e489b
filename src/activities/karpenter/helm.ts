import { once } from 'node:events';
import { mkdtemp, open, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { unlessAborted } from '../../common/async.js';
import { codeOf, Failure } from '../../contracts/failures.js';
import { RELEASE } from '../../contracts/karpenter.js';
import { clip } from '../../contracts/text.js';
import { ordinaryEnv } from '../../credentials/policy.js';
import type { KubeWriter } from '../../kube/writer.js';
import { FIRST_EXTRA_FD, spawnTethered } from '../../programs/tethered.js';
import type { Attempt } from '../ops/activity.js';
import { redact } from './redact.js';

const WATCHDOG_MS = 500;
/** With the watchdog's period, this stays below the heartbeat timeout. */
const UNCONFIRMED_MS = 4000;
/** After this delay, any Helm process of an attempt that Temporal gave up on has been killed. */
export const HELM_GONE_MS = 8000;

/** HELM_DEBUG would print the values, and the others would choose another cluster or another store. */
const UNSAFE_SETTING = /^(HELM_(DEBUG|DRIVER|KUBE|NAMESPACE)|KUBECONFIG$)/;
const PASSING =
  /unreachable|connection (refused|reset)|\bEOF\b|i\/o timeout|TLS handshake|currently unable|too many requests|etcdserver:|error on the server|client connection lost|transport connection broken|is in progress|failed to delete release/i;

export interface HelmCall {
  args: string[];
  /** Sent on standard input. */
  values?: object;
  secrets?: readonly string[];
  /** For a call that changes the cluster: the client that `writer.perform` handed out. A cancel lets such a call finish. */
  permit?: KubeWriter | undefined;
}

export async function withScratch<T>(use: (dir: string) => Promise<T>): Promise<T> {
  const dir = await mkdtemp(join(tmpdir(), 'slipway-helm-')).catch((error: unknown) => {
    const message = `Helm needs a writable directory, and the Temporal worker cannot write to ${tmpdir()} (${codeOf(error)}). Mount one there, or set TMPDIR`;
    throw new Failure('Unsupported', 'NoScratchDirectory', message);
  });
  try {
    return await use(dir);
  } finally {
    await rm(dir, { recursive: true, force: true });
  }
}

/** Kills a Helm whose attempt Temporal no longer confirms, since the next attempt will take it for dead. */
function watchOver(attempt: Attempt, kill: () => void): NodeJS.Timeout {
  const { confirmation } = attempt;
  return setInterval(() => {
    if (confirmation.ageMs > UNCONFIRMED_MS) kill();
    else attempt.inBackground(confirmation.require({ evenIfCancelled: true }));
  }, WATCHDOG_MS);
}

async function spawnHelm(attempt: Attempt, dir: string, { args, values, permit }: HelmCall) {
  const program = await unlessAborted((await import('../../programs/find.js')).findProgram('helm'), attempt.signal);
  const path = join(dir, 'kubeconfig');
  const file = await open(path, 'wx+', 0o600);
  // On Linux the credential is never in a file that has a name, so no crash can leave it behind.
  const isNameless = process.platform === 'linux';
  try {
    if (isNameless) await rm(dir, { recursive: true });
    await file.writeFile((await attempt.kubeConfig()).exportConfig());
    const env = Object.fromEntries(Object.entries(ordinaryEnv()).filter(([name]) => !UNSAFE_SETTING.test(name)));
    const settings = { KUBECONFIG: isNameless ? `/dev/fd/${FIRST_EXTRA_FD}` : path, HELM_NAMESPACE: RELEASE.namespace };
    attempt.signal.throwIfAborted();
    if (permit) await attempt.confirmation.require();
    // What Helm prints on success holds the values.
    const { child, kill } = spawnTethered(program, args, ['pipe', 'ignore', 'pipe', file.fd], { ...env, ...settings });
    child.stdin?.on('error', () => {}).end(values && JSON.stringify(values));
    const watchdog = permit ? watchOver(attempt, kill) : undefined;
    if (!permit) attempt.signal.addEventListener('abort', kill);
    try {
      const [[code], said] = await Promise.all([
        once(child, 'exit') as Promise<[number | null]>,
        child.stderr && text(child.stderr),
      ]);
      return { code, said: said ?? '' };
    } finally {
      clearInterval(watchdog);
      attempt.signal.removeEventListener('abort', kill);
      kill();
    }
  } finally {
    await file.close();
  }
}

/** Runs the real Helm against the step's cluster. */
export async function helm(attempt: Attempt, call: HelmCall): Promise<void> {
  const [verb] = call.args;
  const onlyReads = verb === 'pull' || call.args.includes('--dry-run=server');
  if (!onlyReads && !call.permit) throw new Error('A Helm command that writes must run within a change');
  attempt.progress.publish({
    waitReason: 'Helm',
    waitingFor: `helm ${verb}${call.permit ? '. A cancel waits until Helm has finished' : ''}`,
  });
  const { code, said } = await withScratch((dir) => spawnHelm(attempt, dir, call));
  if (code === 0) return attempt.progress.publish(undefined);
  if (code === null || code > 128)
    throw new Failure('Unhealthy', 'HelmKilled', `helm ${verb} was killed`, { retry: 'untilDeadline' });
  const error = said.slice(Math.max(0, said.lastIndexOf('\nError: ')));
  const words = clip(redact(error.slice(0, 4000), call.secrets ?? []), 900);
  throw new Failure('Unhealthy', 'HelmFailed', `helm ${verb} failed: ${words}`, {
    retry: PASSING.test(error) ? 'untilDeadline' : 'never',
  });
}

/** Helm gives up before the step does, and then marks its revision as failed. */
export const helmTimeout = ({ deadline }: Attempt) =>
  `--timeout=${Math.max(1, Math.floor(deadline.remainingMs / 1000) - 2)}s`;
