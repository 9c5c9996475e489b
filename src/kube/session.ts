import { setMaxListeners } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { createGunzip } from 'node:zlib';
import { unlessAborted } from '../common/async.js';
import { parseJson } from '../common/json.js';
import { RemoteClock, steadyNow } from '../common/remote-clock.js';
import { formatMs } from '../contracts/duration.js';
import { Failure, hasStatus } from '../contracts/failures.js';
import { readAll } from '../credentials/documents.js';
import { type Connection, displayServer } from './connection.js';
import { ApiFailure, type ApiResponse, networkFailure, notKubernetes, responseFailure } from './responses.js';
import { bodyOf, NetworkError, send } from './transport.js';

const REQUEST_TIMEOUT_MS = 30_000;
/** Credentials are read again this often, and after anything that suggests they have changed. */
const CONNECTION_LIFE_MS = 30_000;
/** A write in flight at a cancel gets this long for its response, so that the report can include it. */
const WRITE_GRACE_MS = 700;
const MOST_THROTTLED_TRIES = 5;
/** One address may come to lead to another cluster, so a write relies on no older check than this. */
const ADMITTED_MS = 1000;
/** Far above a real page of a list. A caller may name any server. */
const MOST_RESPONSE_BYTES = 128 * 1024 * 1024;

export interface Request {
  method?: string;
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  contentType?: string;
  accept?: string | undefined;
  /** Completes "Cannot …" in a failure. */
  action: string;
  timeoutMs?: number | undefined;
  signal?: AbortSignal | undefined;
  /** Runs before each try, and again once its socket is connected. It stops the request by throwing. */
  beforeSend?: (() => Promise<void>) | undefined;
  /** The caller must look at the cluster again before a retry, so throttling is its to handle. */
  isHarmful?: boolean;
}

function withQuery({ path, query = {} }: Pick<Request, 'path' | 'query'>): string {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const search = new URLSearchParams(given.map(([key, value]): [string, string] => [key, String(value)])).toString();
  return search ? `${path}?${search}` : path;
}

export async function readResponse(response: IncomingMessage): Promise<ApiResponse> {
  const { statusCode: status = 0, headers } = response;
  const body = headers['content-encoding'] === 'gzip' ? pipeline(response, createGunzip(), () => {}) : response;
  const bytes = await readAll(bodyOf(body), "The API server's response", MOST_RESPONSE_BYTES);
  return { status, headers, text: bytes.toString() };
}

/** Checks a connection, through a session of its own, before any other request uses it. It refuses by throwing. */
export type Admission = (session: Session, timeoutMs: number) => Promise<void>;

/** Requests to one cluster: each with current credentials, a timeout, and a typed failure. */
export class Session {
  /** For messages. */
  server = 'the cluster';
  /** The API server's clock, from the Date header of its responses. */
  readonly clock = new RemoteClock();
  private current: { connection: Promise<Connection>; until: number } | undefined;
  private admitted: { connection: Connection; at: number; check: Promise<void> } | undefined;

  constructor(
    private readonly resolve: () => Promise<Connection>,
    readonly signal: AbortSignal,
    private readonly onWarning: (warning: string) => void = () => {},
    private readonly admit?: Admission,
  ) {
    // Every request in flight listens.
    setMaxListeners(0, signal);
  }

  /** Sends a request and reads its response. It rides out brief throttling, and a pooled socket that had closed. */
  async request(request: Request): Promise<ApiResponse> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.exchange(request, readResponse, { 'Accept-Encoding': 'gzip' });
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        // A 429 with causes is a disruption budget's refusal, not throttling.
        const isThrottled = error instanceof ApiFailure && error.status === 429 && error.causes.length === 0;
        const isStale = error.status === 401 || (!request.method && error.reason === 'ConnectionFailed');
        const mostTries = isThrottled && !request.isHarmful ? MOST_THROTTLED_TRIES : isStale ? 2 : 1;
        if (tries >= mostTries) throw error;
        if (isThrottled) await sleep(error.retryAfterMs ?? 200 * tries, undefined, { signal: this.signal });
      }
    }
  }

  /** Sends a request whose response must be a Kubernetes object, not any page that says 200. */
  async json<T>(request: Request): Promise<T> {
    const body = parseJson((await this.request(request)).text);
    if (typeof body?.kind !== 'string') throw notKubernetes(this.server);
    return body as T;
  }

  /** Sends a request once, and hands a successful response to `read` within the request's timeout. */
  async exchange<T>(request: Request, read: (response: IncomingMessage) => Promise<T>, headers = {}): Promise<T> {
    return this.guarded(request, async (connection, signal) => {
      const body = request.body === undefined ? undefined : JSON.stringify(request.body);
      // Without a length, Node sends a DELETE's body unframed, and the server never sees its preconditions.
      const framing = body && {
        'Content-Type': request.contentType ?? 'application/json',
        'Content-Length': String(Buffer.byteLength(body)),
      };
      const sentAt = steadyNow();
      const response = await send(connection, {
        method: request.method ?? 'GET',
        path: withQuery(request),
        headers: { Accept: request.accept ?? 'application/json, */*', ...framing, ...headers },
        body,
        signal,
        beforeSend: request.beforeSend,
      });
      this.clock.observe(Date.parse(response.headers.date ?? ''), 1000, sentAt);
      for (const warning of request.method ? (response.headersDistinct.warning ?? []) : []) {
        this.onWarning(`The API server warns: ${warning.replace(/^299 - "(.*)"$/, '$1').replaceAll('\\"', '"')}`);
      }
      if ((response.statusCode ?? 0) < 300) return read(response);
      throw responseFailure(await readResponse(response), request.action, this.server);
    });
  }

  /** Runs `work` against the current connection, under the request's timeout and both abort signals. */
  async guarded<T>(
    request: Omit<Request, 'path'>,
    work: (connection: Connection, signal: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const callers = request.signal ? [this.signal, request.signal] : [this.signal];
    for (const caller of callers) caller.throwIfAborted();
    const connection = await unlessAborted(this.connection(request), this.signal);
    await request.beforeSend?.();

    // Plain timers: on Node 20, AbortSignal.timeout inside AbortSignal.any is lost to garbage collection.
    const controller = new AbortController();
    const timeoutMs = request.timeoutMs ?? REQUEST_TIMEOUT_MS;
    const timers = [setTimeout(() => controller.abort(), timeoutMs)];
    const abort = () => timers.push(setTimeout(() => controller.abort(), request.method ? WRITE_GRACE_MS : 0));
    for (const caller of callers) {
      caller.throwIfAborted();
      caller.addEventListener('abort', abort);
    }
    try {
      return await unlessAborted(work(connection, controller.signal), controller.signal);
    } catch (error) {
      for (const caller of callers) caller.throwIfAborted();
      if (hasStatus(error, 401)) connection.details.onRefused?.();
      if (!hasStatus(error, 404, 409, 429)) this.current = undefined;
      if (error instanceof Failure) throw error;
      if (!controller.signal.aborted)
        throw error instanceof NetworkError
          ? networkFailure(error.cause, this.server, { hasCa: Boolean(connection.cluster.caData) })
          : error;
      const message = `The API server ${this.server} did not respond in ${formatMs(timeoutMs)} when asked to ${request.action}`;
      throw new Failure('Unreachable', 'NoAnswer', message, { retry: 'untilDeadline' });
    } finally {
      timers.forEach(clearTimeout);
      for (const caller of callers) caller.removeEventListener('abort', abort);
    }
  }

  /** The current address and credential, once they are admitted for this request. */
  async connection({ beforeSend, timeoutMs = REQUEST_TIMEOUT_MS }: Partial<Request> = {}): Promise<Connection> {
    const connection = await this.resolved();
    if (!this.admit) return connection;
    if (this.admitted?.connection !== connection || (beforeSend && steadyNow() - this.admitted.at > ADMITTED_MS)) {
      const own = new Session(() => Promise.resolve(connection), this.signal);
      this.admitted = { connection, at: steadyNow(), check: this.admit(own, Math.min(timeoutMs, REQUEST_TIMEOUT_MS)) };
    }
    try {
      await this.admitted.check;
      return connection;
    } catch (error) {
      this.current = undefined;
      throw error;
    }
  }

  private async resolved(): Promise<Connection> {
    if (!this.current || this.current.until <= Date.now()) {
      this.current = { connection: this.resolve(), until: Date.now() + CONNECTION_LIFE_MS };
    }
    const { current } = this;
    try {
      const connection = await current.connection;
      current.until = Math.min(current.until, connection.details.expiresAt ?? Infinity);
      this.server = displayServer(connection.server);
      return connection;
    } catch (error) {
      current.until = 0;
      throw error;
    }
  }
}
