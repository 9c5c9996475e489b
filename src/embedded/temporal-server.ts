import { join } from 'node:path';
import { SEARCH_ATTRIBUTES } from '../contracts/service.js';
import { Daemon, freePort } from '../programs/daemon.js';
import { findProgram } from '../programs/find.js';
import { DATABASE } from './database.js';

/** By default the server paces each hand-off of a task by 50 ms, which suits a shared server and not a private one. */
const UNPACED = [
  'history.transferProcessorMaxPollRPS=1000',
  'history.timerProcessorMaxPollRPS=1000',
  'history.timerProcessorMaxTimeShift="10ms"',
];

/** Else each list of runs reads the namespace from the database. On a busy disk, Temporal then says that there is none. */
const CACHED_NAMESPACE = 'system.forceSearchAttributesCacheRefreshOnRead=false';

export interface TemporalAddress {
  address: string;
  uiUrl: string;
}

export interface TemporalServerOptions {
  /** For its log and, if `persistent`, its database. */
  dir: string;
  persistent?: boolean;
  /** Never waits for the disk, so a loss of power can damage the database. */
  isUnsynced?: boolean;
  /** Leaves the server's pacing at its defaults. */
  paced?: boolean;
  /** More of its dynamic settings, as key=value. */
  settings?: string[];
  /** Leaves Slipway's search attributes unregistered. */
  bare?: boolean;
  ports?: [grpc: number, ui: number];
}

/** Temporal's development server with its UI, on loopback. */
export async function startTemporal(
  options: TemporalServerOptions,
): Promise<TemporalAddress & { daemon: Daemon; metricsUrl: string }> {
  const { dir, persistent, paced, ports: [port, uiPort] = [await freePort(), await freePort()] } = options;
  const flags = {
    ip: '127.0.0.1',
    port,
    'ui-port': uiPort,
    'http-port': await freePort(),
    'metrics-port': await freePort(),
    'log-level': 'error',
  };
  const args = [
    'server',
    'start-dev',
    ...Object.entries(flags).flatMap(([name, value]) => [`--${name}`, String(value)]),
  ];
  if (persistent) args.push('--db-filename', join(dir, DATABASE), '--sqlite-pragma', 'journal_mode=WAL');
  if (options.isUnsynced) args.push('--sqlite-pragma', 'synchronous=OFF');
  for (const setting of [CACHED_NAMESPACE, paced ? [] : UNPACED, options.settings ?? []].flat())
    args.push('--dynamic-config-value', setting);
  for (const name of options.bare ? [] : Object.values(SEARCH_ATTRIBUTES))
    args.push('--search-attribute', `${name}=Keyword`);
  const uiUrl = `http://127.0.0.1:${uiPort}`;
  const daemon = new Daemon(await findProgram('temporal'), args, join(dir, 'temporal.log'));
  await daemon.until(async () => {
    // The namespace's own page comes from the database, and responds before the server knows the namespace.
    const response = await fetch(`${uiUrl}/api/v1/namespaces/default/workflow-count`, {
      signal: AbortSignal.timeout(2000),
    });
    await response.body?.cancel();
    return response.ok;
  });
  return {
    address: `127.0.0.1:${port}`,
    uiUrl,
    daemon,
    metricsUrl: `http://127.0.0.1:${flags['metrics-port']}/metrics`,
  };
}
