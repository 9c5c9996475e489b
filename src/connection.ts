import { type ClientConnectConfig, loadClientConnectConfig } from '@temporalio/envconfig';
import { Failure, messageOf } from './contracts/failures.js';
import { TASK_QUEUE } from './contracts/progress.js';

const DEFAULT_ADDRESS = 'localhost:7233';
/** Temporal's development server puts its UI this far above its port, and the compose file does the same. */
const UI_PORT_OFFSET = 1000;

/** Where Temporal is. */
export interface TemporalSettings {
  connection: ClientConnectConfig['connectionOptions'] & { address: string };
  namespace: string;
  taskQueue: string;
  uiUrl: string;
  /** False when no address was given anywhere. */
  isConfigured: boolean;
}

function guessUi(address: string): string {
  const [, host = address, port = '7233'] = /^(.*):(\d+)$/.exec(address) ?? [];
  if (/\.(tmprl\.cloud|api\.temporal\.io)$/.test(host)) return 'https://cloud.temporal.io';
  return `http://${host}:${Number(port) + UI_PORT_OFFSET}`;
}

function loadConfig(overrideEnvVars: Record<string, string>): ClientConnectConfig {
  try {
    return loadClientConnectConfig({ overrideEnvVars });
  } catch (error) {
    // The library trips over a config file that has no profile.
    if (!(error instanceof TypeError) || overrideEnvVars.TEMPORAL_PROFILE) throw error;
    return loadClientConnectConfig({ overrideEnvVars, disableFile: true });
  }
}

/** Reads TEMPORAL_ADDRESS and its siblings, and the `temporal` CLI's profile, as that CLI does. */
export function temporalSettings(env: NodeJS.ProcessEnv = process.env): TemporalSettings {
  // Chart templates render unset values as empty, and an empty TEMPORAL_API_KEY would turn TLS on.
  const set = Object.fromEntries(Object.entries(env).filter((entry): entry is [string, string] => Boolean(entry[1])));
  let config: ClientConnectConfig;
  try {
    config = loadConfig(set);
  } catch (error) {
    const [firstLine] = messageOf(error).split('\n');
    throw new Failure('InvalidInput', 'BadSetting', `Temporal's connection settings cannot be read: ${firstLine}`);
  }
  const address = config.connectionOptions.address ?? DEFAULT_ADDRESS;
  if (!/^([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?$/i.test(address)) {
    throw new Failure('InvalidInput', 'BadSetting', 'TEMPORAL_ADDRESS must be host:port, such as localhost:7233');
  }
  return {
    connection: { ...config.connectionOptions, address },
    namespace: config.namespace ?? 'default',
    taskQueue: set.SLIPWAY_TASK_QUEUE ?? TASK_QUEUE,
    uiUrl: (set.SLIPWAY_UI_URL ?? guessUi(address)).replace(/\/+$/, ''),
    isConfigured: config.connectionOptions.address !== undefined,
  };
}

/** A server on this machine that needs no credentials. */
export function localSettings({ address, uiUrl }: { address: string; uiUrl: string }): TemporalSettings {
  return { connection: { address }, namespace: 'default', taskQueue: TASK_QUEUE, uiUrl, isConfigured: true };
}

/** A run's page in the Temporal UI. */
export function runUrl(
  { uiUrl, namespace }: Pick<TemporalSettings, 'uiUrl' | 'namespace'>,
  id: string,
  runId: string,
): string {
  return `${uiUrl}/namespaces/${namespace}/workflows/${encodeURIComponent(id)}/${runId}/timeline`;
}

/** The URL is a secret, so no message quotes it. */
export function notifyUrl(setting = process.env.SLIPWAY_NOTIFY_URL): URL | undefined {
  if (!setting) return undefined;
  const url = URL.canParse(setting) ? new URL(setting) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  throw new Failure(
    'InvalidInput',
    'BadSetting',
    'SLIPWAY_NOTIFY_URL must be an http or https URL, with no user name or password',
  );
}
